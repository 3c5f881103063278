#include "cache/entries/variants.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "host/hash.hpp"
#include "ir/error.hpp"

namespace fxfarm::cache {
namespace {

using messages::Variant;

/// Several times Dynamo's recompile limit, since processes with different sizes share an entry.
constexpr std::size_t max_variants = 32;

/// Tracing appends symbols, so a variant may have more of them than a request. Data-dependent ones count too: a float
/// argument is one, and tracing may guard on it.
bool same_samples(std::span<const ir::Symbol> a, std::span<const ir::Symbol> b) {
  const std::size_t shared = std::min(a.size(), b.size());
  return std::ranges::equal(a.first(shared), b.first(shared), {}, &ir::Symbol::sample, &ir::Symbol::sample);
}

bool holds(const ir::Expr& guard, std::span<const std::int64_t> samples) {
  try {
    return ir::evaluate_integer(guard, samples) != 0;
  } catch (const ir::Error&) {
    return false;  // It divides by zero or overflows at these sizes.
  }
}

std::string values_in(const ir::Expr& guard, std::span<const std::int64_t> samples) {
  std::map<std::int64_t, std::string> values;
  ir::each_leaf(guard, [&](const ir::Expr& leaf) {
    if (!leaf.is_symbol() || leaf.value() < 0 || leaf.value() >= std::ssize(samples)) return;
    const std::int64_t sample = samples[static_cast<std::size_t>(leaf.value())];
    values[leaf.value()] = leaf.fn() == ir::Fn::symbol
                               ? fmt::format("s{} = {}", leaf.value(), sample)
                               : fmt::format("f{} = {}", leaf.value(), std::bit_cast<double>(sample));
  });
  std::string text;
  for (const auto& [index, value] : values) text += ", " + value;
  return text;
}

}  // namespace

std::optional<std::string> broken_guard(const Variant& variant, std::span<const ir::Symbol> symbols) {
  if (same_samples(variant.symbols, symbols)) return std::nullopt;
  // A failure comes with no guards, so it speaks only of the sizes at which it happened.
  if (variant.failure) return "a failure that was stored for other sizes";

  std::vector<std::int64_t> samples;
  for (std::size_t i = 0; i < variant.symbols.size(); ++i) {
    const ir::Symbol& stored = variant.symbols[i];
    samples.push_back(i < symbols.size() ? symbols[i].sample : stored.sample);
    if (stored.data_dependent) continue;
    if (samples[i] < stored.range.lower)
      return fmt::format("s{0} >= {1}, s{0} = {2}", i, stored.range.lower, samples[i]);
    if (samples[i] > stored.range.upper)
      return fmt::format("s{0} <= {1}, s{0} = {2}", i, stored.range.upper, samples[i]);
  }
  for (const ir::Expr& guard : variant.guards) {
    if (!holds(guard, samples)) return ir::to_string(guard) + values_in(guard, samples);
  }
  return std::nullopt;
}

std::vector<Variant> add_variant(messages::Entry& entry, Variant variant) {
  std::vector<Variant> kept{std::move(variant)};
  std::vector<Variant> dropped;
  for (Variant& old : entry.variants) {
    const bool keep = kept.size() < max_variants && broken_guard(old, kept.front().symbols);
    (keep ? kept : dropped).push_back(std::move(old));
  }
  entry.variants = std::move(kept);
  return dropped;
}

std::optional<std::string> audit_difference(const Variant& stored, const Variant& fresh) {
  if (stored.failure) return "the graph compiles now, but a failure was stored for it";
  // Estimates from the sample sizes steer the partitioner and all that follows it.
  const bool same_estimates = same_samples(stored.symbols, fresh.symbols);
  // Early passes are part of the key, and may have run in one of the two compiles only.
  for (const messages::PassDigest& pass : fresh.passes) {
    if (pass.stage > ir::Stage::partition && !same_estimates) break;
    const auto is_same_pass = [&](const auto& other) { return other.stage == pass.stage && other.name == pass.name; };
    if (std::ranges::any_of(stored.passes, is_same_pass) && std::ranges::count(stored.passes, pass) == 0) {
      return fmt::format("the {} pass {} gave a different graph than when the entry was stored",
                         ir::name_of(pass.stage), pass.name);
    }
  }
  if (same_estimates && stored.artifact != fresh.artifact) return "the artifact differs from the stored one";
  return std::nullopt;
}

std::string artifact_id(std::string_view key, std::string_view artifact) {
  return host::to_hex(host::raw_digest({key, artifact}));
}

}  // namespace fxfarm::cache
