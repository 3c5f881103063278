// Emits the instructions of a kernel at one place in its iteration space.
#pragma once

#include <map>
#include <span>

#include "ir/loops/kernel.hpp"
#include "kernels/codegen/builder.hpp"
#include "kernels/codegen/dataflow.hpp"

namespace fxfarm::kernels::codegen {

/// `lanes` consecutive points along one loop.
struct Position {
  /// The int64 scalar of each i<k>; for `vector_loop`, that of the first lane.
  Values loops;
  int vector_loop = 0;
  int lanes = 1;
  /// The lanes that exist, or none if all do. The first lane always exists.
  Value mask;
};

/// The values that exist at one place in a nest. Entering a loop makes a new scope, so none outlives its loop.
class Scope {
 public:
  /// The place outside all loops. `buffers` are pointers.
  Scope(Builder& b, const Dataflow& flow, Values buffers);

  Builder& builder() const { return *b_; }
  const Dataflow& flow() const { return *flow_; }
  const Position& position() const { return position_; }

  /// One turn of a loop.
  Scope at(int loop, const Value& index) const;
  /// A vector of turns. At most one loop is entered this way.
  Scope across(int loop, const Value& first, int lanes, const Value& mask) const;

  /// Emits those of `wanted` that can be emitted here and do not exist yet; never a `reduce`.
  /// Calling it in each loop on the way in leaves every instruction as far out as it can be.
  void advance(const Instrs& wanted);
  const Value& operator[](int k) const { return values_[k]; }
  void give(int k, const Value& value) { values_[k] = value; }

  /// In all lanes, and in the cheapest dtype.
  Value in_lanes(const ir::Expr& expr) const;
  /// In the first lane, as an int64.
  Value scalar(const ir::Expr& expr) const;
  /// Where the first lane of a load or store goes. Its index must have a stride along the vector loop.
  Value address(int k) const;
  /// The lanes in which instruction `k` takes effect, or none for all.
  Value active_lanes(int k) const;

 private:
  /// An access goes to `pointer[rest]`.
  struct PartialAddress {
    Value pointer;
    ir::Expr rest;
  };

  bool is_ready(const ir::Expr& expr) const;
  bool differs_by_lane(LoopSet varies) const;
  Value evaluate(const ir::Expr& expr, int lanes) const;
  void hoist_divisions(const ir::Expr& expr);
  void hoist_address(int k);
  PartialAddress partial_address(int k) const;
  Value emit(int k) const;
  Value access_mask(int k) const;
  Value lane_addresses(int k) const;
  Value load(int k) const;
  void store(int k) const;
  Value check(int k) const;

  Builder* b_;
  const Dataflow* flow_;
  Values buffers_;
  Position position_;
  LoopSet entered_ = 0;
  Values values_;
  std::map<ir::Expr, Value> divisions_;
  std::map<int, PartialAddress> addresses_;
};

}  // namespace fxfarm::kernels::codegen
