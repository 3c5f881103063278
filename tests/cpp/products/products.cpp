// Products against plain loops. The elements are small integers, so every order of summing gives the same bits.
#include <catch2/catch.hpp>
#include <map>
#include <random>

#include "harness/runner.hpp"
#include "kernels/products/epilogue.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::testing {
namespace {

using ir::DType;
using ir::Expr;
using ir::ProductAxis;
using ir::ProductForm;
using kernels::products::size_of;
using Offsets = std::vector<std::int64_t>;

Offsets offsets_of(const ProductAxis& axis) {
  Offsets offsets{0};
  for (const auto& [extent, stride] : axis) {
    Offsets finer;
    for (const std::int64_t outer : offsets) {
      for (std::int64_t i = 0; i < extent.value(); ++i) finer.push_back(outer + i * stride.value());
    }
    offsets = finer;
  }
  return offsets;
}

/// A factor with constant sizes, in a buffer that ends with its last element.
struct Matrix {
  explicit Matrix(const ir::Factor& factor)
      : batch(offsets_of(factor.batch)), outer(offsets_of(factor.outer)), depth(offsets_of(factor.depth)) {
    for (std::int64_t& offset : batch) offset += factor.offset.value();
    elements.resize(std::ranges::max(batch) + std::ranges::max(outer) + std::ranges::max(depth) + 1);
    std::minstd_rand random(elements.size());
    for (float& element : elements) element = static_cast<float>(random() % 7) - 3;
  }

  Offsets batch, outer, depth;
  std::vector<float> elements;
};

Array array_of(const std::vector<float>& elements) {
  Array array(DType::float32, std::ssize(elements));
  array.bytes.assign(reinterpret_cast<const char*>(elements.data()), array.bytes.size());
  return array;
}

std::vector<float> multiply(const Matrix& left, const Matrix& right) {
  std::vector<float> sums;
  const std::size_t depth = left.depth.size();
  const std::int64_t *left_depth = left.depth.data(), *right_depth = right.depth.data();
  for (std::size_t batch = 0; batch < left.batch.size(); ++batch) {
    for (const std::int64_t row : left.outer) {
      for (const std::int64_t column : right.outer) {
        const float* x = &left.elements[left.batch[batch] + row];
        const float* y = &right.elements[right.batch[batch] + column];
        float sum = 0;
        for (std::size_t k = 0; k < depth; ++k) sum += x[left_depth[k]] * y[right_depth[k]];
        sums.push_back(sum);
      }
    }
  }
  return sums;
}

std::vector<float> panels_of(const Matrix& right, int width) {
  std::vector<float> panels;
  for (std::size_t first = 0; first < right.outer.size(); first += width) {
    for (const std::int64_t k : right.depth) {
      for (std::size_t column = first; column < first + width; ++column) {
        panels.push_back(column < right.outer.size() ? right.elements[right.outer[column] + k] : 0);
      }
    }
  }
  return panels;
}

/// The kernel that takes all sizes of `product` as `scalars`. Its buffers are the left factor, then each right one and
/// its sums.
ir::Kernel kernel_for(ir::Product product, std::vector<std::int64_t>& scalars) {
  const auto scalar = [&](const Expr& size) {
    scalars.push_back(size.value());
    return Expr::symbol(std::ssize(scalars) - 1);
  };
  ir::Kernel kernel;
  const auto add_factor = [&](ir::Factor& factor) {
    factor.buffer = static_cast<std::int32_t>(kernel.buffers.size());
    kernel.buffers.push_back({DType::float32, false, INT32_MAX});
    factor.offset = scalar(factor.offset);
    for (ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
      axis->insert(axis->begin(), ir::most_ranges - axis->size(), {1, 0});
      for (ir::StridedRange& range : *axis) range = {scalar(range.extent), scalar(range.stride)};
    }
  };
  add_factor(product.left);
  for (ir::Factor& right : product.rights) {
    add_factor(right);
    const ir::Shape extents{size_of(right.batch), size_of(product.left.outer), size_of(right.outer)};
    kernel.nests.push_back(kernels::products::plain_epilogue(extents, right.buffer + 1, DType::float32));
    kernel.buffers.push_back({DType::float32, true, ir::product(extents)});
  }
  kernel.product = product;
  kernel.scalars = static_cast<std::int32_t>(scalars.size());
  return kernel;
}

void check(const ir::Product& product) {
  static std::map<std::tuple<ProductForm, std::size_t, ir::Target>, Runner> runners;
  std::vector<std::int64_t> scalars;
  const ir::Kernel kernel = kernel_for(product, scalars);
  const Matrix left(product.left);
  const std::vector<Matrix> rights(product.rights.begin(), product.rights.end());
  std::vector<Array> expected;
  for (const Matrix& right : rights) expected.push_back(array_of(multiply(left, right)));
  for (const ir::Target target : runnable_targets()) {
    CAPTURE(ir::name_of(target), ir::name_of(product.form));
    const int width = kernels::products::tiling_for(target).panel_width();
    std::vector<Array> buffers{array_of(left.elements)};
    for (std::size_t k = 0; k < rights.size(); ++k) {
      buffers.push_back(
          array_of(product.form == ProductForm::packed_columns ? panels_of(rights[k], width) : rights[k].elements));
      buffers.emplace_back(DType::float32, expected[k].size());
    }
    const Runner& runner = runners.try_emplace({product.form, rights.size(), target}, kernel, target).first->second;
    REQUIRE(runner.run(buffers, scalars) == 0);
    for (std::size_t k = 0; k < rights.size(); ++k) {
      CHECK(difference(buffers[2 * k + 2], expected[k], {.absolute = 0.5}).empty());
    }
  }
}

enum Major : std::uint8_t { by_outer, by_depth };

/// With a gap after each line, so that no stride equals an extent.
ir::Factor matrix(int outer, int depth, Major major, int batches = 1) {
  const int pitch = (major == by_outer ? depth : outer) + 3;
  return {.batch = {{batches, pitch * (major == by_outer ? outer : depth)}},
          .outer = {{outer, major == by_outer ? pitch : 1}},
          .depth = {{depth, major == by_outer ? 1 : pitch}}};
}

struct Size {
  int rows, columns, depth;
};

TEST_CASE("every form computes every transposition and tail") {
  const auto [rows, columns, depth] =
      GENERATE(Size{1, 1, 1}, Size{1, 70, 33}, Size{3, 17, 1}, Size{5, 16, 16}, Size{13, 33, 7}, Size{4, 29, 38},
               Size{15, 11, 6}, Size{37, 1, 50}, Size{49, 83, 41});
  CAPTURE(rows, columns, depth);
  for (const Major left : {by_outer, by_depth}) {
    for (const Major right : {by_outer, by_depth}) {
      for (const ProductForm form : {ProductForm::columns, ProductForm::rows}) {
        check({form, matrix(rows, depth, left), {matrix(columns, depth, right)}});
      }
    }
    check({ProductForm::packed_columns, matrix(rows, depth, left), {matrix(columns, depth, by_outer)}});
  }
  check({ProductForm::depth, matrix(rows, depth, by_outer), {matrix(columns, depth, by_outer)}});
}

TEST_CASE("products larger than a block keep their partial sums") {
  const auto [rows, columns, depth] =
      GENERATE(Size{9, 75, 1100}, Size{70, 20, 1030}, Size{2, 1100, 70}, Size{150, 140, 20}, Size{530, 9, 270});
  CAPTURE(rows, columns, depth);
  check({ProductForm::columns, matrix(rows, depth, by_outer), {matrix(columns, depth, by_depth)}});
  check({ProductForm::columns, matrix(rows, depth, by_depth), {matrix(columns, depth, by_outer)}});
  check({ProductForm::rows, matrix(rows, depth, by_outer), {matrix(columns, depth, by_outer)}});
  check({ProductForm::packed_columns, matrix(rows, depth, by_outer), {matrix(columns, depth, by_outer)}});
}

TEST_CASE("batches are shared among threads, whole or in parts") {
  const int batches = GENERATE(2, 3, 7);
  ir::Factor same_for_all = matrix(35, 160, by_outer, batches);
  same_for_all.batch[0].stride = 0;
  check({ProductForm::columns, matrix(50, 160, by_outer, batches), {matrix(35, 160, by_depth, batches)}});
  check({ProductForm::rows, matrix(50, 160, by_outer, batches), {same_for_all}});
  check({ProductForm::depth, matrix(3, 400, by_outer, batches), {matrix(99, 400, by_outer, batches)}});
}

TEST_CASE("several right factors share the left one") {
  const ProductForm form = GENERATE(ProductForm::rows, ProductForm::depth);
  const int depth = GENERATE(19, 1040);
  const auto right = [&](int columns) { return matrix(columns, depth, by_outer); };
  check({form, matrix(form == ProductForm::rows ? 21 : 3, depth, by_outer), {right(53), right(7), right(24)}});
}

TEST_CASE("nested axes give a convolution and its gradients") {
  // Two images of 9 by 11 pixels and 19 channels, channels last, and 21 filters of 3 by 3.
  const int pixel = 19, row = 11 * pixel, image = 9 * row;
  const ProductAxis one{{1, 1}}, places{{2, image}, {7, row}, {9, pixel}}, window{{19, 1}, {3, row}, {3, pixel}};
  check({ProductForm::columns, {0, 0, one, places, window}, {{0, 0, one, {{21, 171}}, {{171, 1}}}}});
  const ProductAxis turned{{19, 1}, {3, -row}, {3, -pixel}};
  check({ProductForm::columns,
         {0, 2 * (row + pixel), one, places, turned},
         {{0, 0, one, {{21, 9}}, {{19, 189}, {9, 1}}}}});
  check({ProductForm::rows, {0, 0, one, {{21, 1}}, {{126, 21}}}, {{0, 0, one, window, places}}});
  check({ProductForm::rows, {0, 0, one, places, {{3, row}, {57, 1}}}, {{0, 0, one, {{21, 171}}, {{9, 1}, {19, 9}}}}});
}

}  // namespace
}  // namespace fxfarm::testing
