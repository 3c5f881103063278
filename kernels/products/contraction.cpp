#include "kernels/products/contraction.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/products/epilogue.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

using Dimensions = std::vector<Dimension>;
using ir::ProductForm;

/// What moving a vector costs, in multiply-adds of one.
constexpr double cost_of_a_copy = 4;
constexpr double cost_of_a_transposition = 8;
constexpr double cost_of_decoding = 2;
/// Dot products load a vector for each multiply-add, and end in a sum across lanes.
constexpr double cost_of_a_dot_step = 1.5;
constexpr double cost_of_a_dot_total = 12;
/// A packed copy doubles the memory of a weight, and delays the first call.
constexpr double least_gain_of_prepacking = 1.03;

/// A symbolic size may be small now and large in the next call, so it is never taken for less than this.
constexpr double least_symbolic_size = 64;
/// Below so many multiply-adds a matrix, starting on each matrix of a batch costs more than ATen's plain loop does.
constexpr double least_batched_work = 512;
/// Up to so many, the call of ATen costs more than the arithmetic, so a kernel wins on any processor.
constexpr double most_small_work = 32 << 10;
/// The depth is never cut among threads, so a few long sums are left to ATen.
constexpr double few_sums = 64;
constexpr double long_sum = 8 << 10;

/// The fewest ranges that give the same offsets. An axis of size 1 counts as consecutive.
ir::ProductAxis axis_of(const Dimensions& dimensions, int operand) {
  ir::ProductAxis axis;
  for (const auto& [extent, strides] : dimensions) {
    const ir::Expr stride = strides[operand].value_or(0);
    if (extent == 1) continue;
    if (!axis.empty() && axis.back().stride == extent * stride) {
      axis.back() = {axis.back().extent * extent, stride};
    } else {
      axis.push_back({extent, stride});
    }
  }
  return axis.empty() ? ir::ProductAxis{{1, 1}} : axis;
}

/// Removes and returns the last dimensions, as far as only `operand` has them.
Dimensions take_own(Dimensions& dimensions, int operand) {
  auto first = dimensions.end();
  while (first != dimensions.begin() && !std::prev(first)->strides[1 - operand]) --first;
  Dimensions own(first, dimensions.end());
  dimensions.erase(first, dimensions.end());
  return own;
}

bool is_too_deep(const ir::Factor& factor) {
  return std::max({factor.batch.size(), factor.outer.size(), factor.depth.size()}) > ir::most_ranges;
}

class Chooser {
 public:
  Chooser(const Contraction& contraction, const ir::Type& result, const Sizes& sizes, ir::Target target)
      : contraction_(contraction), sizes_(sizes), tiling_(tiling_for(target)) {
    for (const int dim : sizes.memory_order(result)) batch_.push_back(contraction.kept[dim]);
    right_ = batch_.empty() || batch_.back().strides[1] ? 1 : 0;
    columns_ = take_own(batch_, right_);
    rows_ = take_own(batch_, 1 - right_);
  }

  /// Null unless ATen may be quicker.
  const char* obstacle(ir::Target target) const {
    const double batches = count(batch_);
    const double sums = count(rows_) * count(columns_);
    const double depth = count(contraction_.summed);
    if (batches > 1 && sums * depth < least_batched_work) return "its many matrices are too small";
    if (batches * sums < few_sums && depth > long_sum) return "it has few results and a long sum";
    const bool is_small = batches * sums * depth <= most_small_work;
    return is_small || ir::info(target).large_products ? nullptr : "ATen's large products are quicker on this target";
  }

  std::optional<ir::Product> best(std::optional<int> prepacked) const {
    std::optional<ir::Product> best;
    double least = INFINITY;
    const auto differs_by_batch = [&](const Dimension& dimension) {
      return dimension.strides[right_].value_or(0) != 0;
    };
    const bool may_prepack =
        prepacked == right_ && std::ranges::all_of(batch_, differs_by_batch) && contraction_.offsets[right_] == 0;
    for (const ProductForm form :
         {ProductForm::depth, ProductForm::packed_columns, ProductForm::rows, ProductForm::columns}) {
      if (form == ProductForm::packed_columns && !may_prepack) continue;
      ir::Product product = arrange(form);
      const ir::Factor& packed = &lines_of(product) == &product.left ? product.rights[0] : product.left;
      const double current = packed.quantisation ? INFINITY : cost(product);
      if (current >= least) continue;
      least = current;
      best = std::move(product);
    }
    return best;
  }

 private:
  double count(const ir::Expr& size) const {
    const auto estimate = static_cast<double>(sizes_.estimate(size));
    return size.is_constant() ? estimate : std::max(estimate, least_symbolic_size);
  }
  double count(const ir::ProductAxis& axis) const { return count(size_of(axis)); }
  double count(const Dimensions& dimensions) const { return count(axis_of(dimensions, 0)); }

  /// The depth runs as it lies in the side that is packed at run time, or else in the side that is read in place.
  ir::Product arrange(ProductForm form) const {
    const int left = 1 - right_;
    int leading = form == ProductForm::columns ? right_ : left;
    Dimensions depth = contraction_.summed;
    // Packing joins pairs that lie apart, so those of the other side count.
    const auto has_neighbours = [&](const Dimension& dimension) { return dimension.strides[leading].value_or(0) == 1; };
    if (contraction_.multiplicand == ir::Multiplicand::bfloat16_pairs && std::ranges::none_of(depth, has_neighbours))
      leading = 1 - leading;
    std::ranges::stable_sort(depth, std::greater(), [&](const Dimension& dimension) {
      return std::abs(sizes_.estimate(dimension.strides[leading].value_or(0)));
    });
    const auto factor = [&](int operand, const Dimensions& outer) {
      return ir::Factor{operand,
                        contraction_.offsets[operand],
                        axis_of(batch_, operand),
                        axis_of(outer, operand),
                        axis_of(depth, operand),
                        contraction_.quantisations[operand]};
    };
    return {form, factor(left, rows_), {factor(right_, columns_)}, contraction_.multiplicand};
  }

  /// Whether the factor lies as `ir::Multiplicand` demands.
  bool has_whole_multiplicands(const ir::Factor& factor) const {
    const auto is_whole = [&](const ir::Expr& size) {
      return ir::mod(size, ir::elements_in(contraction_.multiplicand)) == 0;
    };
    const auto keeps_them = [&](const ir::StridedRange& range) { return range.extent == 1 || is_whole(range.stride); };
    const auto& [run, step] = factor.depth.back();
    if (!is_whole(run)) return false;
    if (step != 1) {
      return contraction_.multiplicand == ir::Multiplicand::bfloat16_pairs && is_consecutive(factor.outer) &&
             sizes_.at_most(2, step);
    }
    return std::ranges::all_of(factor.batch, keeps_them) && std::ranges::all_of(factor.outer, keeps_them) &&
           std::all_of(factor.depth.begin(), factor.depth.end() - 1, keeps_them);
  }

  bool suits_multiplicand(const ir::Product& product) const {
    if (product.multiplicand == ir::Multiplicand::floats || product.multiplicand == ir::Multiplicand::integer_pairs)
      return true;
    return product.form != ProductForm::depth && has_whole_multiplicands(product.left) &&
           has_whole_multiplicands(product.rights[0]);
  }

  /// In multiply-adds of vectors. It is infinite if the routines cannot compute the product in this form.
  double cost(const ir::Product& product) const {
    const ir::Factor &left = product.left, &right = product.rights[0];
    if (is_too_deep(left) || is_too_deep(right) || !suits_multiplicand(product)) return INFINITY;
    const double depth = count(left.depth);
    switch (product.form) {
      case ProductForm::depth:
        if (count(rows_) > most_dot_rows || !is_consecutive(left.depth) || !is_consecutive(right.depth))
          return INFINITY;
        return count(rows_) * count(columns_) *
               (vectors(depth) * (cost_of_a_dot_step + decoding_cost(right)) + cost_of_a_dot_total);
      case ProductForm::packed_columns: return depth * step_cost(left, right) * least_gain_of_prepacking;
      case ProductForm::columns: return depth * (step_cost(left, right) + packing_cost(right));
      default:
        return depth * (step_cost(right, left) + packing_cost(left)) +
               vectors(count(rows_)) * count(columns_) * cost_of_a_transposition;
    }
  }

  double vectors(double elements) const { return std::ceil(elements / tiling_.lanes); }

  /// For one step of depth.
  double step_cost(const ir::Factor& in_place, const ir::Factor& packed) const {
    const double lines = count(in_place.outer);
    const double least_lines = tiling_.tile_lines / 2.0;
    const double scattered = is_consecutive(in_place.depth) ? 0 : lines / tiling_.lanes * cost_of_a_transposition;
    return std::ceil(lines / least_lines) * least_lines * vectors(count(packed.outer)) + scattered +
           lines / tiling_.lanes * decoding_cost(in_place);
  }

  static double decoding_cost(const ir::Factor& factor) { return factor.quantisation ? cost_of_decoding : 0; }

  double packing_cost(const ir::Factor& factor) const {
    if (is_consecutive(factor.outer)) return vectors(count(factor.outer)) * cost_of_a_copy;
    if (factor.depth.back().stride != 1) return INFINITY;
    const double run = count(factor.depth.back().extent);
    return vectors(count(factor.outer)) * cost_of_a_transposition * vectors(run) * tiling_.lanes / run;
  }

  const Contraction& contraction_;
  const Sizes& sizes_;
  Tiling tiling_;
  /// The operand that has the result's innermost dimension.
  int right_ = 1;
  Dimensions batch_;
  Dimensions rows_;
  Dimensions columns_;
};

}  // namespace

Choice choose_product(const Contraction& contraction, const ir::Type& result, const Sizes& sizes, ir::Target target,
                      std::optional<int> prepacked) {
  const auto exists = [&](const Dimension& dimension) { return sizes.at_most(1, dimension.extent); };
  if (!ir::is_dense(result) || !std::ranges::all_of(contraction.kept, exists) ||
      !std::ranges::all_of(contraction.summed, exists)) {
    return {.reason = "its result has gaps, or a size may be zero"};
  }
  const Chooser chooser(contraction, result, sizes, target);
  if (const char* reason = chooser.obstacle(target)) return {.reason = reason};
  return {chooser.best(prepacked), "no routine takes its strides"};
}

}  // namespace fxfarm::kernels::products
