#include "runtime/plan/validate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/error.hpp"
#include "ir/scans.hpp"
#include "runtime/plan/layout.hpp"

namespace fxfarm::runtime {
namespace {

using ir::StepKind;
using ir::ValueId;

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw ir::Error(ir::ErrorKind::invalid, fmt::format(format, std::forward<Args>(args)...));
}

template <class Items>
bool is_index(std::int64_t index, const Items& items) {
  return index >= 0 && index < std::ssize(items);
}

/// Runs `check`, and says in its errors where they arose.
template <class Where, class Check>
void within(Where where, Check check) {
  try {
    check();
  } catch (const ir::Error& error) {
    throw ir::Error(error.kind(), fmt::format("{}: {}", where(), error.what()));
  }
}

/// Which symbols have a value.
class KnownSymbols {
 public:
  explicit KnownSymbols(std::size_t count) : known_(count) {}

  void bind(const ir::Type& type) {
    const auto bind_one = [&](const ir::Expr& expr) {
      const ir::Expr* leaf = bindable_leaf(expr);
      if (leaf != nullptr && is_index(leaf->value(), known_)) known_[leaf->value()] = true;
    };
    if (type.kind == ir::TypeKind::number) bind_one(type.value);
    if (!type.is_tensor()) return;
    std::ranges::for_each(type.sizes, bind_one);
    std::ranges::for_each(type.strides, bind_one);
  }

  void check(const ir::Expr& expr) const {
    if (expr.fn() == ir::Fn::integer || expr.fn() == ir::Fn::real) return;
    if (expr.is_leaf() && !(bindable_leaf(expr) != nullptr && is_index(expr.value(), known_) && known_[expr.value()])) {
      require(false, "{} is used before anything gives it a value", to_string(expr));
    }
    for (const ir::Expr& operand : expr.operands()) check(operand);
  }

  void check(const ir::Type& type) const {
    require(type.kind != ir::TypeKind::object, "a value is a Python object");
    require(type.sizes.size() == type.strides.size(), "a type has {} sizes and {} strides", type.sizes.size(),
            type.strides.size());
    for (const ir::Expr& size : type.sizes) check(size);
    for (const ir::Expr& stride : type.strides) check(stride);
    check(type.offset);
    check(type.value);
  }

  void check(const ir::ArgList& args) const {
    for (const ir::Arg& arg : args) {
      each_atom(arg, [&](const ir::Arg& atom) {
        if (const auto* expr = atom.get<ir::Expr>()) check(*expr);
      });
    }
  }

 private:
  std::vector<bool> known_;
};

class PlanChecker {
 public:
  PlanChecker(const ir::Artifact& artifact, const ir::Plan& plan, KnownSymbols& symbols)
      : artifact_(artifact), plan_(plan), symbols_(symbols), values_(plan.types.size()) {}

  void check(std::span<const ir::Mutation> mutations = {}) {
    define(plan_.inputs, Memory::read_only, true);
    for (const ir::Mutation& mutation : mutations) values_[plan_.inputs[mutation.input]].memory = Memory::own;
    for (const ir::Expr& bytes : plan_.blocks) symbols_.check(bytes);
    for (const ir::Step& step : plan_.steps) {
      const auto where = [&] {
        return fmt::format("step {} ({})", &step - plan_.steps.data(), step.op.empty() ? name_of(step.kind) : step.op);
      };
      within(where, [&] { check_step(step); });
    }
    require(!in_batch_, "the last batch of kernels has no end");
    symbols_.check(plan_.outputs);
    for (const ir::Arg& output : plan_.outputs) {
      require(output.is_value() || output.is_number() || output.is_none(), "an output is no value, number or None");
      if (!output.is_value()) continue;
      use(output.value());
      require(values_[output.value()].memory != Memory::arena, "the output %{} is in the arena", output.value());
    }
  }

 private:
  enum class Life : char { unborn, alive, released };
  enum class Memory : char { own, read_only, arena };
  struct State {
    Life life = Life::unborn;
    Memory memory = Memory::own;
  };

  void define(std::span<const ValueId> ids, Memory memory, bool binds_symbols) {
    for (const ValueId id : ids) {
      require(is_index(id, values_), "%{} has no type", id);
      require(values_[id].life == Life::unborn, "%{} is defined twice", id);
      values_[id] = {Life::alive, memory};
      if (binds_symbols) symbols_.bind(plan_.types[id]);
    }
    for (const ValueId id : ids) symbols_.check(plan_.types[id]);
  }

  void use(ValueId id) const {
    require(is_index(id, values_) && values_[id].life != Life::unborn, "%{} is used before it is defined", id);
    require(values_[id].life == Life::alive, "%{} is used after its release", id);
  }

  void require_plain(std::span<const ValueId> ids) const {
    for (const ValueId id : ids) {
      require(plan_.types[id].is_tensor() && !plan_.types[id].exotic, "%{} is not plain strided memory", id);
    }
  }

  void check_step(const ir::Step& step) {
    for (const ValueId id : ir::operands_of(step)) use(id);
    symbols_.check(step.args);
    check_batch(step);
    switch (step.kind) {
      case StepKind::constant:
        require(step.args.size() == 1 && step.args[0].get<ir::Bytes>() != nullptr, "it needs bytes");
        define_one(step, Memory::read_only);
        break;
      case StepKind::allocate:
        require(!step.block || is_index(*step.block, plan_.blocks), "there is no block {}", step.block.value_or(0));
        require(step.offset >= 0 && step.offset % ir::buffer_alignment == 0, "the offset {} is not aligned",
                step.offset);
        define_one(step, step.block ? Memory::arena : Memory::own);
        break;
      case StepKind::view:
        require(step.operands.size() == 1, "it needs one operand");
        require_plain(step.operands);
        define_one(step, values_[step.operands[0]].memory);
        break;
      case StepKind::kernel: check_kernel(step); break;
      case StepKind::call: check_call(step); break;
      case StepKind::branch: check_regions(step); break;
      case StepKind::loop: ir::is_scan(step.op) ? check_scan(step) : check_regions(step); break;
    }
    for (const ValueId id : step.release) {
      use(id);
      values_[id].life = Life::released;
    }
  }

  /// A kernel that waits holds bare addresses.
  void check_batch(const ir::Step& step) {
    if (step.kind == StepKind::kernel) {
      in_batch_ = step.joins_next;
    } else {
      require(!step.joins_next && (!in_batch_ || step.kind == StepKind::allocate), "only kernels form a batch");
    }
    require(!in_batch_ || step.release.empty(), "it releases a value while kernels wait");
  }

  void define_one(const ir::Step& step, Memory memory) {
    require(step.results.size() == 1, "it needs one result");
    define(step.results, memory, false);
    require_plain(step.results);
  }

  void check_kernel(const ir::Step& step) const {
    require(is_index(step.kernel, artifact_.kernels), "there is no kernel {}", step.kernel);
    const ir::KernelEntry& kernel = artifact_.kernels[step.kernel];
    require(step.operands.size() == kernel.buffers.size() && std::ssize(step.scalars) == kernel.scalars,
            "{} takes {} buffers and {} scalars", kernel.name, kernel.buffers.size(), kernel.scalars);
    require(step.results.empty(), "a kernel has no results");
    require_plain(step.operands);
    for (const ir::Expr& scalar : step.scalars) symbols_.check(scalar);
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      const bool on_host = plan_.types[step.operands[i]].on_host;
      require(kernel.buffers[i].on_host == on_host && (!on_host || kernel.buffers[i].elements == 1),
              "{} takes %{} on another device", kernel.name, step.operands[i]);
      require(!kernel.buffers[i].written || values_[step.operands[i]].memory != Memory::read_only,
              "{} writes to %{}, which is in an input or a constant", kernel.name, step.operands[i]);
    }
  }

  void check_call(const ir::Step& step) {
    for (const std::int32_t position : step.mutates) {
      require(is_index(position, step.args), "there is no argument {} to mutate", position);
    }
    require(!step.view || (!step.args.empty() && step.args[0].is_value()), "a view needs a tensor to view");
    define(step.results, step.view ? values_[step.args[0].value()].memory : Memory::own, true);
  }

  void check_regions(const ir::Step& step) {
    require(step.regions.size() == 2, "it needs two regions");
    const bool is_loop = step.kind == StepKind::loop;
    require(step.args.size() >= (is_loop ? 2 : 1), "it lacks arguments");
    const std::size_t inputs = is_loop ? step.args[0].list().size() + step.args[1].list().size() : step.args.size() - 1;
    require(!is_loop || step.results.size() == step.args[0].list().size(), "it needs a result for each carried value");
    for (const ir::Plan& region : step.regions) {
      const std::size_t outputs = is_loop && &region == step.regions.data() ? 1 : step.results.size();
      require(region.inputs.size() == inputs && region.outputs.size() == outputs,
              "a region must have {} inputs and {} outputs", inputs, outputs);
      KnownSymbols local = symbols_;
      PlanChecker(artifact_, region, local).check();
    }
    define(step.results, Memory::own, true);
  }

  void check_scan(const ir::Step& step) {
    require(step.regions.size() == 1, "it needs one region");
    const ir::Plan& region = step.regions[0];
    const char* fault =
        ir::fault_of_scan(step.op, step.args, step.results.size(), region.inputs.size(), region.outputs.size());
    require(fault == nullptr, "{}", fault != nullptr ? fault : "");
    KnownSymbols local = symbols_;
    PlanChecker(artifact_, region, local).check();
    define(step.results, Memory::own, true);
  }

  const ir::Artifact& artifact_;
  const ir::Plan& plan_;
  KnownSymbols& symbols_;
  std::vector<State> values_;
  bool in_batch_ = false;
};

class ConventionChecker {
 public:
  explicit ConventionChecker(const ir::Artifact& artifact) : artifact_(artifact), convention_(artifact.convention) {}

  /// What the check of the plans relies on.
  void check_arguments() const {
    require(!artifact_.prepare || artifact_.prepare->outputs.size() <= artifact_.forward.inputs.size(),
            "more values are prepared than the forward plan takes");
    for (const ir::Mutation& mutation : convention_.mutations) require_tensor_argument(mutation.input);
    for (const ir::Overlap& overlap : convention_.overlaps) {
      require_tensor_argument(overlap.input);
      require_tensor_argument(overlap.first);
    }
    for (const ir::StorageOffset& offset : convention_.storage_offsets) require_tensor_argument(offset.input);
    for (const std::int32_t input : artifact_.prepare_inputs) require_tensor_argument(input);
    require(!artifact_.prepare || artifact_.prepare->inputs.size() == artifact_.prepare_inputs.size(),
            "the prepare plan takes other inputs than it is given");
  }

  void check_results(const KnownSymbols& symbols) const {
    const std::size_t outputs = artifact_.forward.outputs.size();
    require(convention_.hidden_bases >= 0 && (convention_.needs_autograd ? outputs >= convention_.forward_results()
                                                                         : outputs == convention_.forward_results()),
            "it has {} results, and the forward plan {}", convention_.forward_results(), outputs);
    for (std::size_t i = 0; i < convention_.mutations.size(); ++i) require_tensor_result(i);
    for (std::size_t i = 0; i < convention_.outputs.size(); ++i) {
      const ir::Output& output = convention_.outputs[i];
      if (output.alias == ir::Alias::is_output) {
        require(output.base >= 0 && std::cmp_less(output.base, i), "output {} repeats no earlier one", i);
      }
      if (output.alias == ir::Alias::none || output.alias == ir::Alias::is_output) continue;
      output.alias == ir::Alias::view_of_result ? require_tensor_result(output.base)
                                                : require_tensor_argument(output.base);
      if (output.layout) symbols.check(*output.layout);
      if (!output.layout && output.alias != ir::Alias::is_input)
        require_tensor_result(convention_.mutations.size() + i);
    }
    require(convention_.needs_autograd != artifact_.backward.empty(), "it disagrees about the backward plan");
    std::vector<int> slots(convention_.forward_results());
    for (std::size_t part = 0; part < artifact_.backward.size(); ++part) check_part(part, slots);
    for (std::size_t i = 0; i < convention_.mutations.size() && convention_.needs_autograd; ++i) {
      require(!convention_.mutations[i].differentiable || slots[i] > 0, "result {} has no gradient", i);
    }
  }

 private:
  /// `slots` counts those of each forward result.
  void check_part(std::size_t index, std::vector<int>& slots) const {
    const std::vector<ir::BackwardPart>& parts = artifact_.backward;
    const ir::BackwardPart& part = parts[index];
    const std::size_t inputs = part.saved.size() + part.slots.size();
    require(part.plan.inputs.size() == inputs && part.plan.outputs.size() == part.targets.size(),
            "the backward plan must have {} inputs and {} outputs", inputs, part.targets.size());
    const auto saved_values = std::span(artifact_.forward.outputs).subspan(convention_.forward_results());
    for (const std::int32_t saved : part.saved) require(is_index(saved, saved_values), "no value {} is saved", saved);
    for (const std::int32_t result : part.slots) {
      if (result == ir::BackwardPart::inner) continue;
      require(is_index(result, slots) && slots[result]++ == 0, "result {} cannot take this gradient", result);
      if (!convention_.is_rebuilt(result)) require_tensor_result(result);
    }
    for (const auto& [later, slot] : part.targets) {
      if (!later) require_tensor_argument(slot);
      require(
          !later || (is_index(*later, parts) && std::cmp_greater(*later, index) && is_index(slot, parts[*later].slots)),
          "a gradient goes to no slot of a later part");
    }
  }

  void require_tensor_argument(std::int64_t index) const {
    const ir::Plan& plan = artifact_.forward;
    require(index >= 0 && std::cmp_less(index, argument_count(artifact_)) && is_index(plan.inputs[index], plan.types) &&
                plan.types[plan.inputs[index]].is_tensor(),
            "argument {} is no tensor", index);
  }

  void require_tensor_result(std::int64_t index) const {
    const ir::Plan& plan = artifact_.forward;
    require(index >= 0 && std::cmp_less(index, convention_.forward_results()) && plan.outputs[index].is_value() &&
                plan.types[plan.outputs[index].value()].is_tensor(),
            "result {} is no tensor", index);
  }

  const ir::Artifact& artifact_;
  const ir::Convention& convention_;
};

}  // namespace

void validate(const ir::Artifact& artifact) {
  const auto in = [](std::string_view part) { return [part] { return fmt::format("the artifact's {}", part); }; };
  const ConventionChecker convention(artifact);
  within(in("convention"), [&] { convention.check_arguments(); });
  KnownSymbols symbols(artifact.symbols.size());
  if (artifact.prepare) {
    KnownSymbols local = symbols;
    within(in("prepare plan"), [&] { PlanChecker(artifact, *artifact.prepare, local).check(); });
  }
  within(in("forward plan"),
         [&] { PlanChecker(artifact, artifact.forward, symbols).check(artifact.convention.mutations); });
  within(in("convention"), [&] { convention.check_results(symbols); });
  for (const ir::BackwardPart& part : artifact.backward) {
    KnownSymbols local = symbols;
    within(in("backward plan"), [&] { PlanChecker(artifact, part.plan, local).check(); });
  }
}

std::size_t argument_count(const ir::Artifact& artifact) {
  return artifact.forward.inputs.size() - (artifact.prepare ? artifact.prepare->outputs.size() : 0);
}

}  // namespace fxfarm::runtime
