// The result of a compile: flat lists of steps, and the machine code that they call.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/loops/grids.hpp"
#include "ir/loops/kernel.hpp"
#include "ir/program.hpp"
#include "ir/target.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(StepKind,
            constant,  // results[0] holds the bytes args[0]
            allocate,  // results[0] is uninitialised: in `block` of the arena, or else a tensor of its own
            view,      // results[0] views the memory of operands[0], at the difference of their types' offsets
            kernel,  // runs `kernel` on the first elements of `operands`, with `scalars`; `op` may give it another name
            call,    // runs `op` on `args` in ATen, then gives each result the layout of its type
            branch,  // as `cond_op`, with `args` and `regions`
            loop);   // as `while_op` or the scan that `op` names, with `args` and `regions`

/// In bytes: a cache line, and the widest vector.
inline constexpr std::int64_t buffer_alignment = cache_line;

struct Plan;

struct Step {
  StepKind kind = StepKind::call;
  std::vector<ValueId> results;
  std::vector<ValueId> operands;
  std::string op;
  ArgList args;
  /// As `Node::mutates` and `Node::view`.
  std::vector<std::int32_t> mutates;
  bool view = false;
  std::int32_t kernel = 0;
  /// A real expression is passed as a double's bits.
  std::vector<Expr> scalars;
  /// The kernel waits for the next one, and may run beside it. Only allocations stand between the kernels of such a
  /// batch, and none of them touches what another writes.
  bool joins_next = false;
  std::optional<std::int32_t> block;
  /// Bytes into the block; a multiple of `buffer_alignment`.
  std::int64_t offset = 0;
  std::vector<Plan> regions;
  /// Values that no later step needs. Memory is freed once all its views are released too.
  std::vector<ValueId> release;
  FXFARM_FIELDS(Step, kind, results, operands, op, args, mutates, view, kernel, scalars, joins_next, block, offset,
                regions, release);
};

/// The values that a step reads or writes, with repeats.
inline std::vector<ValueId> operands_of(const Step& step) {
  std::vector<ValueId> values = values_in(step.args);
  values.insert(values.end(), step.operands.begin(), step.operands.end());
  return values;
}

struct Plan {
  std::vector<Type> types;
  std::vector<ValueId> inputs;
  /// The arena: the bytes of each block, from symbols that are known on entry. Values whose lives do not overlap share
  /// a block. Nothing that outlives the run is in one.
  std::vector<Expr> blocks;
  std::vector<Step> steps;
  ArgList outputs;
  FXFARM_FIELDS(Plan, types, inputs, blocks, steps, outputs);
};

struct KernelEntry {
  /// For people and profilers, such as "add_mul_sum".
  std::string name;
  /// In `Artifact::library`.
  std::string symbol;
  std::vector<KernelBuffer> buffers;
  std::int32_t scalars = 0;
  /// For a GPU. The first that suits a call runs, and the last suits all.
  std::vector<KernelForm> forms;
  FXFARM_FIELDS(KernelEntry, name, symbol, buffers, scalars, forms);
};

/// Where a gradient goes: to a slot of a later part, or without `part` to an argument.
struct GradientTarget {
  std::optional<std::int32_t> part;
  std::int32_t index = 0;
  FXFARM_FIELDS(GradientTarget, part, index);
};

/// One node in autograd's graph (see ir/parts.hpp).
struct BackwardPart {
  /// It takes `saved` and then `slots`, and gives a gradient for each target.
  Plan plan;
  /// Indices among the saved values of the forward plan.
  std::vector<std::int32_t> saved;
  /// The gradients that arrive. For each, the forward result whose gradient it is, or `inner`.
  std::vector<std::int32_t> slots;
  std::vector<GradientTarget> targets;
  FXFARM_FIELDS(BackwardPart, plan, saved, slots, targets);

  static constexpr std::int32_t inner = -1;
};

struct Artifact {
  Target target = default_target;
  std::vector<Symbol> symbols;
  std::vector<Expr> guards;
  Convention convention;
  Plan forward;
  /// In the order in which gradients flow. Empty without autograd.
  std::vector<BackwardPart> backward;
  std::vector<KernelEntry> kernels;
  /// For a CPU an ELF shared object that imports nothing, and for a GPU PTX. Empty if there are no kernels.
  Bytes library;
  /// For each hint that the compiler acted on, such as "fuse=false", the number of ops that had it.
  std::map<std::string, std::int32_t> honoured_hints;
  /// With `frozen`: work on the arguments numbered `prepare_inputs` alone. It runs on the first call, and again when
  /// one of them is another tensor or was written to. Its outputs follow the arguments as inputs of `forward`.
  std::optional<Plan> prepare;
  std::vector<std::int32_t> prepare_inputs;
  FXFARM_FIELDS(Artifact, target, symbols, guards, convention, forward, backward, kernels, library, honoured_hints,
                prepare, prepare_inputs);
};

}  // namespace fxfarm::ir
