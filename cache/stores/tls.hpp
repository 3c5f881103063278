// TLS over a socket, through OpenSSL. The server's certificate and name are always verified.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cache/stores/socket.hpp"

struct ssl_ctx_st;

namespace fxfarm::cache {

/// Paths of PEM files, each of which may be empty.
struct TlsFiles {
  /// The authorities to trust, in place of the system's.
  std::string ca;
  /// For a server that asks who we are. With no `key`, `cert` holds that too.
  std::string cert;
  std::string key;
};

/// Safe from any thread.
class Tls {
 public:
  /// A file that is of no use is a `usage` error. One that changes later is read again.
  explicit Tls(TlsFiles files);

  /// The certificate must be for one of `hosts`, which are names or IP addresses. The server is told the first name.
  std::unique_ptr<Stream> secure(std::unique_ptr<Socket> socket, const std::vector<std::string>& hosts);

 private:
  std::shared_ptr<ssl_ctx_st> context();

  TlsFiles files_;
  std::mutex mutex_;
  std::shared_ptr<ssl_ctx_st> context_;
  std::vector<std::filesystem::file_time_type> file_times_;
};

}  // namespace fxfarm::cache
