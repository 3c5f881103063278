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

constexpr int service_unavailable = 503;
constexpr std::size_t threads = 4;
constexpr const char* plain_text = "text/plain; charset=utf-8";

std::string readiness(const messages::Status& status) {
  if (status.draining) throw ir::Error(ir::ErrorKind::unavailable, "draining");
  if (status.workers.empty()) throw ir::Error(ir::ErrorKind::unavailable, "no workers");
  return "ready\n";
}

void route(httplib::Server& server, const char* path, const char* type, std::function<std::string()> content) {
  server.Get(path, [type, content = std::move(content)](const httplib::Request&, httplib::Response& response) {
    try {
      response.set_content(content(), type);
    } catch (const ir::Error& error) {
      response.status = service_unavailable;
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
  httplib::Server server;
  std::thread thread;
};

HttpServer::HttpServer(const std::string& address, actors::CoordinatorNode& node)
    : running_(std::make_unique<Running>()) {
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
       {"X-Content-Type-Options", "nosniff"}});
  route(server, "/", "text/html; charset=utf-8", [&node] { return status_page(node.overview()); });
  route(server, "/healthz", plain_text, [&node] {
    node.status();
    return "ok\n";
  });
  route(server, "/readyz", plain_text, [&node] { return readiness(node.status()); });
  route(server, "/metrics", "text/plain; version=0.0.4; charset=utf-8", [&node] { return node.metrics(); });
  route(server, "/status", "application/json", [&node] { return status_json(node.status()); });

  auto [host, port] = host_and_port(address);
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
