// Casts, copies and changes of layout.
#include <map>

#include "frontend/aliasing.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Arg optional_format(Format format) { return format == Format::preserve_format ? Arg() : format_arg(format); }

Tensor convert(Tensor x, MaybeDType wanted, Ignored /*non_blocking*/, bool always_copy, Format format) {
  const DType dtype = wanted.value_or(x.dtype());
  const bool in_shape = format == Format::preserve_format || format == suggested_format(x);
  if (dtype == x.dtype() && in_shape && !always_copy) return x;
  return emit("aten._to_copy.default", {x, dtype, Arg(), Arg(), Arg(), false, optional_format(format)},
              like(x, dtype, format))
      .derive(x, unchanged);
}

template <DType dtype>
Tensor cast(Tensor x, Format format) {
  return convert(x, dtype, {}, false, format);
}

Tensor detached(Tensor x, Tie tie) {
  const NoGrad no_grad;
  const auto replay = [=](Tensor parent) { return detached(parent, tie); };
  const auto put_back = [](Tensor, Tensor part) { return part; };
  return as_view(emit("aten.detach.default", {x}, x.type()), x, {.tie = tie, .replay = replay, .put_back = put_back});
}

Tensor attribute(Tensor x, const std::string& name) {
  if (name == "data") return detached(x, Tie::unversioned);
  if (name == "real") return x;
  if (name == "mT" || name == "mH") return transpose(x, -2, -1);
  if ((name != "T" && name != "H") || x.rank() != 2) decline("there is no rule for the attribute " + name);
  return permute(x, {1, 0});
}

/// For calls that end a tensor's history in place, where they have nothing to do.
Tensor without_history(Tensor x) {
  decline_if(x.requires_grad(), "the tensor requires a gradient");
  return x;
}

Tensor cast_to_named(Tensor x, const std::string& type, Ignored /*non_blocking*/) {
  static const std::map<std::string, DType> dtypes{
      {"torch.FloatTensor", DType::float32}, {"torch.DoubleTensor", DType::float64},
      {"torch.HalfTensor", DType::float16},  {"torch.LongTensor", DType::int64},
      {"torch.IntTensor", DType::int32},     {"torch.ByteTensor", DType::uint8},
      {"torch.BoolTensor", DType::bool_}};
  const auto found = dtypes.find(type);
  if (found == dtypes.end()) decline("there is no rule for the type " + type);
  return to(x, found->second);
}

}  // namespace

Tensor to(Tensor x, DType dtype) { return convert(x, dtype, {}, false, Format::preserve_format); }

Tensor clone(Tensor x, Format format) {
  return emit("aten.clone.default", {x, optional_format(format)}, like(x, x.dtype(), format)).derive(x, unchanged);
}

Tensor contiguous(Tensor x, Format format) {
  if (format == Format::preserve_format) format = Format::contiguous_format;
  return is_contiguous(x, format) ? x : clone(x, format);
}

Tensor copy(Tensor like_this, Tensor source) {
  decline_if(!equal(broadcast(like_this.sizes(), source.sizes()), like_this.sizes()), "the source does not fit");
  return emit("aten.copy.default", {like_this, source, false}, like(like_this, like_this.dtype()))
      .derive(like_this, zeros_like)
      .derive(source, unchanged);
}

Tensor fill(Tensor like_this, const Operand& value) {
  if (value.is_tensor()) return copy(like_this, value.tensor());
  return emit("aten.fill.Scalar", {like_this, value}, like(like_this, like_this.dtype())).derive(like_this, zeros_like);
}

Tensor detach(Tensor x) { return detached(x, Tie::detached); }

void add_conversion_rules(Rules& rules) {
  rules.add("method.to", "input, dtype=None, non_blocking=False, copy=False, *, memory_format=None", convert);
  rules.add("method.to", "input, device, dtype=None, non_blocking=False, copy=False, *, memory_format=None",
            [](Tensor x, Device, MaybeDType dtype, Ignored, bool always_copy, Format format) {
              return convert(x, dtype, {}, always_copy, format);
            });
  rules.add("method.to method.type_as", "input, other, non_blocking=False, copy=False, *, memory_format=None",
            [](Tensor x, Tensor other, Ignored, bool always_copy, Format format) {
              return convert(x, other.dtype(), {}, always_copy, format);
            });
  rules.add("aten._to_copy", "input, *, dtype=None, memory_format=None",
            [](Tensor x, MaybeDType dtype, Format format) { return convert(x, dtype, {}, true, format); });
  rules.add("method.type", "input, dtype, non_blocking=False", to);
  rules.add("method.type", "input, dtype, non_blocking=False", cast_to_named);
  rules.add("torch.as_tensor", "data, dtype=None",
            [](Tensor x, MaybeDType dtype) { return to(x, dtype.value_or(x.dtype())); });
  rules.add("method.cpu method.cuda resolve_conj resolve_neg conj torch.real", "input", unchanged);

  const char* parameters = "input, *, memory_format=None";
  rules.add("method.float", parameters, cast<DType::float32>);
  rules.add("method.double", parameters, cast<DType::float64>);
  rules.add("method.half", parameters, cast<DType::float16>);
  rules.add("method.bfloat16", parameters, cast<DType::bfloat16>);
  rules.add("method.bool", parameters, cast<DType::bool_>);
  rules.add("method.byte", parameters, cast<DType::uint8>);
  rules.add("method.char", parameters, cast<DType::int8>);
  rules.add("method.short", parameters, cast<DType::int16>);
  rules.add("method.int", parameters, cast<DType::int32>);
  rules.add("method.long", parameters, cast<DType::int64>);
  rules.add("clone aten.lift_fresh_copy", parameters, clone);
  rules.add("method.contiguous", parameters, contiguous);

  rules.add("detach", "input", detach);
  rules.add("detach_", "input", without_history);
  rules.add("method.requires_grad_", "input, requires_grad", [](Tensor x, Off) { return without_history(x); });
  rules.add("torch._C._autograd._get_data_attr", "input", [](Tensor x) { return detached(x, Tie::unversioned); });
  rules.add("builtins.getattr", "input, name", attribute);

  rules.add("method.copy_", "input, src, non_blocking=False",
            [](Tensor x, const Operand& source, Ignored) { return overwrite(x, fill(x, source)); });
  rules.add("aten.copy", "input, src, non_blocking=False",
            [](Tensor x, Tensor source, Ignored) { return copy(x, source); });
  rules.add("torch.fill", "input, value", fill).in_place("fill_");
  rules.add("zero_", "input", [](Tensor x) { return overwrite(x, fill(x, 0)); });
}

}  // namespace fxfarm::frontend
