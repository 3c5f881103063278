#include "frontend/results.hpp"

#include <algorithm>
#include <map>

#include "frontend/aliasing.hpp"
#include "frontend/tracing.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

class Describer {
 public:
  Describer(const Tensors& inputs, const ArgList& outputs) : inputs_(inputs), outputs_(outputs) {}

  Results describe() && {
    add_mutations();
    group_outputs();
    for (const Arg& output : outputs_) add_output(output);
    for (const Tensor base : hidden_) add_result(base, base);
    ir::Convention& convention = results_.convention;
    convention.hidden_bases = static_cast<std::int32_t>(hidden_.size());
    convention.needs_autograd = !convention.tangents.empty();
    if (tracing().grad_enabled != tracing().state.grad_enabled) convention.grad_mode_after = tracing().grad_enabled;
    return std::move(results_);
  }

 private:
  /// The outputs that need a gradient and lie in the memory of one tensor that the function has made.
  struct Group {
    int members = 0;
    /// The forward result that the others are views of.
    std::optional<std::int32_t> base;
  };

  std::int32_t position() const { return static_cast<std::int32_t>(results_.forward.size()); }
  bool is_input(Tensor object) const { return object->id < std::ssize(inputs_); }

  /// `differentiated` gets a tangent, unless it is None or needs no gradient.
  void add_result(const Arg& result, Tensor differentiated) {
    if (differentiated.requires_grad()) {
      results_.convention.tangents.push_back(position());
      results_.differentiated.push_back(differentiated);
    }
    results_.forward.push_back(result);
  }

  void add_mutations() {
    const auto written = [&](std::size_t i) { return inputs_.at(i) && inputs_[i]->newest != inputs_[i]; };
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const std::optional<std::int32_t> partner = tracing().state.inputs[i].shares_storage_with;
      decline_if(partner && (written(i) || written(*partner)),
                 "an input that is written to shares memory with another");
      if (!written(i)) continue;
      const Tensor input = inputs_[i];
      const bool differentiable = input->newest->edge != input->edge;
      decline_if(differentiable && !input.requires_grad(), "a write gives a history to an input that has none");
      results_.convention.mutations.push_back(
          {input->id, differentiable, std::ranges::any_of(input->writes, &Write::bumps_version)});
      add_result(input->newest, differentiable ? input->newest : Tensor());
    }
  }

  void group_outputs() {
    for (std::int32_t at = position(); const Arg& output : outputs_) {
      if (const Tensor x = Tensor::of(output); x.requires_grad()) {
        Group& group = groups_[root_of(x)->id];
        ++group.members;
        if (!group.base && x->object == root_of(x)) group.base = at;
      }
      ++at;
    }
  }

  void add_output(const Arg& arg) {
    const Tensor x = Tensor::of(arg);
    const ir::Output output = x ? describe_tensor(x) : ir::Output{};
    const bool has_own_history =
        output.alias != ir::Alias::is_input && output.alias != ir::Alias::is_output && !output.untracked;
    add_result(output.alias == ir::Alias::none ? arg : Arg(), has_own_history ? x : Tensor());
    results_.convention.outputs.push_back(output);
  }

  ir::Output describe_tensor(Tensor x) {
    const Tensor root = root_of(x);
    const bool requires_grad = x.requires_grad();
    if (is_input(root) && x->object == root) return {ir::Alias::is_input, root->id, requires_grad};
    const auto index = static_cast<std::int32_t>(results_.convention.outputs.size());
    if (const std::int32_t first = first_outputs_.try_emplace(x->id, index).first->second; first != index) {
      return {ir::Alias::is_output, first, requires_grad};
    }
    const bool untracked = requires_grad && tie_of(x) == Tie::untracked;
    const auto view_of = [&](ir::Alias alias, std::int32_t base) {
      return ir::Output{alias, base, requires_grad, x->object.type(), untracked};
    };
    if (is_input(root)) return view_of(ir::Alias::view_of_input, root->id);
    decline_if(tracing().nodes[root->producer].op == ir::constant_op, "an output is a constant");
    if (!requires_grad) return {};
    Group& group = groups_[root->id];
    if (group.base == position() || (group.members == 1 && !untracked)) return {.requires_grad = true};
    if (!group.base) {
      group.base = static_cast<std::int32_t>(results_.convention.mutations.size() + outputs_.size() + hidden_.size());
      hidden_.push_back(root->newest);
    }
    return view_of(ir::Alias::view_of_result, *group.base);
  }

  const Tensors& inputs_;
  const ArgList& outputs_;
  /// By root.
  std::map<ir::ValueId, Group> groups_;
  Tensors hidden_;
  /// By tensor, its first place among the outputs.
  std::map<ir::ValueId, std::int32_t> first_outputs_;
  Results results_;
};

}  // namespace

Results describe_results(const Tensors& inputs, const ArgList& outputs) {
  return Describer(inputs, outputs).describe();
}

}  // namespace fxfarm::frontend
