// The contents of a kernel's buffer, and numbers of any dtype.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/dtype.hpp"
#include "ir/expr.hpp"

namespace fxfarm::testing {

/// The value of `dtype` that eager's conversion of `number` gives: a double for floating types, else an integer.
ir::Number converted(ir::Number number, ir::DType dtype);
double as_real(ir::Number number);

class Array {
 public:
  /// Of zeros.
  Array(ir::DType dtype, std::int64_t size);
  static Array of(ir::DType dtype, const std::vector<ir::Number>& numbers);

  ir::DType dtype() const { return dtype_; }
  std::int64_t size() const;
  ir::Number get(std::int64_t index) const;
  double real(std::int64_t index) const { return as_real(get(index)); }
  void set(std::int64_t index, ir::Number number);

  std::string bytes;

 private:
  ir::DType dtype_;
};

/// How far a floating result may be from the right one. With neither, even the sign of a zero must agree.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// The first difference, in words, or nothing. Any NaN equals any other.
std::string difference(const Array& actual, const Array& expected, Tolerance tolerance = {});

}  // namespace fxfarm::testing
