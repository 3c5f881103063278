// Questions about symbolic sizes. An answer that cannot be proved comes from the samples, and leaves a guard.
#pragma once

#include <set>
#include <vector>

#include "ir/program.hpp"

namespace fxfarm::frontend {

class Sizes {
 public:
  explicit Sizes(const ir::Program& program);

  bool equal(const ir::Expr& a, const ir::Expr& b);
  bool at_most(const ir::Expr& a, const ir::Expr& b);
  /// For choices that are right either way, such as the order of a result's dimensions in memory. It leaves no guard.
  std::int64_t sample(const ir::Expr& expr) const;
  /// Dynamo's guards, then those added here.
  const std::vector<ir::Expr>& guards() const { return guards_; }

 private:
  bool never_negative(const ir::Expr& expr) const;
  void assume(ir::Expr condition);

  const std::vector<ir::Symbol>& symbols_;
  std::vector<std::int64_t> samples_;
  std::vector<ir::Expr> guards_;
  std::set<ir::Expr> assumed_;
};

}  // namespace fxfarm::frontend
