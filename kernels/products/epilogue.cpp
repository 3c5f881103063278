#include "kernels/products/epilogue.hpp"

#include <algorithm>

#include "kernels/lowering/moving.hpp"
#include "kernels/lowering/sizes.hpp"

namespace fxfarm::kernels::products {
namespace {

/// The sum and its store.
constexpr std::size_t plain_instructions = 2;

Expr dense_index(const std::vector<ir::Loop>& loops) {
  Expr index = 0;
  for (std::size_t k = 0; k < loops.size(); ++k) {
    if (loops[k].extent != 1) index = index * loops[k].extent + Expr::loop(static_cast<std::int64_t>(k));
  }
  return index;
}

ir::Shape extents_of(const ir::Nest& nest) {
  ir::Shape extents;
  for (const ir::Loop& loop : nest.loops) extents.push_back(loop.extent);
  return extents;
}

/// Each loop of `reader` in terms of the epilogue's, if its innermost one holds whole rows.
std::optional<ir::Shape> reader_loops(const ir::Nest& plain, const ir::Nest& reader) {
  const Expr& columns = plain.loops[column_loop].extent;
  ir::Shape radices = extents_of(reader);
  if (radices.empty() || ir::product(radices) != ir::product(extents_of(plain))) return std::nullopt;
  const std::optional<Expr> rows_inside = divide(radices.back(), columns);
  if (!rows_inside) return std::nullopt;
  radices.back() = *rows_inside;
  Expr line = dense_index({plain.loops[batch_loop], plain.loops[row_loop]});
  ir::Shape loops(radices.size());
  for (std::size_t k = radices.size(); k-- > 0;) {
    loops[k] = radices[k] == 1 ? 0 : k == 0 ? line : ir::mod(line, radices[k]);
    line = ir::floordiv(line, radices[k]);
  }
  loops.back() = loops.back() * columns + Expr::loop(column_loop);
  return loops;
}

bool suits_vectors(const ir::Instr& instr) {
  if (!is_access(instr)) return instr.kind != InstrKind::reduce;
  const Expr column = Expr::loop(column_loop);
  const Expr step =
      ir::substitute(instr.index, [&](const Expr& leaf) { return leaf == column ? leaf + 1 : leaf; }) - instr.index;
  return step == 1 || (step == 0 && instr.kind == InstrKind::load);
}

}  // namespace

Expr size_of(const ir::ProductAxis& axis) {
  Expr size = 1;
  for (const ir::StridedRange& range : axis) size = size * range.extent;
  return size;
}

ir::Nest plain_epilogue(const ir::Shape& extents, std::int32_t buffer, ir::DType dtype) {
  ir::Nest nest;
  for (const Expr& extent : extents) nest.loops.push_back({extent});
  // The index only says that the sum varies with every loop.
  const Expr everywhere = Expr::loop(batch_loop) + Expr::loop(row_loop) + Expr::loop(column_loop);
  nest.body = {
      {.kind = InstrKind::value, .dtype = dtype, .index = everywhere},
      {.kind = InstrKind::store, .dtype = dtype, .operands = {0}, .buffer = buffer, .index = dense_index(nest.loops)}};
  return nest;
}

std::optional<std::int32_t> plain_result(const ir::Nest& epilogue) {
  if (epilogue.body.size() != plain_instructions) return std::nullopt;
  const std::int32_t buffer = epilogue.body.back().buffer;
  return epilogue == plain_epilogue(extents_of(epilogue), buffer, sums_of(epilogue)) ? std::optional(buffer)
                                                                                     : std::nullopt;
}

ir::Nest with_extents(ir::Nest epilogue, const ir::Shape& extents) {
  const Expr in_order = dense_index(epilogue.loops);
  for (std::size_t k = 0; k < extents.size(); ++k) epilogue.loops[k].extent = extents[k];
  for (ir::Instr& instr : epilogue.body) {
    if (is_access(instr) && instr.index == in_order) instr.index = dense_index(epilogue.loops);
  }
  return epilogue;
}

void drop_single_turns(ir::Nest& epilogue) {
  const auto dropped = [&](const Expr& leaf) {
    return leaf.fn() == ir::Fn::loop && epilogue.loops[leaf.value()].extent == 1 ? Expr(0) : leaf;
  };
  for (ir::Instr& instr : epilogue.body) {
    if (is_access(instr)) instr.index = ir::substitute(instr.index, dropped);
  }
}

std::optional<std::int32_t> buffer_beside_sums(const ir::Nest& epilogue) {
  const Expr in_order = dense_index(epilogue.loops);
  const auto found = std::ranges::find_if(epilogue.body, [&](const ir::Instr& instr) {
    return is_access(instr) && instr.dtype == sum_dtype && instr.index == in_order;
  });
  return found == epilogue.body.end() ? std::nullopt : std::optional(found->buffer);
}

std::optional<ir::Nest> absorb(const ir::Nest& plain, const ir::Nest& reader, bool keep) {
  const std::optional<ir::Shape> loops = reader_loops(plain, reader);
  if (!loops || std::ranges::any_of(reader.loops, &ir::Loop::reduction)) return std::nullopt;
  const Expr in_order = dense_index(reader.loops);
  ir::Nest epilogue{plain.loops, {plain.body.front()}};
  std::vector<std::int32_t> renamed;
  for (const ir::Instr& instr : reader.body) {
    if (instr.kind == InstrKind::load && instr.buffer == plain.body.back().buffer) {
      if (instr.mask || instr.index != in_order) return std::nullopt;
      renamed.push_back(0);
      continue;
    }
    renamed.push_back(append_moved(epilogue, instr, renamed, &*loops));
    if (!suits_vectors(epilogue.body.back())) return std::nullopt;
  }
  if (keep) epilogue.body.push_back(plain.body.back());
  return epilogue;
}

}  // namespace fxfarm::kernels::products
