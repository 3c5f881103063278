#include "kernels/cpu/costs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/codegen/access.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// Sequence lengths and batch sizes are the usual symbols.
constexpr std::int64_t guessed_extent = 128;

/// For data that comes from the second-level cache.
constexpr int vector_access_cost = 3;
constexpr int gathered_lane_cost = 3;
constexpr int transposed_access_cost = 12;
constexpr int float_division_cost = 8;
constexpr int integer_division_cost = 16;
constexpr int constant_division_cost = 6;

int prim_cost(const ir::Instr& instr, int lanes) {
  switch (instr.prim) {
    case Prim::div:
    case Prim::sqrt: return float_division_cost;
    case Prim::rsqrt: return 2 * float_division_cost;
    case Prim::exp: return 14;
    case Prim::expm1:
    case Prim::sigmoid:
    case Prim::tanh:
    case Prim::erf: return 24;
    case Prim::log:
    case Prim::log1p: return 36;
    case Prim::sin:
    case Prim::cos: return 44;
    case Prim::floor_div:
    case Prim::trunc_div:
    case Prim::remainder:
    case Prim::fmod: return ir::is_floating(instr.dtype) ? 60 : integer_division_cost * lanes;
    default: return ir::is_half(instr.dtype) ? 4 : 1;
  }
}

/// Of the parts of `index` that differ by lane. Others are moved out of loops, or become increments.
int index_cost(const Dataflow& flow, const Expr& index, LoopSet by_lane, int lanes) {
  if (index.is_leaf() || (flow.varies(index) & by_lane) == 0) return 0;
  int cost = 1;
  if (index.fn() == Fn::floordiv || index.fn() == Fn::mod) {
    cost = index.operands()[1].is_constant() ? constant_division_cost : integer_division_cost * lanes;
  }
  for (const Expr& operand : index.operands()) cost += index_cost(flow, operand, by_lane, lanes);
  return cost;
}

int access_cost(const Dataflow& flow, const Vectors& vectors, int k) {
  if (is_transposed(flow, vectors, k)) return transposed_access_cost;
  const Expr& index = flow[k].index;
  const int gather_cost = gathered_lane_cost * vectors.lanes;
  const std::optional<Expr> stride = flow.stride(index, *vectors.loop);
  if (!stride) return gather_cost + index_cost(flow, index, only(*vectors.loop), vectors.lanes);
  const std::int64_t step = stride->constant().value_or(INT64_MAX);
  if (step >= -1 && step <= 1) return vector_access_cost;
  const bool shuffled = step > 1 && step <= longest_shuffled_stride;
  return shuffled ? (vector_access_cost + 1) * static_cast<int>(step) : gather_cost;
}

int instr_cost(const Dataflow& flow, const Vectors& vectors, int k) {
  const ir::Instr& instr = flow[k];
  const bool by_lane = varies_by_lane(flow, vectors, k);
  if (instr.kind == InstrKind::compute) return prim_cost(instr, by_lane ? vectors.lanes : 1);
  if (instr.kind == InstrKind::reduce) return ir::yields_position(instr.reducer) ? 10 : 1;
  if (!by_lane) return (is_access(instr) ? 2 : 0) + index_cost(flow, instr.index, ~LoopSet{0}, 1) / 4;
  if (is_access(instr)) return access_cost(flow, vectors, k);
  return 2 + index_cost(flow, instr.index, only(*vectors.loop), vectors.lanes);
}

/// How often something that varies with `loops` runs.
double runs(const Dataflow& flow, const Vectors& vectors, LoopSet loops) {
  if (!vectors.loop || (loops & only(*vectors.loop)) == 0) return likely_points(flow, loops);
  const double turns = std::ceil(static_cast<double>(likely_extent(flow, *vectors.loop)) / vectors.lanes);
  return likely_points(flow, loops & ~only(*vectors.loop)) * turns;
}

}  // namespace

std::int64_t likely_extent(const Dataflow& flow, int loop) {
  const std::int64_t upper = flow.typical_range(flow.loops()[loop].extent).upper;
  return upper == INT64_MAX ? guessed_extent : std::max<std::int64_t>(upper, 1);
}

double likely_points(const Dataflow& flow, LoopSet loops) {
  double points = 1;
  for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
    if ((loops & only(loop)) != 0) points *= static_cast<double>(likely_extent(flow, loop));
  }
  return points;
}

bool varies_by_lane(const Dataflow& flow, const Vectors& vectors, int k) {
  return vectors.loop && (flow.varies(k) & only(*vectors.loop)) != 0;
}

bool is_transposed(const Dataflow& flow, const Vectors& vectors, int k) {
  const ir::Instr& instr = flow[k];
  if (!vectors.tile_loop || !is_access(instr) || flow.inputs(k).size() != instr.operands.size()) return false;
  const std::optional<Expr> stride = flow.stride(instr.index, *vectors.loop);
  if (!stride || *stride == 0 || *stride == 1) return false;
  return (flow.varies(*stride) & only(*vectors.tile_loop)) == 0 &&
         flow.stride(instr.index, *vectors.tile_loop) == Expr(1);
}

int cost_of(const Dataflow& flow, const Vectors& vectors, const Instrs& instrs) {
  int cost = 0;
  for (const int k : instrs) cost += instr_cost(flow, vectors, k);
  return cost;
}

double total_cost(const Dataflow& flow, const Vectors& vectors, const Instrs& instrs) {
  const bool folds_lanes = vectors.loop && flow.loops()[*vectors.loop].reduction;
  const int folding_steps = 3 * std::bit_width(static_cast<unsigned>(vectors.lanes));
  double total = 0;
  for (const int k : instrs) {
    const bool reduces = flow[k].kind == InstrKind::reduce;
    double count = runs(flow, vectors, flow.varies(k) | (reduces ? flow.reduction_loops() : 0));
    if (reduces && folds_lanes) count += folding_steps * runs(flow, vectors, flow.varies(k));
    // A tile is transposed whole, however few of its rows exist.
    if (is_transposed(flow, vectors, k)) {
      count *= std::max(1.0, vectors.lanes / static_cast<double>(likely_extent(flow, *vectors.tile_loop)));
    }
    total += count * instr_cost(flow, vectors, k);
  }
  return total;
}

}  // namespace fxfarm::kernels::codegen
