// Sliding windows as views of a padded image, from which pooling and depthwise convolution are plain reductions.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/rewriter.hpp"

namespace fxfarm::kernels {

/// How a window moves along one dimension of an image.
struct Slide {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  /// Before the image. What follows the image is padded as far as the last window reaches.
  std::int64_t padding = 0;
  std::int64_t dilation = 1;

  std::int64_t reach() const { return (size - 1) * dilation + 1; }
  /// The windows that cover a pixel, as a window over the windows. Pixel q * stride + r has those from q - padding on.
  Slide reversed() const;
};
using Slides = std::vector<Slide>;

/// Adds ops on tensors of the shape [batch, channels, …], which are all laid out alike.
class Images {
 public:
  /// Channels are innermost if they are in `model`.
  Images(Rewriter& rewriter, const ir::Type& model);

  ir::Type type(const ir::Arg& value) const { return rewriter_.type(value); }
  ir::Type dense(ir::DType dtype, const ir::Shape& sizes) const;

  ir::Ref strided(const ir::Arg& base, const ir::Shape& sizes, const ir::Shape& strides);
  /// For each new dimension an old one, or -1 for one of size 1.
  ir::Ref arranged(const ir::Arg& base, const std::vector<int>& dims);
  /// [batch, channels, positions…, taps…]
  ir::Ref windows(const ir::Arg& image, const Slides& slides, const ir::Shape& positions, const ir::Arg& fill);
  /// Pads each dimension after the channels by an amount before and to a total size.
  ir::Ref padded(const ir::Arg& image, const ir::Shape& before, const ir::Shape& totals, const ir::Arg& fill);

  /// Its tensors have one rank.
  ir::Ref pointwise(const char* op, ir::ArgList args, ir::DType dtype);
  ir::Ref cast(const ir::Arg& value, ir::DType dtype);
  ir::Ref sum(const ir::Arg& value, const std::vector<int>& dims, bool keep_dims = false);
  /// These two reduce the last dimensions.
  ir::Ref sum_taps(const ir::Arg& value, std::size_t count);
  ir::Ref max_taps(const ir::Arg& value, std::size_t count);
  /// A vector of `count` integers.
  ir::Ref range(std::int64_t start, std::int64_t step, const ir::Expr& count, ir::DType dtype);
  ir::Ref ones(const ir::Shape& sizes, ir::DType dtype);

  /// [batch, channels, q, 1, …, taps…]: for pixel q * stride + r, the gradients of the windows that may cover it.
  ir::Ref covering(const ir::Arg& gradient, const Slides& slides, const ir::Type& image, const ir::Arg& fill);
  /// [1, channels, 1, r, …, taps…]: the tap of `filter` [channels, 1, taps…] by which each of those covers the pixel,
  /// or zero. A slide with a stride has no dilation.
  ir::Ref covering_taps(const ir::Arg& filter, const Slides& slides);
  /// The image that [batch, channels, q, r, …] holds.
  ir::Ref interleaved(const ir::Arg& phases, const ir::Type& image);

  /// Defines `result`, whatever its dtype and layout.
  void finish(const ir::Arg& value, ir::ValueId result);

 private:
  ir::Ref reduce(const char* op, ir::ArgList args, const std::vector<int>& dims, bool keep_dims);

  Rewriter& rewriter_;
  bool channels_inside_;
};

}  // namespace fxfarm::kernels
