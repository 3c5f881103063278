#include <algorithm>
#include <unordered_map>

#include "ir/checked.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

std::size_t hash_of(const ir::Node& node) {
  const std::hash<std::string> hash_text;
  std::size_t hash = hash_text(node.op);
  for (const ir::Arg& arg : node.args) hash = ir::mix_hash(hash, ir::hash_of(arg));
  for (const auto& [key, value] : node.origin.hints) hash = ir::mix_hash(hash, hash_text(value));
  return hash;
}

bool same_work(const ir::Node& a, const ir::Node& b) {
  return a.op == b.op && a.args == b.args && a.mutates == b.mutates && a.results.size() == b.results.size() &&
         a.origin.hints == b.origin.hints && a.origin.phase == b.origin.phase &&
         a.origin.checkpoint == b.origin.checkpoint;
}

/// A custom op may count its calls or draw random numbers without saying so, and eager would call it twice.
bool may_merge(const ir::Node& node) {
  return node.effect == ir::Effect::pure && node.regions.empty() && !node.results.empty() &&
         (node.op.starts_with("aten.") || node.op.starts_with("fxfarm."));
}

/// The caller may write to an output, so nothing else may come to share its memory.
bool can_share(const Rewriter& rewriter, const ir::Node& earlier, const ir::Node& node) {
  return std::ranges::equal(earlier.results, node.results, [&](ir::ValueId value, ir::ValueId old) {
    return rewriter.can_stand_for(value, old) &&
           (rewriter.root(value) == rewriter.root(old) || !rewriter.escapes(value));
  });
}

}  // namespace

bool merge_common_subexpressions(ir::Graph& graph, const PassContext& /*context*/) {
  // From a hash to the first result of the latest node that has it.
  std::unordered_map<std::size_t, ir::ValueId> seen;
  seen.reserve(graph.nodes.size());
  return rewrite(graph, [&](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (!may_merge(node)) return std::nullopt;
    const auto [entry, is_new] = seen.try_emplace(hash_of(node), node.results[0]);
    if (is_new) return std::nullopt;
    const ir::Node& earlier = *rewriter.producer(entry->second);
    if (same_work(earlier, node) && can_share(rewriter, earlier, node)) return earlier.results;
    entry->second = node.results[0];
    return std::nullopt;
  });
}

}  // namespace fxfarm::passes
