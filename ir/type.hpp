// What a value is: a tensor with a full layout, a number, nothing, or an object that only the client understands.
#pragma once

#include <span>
#include <string>

#include "ir/dtype.hpp"
#include "ir/expr.hpp"

namespace fxfarm::ir {

FXFARM_ENUM(TypeKind, tensor, number, none, object);

struct Type {
  TypeKind kind = TypeKind::tensor;
  /// For a number: int64, float64 or bool.
  DType dtype = DType::float32;
  Shape sizes;
  /// In elements. They are part of a graph's meaning: whoever computes a value must give it this layout, except in
  /// dimensions of size 1 and in empty tensors, where strides address nothing.
  Shape strides;
  /// A view's distance in elements (of its own dtype) from the first element of the input or fresh tensor that it
  /// views. Zero for all other values, whatever an input's storage offset is.
  Expr offset;
  /// A number's value. A symbol that first appears here or in `sizes` or `strides` is bound at run time.
  Expr value;
  /// Sparse, conjugated, negated or otherwise more than strided memory: only ATen may touch it.
  bool exotic = false;
  /// A tensor's device is that of the program's target, whichever index it has. This marks those that a program for a
  /// GPU keeps on the CPU.
  bool on_host = false;
  FXFARM_FIELDS(Type, kind, dtype, sizes, strides, offset, value, exotic, on_host);

  static Type contiguous(DType dtype, Shape sizes);
  static Type number(DType dtype, Expr value);
  static Type none() { return {.kind = TypeKind::none}; }

  bool is_tensor() const { return kind == TypeKind::tensor; }
  /// Whether its memory is out of reach of kernels and of the plan's views, so that the ops on it stay as they are.
  bool is_foreign() const { return exotic || on_host; }
  /// A number on the CPU, which a GPU's kernel can take as an argument.
  bool is_host_scalar() const { return on_host && !exotic && sizes.empty(); }
  /// Provably so.
  bool is_empty() const;
  int rank() const { return static_cast<int>(sizes.size()); }
  Expr numel() const { return product(sizes); }
  /// The elements from the first to the last, gaps included, if no size is zero.
  Expr span() const;
};

/// The dimensions from `first` to before `end`.
std::vector<int> dim_range(int first, int end);
Shape contiguous_strides(std::span<const Expr> sizes);
/// Gapless strides whose dimensions lie in `order`, outermost first.
Shape dense_strides(std::span<const Expr> sizes, std::span<const int> order);
/// The dimensions, outermost first, judged by strides at the symbols' sample values. Ties keep their order.
std::vector<int> stride_order(const Type& type, std::span<const std::int64_t> samples);
/// These three answer "provably so", and ignore dimensions of size 1.
bool is_contiguous(const Type& type);
bool is_dense(const Type& type);
bool same_layout(const Type& a, const Type& b);

std::string to_string(const Type& type);

}  // namespace fxfarm::ir
