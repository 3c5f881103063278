// What is known about symbolic sizes: facts, on which results may rest, and estimates, which only guide choices.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/lowering/vocabulary.hpp"

namespace fxfarm::kernels {

class Sizes {
 public:
  explicit Sizes(std::vector<ir::Symbol> symbols);

  /// Whether `a <= b` for all values of the symbols. False means "not proved".
  bool at_most(const ir::Expr& a, const ir::Expr& b) const;
  /// Whether a symbol in it is bound only once some node has run.
  bool data_dependent(const ir::Expr& expr) const;
  bool data_dependent(const ir::Type& type) const;

  std::int64_t estimate(const ir::Expr& expr) const;
  std::int64_t elements(const ir::Type& type) const;
  std::int64_t bytes(const ir::Type& type) const { return elements(type) * ir::byte_size(type.dtype); }
  /// The dimensions whose size is not 1, by falling stride.
  std::vector<int> memory_order(const ir::Type& type) const;
  /// Gapless strides for `shape`, with its dimensions in the order that those of `model` have.
  ir::Shape dense_like(const ir::Shape& shape, const ir::Type& model) const;

 private:
  std::vector<ir::Symbol> symbols_;
  /// A likely value for each symbol.
  std::vector<std::int64_t> samples_;
};

/// `a / b`, if the polynomial `b` divides the polynomial `a`.
std::optional<ir::Expr> divide(const ir::Expr& a, const ir::Expr& b);

}  // namespace fxfarm::kernels
