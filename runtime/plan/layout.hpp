// Types with their symbols filled in.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/type.hpp"

namespace fxfarm::runtime {

using Extents = std::span<const std::int64_t>;

struct Layout {
  ir::DType dtype = ir::DType::float32;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  /// `ir::Type::offset`, in bytes.
  std::int64_t byte_offset = 0;
  /// From the first element to the end of the last; zero if there are none.
  std::int64_t bytes = 0;

  /// Whether a tensor of these sizes with `others` for strides has each element at the same place.
  bool has_strides(Extents others) const;
};

/// Throws an `invalid` error on a negative or overflowing size or stride.
Layout resolve(const ir::Type& type, Extents symbols);
/// The value of `Layout::bytes`.
std::int64_t bytes_spanned(Extents sizes, Extents strides, std::int64_t element_bytes);

/// The symbols of one call. Each takes its value where it first appears, and must agree wherever it appears again.
class Symbols {
 public:
  explicit Symbols(std::size_t count) : values_(count), bound_(count) {}

  Extents values() const { return values_; }
  /// Binds the symbol that `expr` stands for, if there is one and it is still free.
  void bind(const ir::Expr& expr, std::int64_t value);
  void bind(std::span<const ir::Expr> exprs, Extents values);

 private:
  std::vector<std::int64_t> values_;
  std::vector<char> bound_;
};

/// The leaf that an expression in a type binds: itself, or s in `s == 1`, as PyTorch writes an unknown truth value.
const ir::Expr* bindable_leaf(const ir::Expr& expr);

}  // namespace fxfarm::runtime
