// What the instructions of a nest depend on.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/loops/kernel.hpp"

namespace fxfarm::kernels::codegen {

using ir::Expr, ir::Instr, ir::InstrKind, ir::Prim, ir::Reducer, ir::Fn;

/// Bit k stands for loop k.
using LoopSet = std::uint64_t;
inline constexpr int most_loops = 60;
inline LoopSet only(int loop) { return LoopSet{1} << loop; }

/// Numbers of instructions, in rising order.
using Instrs = std::vector<int>;

class Dataflow {
 public:
  /// Refers to its arguments. Throws an `invalid` error for a body that breaks the rules of `ir::Instr`.
  /// An extent may depend on earlier parallel loops.
  Dataflow(std::span<const ir::KernelBuffer> buffers, const ir::Nest& nest,
           std::span<const ir::KnownScalar> known = {});

  int size() const { return static_cast<int>(body_.size()); }
  const ir::Instr& operator[](int k) const { return body_[k]; }
  std::span<const ir::KernelBuffer> buffers() const { return buffers_; }
  std::span<const ir::Loop> loops() const { return loops_; }
  LoopSet reduction_loops() const { return reductions_; }

  /// Its operands, its mask and the instructions that its index names.
  const Instrs& inputs(int k) const { return facts_[k].inputs; }
  LoopSet varies(int k) const { return facts_[k].varies; }
  LoopSet varies(const ir::Expr& expr) const;
  bool is_in_sweep(int k) const { return (varies(k) & reductions_) != 0; }
  /// The length of the longest chain of `reduce` that leads to it, itself included.
  int level(int k) const { return facts_[k].level; }
  Instrs all(ir::InstrKind kind) const;

  /// `roots` and all that they depend on, without looking behind the instructions in `given`.
  Instrs closure(const Instrs& roots, const Instrs& given = {}) const;

  /// How much `index` grows with each turn of `loop`, if that is the same for all turns.
  std::optional<ir::Expr> stride(const ir::Expr& index, int loop) const;
  ir::Range range(const ir::Expr& expr) const { return range(expr, false); }
  /// The same if each known scalar has its typical value. It is for tuning, since they may have others.
  ir::Range typical_range(const ir::Expr& expr) const { return range(expr, true); }
  /// Nothing if it depends on a loop, or on a size of which nothing is known.
  std::optional<std::int64_t> typical_value(const ir::Expr& expr) const;

 private:
  struct Facts {
    Instrs inputs;
    LoopSet varies = 0;
    int level = 0;
  };

  Facts derive(const ir::Instr& instr) const;
  ir::Range range(const ir::Expr& expr, bool typical) const;

  std::span<const ir::KernelBuffer> buffers_;
  std::span<const ir::Loop> loops_;
  std::span<const ir::Instr> body_;
  std::span<const ir::KnownScalar> known_;
  LoopSet parallel_ = 0;
  LoopSet reductions_ = 0;
  std::vector<Facts> facts_;
};

/// A kernel may read only the scalars that it declares, and its sizes may depend on nothing else. Throws an `invalid`
/// error.
void check_scalars(const ir::Kernel& kernel);

/// The stores and checks.
Instrs effects_of(const Dataflow& flow);

bool contains(const Instrs& instrs, int k);
Instrs filtered(const Instrs& instrs, const std::function<bool(int)>& keep);

}  // namespace fxfarm::kernels::codegen
