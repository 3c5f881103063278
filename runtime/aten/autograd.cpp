#include "runtime/aten/autograd.hpp"

#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

namespace fxfarm::runtime {
namespace {

namespace ag = torch::autograd;

ag::Edge edge_of(const at::Tensor& tensor) { return tensor.defined() ? ag::impl::gradient_edge(tensor) : ag::Edge(); }

void set_history(const at::Tensor& tensor, const c10::intrusive_ptr<ag::Node>& node) {
  ag::impl::set_gradient_edge(tensor, {node, node->add_input_metadata(tensor)});
}

/// The history of gradients under `create_graph`. Without it they would pass for constants.
class DoubleBackward final : public ag::Node {
 public:
  using Node::Node;
  std::string name() const override { return "FxfarmDoubleBackward"; }

 private:
  ag::variable_list apply(ag::variable_list&& /*tangents*/) override {
    TORCH_CHECK(false,
                "fxfarm does not support double backward: the gradient of a compiled graph was differentiated. "
                "Run that part of the program without torch.compile");
  }
};

/// Autograd may keep a gradient as `.grad` and add to it in place, so two that share memory must not both get there.
/// It notices one tensor that is returned twice by itself.
void separate_overlapping(ag::variable_list& gradients) {
  std::vector<std::pair<std::pair<const char*, const char*>, at::Tensor*>> shared;
  for (at::Tensor& gradient : gradients) {
    if (gradient.has_storage() && !gradient.storage().unique()) shared.emplace_back(address_range(gradient), &gradient);
  }
  std::ranges::sort(shared);
  const char* covered = nullptr;
  const at::Tensor* coverer = nullptr;
  for (const auto& [range, gradient] : shared) {
    if (range.first >= covered) {
      covered = range.second;
      coverer = gradient;
    } else if (!gradient->is_same(*coverer) && gradient->is_non_overlapping_and_dense()) {
      *gradient = own_copy(*gradient);  // Autograd copies one with gaps itself.
    }
  }
}

class Backward final : public ag::Node {
 public:
  Backward(std::shared_ptr<const Executable> executable, ag::edge_list edges, Symbols symbols)
      : Node(std::move(edges)), executable_(std::move(executable)), symbols_(std::move(symbols)) {}

  std::string name() const override { return "FxfarmBackward"; }

  void save(std::span<const c10::IValue> values) {
    saved_.reserve(values.size());
    for (const c10::IValue& value : values) {
      saved_.emplace_back(value.isTensor() ? value.toTensor() : at::Tensor(), /*is_output=*/false);
    }
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {
    TORCH_CHECK(false, "fxfarm does not support compiled autograd, and has compiled this backward graph already. ",
                "Turn torch._dynamo.config.compiled_autograd off");
  }

  void will_release_variables() override { last_use_ = true; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (ag::SavedVariable& saved : saved_) saved.reset_data();
  }

 private:
  ag::variable_list apply(ag::variable_list&& tangents) override {
    ag::edge_list sources;
    if (c10::GradMode::is_enabled()) {
      sources = next_edges();
      std::ranges::transform(tangents, std::back_inserter(sources), edge_of);
    }
    Symbols symbols = symbols_;
    const Executor& backward = executable_->backward();
    Values outputs = backward.run(gather(std::move(tangents)), symbols, Misfit::quarantine);

    ag::variable_list gradients(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].isTensor() && should_compute_output(i)) gradients[i] = std::move(outputs[i]).toTensor();
      // A view of a saved tensor or a constant must not become someone's `.grad`.
      if (gradients[i].defined() && backward.borrows_output(i, saved_.size())) gradients[i] = own_copy(gradients[i]);
    }
    separate_overlapping(gradients);
    if (!sources.empty()) forbid_double_backward(gradients, std::move(sources));
    return gradients;
  }

  /// The backward plan's inputs. On the last use they are the only references left, so the plan frees each early.
  Values gather(ag::variable_list tangents) {
    const std::scoped_lock lock(mutex_);
    Values inputs;
    inputs.reserve(saved_.size() + tangents.size());
    for (const ag::SavedVariable& saved : saved_) inputs.emplace_back(saved.unpack());
    if (last_use_) {
      for (ag::SavedVariable& saved : saved_) saved.reset_data();
    }
    const ir::Plan& plan = *executable_->artifact().backward;
    for (at::Tensor& tangent : tangents) {
      if (!tangent.defined()) {
        tangent = new_tensor(resolve(plan.types[plan.inputs[inputs.size()]], symbols_.values())).zero_();
      }
      TORCH_CHECK(is_ordinary(tangent), "fxfarm cannot run a compiled backward graph on a gradient that is a tensor ",
                  "subclass or batched by vmap");
      inputs.emplace_back(std::move(tangent));
    }
    return inputs;
  }

  static void forbid_double_backward(ag::variable_list& gradients, ag::edge_list sources) {
    const auto node = c10::make_intrusive<DoubleBackward>(std::move(sources));
    for (at::Tensor& gradient : gradients) {
      if (!gradient.defined()) continue;
      gradient = bare_alias(gradient);
      set_history(gradient, node);
    }
  }

  std::shared_ptr<const Executable> executable_;
  Symbols symbols_;
  std::vector<ag::SavedVariable> saved_;
  std::atomic<bool> last_use_ = false;
};

}  // namespace

void record_history(std::shared_ptr<const Executable> executable, std::span<const c10::IValue> arguments,
                    Values& results, const Symbols& symbols) {
  const ir::Artifact& artifact = executable->artifact();
  ag::edge_list edges(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor() && artifact.backward->outputs[i].is_value())
      edges[i] = edge_of(arguments[i].toTensor());
  }
  const auto node = c10::make_intrusive<Backward>(std::move(executable), std::move(edges), symbols);
  const std::size_t forward_results = artifact.convention.forward_results();
  node->save(std::span(results).subspan(forward_results));
  results.resize(forward_results);
  for (const std::int32_t index : artifact.convention.tangents) set_history(results[index].toTensor(), node);
}

void check_arguments(std::span<const c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) continue;
    const at::Tensor& tensor = argument.toTensor();
    TORCH_CHECK(is_ordinary(tensor),
                "fxfarm cannot run a compiled graph on a tensor subclass or under a functorch transform");
    const auto* meta = static_cast<const ag::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
    TORCH_CHECK(
        meta == nullptr || !meta->fw_grad_ || meta->fw_grad_->empty(),
        "fxfarm does not support forward-mode differentiation: an input of the compiled graph is a dual tensor");
  }
}

}  // namespace fxfarm::runtime
