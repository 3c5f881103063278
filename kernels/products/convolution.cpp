#include "kernels/products/convolution.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/products/tiling.hpp"

namespace fxfarm::kernels::products {
namespace {

using std::nullopt;

/// Pixels that lie a multiple of so many floats apart share too few sets of the first-level cache for a window.
constexpr int crowding_pitch = 256;

/// One entry for each dimension of the image.
struct Window {
  ir::Shape stride;
  ir::Shape padding;
  ir::Shape dilation;
};

/// `args` are stride, padding, dilation, transposed, output padding and groups.
std::optional<Window> window_of(std::span<const ir::Arg> args, const ir::Type& image, const ir::Type& weight) {
  if (args[3].boolean() || args[5].expr() != 1 || image.rank() != weight.rank()) return nullopt;
  const auto each_dimension = [&](const ir::Arg& arg) {
    ir::Shape values = arg.shape();
    values.resize(image.rank() - 2, ir::Expr(values.at(0)));
    return values;
  };
  return Window{each_dimension(args[0]), each_dimension(args[1]), each_dimension(args[2])};
}

/// An image with a border of zeros, which is added to the graph only once it is needed.
class Bordered {
 public:
  Bordered(ProductRewriter& rewriter, const ir::Arg& image, const ir::Shape& border)
      : rewriter_(rewriter), image_(image), type_(rewriter.type(image)) {
    if (std::ranges::all_of(border, [](const ir::Expr& width) { return width == 0; })) return;
    for (int dim = type_.rank() - 1; dim >= 2; --dim) {
      pads_.insert(pads_.end(), 2, border[dim - 2]);
      type_.sizes[dim] = type_.sizes[dim] + 2 * border[dim - 2];
    }
    std::vector<int> order(type_.rank());
    std::iota(order.begin(), order.end(), 0);
    if (type_.strides[1] == 1) {
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      if (ir::mod(type_.sizes[1], crowding_pitch) == 0) {
        pads_.insert(pads_.end(), {0, cache_line_floats});
        type_.sizes[1] = type_.sizes[1] + cache_line_floats;
      }
    }
    type_.strides = ir::dense_strides(type_.sizes, order);
    type_.offset = 0;
  }

  const ir::Shape& strides() const { return type_.strides; }
  ir::ValueId add() const {
    return pads_.empty() ? image_.value() : rewriter_.add("aten.constant_pad_nd.default", {image_, pads_, 0}, type_).id;
  }

 private:
  ProductRewriter& rewriter_;
  const ir::Arg& image_;
  ir::Type type_;
  ir::Shape pads_;
};

/// result[n, o, y] = the sum of image[n, c, y * stride + k * dilation] * weight[o, c, k]
Contraction forward(const ir::Shape& image, const ir::Type& weight, const ir::Type& result, const Window& window) {
  Contraction sum{.kept = {{result.sizes[0], {image[0], nullopt}}, {result.sizes[1], {nullopt, weight.strides[0]}}},
                  .summed = {{weight.sizes[1], {image[1], weight.strides[1]}}}};
  for (int dim = 2; dim < result.rank(); ++dim) {
    sum.kept.push_back({result.sizes[dim], {image[dim] * window.stride[dim - 2], nullopt}});
    sum.summed.push_back({weight.sizes[dim], {image[dim] * window.dilation[dim - 2], weight.strides[dim]}});
  }
  return sum;
}

/// With a stride of 1: result[n, c, y] = the sum of gradient[n, o, y + (last - k) * dilation] * weight[o, c, k]
Contraction towards_image(const ir::Shape& gradient, const ir::Type& weight, const ir::Type& result,
                          const Window& window) {
  Contraction sum{.kept = {{result.sizes[0], {gradient[0], nullopt}}, {result.sizes[1], {nullopt, weight.strides[1]}}},
                  .summed = {{weight.sizes[0], {gradient[1], weight.strides[0]}}}};
  for (int dim = 2; dim < result.rank(); ++dim) {
    const ir::Expr step = gradient[dim] * window.dilation[dim - 2];
    sum.kept.push_back({result.sizes[dim], {gradient[dim], nullopt}});
    sum.summed.push_back({weight.sizes[dim], {-step, weight.strides[dim]}});
    sum.offsets[0] = sum.offsets[0] + (weight.sizes[dim] - 1) * step;
  }
  return sum;
}

/// result[o, c, k] = the sum of gradient[n, o, y] * image[n, c, y * stride + k * dilation]
Contraction towards_weight(const ir::Type& gradient, const ir::Shape& image, const ir::Type& result,
                           const Window& window) {
  Contraction sum{.kept = {{result.sizes[0], {gradient.strides[1], nullopt}}, {result.sizes[1], {nullopt, image[1]}}},
                  .summed = {{gradient.sizes[0], {gradient.strides[0], image[0]}}}};
  for (int dim = 2; dim < result.rank(); ++dim) {
    sum.kept.push_back({result.sizes[dim], {nullopt, image[dim] * window.dilation[dim - 2]}});
    sum.summed.push_back({gradient.sizes[dim], {gradient.strides[dim], image[dim] * window.stride[dim - 2]}});
  }
  return sum;
}

bool add_image_gradient(ProductRewriter& rewriter, const ir::Arg& gradient, const ir::Arg& weight, const Window& window,
                        ir::ValueId result) {
  const ir::Type filter = rewriter.type(weight);
  const ir::Type type = rewriter.type(ir::Ref{result});
  ir::Shape border;
  for (int dim = 2; dim < filter.rank(); ++dim) {
    border.push_back((filter.sizes[dim] - 1) * window.dilation[dim - 2] - window.padding[dim - 2]);
    if (window.stride[dim - 2] != 1 || border.back().constant().value_or(-1) < 0) return false;
  }
  const Bordered bordered(rewriter, gradient, border);
  const auto product = rewriter.choose(towards_image(bordered.strides(), filter, type, window), type, weight);
  if (product) rewriter.define_product("conv_backward", *product, {bordered.add(), weight.value()}, result);
  return product.has_value();
}

bool add_weight_gradient(ProductRewriter& rewriter, const ir::Arg& gradient, const ir::Arg& image, const Window& window,
                         ir::ValueId result) {
  const ir::Type type = rewriter.type(ir::Ref{result});
  const Bordered bordered(rewriter, image, window.padding);
  const auto product =
      rewriter.choose(towards_weight(rewriter.type(gradient), bordered.strides(), type, window), type, image);
  if (product) rewriter.define_product("conv_weight_backward", *product, {gradient.value(), bordered.add()}, result);
  return product.has_value();
}

void add_bias_gradient(ProductRewriter& rewriter, const ir::Arg& gradient, ir::ValueId result) {
  ir::Shape dims{0};
  for (int dim = 2; dim < rewriter.type(gradient).rank(); ++dim) dims.emplace_back(dim);
  rewriter.define("aten.sum.dim_IntList", {gradient, dims, false, {}}, {result});
}

}  // namespace

bool replace_convolution(ProductRewriter& rewriter, const ir::Node& node) {
  const ir::Arg &image = node.args[0], &weight = node.args[1], &bias = node.args[2];
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  const auto window = window_of(std::span(node.args).subspan(3), rewriter.type(image), rewriter.type(weight));
  if (!window) return false;
  const Bordered bordered(rewriter, image, window->padding);
  const auto product = rewriter.choose(forward(bordered.strides(), rewriter.type(weight), type, *window), type, weight);
  if (!product) return false;
  const ir::ValueId sums = bias.is_none() ? node.results[0] : rewriter.declare(type);
  rewriter.define_product("conv", *product, {bordered.add(), weight.value()}, sums);
  if (!bias.is_none())
    rewriter.define("aten.add.Tensor", {ir::Ref{sums}, by_channel(rewriter, bias, type.rank() - 2), 1}, node.results);
  return true;
}

bool replace_convolution_backward(ProductRewriter& rewriter, const ir::Node& node) {
  const ir::Arg &gradient = node.args[0], &image = node.args[1], &weight = node.args[2];
  const auto window = window_of(std::span(node.args).subspan(4), rewriter.type(image), rewriter.type(weight));
  if (!window) return false;
  const auto wanted = [&](int index) {
    return node.args.back().list()[index].boolean() && rewriter.type(ir::Ref{node.results[index]}).is_tensor();
  };
  const std::array done{wanted(0) && add_image_gradient(rewriter, gradient, weight, *window, node.results[0]),
                        wanted(1) && add_weight_gradient(rewriter, gradient, image, *window, node.results[1])};
  if (!done[0] && !done[1]) return false;
  if (wanted(2)) add_bias_gradient(rewriter, gradient, node.results[2]);
  const std::array left{wanted(0) && !done[0], wanted(1) && !done[1]};
  if (left[0] || left[1]) {
    const auto result = [&](int index) {
      return left[index] ? node.results[index] : rewriter.declare(ir::Type::none());
    };
    ir::ArgList args = node.args;
    args.back() = ir::ArgList{left[0], left[1], false};
    rewriter.define(node.op, std::move(args), {result(0), result(1), rewriter.declare(ir::Type::none())});
  }
  return true;
}

}  // namespace fxfarm::kernels::products
