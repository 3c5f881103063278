#include "runtime/executor/compiled_autograd.hpp"

#include <ATen/ops/empty.h>
#include <torch/csrc/dynamo/compiled_autograd.h>
#include <torch/library.h>

#include <map>
#include <mutex>

namespace fxfarm::runtime {
namespace {

namespace ca = torch::dynamo::autograd;

using Optionals = c10::List<std::optional<at::Tensor>>;
using Signature = Tensors(const at::Tensor&, const Optionals&, const Optionals&, c10::IntArrayRef, c10::SymIntArrayRef,
                          c10::IntArrayRef);

constexpr std::int64_t absent = -1;

struct Registry {
  std::mutex mutex;
  std::int64_t next_number = 0;
  std::map<std::int64_t, CapturedNode::Run> runs;
};

/// Never destroyed, since a node may outlive the statics.
Registry& registry() {
  static auto* const one = new Registry;
  return *one;
}

Tensors tensors_of(const Optionals& optionals) {
  Tensors tensors;
  for (const std::optional<at::Tensor>& each : optionals.vec()) tensors.push_back(each.value_or(at::Tensor()));
  return tensors;
}

Optionals optionals_of(const Tensors& tensors) {
  Optionals optionals;
  for (const at::Tensor& each : tensors) optionals.push_back(each.defined() ? std::optional(each) : std::nullopt);
  return optionals;
}

Tensors describe_gradients(const at::Tensor& handle, const Optionals& /*saved*/, const Optionals& /*tangents*/,
                           c10::IntArrayRef ranks, c10::SymIntArrayRef sizes, c10::IntArrayRef dtypes) {
  Tensors gradients;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] == absent) continue;
    const at::TensorOptions options = handle.options().dtype(static_cast<at::ScalarType>(dtypes[i]));
    gradients.push_back(at::empty_symint(sizes.slice(0, ranks[i]), options));
    sizes = sizes.slice(ranks[i]);
  }
  return gradients;
}

/// The results are as `describe_gradients` has promised: contiguous, and in memory of their own.
Tensors compute_gradients(const at::Tensor& handle, const Optionals& saved, const Optionals& tangents,
                          c10::IntArrayRef ranks, c10::SymIntArrayRef /*sizes*/, c10::IntArrayRef dtypes) {
  std::unique_lock lock(registry().mutex);
  const auto found = registry().runs.find(handle.item<std::int64_t>());
  TORCH_CHECK(found != registry().runs.end(), "the autograd graph that compiled autograd has captured is gone");
  const CapturedNode::Run run = found->second;
  lock.unlock();
  Tensors all = run(tensors_of(saved), tensors_of(tangents)), gradients;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] == absent) continue;
    at::Tensor gradient = std::move(all.at(i));
    gradient = gradient.to(static_cast<at::ScalarType>(dtypes[i]));
    if (gradient.layout() == at::kStrided && !(gradient.is_contiguous() && gradient.storage_offset() == 0 &&
                                               gradient.use_count() == 1 && gradient.storage().unique())) {
      gradient = gradient.clone(at::MemoryFormat::Contiguous);
    }
    gradients.push_back(std::move(gradient));
  }
  return gradients;
}

const c10::TypedOperatorHandle<Signature>& backward_op() {
  static const auto op = [] {
    auto* library = new torch::Library(torch::Library::DEF, "fxfarm_autograd", std::nullopt, __FILE__, __LINE__);
    library->def(
        "backward(Tensor handle, Tensor?[] saved, Tensor?[] tangents, int[] ranks, SymInt[] sizes, "
        "int[] dtypes) -> Tensor[]");
    library->impl("backward", torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, &compute_gradients));
    library->impl("backward", torch::dispatch(c10::DispatchKey::Meta, &describe_gradients));
    return c10::Dispatcher::singleton().findSchemaOrThrow("fxfarm_autograd::backward", "").typed<Signature>();
  }();
  return op;
}

}  // namespace

CapturedNode::CapturedNode(const torch::autograd::Node& node, const ir::Plan& plan, Run run) : node_(node) {
  for (std::size_t i = 0; i < node.num_outputs(); ++i) {
    const torch::autograd::Edge& edge = node.next_edge(i);
    if (!edge.is_valid() || !plan.outputs[i].is_value() || !plan.types[plan.outputs[i].value()].is_tensor()) {
      ranks_.push_back(absent);
      dtypes_.push_back(absent);
      continue;
    }
    const torch::autograd::InputMetadata& receiver = edge.function->input_metadata(edge.input_nr);
    const c10::SymIntArrayRef sizes = receiver.shape_as_dim_vector();
    ranks_.push_back(std::ssize(sizes));
    dtypes_.push_back(static_cast<std::int64_t>(receiver.dtype().toScalarType()));
    sizes_.insert(sizes_.end(), sizes.begin(), sizes.end());
    is_traceable_ &= receiver.device().is_cpu() && !plan.types[plan.outputs[i].value()].exotic;
  }
  handle_ = at::empty({1}, at::TensorOptions(at::kLong).device(at::kCPU));
  const std::scoped_lock lock(registry().mutex);
  *handle_.mutable_data_ptr<std::int64_t>() = number_ = registry().next_number++;
  registry().runs.emplace(number_, std::move(run));
}

CapturedNode::~CapturedNode() {
  const std::scoped_lock lock(registry().mutex);
  registry().runs.erase(number_);
}

void CapturedNode::describe(ca::CompiledNodeArgs& args, const Saved& saved) const {
  TORCH_CHECK(!c10::GradMode::is_enabled(), "compiled autograd cannot take create_graph through a graph that fxfarm ",
              "has compiled. Run this backward pass without compiled autograd");
  args.collect(handle_);
  args.collect(saved, /*is_output=*/false);
  args.collect(ranks_);
  args.collect(dtypes_);
  args.collect(sizes_);
  args.collect(is_traceable_);
}

Tensors CapturedNode::trace(ca::SwapSavedVariables& swap, Saved& saved, const Tensors& tangents) {
  swap.before(handle_);
  swap.before(saved);
  swap.before(sizes_);
  Tensors proxies;
  for (const torch::autograd::SavedVariable& each : saved) proxies.push_back(each.unpack());
  ca::PackedArgs packed;
  packed.pack(handle_);
  packed.pack(proxies);
  packed.pack(sizes_);

  const auto call = [op = backward_op(), ranks = ranks_, dtypes = dtypes_](const Tensors& given,
                                                                           const std::vector<c10::IValue>& values) {
    Tensors gradients(ranks.size());
    if (std::ranges::none_of(given, &at::Tensor::defined)) return gradients;
    ca::PackedArgs args(values);
    const auto handle = args.unpack<at::Tensor>();
    const auto kept = args.unpack<Tensors>();
    const auto sizes = args.unpack<std::vector<c10::SymInt>>();
    const Tensors found = op.call(handle, optionals_of(kept), optionals_of(given), ranks, sizes, dtypes);
    for (std::size_t i = 0, next = 0; i < ranks.size(); ++i) {
      if (ranks[i] != absent) gradients[i] = found[next++];
    }
    return gradients;
  };
  const std::vector<at::TypePtr> schema{ca::IValuePacker<at::Tensor>::packed_type(),
                                        ca::IValuePacker<Tensors>::packed_type(),
                                        ca::IValuePacker<std::vector<c10::SymInt>>::packed_type()};
  const auto& compiler = ca::getPyCompilerInterface();
  const std::string name = compiler->bind_function(swap.get_py_compiler(), node_.name(), call, schema,
                                                   /*is_custom_function=*/true, is_traceable_);
  const c10::IValue receivers = ca::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
      ca::get_input_metadata(node_.next_edges()));
  Tensors gradients =
      compiler->call_function(swap.get_py_compiler(), "apply_functional", name, tangents, packed.vec(), receivers);
  swap.after(handle_);
  swap.after(saved);
  swap.after(sizes_);
  return gradients;
}

}  // namespace fxfarm::runtime
