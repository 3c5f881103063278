#include "harness/sketch.hpp"

#include <sstream>
#include <utility>

namespace fxfarm::testing {

using ir::DType;
using ir::Expr;
using ir::InstrKind;
using ir::Prim;
using ir::Reducer;

Sketch::Sketch(const ir::Shape& parallel, const ir::Shape& reduction, int scalars) {
  kernel.scalars = scalars;
  start_nest(parallel, reduction);
}

void Sketch::start_nest(const ir::Shape& parallel, const ir::Shape& reduction) {
  ir::Nest& nest = kernel.nests.emplace_back();
  for (const Expr& extent : parallel) nest.loops.push_back({extent, false});
  for (const Expr& extent : reduction) nest.loops.push_back({extent, true});
}

int Sketch::add(ir::Instr instr) {
  kernel.nests.back().body.push_back(std::move(instr));
  return static_cast<int>(kernel.nests.back().body.size()) - 1;
}

int Sketch::value(DType dtype, const Expr& expr) {
  return add({.kind = InstrKind::value, .dtype = dtype, .index = expr});
}

int Sketch::input(DType dtype, const Expr& elements, const Expr& index, Mask mask) {
  kernel.buffers.push_back({dtype, false, elements});
  return load(static_cast<int>(kernel.buffers.size()) - 1, index, mask);
}

int Sketch::output(int value, const Expr& elements, const Expr& index, Mask mask) {
  kernel.buffers.push_back({dtype_of(value), true, elements});
  return store(static_cast<int>(kernel.buffers.size()) - 1, value, index, mask);
}

int Sketch::load(int buffer, const Expr& index, Mask mask) {
  const DType dtype = kernel.buffers.at(buffer).dtype;
  return add({.kind = InstrKind::load, .dtype = dtype, .buffer = buffer, .index = index, .mask = mask});
}

int Sketch::store(int buffer, int value, const Expr& index, Mask mask) {
  kernel.buffers.at(buffer).written = true;
  return add({.kind = InstrKind::store,
              .dtype = dtype_of(value),
              .operands = {value},
              .buffer = buffer,
              .index = index,
              .mask = mask});
}

int Sketch::apply(Prim prim, const std::vector<std::int32_t>& operands, Mask mask) {
  const bool compares = prim >= Prim::eq && prim <= Prim::ge;
  return add(
      {.dtype = compares ? DType::bool_ : dtype_of(operands.back()), .prim = prim, .operands = operands, .mask = mask});
}

int Sketch::cast(int value, DType dtype) { return add({.dtype = dtype, .operands = {value}}); }

int Sketch::reduce(Reducer reducer, int value, const Expr& position, Mask mask) {
  return add({.kind = InstrKind::reduce,
              .dtype = reducer >= Reducer::argmin ? DType::int64 : dtype_of(value),
              .reducer = reducer,
              .operands = {value},
              .index = position,
              .mask = mask});
}

Expr Sketch::check(int value, const Expr& bound, Mask mask) {
  return Expr::leaf(
      ir::Fn::loaded,
      add({.kind = InstrKind::check, .dtype = DType::int64, .operands = {value}, .index = bound, .mask = mask}));
}

std::string describe(const ir::Kernel& kernel) {
  std::ostringstream text;
  for (const ir::Nest& nest : kernel.nests) {
    for (const ir::Loop& loop : nest.loops)
      text << (loop.reduction ? "reduce " : "for ") << to_string(loop.extent) << "\n";
    for (std::size_t k = 0; k < nest.body.size(); ++k) {
      const ir::Instr& instr = nest.body[k];
      text << "  v" << k << ": " << name_of(instr.dtype) << " = ";
      text << (instr.kind == InstrKind::compute  ? name_of(instr.prim)
               : instr.kind == InstrKind::reduce ? name_of(instr.reducer)
                                                 : name_of(instr.kind));
      for (const int operand : instr.operands) text << " v" << operand;
      if (instr.kind == InstrKind::load || instr.kind == InstrKind::store) text << " b" << instr.buffer;
      if (instr.kind != InstrKind::compute) text << " [" << to_string(instr.index) << "]";
      if (instr.mask) text << " if v" << *instr.mask;
      text << "\n";
    }
  }
  return text.str();
}

int softmax(Sketch& sketch, int x) {
  const int power = sketch.apply(Prim::exp, {sketch.apply(Prim::sub, {x, sketch.reduce(Reducer::max, x)})});
  return sketch.apply(Prim::div, {power, sketch.reduce(Reducer::sum, power)});
}

int normalise(Sketch& sketch, int x, const Expr& count) {
  const int size = sketch.value(DType::float32, count);
  const auto mean = [&](int value) { return sketch.apply(Prim::div, {sketch.reduce(Reducer::sum, value), size}); };
  const int centred = sketch.apply(Prim::sub, {x, mean(x)});
  const int variance = mean(sketch.apply(Prim::mul, {centred, centred}));
  const int scale = sketch.apply(Prim::rsqrt, {sketch.apply(Prim::add, {variance, sketch.real(1e-5)})});
  return sketch.apply(Prim::mul, {centred, scale});
}

}  // namespace fxfarm::testing
