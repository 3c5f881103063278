// What a traced function leaves behind, as forward results and the calling convention.
#pragma once

#include "frontend/tensor.hpp"
#include "ir/convention.hpp"

namespace fxfarm::frontend {

struct Results {
  ir::Convention convention;
  /// In the order that the convention gives.
  ArgList forward;
  /// For each tangent, the tensor whose gradient it is.
  Tensors differentiated;
};

/// `inputs` are the trace's first values, and `outputs` what the function returns.
Results describe_results(const Tensors& inputs, const ArgList& outputs);

}  // namespace fxfarm::frontend
