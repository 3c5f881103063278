// The small side of a product of a few vectors and a matrix.
#pragma once

#include "kernels/cpu/routines/product.hpp"

namespace fxfarm::kernels::products {

/// A vector of the matrix takes about as long to arrive from memory as this many multiply-adds take.
inline constexpr int cost_of_a_load = 8;

/// The rows of one batch of a side with a consecutive depth, widened, in this thread's scratch memory.
class Vectors {
 public:
  Vectors(Builder& b, const Side& side);

  void turn_to(const Value& batch);
  Value at(const Value& row) const { return memory_ + row * pitch_; }

 private:
  Builder& b_;
  const Side& side_;
  Value pitch_;
  Value memory_;
  Value batch_;
};

}  // namespace fxfarm::kernels::products
