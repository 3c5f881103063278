#include "kernels/plan/passes.hpp"

#include <algorithm>
#include <list>

#include "ir/plan/owners.hpp"
#include "kernels/lowering/write_ops.hpp"
#include "kernels/products/binding.hpp"
#include "kernels/products/epilogue.hpp"

namespace fxfarm::kernels {
namespace {

using namespace products;

using Steps = std::list<ir::Step>;

/// A product is put off past at most so many steps that do work, since its operands stay alive meanwhile.
constexpr int most_steps_passed = 12;
/// Each has an epilogue to compile.
constexpr std::size_t most_right_factors = 4;

class Merger {
 public:
  explicit Merger(Draft& draft)
      : draft_(draft),
        roots_(ir::memory_owners(draft.plan)),
        steps_(std::move_iterator(draft.plan.steps.begin()), std::move_iterator(draft.plan.steps.end())),
        readers_(roots_.size()) {
    for (const ir::Step& step : steps_) {
      if (step.kind == StepKind::view) continue;
      for (const ValueId operand : operands_of(step)) readers_[roots_[operand]] += defines(step, operand) ? 0 : 1;
    }
    for (const ValueId output : ir::values_in(draft.plan.outputs)) ++readers_[roots_[output]];
  }

  void run() {
    each_pair([&](Steps::iterator first, Steps::iterator second) { return absorb_reader(first, second); });
    each_pair([&](Steps::iterator first, Steps::iterator second) { return share_packing(first, second); });
    draft_.plan.steps.assign(std::move_iterator(steps_.begin()), std::move_iterator(steps_.end()));
  }

 private:
  static bool defines(const ir::Step& step, ValueId value) { return std::ranges::count(step.results, value) > 0; }
  DraftKernel& drafted(const ir::Step& step) { return draft_.kernels[step.kernel]; }
  bool is_fusible(const ir::Step& step) { return step.kind == StepKind::kernel && drafted(step).fusible; }

  /// Offers each kernel to the products before it, the nearest first, until `join` takes one.
  void each_pair(const std::function<bool(Steps::iterator first, Steps::iterator second)>& join) {
    for (auto second = steps_.begin(); second != steps_.end(); ++second) {
      if (!is_fusible(*second)) continue;
      int passed = 0;
      for (auto first = second; first != steps_.begin() && passed <= most_steps_passed;) {
        if ((--first)->kind != StepKind::view) ++passed;
        if (!is_fusible(*first) || !drafted(*first).kernel.product) continue;
        if (drafted(*first).kernel.parallel == drafted(*second).kernel.parallel && join(first, second)) break;
      }
    }
  }

  bool touches(const ir::Step& step, ValueId value) const {
    return std::ranges::any_of(operands_of(step), [&](ValueId operand) { return roots_[operand] == roots_[value]; });
  }

  /// What a step may write to, beside its fresh results.
  std::vector<ValueId> overwritten_by(const ir::Step& step) {
    if (step.kind != StepKind::kernel)
      return step.view || !step.regions.empty() || step.op == write_op ? operands_of(step) : std::vector<ValueId>();
    std::vector<ValueId> values;
    for (std::size_t k = 0; k < step.operands.size(); ++k) {
      if (drafted(step).kernel.buffers[k].written && !defines(step, step.operands[k]))
        values.push_back(step.operands[k]);
    }
    return values;
  }

  bool conflict(const ir::Step& a, const ir::Step& b) {
    return std::ranges::any_of(overwritten_by(a), [&](ValueId value) { return touches(b, value); }) ||
           std::ranges::any_of(overwritten_by(b), [&](ValueId value) { return touches(a, value); });
  }

  bool needs(const ir::Step& step, const ir::Step& earlier) const {
    return std::ranges::any_of(earlier.results, [&](ValueId result) { return touches(step, result); });
  }

  /// Whether `first` may run at the place of `second`, and together with it.
  bool can_wait(Steps::iterator first, Steps::iterator second) {
    return !conflict(*first, *second) && std::none_of(std::next(first), second, [&](const ir::Step& step) {
      return step.kind != StepKind::view && (needs(step, *first) || conflict(step, *first));
    });
  }

  /// `kernel` takes the place of both steps. Views of the first one's results follow it, unless those are gone.
  void replace(Steps::iterator first, Steps::iterator second, ir::Kernel kernel, bool keeps_results, std::string name) {
    const auto after = std::next(second);
    for (auto next = std::next(first); next != second;) {
      const auto step = next++;
      if (!needs(*step, *first)) continue;
      keeps_results ? steps_.splice(after, steps_, step) : void(steps_.erase(step));
    }
    if (keeps_results) second->results.insert(second->results.end(), first->results.begin(), first->results.end());
    DraftKernel& joined = drafted(*second);
    joined.kernel = bind_to_step(std::move(kernel), *second, draft_.plan.types);
    joined.name = std::move(name);
    std::ranges::copy(drafted(*first).sources, std::back_inserter(joined.sources));
    steps_.erase(first);
  }

  bool absorb_reader(Steps::iterator first, Steps::iterator second) {
    const ir::Kernel& bound_reader = drafted(*second).kernel;
    if (bound_reader.product || bound_reader.attention || bound_reader.nests.size() != 1 || !needs(*second, *first))
      return false;
    if (!plain_result(drafted(*first).kernel.nests[0]) || !can_wait(first, second)) return false;
    const ValueId sums = first->results.at(0);
    const auto is_sums = [&](ValueId operand) { return roots_[operand] == sums; };
    const ValueId read = *std::ranges::find_if(second->operands, is_sums);
    const ir::Type& type = draft_.plan.types[read];
    if (std::ranges::count_if(second->operands, is_sums) != 1 || type.offset != 0 ||
        type.dtype != draft_.plan.types[sums].dtype) {
      return false;
    }
    ir::Step renamed = *second;
    std::ranges::replace(renamed.operands, read, sums);
    ir::Kernel kernel = unbind_from_step(drafted(*first).kernel, *first);
    const bool keep = readers_[sums] > 1;
    std::optional<ir::Nest> epilogue = absorb(kernel.nests[0], unbind_from_step(bound_reader, renamed).nests[0], keep);
    if (!epilogue) return false;
    kernel.nests[0] = std::move(*epilogue);
    replace(first, second, std::move(kernel), keep, drafted(*first).name + "_" + drafted(*second).name);
    return true;
  }

  bool same_memory(ir::Factor a, const ir::Factor& b) const {
    const ir::Type &first = draft_.plan.types[a.buffer], &second = draft_.plan.types[b.buffer];
    const bool same_start =
        roots_[a.buffer] == roots_[b.buffer] && first.offset == second.offset && first.dtype == second.dtype;
    a.buffer = b.buffer;
    return same_start && a == b;
  }

  bool share_packing(Steps::iterator first, Steps::iterator second) {
    const std::optional<ir::Product>&earlier = drafted(*first).kernel.product, &later = drafted(*second).kernel.product;
    if (!later || later->form != earlier->form || earlier->rights.size() >= most_right_factors) return false;
    if (sums_of(drafted(*first).kernel.nests[0]) != sums_of(drafted(*second).kernel.nests[0])) return false;
    if (later->multiplicand != earlier->multiplicand) return false;
    if (later->form != ir::ProductForm::rows && later->form != ir::ProductForm::depth) return false;
    if (!touches(*first, second->operands[later->left.buffer]) || needs(*second, *first) || !can_wait(first, second)) {
      return false;
    }
    ir::Kernel kernel = unbind_from_step(drafted(*first).kernel, *first);
    const ir::Kernel other = unbind_from_step(drafted(*second).kernel, *second);
    const ir::Factor& right = other.product->rights[0];
    if (!same_memory(kernel.product->left, other.product->left) || kernel.product->rights[0].depth != right.depth)
      return false;
    kernel.product->rights.push_back(right);
    kernel.nests.push_back(other.nests[0]);
    replace(first, second, std::move(kernel), true, drafted(*first).name + "_" + drafted(*second).name);
    return true;
  }

  Draft& draft_;
  /// By value, the tensor whose memory it is in. It is found before the steps leave the plan.
  std::vector<ValueId> roots_;
  Steps steps_;
  /// For each root, how often steps and outputs name it.
  std::vector<int> readers_;
};

}  // namespace

void merge_products(Draft& draft) {
  const auto is_product = [](const DraftKernel& drafted) { return drafted.kernel.product.has_value(); };
  if (std::ranges::any_of(draft.kernels, is_product)) Merger(draft).run();
}

}  // namespace fxfarm::kernels
