// Pooling and resampling. The ops of one dimension run as those of two, with a height of 1.
#include <algorithm>
#include <cmath>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

struct Window {
  Ints size;
  Ints stride;
  Ints padding;
  Ints dilation;
  bool ceil_mode = false;
};

Window complete(Window window, int dims) {
  if (window.stride.empty()) window.stride = window.size;
  for (Ints* values : {&window.size, &window.stride, &window.padding, &window.dilation}) {
    *values = for_each_dim(*values, dims);
    if (dims == 1) values->insert(values->begin(), values == &window.padding ? 0 : 1);
  }
  return window;
}

/// The type of `x` with other spatial sizes.
Type resized(Tensor x, const Shape& spatial) {
  decline_if(x.rank() <= std::ssize(spatial), "the tensor has too few dimensions");
  Shape sizes = x.sizes();
  std::ranges::copy(spatial, sizes.end() - std::ssize(spatial));
  const bool batched = x.rank() == std::ssize(spatial) + 2;
  return in_format(x.dtype(), std::move(sizes), batched ? suggested_format(x) : Format::contiguous_format);
}

Shape spatial_sizes(Tensor x, std::size_t dims) {
  decline_if(x.sizes().size() < dims, "the tensor has too few dimensions");
  return {x.sizes().end() - static_cast<std::ptrdiff_t>(dims), x.sizes().end()};
}

Type gradient_type(Tensor x, std::size_t dims) { return resized(x, spatial_sizes(x, dims)); }

Type pooled_type(Tensor x, const Window& window) {
  Shape sizes = spatial_sizes(x, window.size.size());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    const Expr stride = window.stride[d];
    const Expr reach = sizes[d] + window.padding[d];
    const Expr room = reach + window.padding[d] - (Expr(window.size[d]) - 1) * window.dilation[d] - 1;
    const Expr last = ir::floordiv(window.ceil_mode ? room + stride - 1 : room, stride);
    // No window starts in the padding at the end.
    sizes[d] = window.ceil_mode && at_most(reach, last * stride) ? last : last + 1;
  }
  return resized(x, sizes);
}

/// Averages over volumes do not keep the input's format.
Type averaged(const Type& type, std::size_t dims) {
  return dims == 3 ? Type::contiguous(type.dtype, type.sizes) : type;
}

ArgList around(const Arg& first, ArgList args, const ArgList& last = {}) {
  args.insert(args.begin(), first);
  args.insert(args.end(), last.begin(), last.end());
  return args;
}

std::string op_name(std::string_view stem, std::size_t dims) {
  return "aten." + std::string(stem) + std::to_string(dims) + "d";
}

Tensors with_indices(const std::string& op, ArgList args, const Type& type) {
  Type index_type = type;
  index_type.dtype = DType::int64;
  return emit_all(op, std::move(args), {type, index_type});
}

/// What the caller gets of an op's maxima and their indices.
Tensors maxima(Tensors results, int dims, bool indices) {
  results.resize(indices ? 2 : 1);
  for (Tensor& result : results) result = dims == 1 ? squeeze(result, -2) : result;
  return results;
}

template <int dims>
Tensors max_pool(Tensor x, const Ints& size, const Ints& stride, const Ints& padding, const Ints& dilation,
                 bool ceil_mode, bool indices) {
  const Window window = complete({size, stride, padding, dilation, ceil_mode}, dims);
  if (dims == 3 && !indices) x = autocast_float(x);
  if (dims == 1) x = unsqueeze(x, -2);
  const std::string op = op_name("max_pool", window.size.size()) + "_with_indices";
  const ArgList args{
      x, list_of(window.size), list_of(window.stride), list_of(window.padding), list_of(window.dilation), ceil_mode};
  const Tensors results = with_indices(op + ".default", args, pooled_type(x, window));
  results[0].derive(x, [=](Tensor g) {
    return emit(op + "_backward.default", around(g, args, {results[1]}), gradient_type(x, window.size.size()));
  });
  return maxima(results, dims, indices);
}

template <int dims>
Tensor avg_pool(Tensor x, const Ints& size, const Ints& stride, const Ints& padding, bool ceil_mode, bool count_padding,
                const Scalar& divisor) {
  const Window window = complete({size, stride, padding, {1}, ceil_mode}, dims);
  if (dims == 3) x = autocast_float(x);
  if (dims == 1) x = unsqueeze(x, -2);
  const std::string op = op_name("avg_pool", window.size.size());
  const ArgList args{
      x, list_of(window.size), list_of(window.stride), list_of(window.padding), ceil_mode, count_padding, divisor};
  const Tensor y = emit(op + ".default", args, averaged(pooled_type(x, window), dims)).derive(x, [=](Tensor g) {
    return emit(op + "_backward.default", around(g, args), gradient_type(x, window.size.size()));
  });
  return dims == 1 ? squeeze(y, -2) : y;
}

/// One size stands for all dimensions, and None for the input's own.
Shape wanted_sizes(Tensor x, const Arg& wanted, std::size_t dims) {
  Shape sizes = spatial_sizes(x, dims);
  const ArgList* items = items_of(wanted);
  decline_if(items && items->size() != dims, "there is not a size for each dimension");
  for (std::size_t d = 0; d < dims; ++d) {
    const Arg& size = items ? (*items)[d] : wanted;
    decline_if(!size.is_none() && !read(size, sizes[d]), "a size is no integer");
  }
  return sizes;
}

Tensor adaptive_average(Tensor x, const Shape& sizes) {
  if (sizes.size() == 1) return squeeze(adaptive_average(unsqueeze(x, -2), {1, sizes[0]}), -2);
  if (sizes.size() == 3) x = autocast_float(x);
  if (sizes == Shape(sizes.size(), 1)) return mean(x, sizes.size() == 2 ? Ints{-1, -2} : Ints{-1, -2, -3}, true);
  const std::string op = op_name("_adaptive_avg_pool", sizes.size());
  return emit(op + ".default", {x, sizes}, averaged(resized(x, sizes), sizes.size())).derive(x, [=](Tensor g) {
    return emit(op + "_backward.default", {g, x}, gradient_type(x, sizes.size()));
  });
}

template <int dims>
Tensor adaptive_avg_pool(Tensor x, const Arg& wanted) {
  return adaptive_average(x, wanted_sizes(x, wanted, dims));
}

template <int dims>
Tensors adaptive_max_pool(Tensor x, const Arg& wanted, bool indices) {
  Shape sizes = wanted_sizes(x, wanted, dims);
  if (dims == 3) x = autocast_float(x);
  if (dims == 1) {
    x = unsqueeze(x, -2);
    sizes.insert(sizes.begin(), 1);
  }
  const std::string op = op_name("adaptive_max_pool", sizes.size());
  const Tensors results = with_indices(op + ".default", {x, sizes}, averaged(resized(x, sizes), dims));
  results[0].derive(
      x, [=](Tensor g) { return emit(op + "_backward.default", {g, x, results[1]}, gradient_type(x, sizes.size())); });
  return maxima(results, dims, indices);
}

template <int dims>
Tensor lp_pool(Tensor x, double order, const Ints& size, const Ints& stride, bool ceil_mode) {
  decline_if(std::isinf(order), "the order is infinite");
  const Tensor average = avg_pool<dims>(pow(x, order), size, stride, {0}, ceil_mode, true, {});
  const Ints lengths = for_each_dim(size, dims);
  const Tensor signs = sign(average);
  return pow(signs * relu(abs(average)) * ir::product(Shape(lengths.begin(), lengths.end())), 1 / order);
}

Tensor local_response_norm(Tensor x, std::int64_t size, double alpha, double beta, double k) {
  decline_if(x.rank() < 3 || is_empty(x), "the tensor is no batch of images, or is empty");
  const Tensor squares = reshape(x * x, {x.size(0), 1, x.size(1), -1});
  const Tensor padded =
      constant_pad(x.rank() > 3 ? autocast_float(squares) : squares, {0, 0, size / 2, (size - 1) / 2});
  const Tensor average = reshape(avg_pool<2>(padded, {size, 1}, {1}, {0}, false, true, {}), x.sizes());
  return x / pow(average * alpha + k, beta);
}

Tensor max_unpool(Tensor x, Tensor indices, const Ints& size, const Ints& stride, const Ints& padding, Shape sizes) {
  x = autocast_float(x);
  const Window window = complete({size, stride, padding, {1}}, 2);
  if (sizes.empty()) {
    for (int d = 0; d < 2; ++d) {
      sizes.push_back((x.size(d - 2) - 1) * window.stride[d] + window.size[d] - Expr(2) * window.padding[d]);
    }
  }
  if (sizes.size() == 4) sizes.erase(sizes.begin(), sizes.begin() + 2);
  return emit("aten.max_unpool2d.default", {x, indices, sizes}, resized(x, sizes)).derive(x, [=](Tensor g) {
    const Tensor images = flatten(g, -2);
    return reshape(gather(images, -1, flatten(indices, -2)), x.sizes());
  });
}

Expr scaled_size(const Expr& size, double factor) {
  decline_if(!(factor > 0 && factor < INT32_MAX), "the scale factor is out of range");
  if (factor == std::floor(factor)) return size * static_cast<std::int64_t>(factor);
  return Expr::apply(ir::Fn::trunc, {size * Expr::real(factor)});
}

Tensor upsample(const std::string& op, Tensor x, const Shape& sizes, const ArgList& options) {
  return emit(op + ".default", around(x, {sizes}, options), resized(x, sizes)).derive(x, [=](Tensor g) {
    return emit(op + "_backward.default", around(g, {sizes, x.sizes()}, options),
                in_format(g.dtype(), x.sizes(), suggested_format(g)));
  });
}

Tensor interpolate(Tensor x, const Arg& size, const Arg& scale, const std::string& mode,
                   std::optional<bool> align_corners, std::optional<bool> recompute_scale, bool antialias) {
  decline_if(x.rank() < 3 || x.rank() > 5, "the tensor does not have 3 to 5 dimensions");
  const std::size_t dims = x.rank() - 2;
  Shape sizes = wanted_sizes(x, size, dims);
  ArgList factors(dims);
  for (std::size_t d = 0; d < dims && !scale.is_none(); ++d) {
    const double factor = (items_of(scale) ? items_of(scale)->at(d) : scale).real();
    sizes[d] = scaled_size(sizes[d], factor);
    if (!recompute_scale.value_or(false)) factors[d] = factor;
  }
  if (mode == "area") return adaptive_average(x, sizes);
  if (mode == "nearest") return upsample(op_name("upsample_nearest", dims), x, sizes, factors);
  if (mode == "nearest-exact") return upsample(op_name("_upsample_nearest_exact", dims), x, sizes, factors);
  if (!mode.ends_with("linear") && mode != "bicubic") decline("there is no rule for the mode " + mode);
  factors.insert(factors.begin(), align_corners.value_or(false));
  return upsample(antialias ? op_name("_upsample_" + mode, dims) + "_aa" : op_name("upsample_" + mode, dims), x, sizes,
                  factors);
}

Tensor upsample_nearest(Tensor x, const Arg& size, const Arg& scale) {
  return interpolate(x, size, scale, "nearest", {}, {}, false);
}

Tensor upsample_linear(Tensor x, const Arg& size, bool align_corners, const Arg& scale) {
  return interpolate(x, size, scale,
                     x.rank() == 3   ? "linear"
                     : x.rank() == 4 ? "bilinear"
                                     : "trilinear",
                     align_corners, {}, false);
}

Tensor upsample_cubic(Tensor x, const Arg& size, bool align_corners, const Arg& scale) {
  return interpolate(x, size, scale, "bicubic", align_corners, {}, false);
}

/// ATen's number for a mode that Python names.
std::int64_t mode_number(const std::string& mode, std::initializer_list<std::string_view> modes) {
  const auto found = std::ranges::find(modes, mode);
  if (found == modes.end()) decline("there is no rule for the mode " + mode);
  return found - modes.begin();
}

Tensor grid_sample(Tensor x, Tensor grid, const std::string& mode, const std::string& padding,
                   std::optional<bool> align_corners) {
  decline_if(x.rank() != 4, "the tensor is no batch of images");
  x = autocast_float(x);
  grid = autocast_float(grid);
  const ArgList args{x, grid, mode_number(mode, {"bilinear", "nearest", "bicubic"}),
                     mode_number(padding, {"zeros", "border", "reflection"}), align_corners.value_or(false)};
  const Tensor y = emit("aten.grid_sampler_2d.default", args,
                        Type::contiguous(x.dtype(), {x.size(0), x.size(1), grid.size(1), grid.size(2)}));
  derive_all({y}, {x, grid}, [=](const Tensors& gradients, const Wanted& wanted) {
    return emit_all("aten.grid_sampler_2d_backward.default", around(gradients[0], args, {Arg(mask_of(wanted))}),
                    {wanted[0] ? Type::contiguous(x.dtype(), x.sizes()) : Type::none(),
                     Type::contiguous(grid.dtype(), grid.sizes())});
  });
  return y;
}

Tensor affine_grid(Tensor theta, const Shape& sizes, std::optional<bool> align_corners) {
  decline_if(sizes.size() != 4 || tracing().autocast.enabled, "it is not for images, or under autocast");
  const bool aligned = align_corners.value_or(false);
  return emit("aten.affine_grid_generator.default", {theta, sizes, aligned},
              Type::contiguous(theta.dtype(), {sizes[0], sizes[2], sizes[3], 2}))
      .derive(theta, [=](Tensor g) {
        return emit("aten.affine_grid_generator_backward.default", {g, sizes, aligned},
                    Type::contiguous(theta.dtype(), theta.sizes()));
      });
}

Tensor fold(Tensor columns, const Shape& image, const Ints& size, const Ints& dilation, const Ints& padding,
            const Ints& stride);

ArgList window_args(const Window& window) {
  return {list_of(window.size), list_of(window.dilation), list_of(window.padding), list_of(window.stride)};
}

/// A column for each place of the window.
Tensor unfold(Tensor x, const Ints& size, const Ints& dilation, const Ints& padding, const Ints& stride) {
  const Window window = complete({size, stride, padding, dilation}, 2);
  Shape sizes = pooled_type(x, window).sizes;
  const Expr places = sizes.back() * sizes[sizes.size() - 2];
  sizes.resize(sizes.size() - 3);
  sizes.insert(sizes.end(), {x.size(-3) * window.size[0] * window.size[1], places});
  return emit("aten.im2col.default", around(x, window_args(window)), Type::contiguous(x.dtype(), sizes))
      .derive(x, [=](Tensor g) { return fold(g, spatial_sizes(x, 2), size, dilation, padding, stride); });
}

Tensor fold(Tensor columns, const Shape& image, const Ints& size, const Ints& dilation, const Ints& padding,
            const Ints& stride) {
  const Window window = complete({size, stride, padding, dilation}, 2);
  const Shape both{image.at(0), image.back()};
  Shape sizes{ir::floordiv(columns.size(-2), Expr(window.size[0]) * window.size[1]), both[0], both[1]};
  if (columns.rank() == 3) sizes.insert(sizes.begin(), columns.size(0));
  return emit("aten.col2im.default", around(columns, around(both, window_args(window))),
              Type::contiguous(columns.dtype(), sizes))
      .derive(columns, [=](Tensor g) { return unfold(g, size, dilation, padding, stride); });
}

template <int dims>
void add_maximum_rules(Rules& rules) {
  const std::string name = "max_pool" + std::to_string(dims) + "d";
  const char* parameters =
      "input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False";
  rules.add("torch." + name + " F." + name, parameters, max_pool<dims>);
  rules.add(
      "F." + name + "_with_indices", parameters,
      [](Tensor x, const Ints& size, const Ints& stride, const Ints& padding, const Ints& dilation, bool ceil_mode,
         Ignored) { return max_pool<dims>(x, size, stride, padding, dilation, ceil_mode, true); });
  const std::string adaptive = "torch.nn.functional.adaptive_" + name;
  rules.add(adaptive, "input, output_size, return_indices=False", adaptive_max_pool<dims>);
  rules.add(adaptive + "_with_indices aten.adaptive_" + name, "input, output_size, return_indices=False",
            [](Tensor x, const Arg& wanted, Ignored) { return adaptive_max_pool<dims>(x, wanted, true); });
}

}  // namespace

void add_pooling_rules(Rules& rules) {
  add_maximum_rules<1>(rules);
  add_maximum_rules<2>(rules);
  add_maximum_rules<3>(rules);
  const char* average =
      "input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None";
  rules.add("torch.avg_pool1d", average, avg_pool<1>);
  rules.add("F.avg_pool2d", average, avg_pool<2>);
  rules.add("F.avg_pool3d", average, avg_pool<3>);
  rules.add("torch.adaptive_avg_pool1d", "input, output_size", adaptive_avg_pool<1>);
  rules.add("F.adaptive_avg_pool2d torch._adaptive_avg_pool2d", "input, output_size", adaptive_avg_pool<2>);
  rules.add("F.adaptive_avg_pool3d torch._adaptive_avg_pool3d", "input, output_size", adaptive_avg_pool<3>);
  rules.add("torch.nn.functional.lp_pool1d", "input, norm_type, kernel_size, stride=None, ceil_mode=False", lp_pool<1>);
  rules.add("torch.nn.functional.lp_pool2d", "input, norm_type, kernel_size, stride=None, ceil_mode=False", lp_pool<2>);
  rules.add("F.local_response_norm", "input, size, alpha=1e-4, beta=0.75, k=1.0", local_response_norm);
  rules.add("torch.nn.functional.max_unpool2d", "input, indices, kernel_size, stride=None, padding=0, output_size=None",
            max_unpool);
  rules.add("F.affine_grid", "theta, size, align_corners=None", affine_grid);
  rules.add("F.grid_sample", "input, grid, mode='bilinear', padding_mode='zeros', align_corners=None", grid_sample);
  rules.add("F.unfold aten.im2col", "input, kernel_size, dilation=1, padding=0, stride=1", unfold);
  rules.add("F.fold aten.col2im", "input, output_size, kernel_size, dilation=1, padding=0, stride=1", fold);
  rules.add("F.interpolate",
            "input, size=None, scale_factor=None, mode='nearest', align_corners=None, recompute_scale_factor=None, "
            "antialias=False",
            interpolate);
  rules.add("aten.upsample_nearest1d.vec aten.upsample_nearest2d.vec aten.upsample_nearest3d.vec",
            "input, output_size, scale_factors", upsample_nearest);
  const char* aligning = "input, output_size, align_corners, scale_factors";
  rules.add("aten.upsample_linear1d.vec aten.upsample_bilinear2d.vec aten.upsample_trilinear3d.vec", aligning,
            upsample_linear);
  rules.add("aten.upsample_bicubic2d.vec", aligning, upsample_cubic);
}

}  // namespace fxfarm::frontend
