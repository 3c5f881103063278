// The op table: what the compiler knows about an ATen op. An op that is not in it is opaque, and still valid.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/graph.hpp"
#include "ir/prim.hpp"

namespace fxfarm::ir {

/// (bytes) -> a contiguous tensor with those contents. It is read-only, and never an output's storage root.
inline constexpr std::string_view constant_op = "fxfarm.constant";
/// (operands…) with one region that takes them and gives the results: a fusion group, which becomes one kernel.
inline constexpr std::string_view fused_op = "fxfarm.fused";
/// (parameters…) with one region that takes them and gives the constants of the option `frozen`.
inline constexpr std::string_view prepared_op = "fxfarm.prepared";
/// (predicate, operands…) with the regions "then" and "else". The predicate is a tensor or a number.
inline constexpr std::string_view cond_op = "fxfarm.cond";
/// ([carried…], [further operands…]) with the regions "condition" and "body", which take both lists.
inline constexpr std::string_view while_op = "fxfarm.while_loop";

FXFARM_ENUM(OpKind,
            pointwise,  // broadcasts its tensors and applies `prim`; copies and casts have `Prim::cast`
            reduction,  // applies `reducer`
            view,       // its results' types say all that it does
            fill,       // reads no tensor's elements: full, arange, zeros_like
            movement,   // copies elements to other places: cat, pad, gather, flip
            compound,   // has a decomposition, which may decline some arguments
            heavy,      // costs much more than its memory traffic: products, convolution, attention
            other);

struct OpInfo {
  std::string_view name;
  /// Each operand of ATen's schema, as "Tensor self, int[]? dim". The types are Tensor, Scalar, Value (either of
  /// those), int, bool, str and any. `[]` makes a list, and `?` allows None. "TensorOptions" stands for dtype, layout,
  /// device and pin_memory.
  std::string_view signature;
  OpKind kind = OpKind::other;
  std::optional<Prim> prim;
  std::optional<Reducer> reducer;
};

struct Parameter {
  std::string_view name;
  std::string_view type;
  bool is_list = false;
  bool is_optional = false;
};

/// Makes an op known. A file that holds an op's rule does so as the program starts, and nothing may later.
void declare_op(const OpInfo& op);
/// Those of op_table.cpp, which need no declaring.
std::span<const OpInfo> common_ops();

/// Declares ops, each with the rule that its file has for it.
template <class Rule>
class OpRules {
 public:
  struct Row {
    std::string_view op;
    /// Empty for an op of op_table.cpp.
    std::string_view signature;
    Rule rule;
  };

  OpRules(OpKind kind, std::initializer_list<Row> rows) noexcept {
    for (const auto& [op, signature, rule] : rows) {
      if (!signature.empty()) declare_op({op, signature, kind});
      rules_.emplace(op, rule);
    }
  }

  const Rule* find(std::string_view op) const {
    const auto found = rules_.find(op);
    return found == rules_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string_view, Rule> rules_;
};

/// Null for an opaque op.
const OpInfo* find_op(std::string_view name);
OpKind kind_of(const Node& node);
/// Empty for an opaque op.
std::span<const Parameter> parameters_of(std::string_view op);
std::optional<std::size_t> position_of(std::string_view op, std::string_view operand);
/// What an op of the kind `fill` writes everywhere; None for `arange`, and for `empty` and its kin.
Arg fill_value(const Node& node);

/// `torch.result_type` of tensors and numbers: tensors with dimensions outrank 0-d tensors, which outrank numbers.
DType result_type(const Graph& graph, std::span<const Arg> operands, DType default_float = DType::float32);
/// Turns a negative dimension into a positive one. A 0-d tensor takes 0 and -1. Throws if it is out of range.
int wrap_dim(std::int64_t dim, int rank);
/// The sorted dimensions that a reduction's `dim` argument names: an integer, a list, or None or [] for all.
std::vector<int> reduced_dims(const Arg& dim, int rank);

}  // namespace fxfarm::ir
