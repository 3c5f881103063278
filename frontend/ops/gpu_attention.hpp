// The fused kernels of attention on a GPU. Eager chooses one by the GPU and by its own release, so the client names it.
#pragma once

#include <optional>
#include <string>

#include "frontend/tensor.hpp"

namespace fxfarm::frontend {

struct Attention {
  Tensor query, key, value;
  /// It is added to the scores.
  Tensor mask;
  double dropout = 0;
  bool causal = false;
  std::optional<double> scale;
};

/// Batch, head, position… with positions outside heads in memory.
Type heads_inside(DType dtype, const Shape& sizes);

/// `kernel` is the name of a `torch.nn.attention.SDPBackend`, other than `MATH`.
Tensor gpu_attention(const Attention& attention, const std::string& kernel);

}  // namespace fxfarm::frontend
