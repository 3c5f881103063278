#include "runtime/executor/executor.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/stack.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <bit>
#include <cstring>

#include "ir/error.hpp"
#include "ir/loops/kernel_abi.hpp"
#include "ir/scans.hpp"
#include "runtime/cpu/device.hpp"
#include "runtime/executor/recordings.hpp"
#include "runtime/executor/scans.hpp"

namespace fxfarm::runtime {
namespace {

using ir::StepKind;

at::Tensor make_constant(const ir::Type& type, const std::string& bytes, const Device& device) {
  const Layout layout = resolve(type, {});
  if (layout.bytes != std::ssize(bytes)) {
    throw ir::Error(ir::ErrorKind::invalid, c10::str("the plan points outside its buffers: a constant of ",
                                                     describe(layout, device), " has ", bytes.size(), " bytes"));
  }
  at::Tensor constant = new_tensor(layout, cpu::device());
  if (!bytes.empty()) std::memcpy(constant.mutable_data_ptr(), bytes.data(), bytes.size());
  return device_of(type, device).kind() == ir::Device::cpu ? constant : copy_in_layout(constant, layout, device);
}

std::int64_t scalar_bits(const ir::Expr& scalar, Extents symbols) {
  if (scalar.is_constant()) return scalar.value();
  if (scalar.fn() == ir::Fn::symbol) return symbols[scalar.value()];
  return std::visit([](auto number) { return std::bit_cast<std::int64_t>(number); }, evaluate(scalar, symbols));
}

std::int64_t bytes_touched(const ir::KernelBuffer& buffer, Extents scalars) {
  const std::int64_t elements =
      buffer.elements.is_constant() ? buffer.elements.value() : ir::evaluate_integer(buffer.elements, scalars);
  std::int64_t bytes = 0;
  return __builtin_mul_overflow(elements, byte_size(buffer.dtype), &bytes) ? INT64_MAX : bytes;
}

[[noreturn]] void raise_failure(std::int32_t failure, const std::string& kernel) {
  if ((failure & ir::index_out_of_range) != 0) {
    throw KernelIndexError("index out of range: an index is out of bounds in the fused ops " + kernel);
  }
  TORCH_CHECK(false, "ZeroDivisionError: integer division by zero in the fused ops ", kernel);
}

bool is_true(const c10::IValue& predicate) {
  return predicate.isTensor() ? predicate.toTensor().is_nonzero() : predicate.toScalar().toBool();
}

Values values_of(std::span<const ir::Arg> args, Frame& frame) {
  Values values;
  values.reserve(args.size());
  for (const ir::Arg& arg : args) values.push_back(frame.value(arg));
  return values;
}

void copy_tensor(c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) value = own_copy(value.toTensor());
}

/// For each position, its tensors from all rows along a new first dimension.
Values stack_each(const std::vector<Values>& rows) {
  Values stacked = rows.back();
  for (std::size_t i = 0; i < stacked.size(); ++i) {
    if (!stacked[i].isTensor()) continue;
    std::vector<at::Tensor> column;
    for (const Values& row : rows) column.push_back(row[i].toTensor());
    stacked[i] = at::stack(column);
  }
  return stacked;
}

}  // namespace

/// The queue of one run. The profiler sees a kernel, or a whole batch, as one event.
struct Executor::Kernels {
  std::unique_ptr<Queue> queue;
  bool profiled = at::hasCallbacks();
  bool in_batch = false;

  Failure launch_as_event(const Launch& launch) {
    const char* prefix = std::exchange(in_batch, launch.joins_next) ? "fxfarm::batch_" : "fxfarm::";
    if (launch.joins_next) return queue->launch(launch);
    RECORD_FUNCTION(prefix + *launch.name, c10::ArrayRef<const c10::IValue>());
    return queue->launch(launch);
  }
};

Executor::Executor(const ir::Plan& plan, const Loaded& loaded) : plan_(plan), loaded_(loaded), schedule_(plan) {
  const c10::InferenceMode ordinary_tensors(false);  // A constant may be saved for backward.
  for (const ir::Step& step : plan.steps) {
    if (step.kind == StepKind::call) calls_.emplace_back(step, plan, loaded.device);
    if (step.kind == StepKind::constant) {
      constants_.push_back(
          make_constant(plan.types[step.results[0]], step.args[0].get<ir::Bytes>()->data, loaded.device));
    }
    if (step.kind != StepKind::branch && step.kind != StepKind::loop) continue;
    for (const ir::Plan& region : step.regions) regions_.emplace_back(region, loaded);
  }
}

Executor::Executor(Executor&&) noexcept = default;
Executor::~Executor() = default;

std::optional<std::string> Executor::record_with(const Recorder& recorder, std::vector<std::int32_t> written_inputs) {
  std::optional<std::string> obstacle = obstacle_to_recording(plan_);
  if (!obstacle) recordings_ = std::make_unique<Recordings>(plan_, loaded_.device, recorder, std::move(written_inputs));
  return obstacle;
}

Values Executor::run(Values inputs, Symbols& symbols, Misfit misfit) const {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                 c10::autocast_dispatch_keyset);
  const c10::NoGradGuard no_grad;
  if (!recordings_) return run_steps(std::move(inputs), symbols, misfit);
  return recordings_->run(std::move(inputs), symbols,
                          [&](Values given) { return run_steps(std::move(given), symbols, misfit); });
}

Values Executor::run_steps(Values inputs, Symbols& symbols, Misfit misfit) const {
  Kernels kernels{loaded_.library->new_queue()};
  Frame frame(plan_, schedule_, symbols, loaded_.device);
  frame.accept(plan_.inputs, inputs, misfit, "the compiled graph's inputs");
  frame.reserve_arena();

  auto constant = constants_.begin();
  auto call = calls_.begin();
  auto region = regions_.begin();
  auto drops = schedule_.drops.begin();
  for (const ir::Step& step : plan_.steps) {
    switch (step.kind) {
      case StepKind::constant: frame.hold(step.results[0], *constant++); break;
      case StepKind::allocate: frame.allocate(step); break;
      case StepKind::view: frame.view(step.results[0], step.operands[0]); break;
      case StepKind::kernel: run_kernel(step, frame, kernels); break;
      case StepKind::call: (call++)->run(frame); break;
      case StepKind::branch: run_branch(step, {std::exchange(region, region + 2), 2}, frame); break;
      case StepKind::loop:
        run_loop(step, {std::exchange(region, region + std::ssize(step.regions)), step.regions.size()}, frame);
        break;
    }
    for (const ir::ValueId id : *drops++) frame.drop(id);
  }
  return values_of(plan_.outputs, frame);
}

void Executor::run_kernel(const ir::Step& step, Frame& frame, Kernels& kernels) const {
  constexpr int usual_buffers = 16, usual_scalars = 48;
  const ir::KernelEntry& entry = loaded_.artifact.kernels[step.kernel];
  const std::string& name = step.op.empty() ? entry.name : step.op;
  c10::SmallVector<std::int64_t, usual_scalars> scalars;
  for (const ir::Expr& scalar : step.scalars) scalars.push_back(scalar_bits(scalar, frame.symbols().values()));
  c10::SmallVector<void*, usual_buffers> buffers;
  std::int64_t all_bytes = 0;
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    const std::int64_t bytes = bytes_touched(entry.buffers[i], scalars);
    buffers.push_back(frame.address(step.operands[i], bytes, name));
    all_bytes += std::clamp<std::int64_t>(bytes, 0, INT32_MAX);
  }
  const Launch launch{step.kernel, buffers, scalars, all_bytes, step.joins_next, &name};
  const Failure failure = kernels.profiled ? kernels.launch_as_event(launch) : kernels.queue->launch(launch);
  if (failure.flags != 0) raise_failure(failure.flags, *failure.kernel);
}

/// The results are fresh tensors, as the outer plan takes them to be.
Values Executor::run_region(Values inputs, const Symbols& outer) const {
  Symbols symbols = outer;
  Values outputs = run(std::move(inputs), symbols, Misfit::reject);
  for (c10::IValue& output : outputs) {
    if (!output.isTensor()) continue;
    const at::Tensor& tensor = output.toTensor();
    const bool shared = tensor.use_count() > 1 || (tensor.has_storage() && !tensor.storage().unique());
    if (shared || borrows_output(&output - outputs.data())) copy_tensor(output);
  }
  return outputs;
}

void Executor::run_branch(const ir::Step& step, std::span<const Executor> regions, Frame& frame) {
  const Executor& taken = regions[is_true(frame.value(step.args[0])) ? 0 : 1];
  Values results = taken.run_region(values_of(std::span(step.args).subspan(1), frame), frame.symbols());
  frame.accept(step.results, results, Misfit::reject, "the results of cond");
}

void Executor::run_loop(const ir::Step& step, std::span<const Executor> regions, Frame& frame) {
  if (ir::is_scan(step.op)) {
    return run_scan(
        step, [&](Values inputs) { return regions[0].run_region(std::move(inputs), frame.symbols()); }, frame);
  }
  Values carried = values_of(step.args[0].list(), frame);
  const Values further = values_of(step.args[1].list(), frame);
  const auto run_on_all = [&](const Executor& region) {
    Values inputs = carried;
    inputs.insert(inputs.end(), further.begin(), further.end());
    return region.run_region(std::move(inputs), frame.symbols());
  };
  // For the gradient of a loop, a third argument asks for the carried values of every iteration.
  const bool stacks = step.args.size() > 2 && step.args[2].boolean();
  std::vector<Values> history;
  bool ran = false;
  for (; is_true(run_on_all(regions[0])[0]); ran = true) {
    carried = run_on_all(regions[1]);
    if (stacks) history.push_back(carried);
  }
  if (stacks) {
    carried = stack_each(ran ? history : std::vector<Values>{carried});
  } else if (!ran) {
    for (c10::IValue& value : carried) copy_tensor(value);
  }
  frame.accept(step.results, carried, Misfit::reject, "the results of while_loop");
}

}  // namespace fxfarm::runtime
