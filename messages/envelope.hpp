// A message on the wire: two frames, a header and a body.
#pragma once

#include <cstdint>
#include <string>

#include "messages/codec.hpp"

namespace fxfarm::messages {

/// Changes with any message that passes between two builds, since a peer would skip a field that it does not know.
inline constexpr std::int64_t protocol_version = 3;
/// Each later version has only added to this one, so a coordinator answers it too.
inline constexpr std::int64_t oldest_protocol_version = 1;

struct Header {
  std::int64_t version = 0;
  /// The name of the body's struct.
  std::string type;
  /// Chosen by whoever starts a job or a task, and unique on its connection. Zero outside one.
  std::int64_t job = 0;
  FXFARM_FIELDS(Header, version, type, job);
};

struct Message {
  std::string type;
  /// Encoded.
  std::string body;

  template <ir::Reflected T>
  static Message of(const T& value) {
    return {std::string(T::type_name), encode(value)};
  }
  template <ir::Reflected T>
  bool is() const {
    return type == T::type_name;
  }
  template <ir::Reflected T>
  T as() const {
    if (!is<T>()) throw ir::Error(ir::ErrorKind::invalid, "expected " + std::string(T::type_name) + ", got " + type);
    return decode<T>(body);
  }
  bool operator==(const Message&) const = default;
};

}  // namespace fxfarm::messages
