#include "passes/images/sliding.hpp"

#include <algorithm>

#include "ir/checked.hpp"

namespace fxfarm::passes {

namespace {

using ir::Arg;
using ir::Expr;
using ir::Shape;
using ir::Type;

/// Batch and channels.
constexpr int leading_dims = 2;

/// Pads each dimension after the channels by an amount before and to a total size.
Tensor padded(const Tensor& image, const Shape& before, const Shape& totals, const Arg& fill) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): emitting moves the types
  const Type old = image.type();
  Shape sizes = old.sizes;
  Shape amounts;
  for (std::size_t k = totals.size(); k-- > 0;) {
    amounts.insert(amounts.end(), {before[k], totals[k] - before[k] - sizes[leading_dims + k]});
    sizes[leading_dims + k] = totals[k];
  }
  const auto adds_nothing = [](const Expr& amount) { return amount.is_constant() && amount.value() <= 0; };
  const auto is_zero = [](const Expr& amount) { return amount == 0; };
  if (std::ranges::all_of(before, is_zero) && std::ranges::all_of(amounts, adds_nothing)) return image;
  return emit(image.emitter(), "aten.constant_pad_nd.default", {image.arg(), amounts, fill},
              image.emitter().layout(old.dtype, sizes));
}

}  // namespace

Slide Slide::reversed() const {
  if (stride == 1) return {.size = size, .padding = extent() - 1 - padding, .dilation = dilation};
  const std::int64_t before = ir::floor_div(extent() - 1 - padding, stride);
  return {.size = before + 1 + (stride - 1 + padding) / stride, .padding = before};
}

Tensor windows(const Tensor& image, const Slides& slides, const Shape& positions, const Arg& fill) {
  Shape before;
  Shape totals;
  for (std::size_t k = 0; k < slides.size(); ++k) {
    before.emplace_back(slides[k].padding);
    totals.push_back((positions[k] - 1) * slides[k].stride + slides[k].extent());
  }
  const Tensor whole = padded(image, before, totals, fill);
  Type view = whole.type();
  for (std::size_t k = 0; k < slides.size(); ++k) {
    const Expr step = view.strides[leading_dims + k];
    view.sizes[leading_dims + k] = positions[k];
    view.strides[leading_dims + k] = step * slides[k].stride;
    view.sizes.emplace_back(slides[k].size);
    view.strides.push_back(step * slides[k].dilation);
  }
  return strided(whole, view.sizes, view.strides);
}

Tensor covering(const Tensor& gradient, const Slides& slides, const Type& image, const Arg& fill) {
  const int count = static_cast<int>(slides.size());
  Slides back;
  Shape positions;
  std::vector<int> dims{0, 1};
  for (int k = 0; k < count; ++k) {
    back.push_back(slides[k].reversed());
    positions.push_back(ir::ceil_div(image.sizes[leading_dims + k], slides[k].stride));
    dims.insert(dims.end(), {leading_dims + k, -1});
  }
  for (int k = 0; k < count; ++k) dims.push_back(leading_dims + count + k);
  return arranged(windows(gradient, back, positions, fill), dims);
}

Tensor covering_taps(const Tensor& filter, const Slides& slides) {
  const int count = static_cast<int>(slides.size());
  Shape before;
  Shape totals;
  for (const Slide& slide : slides) {
    const Slide back = slide.reversed();
    before.emplace_back(slide.stride == 1 ? 0 : (back.size - 1 - back.padding) * slide.stride - slide.padding);
    totals.emplace_back(back.size * slide.stride);
  }
  // Window t covers phase r by tap (last t - t) * stride + r of the padded filter.
  std::vector<int> dims = ir::dim_range(0, leading_dims + count);
  std::swap(dims[0], dims[1]);
  const Tensor whole = padded(arranged(filter, dims), before, totals, 0);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): emitting moves the types
  const Type flat = whole.type();
  Shape sizes{1, flat.sizes[1]};
  Shape strides{0, flat.strides[1]};
  for (int k = 0; k < count; ++k) {
    sizes.insert(sizes.end(), {1, slides[k].stride});
    strides.insert(strides.end(), {0, flat.strides[leading_dims + k]});
  }
  Shape taps;
  for (int k = 0; k < count; ++k) {
    taps.emplace_back(std::ssize(sizes));
    sizes.emplace_back(slides[k].reversed().size);
    strides.push_back(flat.strides[leading_dims + k] * slides[k].stride);
  }
  return emit(filter.emitter(), "aten.flip.default", {strided(whole, sizes, strides).arg(), taps},
              filter.emitter().layout(flat.dtype, sizes));
}

Tensor interleaved(const Tensor& phases, const Type& image) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): emitting moves the types
  const Type split = phases.type();
  Shape strides{split.strides[0], split.strides[1]};
  for (int dim = leading_dims + 1; dim < split.rank(); dim += 2) strides.push_back(split.strides[dim]);
  return strided(phases, image.sizes, strides);
}

}  // namespace fxfarm::passes
