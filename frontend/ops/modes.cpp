// Grad mode, autocast and assertions.
#include "frontend/devices.hpp"
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensor autocast_to(Tensor x, DType dtype) {
  const bool eligible = x && ir::is_floating(x.dtype()) && x.dtype() != DType::float64;
  return eligible && tracing().autocast.enabled ? to(x, dtype) : x;
}

Tensors set_grad_enabled(bool enabled) {
  tracing().grad_enabled = enabled;
  return {};
}

/// Its result stands for the context manager.
Tensor enter_autocast(const std::string& device, MaybeDType dtype, bool enabled, Ignored /*cache_enabled*/) {
  decline_if(on_gpu() && enabled, "autocast casts for other ops on a GPU");
  Autocast& autocast = tracing().autocast;
  tracing().outer_autocast.push_back(autocast);
  if (device == "cpu") {
    autocast.dtype = dtype.value_or(autocast.dtype);
    autocast.enabled = enabled && ir::is_half(autocast.dtype);
  }
  return {};
}

Tensors exit_autocast(Ignored /*manager*/) {
  std::vector<Autocast>& outer = tracing().outer_autocast;
  decline_if(outer.empty(), "the autocast region began outside the graph");
  tracing().autocast = outer.back();
  outer.pop_back();
  return {};
}

bool holds(const Expr& condition) {
  const std::vector<Expr>& sides = condition.operands();
  switch (condition.fn()) {
    case ir::Fn::integer: return condition.value() != 0;
    case ir::Fn::eq: return equal(sides[0], sides[1]);
    case ir::Fn::ne: return !equal(sides[0], sides[1]);
    case ir::Fn::lt: return less(sides[0], sides[1]);
    case ir::Fn::le: return at_most(sides[0], sides[1]);
    default: decline("the condition is no comparison");
  }
}

/// A condition on sizes becomes a guard.
Tensors check_sizes(const Scalar& condition, Ignored /*message*/) {
  decline_if(!holds(condition.arg().expr()), "the condition is false");
  return {};
}

Tensors check_values(Tensor condition, const std::string& message) {
  return emit_all("aten._assert_async.msg", {condition, message}, {}, ir::Effect::ordered);
}

/// `torch.export` puts it before each cast.
Tensors check_metadata(Tensor x, const std::optional<Shape>& sizes, const std::optional<Shape>& strides,
                       MaybeDType dtype) {
  decline_if(x.dtype() != dtype.value_or(x.dtype()) || (sizes && !equal(x.sizes(), *sizes)) ||
                 (strides && !equal(x.type().strides, *strides)),
             "the tensor is not as asserted");
  return {};
}

}  // namespace

Tensor autocast_low(Tensor x) { return autocast_to(x, tracing().autocast.dtype); }

Tensor autocast_float(Tensor x) { return autocast_to(x, DType::float32); }

void add_mode_rules(Rules& rules) {
  rules.add("torch._check aten._assert_scalar.default", "cond, message=None", check_sizes);
  rules.add("torch._assert_async", "input, assert_msg", check_values);
  rules.add("aten._assert_tensor_metadata", "a, size=None, stride=None, dtype=None", check_metadata);
  rules.add("torch._C._set_grad_enabled", "enabled", set_grad_enabled);
  rules.add("torch.amp.autocast_mode._enter_autocast", "device_type, dtype=None, enabled=True, cache_enabled=None",
            enter_autocast);
  rules.add("torch.amp.autocast_mode._exit_autocast", "manager", exit_autocast);
}

}  // namespace fxfarm::frontend
