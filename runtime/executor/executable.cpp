#include "runtime/executor/executable.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/GradMode.h>

#include <atomic>
#include <cstring>

#include "ir/error.hpp"
#include "runtime/executor/autograd.hpp"
#include "runtime/executor/preparations.hpp"
#include "runtime/plan/validate.hpp"

namespace fxfarm::runtime {
namespace {

using c10::IValue;

/// Up to here a plain memcpy is quicker than ATen's threaded copy.
constexpr std::int64_t largest_serial_copy = 64 << 10;

std::atomic<int> live_executables = 0;

bool same_elements(const at::Tensor& a, const at::Tensor& b) {
  return a.is_same(b) || (address_range(a) == address_range(b) && a.has_storage() && a.strides() == b.strides());
}

void write_unseen(const at::Tensor& target, const at::Tensor& value) {
  if (target.is_same(value)) return;
  const at::AutoDispatchBelowADInplaceOrView unseen;
  const bool plain = is_plain_memory(target) && is_plain_memory(value);
  if (plain && same_elements(target, value)) return;
  if (plain && target.is_cpu() && target.is_contiguous() && value.is_contiguous() && target.dtype() == value.dtype() &&
      target.sizes() == value.sizes() && target.numel() > 0 && std::cmp_less(target.nbytes(), largest_serial_copy)) {
    std::memcpy(target.mutable_data_ptr(), value.const_data_ptr(), target.nbytes());
  } else {
    target.copy_(value);
  }
}

/// A view that autograd can follow, wherever eager has one.
at::Tensor view_of(at::Tensor base, const Layout& layout) {
  if (base.is_conj()) base = base.conj();
  if (base.is_neg()) base = base._neg_view();
  const at::ScalarType dtype = scalar_type(layout.dtype);
  if (base.is_complex() && dtype == c10::toRealValueType(base.scalar_type())) base = at::view_as_real(base);
  const std::int64_t position = base.storage_offset() * base.element_size() + layout.byte_offset;
  const std::int64_t offset = position / base.element_size();
  if (dtype == base.scalar_type()) {
    const at::Tensor view = tensor_in(base.storage(), layout, position);
    const bool reshapes =
        layout.byte_offset == 0 && view.numel() == base.numel() && base.is_contiguous() && view.is_contiguous();
    // The gradient of a reshape costs nothing, and that of as_strided a copy.
    at::Tensor reshaped = reshapes ? base.view(layout.sizes) : at::Tensor();
    if (reshapes && reshaped.strides() == view.strides()) return reshaped;
    return base.as_strided(layout.sizes, layout.strides, offset);
  }
  if (c10::isComplexType(dtype) && c10::toRealValueType(dtype) == base.scalar_type()) {
    Layout pairs = layout;
    for (std::int64_t& stride : pairs.strides) stride *= 2;
    pairs.sizes.push_back(2);
    pairs.strides.push_back(1);
    return at::view_as_complex(base.as_strided(pairs.sizes, pairs.strides, offset));
  }
  TORCH_CHECK(position >= 0 && std::cmp_less_equal(position + layout.bytes, base.storage().nbytes()),
              "the plan points outside its buffers: an output views more than its base holds");
  at::Tensor view = tensor_in(base.storage(), layout, position);
  share_version(view, base);
  return view;
}

}  // namespace

std::shared_ptr<Executable> Executable::load(ir::Artifact artifact, const Device& device, Replayer replayer) {
  validate(artifact);
  return std::shared_ptr<Executable>(new Executable(std::move(artifact), device, std::move(replayer)));
}

Executable::Executable(ir::Artifact artifact, const Device& device, Replayer replayer)
    : loaded_{std::move(artifact), device},
      forward_(loaded_.artifact.forward, loaded_),
      replayer_(std::move(replayer)) {
  loaded_.artifact.library = {};
  for (const ir::BackwardPart& part : loaded_.artifact.backward) backward_.emplace_back(part.plan, loaded_);
  if (loaded_.artifact.prepare) preparations_ = std::make_unique<Preparations>(loaded_);
  draws_ = loaded_.artifact.convention.needs_autograd && may_draw(loaded_.artifact.forward);
  ++live_executables;
}

Executable::~Executable() {
  if (--live_executables == 0) device().release_idle_memory();
}

std::optional<std::string> Executable::record_with(const Recorder& recorder) {
  const ir::Convention& convention = artifact().convention;
  if (!convention.overlaps.empty() || !convention.storage_offsets.empty())
    return "it depends on where its inputs lie in memory";
  std::vector<std::int32_t> written;
  for (const ir::Mutation& mutation : convention.mutations) written.push_back(mutation.input);
  std::optional<std::string> obstacle = forward_.record_with(recorder, std::move(written));
  for (Executor& part : backward_) {
    if (auto own = part.record_with(recorder); !obstacle) obstacle = std::move(own);
  }
  return obstacle;
}

bool Executable::lie_as_traced(std::span<const IValue> arguments) const {
  if (arguments.size() != argument_count(artifact())) return true;  // `call` refuses them.
  const auto starts_as_traced = [&](const ir::StorageOffset& offset) {
    return !arguments[offset.input].isTensor() ||
           arguments[offset.input].toTensor().storage_offset() == offset.elements;
  };
  return std::ranges::all_of(artifact().convention.storage_offsets, starts_as_traced) && overlap_as_traced(arguments);
}

bool Executable::overlap_as_traced(std::span<const IValue> arguments) const {
  const ir::Convention& convention = artifact().convention;
  if (convention.mutations.empty()) return true;
  struct Extent {
    const char* first = nullptr;
    const char* last = nullptr;
    std::size_t group = 0;
    bool written = false;
  };
  c10::SmallVector<Extent, 8> extents(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor()) std::tie(extents[i].first, extents[i].last) = address_range(arguments[i].toTensor());
    extents[i].group = i;
  }
  for (const ir::Mutation& mutation : convention.mutations) extents[mutation.input].written = true;
  for (const ir::Overlap& overlap : convention.overlaps) {
    if (extents[overlap.input].first - extents[overlap.first].first != overlap.byte_distance) return false;
    extents[overlap.input].group = overlap.first;
  }
  std::ranges::sort(extents, {}, &Extent::first);
  for (auto* a = extents.begin(); a != extents.end(); ++a) {
    for (auto* b = a + 1; b != extents.end() && b->first < a->last; ++b) {
      if ((a->written || b->written) && a->group != b->group && b->first != b->last) return false;
    }
  }
  return true;
}

Values Executable::call(std::span<const IValue> arguments) const {
  const ir::Convention& convention = artifact().convention;
  if (arguments.size() != argument_count(artifact())) {
    throw ir::Error(ir::ErrorKind::invalid, c10::str("the compiled graph takes ", argument_count(artifact()),
                                                     " arguments, and got ", arguments.size()));
  }
  check_arguments(arguments);
  for (const ir::Mutation& mutation : convention.mutations) {
    const at::Tensor& target = arguments[mutation.input].toTensor();
    if (is_plain_memory(target)) target.storage().mutable_data();  // Ends copy-on-write before a kernel writes.
  }

  std::optional<KeptCall> kept;
  if (convention.needs_autograd) kept.emplace(arguments, convention, draws_, expects_higher_order_, device());
  Values inputs(arguments.begin(), arguments.end());
  if (preparations_) preparations_->append(arguments, inputs);
  Symbols symbols(artifact().symbols.size());
  Values results;
  try {
    results = forward_.run(std::move(inputs), symbols, Misfit::reject);
  } catch (...) {
    // Any of them may have been updated in place by now, which autograd must not overlook.
    for (const ir::Mutation& mutation : convention.mutations) {
      const at::Tensor& target = arguments[mutation.input].toTensor();
      if (mutation.bumps_version && !target.is_inference()) target.unsafeGetTensorImpl()->bump_version();
    }
    throw;
  }

  // A result gets a history of its own, which an input or another result with the same value must not share.
  const std::size_t without_history = convention.needs_autograd ? 0 : convention.mutations.size();
  for (IValue& result : std::span(results).first(convention.forward_results()).subspan(without_history)) {
    if (result.isTensor() && result.toTensor().use_count() > 1) result = bare_alias(result.toTensor());
  }
  copy_borrowed_mutations(arguments, results);
  std::optional<History> history;
  if (kept) history.emplace(shared_from_this(), arguments, results, symbols, *std::move(kept));
  write_back_unseen(arguments, results);
  if (history) history->save(std::span(results).subspan(convention.forward_results()));

  Values outputs;
  outputs.reserve(convention.outputs.size());
  for (std::size_t i = 0; i < convention.outputs.size(); ++i) {
    const ir::Output& described = convention.outputs[i];
    const c10::IValue& value = outputs.emplace_back(
        described.alias == ir::Alias::is_output ? outputs[described.base] : output(i, arguments, results, symbols));
    const auto result = static_cast<std::int32_t>(convention.mutations.size() + i);
    if (history && convention.is_rebuilt(result)) history->attach(result, value.toTensor());
  }
  if (convention.grad_mode_after) c10::GradMode::set_enabled(*convention.grad_mode_after);
  return outputs;
}

std::vector<at::Tensor> Executable::replay(const Replay& replay) const {
  TORCH_CHECK(replayer_, "fxfarm cannot differentiate the gradient of a graph that it has only the code of, as in a ",
              "file from aot_compile or a frame whose graph could not be stored. Use torch.compile with the option ",
              "skip_dynamo off");
  TORCH_CHECK(!replay.generators.empty() || !draws_,
              "fxfarm cannot differentiate the gradient of a graph that drew random ",
              "numbers while a CUDA graph was captured");
  return replayer_(artifact(), replay);
}

/// After `a.copy_(b); b.add_(1)` the new value of a may be b itself, which is about to change.
void Executable::copy_borrowed_mutations(std::span<const IValue> arguments, std::span<IValue> results) const {
  const std::vector<ir::Mutation>& mutations = artifact().convention.mutations;
  for (std::size_t i = 0; i < mutations.size(); ++i) {
    const at::Tensor& value = results[i].toTensor();
    if (!forward_.borrows_output(i) || same_elements(value, arguments[mutations[i].input].toTensor())) continue;
    const c10::NoGradGuard no_grad;
    results[i] = value.clone();
  }
}

void Executable::write_back_unseen(std::span<const IValue> arguments, std::span<const IValue> results) const {
  const ir::Convention& convention = artifact().convention;
  for (std::size_t i = 0; const ir::Mutation& mutation : convention.mutations) {
    const at::Tensor& value = results[i++].toTensor();
    if (mutation.differentiable && convention.needs_autograd) continue;
    const at::Tensor& target = arguments[mutation.input].toTensor();
    write_unseen(target, value);
    if (mutation.bumps_version) target.unsafeGetTensorImpl()->bump_version();
  }
}

IValue Executable::output(std::size_t index, std::span<const IValue> arguments, const Values& results,
                          const Symbols& symbols) const {
  const ir::Output& output = artifact().convention.outputs[index];
  const std::size_t position = artifact().convention.mutations.size() + index;
  if (output.alias == ir::Alias::none) return results[position];
  if (output.alias == ir::Alias::is_input) return arguments[output.base];

  const ir::Plan& plan = artifact().forward;
  Layout layout =
      resolve(output.layout ? *output.layout : plan.types[plan.outputs[position].value()], symbols.values());
  const bool of_input = output.alias == ir::Alias::view_of_input;
  if (!of_input && !output.layout) {
    layout.byte_offset -= resolve(plan.types[plan.outputs[output.base].value()], symbols.values()).byte_offset;
  }
  const at::Tensor& base = (of_input ? arguments[output.base] : results[output.base]).toTensor();
  const c10::AutoGradMode grad_mode(output.requires_grad ? !output.untracked : c10::GradMode::is_enabled());
  at::Tensor view = view_of(base.requires_grad() && !output.requires_grad ? base.detach() : base, layout);
  if (output.conj) view = view.conj();
  return output.neg ? view._neg_view() : view;
}

}  // namespace fxfarm::runtime
