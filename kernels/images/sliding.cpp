#include "kernels/images/sliding.hpp"

#include <algorithm>
#include <numeric>

#include "ir/checked.hpp"
#include "kernels/images/layout.hpp"

namespace fxfarm::kernels {
namespace {

using ir::Arg;
using ir::DType;
using ir::Expr;
using ir::Ref;
using ir::Shape;
using ir::Type;

/// Batch and channels.
constexpr int leading_dims = 2;

}  // namespace

Slide Slide::reversed() const {
  if (stride == 1) return {.size = size, .padding = reach() - 1 - padding, .dilation = dilation};
  const std::int64_t before = ir::floor_div(reach() - 1 - padding, stride);
  return {.size = before + 1 + (stride - 1 + padding) / stride, .padding = before};
}

Images::Images(Rewriter& rewriter, const Type& model)
    : rewriter_(rewriter), channels_inside_(model.sizes[1] != 1 && model.strides[1] == 1) {}

Type Images::dense(DType dtype, const Shape& sizes) const {
  return channels_inside_ ? channels_last(dtype, sizes) : Type::contiguous(dtype, sizes);
}

Ref Images::strided(const Arg& base, const Shape& sizes, const Shape& strides) {
  Type view = type(base);
  view.sizes = sizes;
  view.strides = strides;
  return rewriter_.add("aten._reshape_alias.default", {base, sizes, strides}, std::move(view));
}

Ref Images::arranged(const Arg& base, const std::vector<int>& dims) {
  const Type old = type(base);
  Shape sizes;
  Shape strides;
  for (const int dim : dims) {
    sizes.push_back(dim < 0 ? 1 : old.sizes[dim]);
    strides.push_back(dim < 0 ? 0 : old.strides[dim]);
  }
  return strided(base, sizes, strides);
}

Ref Images::padded(const Arg& image, const Shape& before, const Shape& totals, const Arg& fill) {
  const Type old = type(image);
  Shape sizes = old.sizes;
  Shape amounts;
  for (std::size_t k = totals.size(); k-- > 0;) {
    amounts.insert(amounts.end(), {before[k], totals[k] - before[k] - sizes[leading_dims + k]});
    sizes[leading_dims + k] = totals[k];
  }
  const auto adds_nothing = [](const Expr& amount) { return amount.is_constant() && amount.value() <= 0; };
  const auto is_zero = [](const Expr& amount) { return amount == 0; };
  if (std::ranges::all_of(before, is_zero) && std::ranges::all_of(amounts, adds_nothing)) return {image.value()};
  return rewriter_.add("aten.constant_pad_nd.default", {image, amounts, fill}, dense(old.dtype, sizes));
}

Ref Images::windows(const Arg& image, const Slides& slides, const Shape& positions, const Arg& fill) {
  Shape before;
  Shape totals;
  for (std::size_t k = 0; k < slides.size(); ++k) {
    before.emplace_back(slides[k].padding);
    totals.push_back((positions[k] - 1) * slides[k].stride + slides[k].reach());
  }
  const Ref whole = padded(image, before, totals, fill);
  Type view = type(whole);
  for (std::size_t k = 0; k < slides.size(); ++k) {
    const Expr step = view.strides[leading_dims + k];
    view.sizes[leading_dims + k] = positions[k];
    view.strides[leading_dims + k] = step * slides[k].stride;
    view.sizes.emplace_back(slides[k].size);
    view.strides.push_back(step * slides[k].dilation);
  }
  return strided(whole, view.sizes, view.strides);
}

Ref Images::pointwise(const char* op, ir::ArgList args, DType dtype) {
  const Shape sizes = rewriter_.broadcast_sizes(args);
  return rewriter_.add(op, std::move(args), dense(dtype, sizes));
}

Ref Images::cast(const Arg& value, DType dtype) {
  if (type(value).dtype == dtype) return {value.value()};
  return pointwise("aten._to_copy.default", {value, dtype, {}, {}, {}, false, {}}, dtype);
}

Ref Images::reduce(const char* op, ir::ArgList args, const std::vector<int>& dims, bool keep_dims) {
  Type input = type(args[0]);
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    input.sizes[*dim] = 1;
    if (!keep_dims) input.sizes.erase(input.sizes.begin() + *dim);
  }
  args.insert(args.begin() + 1, {Arg(ir::ArgList(dims.begin(), dims.end())), Arg(keep_dims)});
  return rewriter_.add(op, std::move(args), dense(input.dtype, input.sizes));
}

Ref Images::sum(const Arg& value, const std::vector<int>& dims, bool keep_dims) {
  return reduce("aten.sum.dim_IntList", {value, Arg()}, dims, keep_dims);
}

Ref Images::sum_taps(const Arg& value, std::size_t count) {
  const int rank = type(value).rank();
  return sum(value, ir::dim_range(rank - static_cast<int>(count), rank));
}

Ref Images::max_taps(const Arg& value, std::size_t count) {
  const int rank = type(value).rank();
  return reduce("aten.amax.default", ir::ArgList(1, value), ir::dim_range(rank - static_cast<int>(count), rank), false);
}

Ref Images::range(std::int64_t start, std::int64_t step, const Expr& count, DType dtype) {
  return rewriter_.add("aten.arange.start_step", {start, count * step + start, step, dtype, {}, {}, {}},
                       Type::contiguous(dtype, {count}));
}

Ref Images::ones(const Shape& sizes, DType dtype) {
  return rewriter_.add("aten.ones.default", {sizes, dtype, {}, {}, {}}, dense(dtype, sizes));
}

Ref Images::covering(const Arg& gradient, const Slides& slides, const Type& image, const Arg& fill) {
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

Ref Images::covering_taps(const Arg& filter, const Slides& slides) {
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
  const Ref whole = padded(arranged(filter, dims), before, totals, 0);
  const Type flat = type(whole);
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
  return rewriter_.add("aten.flip.default", {strided(whole, sizes, strides), taps}, dense(flat.dtype, sizes));
}

Ref Images::interleaved(const Arg& phases, const Type& image) {
  const Type split = type(phases);
  Shape strides{split.strides[0], split.strides[1]};
  for (int dim = leading_dims + 1; dim < split.rank(); dim += 2) strides.push_back(split.strides[dim]);
  return strided(phases, image.sizes, strides);
}

void Images::finish(const Arg& value, ir::ValueId result) {
  rewriter_.define("aten._to_copy.default", {value, type(Ref{result}).dtype, {}, {}, {}, false, {}}, {result});
}

}  // namespace fxfarm::kernels
