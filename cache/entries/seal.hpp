// The envelope around every record: compressed, versioned, encrypted, and signed together with the record's name.
#pragma once

#include <string>
#include <string_view>

#include "cache/settings.hpp"

namespace fxfarm::cache {

/// The secret in "signing.key" of `settings.keys`, or else of `settings.home`. It is made if it is missing. A file in
/// `settings.keys` that cannot be read or made, or that others can write, is a `usage` error. One in the home is only a
/// cache, and is replaced.
std::string signing_key(const Settings& settings);

/// With an empty secret, as in a bundle, nothing is hidden and the signature is a checksum.
std::string seal(std::string_view name, std::string_view content, std::string_view secret);

/// The failure of `unseal` for a record that may be sound to whoever has its key.
inline constexpr std::string_view signed_with_another_key =
    "is signed with another key (coordinators must share their signing.key)";

/// Reads nothing before the signature is checked. A failure is an `invalid` error whose text goes on from "the
/// record", such as "is truncated".
std::string unseal(std::string_view name, std::string_view sealed, std::string_view secret);

}  // namespace fxfarm::cache
