#include "kernels/images/windows.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

#include "kernels/images/sliding.hpp"
#include "kernels/lowering/roles.hpp"

namespace fxfarm::kernels {
namespace {

using ir::Arg;
using ir::DType;
using ir::Node;
using ir::Ref;
using ir::Shape;
using ir::Type;

constexpr int pooled_rank = 4;

Shape pixels_of(const Type& image) { return {image.sizes.begin() + 2, image.sizes.end()}; }

/// A list of one number stands for that number in each dimension. Nothing if a number is symbolic or out of place.
std::optional<Slides> slides_of(int dims, const Arg& size, const Arg& stride, const Arg& padding, const Arg& dilation) {
  Slides slides(dims);
  const auto take = [&](const Arg& arg, std::int64_t Slide::* field, std::int64_t least) {
    const ir::ArgList& items = arg.list();
    if (items.size() != 1 && items.size() != slides.size()) return false;
    for (std::size_t k = 0; k < slides.size(); ++k) {
      const auto* number = items[k % items.size()].get<std::int64_t>();
      if (number == nullptr || *number < least || *number > INT32_MAX) return false;
      slides[k].*field = *number;
    }
    return true;
  };
  const bool plain = take(size, &Slide::size, 1) && take(stride.list().empty() ? size : stride, &Slide::stride, 1) &&
                     take(padding, &Slide::padding, 0) && take(dilation, &Slide::dilation, 1);
  return plain ? std::optional(slides) : std::nullopt;
}

/// A vector as [1, channels, 1, …].
Ref by_channel(Images& images, const Arg& vector, int rank) {
  std::vector<int> dims(rank, -1);
  dims[1] = 0;
  return images.arranged(vector, dims);
}

/// `args` are stride, padding, dilation, transposed, output padding and groups.
std::optional<Slides> depthwise_slides(const Type& image, const Type& filter, std::span<const Arg> args) {
  if (image.rank() < 3 || image.rank() != filter.rank() || args[3].boolean()) return std::nullopt;
  const ir::Expr& channels = image.sizes[1];
  if (channels == 1 || args[5].expr() != channels || filter.sizes[0] != channels) return std::nullopt;
  return slides_of(image.rank() - 2, pixels_of(filter), args[0], args[1], args[2]);
}

/// (image, filter, bias, …)
bool depthwise(Rewriter& rewriter, const Node& node) {
  const Type result = rewriter.type(Ref{node.results[0]});
  const auto slides =
      depthwise_slides(rewriter.type(node.args[0]), rewriter.type(node.args[1]), std::span(node.args).subspan(3));
  if (!slides) return false;
  Images images(rewriter, result);
  const DType dtype = ir::math_type(result.dtype);
  std::vector<int> dims(result.rank(), -1);
  dims[1] = 0;
  for (int dim = 2; dim < result.rank(); ++dim) dims.push_back(dim);
  const Ref taps = images.pointwise("aten.clone.default", {images.arranged(node.args[1], dims), Arg()}, result.dtype);
  const Ref windows = images.windows(node.args[0], *slides, pixels_of(result), 0);
  Ref sums =
      images.sum_taps(images.pointwise("aten.mul.Tensor", {windows, images.cast(taps, dtype)}, dtype), slides->size());
  if (node.args[2].is_value()) {
    sums = images.pointwise("aten.add.Tensor", {sums, by_channel(images, node.args[2], result.rank()), 1}, dtype);
  }
  images.finish(sums, node.results[0]);
  return true;
}

/// Sums each row first, so that all taps read it while it is in the cache, and threads can share out the rows.
void add_filter_gradient(Images& images, const Node& node, const Slides& slides) {
  const Type gradient = images.type(node.args[0]);
  const DType dtype = ir::math_type(gradient.dtype);
  const int rank = gradient.rank();
  std::vector<int> dims(rank + slides.size(), -1);
  std::iota(dims.begin(), dims.begin() + rank, 0);
  const Ref windows = images.windows(node.args[1], slides, pixels_of(gradient), 0);
  const Ref spread = images.cast(images.arranged(node.args[0], dims), dtype);
  const Ref rows = images.sum(images.pointwise("aten.mul.Tensor", {windows, spread}, dtype), {rank - 1});

  std::vector<int> outer(rank - 2);
  std::iota(outer.begin(), outer.end(), 1);
  outer[0] = 0;
  const Ref sums = images.sum(rows, outer, true);
  dims = {1, 0};
  for (int k = 0; k < rank - 2; ++k) dims.push_back(rank - 1 + k);
  images.finish(images.arranged(sums, dims), node.results[1]);
}

/// (gradient, image, filter, bias sizes, …, mask)
bool depthwise_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.args[1]);
  const auto slides = depthwise_slides(image, rewriter.type(node.args[2]), std::span(node.args).subspan(4));
  const auto strides_and_dilates = [](const Slide& slide) { return slide.stride > 1 && slide.dilation > 1; };
  if (!slides || std::ranges::any_of(*slides, strides_and_dilates)) return false;
  Images images(rewriter, rewriter.type(node.args[0]));
  const DType dtype = ir::math_type(image.dtype);
  const auto wanted = [&](int k) { return rewriter.type(Ref{node.results[k]}).is_tensor(); };
  if (wanted(0)) {
    const Ref taps = images.cast(images.covering_taps(node.args[2], *slides), dtype);
    const Ref terms =
        images.pointwise("aten.mul.Tensor", {images.covering(node.args[0], *slides, image, 0), taps}, dtype);
    images.finish(images.interleaved(images.sum_taps(terms, slides->size()), image), node.results[0]);
  }
  if (wanted(1)) add_filter_gradient(images, node, *slides);
  if (wanted(2)) {
    Shape dims{0};
    for (int dim = 2; dim < image.rank(); ++dim) dims.emplace_back(dim);
    rewriter.define("aten.sum.dim_IntList", {node.args[0], dims, false, {}}, {node.results[2]});
  }
  return true;
}

/// The pixel that eager picks in each window: the last NaN, or else the first maximum. One reduction finds it, since a
/// NaN counts as its position and a maximum as the complement of that.
Ref winners(Images& images, const Type& image, const Slides& slides, Ref windows, Ref maxima) {
  const ir::Expr pixels = image.sizes[2] * image.sizes[3];
  const bool narrow = pixels.constant().value_or(INT64_MAX) < INT32_MAX;
  const DType dtype = narrow ? DType::int32 : DType::int64;
  const std::int64_t lowest = narrow ? INT32_MIN : INT64_MIN;
  const auto numbered = [&](std::int64_t first, std::int64_t step) {
    const Ref plane = images.strided(images.range(first, step, pixels, dtype), {1, 1, image.sizes[2], image.sizes[3]},
                                     {0, 0, image.sizes[3], 1});
    return images.windows(plane, slides, pixels_of(images.type(maxima)), lowest);
  };
  const Ref is_nan = images.pointwise("aten.ne.Tensor", {windows, windows}, DType::bool_);
  const Ref is_max =
      images.pointwise("aten.eq.Tensor", {windows, images.arranged(maxima, {0, 1, 2, 3, -1, -1})}, DType::bool_);
  const Ref if_number = images.pointwise("aten.where.self", {is_max, numbered(-1, -1), lowest}, dtype);
  const Ref key = images.max_taps(images.pointwise("aten.where.self", {is_nan, numbered(0, 1), if_number}, dtype), 2);
  const Ref complement = images.pointwise("aten.bitwise_not.default", ir::ArgList(1, key), dtype);
  return images.pointwise("aten.maximum.default", {key, complement}, dtype);
}

/// (image, size, stride, padding, dilation, ceil mode) -> maxima, indices
bool max_pool(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.args[0]);
  const auto slides = slides_of(2, node.args[1], node.args[2], node.args[3], node.args[4]);
  // A dilated window may lie wholly in the padding, and then has no pixel to name.
  const auto may_miss = [](const Slide& slide) { return slide.dilation > 1 && slide.padding > 0; };
  if (!slides || image.rank() != pooled_rank || std::ranges::any_of(*slides, may_miss)) return false;
  const Type result = rewriter.type(Ref{node.results[0]});
  Images images(rewriter, result);
  const Ref windows =
      images.windows(node.args[0], *slides, pixels_of(result), -std::numeric_limits<double>::infinity());
  rewriter.define("aten.amax.default", {windows, Shape{4, 5}, false}, {node.results[0]});
  images.finish(winners(images, image, *slides, windows, Ref{node.results[0]}), node.results[1]);
  return true;
}

/// (gradient, image, size, stride, padding, dilation, ceil mode, indices)
bool max_pool_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(Ref{node.results[0]});
  const auto slides = slides_of(2, node.args[2], node.args[3], node.args[4], node.args[5]);
  if (!slides || image.rank() != pooled_rank) return false;
  Images images(rewriter, image);
  const DType dtype = ir::math_type(image.dtype);
  const Ref chosen = images.covering(node.args[7], *slides, image, -1);
  const Shape blocks = images.type(chosen).sizes;
  const ir::Expr &width = image.sizes[3], down = (*slides)[0].stride, across = (*slides)[1].stride;
  const Ref pixel =
      images.strided(images.range(0, 1, blocks[2] * down * width + blocks[4] * across, DType::int64),
                     {1, 1, blocks[2], down, blocks[4], across, 1, 1}, {0, 0, down * width, width, across, 1, 0, 0});
  const Ref won = images.pointwise("aten.eq.Tensor", {chosen, pixel}, DType::bool_);
  const Ref gradients = images.cast(images.covering(node.args[0], *slides, image, 0), dtype);
  const Ref terms = images.pointwise("aten.where.self", {won, gradients, 0}, dtype);
  images.finish(images.interleaved(images.sum_taps(terms, 2), image), node.results[0]);
  return true;
}

/// `value` divided by the size of each window. `options` are ceil mode, whether padding counts, and a given divisor.
Ref averaged(Images& images, Ref value, const Type& image, Slides slides, std::span<const Arg> options) {
  const Type type = images.type(value);
  const bool counts_padding = options[1].boolean();
  const bool unpadded = slides[0].padding == 0 && slides[1].padding == 0;
  Arg divisor = options[2].is_none() ? Arg(slides[0].size * slides[1].size) : options[2];
  if (options[2].is_none() && (options[0].boolean() || !(counts_padding || unpadded))) {
    Shape counted{1, 1, image.sizes[2], image.sizes[3]};
    for (int k = 0; k < 2 && counts_padding; ++k)
      counted[2 + k] = counted[2 + k] + 2 * std::exchange(slides[k].padding, 0);
    divisor = images.sum_taps(images.windows(images.ones(counted, type.dtype), slides, pixels_of(type), 0), 2);
  }
  return images.pointwise("aten.div.Tensor", {value, divisor}, type.dtype);
}

/// (image, size, stride, padding, …)
bool average_pool(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.args[0]);
  const auto slides = slides_of(2, node.args[1], node.args[2], node.args[3], Shape{1});
  if (!slides || image.rank() != pooled_rank) return false;
  const Type result = rewriter.type(Ref{node.results[0]});
  Images images(rewriter, result);
  const Ref windows = images.windows(node.args[0], *slides, pixels_of(result), 0);
  const Ref sums = images.sum_taps(images.cast(windows, ir::math_type(image.dtype)), 2);
  images.finish(averaged(images, sums, image, *slides, std::span(node.args).subspan(4)), node.results[0]);
  return true;
}

/// (gradient, image, size, stride, padding, …)
bool average_pool_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(Ref{node.results[0]});
  const auto slides = slides_of(2, node.args[2], node.args[3], node.args[4], Shape{1});
  if (!slides || image.rank() != pooled_rank) return false;
  Images images(rewriter, image);
  const DType dtype = ir::math_type(image.dtype);
  const Ref shares =
      averaged(images, images.cast(node.args[0], dtype), image, *slides, std::span(node.args).subspan(5));
  const Ref covers =
      images.covering_taps(images.ones({1, 1, (*slides)[0].size, (*slides)[1].size}, DType::bool_), *slides);
  const Ref terms = images.pointwise("aten.where.self", {covers, images.covering(shares, *slides, image, 0), 0}, dtype);
  images.finish(images.interleaved(images.sum_taps(terms, 2), image), node.results[0]);
  return true;
}

bool suits(const Rewriter& rewriter, const Node& node) {
  const auto is_plain = [&](ir::ValueId value) {
    const Type& type = rewriter.graph().type(value);
    return type.is_tensor() && !type.exotic && ir::has_kernels(type.dtype) && !rewriter.sizes().data_dependent(type) &&
           rewriter.sizes().elements(type) > 0;
  };
  const auto is_made = [&](ir::ValueId value) {
    const Type& type = rewriter.graph().type(value);
    return type.kind == ir::TypeKind::none || (is_plain(value) && ir::is_dense(type));
  };
  return may_fuse(node) && !node.origin.is_exact() && ir::is_floating(rewriter.type(node.args[0]).dtype) &&
         std::ranges::all_of(ir::operands_of(node), is_plain) && std::ranges::all_of(node.results, is_made);
}

}  // namespace

void expand_windows(ir::Graph& graph, const Sizes& sizes) {
  static const std::map<std::string_view, bool (*)(Rewriter&, const Node&)> rules = {
      {"aten.convolution.default", depthwise},
      {"aten.convolution_backward.default", depthwise_backward},
      {"aten.max_pool2d_with_indices.default", max_pool},
      {"aten.max_pool2d_with_indices_backward.default", max_pool_backward},
      {"aten.avg_pool2d.default", average_pool},
      {"aten.avg_pool2d_backward.default", average_pool_backward},
  };
  Rewriter rewriter(graph, sizes);
  rewriter.rewrite([&](const Node& node) {
    const auto rule = rules.find(node.op);
    return rule != rules.end() && suits(rewriter, node) && rule->second(rewriter, node);
  });
}

}  // namespace fxfarm::kernels
