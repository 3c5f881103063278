// Comparisons, logic, and ops that choose between their operands.
#include <limits>

#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

using In = const Operand&;

Tensor compare(std::string_view name, std::string_view mirrored, In a, In b) {
  if (!a.is_tensor() && b.is_tensor()) return compare(mirrored, name, b, a);
  return pointwise(overload_for(name, b), {a, b}, DType::bool_);
}

Tensor logical(std::string_view op, ArgList operands) { return pointwise(op, std::move(operands), DType::bool_); }

Tensor bitwise(std::string_view name, In a, In b) {
  if (!a.is_tensor() && b.is_tensor()) return bitwise(name, b, a);
  return pointwise(overload_for(name, b), {a, b}, common_dtype({a, b}));
}

Tensor shift(const std::string& op, Tensor a, In b) {
  return pointwise(op + (b.is_tensor() ? ".Tensor" : ".Tensor_Scalar"), {a, b}, common_dtype({a, b}));
}

/// Operands that tie share the gradient.
Tensor shared_gradient(Tensor g, Tensor ties, Tensor loses) { return masked_fill(where(ties, g / 2, g), loses, 0); }

Tensor greater_of(std::string_view op, Tensor a, Tensor b) {
  return pointwise(op, {a, b}, common_dtype({a, b}))
      .derive(a, [=](Tensor g) { return shared_gradient(g, eq(a, b), lt(a, b)); })
      .derive(b, [=](Tensor g) { return shared_gradient(g, eq(a, b), gt(a, b)); });
}

Tensor lesser_of(std::string_view op, Tensor a, Tensor b) {
  return pointwise(op, {a, b}, common_dtype({a, b}))
      .derive(a, [=](Tensor g) { return shared_gradient(g, eq(a, b), gt(a, b)); })
      .derive(b, [=](Tensor g) { return shared_gradient(g, eq(a, b), lt(a, b)); });
}

bool clamp_passes_ties() { return tracing().state.settings.contains(clamp_ties_setting); }

Tensor clamp_to_numbers(std::string_view op, ArgList args, In lower, In upper) {
  const Tensor x = Tensor::of(args.front());
  return pointwise(op, std::move(args), common_dtype({x, lower, upper})).derive(x, [=](Tensor g) {
    const auto above = [&] { return clamp_passes_ties() ? ge(x, lower) : gt(x, lower); };
    const auto below = [&] { return clamp_passes_ties() ? le(x, upper) : lt(x, upper); };
    return where(lower.is_none() ? below() : upper.is_none() ? above() : above() & below(), g, 0);
  });
}

/// With tensors for bounds, where ties go to `x`. One bound may be None.
Tensor clamp_passing_ties(std::string_view op, ArgList args, In lower, In upper) {
  const Tensor x = Tensor::of(args.front());
  return pointwise(op, std::move(args), common_dtype({x, lower, upper}))
      .derive(x,
              [=](Tensor g) {
                return where(lower.is_none()   ? le(x, upper)
                             : upper.is_none() ? ge(x, lower)
                                               : ge(x, lower) & le(x, upper),
                             g, 0);
              })
      .derive(lower,
              [=](Tensor g) { return where(upper.is_none() ? lt(x, lower) : lt(x, lower) & lt(lower, upper), g, 0); })
      .derive(upper,
              [=](Tensor g) { return where(lower.is_none() ? gt(x, upper) : gt(x, upper) | lt(upper, lower), g, 0); });
}

Tensor clamp_max(Tensor x, In upper) {
  if (upper.is_tensor() && clamp_passes_ties())
    return clamp_passing_ties("aten.clamp_max.Tensor", {x, upper}, {}, upper);
  if (upper.is_tensor()) return lesser_of("aten.clamp_max.Tensor", x, upper.tensor());
  return clamp_to_numbers("aten.clamp_max.default", {x, upper}, {}, upper);
}

Tensor clamp_between_tensors(Tensor x, Tensor lower, Tensor upper) {
  if (clamp_passes_ties()) return clamp_passing_ties("aten.clamp.Tensor", {x, lower, upper}, lower, upper);
  const auto ordered = [=] { return lt(lower, upper); };
  const auto share = [](Tensor g, Tensor ties, Tensor chosen) { return where(chosen, where(ties, g / 2, g), 0); };
  return pointwise("aten.clamp.Tensor", {x, lower, upper}, common_dtype({x, lower, upper}))
      .derive(x,
              [=](Tensor g) {
                return shared_gradient(g, (eq(x, lower) | eq(x, upper)) & ordered(), lt(x, lower) | gt(x, upper));
              })
      .derive(lower,
              [=](Tensor g) {
                return share(g, eq(x, lower), (ordered() & le(x, lower)) | (eq(lower, upper) & lt(x, lower)));
              })
      .derive(upper, [=](Tensor g) {
        const Tensor chosen = gt(lower, upper) | (ordered() & ge(x, upper)) | (eq(lower, upper) & gt(x, upper));
        return share(g, eq(x, upper) & ordered(), chosen);
      });
}

Tensor isin(Tensor x, Tensor set, bool unique, bool invert) {
  return emit("aten.isin.Tensor_Tensor", {x, set, unique, invert}, Type::contiguous(DType::bool_, x.sizes()));
}

}  // namespace

Tensor eq(In a, In b) { return compare("eq", "eq", a, b); }
Tensor ne(In a, In b) { return compare("ne", "ne", a, b); }
Tensor lt(In a, In b) { return compare("lt", "gt", a, b); }
Tensor le(In a, In b) { return compare("le", "ge", a, b); }
Tensor gt(In a, In b) { return compare("gt", "lt", a, b); }
Tensor ge(In a, In b) { return compare("ge", "le", a, b); }
Tensor operator&(Tensor a, Tensor b) { return bitwise("bitwise_and", a, b); }
Tensor operator|(Tensor a, Tensor b) { return bitwise("bitwise_or", a, b); }
Tensor isnan(Tensor x) { return logical("aten.isnan.default", {x}); }

Tensor isfinite(Tensor x) {
  const NoGrad no_grad;
  return ir::is_floating(x.dtype()) ? lt(abs(x), std::numeric_limits<double>::infinity()) : eq(x, x);
}

Tensor where(Tensor condition, In a, In b) {
  const DType dtype = common_dtype({a, b});
  const Tensor first = a.is_tensor() ? a.tensor() : scalar_tensor(a, dtype);
  const Tensor second = b.is_tensor() ? b.tensor() : scalar_tensor(b, dtype);
  decline_if(condition.dtype() != DType::bool_, "the condition is not boolean");
  return pointwise("aten.where.self", {condition, first, second}, dtype)
      .derive(first, [=](Tensor g) { return where(condition, g, 0); })
      .derive(second, [=](Tensor g) { return where(condition, 0, g); });
}

Tensor masked_fill(Tensor x, Tensor mask, In value) {
  Type type = Type::contiguous(x.dtype(), broadcast(x.sizes(), mask.sizes()));
  return emit(overload_for("masked_fill", value), {x, mask, value}, std::move(type))
      .derive(x, [=](Tensor g) { return masked_fill(g, mask, 0); })
      .derive(value, [=](Tensor g) { return where(mask, g, 0); });
}

Tensor clamp(Tensor x, In lower, In upper) {
  if (!lower.is_tensor() && !upper.is_tensor())
    return clamp_to_numbers("aten.clamp.default", {x, lower, upper}, lower, upper);
  if (upper.is_none()) return clamp_min(x, lower);
  if (lower.is_none()) return clamp_max(x, upper);
  decline_if(!lower.is_tensor() || !upper.is_tensor(), "one bound is a tensor and the other a number");
  return clamp_between_tensors(x, lower.tensor(), upper.tensor());
}

Tensor clamp_min(Tensor x, In lower) {
  if (lower.is_tensor() && clamp_passes_ties())
    return clamp_passing_ties("aten.clamp_min.Tensor", {x, lower}, lower, {});
  if (lower.is_tensor()) return greater_of("aten.clamp_min.Tensor", x, lower.tensor());
  return clamp_to_numbers("aten.clamp_min.default", {x, lower}, lower, {});
}

void add_logic_rules(Rules& rules) {
  rules.add("eq operator.eq", "input, other", eq).in_place("eq_");
  rules.add("ne not_equal operator.ne", "input, other", ne).in_place("ne_");
  rules.add("lt less operator.lt", "input, other", lt).in_place("lt_");
  rules.add("le less_equal operator.le", "input, other", le).in_place("le_");
  rules.add("gt greater operator.gt", "input, other", gt).in_place("gt_");
  rules.add("ge greater_equal operator.ge", "input, other", ge).in_place("ge_");
  rules.add("isnan", "input", isnan);
  rules.add("isinf", "input", [](Tensor x) { return logical("aten.isinf.default", {x}); });
  rules.add("isfinite", "input", isfinite);
  rules.add("isposinf", "input", [](Tensor x) { return logical("aten.isposinf.default", {x}); });
  rules.add("isneginf", "input", [](Tensor x) { return logical("aten.isneginf.default", {x}); });
  rules.add("signbit", "input", [](Tensor x) { return logical("aten.signbit.default", {x}); });

  rules.add("logical_not", "input", [](Tensor x) { return logical("aten.logical_not.default", {x}); })
      .in_place("logical_not_");
  rules
      .add("logical_and", "input, other",
           [](Tensor a, Tensor b) { return logical("aten.logical_and.default", {a, b}); })
      .in_place("logical_and_");
  rules.add("logical_or", "input, other", [](Tensor a, Tensor b) { return logical("aten.logical_or.default", {a, b}); })
      .in_place("logical_or_");
  rules
      .add("logical_xor", "input, other",
           [](Tensor a, Tensor b) { return logical("aten.logical_xor.default", {a, b}); })
      .in_place("logical_xor_");
  rules
      .add("bitwise_not operator.invert", "input",
           [](Tensor x) { return pointwise("aten.bitwise_not.default", {x}, x.dtype()); })
      .in_place("bitwise_not_");
  rules.add("bitwise_and operator.and_", "input, other", [](In a, In b) { return bitwise("bitwise_and", a, b); })
      .in_place("bitwise_and_ operator.iand");
  rules.add("bitwise_or operator.or_", "input, other", [](In a, In b) { return bitwise("bitwise_or", a, b); })
      .in_place("bitwise_or_ operator.ior");
  rules.add("bitwise_xor operator.xor", "input, other", [](In a, In b) { return bitwise("bitwise_xor", a, b); })
      .in_place("bitwise_xor_ operator.ixor");
  rules.add("bitwise_left_shift operator.lshift", "input, other",
            [](Tensor a, In b) { return shift("aten.bitwise_left_shift", a, b); });
  rules.add("bitwise_right_shift operator.rshift", "input, other",
            [](Tensor a, In b) { return shift("aten.bitwise_right_shift", a, b); });

  rules.add("torch.where", "condition, input, other", where);
  rules.add("method.where", "input, condition, other",
            [](Tensor a, Tensor condition, In b) { return where(condition, a, b); });
  rules.add("masked_fill", "input, mask, value", masked_fill).in_place("masked_fill_");
  rules.add("maximum max", "input, other", [](Tensor a, Tensor b) { return greater_of("aten.maximum.default", a, b); });
  rules.add("minimum min", "input, other", [](Tensor a, Tensor b) { return lesser_of("aten.minimum.default", a, b); });
  rules.add("clamp clip", "input, min=None, max=None", clamp).in_place("clamp_ clip_");
  rules.add("clamp_min", "input, min", clamp_min).in_place("clamp_min_");
  rules.add("clamp_max", "input, max", clamp_max).in_place("clamp_max_");
  rules.add("torch.isin", "elements, test_elements, *, assume_unique=False, invert=False", isin);
  rules.add("isclose", "input, other, rtol=1e-5, atol=1e-8, equal_nan=False",
            [](Tensor a, Tensor b, double rtol, double atol, bool equal_nan) {
              return logical("aten.isclose.default", {a, b, rtol, atol, equal_nan});
            });
}

}  // namespace fxfarm::frontend
