#include "kernels/plan/inlining.hpp"

#include <algorithm>

#include "kernels/lowering/index.hpp"
#include "kernels/lowering/moving.hpp"

namespace fxfarm::kernels {
namespace {

/// Such as the arithmetic on an index that a whole row shares.
constexpr std::size_t most_repeated_instrs = 12;

Index as_index(const Expr& address, const Axes& axes) {
  Index index;
  for (const Expr& term : ir::terms_of(address)) {
    Index part(term);
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      const std::optional<Expr> stride = ir::exact_quotient(term, Expr::loop(axis));
      if (stride && !varies(*stride)) part = Index::along(axis, *stride);
    }
    index = index + part;
  }
  return index;
}

/// The loops of more than one turn, innermost first, if the address counts their points from zero.
std::optional<std::vector<int>> counting_order(const Index& address, const Axes& axes) {
  if (address.rest() != 0) return std::nullopt;
  std::vector<int> left, order;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axes[axis].extent != 1) left.push_back(axis);
  }
  for (Expr stride = 1; !left.empty(); stride = stride * axes[order.back()].extent) {
    const auto next = std::ranges::find_if(left, [&](int axis) { return address.stride(axis) == stride; });
    if (next == left.end()) return std::nullopt;
    order.push_back(*next);
    left.erase(next);
  }
  return order;
}

Expr points_of(const Axes& axes) {
  Expr points = 1;
  for (const ir::Loop& axis : axes) points = points * axis.extent;
  return points;
}

/// The point at which `writer` stores to `address`, in terms of `axes`.
std::optional<ir::Shape> point_of(Index address, const Axes& axes, const ir::Nest& writer, const Sizes& sizes) {
  const auto order = counting_order(as_index(writer.body.back().index, writer.loops), writer.loops);
  if (!order) return std::nullopt;
  ir::Shape point(writer.loops.size());
  for (const int loop : *order) {
    if (loop == order->back()) {
      point[loop] = address.expr();
      break;
    }
    if (!sizes.at_most(1, writer.loops[loop].extent)) return std::nullopt;
    Division division = divide(address, writer.loops[loop].extent, axes, sizes);
    point[loop] = division.remainder.expr();
    address = std::move(division.quotient);
  }
  return point;
}

bool is_pointwise(const ir::Nest& nest) {
  const auto store = std::ranges::find(nest.body, InstrKind::store, &ir::Instr::kind);
  return !has_reduction(nest.loops) && nest.body.end() - store == 1 && !store->mask && store->prim != Prim::add &&
         std::ranges::count(nest.body, InstrKind::reduce, &ir::Instr::kind) == 0;
}

}  // namespace

std::optional<ir::Nest> with_inlined(const ir::Nest& reader, std::int32_t buffer, const Expr& offset,
                                     const ir::Nest& writer, const Sizes& sizes) {
  const auto reads = [&](const ir::Instr& instr) { return is_access(instr) && instr.buffer == buffer; };
  const auto load = std::ranges::find_if(reader.body, reads);
  if (!is_pointwise(writer) || std::ranges::count_if(reader.body, reads) != 1 || load->kind != InstrKind::load ||
      load->mask || load->dtype != writer.body.back().dtype) {
    return std::nullopt;
  }
  bool is_looked_up = false;
  ir::each_leaf(load->index, [&](const Expr& leaf) { is_looked_up |= leaf.fn() == Fn::loaded; });
  const Index address = as_index(load->index + offset, reader.loops);
  const bool reads_each_once =
      counting_order(address, reader.loops) && points_of(reader.loops) == points_of(writer.loops);
  const bool is_cheap = writer.body.size() <= most_repeated_instrs &&
                        std::ranges::count(writer.body, InstrKind::check, &ir::Instr::kind) == 0;
  if (is_looked_up || !(reads_each_once || is_cheap)) return std::nullopt;
  const std::optional<ir::Shape> point = point_of(address, reader.loops, writer, sizes);
  if (!point) return std::nullopt;

  ir::Nest nest{reader.loops};
  std::vector<std::int32_t> written, read;
  for (const ir::Instr& instr : std::span(writer.body).first(writer.body.size() - 1))
    written.push_back(append_moved(nest, instr, written, &*point));
  for (const ir::Instr& instr : reader.body)
    read.push_back(reads(instr) ? written[writer.body.back().operands[0]] : append_moved(nest, instr, read));
  return nest;
}

}  // namespace fxfarm::kernels
