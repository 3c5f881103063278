// Who may see what on a coordinator's HTTP port.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "transport/peer_user.hpp"

namespace fxfarm::cli {

/// Throws a `usage` error unless it is a bare name, with no scheme or port.
void check_host_name(const std::string& name);

struct HttpCaller {
  /// The header of that name, or empty.
  std::string authorization;
  transport::TcpEnd local;
  transport::TcpEnd remote;
};

struct HttpAccess {
  /// Names that it answers to, beside addresses, "localhost" and the machine's own name.
  std::vector<std::string> hosts;
  /// The farm's key directory, or empty.
  std::filesystem::path keys;

  /// Any web site can point a name of its own at this port, and have a visitor's browser read it.
  bool answers_to(const std::string& host_header) const;
  /// Whether the caller gives the page's password, or on a farm without keys, is the user who runs it. A wrong password
  /// is a `refused` error.
  bool knows(const HttpCaller& caller) const;
  /// Throws a `refused` error unless it knows the caller.
  void require(const HttpCaller& caller) const;
};

}  // namespace fxfarm::cli
