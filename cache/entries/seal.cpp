#include "cache/entries/seal.hpp"

#include <fmt/format.h>
#include <sodium.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

#include "host/atomic_file.hpp"
#include "host/hash.hpp"
#include "host/private_files.hpp"
#include "host/user_files.hpp"
#include "ir/words.hpp"
#include "messages/stored.hpp"
#include "messages/wire.hpp"

namespace fxfarm::cache {
namespace {

namespace fs = std::filesystem;
using host::IfPresent;

constexpr std::string_view magic = "FXFC";
/// Enough to tell a coordinator with another signing key from damage.
constexpr std::size_t signer_bytes = 4;
constexpr std::size_t header_bytes = magic.size() + 1 + signer_bytes;
/// Its records are signed, but in the clear.
constexpr std::uint8_t clear_version = 1;
constexpr std::size_t nonce_bytes = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES;
constexpr std::size_t tag_bytes = crypto_aead_xchacha20poly1305_ietf_ABYTES;
/// The quickest level, since a reply waits for it.
constexpr int compression_level = 1;

[[noreturn]] void reject(const std::string& cause) { throw ir::Error(ir::ErrorKind::invalid, cause); }

[[noreturn]] void reject_signature() { reject("is damaged or forged: its signature does not match"); }

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

std::string header_for(std::uint8_t version, std::string_view secret) {
  return std::string(magic) + static_cast<char>(version) + host::raw_digest({"signer"}, secret).substr(0, signer_bytes);
}

std::string signature(std::string_view header, std::string_view name, std::string_view body, std::string_view secret) {
  return host::raw_digest({header, host::raw_digest({name}), body}, secret);
}

std::string_view verified(std::string_view header, std::string_view name, std::string_view rest,
                          std::string_view secret) {
  const std::string_view body = rest.substr(host::digest_bytes);
  if (!host::equal_in_constant_time(rest.substr(0, host::digest_bytes), signature(header, name, body, secret))) {
    reject_signature();
  }
  return body;
}

std::string cipher_key(std::string_view secret) { return host::raw_digest({"cipher"}, secret); }

/// Gives a nonce, the hidden body, and a tag that also covers `context`.
std::string encrypted(std::string_view context, std::string_view body, std::string_view secret) {
  std::string result = host::random_bytes(nonce_bytes);
  result.resize(nonce_bytes + body.size() + tag_bytes);
  crypto_aead_xchacha20poly1305_ietf_encrypt(reinterpret_cast<unsigned char*>(&result[nonce_bytes]), nullptr,
                                             bytes_of(body), body.size(), bytes_of(context), context.size(), nullptr,
                                             bytes_of(result), bytes_of(cipher_key(secret)));
  return result;
}

std::string decrypted(std::string_view context, std::string_view rest, std::string_view secret) {
  const std::string_view hidden = rest.substr(nonce_bytes);
  std::string body(hidden.size() - tag_bytes, '\0');
  if (crypto_aead_xchacha20poly1305_ietf_decrypt(reinterpret_cast<unsigned char*>(body.data()), nullptr, nullptr,
                                                 bytes_of(hidden), hidden.size(), bytes_of(context), context.size(),
                                                 bytes_of(rest), bytes_of(cipher_key(secret))) != 0) {
    reject_signature();
  }
  return body;
}

std::string compress(std::string_view content) {
  std::string body(ZSTD_compressBound(content.size()), '\0');
  const std::size_t size = ZSTD_compress(body.data(), body.size(), content.data(), content.size(), compression_level);
  if (ZSTD_isError(size) != 0) throw ir::Error(ir::ErrorKind::internal, ZSTD_getErrorName(size));
  body.resize(size);
  return body;
}

std::string decompress(std::string_view body) {
  thread_local const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  const auto size = ZSTD_getFrameContentSize(body.data(), body.size());
  // zstd's values for "unknown" and "error" are over the limit too.
  if (size > messages::max_decoded_bytes) reject("states an impossible size");
  std::string content(size, '\0');
  if (ZSTD_decompressDCtx(context.get(), content.data(), content.size(), body.data(), body.size()) != size) {
    reject("cannot be decompressed");
  }
  return content;
}

/// The file's 64 hex digits, whatever an editor has put around them.
std::optional<std::string> secret_in(std::string bytes) {
  std::string text = host::plain_text(std::move(bytes));
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  const auto is_digit = [](unsigned char c) { return std::isxdigit(c) != 0; };
  if (text.size() != 2 * host::digest_bytes || !std::ranges::all_of(text, is_digit)) return std::nullopt;
  return host::raw_digest({ir::lower_case(text)});
}

void make_secret(const fs::path& file, IfPresent if_present) {
  host::make_private_directories(file.parent_path());
  host::write_file(file, host::random_token() + "\n", if_present, host::private_file);
}

std::string operators_secret(const fs::path& file) {
  std::string cause = "it must hold 64 hex digits";
  try {
    if (!fs::exists(file)) make_secret(file, IfPresent::keep);
    if (auto secret = secret_in(host::read_key(file))) return *secret;
  } catch (const std::system_error& error) {
    cause = error.code().message();
  }
  throw ir::Error(ir::ErrorKind::usage, fmt::format("the signing key {}: {}", file.string(), cause));
}

/// Not even the home's owner is trusted with it: anyone may have made /tmp/fxfarm first.
std::optional<std::string> own_secret(const fs::path& file) try {
  return secret_in(host::read_key(file, geteuid()));
} catch (const ir::Error&) {
  return std::nullopt;
}

}  // namespace

std::string signing_key(const Settings& settings) {
  if (!settings.keys.empty()) return operators_secret(settings.keys / "signing.key");
  const fs::path file = settings.home / "signing.key";
  std::string passing = host::raw_digest({host::random_token()});
  try {
    if (!fs::exists(file)) make_secret(file, IfPresent::keep);
    if (!own_secret(file)) make_secret(file, IfPresent::replace);
  } catch (const std::system_error&) {
    return passing;
  }
  return own_secret(file).value_or(passing);
}

std::string seal(std::string_view name, std::string_view content, std::string_view secret) {
  const std::string header = header_for(messages::stored_version, secret);
  const std::string body = compress(content);
  if (secret.empty()) return header + signature(header, name, body, secret) + body;
  return header + encrypted(header + std::string(name), body, secret);
}

std::string unseal(std::string_view name, std::string_view sealed, std::string_view secret) {
  if (!magic.starts_with(sealed.substr(0, magic.size()))) reject("is not in fxfarm's format");
  // A signature and the shortest zstd frame are longer than this too.
  if (sealed.size() < header_bytes + nonce_bytes + tag_bytes) reject("is truncated");
  const auto version = static_cast<std::uint8_t>(sealed[magic.size()]);
  if (version < clear_version || version > messages::stored_version) {
    reject(fmt::format("has format version {}, and this fxfarm reads versions {} to {}", version, clear_version,
                       messages::stored_version));
  }
  const std::string header = header_for(version, secret);
  if (!sealed.starts_with(header)) reject(std::string(signed_with_another_key));
  const std::string_view rest = sealed.substr(header_bytes);
  if (version == clear_version || secret.empty()) return decompress(verified(header, name, rest, secret));
  return decompress(decrypted(header + std::string(name), rest, secret));
}

}  // namespace fxfarm::cache
