#include "host/hash.hpp"

#include <sodium.h>

#include "ir/error.hpp"

namespace fxfarm::host {
namespace {

/// Also selects the vectorised BLAKE2b.
void start_sodium() {
  static const int status = sodium_init();
  if (status < 0) throw ir::Error(ir::ErrorKind::internal, "libsodium could not start");
}

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

}  // namespace

std::string raw_digest(std::initializer_list<std::string_view> parts, std::string_view secret) {
  start_sodium();
  crypto_generichash_state state;
  crypto_generichash_init(&state, bytes_of(secret), secret.size(), digest_bytes);
  for (const std::string_view part : parts) crypto_generichash_update(&state, bytes_of(part), part.size());
  std::string result(digest_bytes, '\0');
  crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(result.data()), result.size());
  return result;
}

std::string digest(std::string_view bytes) { return to_hex(raw_digest({bytes})); }

std::string to_hex(std::string_view bytes) {
  std::string hex(bytes.size() * 2, '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, bytes_of(bytes), bytes.size());
  return hex;
}

bool equal_in_constant_time(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string random_bytes(std::size_t count) {
  start_sodium();
  std::string bytes(count, '\0');
  randombytes_buf(bytes.data(), bytes.size());
  return bytes;
}

std::string random_token() { return to_hex(random_bytes(digest_bytes)); }

}  // namespace fxfarm::host
