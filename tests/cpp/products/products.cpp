// Products against plain loops. The elements are small integers, so every order of summing gives the same bits.
#include <catch2/catch.hpp>
#include <list>
#include <random>

#include "harness/runner.hpp"
#include "kernels/products/epilogue.hpp"
#include "kernels/products/tiling.hpp"

namespace fxfarm::testing {
namespace {

using ir::DType;
using ir::Expr;
using ir::Multiplicand;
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

/// How the two sides of a product are stored.
struct Storage {
  DType left = DType::float32;
  DType right = DType::float32;
  /// Of a quantised right side.
  int group = 0;
  DType scales = DType::float32;
  DType rounded = DType::float32;
  bool has_zeros = false;

  DType sums() const { return ir::is_integer(left) && group == 0 ? DType::int32 : DType::float32; }
};

Array array_of(const std::vector<float>& elements, DType dtype = DType::float32) {
  if (dtype != DType::float32) return Array::of(dtype, {elements.begin(), elements.end()});
  Array array(dtype, std::ssize(elements));
  array.bytes.assign(reinterpret_cast<const char*>(elements.data()), array.bytes.size());
  return array;
}

/// Bytes take their whole range.
std::vector<float> random_integers(std::size_t count, DType dtype) {
  const int range = kernels::products::is_byte(dtype) ? 256 : 7;
  std::vector<float> elements(count);
  std::minstd_rand random(count);
  const int least = dtype == DType::uint8 ? 0 : -(range / 2);
  for (float& element : elements) element = static_cast<float>(static_cast<int>(random() % range) + least);
  return elements;
}

/// A factor with constant sizes, in a buffer that ends with its last element.
struct Matrix {
  Matrix(const ir::Factor& factor, DType dtype)
      : batch(offsets_of(factor.batch)), outer(offsets_of(factor.outer)), depth(offsets_of(factor.depth)) {
    for (std::int64_t& offset : batch) offset += factor.offset.value();
    elements = random_integers(std::ranges::max(batch) + std::ranges::max(outer) + std::ranges::max(depth) + 1, dtype);
    stored.push_back(array_of(elements, dtype));
  }

  /// Adds the tables, and makes `elements` what they stand for. A scale of 3 has products that a half type rounds.
  void dequantise(const Storage& storage) {
    const std::size_t groups = depth.size() / storage.group;
    std::vector<float> scales = random_integers(outer.size() * groups, DType::float32);
    const std::vector<float> zeros = random_integers(scales.size(), storage.right);
    stored.push_back(array_of(scales, storage.scales));
    stored.push_back(array_of(zeros, storage.right));
    for (std::size_t line = 0; line < outer.size(); ++line) {
      for (std::size_t k = 0; k < depth.size(); ++k) {
        const std::size_t group = line * groups + k / storage.group;
        float& element = elements[outer[line] + depth[k]];
        const double exact = (element - (storage.has_zeros ? zeros[group] : 0)) * scales[group];
        element = static_cast<float>(as_real(converted(exact, storage.rounded)));
      }
    }
  }

  Offsets batch, outer, depth;
  std::vector<float> elements;
  std::vector<Array> stored;
};

Array multiply(const Matrix& left, const Matrix& right, DType dtype) {
  std::vector<ir::Number> sums;
  const std::size_t depth = left.depth.size();
  const std::int64_t *left_depth = left.depth.data(), *right_depth = right.depth.data();
  for (std::size_t batch = 0; batch < left.batch.size(); ++batch) {
    for (const std::int64_t row : left.outer) {
      for (const std::int64_t column : right.outer) {
        const float* x = &left.elements[left.batch[batch] + row];
        const float* y = &right.elements[right.batch[batch] + column];
        double sum = 0;
        for (std::size_t k = 0; k < depth; ++k) sum += x[left_depth[k]] * y[right_depth[k]];
        sums.emplace_back(sum);
      }
    }
  }
  return Array::of(dtype, sums);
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

/// The kernel that takes all sizes of `product` as `scalars`. Its buffers are the left factor, then each right one, its
/// tables and its sums.
ir::Kernel kernel_for(ir::Product product, const Storage& storage, std::vector<std::int64_t>& scalars) {
  const auto scalar = [&](const Expr& size) {
    scalars.push_back(size.value());
    return Expr::symbol(std::ssize(scalars) - 1);
  };
  ir::Kernel kernel;
  const auto add_buffer = [&](DType dtype, bool written = false) {
    kernel.buffers.push_back({dtype, written, INT32_MAX});
    return static_cast<std::int32_t>(kernel.buffers.size()) - 1;
  };
  const auto add_factor = [&](ir::Factor& factor, DType dtype) {
    factor.buffer = add_buffer(dtype);
    factor.offset = scalar(factor.offset);
    for (ProductAxis* axis : {&factor.batch, &factor.outer, &factor.depth}) {
      axis->insert(axis->begin(), ir::most_ranges - axis->size(), {1, 0});
      for (ir::StridedRange& range : *axis) range = {scalar(range.extent), scalar(range.stride)};
    }
  };
  add_factor(product.left, storage.left);
  for (ir::Factor& right : product.rights) {
    add_factor(right, storage.right);
    if (storage.group > 0) {
      right.quantisation = {storage.rounded, scalar(storage.group), add_buffer(storage.scales),
                            add_buffer(storage.right)};
      if (!storage.has_zeros) right.quantisation->zeros.reset();
    }
    const ir::Shape extents{size_of(right.batch), size_of(product.left.outer), size_of(right.outer)};
    kernel.nests.push_back(
        kernels::products::plain_epilogue(extents, add_buffer(storage.sums(), true), storage.sums()));
  }
  kernel.product = product;
  kernel.scalars = static_cast<std::int32_t>(scalars.size());
  return kernel;
}

const Runner& runner_for(const ir::Kernel& kernel, ir::Target target) {
  static std::list<std::tuple<ir::Kernel, ir::Target, std::unique_ptr<Runner>>> runners;
  for (const auto& [known, its_target, runner] : runners) {
    if (its_target == target && known == kernel) return *runner;
  }
  return *std::get<2>(runners.emplace_back(kernel, target, std::make_unique<Runner>(kernel, target)));
}

void check(const ir::Product& product, const Storage& storage = {}) {
  std::vector<std::int64_t> scalars;
  const ir::Kernel kernel = kernel_for(product, storage, scalars);
  const Matrix left(product.left, storage.left);
  std::vector<Matrix> rights;
  std::vector<Array> expected;
  for (const ir::Factor& factor : product.rights) {
    Matrix& right = rights.emplace_back(factor, storage.right);
    if (storage.group > 0) right.dequantise(storage);
    expected.push_back(multiply(left, right, storage.sums()));
  }
  for (const ir::Target target : runnable_cpus()) {
    CAPTURE(ir::name_of(target), ir::name_of(product.form), ir::name_of(storage.left), ir::name_of(storage.right));
    const int width = kernels::products::tiling_for(target).panel_width();
    std::vector<Array> buffers = left.stored;
    std::vector<std::size_t> results;
    for (const Matrix& right : rights) {
      std::ranges::copy(right.stored, std::back_inserter(buffers));
      if (product.form == ProductForm::packed_columns) buffers.back() = array_of(panels_of(right, width));
      buffers.emplace_back(storage.sums(), expected[results.size()].size());
      results.push_back(buffers.size() - 1);
    }
    REQUIRE(runner_for(kernel, target).run(buffers, scalars) == 0);
    for (std::size_t k = 0; k < rights.size(); ++k) {
      CHECK(difference(buffers[results[k]], expected[k], {.absolute = 0.5}).empty());
    }
  }
}

enum Major : std::uint8_t { by_outer, by_depth };

/// With a gap after each line, so that no stride equals an extent.
ir::Factor matrix(int outer, int depth, Major major, int batches = 1) {
  const int pitch = (major == by_outer ? depth : outer) + 4;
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

TEST_CASE("threads that take many items keep their panels") {
  const int depth = GENERATE(90, 1100);
  check({ProductForm::rows, matrix(70, depth, by_outer), {matrix(410, depth, by_outer)}});
  check({ProductForm::depth, matrix(1, depth, by_outer), {matrix(900, depth, by_outer)}});
}

TEST_CASE("a few rows add up the rows of a wide matrix") {
  const DType dtype = GENERATE(DType::float32, DType::bfloat16, DType::int8);
  const auto [rows, columns, depth] = GENERATE(Size{1, 131, 5}, Size{3, 2100, 43});
  CAPTURE(rows, columns, depth);
  check({ProductForm::columns, matrix(rows, depth, by_outer, 2), {matrix(columns, depth, by_depth, 2)}},
        {DType::float16, dtype});
}

TEST_CASE("narrow factors are widened in every form") {
  const Storage storage = GENERATE(Storage{DType::bfloat16, DType::bfloat16}, Storage{DType::float16, DType::int8},
                                   Storage{DType::float32, DType::float16}, Storage{DType::bfloat16, DType::uint8});
  const auto [rows, columns, depth] = GENERATE(Size{1, 1, 1}, Size{5, 29, 38}, Size{37, 21, 1101});
  CAPTURE(rows, columns, depth);
  for (const Major major : {by_outer, by_depth}) {
    for (const ProductForm form : {ProductForm::columns, ProductForm::rows}) {
      check({form, matrix(rows, depth, major), {matrix(columns, depth, major)}}, storage);
    }
  }
  check({ProductForm::depth, matrix(rows, depth, by_outer), {matrix(columns, depth, by_outer)}}, storage);
}

TEST_CASE("bytes are multiplied exactly") {
  const Storage storage = GENERATE(Storage{DType::int8, DType::int8}, Storage{DType::uint8, DType::int8});
  const auto [rows, columns, depth] = GENERATE(Size{1, 1, 2}, Size{3, 29, 38}, Size{37, 53, 2210});
  CAPTURE(rows, columns, depth);
  for (const ProductForm form : {ProductForm::columns, ProductForm::rows, ProductForm::depth}) {
    check({form, matrix(rows, depth, by_outer), {matrix(columns, depth, by_outer)}, Multiplicand::integer_pairs},
          storage);
  }
}

TEST_CASE("int8 is multiplied exactly in quads") {
  const auto [rows, columns, depth] = GENERATE(Size{1, 1, 4}, Size{15, 101, 36}, Size{37, 53, 4404});
  CAPTURE(rows, columns, depth);
  const ir::Factor left = matrix(rows, depth, by_outer), right = matrix(columns, depth, by_outer);
  const Storage storage{DType::int8, DType::int8};
  check({ProductForm::columns, left, {right}, Multiplicand::int8_quads}, storage);
  check({ProductForm::rows, left, {right, matrix(7, depth, by_outer)}, Multiplicand::int8_quads}, storage);
}

TEST_CASE("bfloat16 is multiplied in pairs in every transposition") {
  const auto [rows, columns, depth] = GENERATE(Size{1, 1, 2}, Size{15, 101, 38}, Size{21, 19, 2202});
  CAPTURE(rows, columns, depth);
  for (const Major left : {by_outer, by_depth}) {
    for (const Major right : {by_outer, by_depth}) {
      for (const ProductForm form : {ProductForm::columns, ProductForm::rows}) {
        check({form, matrix(rows, depth, left, 2), {matrix(columns, depth, right, 2)}, Multiplicand::bfloat16_pairs},
              {DType::bfloat16, DType::bfloat16});
      }
    }
  }
}

TEST_CASE("the windows of a convolution are read in pairs") {
  const int pixel = 18, row = 11 * pixel, image = 9 * row;
  const ProductAxis one{{1, 1}}, places{{2, image}, {7, row}, {9, pixel}}, window{{3, row}, {54, 1}};
  for (const ProductForm form : {ProductForm::columns, ProductForm::rows}) {
    check({form, {0, 1, one, places, window}, {{0, 0, one, {{21, 162}}, {{162, 1}}}}, Multiplicand::bfloat16_pairs},
          {DType::bfloat16, DType::bfloat16});
  }
}

TEST_CASE("quantised lines are decoded group by group") {
  using enum DType;
  const Storage storage =
      GENERATE(Storage{float32, int8, 32, float32, float32, true}, Storage{float32, uint8, 20, float32, float32, true},
               Storage{bfloat16, int8, 32, bfloat16, bfloat16, true}, Storage{bfloat16, uint8, 75, float32, bfloat16},
               Storage{float16, int8, 64, float16, float16}, Storage{int16, int8, 32, float32, float32, true},
               Storage{int16, uint8, 256, float32, float32, true}, Storage{int16, int8, 64});
  const int groups = GENERATE(1, 3, 0);
  const int depth = storage.group * (groups > 0 ? groups : 2300 / storage.group);
  CAPTURE(storage.group, depth);
  const auto right = [&](int columns) { return matrix(columns, depth, by_outer); };
  const Multiplicand multiplicand = storage.left == int16 ? Multiplicand::integer_pairs : Multiplicand::floats;
  check({ProductForm::rows, matrix(37, depth, by_outer), {right(53), right(2)}, multiplicand}, storage);
  check({ProductForm::depth, matrix(2, depth, by_outer), {right(53), right(2)}, multiplicand}, storage);
}

/// `element(line, k)` in the order of ATen's kernels whose blocks have so many lines.
Array packed_nibbles(int lines, int depth, int block, bool apart, const std::function<int(int, int)>& element) {
  std::vector<ir::Number> bytes;
  for (int first = 0; first < lines; first += block) {
    const int half = std::min(block, lines - first) / 2;
    const int distance = apart && 2 * half == block ? half : 1;
    for (int k = 0; k < depth; ++k) {
      for (int byte = 0; byte < half; ++byte) {
        const int line = first + (distance == 1 ? 2 * byte : byte);
        bytes.emplace_back(std::int64_t{element(line, k) + 16 * element(line + distance, k)});
      }
    }
  }
  return Array::of(DType::uint8, bytes);
}

TEST_CASE("every target reads nibbles in the order of every processor") {
  const auto [block, apart] =
      GENERATE(std::pair(64, true), std::pair(32, true), std::pair(32, false), std::pair(16, false));
  constexpr int rows = 7, columns = 176, depth = 96, group = 32;
  const auto nibble = [](int line, int k) { return (line * line + 5 * k + line / 16) % 16; };
  const std::vector<float> table = random_integers(std::size_t{depth / group} * columns * 2, DType::float32);
  ir::Factor left = matrix(rows, depth, by_outer);
  ir::Factor right{.buffer = 1, .batch = {{1, 1}}, .outer = {{columns, 1}}, .depth = {{depth, columns}}};
  Matrix rows_of(left, DType::float32), weights(right, DType::float32);
  for (int at = 0; at < depth * columns; ++at) {
    const int k = at / columns, line = at % columns, entry = 2 * (k / group * columns + line);
    weights.elements[at] = static_cast<float>(nibble(line, k) - 8) * table[entry] + table[entry + 1];
  }
  right.nibbles = {group, 2, 3};
  const std::vector<Array> start{
      rows_of.stored[0], packed_nibbles(columns, depth, block, apart, nibble), array_of(table, DType::bfloat16),
      packed_nibbles(ir::Nibbles::probe_lines, ir::Nibbles::probe_depth, block, apart, ir::Nibbles::probe_element),
      Array(DType::float32, std::int64_t{rows} * columns)};
  ir::Kernel kernel{.nests = {kernels::products::plain_epilogue({1, rows, columns}, 4, DType::float32)},
                    .product = ir::Product{ProductForm::columns, left, {right}}};
  for (const Array& array : start) kernel.buffers.push_back({array.dtype(), &array == &start.back(), array.size()});
  for (const ir::Target target : runnable_cpus()) {
    CAPTURE(ir::name_of(target), block, apart);
    std::vector<Array> buffers = start;
    REQUIRE(runner_for(kernel, target).run(buffers) == 0);
    CHECK(difference(buffers.back(), multiply(rows_of, weights, DType::float32), {.absolute = 0.5}).empty());
  }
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
