// The ops that write to the places that indices name, such as `scatter` and `index_put`, in one form.
#pragma once

#include <optional>

#include "ir/plan/plan.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels {

/// At each point of `domain`, an element of `values` goes to one of `target`. In an address, i<k> is the point's
/// coordinate in dimension k.
struct Scatter {
  struct Lookup {
    ValueId indices = 0;
    Expr address;
    /// The dimension of the target that it picks from.
    int dim = 0;
  };

  /// The first argument of an op in place, and else the result, which must hold a copy of that.
  ValueId target = 0;
  ir::Shape domain;
  /// The part that no lookup gives.
  Expr target_address;
  std::vector<Lookup> lookups;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  /// A tensor or a number.
  Arg values;
  Expr values_address;
  bool adds = false;
};

/// Of a tensor whose last dimension is the domain's before `end`. It may be broadcast.
Expr address_in(const Type& type, int end);

/// Takes the op in place too. Gives nothing for another call, or if a kernel might not do just what eager does.
std::optional<Scatter> as_scatter(const ir::Step& call, const std::vector<Type>& types, const Sizes& sizes);

}  // namespace fxfarm::kernels
