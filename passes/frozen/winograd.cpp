// 3x3 convolutions by Winograd's F(2x2, 3x3), which needs 16 products for each 2x2 pixels where the plain sum needs 36.
// Only for frozen weights: their transform would cost a small batch more than it saves, and an infinite pixel gives NaN
// in the results that eager makes infinite.
//
// Along one dimension, pixels d0…d3 and taps g0…g2 give the results y0 and y1:
//
//   m0 = (d0 - d2) g0    m1 = (d1 + d2) (g0 + g1 + g2) / 2    m2 = (d2 - d1) (g0 - g1 + g2) / 2    m3 = (d3 - d1) g2
//   y0 = m0 + m1 + m2    y1 = m1 - m2 + m3
//
// In this order of terms every index is affine, so each transform is pointwise work on views, and becomes one loop
// nest.
#include "passes/built_in.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "passes/products/selector.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

/// With fewer channels, the transforms take the time that the products save.
constexpr std::int64_t least_channels = 64;
/// With fewer tiles, the time goes into reading the weights, which the transform makes larger.
constexpr std::int64_t least_tiles = 12;
/// Tiles that hang over the edge of a small image waste some of the factor of 2.25.
constexpr double least_saving = 1.5;
/// The transformed image is four times as large as the image, and should stay in the caches.
constexpr std::int64_t most_transformed_floats = 4 << 20;

class Winograd {
 public:
  Winograd(Selector& rewriter, const ir::Node& node)
      : rewriter_(rewriter),
        emitter_{rewriter, Type::contiguous},
        node_(node),
        result_(rewriter.type(node.results[0])),
        images_(result_.sizes[0]),
        inputs_(rewriter.type(node.arg("self")).sizes[1]),
        outputs_(result_.sizes[1]),
        down_(ir::floordiv(result_.sizes[2] + 1, 2)),
        across_(ir::floordiv(result_.sizes[3] + 1, 2)) {}

  bool pays() const {
    if (!down_.is_constant() || !across_.is_constant() || !rewriter_.sizes().at_most(1, images_)) return false;
    const auto count = [&](const Expr& size) { return rewriter_.sizes().estimate(size); };
    const std::int64_t tiles = count(images_ * down_ * across_);
    const auto [fewer, more] = std::minmax({count(inputs_), count(outputs_)});
    return fewer >= least_channels && tiles >= least_tiles && 16 * tiles * more <= most_transformed_floats &&
           9 * count(result_.sizes[2] * result_.sizes[3]) >= least_saving * 16 * count(down_ * across_);
  }

  /// [4, 4, output, input]
  Tensor transform_filter() {
    const Shape strides = rewriter_.type(node_.arg("weight")).strides;
    Tensor filter =
        as_strided(operand("weight"), {3, 3, outputs_, inputs_}, {strides[2], strides[3], strides[0], strides[1]});
    for (const int dim : {0, 1}) {
      const auto tap = [&](int k) { return narrow(filter, dim, k, k + 1); };
      const Tensor ends = tap(0) + tap(2);
      const ir::ArgList rows{tap(0).arg(), ((ends + tap(1)) * 0.5).arg(), ((ends - tap(1)) * 0.5).arg(), tap(2).arg()};
      Shape sizes = filter.sizes();
      sizes[dim] = 4;
      filter = emit(emitter_, "aten.cat.default", {rows, dim}, Type::contiguous(products::sum_dtype, sizes));
    }
    return filter;
  }

  void convolve(const Tensor& filter) {
    const Expr row = across_ * inputs_;
    const products::Contraction sum{.kept = {{16, {row, outputs_ * inputs_}},
                                             {images_ * down_, {16 * row, std::nullopt}},
                                             {across_, {inputs_, std::nullopt}},
                                             {outputs_, {std::nullopt, inputs_}}},
                                    .summed = {{inputs_, {1, 1}}}};
    const Type type = Type::contiguous(products::sum_dtype, {16, images_ * down_, across_, outputs_});
    const ir::ValueId sums = rewriter_.declare(type);
    rewriter_.define_product("conv_winograd", rewriter_.choose(sum, type, filter.arg()).value(),
                             {transform_image().arg().value(), filter.arg().value()}, sums);
    const Tensor pixels = transform_products({emitter_, sums});
    if (node_.arg("bias").is_none()) return rewriter_.define("aten.clone.default", {pixels.arg(), {}}, node_.results);
    rewriter_.define("aten.add.Tensor", {pixels.arg(), by_channel(operand("bias"), 2).arg(), 1}, node_.results);
  }

 private:
  /// [image, tile row, 2, 2, 2, 2, tile column, channel]. Term 2a + b is d(2a + b) ± d(2 - a).
  Tensor transform_image() {
    const Type image = rewriter_.type(node_.arg("self"));
    const Shape padding = node_.arg("padding").shape();
    const Type whole = channels_last(products::sum_dtype, {images_, inputs_, 2 * down_ + 2, 2 * across_ + 2});
    const Shape pads{padding.back(), whole.sizes[3] - image.sizes[3] - padding.back(), padding.front(),
                     whole.sizes[2] - image.sizes[2] - padding.front()};
    const Tensor padded = emit(emitter_, "aten.constant_pad_nd.default", {node_.arg("self"), pads, 0}, whole);
    const Expr &y = whole.strides[2], &x = whole.strides[3];
    const auto term = [&](bool first_in_y, bool first_in_x) {
      const int top = first_in_y ? 0 : 1, left = first_in_x ? 0 : 1;
      const Tensor corner = narrow(narrow(padded, 2, top, top + 1), 3, left, left + 1);
      const Tensor view =
          as_strided(corner, {images_, down_, 2, first_in_y ? 2 : 1, 2, first_in_x ? 2 : 1, across_, inputs_},
                     {whole.strides[0], 2 * y, first_in_y ? 2 * y : y, y, first_in_x ? 2 * x : x, x, 2 * x, 1});
      Shape reversed;
      if (!first_in_y) reversed.emplace_back(2);
      if (!first_in_x) reversed.emplace_back(4);
      const Type flipped = Type::contiguous(products::sum_dtype, view.sizes());
      return reversed.empty() ? view : emit(emitter_, "aten.flip.default", {view.arg(), reversed}, flipped);
    };
    const Tensor signs = constant({-1, 1, -1, -1});
    const Tensor y_signs = as_strided(signs, {1, 1, 2, 2, 1, 1, 1, 1}, {0, 0, 2, 1, 0, 0, 0, 0});
    const Tensor x_signs = as_strided(signs, {1, 1, 1, 1, 2, 2, 1, 1}, {0, 0, 0, 0, 2, 1, 0, 0});
    const auto row = [&](bool first_in_y) {
      const Tensor first = term(first_in_y, true);
      return first + term(first_in_y, false) * x_signs;
    };
    const Tensor first = row(true);
    return first + row(false) * y_signs;
  }

  /// Result i is m(i) ± m(i + 1) + m(i + 2).
  Tensor transform_products(const Tensor& sums) {
    const Shape strides = sums.type().strides;
    const Tensor signs = constant({1, -1});
    const auto combine = [&](int dim, const std::function<Tensor(int)>& term) {
      Shape sizes(6, 1);
      sizes[dim] = 2;
      const Tensor first = term(0);
      const Tensor ends = first + term(2);
      const Tensor middle = term(1);
      return ends + middle * as_strided(signs, sizes, Shape(6, 1));
    };
    const Tensor tiles = combine(2, [&](int u) {
      return combine(4, [&](int v) {
        return as_strided(narrow(sums, 0, 4 * u + v, 4 * u + v + 1), {images_, down_, 2, across_, 2, outputs_},
                          {down_ * strides[1], strides[1], 4 * strides[0], strides[2], strides[0], 1});
      });
    });
    const Type image = channels_last(products::sum_dtype, {images_, outputs_, 2 * down_, 2 * across_});
    return strided(tiles, result_.sizes, image.strides);
  }

  Tensor constant(std::initializer_list<float> numbers) {
    const ir::Bytes bytes{
        std::string(reinterpret_cast<const char*>(std::data(numbers)), sizeof(float) * numbers.size())};
    return emit(emitter_, std::string(ir::constant_op).c_str(), ir::ArgList(1, bytes),
                Type::contiguous(products::sum_dtype, {std::ssize(numbers)}));
  }

  Tensor operand(std::string_view name) const { return {emitter_, node_.arg(name)}; }

  Selector& rewriter_;
  Emitter emitter_;
  const ir::Node& node_;
  Type result_;
  Expr images_;
  Expr inputs_;
  Expr outputs_;
  /// The numbers of tiles.
  Expr down_;
  Expr across_;
};

bool is_plain_three_by_three(const ir::Graph& graph, const ir::Node& node) {
  const Shape filter = graph.type(node.arg("weight")).sizes;
  const auto is_one = [](const Arg& list) { return std::ranges::all_of(list.shape(), [](auto& n) { return n == 1; }); };
  return filter.size() == 4 && graph.type(node.arg("self")).rank() == 4 && filter[2] == 3 && filter[3] == 3 &&
         is_one(node.arg("stride")) && is_one(node.arg("dilation")) && !node.arg("transposed").boolean() &&
         node.arg("groups").expr() == 1;
}

}  // namespace

bool use_winograd(ir::Graph& graph, const PassContext& context) {
  if (!context.options.frozen || !ir::info(context.target).large_products) return false;
  Selector rewriter(graph, context);
  Constants& constants = rewriter.constants();
  return rewriter.redefine([&](const ir::Node& node) {
    if (node.op != "aten.convolution.default" || !constants.contains(node.arg("weight").value()) ||
        constants.contains(node.results[0]) || !is_plain_float32(graph, node, rewriter.sizes()) ||
        !is_plain_three_by_three(graph, node)) {
      return false;
    }
    Winograd winograd(rewriter, node);
    if (!winograd.pays()) return false;
    const Tensor filter = winograd.transform_filter();
    constants.insert(filter.arg().value());
    winograd.convolve(filter);
    return true;
  });
}

}  // namespace fxfarm::passes
