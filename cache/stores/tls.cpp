#include "cache/stores/tls.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "cache/stores/failures.hpp"

namespace fxfarm::cache {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// A Redis without TLS never answers a handshake. This ends before a job gives up, so that it hears the likely cause.
constexpr auto handshake_timeout = 1500ms;
/// Where Debian, Red Hat and SUSE keep their roots. The OpenSSL in a wheel knows only the place of its builder's
/// system.
constexpr std::array system_bundles{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                    "/etc/ssl/ca-bundle.pem"};

/// The first of this thread's errors, which is the cause of the others.
std::string take_error(const char* otherwise) {
  const unsigned long error = ERR_peek_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return error != 0 && reason != nullptr ? reason : otherwise;
}

void check_file(int loaded, std::string_view what, const std::string& path) {
  if (loaded == 1) return;
  throw ir::Error(ir::ErrorKind::usage,
                  fmt::format("cannot read {} in PEM form from {}: {}", what, path, take_error("it holds none")));
}

void trust_system_roots(SSL_CTX* context) {
  SSL_CTX_set_default_verify_paths(context);
  std::error_code missing;
  if (std::getenv(X509_get_default_cert_file_env()) != nullptr || fs::exists(X509_get_default_cert_file(), missing)) {
    return;
  }
  for (const char* bundle : system_bundles) {
    if (SSL_CTX_load_verify_file(context, bundle) == 1) return;
  }
}

std::shared_ptr<SSL_CTX> make_context(const TlsFiles& files) {
  ERR_clear_error();
  std::shared_ptr<SSL_CTX> owner(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) unavailable("OpenSSL does not start: " + take_error("it gives no reason"));
  SSL_CTX_set_min_proto_version(context, std::max<long>(SSL_CTX_get_min_proto_version(context), TLS1_2_VERSION));
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // Redis's replies carry their lengths, so one that is cut short is never taken for whole.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  // Otherwise OpenSSL asks at the terminal for an encrypted key's phrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  if (files.ca.empty()) {
    trust_system_roots(context);
  } else {
    check_file(SSL_CTX_load_verify_file(context, files.ca.c_str()), "an authority's certificate", files.ca);
    // Companies often hand out their issuing authority, and not its root.
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  }
  if (!files.cert.empty()) {
    const std::string& key = files.key.empty() ? files.cert : files.key;
    constexpr std::string_view what = "the client certificate's unencrypted key";
    check_file(SSL_CTX_use_certificate_chain_file(context, files.cert.c_str()), "a client certificate", files.cert);
    check_file(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM), what, key);
    check_file(SSL_CTX_check_private_key(context), what, key);
  }
  return owner;
}

/// As a certificate has it: with no zone after an IPv6 address, and no dot after a name.
std::string bare(const std::string& host) {
  std::string name = host.substr(0, host.find('%'));
  if (name.ends_with('.')) name.pop_back();
  return name;
}

bool is_ip_address(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET, host.c_str(), &address) == 1 || ::inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool is_for(X509* certificate, const std::string& host) {
  if (is_ip_address(host)) return X509_check_ip_asc(certificate, host.c_str(), 0) == 1;
  // To OpenSSL a leading dot stands for any name below it.
  return !host.empty() && !host.starts_with('.') &&
         X509_check_host(certificate, host.data(), host.size(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

class TlsStream final : public Stream {
 public:
  TlsStream(SSL_CTX* context, std::unique_ptr<Socket> socket, const std::vector<std::string>& hosts)
      : socket_(std::move(socket)), session_(SSL_new(context), SSL_free) {
    if (!session_ || SSL_set_fd(session_.get(), socket_->descriptor()) != 1) throw std::bad_alloc();
    if (const auto name = std::ranges::find_if_not(hosts, is_ip_address); name != hosts.end()) {
      SSL_set_tlsext_host_name(session_.get(), name->c_str());
    }
    shake_hands();
    X509* certificate = SSL_get0_peer_certificate(session_.get());
    if (certificate == nullptr || std::ranges::none_of(hosts, [&](auto& host) { return is_for(certificate, host); })) {
      unavailable("its certificate is not for the host " + hosts.front());
    }
  }

  /// With no farewell, Redis logs an error for the connection.
  ~TlsStream() override {
    if (!failed_) SSL_shutdown(session_.get());
  }

  std::size_t read(std::span<char> buffer) override {
    std::size_t count = 0;
    complete([&] { return SSL_read_ex(session_.get(), buffer.data(), buffer.size(), &count); });
    return count;
  }

  std::size_t write(std::string_view bytes) override {
    std::size_t count = 0;
    complete([&] { return SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &count); });
    return count;
  }

 private:
  void shake_hands() {
    try {
      complete([&] { return SSL_connect(session_.get()); }, handshake_timeout);
    } catch (const NoAnswer&) {
      throw NoAnswer("it does not answer the TLS handshake. If it has no TLS, write redis in place of rediss");
    } catch (const ConnectionLost& error) {
      const long verdict = SSL_get_verify_result(session_.get());
      if (verdict == X509_V_OK) unavailable(fmt::format("the TLS handshake failed: {}", error.what()));
      const bool is_of_dates = verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID;
      unavailable(fmt::format("its certificate is not trusted: {}{}", X509_verify_cert_error_string(verdict),
                              is_of_dates ? "" : ". Name the authority that issued it with ?ca=PATH"));
    }
  }

  template <class Step>
  void complete(const Step& step, std::chrono::milliseconds at_most = std::chrono::milliseconds::max()) {
    failed_ = true;
    for (;;) {
      ERR_clear_error();
      const int error = SSL_get_error(session_.get(), step());
      if (error == SSL_ERROR_NONE) break;
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) {
        throw ConnectionLost(take_error("the server closed the connection"));
      }
      socket_->await(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, at_most);
    }
    failed_ = false;
  }

  std::unique_ptr<Socket> socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  bool failed_ = false;
};

}  // namespace

Tls::Tls(TlsFiles files) : files_(std::move(files)) {
  // OpenSSL writes with no MSG_NOSIGNAL, so a dead server would end the process.
  std::signal(SIGPIPE, SIG_IGN);
  context();
}

std::unique_ptr<Stream> Tls::secure(std::unique_ptr<Socket> socket, const std::vector<std::string>& hosts) {
  std::vector<std::string> names;
  for (const std::string& host : hosts) names.push_back(bare(host));
  return std::make_unique<TlsStream>(context().get(), std::move(socket), names);
}

std::shared_ptr<SSL_CTX> Tls::context() {
  std::vector<fs::file_time_type> times;
  std::error_code missing;
  for (const std::string& path : {files_.ca, files_.cert, files_.key}) {
    times.push_back(fs::last_write_time(path, missing));
  }
  const std::scoped_lock lock(mutex_);
  if (times != file_times_) {
    context_ = make_context(files_);
    file_times_ = std::move(times);
  }
  return context_;
}

}  // namespace fxfarm::cache
