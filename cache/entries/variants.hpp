// Which variant serves which sizes, and how two variants of one key differ.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "messages/stored.hpp"

namespace fxfarm::cache {

/// The range or guard that the request's symbols break, in words. Nothing if the variant serves them.
std::optional<std::string> broken_guard(const messages::Variant& variant, std::span<const ir::Symbol> symbols);

/// Puts the variant first, and drops those that served its sizes before and the oldest of too many. Returns those.
std::vector<messages::Variant> add_variant(messages::Entry& entry, messages::Variant variant);

/// For `audit`: how a fresh compile differs from the stored variant that serves the same request.
std::optional<std::string> audit_difference(const messages::Variant& stored, const messages::Variant& fresh);

/// The id of an artifact's record. Keys do not share records, so that removing one entry harms no other.
std::string artifact_id(std::string_view key, std::string_view artifact);

}  // namespace fxfarm::cache
