// Lets a kernel take over the work of an earlier one, where no step between them can tell.
#pragma once

#include <list>

#include "kernels/plan/draft.hpp"

namespace fxfarm::kernels {

/// It holds the draft's steps until `finish`.
class Joiner {
 public:
  using Steps = std::list<ir::Step>;
  using Place = Steps::iterator;

  explicit Joiner(Draft& draft);
  void finish();

  Steps& steps() { return steps_; }
  DraftKernel& drafted(const ir::Step& step) { return draft_.kernels[step.kernel]; }
  bool is_fusible(const ir::Step& step) { return step.kind == StepKind::kernel && drafted(step).fusible; }
  /// The tensor whose memory a value is in.
  ValueId root(ValueId value) const { return roots_[value]; }
  /// How often steps and outputs named that tensor at the start.
  int readers(ValueId value) const { return readers_[root(value)]; }

  bool touches(const ir::Step& step, ValueId value) const;
  bool needs(const ir::Step& step, const ir::Step& earlier) const;
  /// Offers the nearest kernels before `second` to `join`, one by one, until it takes one. Gives whether it did.
  bool offer_earlier(Place second, const std::function<bool(Place first)>& join);
  /// Whether `first` may run at the place of `second`, and together with it.
  bool can_wait(Place first, Place second);
  /// `kernel`, which is unbound, takes the place of both steps. Views of the first one's results follow it, unless
  /// those are gone.
  void replace(Place first, Place second, ir::Kernel kernel, bool keeps_results);

 private:
  /// What a step may write to, beside its fresh results.
  std::vector<ValueId> overwritten_by(const ir::Step& step);
  bool conflict(const ir::Step& a, const ir::Step& b);

  Draft& draft_;
  /// It is found before the steps leave the plan.
  std::vector<ValueId> roots_;
  Steps steps_;
  std::vector<int> readers_;
};

}  // namespace fxfarm::kernels
