#include "runtime/executor/higher_order.hpp"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/executor/autograd.hpp"
#include "runtime/plan/validate.hpp"

namespace fxfarm::runtime {
namespace {

namespace ag = torch::autograd;

using Places = std::vector<std::int32_t>;

/// The backward passes that have given some gradients, as in `Replay`.
struct Origin {
  std::shared_ptr<const Executable> executable;
  std::shared_ptr<const KeptCall> call;
  std::vector<Places> roots;
};

/// Its edges go to the places, and each of its slots is for the gradient that the last pass has left at a place.
class GradientBackward final : public ag::Node {
 public:
  GradientBackward(Origin origin, ag::edge_list edges, const Tensors& tangents)
      : Node(std::move(edges)), origin_(std::move(origin)) {
    for (const at::Tensor& tangent : tangents) tangents_.emplace_back(tangent, /*is_output=*/false);
  }

  std::string name() const override { return "FxfarmGradientBackward"; }

  void adopt(std::int32_t place, const at::Tensor& gradient) {
    slots_.push_back(place);
    ag::impl::set_gradient_edge(gradient, {getptr(), add_input_metadata(gradient)});
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {
    TORCH_CHECK(false, "compiled autograd cannot differentiate the gradient of a graph that fxfarm has compiled. ",
                "Run this backward pass without compiled autograd");
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (ag::SavedVariable& tangent : tangents_) tangent.reset_data();
    origin_.call.reset();
  }

 private:
  ag::variable_list apply(ag::variable_list&& tangents) override {
    if (std::ranges::none_of(tangents, &at::Tensor::defined)) return ag::variable_list(num_outputs());
    std::unique_lock lock(mutex_);
    Tensors earlier;
    for (const ag::SavedVariable& tangent : tangents_) earlier.push_back(tangent.unpack());
    const Origin origin = origin_;
    lock.unlock();
    return for_each_sample(tangents,
                           [&](const Tensors& sample, const Sample&) { return run(origin, earlier, sample); });
  }

  Tensors run(Origin origin, Tensors all_tangents, const Tensors& tangents) const {
    ag::edge_list edges = next_edges();
    Places& roots = origin.roots.emplace_back();
    for (std::size_t slot = 0; slot < tangents.size(); ++slot) {
      if (!tangents[slot].defined()) continue;
      check_tangent(tangents[slot]);
      roots.push_back(slots_[slot]);
      all_tangents.push_back(tangents[slot]);
      edges.push_back(ag::impl::gradient_edge(tangents[slot]));
    }
    Replay replay{origin.call->arguments(), origin.call->generators(), origin.roots, all_tangents};
    for (std::int32_t place = 0; std::cmp_less(place, num_outputs()); ++place) {
      // An argument without an edge is asked for too, so that a gradient for it cannot get lost.
      const bool is_tracked = std::ranges::binary_search(replay.arguments.tracked, place);
      if (should_compute_output(place) ? task_should_compute_output(place) : is_tracked) replay.wanted.push_back(place);
    }

    Tensors found = origin.executable->replay(replay), gradients(num_outputs());
    NodePointer<GradientBackward> next;
    if (c10::GradMode::is_enabled()) {
      next = make_node<GradientBackward>(std::move(origin), std::move(edges), all_tangents);
    }
    for (std::size_t i = 0; i < replay.wanted.size(); ++i) {
      const at::Tensor gradient = std::move(found.at(i));
      const std::int32_t place = replay.wanted[i];
      if (!gradient.defined()) continue;
      TORCH_CHECK(should_compute_output(place), "fxfarm cannot differentiate this gradient: it depends on an input ",
                  "that has no gradient of first order. Run that part of the program without torch.compile");
      // It may become someone's `.grad`.
      const bool is_shared = gradient.has_storage() && (gradient.use_count() > 1 || !gradient.storage().unique());
      const c10::NoGradGuard no_grad;
      gradients[place] = is_shared ? own_copy(gradient) : bare_alias(gradient);
      if (next) next->adopt(place, gradients[place]);
    }
    return gradients;
  }

  Origin origin_;
  std::vector<ag::SavedVariable> tangents_;
  Places slots_;
};

/// A gradient that has arrived at a forward result.
struct Root {
  std::int32_t place = 0;
  std::size_t part = 0;
  at::Tensor tangent;
};

struct Progress {
  std::vector<Root> roots;
  /// For each place, how many of the roots the terms that were sent there account for.
  std::map<std::int32_t, std::size_t> accounted;
};

}  // namespace

struct HigherOrder::Pass {
  std::shared_ptr<const KeptCall> call;
  std::map<Sample, Progress> samples;
};

HigherOrder::HigherOrder(std::shared_ptr<const Executable> executable, KeptCall call)
    : executable_(std::move(executable)), call_(std::move(call)), nodes_(executable_->artifact().backward.size()) {}

std::shared_ptr<HigherOrder::Pass> HigherOrder::pass() {
  executable_->expect_higher_order();
  const auto new_pass = [&] { return std::make_shared<Pass>(std::make_shared<const KeptCall>(call_.pinned())); };
  if (nodes_.size() == 1) return new_pass();
  const int task = ag::get_current_graph_task_id();
  TORCH_CHECK(task >= 0, "call this node of a graph that fxfarm has compiled under torch.no_grad()");
  const std::scoped_lock lock(mutex_);
  std::erase_if(passes_, [](const auto& each) { return each.second.expired(); });
  std::shared_ptr<Pass> pass = passes_[task].lock();
  if (!pass) {
    passes_[task] = pass = new_pass();
    ag::Engine::get_default_engine().queue_callback([pass] {});
  }
  return pass;
}

// A replay knows nothing of parts, so it cannot give one part's term of a sum. But only the sum can be observed. So the
// first term that follows a root takes the history of all that this root adds to the sum.
void HigherOrder::attach(Pass& pass, std::size_t part, const Sample& sample, const Tensors& tangents,
                         Tensors& gradients) const {
  const ir::Artifact& artifact = executable_->artifact();
  const auto first_result = static_cast<std::int32_t>(argument_count(artifact));
  TORCH_CHECK(pass.samples.empty() || pass.samples.begin()->first.size() == sample.size(),
              "with create_graph, fxfarm needs the gradients of all results of a graph to be batched alike");
  auto& [roots, accounted] = pass.samples[sample];
  for (std::size_t slot = 0; const std::int32_t result : artifact.backward[part].slots) {
    const at::Tensor& tangent = tangents[slot++];
    if (tangent.defined() && result != ir::BackwardPart::inner) roots.push_back({first_result + result, part, tangent});
  }

  const auto node_from = [&](std::span<const Root> sources) {
    Origin origin{executable_, pass.call, {{}}};
    std::vector<std::size_t> parts;
    Tensors saved;
    for (const Root& root : sources) {
      origin.roots[0].push_back(root.place);
      parts.push_back(root.part);
      saved.push_back(root.tangent);
    }
    ag::edge_list edges = edges_behind(std::move(parts));
    for (const at::Tensor& tangent : saved) edges.push_back(ag::impl::gradient_edge(tangent));
    return make_node<GradientBackward>(std::move(origin), std::move(edges), saved);
  };
  std::map<std::size_t, NodePointer<GradientBackward>> by_first_root;
  for (std::size_t i = 0; const auto& [later, index] : artifact.backward[part].targets) {
    at::Tensor& gradient = gradients[i++];
    if (!gradient.defined()) continue;
    gradient = bare_alias(gradient);
    if (later && artifact.backward[*later].slots[index] == ir::BackwardPart::inner) continue;
    const std::int32_t place = later ? first_result + artifact.backward[*later].slots[index] : index;
    const std::size_t first = std::exchange(accounted[place], roots.size());
    if (first == roots.size()) continue;
    NodePointer<GradientBackward>& node = by_first_root[first];
    if (!node) node = node_from(std::span(roots).subspan(first));
    node->adopt(place, gradient);
  }
}

/// By place, for the arguments and results that these parts lead to.
ag::edge_list HigherOrder::edges_behind(std::vector<std::size_t> parts) const {
  const ir::Artifact& artifact = executable_->artifact();
  const std::size_t first_result = argument_count(artifact);
  ag::edge_list edges(first_result + artifact.convention.forward_results());
  std::vector<bool> is_seen(nodes_.size());
  while (!parts.empty()) {
    const std::size_t part = parts.back();
    parts.pop_back();
    if (is_seen[part]) continue;
    is_seen[part] = true;
    for (std::uint32_t slot = 0; const std::int32_t result : artifact.backward[part].slots) {
      if (result != ir::BackwardPart::inner) edges[first_result + result] = {nodes_[part]->getptr(), slot};
      ++slot;
    }
    for (std::size_t i = 0; const auto& [later, index] : artifact.backward[part].targets) {
      if (later) {
        parts.push_back(*later);
      } else {
        edges[index] = nodes_[part]->next_edge(i);
      }
      ++i;
    }
  }
  return edges;
}

}  // namespace fxfarm::runtime
