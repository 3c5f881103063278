#include "runtime/executor/autograd.hpp"

#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/executor/compiled_autograd.hpp"
#include "runtime/executor/higher_order.hpp"

namespace fxfarm::runtime {
namespace {

namespace ag = torch::autograd;

ag::Edge edge_of(const at::Tensor& tensor) { return tensor.defined() ? ag::impl::gradient_edge(tensor) : ag::Edge(); }

void set_history(const at::Tensor& tensor, const NodePointer<ag::Node>& node) {
  ag::impl::set_gradient_edge(tensor, {node, node->add_input_metadata(tensor)});
}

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
  Backward(std::shared_ptr<const Executable> executable, std::size_t index, ag::edge_list edges, Symbols symbols,
           std::shared_ptr<HigherOrder> higher_order)
      : Node(std::move(edges)),
        executable_(std::move(executable)),
        index_(index),
        part_(executable_->artifact().backward[index]),
        executor_(executable_->backward(index)),
        symbols_(std::move(symbols)),
        higher_order_(std::move(higher_order)) {
    higher_order_->set_node(index, *this);
  }

  std::string name() const override { return "FxfarmBackward"; }

  /// Declares the next slot, for the gradient of a tensor that is not at hand.
  void add_slot() {
    const Layout layout = slot_layout(num_inputs());
    const at::ScalarType dtype = scalar_type(layout.dtype);
    add_input_metadata(at::TensorOptions(dtype).device(torch_device(slot_device(num_inputs()))),
                       c10::fromIntArrayRefSlow(layout.sizes), /*is_tensor_subclass=*/false,
                       /*is_nested=*/false, dtype);
  }

  void save(std::span<const c10::IValue> values) {
    saved_.reserve(part_.saved.size());
    for (const std::int32_t index : part_.saved) {
      saved_.emplace_back(values[index].isTensor() ? values[index].toTensor() : at::Tensor(), /*is_output=*/false);
    }
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    if (!captured_) {
      captured_ = std::make_unique<CapturedNode>(*this, part_.plan, [this](const Tensors& saved, Tensors tangents) {
        return run(Values(saved.begin(), saved.end()), std::move(tangents));
      });
    }
    captured_->describe(args, saved_);
  }

  ag::variable_list apply_with_saved(const ag::variable_list& tangents,
                                     torch::dynamo::autograd::SwapSavedVariables& swap) override {
    return captured_->trace(swap, saved_, tangents);
  }

  void will_release_variables() override { last_use_ = true; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(was_passed_over_, false)) release();
  }

 private:
  ag::variable_list apply(ag::variable_list&& tangents) override {
    const bool is_reached = std::ranges::any_of(tangents, &at::Tensor::defined);
    std::unique_lock lock(mutex_);
    // The history of a gradient has an edge to this node in any case, where eager's has one only if it needs it.
    const bool is_last_use = last_use_.exchange(false);
    was_passed_over_ = is_last_use && !is_reached && has_differentiable_gradients_;
    if (!is_reached) return ag::variable_list(part_.targets.size());

    Values saved;
    saved.reserve(saved_.size() + tangents.size());
    for (const ag::SavedVariable& each : saved_) saved.emplace_back(each.unpack());
    std::shared_ptr<HigherOrder> higher_order;
    std::shared_ptr<HigherOrder::Pass> pass;
    if (c10::GradMode::is_enabled()) {
      TORCH_CHECK(higher_order_, ag::ERR_BACKWARD_TWICE);
      higher_order = higher_order_;
      pass = higher_order->pass();
      has_differentiable_gradients_ = true;
    }
    if (is_last_use) release();  // `saved` has the only references left, so the plan frees each early.
    lock.unlock();

    const auto is_single = [](const at::Tensor& tangent) { return !tangent.defined() || is_ordinary(tangent); };
    if (!pass && std::ranges::all_of(tangents, is_single)) return run(std::move(saved), std::move(tangents));
    return for_each_sample(tangents, [&](const Tensors& single, const Sample& sample) {
      Tensors gradients = run(saved, single);
      if (pass) higher_order->attach(*pass, index_, sample, single, gradients);
      return gradients;
    });
  }

  void release() {
    for (ag::SavedVariable& saved : saved_) saved.reset_data();
    higher_order_.reset();
  }

  /// `inputs` are the saved values.
  Tensors run(Values inputs, Tensors tangents) const {
    for (at::Tensor& tangent : tangents) {
      // Every step of the part has a gradient from another slot, so this is only a missing term of a sum.
      const std::size_t slot = inputs.size() - saved_.size();
      if (!tangent.defined()) tangent = new_tensor(slot_layout(slot), slot_device(slot)).zero_();
      // The result of a collective that is still running is a subclass, whose first real op waits and unwraps it.
      if (tangent.key_set().has(c10::DispatchKey::Python)) tangent = tangent.clone();
      check_tangent(tangent);
      inputs.emplace_back(std::move(tangent));
    }
    Symbols symbols = symbols_;
    Values outputs = executor_.run(std::move(inputs), symbols, Misfit::quarantine);

    Tensors gradients(part_.targets.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].isTensor() && should_compute_output(i)) gradients[i] = std::move(outputs[i]).toTensor();
      if (gradients[i].defined() && is_borrowed(i, gradients[i])) gradients[i] = own_copy(gradients[i]);
    }
    separate_overlapping(gradients);
    return gradients;
  }

  /// Whether it views a saved tensor, a constant or a gradient that another part has too. Such memory must not become
  /// someone's `.grad`.
  bool is_borrowed(std::size_t output, const at::Tensor& gradient) const {
    if (executor_.borrows_output(output, saved_.size())) return true;
    const bool has_company = executable_->artifact().backward.size() > 1 && !part_.targets[output].part;
    return has_company && executor_.borrows_output(output) && gradient.has_storage() && !gradient.storage().unique();
  }

  const ir::Type& slot_type(std::size_t slot) const {
    return part_.plan.types[part_.plan.inputs[part_.saved.size() + slot]];
  }
  Layout slot_layout(std::size_t slot) const { return resolve(slot_type(slot), symbols_.values()); }
  const Device& slot_device(std::size_t slot) const { return device_of(slot_type(slot), executable_->device()); }

  std::shared_ptr<const Executable> executable_;
  std::size_t index_;
  const ir::BackwardPart& part_;
  const Executor& executor_;
  Symbols symbols_;
  std::vector<ag::SavedVariable> saved_;
  std::shared_ptr<HigherOrder> higher_order_;
  mutable std::unique_ptr<CapturedNode> captured_;
  std::atomic<bool> last_use_ = false;
  bool has_differentiable_gradients_ = false;
  bool was_passed_over_ = false;
};

}  // namespace

struct History::Node {
  NodePointer<Backward> backward;
};

History::History(const std::shared_ptr<const Executable>& executable, std::span<const c10::IValue> arguments,
                 std::span<const c10::IValue> results, const Symbols& symbols, KeptCall call) {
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

  call.keep_beside(results.subspan(convention.forward_results()), arguments);
  const auto higher_order = std::make_shared<HigherOrder>(executable, std::move(call));
  // A node must have its edges before another points to it.
  c10::SmallVector<ag::edge_list, 1> slots(parts.size());
  for (std::size_t p = parts.size(); p-- > 0;) {
    for (std::size_t i = 0; const auto& [later, index] : parts[p].targets) {
      if (later) edges[p][i] = slots[*later][index];
      ++i;
    }
    const auto node = make_node<Backward>(executable, p, std::move(edges[p]), symbols, higher_order);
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

void check_tangent(const at::Tensor& tangent) {
  TORCH_CHECK(is_ordinary(tangent), "fxfarm cannot run a compiled backward graph on a gradient that is a tensor ",
              "subclass, or that torch.func differentiates");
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
