// Along one dimension, pixels d0…d3 and taps g0…g2 give the results y0 and y1:
//
//   m0 = (d0 - d2) g0    m1 = (d1 + d2) (g0 + g1 + g2) / 2    m2 = (d2 - d1) (g0 - g1 + g2) / 2    m3 = (d3 - d1) g2
//   y0 = m0 + m1 + m2    y1 = m1 - m2 + m3
//
// In this order of terms every index is affine, so each transform is pointwise work on views, and becomes one loop
// nest.
#include "kernels/frozen/winograd.hpp"

#include <algorithm>

#include "ir/ops.hpp"
#include "kernels/images/layout.hpp"

namespace fxfarm::kernels::frozen {
namespace {

using ir::Arg;
using ir::Expr;
using ir::Ref;
using ir::Shape;
using ir::Type;
using products::strided_view;

constexpr ir::DType float32 = ir::DType::float32;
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
  Winograd(products::ProductRewriter& rewriter, const ir::Node& node)
      : rewriter_(rewriter),
        node_(node),
        result_(rewriter.type(Ref{node.results[0]})),
        images_(result_.sizes[0]),
        inputs_(rewriter.type(node.args[0]).sizes[1]),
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
  Ref transform_filter() {
    const Shape strides = rewriter_.type(node_.args[1]).strides;
    Ref filter = strided_view(rewriter_, node_.args[1], {3, 3, outputs_, inputs_},
                              {strides[2], strides[3], strides[0], strides[1]});
    for (const int dim : {0, 1}) {
      const auto tap = [&](int k) { return narrow(filter, dim, k, 1); };
      const Ref ends = add(tap(0), tap(2));
      const ir::ArgList rows{tap(0), multiply(add(ends, tap(1)), 0.5), multiply(add(ends, tap(1), -1), 0.5), tap(2)};
      Shape sizes = rewriter_.type(filter).sizes;
      sizes[dim] = 4;
      filter = rewriter_.add("aten.cat.default", {rows, dim}, Type::contiguous(float32, sizes));
    }
    return filter;
  }

  void convolve(Ref filter) {
    const Expr row = across_ * inputs_;
    const products::Contraction sum{.kept = {{16, {row, outputs_ * inputs_}},
                                             {images_ * down_, {16 * row, std::nullopt}},
                                             {across_, {inputs_, std::nullopt}},
                                             {outputs_, {std::nullopt, inputs_}}},
                                    .summed = {{inputs_, {1, 1}}}};
    const Type type = Type::contiguous(float32, {16, images_ * down_, across_, outputs_});
    const ir::ValueId products = rewriter_.declare(type);
    rewriter_.define_product("conv_winograd", rewriter_.choose(sum, type, filter).value(),
                             {transform_image().id, filter.id}, products);
    const Ref pixels = transform_products(Ref{products});
    if (node_.args[2].is_none()) return rewriter_.define("aten.clone.default", {pixels, {}}, node_.results);
    rewriter_.define("aten.add.Tensor", {pixels, products::by_channel(rewriter_, node_.args[2], 2), 1}, node_.results);
  }

 private:
  /// [image, tile row, 2, 2, 2, 2, tile column, channel]. Term 2a + b is d(2a + b) ± d(2 - a).
  Ref transform_image() {
    const Type image = rewriter_.type(node_.args[0]);
    const Shape padding = node_.args[4].shape();
    const Type whole = channels_last(float32, {images_, inputs_, 2 * down_ + 2, 2 * across_ + 2});
    const Shape pads{padding.back(), whole.sizes[3] - image.sizes[3] - padding.back(), padding.front(),
                     whole.sizes[2] - image.sizes[2] - padding.front()};
    const Ref padded = rewriter_.add("aten.constant_pad_nd.default", {node_.args[0], pads, 0}, whole);
    const Expr &y = whole.strides[2], &x = whole.strides[3];
    const auto term = [&](bool first_in_y, bool first_in_x) {
      const Ref corner = narrow(narrow(padded, 2, first_in_y ? 0 : 1, 1), 3, first_in_x ? 0 : 1, 1);
      const Ref view = strided_view(
          rewriter_, corner, {images_, down_, 2, first_in_y ? 2 : 1, 2, first_in_x ? 2 : 1, across_, inputs_},
          {whole.strides[0], 2 * y, first_in_y ? 2 * y : y, y, first_in_x ? 2 * x : x, x, 2 * x, 1});
      Shape reversed;
      if (!first_in_y) reversed.emplace_back(2);
      if (!first_in_x) reversed.emplace_back(4);
      const Type flipped = Type::contiguous(float32, rewriter_.type(view).sizes);
      return reversed.empty() ? view : rewriter_.add("aten.flip.default", {view, reversed}, flipped);
    };
    const Ref signs = constant({-1, 1, -1, -1});
    const Ref y_signs = strided_view(rewriter_, signs, {1, 1, 2, 2, 1, 1, 1, 1}, {0, 0, 2, 1, 0, 0, 0, 0});
    const Ref x_signs = strided_view(rewriter_, signs, {1, 1, 1, 1, 2, 2, 1, 1}, {0, 0, 0, 0, 2, 1, 0, 0});
    const auto row = [&](bool first_in_y) {
      const Ref first = term(first_in_y, true);
      return add(first, multiply(term(first_in_y, false), x_signs));
    };
    const Ref first = row(true);
    return add(first, multiply(row(false), y_signs));
  }

  /// Result i is m(i) ± m(i + 1) + m(i + 2).
  Ref transform_products(Ref products) {
    const Shape strides = rewriter_.type(products).strides;
    const Ref signs = constant({1, -1});
    const auto combine = [&](int dim, const std::function<Ref(int)>& term) {
      Shape sizes(6, 1);
      sizes[dim] = 2;
      const Ref first = term(0);
      const Ref ends = add(first, term(2));
      const Ref middle = term(1);
      return add(ends, multiply(middle, strided_view(rewriter_, signs, sizes, Shape(6, 1))));
    };
    const Ref tiles = combine(2, [&](int u) {
      return combine(4, [&](int v) {
        return strided_view(rewriter_, narrow(products, 0, 4 * u + v, 1), {images_, down_, 2, across_, 2, outputs_},
                            {down_ * strides[1], strides[1], 4 * strides[0], strides[2], strides[0], 1});
      });
    });
    Type image = channels_last(float32, {images_, outputs_, 2 * down_, 2 * across_});
    image.sizes = result_.sizes;
    return rewriter_.add("aten._reshape_alias.default", {tiles, image.sizes, image.strides}, image);
  }

  Ref narrow(Ref tensor, int dim, int start, int length) {
    Type type = rewriter_.type(tensor);
    type.sizes[dim] = length;
    type.offset = type.offset + start * type.strides[dim];
    return rewriter_.add("aten.slice.Tensor", {tensor, dim, start, start + length, 1}, std::move(type));
  }

  Ref constant(std::initializer_list<float> numbers) {
    const ir::Bytes bytes{
        std::string(reinterpret_cast<const char*>(std::data(numbers)), sizeof(float) * numbers.size())};
    return rewriter_.add(std::string(ir::constant_op), ir::ArgList(1, bytes),
                         Type::contiguous(float32, {std::ssize(numbers)}));
  }

  Ref pointwise(const char* op, const ir::ArgList& args) {
    return rewriter_.add(op, args, Type::contiguous(float32, rewriter_.broadcast_sizes(args)));
  }
  Ref add(Ref a, Ref b, int factor = 1) { return pointwise("aten.add.Tensor", {a, b, factor}); }
  Ref multiply(Ref a, const Arg& b) { return pointwise("aten.mul.Tensor", {a, b}); }

  products::ProductRewriter& rewriter_;
  const ir::Node& node_;
  Type result_;
  Expr images_;
  Expr inputs_;
  Expr outputs_;
  /// The numbers of tiles.
  Expr down_;
  Expr across_;
};

/// (image, filter, bias, stride, padding, dilation, transposed, output padding, groups)
bool is_plain_three_by_three(const ir::Graph& graph, const ir::Node& node) {
  const Shape filter = graph.type(node.args[1]).sizes;
  const auto is_one = [](const Arg& list) { return std::ranges::all_of(list.shape(), [](auto& n) { return n == 1; }); };
  return filter.size() == 4 && graph.type(node.args[0]).rank() == 4 && filter[2] == 3 && filter[3] == 3 &&
         is_one(node.args[3]) && is_one(node.args[5]) && !node.args[6].boolean() && node.args[8].expr() == 1;
}

}  // namespace

void use_winograd(ir::Graph& graph, const Sizes& sizes, ir::Target target, products::Constants constants) {
  if (constants.empty() || !products::is_tuned(target)) return;
  products::ProductRewriter rewriter(graph, sizes, target, constants);
  rewriter.rewrite([&](const ir::Node& node) {
    if (node.op != "aten.convolution.default" || !constants.contains(node.args[1].value()) ||
        constants.contains(node.results[0]) || !products::may_generate(graph, node, sizes) ||
        !is_plain_three_by_three(graph, node)) {
      return false;
    }
    Winograd winograd(rewriter, node);
    if (!winograd.pays()) return false;
    const Ref filter = winograd.transform_filter();
    constants.insert(filter.id);
    winograd.convolve(filter);
    return true;
  });
}

}  // namespace fxfarm::kernels::frozen
