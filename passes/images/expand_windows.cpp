#include "passes/built_in.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/ops.hpp"
#include "kernels/lowering/roles.hpp"
#include "passes/images/sliding.hpp"

namespace fxfarm::passes {

using namespace kernels;

namespace {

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

/// The node's tensors, and the layout of what is made from them: channels are innermost if they are in `model`.
class Images {
 public:
  Images(Rewriter& rewriter, const Node& node, const Type& model)
      : emitter_{rewriter, model.sizes[1] != 1 && model.strides[1] == 1 ? channels_last : Type::contiguous},
        node_(node) {}

  const Emitter& emitter() const { return emitter_; }
  Tensor operator[](std::string_view operand) const { return {emitter_, node_.arg(operand)}; }
  Tensor ones(const Shape& sizes, DType dtype) const { return full(emitter_, emitter_.layout(dtype, sizes), 1); }

  /// Defines a result, whatever its dtype and layout.
  void finish(const Tensor& value, int result = 0) const {
    const DType dtype = emitter_.rewriter.type(node_.results[result]).dtype;
    emitter_.rewriter.define("aten._to_copy.default", {value.arg(), dtype, {}, {}, {}, false, {}},
                             {node_.results[result]});
  }

 private:
  Emitter emitter_;
  const Node& node_;
};

Dims last_dims(const Tensor& x, std::size_t count) {
  return ir::dim_range(x.rank() - static_cast<int>(count), x.rank());
}
Tensor sum_taps(const Tensor& x, std::size_t count) { return sum(x, last_dims(x, count), Keep::no); }
Tensor times(const Tensor& a, const Tensor& b) { return pointwise("aten.mul.Tensor", {a, b}, b.dtype()); }
Tensor either(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return pointwise("aten.where.self", {condition, a, b}, a.dtype());
}

std::optional<Slides> depthwise_slides(const Type& image, const Type& filter, const Node& node) {
  if (image.rank() < 3 || image.rank() != filter.rank() || node.arg("transposed").boolean()) return std::nullopt;
  const ir::Expr& channels = image.sizes[1];
  if (channels == 1 || node.arg("groups").expr() != channels || filter.sizes[0] != channels) return std::nullopt;
  return slides_of(image.rank() - 2, pixels_of(filter), node.arg("stride"), node.arg("padding"), node.arg("dilation"));
}

bool depthwise(Rewriter& rewriter, const Node& node) {
  const Type result = rewriter.type(node.results[0]);
  const auto slides = depthwise_slides(rewriter.type(node.arg("self")), rewriter.type(node.arg("weight")), node);
  if (!slides) return false;
  const Images images(rewriter, node, result);
  const DType dtype = ir::math_type(result.dtype);
  Dims channel(result.rank(), -1);
  channel[1] = 0;
  Dims dims = channel;
  for (int dim = 2; dim < result.rank(); ++dim) dims.push_back(dim);
  const Tensor filter = arranged(images["weight"], dims);
  const Tensor taps = copy(filter, images.emitter().layout(result.dtype, filter.sizes()));
  const Tensor pixels = windows(images["self"], *slides, pixels_of(result), 0);
  const Tensor sums = sum_taps(times(pixels, cast(taps, dtype)), slides->size());
  images.finish(node.arg("bias").is_value() ? sums + arranged(images["bias"], channel) : sums);
  return true;
}

/// Sums each row first, so that all taps read it while it is in the cache, and threads can share out the rows.
Tensor filter_gradient(const Tensor& gradient, const Tensor& image, const Slides& slides) {
  const int rank = gradient.rank();
  Dims dims = ir::dim_range(0, rank);
  dims.resize(rank + slides.size(), -1);
  const Tensor pixels = windows(image, slides, pixels_of(gradient.type()), 0);
  const Tensor spread = cast(arranged(gradient, dims), ir::math_type(gradient.dtype()));
  Dims outer = ir::dim_range(1, rank - 1);
  outer[0] = 0;
  dims = {1, 0};
  for (int k = 0; k < rank - 2; ++k) dims.push_back(rank - 1 + k);
  return arranged(sum(sum(times(pixels, spread), {rank - 1}, Keep::no), outer, Keep::dims), dims);
}

bool depthwise_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.arg("self"));
  const auto slides = depthwise_slides(image, rewriter.type(node.arg("weight")), node);
  const auto strides_and_dilates = [](const Slide& slide) { return slide.stride > 1 && slide.dilation > 1; };
  if (!slides || std::ranges::any_of(*slides, strides_and_dilates)) return false;
  const Images images(rewriter, node, rewriter.type(node.arg("grad")));
  const auto wanted = [&](int k) { return rewriter.type(node.results[k]).is_tensor(); };
  if (wanted(0)) {
    const Tensor taps = cast(covering_taps(images["weight"], *slides), ir::math_type(image.dtype));
    const Tensor terms = times(covering(images["grad"], *slides, image, 0), taps);
    images.finish(interleaved(sum_taps(terms, slides->size()), image));
  }
  if (wanted(1)) images.finish(filter_gradient(images["grad"], images["self"], *slides), 1);
  if (wanted(2)) {
    Shape dims{0};
    for (int dim = 2; dim < image.rank(); ++dim) dims.emplace_back(dim);
    rewriter.define("aten.sum.dim_IntList", {node.arg("grad"), dims, false, {}}, {node.results[2]});
  }
  return true;
}

std::optional<Slides> pooling_slides(const Node& node, const Type& image) {
  if (image.rank() != pooled_rank) return std::nullopt;
  const Arg dilation = node.takes("dilation") ? node.arg("dilation") : Shape{1};
  return slides_of(2, node.arg("kernel_size"), node.arg("stride"), node.arg("padding"), dilation);
}

/// The pixel that eager picks in each window: the last NaN, or else the first maximum. One reduction finds it, since a
/// NaN counts as its position and a maximum as the complement of that.
Tensor winners(const Type& image, const Slides& slides, const Tensor& pixels, const Tensor& maxima) {
  const ir::Expr &height = image.sizes[2], &width = image.sizes[3];
  const bool narrow = (height * width).constant().value_or(INT64_MAX) < INT32_MAX;
  const std::int64_t lowest = narrow ? INT32_MIN : INT64_MIN;
  const auto numbered = [&](std::int64_t first, std::int64_t step) {
    const Tensor all = arange(pixels.emitter(), first, step, height * width, narrow ? DType::int32 : DType::int64);
    return windows(strided(all, {1, 1, height, width}, {0, 0, width, 1}), slides, pixels_of(maxima.type()), lowest);
  };
  const Tensor is_nan = unequal(pixels, pixels);
  const Tensor is_max = equal(pixels, arranged(maxima, {0, 1, 2, 3, -1, -1}));
  const Tensor if_number = either(is_max, numbered(-1, -1), lowest);
  const Tensor key = amax(either(is_nan, numbered(0, 1), if_number), {4, 5}, Keep::no);
  return binary("aten.maximum.default", key, unary("aten.bitwise_not.default", key));
}

/// Gives the maxima and their indices.
bool max_pool(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.arg("self"));
  const auto slides = pooling_slides(node, image);
  // A dilated window may lie wholly in the padding, and then has no pixel to name.
  const auto may_miss = [](const Slide& slide) { return slide.dilation > 1 && slide.padding > 0; };
  if (!slides || std::ranges::any_of(*slides, may_miss)) return false;
  const Type result = rewriter.type(node.results[0]);
  const Images images(rewriter, node, result);
  const Tensor pixels = windows(images["self"], *slides, pixels_of(result), -std::numeric_limits<double>::infinity());
  rewriter.define("aten.amax.default", {pixels.arg(), Shape{4, 5}, false}, {node.results[0]});
  images.finish(winners(image, *slides, pixels, {images.emitter(), node.results[0]}), 1);
  return true;
}

bool max_pool_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.results[0]);
  const auto slides = pooling_slides(node, image);
  if (!slides) return false;
  const Images images(rewriter, node, image);
  const Tensor chosen = covering(images["indices"], *slides, image, -1);
  const Shape blocks = chosen.sizes();
  const ir::Expr &width = image.sizes[3], down = (*slides)[0].stride, across = (*slides)[1].stride;
  const Tensor pixel =
      strided(arange(images.emitter(), 0, 1, blocks[2] * down * width + blocks[4] * across, DType::int64),
              {1, 1, blocks[2], down, blocks[4], across, 1, 1}, {0, 0, down * width, width, across, 1, 0, 0});
  const Tensor won = equal(chosen, pixel);
  const Tensor gradients = cast(covering(images["grad"], *slides, image, 0), ir::math_type(image.dtype));
  images.finish(interleaved(sum_taps(either(won, gradients, 0), 2), image));
  return true;
}

/// `value` divided by the size of each window.
Tensor averaged(const Images& images, const Node& node, const Tensor& value, const Type& image, Slides slides) {
  if (const Arg& given = node.arg("divisor_override"); !given.is_none()) return value / given.expr();
  const bool counts_padding = node.arg("count_include_pad").boolean();
  const bool unpadded = slides[0].padding == 0 && slides[1].padding == 0;
  if (!node.arg("ceil_mode").boolean() && (counts_padding || unpadded))
    return value / (slides[0].size * slides[1].size);
  Shape counted{1, 1, image.sizes[2], image.sizes[3]};
  for (int k = 0; k < 2 && counts_padding; ++k)
    counted[2 + k] = counted[2 + k] + 2 * std::exchange(slides[k].padding, 0);
  const Shape positions = pixels_of(value.type());
  return value / sum_taps(windows(images.ones(counted, value.dtype()), slides, positions, 0), 2);
}

bool average_pool(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.arg("self"));
  const auto slides = pooling_slides(node, image);
  if (!slides) return false;
  const Type result = rewriter.type(node.results[0]);
  const Images images(rewriter, node, result);
  const Tensor pixels = cast(windows(images["self"], *slides, pixels_of(result), 0), ir::math_type(image.dtype));
  images.finish(averaged(images, node, sum_taps(pixels, 2), image, *slides));
  return true;
}

bool average_pool_backward(Rewriter& rewriter, const Node& node) {
  const Type image = rewriter.type(node.results[0]);
  const auto slides = pooling_slides(node, image);
  if (!slides) return false;
  const Images images(rewriter, node, image);
  const Tensor shares = averaged(images, node, cast(images["grad"], ir::math_type(image.dtype)), image, *slides);
  const Tensor covers = covering_taps(images.ones({1, 1, (*slides)[0].size, (*slides)[1].size}, DType::bool_), *slides);
  images.finish(interleaved(sum_taps(either(covers, covering(shares, *slides, image, 0), 0), 2), image));
  return true;
}

// clang-format off
const ir::OpRules<bool (*)(Rewriter&, const Node&)> rules(ir::OpKind::other, {
    {"aten.convolution.default", "", depthwise},
    {"aten.convolution_backward.default", "", depthwise_backward},
    {"aten.max_pool2d_with_indices.default", "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode", max_pool},
    {"aten.max_pool2d_with_indices_backward.default", "Tensor grad, Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode, Tensor indices", max_pool_backward},
    {"aten.avg_pool2d.default", "Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, int? divisor_override", average_pool},
    {"aten.avg_pool2d_backward.default", "Tensor grad, Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, int? divisor_override", average_pool_backward},
});
// clang-format on

bool suits(const Rewriter& rewriter, const Node& node, const Sizes& sizes) {
  const auto is_plain = [&](ir::ValueId value) {
    const Type& type = rewriter.graph().type(value);
    return type.is_tensor() && !type.is_foreign() && ir::has_kernels(type.dtype) && !sizes.data_dependent(type) &&
           sizes.elements(type) > 0;
  };
  const auto is_made = [&](ir::ValueId value) {
    const Type& type = rewriter.graph().type(value);
    return type.kind == ir::TypeKind::none || (is_plain(value) && ir::is_dense(type));
  };
  return may_fuse(node) && !node.origin.is_exact() && ir::is_floating(rewriter.type(node.args[0]).dtype) &&
         std::ranges::all_of(ir::operands_of(node), is_plain) && std::ranges::all_of(node.results, is_made);
}

}  // namespace

bool expand_windows(ir::Graph& graph, const PassContext& context) {
  const Sizes sizes(context.program.symbols);
  Rewriter rewriter(graph);
  return rewriter.redefine([&](const Node& node) {
    if (ir::info(context.target).runs_grids() && node.op.starts_with("aten.convolution")) return false;  // cuDNN's.
    const auto* rule = rules.find(node.op);
    return rule != nullptr && suits(rewriter, node, sizes) && (*rule)(rewriter, node);
  });
}

}  // namespace fxfarm::passes
