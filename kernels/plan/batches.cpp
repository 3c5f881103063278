#include "kernels/plan/passes.hpp"

#include <algorithm>
#include <map>

#include "ir/loops/failures.hpp"
#include "ir/plan/owners.hpp"

namespace fxfarm::kernels {
namespace {

/// A larger kernel shares out its own loops.
constexpr std::int64_t most_points_of_member = 1 << 16;
/// Less does not repay waking the threads.
constexpr std::int64_t fewest_points_of_batch = 1 << 15;
constexpr std::size_t fewest_members = 8;
/// Reordering makes tensors live at once that did not before. This bounds what that adds to the peak.
constexpr std::int64_t most_fresh_bytes = 1 << 20;

/// The turns of a small kernel's loops.
std::optional<std::int64_t> points_if_small(const ir::Kernel& kernel) {
  double points = 0;
  for (const ir::Nest& nest : kernel.nests) {
    double turns = 1;
    for (const ir::Loop& loop : nest.loops) {
      if (!loop.extent.is_constant()) return std::nullopt;
      turns *= static_cast<double>(loop.extent.value());
    }
    points += turns;
  }
  return points <= most_points_of_member ? std::optional(static_cast<std::int64_t>(points)) : std::nullopt;
}

bool may_raise(const ir::Nest& nest) { return std::ranges::any_of(nest.body, ir::may_fail); }

/// Steps that need nothing but what earlier waves gave, and this wave's views.
struct Wave {
  std::vector<std::size_t> views, large, small;
  std::int64_t small_points = 0;

  /// A launch on a GPU costs the same however little it does.
  bool has_batch(ir::Target target) const {
    return small.size() >= fewest_members && (small_points >= fewest_points_of_batch || ir::info(target).runs_grids());
  }
};

/// Sorts consecutive views and kernels into waves.
class Stretch {
 public:
  Stretch(const Draft& draft, const std::vector<ValueId>& roots) : draft_(draft), roots_(roots) {}

  void add(std::size_t at) {
    const ir::Step& step = draft_.plan.steps[at];
    std::size_t number = 0;
    for (const ValueId operand : step.operands) number = std::max(number, defined_[operand]);
    if (step.kind == StepKind::view) {
      defined_[step.results[0]] = number;
      return wave(number).views.push_back(at);
    }
    const ir::Kernel& kernel = draft_.kernels[step.kernel].kernel;
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      const Uses& uses = uses_[roots_[step.operands[i]]];
      number = std::max(number, kernel.buffers[i].written ? uses.writable : uses.readable);
    }
    const bool updates_input =
        std::ranges::count(kernel.buffers, true, &ir::KernelBuffer::written) > std::ssize(step.results);
    if (updates_input) number = std::max(number, past_errors_);
    if (std::ranges::any_of(kernel.nests, may_raise)) past_errors_ = std::max(past_errors_, number + 1);
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      Uses& uses = uses_[roots_[step.operands[i]]];
      uses.writable = std::max(uses.writable, number + 1);
      if (kernel.buffers[i].written) uses.readable = number + 1;
    }
    for (const ValueId result : step.results) defined_[result] = number + 1;
    const std::optional<std::int64_t> points = points_if_small(kernel);
    (points ? wave(number).small : wave(number).large).push_back(at);
    wave(number).small_points += points.value_or(0);
  }

  const std::vector<Wave>& waves() const { return waves_; }

 private:
  /// The first waves that may read and write a tensor's memory.
  struct Uses {
    std::size_t readable = 0, writable = 0;
  };

  Wave& wave(std::size_t number) {
    if (number >= waves_.size()) waves_.resize(number + 1);
    return waves_[number];
  }

  const Draft& draft_;
  const std::vector<ValueId>& roots_;
  /// The first wave in which a value exists.
  std::map<ValueId, std::size_t> defined_;
  std::map<ValueId, Uses> uses_;
  /// The first wave after all kernels that may raise. An error must stop the updates that follow it.
  std::size_t past_errors_ = 0;
  std::vector<Wave> waves_;
};

/// The bytes that a step needs for its results, if it may change places with its neighbours.
std::optional<std::int64_t> fresh_bytes_if_movable(const Draft& draft, const ir::Step& step) {
  if (step.kind == StepKind::view) return 0;
  if (step.kind != StepKind::kernel) return std::nullopt;
  const DraftKernel& drafted = draft.kernels[step.kernel];
  if (!drafted.fusible || !drafted.kernel.parallel || drafted.kernel.product || drafted.kernel.attention) {
    return std::nullopt;
  }
  ir::Expr bytes = 0;
  for (const ValueId result : step.results) {
    bytes = bytes + draft.plan.types[result].span() * ir::byte_size(draft.plan.types[result].dtype);
  }
  return bytes.is_constant() ? std::optional(bytes.value()) : std::nullopt;
}

/// Puts the steps of the waves, which start at `begin`, in the order of the waves.
void arrange(Draft& draft, std::size_t begin, const std::vector<Wave>& waves) {
  std::vector<ir::Step>& steps = draft.plan.steps;
  std::vector<ir::Step> arranged;
  for (const Wave& wave : waves) {
    for (const std::size_t at : wave.has_batch(draft.target) ? std::span(wave.small) : std::span<const std::size_t>()) {
      steps[at].joins_next = at != wave.small.back();
      draft.kernels[steps[at].kernel].kernel.batched = ir::info(draft.target).runs_grids();
    }
    for (const auto* part : {&wave.views, &wave.large, &wave.small}) {
      for (const std::size_t at : *part) arranged.push_back(std::move(steps[at]));
    }
  }
  std::ranges::move(arranged, steps.begin() + static_cast<std::ptrdiff_t>(begin));
}

}  // namespace

void form_batches(Draft& draft) {
  const std::vector<ir::Step>& steps = draft.plan.steps;
  const std::vector<ValueId> roots = ir::memory_owners(draft.plan);
  for (std::size_t begin = 0, end = 0; begin < steps.size(); begin = std::max(end, begin + 1)) {
    Stretch stretch(draft, roots);
    std::int64_t room = most_fresh_bytes;
    for (end = begin; end < steps.size(); ++end) {
      const std::optional<std::int64_t> bytes = fresh_bytes_if_movable(draft, steps[end]);
      if (!bytes || *bytes > room) break;
      room -= *bytes;
      stretch.add(end);
    }
    const auto has_batch = [&](const Wave& wave) { return wave.has_batch(draft.target); };
    if (std::ranges::any_of(stretch.waves(), has_batch)) arrange(draft, begin, stretch.waves());
  }
}

}  // namespace fxfarm::kernels
