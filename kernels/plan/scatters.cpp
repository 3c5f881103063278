#include "kernels/lowering/scatters.hpp"

#include "kernels/lowering/scalars.hpp"
#include "kernels/plan/passes.hpp"

namespace fxfarm::kernels {
namespace {

/// Writes a kernel of one nest, and the step that runs it.
class KernelWriter {
 public:
  KernelWriter(Draft& draft, const ir::Shape& domain) : draft_(draft) {
    for (const Expr& extent : domain) nest_.loops.push_back({local(extent)});
  }

  int add(ir::Instr instr) {
    instr.index = local(instr.index);
    nest_.body.push_back(std::move(instr));
    return static_cast<int>(nest_.body.size()) - 1;
  }

  int number(const Expr& value, DType dtype) { return add({.kind = InstrKind::value, .dtype = dtype, .index = value}); }

  int load(ValueId tensor, const Expr& address) {
    return add(
        {.kind = InstrKind::load, .dtype = type_of(tensor).dtype, .buffer = buffer(tensor, false), .index = address});
  }

  void store(ValueId tensor, const Expr& address, int value, bool adds) {
    add({.kind = InstrKind::store,
         .dtype = type_of(tensor).dtype,
         .prim = adds ? Prim::add : Prim::cast,
         .operands = {value},
         .buffer = buffer(tensor, true),
         .index = address});
  }

  Step finish(std::string name, std::vector<ValueId> results) {
    step_.results = std::move(results);
    step_.kernel = static_cast<std::int32_t>(draft_.kernels.size());
    kernel_.scalars = static_cast<std::int32_t>(step_.scalars.size());
    kernel_.nests = {std::move(nest_)};
    draft_.kernels.push_back({std::move(kernel_), std::move(name)});
    return std::move(step_);
  }

 private:
  const Type& type_of(ValueId tensor) const { return draft_.plan.types[tensor]; }
  Expr local(const Expr& expr) { return in_scalars(expr, step_.scalars); }

  std::int32_t buffer(ValueId tensor, bool written) {
    step_.operands.push_back(tensor);
    kernel_.buffers.push_back({type_of(tensor).dtype, written, local(type_of(tensor).span())});
    return static_cast<std::int32_t>(kernel_.buffers.size()) - 1;
  }

  Draft& draft_;
  ir::Kernel kernel_;
  ir::Nest nest_;
  Step step_{.kind = StepKind::kernel};
};

/// `to` is dense.
Step copy(Draft& draft, ValueId from, ValueId to) {
  const Type& source = draft.plan.types[from];
  const Type& target = draft.plan.types[to];
  const bool is_flat = ir::same_layout(source, target);
  const auto address = [&](const Type& type) { return is_flat ? Expr::loop(0) : address_in(type, type.rank()); };
  KernelWriter writer(draft, is_flat ? Shape{target.numel()} : target.sizes);
  writer.store(to, address(target), writer.load(from, address(source)), false);
  return writer.finish("clone", {to});
}

Step write(Draft& draft, const Scatter& scatter, std::string name) {
  const Type& target = draft.plan.types[scatter.target];
  KernelWriter writer(draft, scatter.domain);
  Expr address = scatter.target_address;
  for (const auto& [indices, place, dim] : scatter.lookups) {
    int index = writer.add({.dtype = DType::int64, .operands = {writer.load(indices, place)}});
    if (scatter.wraps) {
      const int negative =
          writer.add({.dtype = DType::bool_, .prim = Prim::lt, .operands = {index, writer.number(0, DType::int64)}});
      const int from_end = writer.add({.dtype = DType::int64,
                                       .prim = Prim::add,
                                       .operands = {index, writer.number(target.sizes[dim], DType::int64)}});
      index = writer.add({.dtype = DType::int64, .prim = Prim::select, .operands = {negative, from_end, index}});
    }
    const int checked =
        writer.add({.kind = InstrKind::check, .dtype = DType::int64, .operands = {index}, .index = target.sizes[dim]});
    address = address + Expr::leaf(Fn::loaded, checked) * target.strides[dim];
  }
  const int value = scatter.values.is_value() ? writer.load(scatter.values.value(), scatter.values_address)
                                              : writer.number(scatter.values.expr(), target.dtype);
  writer.store(scatter.target, address, value, scatter.adds);
  return writer.finish(std::move(name), {});
}

/// "scatter_add" of "aten.scatter_add_.default".
std::string name_of(std::string_view op) {
  op = op.substr(0, op.find_last_not_of('_', op.rfind('.') - 1) + 1);
  return std::string(op.substr(op.find('.') + 1));
}

}  // namespace

void generate_scatters(Draft& draft) {
  // Where indices repeat, the order of the threads shows.
  if (!ir::info(draft.target).runs_grids() || draft.deterministic) return;
  const std::vector<Type>& types = draft.plan.types;
  std::vector<Step> steps;
  for (Step& step : draft.plan.steps) {
    const std::optional<Scatter> scatter = as_scatter(step, types, *draft.sizes);
    const ValueId result = scatter ? step.results[0] : 0;
    if (!scatter || !(step.view || ir::is_dense(types[result]))) {
      steps.push_back(std::move(step));
      continue;
    }
    const ValueId self = step.args[0].value();
    if (!step.view) steps.push_back(copy(draft, self, result));
    steps.push_back(write(draft, *scatter, name_of(step.op)));
    if (step.view) steps.push_back({.kind = StepKind::view, .results = {result}, .operands = {self}});
  }
  draft.plan.steps = std::move(steps);
}

}  // namespace fxfarm::kernels
