// Holds generated kernels against the reference interpreter, on every target.
#pragma once

#include <catch2/catch.hpp>
#include <vector>

#include "harness/reference.hpp"
#include "harness/runner.hpp"
#include "harness/sketch.hpp"
#include "ir/loops/kernel_abi.hpp"

namespace fxfarm::testing {

using ir::DType;
using ir::Expr;
using ir::Fn;
using ir::Number;
using ir::Prim;
using ir::Reducer;
using Targets = std::vector<ir::Target>;
using Scalars = std::vector<std::int64_t>;

inline const Expr i0 = Expr::loop(0), i1 = Expr::loop(1), i2 = Expr::loop(2), i3 = Expr::loop(3);
inline const Expr s0 = Expr::symbol(0), s1 = Expr::symbol(1);

inline const std::vector<DType> all_dtypes{DType::float32, DType::float64, DType::float16, DType::bfloat16,
                                           DType::bool_,   DType::uint8,   DType::int8,    DType::int16,
                                           DType::int32,   DType::int64};

/// The arguments of one call.
struct Call {
  std::vector<Array> buffers;
  Scalars scalars;
};

/// Every buffer filled with small whole numbers, whose sums are exact in any order. The first buffers are `given`.
Call random_call(const ir::Kernel& kernel, const Scalars& scalars = {}, const std::vector<Array>& given = {});

/// Checks the result and every buffer of each call. Returns the first call as the reference left it.
Call check_calls(const ir::Kernel& kernel, const std::vector<Call>& calls, Tolerance tolerance = {},
                 const Targets& targets = runnable_targets());
void check_kernel(const ir::Kernel& kernel, const std::vector<Scalars>& sizes = {{}}, Tolerance tolerance = {},
                  const Targets& targets = runnable_targets());
void check_fails(const ir::Kernel& kernel, const Call& call, ir::KernelFailure failure);

}  // namespace fxfarm::testing
