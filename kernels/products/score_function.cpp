#include "kernels/products/score_function.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/lowering/body.hpp"
#include "kernels/lowering/views.hpp"

namespace fxfarm::kernels::products {
namespace {

/// Each node is a view, is inlined, or is a call because it needs loops of its own.
Roles roles_for_one_score(const Graph& function, const Sizes& sizes) {
  Roles roles = assign_roles(function, sizes);
  for (std::size_t n = 0; n < function.nodes.size(); ++n) {
    const Node& node = function.nodes[n];
    Role& role = roles.of_node[n];
    if (role == Role::defined) role = ir::kind_of(node) == ir::OpKind::reduction ? Role::call : Role::inlined;
    if (role != Role::view) continue;
    for (const ValueId view : node.results) {
      const ValueId base = roles.base[view];
      if (roles.has(base, Role::inlined) && !map_view(function.type(view), function.type(base), sizes)) {
        roles.of_node[roles.producer[base]] = Role::call;
      }
    }
  }
  return roles;
}

/// The difference of two positions is one too, whose range may show that 32 bits hold it. Without AVX-512, an int64
/// becomes a float one lane at a time.
void fold_positions(Instr& instr, const std::vector<Instr>& earlier) {
  if (instr.kind != InstrKind::compute || (instr.prim != Prim::add && instr.prim != Prim::sub)) return;
  const Instr &first = earlier[instr.operands[0]], &second = earlier[instr.operands[1]];
  const auto is_position = [](const Instr& each) {
    return each.kind == InstrKind::value && each.dtype == DType::int64 && each.index.fn() == Fn::loop;
  };
  if (!is_position(first) || !is_position(second)) return;
  instr = {.kind = InstrKind::value,
           .dtype = DType::int64,
           .index = instr.prim == Prim::add ? first.index + second.index : first.index - second.index};
}

}  // namespace

std::optional<SplitFunction> split_score_function(const Graph& function, const Sizes& sizes) {
  const Roles roles = roles_for_one_score(function, sizes);
  const ValueId products = function.inputs[0];
  SplitFunction split{.outside = std::vector<bool>(function.nodes.size()),
                      .inside = {.types = function.types, .inputs = {products}, .outputs = function.outputs}};
  std::vector<bool> read_inside(function.types.size());
  std::vector<bool> read_outside(function.types.size());
  for (const ValueId output : ir::values_in(function.outputs)) read_inside[output] = true;
  for (std::size_t n = function.nodes.size(); n-- > 0;) {
    const Node& node = function.nodes[n];
    const auto gives = [&](const std::vector<bool>& read) {
      return std::ranges::any_of(node.results, [&](ValueId result) -> bool { return read[result]; });
    };
    const bool is_call = roles.of_node[n] == Role::call;
    const bool is_inside = !is_call && gives(read_inside);
    split.outside[n] = is_call || gives(read_outside);
    if (is_inside) split.inside.nodes.push_back(node);
    for (const ValueId operand : ir::operands_of(node)) {
      if (is_inside) read_inside[operand] = true;
      if (split.outside[n]) read_outside[operand] = true;
    }
  }
  if (read_outside[products]) return std::nullopt;
  std::ranges::reverse(split.inside.nodes);
  for (ValueId value = 0; value < std::ssize(function.types); ++value) {
    const bool is_given = roles.producer[value] < 0 || roles.has(value, Role::call);
    if (!read_inside[value] || !is_given || value == products) continue;
    if (function.type(value).is_foreign() || !ir::has_kernels(function.type(value).dtype)) return std::nullopt;
    split.inside.inputs.push_back(value);
  }
  return split;
}

std::optional<ir::Nest> lower_score_function(const Graph& inside, std::int64_t key_block, const Sizes& sizes) {
  const Roles roles = roles_for_one_score(inside, sizes);
  const ValueId products = inside.inputs[0];
  ir::Nest nest;
  Point point;
  Index everywhere;
  for (const Expr& extent : inside.type(products).sizes) {
    everywhere = everywhere + point.emplace_back(Index::along(static_cast<int>(nest.loops.size())));
    nest.loops.push_back({extent});
  }

  Body body(roles, nest.loops);
  body.position(everywhere, inside.type(products).dtype);  // The index only says that it varies with every loop.
  const int own_product = body.read(products, point);
  std::vector<int> outputs;
  for (const Arg& output : inside.outputs) outputs.push_back(body.read(output.value(), point));

  const std::vector<Op> ops = body.take().ops;
  for (const Op& op : ops) {
    Instr instr = op.instr;
    instr.index = op.test == Test::none ? op.index.expr() : Expr::apply(Fn::le, {0, op.index.expr()});
    if (op.is(InstrKind::load) && instr.buffer == products) {
      if (op != ops[own_product]) return std::nullopt;
      instr = {.dtype = instr.dtype, .operands = {0}};
    }
    fold_positions(instr, nest.body);
    nest.body.push_back(std::move(instr));
  }
  for (const int output : outputs) nest.body.push_back({.dtype = ops[output].instr.dtype, .operands = {output}});
  nest.body.push_back({.kind = InstrKind::value, .dtype = DType::int64, .index = key_block});
  return nest;
}

}  // namespace fxfarm::kernels::products
