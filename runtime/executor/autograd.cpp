#include "runtime/executor/autograd.hpp"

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
void separate_overlapping(ag::variable_list& gradients, const Device& device) {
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
      *gradient = own_copy(*gradient, device);  // Autograd copies one with gaps itself.
    }
  }
}

void forbid_double_backward(ag::variable_list& gradients, ag::edge_list sources) {
  const auto node = c10::make_intrusive<DoubleBackward>(std::move(sources));
  for (at::Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    gradient = bare_alias(gradient);
    set_history(gradient, node);
  }
}

class Backward final : public ag::Node {
 public:
  Backward(std::shared_ptr<const Executable> executable, std::size_t index, ag::edge_list edges, Symbols symbols)
      : Node(std::move(edges)),
        executable_(std::move(executable)),
        part_(executable_->artifact().backward[index]),
        executor_(executable_->backward(index)),
        symbols_(std::move(symbols)) {}

  std::string name() const override { return "FxfarmBackward"; }

  /// Declares the next slot, for the gradient of a tensor that is not at hand.
  void add_slot() {
    const Layout layout = slot_layout(num_inputs());
    const at::ScalarType dtype = scalar_type(layout.dtype);
    add_input_metadata(at::TensorOptions(dtype), c10::fromIntArrayRefSlow(layout.sizes), /*is_tensor_subclass=*/false,
                       /*is_nested=*/false, dtype);
  }

  void save(std::span<const c10::IValue> values) {
    saved_.reserve(part_.saved.size());
    for (const std::int32_t index : part_.saved) {
      saved_.emplace_back(values[index].isTensor() ? values[index].toTensor() : at::Tensor(), /*is_output=*/false);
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
    ag::variable_list gradients(part_.targets.size());
    if (std::ranges::none_of(tangents, &at::Tensor::defined)) return gradients;
    ag::edge_list sources;
    if (c10::GradMode::is_enabled()) {
      sources = next_edges();
      std::ranges::transform(tangents, std::back_inserter(sources), edge_of);
    }
    Symbols symbols = symbols_;
    Values outputs = executor_.run(gather(std::move(tangents)), symbols, Misfit::quarantine);

    const Device& device = executable_->device();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].isTensor() && should_compute_output(i)) gradients[i] = std::move(outputs[i]).toTensor();
      if (gradients[i].defined() && is_borrowed(i, gradients[i])) gradients[i] = own_copy(gradients[i], device);
    }
    separate_overlapping(gradients, device);
    if (!sources.empty()) forbid_double_backward(gradients, std::move(sources));
    return gradients;
  }

  /// Whether it views a saved tensor, a constant or a gradient that another part has too. Such memory must not become
  /// someone's `.grad`.
  bool is_borrowed(std::size_t output, const at::Tensor& gradient) const {
    if (executor_.borrows_output(output, saved_.size())) return true;
    const bool has_company = executable_->artifact().backward.size() > 1 && !part_.targets[output].part;
    return has_company && executor_.borrows_output(output) && gradient.has_storage() && !gradient.storage().unique();
  }

  Layout slot_layout(std::size_t slot) const {
    return resolve(part_.plan.types[part_.plan.inputs[part_.saved.size() + slot]], symbols_.values());
  }

  /// The plan's inputs. On the last use they are the only references left, so the plan frees each early.
  Values gather(ag::variable_list tangents) {
    const std::scoped_lock lock(mutex_);
    Values inputs;
    inputs.reserve(saved_.size() + tangents.size());
    for (const ag::SavedVariable& saved : saved_) inputs.emplace_back(saved.unpack());
    if (last_use_) {
      for (ag::SavedVariable& saved : saved_) saved.reset_data();
    }
    for (at::Tensor& tangent : tangents) {
      // Every step of the part has a gradient from another slot, so this is only a missing term of a sum.
      const std::size_t slot = inputs.size() - saved_.size();
      if (!tangent.defined()) tangent = new_tensor(slot_layout(slot), executable_->device()).zero_();
      TORCH_CHECK(is_ordinary(tangent), "fxfarm cannot run a compiled backward graph on a gradient that is a tensor ",
                  "subclass or batched by vmap");
      inputs.emplace_back(std::move(tangent));
    }
    return inputs;
  }

  std::shared_ptr<const Executable> executable_;
  const ir::BackwardPart& part_;
  const Executor& executor_;
  Symbols symbols_;
  std::vector<ag::SavedVariable> saved_;
  std::atomic<bool> last_use_ = false;
};

}  // namespace

struct History::Node {
  c10::intrusive_ptr<Backward> backward;
};

History::History(const std::shared_ptr<const Executable>& executable, std::span<const c10::IValue> arguments,
                 std::span<const c10::IValue> results, const Symbols& symbols) {
  const std::vector<ir::BackwardPart>& parts = executable->artifact().backward;
  const ir::Convention& convention = executable->artifact().convention;
  // For each part its edges. Those to arguments are taken before a write changes them.
  c10::SmallVector<ag::edge_list, 1> edges;
  for (const ir::BackwardPart& part : parts) {
    edges.emplace_back().reserve(part.targets.size());
    for (const auto& [later, index] : part.targets) {
      edges.back().push_back(later ? ag::Edge() : edge_of(arguments[index].toTensor()));
    }
  }

  // A node must have its edges before another points to it.
  c10::SmallVector<ag::edge_list, 1> slots(parts.size());
  for (std::size_t p = parts.size(); p-- > 0;) {
    for (std::size_t i = 0; const auto& [later, index] : parts[p].targets) {
      if (later) edges[p][i] = slots[*later][index];
      ++i;
    }
    const auto node = c10::make_intrusive<Backward>(executable, p, std::move(edges[p]), symbols);
    nodes_.push_back({node});
    for (const std::int32_t result : parts[p].slots) {
      ag::Edge& slot = slots[p].emplace_back(node, node->num_inputs());
      if (result == ir::BackwardPart::inner || convention.is_rebuilt(result)) {
        node->add_slot();
        if (result != ir::BackwardPart::inner) views_[result] = {nodes_.size() - 1, slot.input_nr};
        continue;
      }
      set_history(results[result].toTensor(), node);
      if (result >= std::ssize(convention.mutations) || !convention.mutations[result].differentiable) continue;
      // What the graph computes from the new value must pass the hooks of the input.
      const c10::AutoGradMode grad_mode(true);
      slot = edge_of(arguments[convention.mutations[result].input].toTensor().copy_(results[result].toTensor()));
    }
  }
}

History::~History() = default;

void History::save(std::span<const c10::IValue> saved_values) const {
  for (const Node& node : nodes_) node.backward->save(saved_values);
}

void History::attach(std::int32_t result, const at::Tensor& view) const {
  const auto found = views_.find(result);
  if (found == views_.end()) return;
  const auto [node, slot] = found->second;
  ag::impl::set_gradient_edge(view, {nodes_[node].backward, slot});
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
