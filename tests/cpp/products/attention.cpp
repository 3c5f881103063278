// Attention and its backward against the textbook formulas in double precision.
#include <catch2/catch.hpp>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "harness/runner.hpp"

namespace fxfarm::testing {
namespace {

using enum ir::AttentionRole;
using Role = ir::AttentionRole;

constexpr int batches = 2;
constexpr double scale = 0.3;

struct Case {
  int key_heads, group, queries, keys, features;
  bool causal, masked;
  /// Of keys and values, where queries are taken one at a time.
  ir::DType stored = ir::DType::float32;
};

/// Laid out as [batch, position, head, feature], as models have them.
struct Tensor {
  int heads = 0, positions = 0, features = 0;
  std::vector<double> elements = std::vector<double>(static_cast<std::size_t>(batches) * heads * positions * features);

  double* row(int batch, int head, int position) {
    return &elements[static_cast<std::size_t>((batch * positions + position) * heads + head) * features];
  }
  ir::Shape strides() const { return {positions * heads * features, heads == 1 ? 0 : features, heads * features, 1}; }
  Array array(ir::DType dtype = ir::DType::float32) const {
    return Array::of(dtype, {elements.begin(), elements.end()});
  }
};

class Problem {
 public:
  explicit Problem(const Case& sizes) : sizes_(sizes) {
    const int heads = sizes.key_heads * sizes.group;
    for (const Role role : {query, result, result_gradient, query_gradient})
      tensors_[role] = {heads, sizes.queries, sizes.features};
    for (const Role role : {key, value, key_gradient, value_gradient})
      tensors_[role] = {sizes.key_heads, sizes.keys, sizes.features};
    tensors_[log_sum] = {heads, sizes.queries, 1};
    tensors_[mask] = {1, sizes.queries, sizes.keys};
    std::minstd_rand random(sizes.keys);
    for (const Role role : {query, key, value, result_gradient}) {
      for (double& element : tensors_[role].elements) element = static_cast<double>(random() % 255) / 64 - 2;
    }
    if (sizes.masked) {
      for (double& element : tensors_[mask].elements)
        element = random() % 3 == 0 ? -INFINITY : static_cast<double>(random() % 4);
      std::fill_n(tensors_[mask].row(1, 0, 0), sizes.keys, -INFINITY);
      // As in a cache that is not full.
      for (int row = 0; row < sizes.queries; ++row)
        std::fill_n(tensors_[mask].row(0, 0, row) + sizes.keys / 2, sizes.keys - sizes.keys / 2, -INFINITY);
    }
    for (int row = 0; row < batches * heads * sizes.queries; ++row) {
      solve(row / sizes.queries / heads, row / sizes.queries % heads, row % sizes.queries);
    }
  }

  void check(std::vector<Role> read, const std::vector<Role>& written) {
    if (sizes_.masked) read.push_back(mask);
    ir::Kernel kernel{.attention =
                          ir::Attention{batches, sizes_.key_heads * sizes_.group, sizes_.key_heads, sizes_.queries,
                                        sizes_.keys, sizes_.features, ir::Expr::real(scale), sizes_.causal}};
    std::vector<Array> start;
    for (const bool writes : {true, false}) {
      for (const Role role : writes ? written : read) {
        const Tensor& tensor = tensors_[role];
        kernel.attention->operands.push_back({role, static_cast<std::int32_t>(start.size()), 0, tensor.strides()});
        const bool is_narrow = (role == key || role == value) && written.size() == 1;
        const ir::DType dtype = is_narrow ? sizes_.stored : ir::DType::float32;
        kernel.buffers.push_back({dtype, writes, std::ssize(tensor.elements)});
        start.push_back(writes ? Array(dtype, std::ssize(tensor.elements)) : tensor.array(dtype));
      }
    }
    for (const ir::Target target : runnable_cpus()) {
      std::vector<Array> buffers = start;
      REQUIRE(Runner(kernel, target).run(buffers) == 0);
      for (std::size_t k = 0; k < written.size(); ++k) {
        CAPTURE(ir::name_of(target), ir::name_of(written[k]));
        const std::string fault =
            difference(buffers[k], tensors_[written[k]].array(), {.relative = 1e-5, .absolute = 5e-5});
        CAPTURE(fault);
        CHECK(fault.empty());
      }
    }
  }

 private:
  double dot(const double* x, const double* y) const { return std::inner_product(x, x + sizes_.features, y, 0.0); }
  void add(double* total, double factor, const double* row) const {
    for (int feature = 0; feature < sizes_.features; ++feature) total[feature] += factor * row[feature];
  }

  void solve(int batch, int head, int position) {
    const auto mine = [&](Role role) { return tensors_[role].row(batch, head, position); };
    const auto theirs = [&](Role role, int at) { return tensors_[role].row(batch, head / sizes_.group, at); };
    std::vector<double> weights;
    for (int at = 0; at < sizes_.keys && (!sizes_.causal || at <= position); ++at) {
      weights.push_back(
          std::exp(scale * dot(mine(query), theirs(key, at)) + tensors_[mask].row(batch, 0, position)[at]));
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    if (sum == 0) return;
    *mine(log_sum) = std::log(sum);
    for (int at = 0; at < std::ssize(weights); ++at) add(mine(result), weights[at] / sum, theirs(value, at));
    const double* gradient = mine(result_gradient);
    const double mean = dot(gradient, mine(result));
    for (int at = 0; at < std::ssize(weights); ++at) {
      const double slope = scale * weights[at] / sum * (dot(gradient, theirs(value, at)) - mean);
      add(mine(query_gradient), slope, theirs(key, at));
      add(theirs(key_gradient, at), slope, mine(query));
      add(theirs(value_gradient, at), weights[at] / sum, gradient);
    }
  }

  Case sizes_;
  std::map<Role, Tensor> tensors_;
};

TEST_CASE("attention and its backward follow their formulas") {
  const Case sizes = GENERATE(
      Case{1, 1, 1, 1, 1, false, false}, Case{2, 1, 37, 37, 17, true, false}, Case{2, 3, 1, 150, 24, false, true},
      Case{1, 2, 21, 9, 8, true, true}, Case{1, 1, 161, 161, 5, true, false}, Case{1, 1, 19, 300, 3, false, true},
      Case{1, 2, 5, 11, 170, false, false}, Case{3, 3, 1, 301, 64, false, true, ir::DType::bfloat16},
      Case{1, 2, 3, 7, 43, true, true, ir::DType::float16}, Case{2, 1, 4, 70, 5, false, false});
  CAPTURE(sizes.key_heads, sizes.group, sizes.queries, sizes.keys, sizes.features);
  Problem problem(sizes);
  problem.check({query, key, value}, {result});
  problem.check({query, key, value}, {result, log_sum});
  problem.check({query, key, value, result, log_sum, result_gradient}, {query_gradient, key_gradient, value_gradient});
}

}  // namespace
}  // namespace fxfarm::testing
