#include "kernels/cuda/memory_order.hpp"

#include <algorithm>

#include "kernels/codegen/grain.hpp"

namespace fxfarm::kernels::cuda {
namespace {

using codegen::only;

constexpr std::int64_t unknown_extent = 1024;

/// The factors of a term that are the same at all points.
Expr coefficient_of(const Expr& term) {
  const auto is_fixed = [&](const Expr& factor) {
    bool fixed = true;
    ir::each_leaf(factor, [&](const Expr& leaf) { fixed &= leaf.fn() != ir::Fn::loop && leaf.fn() != ir::Fn::loaded; });
    return fixed;
  };
  if (is_fixed(term)) return term;
  Expr coefficient = 1;
  if (term.fn() != ir::Fn::mul) return coefficient;
  for (const Expr& factor : term.operands()) coefficient = coefficient * coefficient_of(factor);
  return coefficient;
}

/// Returns false if `number` is surely no multiple of the lanes.
bool ask_for_multiple(const Dataflow& flow, const Expr& number, Vectors& vectors) {
  if (number == 0 || ir::exact_quotient(number, vectors.lanes)) return true;
  if (flow.typical_value(number).value_or(0) % vectors.lanes != 0) return false;
  if (std::ranges::count(vectors.multiples, number) == 0) vectors.multiples.push_back(number);
  return true;
}

bool align(const Dataflow& flow, int access, int loop, Vectors& vectors) {
  const ir::Instr& instr = flow[access];
  if (instr.kind == ir::InstrKind::store && instr.prim == ir::Prim::add) return false;
  if (instr.mask && (flow.varies(*instr.mask) & only(loop)) != 0) return false;
  if ((flow.varies(access) & only(loop)) == 0) return true;
  if (!is_consecutive(flow, access, loop)) return false;
  return std::ranges::all_of(ir::terms_of(instr.index - Expr::loop(loop)),
                             [&](const Expr& term) { return ask_for_multiple(flow, coefficient_of(term), vectors); });
}

}  // namespace

double likely_extent(const Dataflow& flow, int loop) {
  const Expr& extent = flow.loops()[loop].extent;
  return static_cast<double>(flow.typical_value(extent).value_or(std::min(unknown_extent, flow.range(extent).upper)));
}

double likely_points(const Dataflow& flow, codegen::LoopSet loops) {
  double points = 1;
  for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
    if ((loops & only(loop)) != 0) points *= likely_extent(flow, loop);
  }
  return points;
}

bool is_consecutive(const Dataflow& flow, int access, int loop) { return flow.stride(flow[access].index, loop) == 1; }

std::optional<int> consecutive_loop(const Dataflow& flow, const Instrs& accesses) {
  std::optional<int> best;
  double most_bytes = 0;
  for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
    double bytes = 0;
    for (const int k : accesses) {
      if (is_consecutive(flow, k, loop)) bytes += likely_points(flow, flow.varies(k)) * ir::byte_size(flow[k].dtype);
    }
    if (bytes == 0 || bytes < most_bytes || likely_extent(flow, loop) <= 1) continue;
    best = loop;
    most_bytes = bytes;
  }
  return best;
}

Vectors vectors_along(const Dataflow& flow, const Instrs& accesses, int loop, int most_lanes, bool whole) {
  // What is small beside the rest, as a bias or a sum is, may take two instructions.
  const double points = likely_points(flow, ~codegen::LoopSet{0});
  const auto is_wide = [&](int k) {
    return is_consecutive(flow, k, loop) && ir::byte_size(flow[k].dtype) > 2 &&
           8 * likely_points(flow, flow.varies(k)) > points;
  };
  const int widest = codegen::widest_grid_lanes / (std::ranges::any_of(accesses, is_wide) ? 2 : 1);
  for (int lanes = std::min(widest, most_lanes); lanes > 1; lanes /= 2) {
    Vectors vectors{lanes};
    if (likely_extent(flow, loop) >= lanes && (!whole || ask_for_multiple(flow, flow.loops()[loop].extent, vectors)) &&
        std::ranges::all_of(accesses, [&](int k) { return align(flow, k, loop, vectors); })) {
      return vectors;
    }
  }
  return {};
}

Walk walk_of(const Dataflow& flow, codegen::LoopSet loops, std::optional<int> last, int lanes) {
  Walk walk;
  const auto add = [&](int loop) {
    const Expr& extent = flow.loops()[loop].extent;
    const Expr units = ir::exact_quotient(extent, walk.lanes).value_or(ir::ceil_div(extent, walk.lanes));
    walk.loops.push_back(loop);
    walk.extents.push_back(flow.range(units).lower >= 0 ? units : ir::max(units, 0));
  };
  for (int loop = 0; loop < std::ssize(flow.loops()); ++loop) {
    if ((loops & only(loop)) != 0 && loop != last) add(loop);
  }
  if (last && (loops & only(*last)) != 0) {
    walk.lanes = lanes;
    add(*last);
  }
  return walk;
}

}  // namespace fxfarm::kernels::cuda
