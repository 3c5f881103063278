#include "kernels/lowering/body.hpp"

#include <algorithm>
#include <utility>

#include "ir/loops/failures.hpp"
#include "ir/ops.hpp"
#include "kernels/lowering/rules.hpp"
#include "kernels/lowering/views.hpp"

namespace fxfarm::kernels {
namespace {

/// Each split costs another attempt at the definition, and symbolic sizes give no proof that they run out.
constexpr int max_splits = 8;

}  // namespace

int Body::add(ir::Instr instr, Index index, Test test) {
  definition_.ops.push_back({std::move(instr), std::move(index), test});
  return static_cast<int>(definition_.ops.size()) - 1;
}

int Body::read(ir::ValueId tensor, Point point) {
  const ir::Type& type = graph().type(tensor);
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.sizes[dim] == 1) point[dim] = {};
  }
  const ir::ValueId base = roles_.base[tensor];
  for (ir::ValueId view = tensor; view != base; view = graph().nodes[definition_.nodes.back()].args[0].value()) {
    definition_.nodes.push_back(roles_.producer[view]);
  }
  if (roles_.has(base, Role::inlined)) {
    return evaluate(base, base == tensor ? std::move(point) : point_in_base(tensor, point));
  }
  return add({.kind = InstrKind::load, .dtype = type.dtype, .buffer = base, .mask = mask_},
             address(point, type.strides) + (type.offset - graph().type(base).offset));
}

int Body::read_broadcast(ir::ValueId tensor, const Point& point) {
  Point own(graph().type(tensor).sizes.size());
  std::copy_n(point.rbegin(), std::min(own.size(), point.size()), own.rbegin());
  return read(tensor, std::move(own));
}

int Body::evaluate(ir::ValueId tensor, Point point) {
  for (const Known& known : known_) {
    if (known.tensor == tensor && known.mask == mask_ && known.point == point) return known.op;
  }
  definition_.nodes.push_back(roles_.producer[tensor]);
  const int op = lower(*this, graph().nodes[roles_.producer[tensor]], point);
  known_.push_back({tensor, std::move(point), mask_, op});
  return op;
}

Point Body::point_in_base(ir::ValueId view, const Point& point) {
  const ViewMap map = *map_view(graph().type(view), graph().type(roles_.base[view]), roles_.sizes);
  Point inner;
  for (const Expr& start : map.start) inner.emplace_back(start);
  Point left = point;
  for (const Digit& digit : map.digits) {
    Index value = left[digit.view_dim];
    if (digit.radix) {
      Division parts = divide(value, *digit.radix);
      value = std::move(parts.remainder);
      left[digit.view_dim] = std::move(parts.quotient);
    }
    inner[digit.base_dim] = inner[digit.base_dim] + value * digit.step;
  }
  return inner;
}

int Body::position(Index index, DType dtype) {
  return add({.kind = InstrKind::value, .dtype = dtype}, std::move(index));
}

int Body::cast(int op, DType to) { return dtype(op) == to ? op : add({.dtype = to, .operands = {op}}); }

int Body::compute(Prim prim, std::vector<std::int32_t> operands) {
  const DType type = dtype(operands.back());
  return add({.dtype = is_comparison(prim) ? DType::bool_ : type,
              .prim = prim,
              .operands = std::move(operands),
              .mask = can_fail(prim, type) ? mask_ : std::nullopt});
}

int Body::reduce(ir::Reducer reducer, int op, Index position) {
  const DType type = yields_position(reducer) ? DType::int64 : dtype(op);
  if (has_reduction(axes_)) {
    return add({.kind = InstrKind::reduce, .dtype = type, .reducer = reducer, .operands = {op}}, std::move(position));
  }
  if (yields_position(reducer)) return number(0, type);
  return reducer == ir::Reducer::sum ? compute(Prim::add, {op, number(0, type)}) : op;  // A sum of -0.0 is 0.0.
}

int Body::not_negative(Index index, Test test) {
  return add({.kind = InstrKind::value, .dtype = DType::bool_}, std::move(index), test);
}

int Body::within(const Index& index, const Expr& begin, const Expr& end, Test test) {
  const int from_begin = not_negative(index - begin, test);
  return compute(Prim::and_, {from_begin, not_negative(index * -1 + (end - 1), test)});
}

int Body::choose(int condition, const std::function<int()>& emit, int otherwise) {
  const auto outer = std::exchange(mask_, mask_ ? compute(Prim::and_, {*mask_, condition}) : condition);
  const int chosen = emit();
  mask_ = outer;
  return compute(Prim::select, {condition, chosen, otherwise});
}

Index Body::checked(int op, const Expr& size) {
  const int check =
      add({.kind = InstrKind::check, .dtype = DType::int64, .operands = {cast(op, DType::int64)}, .mask = mask_},
          Index(size));
  return Index(Expr::leaf(ir::Fn::loaded, check));
}

Division Body::divide(const Index& index, const Expr& divisor) {
  Division division = kernels::divide(index, divisor, axes_, roles_.sizes);
  if (!wanted_) wanted_ = division.wanted;
  return division;
}

Cluster lower_definition(const Roles& roles, int at) {
  const ir::Node& node = roles.graph.nodes[at];
  const Domain domain = domain_of(roles.graph, node);
  Axes axes;
  Point point(domain.type.sizes.size());
  for (const int dim : roles.sizes.memory_order(domain.type)) {
    point[dim] = Index::along(static_cast<int>(axes.size()));
    axes.push_back({domain.type.sizes[dim], std::ranges::count(domain.reduced, dim) > 0});
  }

  for (int splits = 0;; ++splits) {
    Body body(roles, axes);
    const int result = lower(body, node, point);
    if (body.wanted() && splits < max_splits) {
      const std::vector<Index> images = split_axis(axes, *body.wanted());
      for (Index& index : point) index = index.through(images);
      continue;
    }
    Definition definition = body.take();
    definition.value = node.results[0];
    definition.nodes.push_back(at);
    definition.result = result;
    definition.address = address(point, domain.result_strides);
    Cluster cluster{.axes = std::move(axes)};
    cluster.definitions.push_back(std::move(definition));
    return cluster;
  }
}

}  // namespace fxfarm::kernels
