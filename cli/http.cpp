#include "cli/http.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include <charconv>
#include <thread>

#include "cli/status_page.hpp"
#include "cli/status_text.hpp"
#include "ir/error.hpp"

namespace fxfarm::cli {
namespace {

constexpr int unauthorized = 401;
constexpr int forbidden = 403;
constexpr int service_unavailable = 503;
constexpr std::size_t threads = 4;
constexpr const char* html = "text/html; charset=utf-8";
constexpr const char* plain_text = "text/plain; charset=utf-8";

std::string readiness(const messages::Status& status) {
  if (status.draining) throw ir::Error(ir::ErrorKind::unavailable, "draining");
  if (status.workers.empty()) throw ir::Error(ir::ErrorKind::unavailable, "no workers");
  return "ready\n";
}

messages::Status without_names(messages::Status status) {
  for (auto* workers : {&status.workers, &status.workers_of_other_builds}) {
    for (messages::WorkerReport& worker : *workers) {
      worker.host.clear();
      worker.plugins.clear();
    }
  }
  status.store = {.up = status.store.up};
  status.namespaces.clear();
  return status;
}

HttpCaller caller_of(const httplib::Request& request) {
  return {request.get_header_value("Authorization"),
          {request.local_addr, request.local_port},
          {request.remote_addr, request.remote_port}};
}

void refuse_other_hosts(httplib::Server& server, const HttpAccess& access) {
  server.set_pre_routing_handler([&access](const httplib::Request& request, httplib::Response& response) {
    if (access.answers_to(request.get_header_value("Host"))) return httplib::Server::HandlerResponse::Unhandled;
    response.status = forbidden;
    response.set_content("this farm does not answer to that name; give it to `fxfarm serve --http-host`\n", plain_text);
    return httplib::Server::HandlerResponse::Handled;
  });
}

void route(httplib::Server& server, const char* path, const char* type,
           std::function<std::string(const HttpCaller&)> content) {
  server.Get(path, [type, content = std::move(content)](const httplib::Request& request, httplib::Response& response) {
    try {
      response.set_content(content(caller_of(request)), type);
    } catch (const ir::Error& error) {
      response.status = error.kind() == ir::ErrorKind::refused ? unauthorized : service_unavailable;
      if (response.status == unauthorized) response.set_header("WWW-Authenticate", "Basic realm=\"fxfarm\"");
      response.set_content(fmt::format("{}\n", error.what()), plain_text);
    }
  });
}

std::pair<std::string, int> host_and_port(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  std::uint16_t port = 0;
  const char* end = address.data() + address.size();
  const auto parsed = std::from_chars(address.data() + (colon + 1), end, port);
  if (colon == 0 || colon == std::string::npos || parsed.ec != std::errc() || parsed.ptr != end) {
    throw ir::Error(ir::ErrorKind::usage, fmt::format("{:?} is not HOST:PORT", address));
  }
  return {address.starts_with('[') ? address.substr(1, colon - 2) : address.substr(0, colon), port};
}

}  // namespace

void check_http_address(const std::string& address) {
  if (!address.empty()) host_and_port(address);
}

struct HttpServer::Running {
  HttpAccess access;
  httplib::Server server;
  std::thread thread;
};

HttpServer::HttpServer(const std::string& address, HttpAccess rules, actors::RunningCoordinator& coordinator)
    : running_(std::make_unique<Running>(std::move(rules))) {
  auto [host, port] = host_and_port(address);
  HttpAccess& access = running_->access;
  access.hosts.push_back(host);
  httplib::Server& server = running_->server;
  server.new_task_queue = [] { return new httplib::ThreadPool(threads); };
  server.set_payload_max_length(0);
  server.set_keep_alive_max_count(1);  // An idle connection would hold a thread, and delay the exit.
  // The library's default, SO_REUSEPORT, would share a port that is in use.
  server.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_default_headers(
      {{"Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:"},
       {"Cache-Control", "no-store"},
       {"X-Content-Type-Options", "nosniff"}});
  refuse_other_hosts(server, access);
  route(server, "/", html, [&](const HttpCaller& caller) {
    return access.knows(caller) ? status_page(coordinator.overview()) : counts_page(coordinator.overview());
  });
  route(server, "/details", html, [&](const HttpCaller& caller) {
    access.require(caller);
    return status_page(coordinator.overview());
  });
  route(server, "/healthz", plain_text, [&coordinator](const HttpCaller&) {
    coordinator.status();
    return "ok\n";
  });
  route(server, "/readyz", plain_text, [&coordinator](const HttpCaller&) { return readiness(coordinator.status()); });
  route(server, "/metrics", "text/plain; version=0.0.4; charset=utf-8",
        [&](const HttpCaller& caller) { return coordinator.metrics(access.knows(caller)); });
  route(server, "/status", "application/json", [&](const HttpCaller& caller) {
    return status_json(access.knows(caller) ? coordinator.status_with_store()
                                            : without_names(coordinator.status_with_store()));
  });

  port = port == 0 ? server.bind_to_any_port(host) : (server.bind_to_port(host, port) ? port : -1);
  if (port < 0) throw ir::Error(ir::ErrorKind::unavailable, "cannot listen for HTTP on " + address);
  address_ = fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
  running_->thread = std::thread([&server] { server.listen_after_bind(); });
  while (!server.is_running()) std::this_thread::yield();  // An earlier `stop` would be lost.
}

HttpServer::~HttpServer() {
  running_->server.stop();
  running_->thread.join();
}

}  // namespace fxfarm::cli
