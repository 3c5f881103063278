// A short way to write kernels by hand.
#pragma once

#include <optional>
#include <vector>

#include "ir/loops/kernel.hpp"

namespace fxfarm::testing {

/// Each function adds an instruction to the last nest, and returns its number.
class Sketch {
 public:
  using Mask = std::optional<std::int32_t>;

  explicit Sketch(const ir::Shape& parallel, const ir::Shape& reduction = {}, int scalars = 0);
  void start_nest(const ir::Shape& parallel, const ir::Shape& reduction = {});

  int value(ir::DType dtype, const ir::Expr& expr);
  int real(double value, ir::DType dtype = ir::DType::float32) { return this->value(dtype, ir::Expr::real(value)); }
  /// From a new buffer, or to one.
  int input(ir::DType dtype, const ir::Expr& elements, const ir::Expr& index, Mask mask = {});
  int output(int value, const ir::Expr& elements, const ir::Expr& index, Mask mask = {});
  int load(int buffer, const ir::Expr& index, Mask mask = {});
  int store(int buffer, int value, const ir::Expr& index, Mask mask = {});
  int apply(ir::Prim prim, const std::vector<std::int32_t>& operands, Mask mask = {});
  int cast(int value, ir::DType dtype);
  int reduce(ir::Reducer reducer, int value, const ir::Expr& position = 0, Mask mask = {});
  /// Returns the checked value as an index.
  ir::Expr check(int value, const ir::Expr& bound, Mask mask = {});

  ir::Kernel kernel;

 private:
  int add(ir::Instr instr);
  ir::DType dtype_of(int value) const { return kernel.nests.back().body.at(value).dtype; }
};

/// The kernel as text, for the message of a failed test.
std::string describe(const ir::Kernel& kernel);

/// Softmax of `x` over the reduction loops.
int softmax(Sketch& sketch, int x);
/// `x` with mean 0 and variance 1 over the reduction loops, which have `count` points.
int normalise(Sketch& sketch, int x, const ir::Expr& count);

}  // namespace fxfarm::testing
