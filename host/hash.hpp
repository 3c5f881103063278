// Digests, all of them BLAKE2b with 256 bits.
#pragma once

#include <string>
#include <string_view>

namespace fxfarm::host {

inline constexpr std::size_t digest_bytes = 32;

/// The digest as raw bytes. With a `secret` it is a message authentication code.
std::string raw_digest(std::initializer_list<std::string_view> parts, std::string_view secret = {});
/// The digest in hex.
std::string digest(std::string_view bytes);
std::string to_hex(std::string_view bytes);
/// Takes as long wherever the two differ.
bool equal_in_constant_time(std::string_view a, std::string_view b);
std::string random_bytes(std::size_t count);
/// 256 random bits in hex.
std::string random_token();

}  // namespace fxfarm::host
