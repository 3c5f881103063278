// What a decomposition is given, and the lists of them.
#pragma once

#include <string_view>
#include <vector>

#include "ir/ops.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes::decompositions {

/// Thrown to leave a node to ATen, which has the rule or the error message for an odd case.
struct Declined {};

inline void require(bool condition) {
  if (!condition) throw Declined{};
}

/// An operand's name in the op's signature.
using Operand = std::string_view;

/// A node whose tensors all have dtypes with kernels. Asking for one that is known to be empty declines the node.
class Call {
 public:
  Call(const Emitter& emitter, const ir::Node& node) : emitter_(emitter), node_(node) {}

  const Emitter& emitter() const { return emitter_; }
  const ir::Arg& arg(Operand name) const { return node_.arg(name); }
  bool has(Operand name) const;
  ir::Type result(std::size_t i = 0) const;
  /// False for a gradient that was not asked for.
  bool wants(std::size_t i) const { return result(i).is_tensor(); }

  /// A tensor or number as it is.
  Tensor raw(Operand name) const;
  /// A floating tensor in the type that eager computes in, or a number.
  Tensor real(Operand name) const;
  /// A tensor converted to the result's dtype and then to its math type, or a number that the result's dtype holds.
  Tensor promoted(Operand name) const;
  /// A tensor converted to the result's dtype, for a formula that eager rounds after each step.
  Tensor rounded(Operand name) const { return cast(raw(name), result().dtype); }
  /// A real number, for arithmetic that needs no node.
  ir::Expr number(Operand name) const;
  /// A dimension of `x`, as a list. It is empty for a 0-d tensor.
  Dims dim(Operand name, const Tensor& x) const;

 private:
  const Emitter& emitter_;
  const ir::Node& node_;
};

/// A tensor for each result, which is then rounded once to the result's dtype and given its shape. Anything may stand
/// for a result that is not wanted.
using Results = std::vector<Tensor>;

using Decomposition = Results (*)(const Call&);

extern const ir::OpRules<Decomposition> arithmetic, activations, reductions, normalisations, movements;

}  // namespace fxfarm::passes::decompositions
