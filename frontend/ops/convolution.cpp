// Convolutions.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

/// Each list has a value for each spatial dimension.
struct Geometry {
  Ints stride;
  Ints padding;
  Ints dilation;
  bool transposed = false;
  Ints output_padding;
  Expr groups;
};

ArgList followed_by(ArgList args, const Geometry& geometry) {
  args.insert(args.end(), {list_of(geometry.stride), list_of(geometry.padding), list_of(geometry.dilation),
                           geometry.transposed, list_of(geometry.output_padding), geometry.groups});
  return args;
}

Shape result_sizes(Tensor x, Tensor weight, const Geometry& geometry) {
  Shape sizes{x.size(0), geometry.transposed ? weight.size(1) * geometry.groups : weight.size(0)};
  for (int d = 0; d < x.rank() - 2; ++d) {
    const Expr overhang = (weight.size(d + 2) - 1) * geometry.dilation[d] - Expr(2) * geometry.padding[d];
    const Expr last = x.size(d + 2) - 1;
    sizes.push_back(1 + (geometry.transposed ? last * geometry.stride[d] + overhang + geometry.output_padding[d]
                                             : ir::floordiv(last - overhang, geometry.stride[d])));
  }
  return sizes;
}

Tensor convolution(Tensor x, Tensor weight, Tensor bias, Geometry geometry) {
  x = autocast_low(x);
  weight = autocast_low(weight);
  bias = autocast_low(bias);
  if (x.rank() + 1 == weight.rank()) return squeeze(convolution(unsqueeze(x, 0), weight, bias, geometry), 0);
  decline_if(x.rank() != weight.rank() || x.dtype() != weight.dtype(), "the weight does not suit the input");
  decline_if(is_empty(x), "the input is empty");
  for (Ints* values : {&geometry.stride, &geometry.padding, &geometry.dilation, &geometry.output_padding}) {
    *values = for_each_dim(*values, x.rank() - 2);
  }
  // Only oneDNN takes volumes with their channels last, and it has no float64.
  const bool keeps_format = x.rank() < 5 || x.dtype() != DType::float64;
  const Format format =
      keeps_format ? std::max(suggested_format(x), suggested_format(weight)) : Format::contiguous_format;
  const Tensor y = emit("aten.convolution.default", followed_by({x, weight, bias}, geometry),
                        in_format(x.dtype(), result_sizes(x, weight, geometry), format));
  derive_all({y}, {x, weight, bias}, [=](const Tensors& gradients, const Wanted& wanted) {
    ArgList args = followed_by({gradients[0], x, weight, bias ? bias.sizes() : Shape{0}}, geometry);
    args.emplace_back(mask_of(wanted));
    return emit_all("aten.convolution_backward.default", std::move(args),
                    {wanted[0] ? in_format(x.dtype(), x.sizes(), format) : Type::none(),
                     wanted[1] ? in_format(x.dtype(), weight.sizes(), format) : Type::none(),
                     wanted[2] ? Type::contiguous(x.dtype(), bias.sizes()) : Type::none()});
  });
  return y;
}

Tensor padded_convolution(Tensor x, Tensor weight, Tensor bias, const Ints& stride, const Ints& padding,
                          const Ints& dilation, const Expr& groups) {
  return convolution(x, weight, bias, {stride, padding, dilation, false, {0}, groups});
}

Tensor named_padding_convolution(Tensor x, Tensor weight, Tensor bias, const Ints& stride, const std::string& mode,
                                 const Ints& dilation, const Expr& groups) {
  if (mode == "valid") return padded_convolution(x, weight, bias, stride, {0}, dilation, groups);
  // "same": what cannot be shared evenly between the two sides goes at the end.
  Ints padding;
  Shape extra;
  const Ints gaps = for_each_dim(dilation, weight.rank() - 2);
  for (int d = 2; d < weight.rank(); ++d) {
    const std::int64_t total = Arg((weight.size(d) - 1) * gaps[d - 2]).integer();
    padding.push_back(total / 2);
    extra.insert(extra.begin(), {0, total % 2});
  }
  if (extra != Shape(extra.size(), 0)) x = constant_pad(x, extra);
  return padded_convolution(x, weight, bias, stride, padding, dilation, groups);
}

Tensor transposed_convolution(Tensor x, Tensor weight, Tensor bias, const Ints& stride, const Ints& padding,
                              const Ints& output_padding, const Expr& groups, const Ints& dilation) {
  return convolution(x, weight, bias, {stride, padding, dilation, true, output_padding, groups});
}

}  // namespace

Ints for_each_dim(const Ints& values, int count) {
  decline_if(count < 1, "there is no spatial dimension");
  decline_if(values.size() != 1 && std::ssize(values) != count, "a parameter lacks a value for a dimension");
  Ints all;
  for (int d = 0; d < count; ++d) all.push_back(values[values.size() == 1 ? 0 : d]);
  return all;
}

void add_convolution_rules(Rules& rules) {
  const char* names = "torch.conv1d torch.conv2d torch.conv3d";
  const char* parameters = "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1";
  rules.add(names, parameters, padded_convolution);
  rules.add(names, parameters, named_padding_convolution);
  rules.add("torch.conv_transpose1d torch.conv_transpose2d torch.conv_transpose3d",
            "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1",
            transposed_convolution);
  rules.add("torch.convolution", "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups",
            [](Tensor x, Tensor weight, Tensor bias, const Ints& stride, const Ints& padding, const Ints& dilation,
               bool transposed, const Ints& output_padding, const Expr& groups) {
              const Override no_autocast(tracing().autocast.enabled,
                                         false);  // On the CPU it knows only the names above.
              return convolution(x, weight, bias, {stride, padding, dilation, transposed, output_padding, groups});
            });
}

}  // namespace fxfarm::frontend
