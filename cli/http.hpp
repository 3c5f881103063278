// A coordinator's read-only face for people, health checks and Prometheus.
#pragma once

#include <memory>
#include <string>

#include "actors/coordinator/running_coordinator.hpp"
#include "cli/http_access.hpp"

namespace fxfarm::cli {

/// Throws a `usage` error unless it is HOST:PORT, or empty for none.
void check_http_address(const std::string& address);

class HttpServer {
 public:
  /// `address` is HOST:PORT, where port 0 picks a free one.
  HttpServer(const std::string& address, HttpAccess rules, actors::RunningCoordinator& coordinator);
  ~HttpServer();
  const std::string& address() const { return address_; }

 private:
  struct Running;
  std::unique_ptr<Running> running_;
  std::string address_;
};

}  // namespace fxfarm::cli
