#include "runtime/executor/recordings.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/ops.hpp"

namespace fxfarm::runtime {
namespace {

/// They load kernels and make the handles of libraries, and show which inputs move and which outputs are kept.
constexpr int runs_before_recording = 2;
/// Each recording keeps the memory of a whole run.
constexpr std::size_t most_series = 8;
/// A program whose habits keep changing gains nothing.
constexpr int most_recordings = 6;
/// A GPU copies about this much in the time of a launch.
constexpr std::int64_t bytes_for_launch = 4 << 20;

/// A capture that meets a wait for the GPU fails, and leaves PyTorch's generator unusable. So only ops that are known
/// not to wait are captured. A name stands for all that start with it.
constexpr std::array<std::string_view, 40> capturable_ops{"_adaptive_avg_pool",
                                                          "_foreach_",
                                                          "_fused_rms_norm",
                                                          "_log_softmax",
                                                          "_native_batch_norm",
                                                          "_scaled_dot_product_",
                                                          "_scaled_mm",
                                                          "_softmax",
                                                          "addmm",
                                                          "avg_pool",
                                                          "baddbmm",
                                                          "bernoulli",
                                                          "bmm",
                                                          "cat.",
                                                          "convolution",
                                                          "cudnn_batch_norm",
                                                          "cumsum",
                                                          "dot",
                                                          "embedding.",
                                                          "embedding_dense_backward",
                                                          "gather",
                                                          "index_add",
                                                          "index_copy",
                                                          "index_select",
                                                          "max_pool",
                                                          "mm",
                                                          "mv",
                                                          "native_batch_norm",
                                                          "native_dropout",
                                                          "native_group_norm",
                                                          "native_layer_norm",
                                                          "nll_loss",
                                                          "pow",
                                                          "rand.",
                                                          "rand_like",
                                                          "randn",
                                                          "scatter",
                                                          "sort",
                                                          "topk",
                                                          "upsample_"};

bool is_capturable(const ir::Step& call, const ir::Plan& plan) {
  const std::string_view op = call.op;
  if (!op.starts_with("aten.")) return false;
  const std::string_view name = op.substr(op.find('.') + 1);
  if (name.starts_with("_scaled_dot_product_efficient_attention")) {
    // With dropout its seed lies on the GPU only if it is captured, which its backward pass need not be.
    const auto dropout =
        std::ranges::find_if(call.args, [](const ir::Arg& arg) { return arg.get<double>() != nullptr; });
    return dropout == call.args.end() || dropout->real() == 0;
  }
  if (name.starts_with("index_put") || name.starts_with("index.")) {
    return std::ranges::none_of(ir::values_in(call.args),
                                [&](ir::ValueId id) { return byte_size(plan.types[id].dtype) == 1; });
  }
  const ir::OpInfo* known = ir::find_op(op);
  return (known != nullptr && known->kind <= ir::OpKind::fill) ||
         std::ranges::any_of(capturable_ops, [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

std::optional<std::string> obstacle_to_recording(const ir::Plan& plan) {
  for (const ir::Step& step : plan.steps) {
    if (!step.regions.empty()) return "it has a branch or a loop";
    const auto is_foreign = [&](ir::ValueId id) { return plan.types[id].is_foreign(); };
    if (std::ranges::any_of(ir::operands_of(step), is_foreign) || std::ranges::any_of(step.results, is_foreign)) {
      return "it works on a tensor that is on the CPU or is not dense, or on a Python float that changes";
    }
    if (step.kind == ir::StepKind::call && !is_capturable(step, plan)) return step.op + " may wait for the GPU";
  }
  return std::nullopt;
}

Recordings::Recordings(const ir::Plan& plan, const Device& device, Recorder recorder,
                       std::vector<std::int32_t> written_inputs)
    : device_(device),
      recorder_(std::move(recorder)),
      written_inputs_(std::move(written_inputs)),
      outputs_(plan.outputs.size()),
      launches_(std::ranges::count_if(plan.steps, [](const ir::Step& step) {
        return step.kind == ir::StepKind::kernel || step.kind == ir::StepKind::call;
      })) {}

Recordings::Series* Recordings::series_of(const Values& inputs, const Symbols& symbols) {
  const std::optional<std::int64_t> stream = device_.free_stream();
  if (!stream || launches_ == 0) return nullptr;
  std::vector<std::int64_t> key{*stream};
  key.insert(key.end(), symbols.values().begin(), symbols.values().end());
  for (const c10::IValue& input : inputs) {
    if (has_memory(input)) {
      const at::Tensor& tensor = input.toTensor();
      if (tensor.device() != torch_device(device_) || !is_plain_memory(tensor)) return nullptr;
      key.insert(key.end(), {static_cast<std::int64_t>(tensor.scalar_type()), tensor.dim()});
      key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
      key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
    } else {
      key.push_back(input.isDouble()   ? std::bit_cast<std::int64_t>(input.toDouble())
                    : input.isScalar() ? input.toScalar().toLong()
                                       : -1);
    }
  }
  if (!series_.contains(key) && series_.size() == most_series) return nullptr;
  Series& series = series_[std::move(key)];
  series.copies.inputs.resize(inputs.size());
  series.copies.outputs.resize(outputs_);
  return &series;
}

void Recordings::learn_from(const Values& inputs, Series& series) {
  series.addresses.resize(inputs.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (!has_memory(inputs[k])) continue;
    const void* address = address_range(inputs[k].toTensor()).first;
    const void* before = std::exchange(series.addresses[k], address);
    const bool has_moved = series.copies.inputs[k] || (before != nullptr && before != address);
    series.copies.inputs[k] = has_moved && !is_lent(inputs[k].toTensor());
  }
  for (const auto& [k, storage] : std::exchange(series.fresh_outputs, {})) {
    if (!storage.expired()) series.copies.outputs[k] = true;
  }
}

Values Recordings::run_and_watch(Values inputs, Series& series, const std::function<Values(Values)>& run_steps) {
  std::set<c10::weak_intrusive_ptr<c10::StorageImpl>> of_inputs;
  for (const c10::IValue& input : inputs) {
    if (has_memory(input)) of_inputs.insert(input.toTensor().storage().getWeakStorageImpl());
  }
  Values outputs = run_steps(std::move(inputs));
  series.output_bytes.assign(outputs.size(), 0);
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    if (!has_memory(outputs[k])) continue;
    const c10::Storage& storage = outputs[k].toTensor().storage();
    if (of_inputs.contains(storage.getWeakStorageImpl())) continue;
    series.fresh_outputs.emplace_back(k, storage.getWeakStorageImpl());
    series.output_bytes[k] = static_cast<std::int64_t>(storage.nbytes());
  }
  ++series.runs;
  return outputs;
}

bool Recordings::repays(const Values& inputs, const Series& series) const {
  std::int64_t bytes = 0;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (series.copies.inputs[k]) bytes += bytes_of(inputs[k].toTensor()).numel();
  }
  for (std::size_t k = 0; k < outputs_; ++k) bytes += series.copies.outputs[k] ? series.output_bytes[k] : 0;
  return bytes <= launches_ * bytes_for_launch;
}

Values Recordings::run(Values inputs, Symbols& symbols, const std::function<Values(Values)>& run_steps) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  Series* series = lock ? series_of(inputs, symbols) : nullptr;
  if (series == nullptr) return run_steps(std::move(inputs));
  if (series->recording && !series->recording->check(inputs, series->copies)) {
    series->recording.reset();
    series->addresses.clear();
  }
  if (!series->recording) {
    learn_from(inputs, *series);
    if (series->runs < runs_before_recording || series->recordings == most_recordings || !repays(inputs, *series)) {
      return run_and_watch(std::move(inputs), *series, run_steps);
    }
    ++series->recordings;
    series->recording.emplace(inputs, series->copies, recorder_, run_steps);
    if (!series->recording->exists()) {
      series->recording.reset();
      series->recordings = most_recordings;
      return run_steps(std::move(inputs));
    }
    series->symbols = symbols;
  }
  symbols = *series->symbols;
  return series->recording->replay(inputs, series->copies, written_inputs_);
}

}  // namespace fxfarm::runtime
