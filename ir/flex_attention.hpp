// Attention whose scores go through a function.
#pragma once

#include <string_view>

#include "ir/graph.hpp"

namespace fxfarm::ir {

/// (query, key, value, key_block, [operands…]) -> the result, and the logarithm of each query's sum of weights.
///
/// Its region takes the products of queries and keys, as [batch, head, query, key], and then the operands. It gives a
/// tensor of those sizes for each `ScoreOutput`. Consecutive heads may share keys and values, and so may all batches.
/// A query that sees no key gets zeros, and a logarithm of minus infinity.
inline constexpr std::string_view flex_attention_op = "fxfarm.flex_attention";

/// The score, whether the mask allows it, and the `BlockKind`, which is the same for each run of `key_block` keys.
enum ScoreOutput : std::uint8_t { score_output, allowed_output, kind_output, score_outputs };

/// A query sees the keys of a partial block that the mask allows.
enum BlockKind : std::uint8_t { empty_block, partial_block, full_block };

/// Names the parts of such a node.
struct FlexAttention {
  explicit FlexAttention(const Node& node)
      : query(node.args.at(0).value()),
        key(node.args.at(1).value()),
        value(node.args.at(2).value()),
        key_block(node.args.at(3).integer()),
        operands(node.args.at(4).list()),
        function(node.regions.at(0)) {}

  ValueId query;
  ValueId key;
  ValueId value;
  std::int64_t key_block;
  const ArgList& operands;
  const Graph& function;
};

}  // namespace fxfarm::ir
