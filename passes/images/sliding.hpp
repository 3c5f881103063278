// Sliding windows as views of a padded image, from which pooling and depthwise convolution are plain reductions.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/tensor.hpp"

namespace fxfarm::passes {

/// How a window moves along one dimension of an image.
struct Slide {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  /// Before the image. What follows the image is padded as far as the last window reaches.
  std::int64_t padding = 0;
  std::int64_t dilation = 1;

  std::int64_t extent() const { return (size - 1) * dilation + 1; }
  /// The windows that cover a pixel, as a window over the windows. Pixel q * stride + r has those from q - padding on.
  Slide reversed() const;
};
using Slides = std::vector<Slide>;

// These take tensors of the shape [batch, channels, …], whose emitter has a layout.

/// [batch, channels, positions…, taps…]
Tensor windows(const Tensor& image, const Slides& slides, const ir::Shape& positions, const ir::Arg& fill);
/// [batch, channels, q, 1, …, taps…]: for pixel q * stride + r, the gradients of the windows that may cover it.
Tensor covering(const Tensor& gradient, const Slides& slides, const ir::Type& image, const ir::Arg& fill);
/// [1, channels, 1, r, …, taps…]: the tap of `filter` [channels, 1, taps…] by which each of those covers the pixel,
/// or zero. A slide with a stride has no dilation.
Tensor covering_taps(const Tensor& filter, const Slides& slides);
/// The image that [batch, channels, q, r, …] holds.
Tensor interleaved(const Tensor& phases, const ir::Type& image);

}  // namespace fxfarm::passes
