#include "frontend/hints.hpp"

#include <nlohmann/json.hpp>

#include "frontend/decline.hpp"

namespace fxfarm::frontend {
namespace {

std::string merged(const std::string& base, const std::string& over) {
  if (!base.starts_with('{') || !over.starts_with('{')) return over;
  try {
    auto value = nlohmann::json::parse(base);
    const auto patch = nlohmann::json::parse(over);
    // The first drops keys that are null, and the second alone would not put an object in place of another value.
    value.merge_patch(patch);
    value.update(patch, /*merge_objects=*/true);
    return value.dump(-1, ' ', /*ensure_ascii=*/true);  // as the client writes hints
  } catch (const nlohmann::json::exception& error) {
    decline(std::string("a hint is not JSON: ") + error.what());
  }
}

}  // namespace

ir::Origin origin_of(const ir::Origin& call, ir::Phase phase) {
  ir::Origin origin{.source = call.source, .hints = call.hints, .phase = phase};
  if (phase != ir::Phase::backward) return origin;
  for (const auto& [key, value] : call.backward_hints) origin.hints[key] = merged(origin.hints[key], value);
  return origin;
}

}  // namespace fxfarm::frontend
