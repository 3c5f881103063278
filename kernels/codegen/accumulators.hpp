// The running results of the `reduce` instructions of one sweep.
#pragma once

#include "kernels/codegen/instrs.hpp"

namespace fxfarm::kernels::codegen {

/// Partial results are a flat list, so that loops can carry them: a value for each reduce, and after it a position for
/// argmin and argmax. Each lane is a reduction of its own.
class Accumulators {
 public:
  Accumulators(Builder& b, const Dataflow& flow, const Instrs& reduces);

  /// The results for no elements.
  Values start(int lanes) const;
  /// Takes in the operands at `scope`.
  Values add(const Values& partials, const Scope& scope) const;
  Values merge(const Values& partials, const Values& others) const;
  /// Merges lanes until `lanes` are left.
  Values narrow(Values partials, int lanes) const;
  /// Gives `scope` the results.
  void finish(const Values& partials, Scope& scope) const;

  // A long floating sum is made in short blocks, and the blocks go into a total by Kahan's method. Its error then does
  // not grow with its length. The totals are carried behind the partial results.
  bool has_floating_sums() const;
  std::size_t partial_count() const { return partial_count_; }
  Values with_totals(Values partials) const;
  /// Moves each sum into its total, and leaves in its place what the total could not hold.
  Values settle(Values all) const;
  Values without_totals(Values all) const;

 private:
  struct Slot {
    int instr;
    ir::Reducer reducer;
    DType dtype;
    /// Its place among the partial results.
    std::size_t place;

    bool has_position() const { return ir::yields_position(reducer); }
    bool is_floating_sum() const { return reducer == ir::Reducer::sum && ir::is_floating(dtype); }
  };

  Builder& b_;
  std::vector<Slot> slots_;
  std::size_t partial_count_ = 0;
};

}  // namespace fxfarm::kernels::codegen
