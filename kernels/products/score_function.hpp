// The function of a flex attention, as instructions that the tiled routine calls back.
#pragma once

#include <optional>

#include "ir/flex_attention.hpp"
#include "ir/loops/kernel.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::products {

/// An `ir::flex_attention_op` that gets a kernel. Its region is one that `lower_score_function` takes.
inline constexpr std::string_view tiled_flex_op = "fxfarm.tiled_flex_attention";

enum ScoreLoop : std::uint8_t { score_batch_loop, score_head_loop, score_query_loop, score_key_loop };

/// A function, cut where a kernel takes over. Both parts number values as the function does.
struct SplitFunction {
  /// The nodes that run beforehand, on whole tensors. None of them depends on the products.
  std::vector<bool> outside;
  /// Its inputs are the products, and then those inputs of the function and results of `outside` that it reads.
  ir::Graph inside;
};

/// Nothing if an op that depends on the products cannot be computed for a single one.
std::optional<SplitFunction> split_score_function(const ir::Graph& function, const Sizes& sizes);

/// A nest over the `ScoreLoop`s, whose buffers are inputs of `inside`. Its first instruction stands for the product. It
/// stores nothing, and ends in an instruction for each `ir::ScoreOutput` and then one whose index is `key_block`.
/// Nothing if a score needs another product than its own.
std::optional<ir::Nest> lower_score_function(const ir::Graph& inside, std::int64_t key_block, const Sizes& sizes);

inline int instruction_of(const ir::Nest& nest, ir::ScoreOutput output) {
  return static_cast<int>(nest.body.size()) - 1 - ir::score_outputs + output;
}
inline const ir::Expr& key_block_of(const ir::Nest& nest) { return nest.body.back().index; }

}  // namespace fxfarm::kernels::products
