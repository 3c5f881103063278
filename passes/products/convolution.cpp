// Convolutions without groups as products. The windows are read where they lie, in a copy of the image with a border.
#include "passes/products/selector.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "kernels/products/tiling.hpp"
#include "passes/images/sliding.hpp"
#include "passes/tensor.hpp"

namespace fxfarm::passes {

using namespace kernels;
using namespace kernels::products;

namespace {

using std::nullopt;

/// Pixels that lie a multiple of so many floats apart share too few sets of the first-level cache for a window.
constexpr int crowding_pitch = 256;
/// A stride of 3 in two dimensions. Each phase is a product, and a piece of a kernel to compile.
constexpr int most_phases = 9;

/// One entry for each dimension of the image.
struct Window {
  ir::Shape stride;
  ir::Shape padding;
  ir::Shape dilation;
};

std::optional<Window> window_of(const ir::Node& node, const ir::Type& image, const ir::Type& weight) {
  if (node.arg("transposed").boolean() || node.arg("groups").expr() != 1 || image.rank() != weight.rank())
    return nullopt;
  const auto each_dimension = [&](const ir::Arg& arg) {
    ir::Shape values = arg.shape();
    values.resize(image.rank() - 2, ir::Expr(values.at(0)));
    return values;
  };
  return Window{each_dimension(node.arg("stride")), each_dimension(node.arg("padding")),
                each_dimension(node.arg("dilation"))};
}

/// An image with a border of zeros, which is added to the graph only once it is needed.
class Bordered {
 public:
  Bordered(Selector& rewriter, const ir::Arg& image, const ir::Shape& border)
      : rewriter_(rewriter), image_(image), type_(rewriter.type(image)) {
    if (std::ranges::all_of(border, [](const ir::Expr& width) { return width == 0; })) return;
    for (int dim = type_.rank() - 1; dim >= 2; --dim) {
      pads_.insert(pads_.end(), 2, border[dim - 2]);
      type_.sizes[dim] = type_.sizes[dim] + 2 * border[dim - 2];
    }
    const bool channels_inside = type_.strides[1] == 1;
    if (channels_inside && ir::mod(type_.sizes[1], crowding_pitch) == 0) {
      pads_.insert(pads_.end(), {0, cache_line_floats});
      type_.sizes[1] = type_.sizes[1] + cache_line_floats;
    }
    type_ = channels_inside ? channels_last(type_.dtype, type_.sizes) : ir::Type::contiguous(type_.dtype, type_.sizes);
  }

  const ir::Shape& strides() const { return type_.strides; }
  ir::ValueId add() const {
    return pads_.empty() ? image_.value() : rewriter_.add("aten.constant_pad_nd.default", {image_, pads_, 0}, type_).id;
  }

 private:
  Selector& rewriter_;
  const ir::Arg& image_;
  ir::Type type_;
  ir::Shape pads_;
};

/// The layout in which a weight meets an image with these strides. Pairs of bfloat16 need its channels inside too.
ir::Type filter_for(const Selector& rewriter, const ir::Arg& weight, const ir::Shape& image) {
  const ir::Type stored = rewriter.type(weight);
  const bool takes_pairs = rewriter.instructions_for(stored.dtype) == Instructions::avx512;
  return takes_pairs && image[1] == 1 ? channels_last(stored.dtype, stored.sizes) : stored;
}

ir::ValueId laid_out(Selector& rewriter, const ir::Arg& weight, const ir::Type& filter) {
  if (ir::same_layout(rewriter.type(weight), filter)) return weight.value();
  return rewriter.add("aten.clone.default", {weight, {}}, filter).id;
}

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

/// The image gradient of a convolution with a stride. The pixels `q * stride + r` of each phase `r` meet only some of
/// the taps, so each phase is a product of its own, and the results are interleaved.
class Phases {
 public:
  /// `slides` have no dilation.
  Phases(Selector& rewriter, const ir::Arg& gradient, const ir::Arg& weight, Slides slides, ir::ValueId result)
      : rewriter_(rewriter),
        weight_(weight),
        slides_(std::move(slides)),
        result_(result),
        image_(rewriter.type(ir::Ref{result})),
        filter_(channels_last(image_.dtype, rewriter.type(weight).sizes)),
        bordered_(rewriter, gradient, borders()) {}

  bool add() {
    std::map<Phase, ir::Product> products;
    for (const Phase& phase : phases()) {
      const std::optional<Contraction> sum = contraction(phase);
      if (!sum) continue;
      const auto product = rewriter_.choose(*sum, pieces_type(slides_.size()), weight_);
      if (!product) return false;
      products[phase] = *product;
    }
    const ir::ValueId filter = laid_out(rewriter_, weight_, filter_);
    const ir::Ref all = join({}, products, {bordered_.add(), filter});
    const ir::Shape nested = rewriter_.type(all).strides;
    ir::Shape strides{nested.front(), 1};
    for (std::size_t k = 0; k < slides_.size(); ++k) strides.push_back(nested[2 * k + 2]);
    rewriter_.define("aten.clone.default", {as_strided(rewriter_.tensor(all), image_.sizes, strides).arg(), {}},
                     {result_});
    return true;
  }

 private:
  using Phase = std::vector<std::int64_t>;

  std::vector<Phase> phases() const {
    std::vector<Phase> all(1);
    for (const Slide& slide : slides_) {
      for (const Phase& outer : std::exchange(all, {})) {
        for (std::int64_t r = 0; r < slide.stride; ++r) all.emplace_back(outer).push_back(r);
      }
    }
    return all;
  }

  /// Enough for the windows before the first pixel, and for those after the last whole stride.
  ir::Shape borders() const {
    ir::Shape widths;
    for (const auto& [size, stride, padding, dilation] : slides_) {
      const ir::Expr after = ir::floordiv(size - 2 * padding + stride - 2, stride) + (stride - 1 + padding) / stride;
      widths.push_back(ir::max(ir::max(ir::floordiv(size - 1 - padding, stride), after), 0));
    }
    return widths;
  }

  /// [image, q, r, q, r, …, channel], where the first `fixed` dimensions have one phase each.
  ir::Type pieces_type(std::size_t fixed) const {
    ir::Shape sizes{image_.sizes[0]};
    for (std::size_t k = 0; k < slides_.size(); ++k) {
      const std::int64_t stride = slides_[k].stride;
      sizes.insert(sizes.end(), {ir::ceil_div(image_.sizes[k + 2], stride), k < fixed ? 1 : stride});
    }
    sizes.push_back(image_.sizes[1]);
    return ir::Type::contiguous(image_.dtype, std::move(sizes));
  }

  /// None for a phase that no tap meets.
  std::optional<Contraction> contraction(const Phase& phase) const {
    const ir::Shape& gradient = bordered_.strides();
    const ir::Shape sizes = pieces_type(slides_.size()).sizes;
    const ir::Shape widths = borders();
    Contraction sum{.kept = {{sizes[0], {gradient[0], nullopt}}},
                    .summed = {{filter_.sizes[0], {gradient[1], filter_.strides[0]}}}};
    for (std::size_t k = 0; k < slides_.size(); ++k) {
      const auto& [size, stride, padding, dilation] = slides_[k];
      const std::int64_t first_tap = (phase[k] + padding) % stride;
      if (first_tap >= size) return nullopt;
      sum.kept.insert(sum.kept.end(), {{sizes[2 * k + 1], {gradient[k + 2], nullopt}}, {1, {}}});
      sum.summed.push_back(
          {(size - first_tap + stride - 1) / stride, {-gradient[k + 2], filter_.strides[k + 2] * stride}});
      sum.offsets[0] = sum.offsets[0] + (widths[k] + (phase[k] + padding) / stride) * gradient[k + 2];
      sum.offsets[1] = sum.offsets[1] + first_tap * filter_.strides[k + 2];
    }
    sum.kept.push_back({sizes.back(), {nullopt, filter_.strides[1]}});
    return sum;
  }

  /// All phases that start with `phase`.
  ir::Ref join(const Phase& phase, const std::map<Phase, ir::Product>& products, std::array<ir::ValueId, 2> operands) {
    const ir::Type type = pieces_type(phase.size());
    if (phase.size() < slides_.size()) {
      ir::ArgList pieces;
      for (std::int64_t r = 0; r < slides_[phase.size()].stride; ++r) {
        Phase longer = phase;
        longer.push_back(r);
        pieces.emplace_back(join(longer, products, operands));
      }
      return rewriter_.add("aten.cat.default", {pieces, 2 * std::ssize(phase) + 2}, type);
    }
    if (!products.contains(phase))
      return rewriter_.add("aten.full.default", {type.sizes, 0, type.dtype, {}, {}, {}}, type);
    const ir::ValueId sums = rewriter_.declare(type);
    rewriter_.define_product("conv_backward", products.at(phase), operands, sums);
    return {sums};
  }

  Selector& rewriter_;
  const ir::Arg& weight_;
  Slides slides_;
  ir::ValueId result_;
  ir::Type image_;
  /// With consecutive channels, which any subset of the taps is packed from.
  ir::Type filter_;
  Bordered bordered_;
};

/// None unless `Phases` can take them.
std::optional<Slides> strided_slides(const Window& window, const ir::Type& filter) {
  Slides slides;
  std::int64_t phases = 1;
  for (std::size_t k = 0; k < window.stride.size(); ++k) {
    const auto size = filter.sizes[k + 2].constant(), stride = window.stride[k].constant(),
               padding = window.padding[k].constant();
    if (!size || !stride || !padding || window.dilation[k] != 1) return nullopt;
    slides.push_back({*size, *stride, *padding});
    phases *= *stride;
  }
  return phases > 1 && phases <= most_phases ? std::optional(slides) : nullopt;
}

bool add_image_gradient(Selector& rewriter, const ir::Arg& gradient, const ir::Arg& weight, const Window& window,
                        ir::ValueId result) {
  const ir::Type filter = filter_for(rewriter, weight, rewriter.type(gradient).strides);
  const ir::Type type = rewriter.type(ir::Ref{result});
  if (auto slides = strided_slides(window, filter)) return Phases(rewriter, gradient, weight, *slides, result).add();
  ir::Shape border;
  for (int dim = 2; dim < filter.rank(); ++dim) {
    border.push_back((filter.sizes[dim] - 1) * window.dilation[dim - 2] - window.padding[dim - 2]);
    if (window.stride[dim - 2] != 1 || border.back().constant().value_or(-1) < 0)
      return rewriter.decline("its stride, dilation or padding does not suit the image's gradient");
  }
  const Bordered bordered(rewriter, gradient, border);
  const auto product = rewriter.choose(towards_image(bordered.strides(), filter, type, window), type, weight);
  if (product)
    rewriter.define_product("conv_backward", *product, {bordered.add(), laid_out(rewriter, weight, filter)}, result);
  return product.has_value();
}

bool add_weight_gradient(Selector& rewriter, const ir::Arg& gradient, const ir::Arg& image, const Window& window,
                         ir::ValueId result) {
  const ir::Type type = rewriter.type(ir::Ref{result});
  const Bordered bordered(rewriter, image, window.padding);
  const auto product =
      rewriter.choose(towards_weight(rewriter.type(gradient), bordered.strides(), type, window), type, image);
  if (product) rewriter.define_product("conv_weight_backward", *product, {gradient.value(), bordered.add()}, result);
  return product.has_value();
}

void add_bias_gradient(Selector& rewriter, const ir::Arg& gradient, ir::ValueId result) {
  ir::Shape dims{0};
  for (int dim = 2; dim < rewriter.type(gradient).rank(); ++dim) dims.emplace_back(dim);
  rewriter.define("aten.sum.dim_IntList", {gradient, dims, false, {}}, {result});
}

}  // namespace

bool replace_convolution(Selector& rewriter, const ir::Node& node) {
  const ir::Arg &image = node.arg("self"), &weight = node.arg("weight"), &bias = node.arg("bias");
  const ir::Type type = rewriter.type(ir::Ref{node.results[0]});
  const auto window = window_of(node, rewriter.type(image), rewriter.type(weight));
  if (!window) return rewriter.decline("it is transposed, has groups or has no batch");
  const Bordered bordered(rewriter, image, window->padding);
  const ir::Type filter = filter_for(rewriter, weight, bordered.strides());
  const auto product = rewriter.choose(forward(bordered.strides(), filter, type, *window), type, weight);
  if (!product) return false;
  rewriter.round_once(node.results[0], [&](ir::ValueId wide) {
    const ir::ValueId sums = bias.is_none() ? wide : rewriter.declare(rewriter.type(wide));
    rewriter.define_product("conv", *product, {bordered.add(), laid_out(rewriter, weight, filter)}, sums);
    if (bias.is_none()) return;
    const Tensor addend = by_channel(rewriter.widened(bias), type.rank() - 2);
    rewriter.define("aten.add.Tensor", {ir::Ref{sums}, addend.arg(), 1}, {wide});
  });
  return true;
}

bool replace_convolution_backward(Selector& rewriter, const ir::Node& node) {
  const ir::Arg &gradient = node.arg("grad"), &image = node.arg("self"), &weight = node.arg("weight");
  const auto window = window_of(node, rewriter.type(image), rewriter.type(weight));
  if (!window) return rewriter.decline("it is transposed, has groups or has no batch");
  const auto wanted = [&](int index) {
    return node.arg("output_mask").list()[index].boolean() && rewriter.type(ir::Ref{node.results[index]}).is_tensor();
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

}  // namespace fxfarm::passes
