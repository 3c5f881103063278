// The one exception type. Its kind decides what the user gets: an exception, a fall-back or another try.
#pragma once

#include <stdexcept>
#include <string>

#include "ir/reflect.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(ErrorKind,
            invalid,      // a malformed message, graph, plan or file
            usage,        // a bad option, hint or pass order; always raised to the user
            pass,         // a custom pass raised, is missing or left an invalid graph; always raised to the user
            unsupported,  // a valid graph that fxfarm cannot compile
            refused,      // a wrong key, role or version
            limit,        // a request past a stated limit
            unavailable,  // a passing failure: a lost worker, a full queue, a time-out
            cancelled,    // nobody waits for the result
            internal);    // a fault in fxfarm

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace fxfarm::ir
