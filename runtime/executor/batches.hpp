// Gradients that vmap has batched, as with `is_grads_batched`.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace fxfarm::runtime {

using Tensors = std::vector<at::Tensor>;
/// An index into each level of vmap, innermost first.
using Sample = std::vector<std::int64_t>;

/// Calls `function` on each sample of the tangents, and batches its results. Autograd follows both steps.
Tensors for_each_sample(const Tensors& tangents, const std::function<Tensors(Tensors, const Sample&)>& function);

}  // namespace fxfarm::runtime
