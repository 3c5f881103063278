#include "kernels/lowering/scatters.hpp"

#include <algorithm>

#include "kernels/lowering/roles.hpp"
#include "kernels/lowering/scalars.hpp"
#include "kernels/plan/binding.hpp"
#include "kernels/plan/inlining.hpp"
#include "kernels/plan/joiner.hpp"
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

  int test(Prim prim, int a, int b) { return add({.dtype = DType::bool_, .prim = prim, .operands = {a, b}}); }

  void store(ValueId tensor, const Expr& address, int value, bool adds, std::optional<std::int32_t> mask = {}) {
    add({.kind = InstrKind::store,
         .dtype = type_of(tensor).dtype,
         .prim = adds ? Prim::add : Prim::cast,
         .operands = {value},
         .buffer = buffer(tensor, true),
         .index = address,
         .mask = mask});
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
  std::optional<std::int32_t> all_valid;
  for (const auto& [indices, place, dim] : scatter.lookups) {
    int index = writer.add({.dtype = DType::int64, .operands = {writer.load(indices, place)}});
    if (scatter.wraps) {
      const int negative = writer.test(Prim::lt, index, writer.number(0, DType::int64));
      const int from_end = writer.add({.dtype = DType::int64,
                                       .prim = Prim::add,
                                       .operands = {index, writer.number(target.sizes[dim], DType::int64)}});
      index = writer.add({.dtype = DType::int64, .prim = Prim::select, .operands = {negative, from_end, index}});
    }
    const int checked =
        writer.add({.kind = InstrKind::check, .dtype = DType::int64, .operands = {index}, .index = target.sizes[dim]});
    address = address + Expr::leaf(Fn::loaded, checked) * target.strides[dim];
    // A bad index stops a grid. Any other kernel runs to its end, and must leave the target as it was.
    if (ir::info(draft.target).runs_grids()) continue;
    const int valid = writer.test(Prim::eq, checked, index);
    all_valid = all_valid ? writer.test(Prim::and_, *all_valid, valid) : valid;
  }
  const int value = scatter.values.is_value() ? writer.load(scatter.values.value(), scatter.values_address)
                                              : writer.number(scatter.values.expr(), target.dtype);
  writer.store(scatter.target, address, value, scatter.adds, all_valid);
  return writer.finish(std::move(name), {});
}

/// "scatter_add" of "aten.scatter_add_.default".
std::string name_of(std::string_view op) {
  op = op.substr(0, op.find_last_not_of('_', op.rfind('.') - 1) + 1);
  return std::string(op.substr(op.find('.') + 1));
}

/// Lets `scatter` compute the values or indices that `first` stores for it alone.
bool absorb(Joiner& joiner, Joiner::Place first, Joiner::Place scatter, const Draft& draft) {
  const ir::Kernel& writer = joiner.drafted(*first).kernel;
  if (first->results.size() != 1 || writer.nests.size() != 1 || joiner.readers(first->results[0]) != 1) return false;
  const auto read =
      std::ranges::find(scatter->operands, first->results[0], [&](ValueId id) { return joiner.root(id); });
  if (read == scatter->operands.end() || !joiner.can_wait(first, scatter)) return false;
  ir::Kernel kernel = unbind_from_step(joiner.drafted(*scatter).kernel, *scatter);
  std::optional<ir::Nest> nest = with_inlined(kernel.nests[0], *read, draft.plan.types[*read].offset,
                                              unbind_from_step(writer, *first).nests[0], *draft.sizes);
  if (!nest) return false;
  kernel.nests[0] = std::move(*nest);
  joiner.replace(first, scatter, std::move(kernel), /*keeps_results=*/false);
  return true;
}

/// Those are the kernel steps from number `first_kernel` on that have no result.
void fuse_into_scatters(Draft& draft, std::int32_t first_kernel) {
  Joiner joiner(draft);
  for (auto step = joiner.steps().begin(); step != joiner.steps().end(); ++step) {
    if (step->kind != StepKind::kernel || step->kernel < first_kernel || !step->results.empty()) continue;
    while (joiner.offer_earlier(step, [&](Joiner::Place first) { return absorb(joiner, first, step, draft); }))
      continue;
  }
  joiner.finish();
}

bool is_better_than_aten(const Scatter& scatter, const Step& call, const Draft& draft) {
  // Where indices repeat, the order of the threads shows.
  if (ir::info(draft.target).runs_grids()) return !draft.deterministic;
  // One slice is replaced, such as a token's row in a KV cache. A call of ATen takes far longer than that work.
  const auto is_single = [&](const Scatter::Lookup& lookup) { return draft.plan.types[lookup.indices].numel() == 1; };
  return call.view && !scatter.adds && std::ranges::all_of(scatter.lookups, is_single);
}

}  // namespace

void generate_scatters(Draft& draft) {
  const std::vector<Type>& types = draft.plan.types;
  const auto first_kernel = static_cast<std::int32_t>(draft.kernels.size());
  std::vector<Step> steps;
  for (Step& step : draft.plan.steps) {
    std::optional<Scatter> scatter = as_scatter(step, types, *draft.sizes);
    if (scatter && !is_better_than_aten(*scatter, step, draft)) scatter.reset();
    const ValueId result = scatter ? step.results[0] : 0;
    const auto node = scatter ? draft.scatters.find(result) : draft.scatters.end();
    if (node == draft.scatters.end() || node->second.origin.is_exact() || !(step.view || ir::is_dense(types[result]))) {
      steps.push_back(std::move(step));
      continue;
    }
    const ValueId self = step.args[0].value();
    if (!step.view) steps.push_back(copy(draft, self, result));
    steps.push_back(write(draft, *scatter, name_of(step.op)));
    draft.kernels.back().fusible = may_fuse(node->second);
    draft.kernels.back().kernel.parallel = may_use_threads(node->second);
    if (step.view) steps.push_back({.kind = StepKind::view, .results = {result}, .operands = {self}});
  }
  draft.plan.steps = std::move(steps);
  const bool has_made_any = std::ssize(draft.kernels) > first_kernel;
  if (has_made_any && ir::info(draft.target).runs_grids()) fuse_into_scatters(draft, first_kernel);
}

}  // namespace fxfarm::kernels
