// The failures of a store that its callers tell apart. Both are `unavailable` errors.
#pragma once

#include "ir/error.hpp"

namespace fxfarm::cache {

/// The server closed the connection, as it does at a restart or a fail-over. A new one may work.
class ConnectionLost : public ir::Error {
 public:
  explicit ConnectionLost(const std::string& message) : ir::Error(ir::ErrorKind::unavailable, message) {}
};

/// The call waited in vain, and the next one would probably wait as long.
class NoAnswer : public ir::Error {
 public:
  explicit NoAnswer(const std::string& message = "it does not answer")
      : ir::Error(ir::ErrorKind::unavailable, message) {}
};

[[noreturn]] inline void unavailable(const std::string& cause) { throw ir::Error(ir::ErrorKind::unavailable, cause); }

}  // namespace fxfarm::cache
