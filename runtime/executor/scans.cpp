#include "runtime/executor/scans.hpp"

#include "ir/scans.hpp"

namespace fxfarm::runtime {
namespace {

Values values_in_list(const ir::Arg& list, Frame& frame) {
  Values values;
  for (const ir::Arg& arg : list.list()) values.push_back(frame.value(arg));
  return values;
}

c10::IValue uninitialised(ir::ValueId result, Frame& frame) {
  if (!frame.plan().types[result].is_tensor()) return {};
  return new_tensor(frame.layout(result), frame.device_of(result));
}

Values scan(const ir::Step& step, const RegionRunner& run_region, Frame& frame) {
  Values results = values_in_list(step.args[0], frame);
  const Values sliced = values_in_list(step.args[1], frame);
  const Values further = values_in_list(step.args[2], frame);
  const auto carried = std::ssize(results);
  for (const ir::ValueId stack : std::span(step.results).subspan(carried))
    results.push_back(uninitialised(stack, frame));

  const std::int64_t length = sliced[0].toTensor().size(0);
  for (std::int64_t turn = 0; turn < length; ++turn) {
    Values inputs(std::move_iterator(results.begin()), std::move_iterator(results.begin() + carried));
    for (const c10::IValue& whole : sliced) inputs.emplace_back(whole.toTensor().select(0, turn));
    inputs.insert(inputs.end(), further.begin(), further.end());
    Values outputs = run_region(std::move(inputs));
    std::move(outputs.begin(), outputs.begin() + carried, results.begin());
    for (auto k = carried; k < std::ssize(results); ++k) {
      if (results[k].isTensor()) results[k].toTensor().select(0, turn).copy_(outputs[k].toTensor());
    }
  }
  if (length == 0) {  // The results must be fresh all the same.
    for (c10::IValue& start : std::span(results).first(carried)) start = start.toTensor().clone();
  }
  return results;
}

/// Brent and Kung's scan, which combines what eager combines, and so rounds alike.
Values associative_scan(const ir::Step& step, const RegionRunner& run_region, Frame& frame) {
  const Values sliced = values_in_list(step.args[0], frame);
  const Values further = values_in_list(step.args[1], frame);
  Values results;
  for (const c10::IValue& whole : sliced) results.emplace_back(whole.toTensor().clone(at::MemoryFormat::Contiguous));
  const std::int64_t length = sliced[0].toTensor().size(0);

  // From `first` on, every other slice at this distance takes in the one before it.
  const auto combine = [&](std::int64_t first, std::int64_t distance) {
    if (first >= length) return;
    const auto slices = [&](const c10::IValue& whole, std::int64_t back) {
      return whole.toTensor().slice(0, first - back, length - back, 2 * distance);
    };
    Values inputs;
    for (const std::int64_t back : {distance, std::int64_t{0}}) {
      for (const c10::IValue& whole : results) inputs.emplace_back(slices(whole, back));
    }
    inputs.insert(inputs.end(), further.begin(), further.end());
    const Values outputs = run_region(std::move(inputs));
    for (std::size_t k = 0; k < results.size(); ++k) slices(results[k], 0).copy_(outputs[k].toTensor());
  };
  std::int64_t distance = 1;
  for (; 2 * distance <= length; distance *= 2) combine(2 * distance - 1, distance);
  for (; distance > 0; distance /= 2) combine(3 * distance - 1, distance);
  return results;
}

}  // namespace

void run_scan(const ir::Step& step, const RegionRunner& run_region, Frame& frame) {
  Values results = (step.op == ir::scan_op ? scan : associative_scan)(step, run_region, frame);
  frame.accept(step.results, results, Misfit::reject, "the results of a scan");
}

}  // namespace fxfarm::runtime
