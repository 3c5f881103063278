// A connection over TCP or a unix socket, on which no wait is endless.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace fxfarm::cache {

struct Address {
  /// A socket's path if there is no port.
  std::string host;
  int port = 0;

  auto operator<=>(const Address&) const = default;
  std::string text() const;
};

/// Calls throw `NoAnswer` if they make no progress in time, and `ConnectionLost` at the end of the connection.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  virtual ~Stream() = default;
  /// Each moves at least one byte, and says how many.
  virtual std::size_t read(std::span<char> buffer) = 0;
  virtual std::size_t write(std::string_view bytes) = 0;
};

class Socket final : public Stream {
 public:
  /// Takes the first of the host's addresses to accept, of either IP version. A failure that took long is `NoAnswer`.
  static std::unique_ptr<Socket> connect(const Address& address, std::chrono::milliseconds timeout);

  Socket(int family, std::chrono::milliseconds timeout);
  ~Socket() override;

  std::size_t read(std::span<char> buffer) override;
  std::size_t write(std::string_view bytes) override;

  /// It never blocks.
  int descriptor() const { return descriptor_; }
  /// Waits for `poll`'s events, for the socket's time-out or `at_most`.
  void await(short events, std::chrono::milliseconds at_most = std::chrono::milliseconds::max()) const;

 private:
  int descriptor_;
  std::chrono::milliseconds timeout_;
};

}  // namespace fxfarm::cache
