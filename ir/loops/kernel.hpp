// The loop IR: a kernel as data flow over an iteration space. It names no target, vector width or thread count.
// A kernel's identity is its structure, so it holds no name, and equal kernels are built once.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/expr.hpp"
#include "ir/loops/product.hpp"
#include "ir/prim.hpp"

namespace fxfarm::ir {

struct KernelBuffer {
  DType dtype = DType::float32;
  /// Written buffers overlap no other buffer.
  bool written = false;
  /// The kernel touches no element outside [0, elements). An expression of the kernel's scalars.
  Expr elements;
  /// It is one element in the CPU's memory. A grid gets its bits in place of its address.
  bool on_host = false;
  FXFARM_FIELDS(KernelBuffer, dtype, written, elements, on_host);
};

struct Loop {
  /// Of the kernel's scalars. It may be zero.
  Expr extent;
  bool reduction = false;
  FXFARM_FIELDS(Loop, extent, reduction);
};

FXFARM_ENUM(InstrKind,
            value,    // `index`, converted to `dtype`: a constant, a scalar argument, a position or a condition
            load,     // buffer[index]; zero, and no access, where `mask` is false
            compute,  // prim(operands…)
            reduce,   // reducer(operands[0]) over all reduction loops; argmin and argmax yield `index` of the winner
            check,    // the int64 operands[0], which must lie in [0, index); else the kernel fails, and it yields 0
            store);   // buffer[index] = operands[0] where `mask` is true; if `prim` is add, an atomic +=

/// In `index`, i<k> is loop k, s<k> and f<k> are scalar argument k, and v<k> is the result of instruction k.
/// An instruction varies with the loops that its index, mask and operands vary with; `reduce` ends the variation
/// with reduction loops. Those run once for each level of `reduce` that depends on another, and once more if stores
/// still vary with them: softmax is three sweeps. A store varies with every loop whose extent is not 1, or with
/// every such parallel loop. Lanes where `mask` is false raise no failure in `check` or in an integer division.
struct Instr {
  InstrKind kind = InstrKind::compute;
  DType dtype = DType::float32;
  Prim prim = Prim::cast;
  Reducer reducer = Reducer::sum;
  /// Earlier instructions.
  std::vector<std::int32_t> operands;
  std::int32_t buffer = 0;
  Expr index;
  /// An earlier instruction of dtype bool.
  std::optional<std::int32_t> mask;
  FXFARM_FIELDS(Instr, kind, dtype, prim, reducer, operands, buffer, index, mask);
};

inline bool is_access(const Instr& instr) { return instr.kind == InstrKind::load || instr.kind == InstrKind::store; }

/// One perfect nest. Parallel loops come first, outermost first as the main buffers lie in memory; the code
/// generator chooses which loop to vectorise, tile and split over threads.
struct Nest {
  std::vector<Loop> loops;
  std::vector<Instr> body;
  FXFARM_FIELDS(Nest, loops, body);
};

/// An integer scalar argument that takes one of a few values, all known when the kernel is built.
struct KnownScalar {
  std::int32_t number = 0;
  Range range;
  /// The value that the code is tuned for.
  std::int64_t typical = 0;
  FXFARM_FIELDS(KnownScalar, number, range, typical);
};

struct Kernel {
  std::vector<KernelBuffer> buffers;
  /// The number of 64-bit scalar arguments.
  std::int32_t scalars = 0;
  /// They do not read what each other write, so they may run in any order.
  std::vector<Nest> nests;
  /// False keeps it on the calling thread.
  bool parallel = true;
  /// With a product, the nests are its epilogues. Attention has none, or one that is its score function.
  std::optional<Product> product;
  std::optional<Attention> attention;
  std::vector<KnownScalar> known_scalars;
  /// One launch of its grid may serve many calls: see `KernelForm::calls`.
  bool batched = false;
  FXFARM_FIELDS(Kernel, buffers, scalars, nests, parallel, product, attention, known_scalars, batched);
};

}  // namespace fxfarm::ir
