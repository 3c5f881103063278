#include "ir/raising.hpp"

#include <algorithm>

namespace fxfarm::ir {
namespace {

constexpr std::string_view names[] = {
    // An index, an offset or a class may be out of range.
    "_ctc_loss", "_embedding_bag", "_embedding_bag_forward_only", "_index_put_impl", "embedding", "embedding_renorm",
    "gather", "index", "index_add", "index_copy", "index_fill", "index_put", "index_reduce", "index_select",
    "max_unpool2d", "max_unpool3d", "multi_margin_loss", "multilabel_margin_loss_forward", "nll_loss2d_forward",
    "nll_loss_forward", "put", "scatter", "scatter_add", "scatter_reduce", "searchsorted", "select_copy", "take",
    // Counts may be negative, or may not add up.
    "bincount", "masked_scatter", "repeat_interleave", "segment_reduce",
    // Values may be outside the op's domain, or a matrix may have no such factors.
    "_linalg_eigh", "_linalg_svd", "binary_cross_entropy", "cholesky_inverse", "histc", "histogram", "linalg_eig",
    // An integer divisor may be zero.
    "div", "floor_divide", "fmod", "remainder"};

bool divides(std::string_view name) {
  return name == "div" || name == "floor_divide" || name == "fmod" || name == "remainder";
}

/// The divisor is converted to the result's dtype first, and the narrowest of those makes zero of 256.
bool is_never_zero(const Arg& divisor, DType dtype) {
  const auto* constant = divisor.get<std::int64_t>();
  return constant != nullptr && static_cast<std::uint64_t>(*constant) << (64 - 8 * byte_size(dtype)) != 0;
}

}  // namespace

std::span<const std::string_view> raising_ops() { return names; }

bool may_raise(const Graph& graph, const Node& node) {
  constexpr std::string_view prefix = "aten.";
  if (!node.op.starts_with(prefix) || node.results.empty()) return false;
  std::string_view name = std::string_view(node.op).substr(prefix.size());
  name = name.substr(0, name.find('.'));
  if (!divides(name)) return std::ranges::find(names, name) != std::end(names);
  const DType dtype = graph.type(node.results[0]).dtype;
  return is_integer(dtype) && node.args.size() > 1 && !is_never_zero(node.args[1], dtype);
}

}  // namespace fxfarm::ir
