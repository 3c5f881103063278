#include "ir/ops.hpp"
#include "passes/built_in.hpp"
#include "passes/rewriter.hpp"

namespace fxfarm::passes {
namespace {

constexpr std::string_view attention_op = "aten._scaled_dot_product_flash_attention_for_cpu.default";
constexpr int copies_dim = 2;

/// If `repeated` is a copy of an expanded [batch, heads, copies, positions, features] with the copies merged into the
/// heads, that expanded tensor.
std::optional<ir::ValueId> source_of_copies(const Rewriter& rewriter, ir::ValueId repeated) {
  const ir::Node* copy = rewriter.producer(rewriter.root(repeated));
  if (copy == nullptr || copy->op != "aten.clone.default") return std::nullopt;
  const ir::ValueId source = copy->args[0].value();
  const ir::Type &expanded = rewriter.type(source), &copied = rewriter.type(copy->results[0]);
  if (expanded.rank() != 5 || expanded.is_foreign() || expanded.strides[copies_dim] != 0 ||
      expanded.strides.back() != 1 || !expanded.sizes[copies_dim].is_constant() || !ir::is_contiguous(copied)) {
    return std::nullopt;
  }
  const ir::Shape& sizes = copied.sizes;
  const ir::Type& merged = rewriter.type(repeated);
  const bool only_merges = merged.dtype == copied.dtype && merged.offset == 0 && ir::is_contiguous(merged) &&
                           merged.sizes == ir::Shape{sizes[0], sizes[1] * sizes[2], sizes[3], sizes[4]};
  return only_merges ? std::optional(source) : std::nullopt;
}

ir::Ref first_copy(Rewriter& rewriter, ir::ValueId expanded) {
  ir::Type type = rewriter.type(expanded);
  type.sizes.erase(type.sizes.begin() + copies_dim);
  type.strides.erase(type.strides.begin() + copies_dim);
  return {rewriter.emit("aten.select.int", {ir::Ref{expanded}, copies_dim, 0}, std::move(type))};
}

}  // namespace

bool group_heads(ir::Graph& graph, const PassContext& /*context*/) {
  return rewrite(graph, [](Rewriter& rewriter, const ir::Node& node) -> std::optional<Replacement> {
    if (node.op != attention_op || node.origin.is_exact()) return std::nullopt;
    const auto keys = source_of_copies(rewriter, node.arg("key").value());
    const auto values = source_of_copies(rewriter, node.arg("value").value());
    if (!keys || !values || rewriter.type(*keys).sizes != rewriter.type(*values).sizes) return std::nullopt;
    ir::Node grouped = node;
    grouped.arg("key") = first_copy(rewriter, *keys);
    grouped.arg("value") = first_copy(rewriter, *values);
    return rewriter.emit_like(node, std::move(grouped.args));
  });
}

}  // namespace fxfarm::passes
