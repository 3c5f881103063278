#include "runtime/executor/batches.hpp"

#include <ATen/functorch/BatchedTensorImpl.h>
// The header above does not compile after this one.
#include <ATen/LegacyBatchedTensorImpl.h>
#include <ATen/ops/_add_batch_dim.h>
#include <ATen/ops/_remove_batch_dim.h>
#include <ATen/ops/stack.h>

#include <algorithm>

namespace fxfarm::runtime {
namespace {

using Function = std::function<Tensors(Tensors, const Sample&)>;

/// One level of `torch.vmap`, or of the older vmap that `torch.autograd` uses.
struct Level {
  bool is_older = false;
  std::int64_t number = 0;
  std::int64_t size = 0;

  auto operator<=>(const Level&) const = default;

  /// The tensor must have this level. It becomes the first dimension.
  at::Tensor unwrap(const at::Tensor& tensor) const {
    if (is_older) return at::_remove_batch_dim(tensor, number, size, 0);
    const auto* batched = at::functorch::unsafeGetBatchedImpl(tensor);
    return batched->value().movedim(batched->bdim(), 0);
  }
  at::Tensor wrap(const at::Tensor& tensor) const {
    return is_older ? at::_add_batch_dim(tensor, 0, number) : at::functorch::addBatchDim(tensor, 0, number);
  }
};

std::optional<Level> innermost_level(const at::Tensor& tensor) {
  if (!tensor.defined()) return std::nullopt;
  if (const auto* batched = at::maybeGetBatchedImpl(tensor)) {
    const at::BatchDim& last = batched->bdims().back();
    return Level{true, last.level(), batched->value().size(last.dim())};
  }
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) {
    return Level{false, batched->level(), batched->value().size(batched->bdim())};
  }
  return std::nullopt;
}

Tensors run_samples(const Tensors& tangents, const Function& function, Sample& sample) {
  std::optional<Level> level;
  for (const at::Tensor& tangent : tangents) level = std::max(level, innermost_level(tangent));
  if (!level) {
    // The older vmap forbids random ops, and a replay must draw what the forward pass drew.
    const c10::impl::ExcludeDispatchKeyGuard unbatched(c10::DispatchKey::VmapMode);
    return function(tangents, sample);
  }

  Tensors batches(tangents.size());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (innermost_level(tangents[i]) == level) batches[i] = level->unwrap(tangents[i]);
  }
  // An empty batch runs once on zeros, for the shapes of the results.
  std::vector<Tensors> columns;
  for (std::int64_t index = 0; index < std::max<std::int64_t>(level->size, 1); ++index) {
    Tensors row = tangents;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (batches[i].defined()) row[i] = level->size > 0 ? batches[i].select(0, index) : batches[i].sum(0);
    }
    sample.push_back(index);
    row = run_samples(row, function, sample);
    sample.pop_back();
    columns.resize(row.size());
    for (std::size_t i = 0; i < row.size(); ++i) columns[i].push_back(std::move(row[i]));
  }

  Tensors results;
  for (Tensors& column : columns) {
    results.push_back(column[0].defined() ? level->wrap(at::stack(column).narrow(0, 0, level->size)) : at::Tensor());
    column.clear();
  }
  return results;
}

}  // namespace

Tensors for_each_sample(const Tensors& tangents, const Function& function) {
  Sample sample;
  return run_samples(tangents, function, sample);
}

}  // namespace fxfarm::runtime
