// The trace in progress. Like PyTorch's own modes it belongs to the thread, so that rules read as tensor code.
#pragma once

#include <deque>
#include <string_view>
#include <utility>

#include "frontend/autograd.hpp"
#include "frontend/sizes.hpp"
#include "frontend/tensor.hpp"
#include "ir/call_state.hpp"

namespace fxfarm::frontend {

struct Autocast {
  bool enabled = false;
  DType dtype = DType::bfloat16;
};

class Tracing {
 public:
  /// It is the thread's trace for as long as it lives.
  Tracing(const ir::Program& program, const ir::CallState& state);
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;
  ~Tracing();

  Tensor add_value(Type type);

  const ir::CallState& state;
  Sizes sizes;
  Tape tape;
  /// By `ValueId`.
  std::deque<Value> values;
  std::vector<ir::Node> nodes;
  /// What new nodes get.
  ir::Origin origin;
  /// Dynamo's record of the current call's first result, for rules that differ between releases of PyTorch.
  const Type* recorded = nullptr;
  bool grad_enabled;
  Autocast autocast;
  /// What each open autocast region will restore.
  std::vector<Autocast> outer_autocast;
};

Tracing& tracing();

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

/// Also for ops whose results do not depend on their operands' values, such as `zeros_like`.
struct NoGrad : Override<bool> {
  NoGrad() : Override(tracing().grad_enabled, false) {}
};

/// Appends a node. `args` are all the arguments of the op's schema. A result of the type `none` comes back as None.
Tensors emit_all(std::string_view op, ArgList args, std::vector<Type> types, ir::Effect effect = ir::Effect::pure);
Tensor emit(std::string_view op, ArgList args, Type type, ir::Effect effect = ir::Effect::pure);

inline bool equal(const Expr& a, const Expr& b) { return tracing().sizes.equal(a, b); }
inline bool at_most(const Expr& a, const Expr& b) { return tracing().sizes.at_most(a, b); }
inline bool less(const Expr& a, const Expr& b) { return !at_most(b, a); }
inline bool is_one(const Expr& size) { return equal(size, 1); }
bool equal(const Shape& a, const Shape& b);
bool is_empty(Tensor x);
/// A client with PyTorch 2.11 sends it. There, an element that equals a bound of `clamp` gets the whole gradient.
inline constexpr const char* clamp_ties_setting = "clamp_passes_ties";

inline DType default_dtype() { return tracing().state.default_dtype; }

}  // namespace fxfarm::frontend
