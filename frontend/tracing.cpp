#include "frontend/tracing.hpp"

#include <algorithm>

#include "frontend/aliasing.hpp"
#include "frontend/devices.hpp"
#include "ir/ops.hpp"

namespace fxfarm::frontend {
namespace {

thread_local Tracing* active = nullptr;

void read_as_saved(Moment moment, ArgList& args) {
  for (Arg& arg : args) {
    ir::each_atom(arg, [&](Arg& atom) {
      if (atom.is_value()) atom = as_saved_at(moment, Tensor::of(atom));
    });
  }
}

}  // namespace

Tracing::Tracing(const ir::Program& program, const ir::CallState& state)
    : state(state), sizes(program), grad_enabled(state.grad_enabled), autocast{state.autocast, state.autocast_dtype} {
  active = this;
}

Tracing::~Tracing() { active = nullptr; }

Tracing& tracing() { return *active; }

Tensor Tracing::add_value(Type type) {
  if (type.is_tensor() && !ir::has_kernels(type.dtype)) {
    decline("there are no rules for the dtype " + std::string(ir::name_of(type.dtype)));
  }
  const auto id = static_cast<ir::ValueId>(values.size());
  const Tensor tensor(&values.emplace_back(Value{.id = id, .type = std::move(type)}));
  tensor->object = tensor->newest = tensor;
  return tensor;
}

Tensors emit_all(std::string_view op, ArgList args, std::vector<Type> types, ir::Effect effect) {
  Tracing& trace = tracing();
  ir::Node node{.op = std::string(op), .args = std::move(args), .effect = effect, .origin = trace.origin};
  if (const std::optional<Moment> moment = trace.tape.replayed_moment();
      moment && ir::kind_of(node) != ir::OpKind::fill) {
    read_as_saved(*moment, node.args);
  }
  place(node, types);
  Tensors results;
  for (Type& type : types) {
    const Tensor result = trace.add_value(std::move(type));
    result->producer = static_cast<int>(trace.nodes.size());
    node.results.push_back(result->id);
    results.push_back(result.type().is_tensor() ? result : Tensor());
  }
  trace.tape.expect_rules(node, results);
  trace.nodes.push_back(std::move(node));
  return results;
}

Tensor emit(std::string_view op, ArgList args, Type type, ir::Effect effect) {
  std::vector<Type> types;
  types.push_back(std::move(type));
  return emit_all(op, std::move(args), std::move(types), effect).front();
}

bool equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return equal(x, y); });
}

bool is_empty(Tensor x) {
  return std::ranges::any_of(x.sizes(), [](const Expr& size) { return equal(size, 0); });
}

Tensor Tensor::of(const Arg& arg) { return arg.is_value() ? Tensor(&tracing().values[arg.value()]) : Tensor(); }

Tensor::operator Arg() const { return value_ ? Arg(ir::Ref{value_->id}) : Arg(); }

Value* Tensor::operator->() const {
  decline_if(value_ == nullptr, "an argument that should be a tensor is not");
  return value_;
}

const Type& Tensor::type() const { return (*this)->type; }

int Tensor::dim(std::int64_t index) const { return ir::wrap_dim(index, rank()); }

bool Tensor::requires_grad() const { return value_ != nullptr && value_->edge != no_edge; }

Tensor Tensor::derive(const Operand& operand, const std::function<Tensor(Tensor)>& rule) const {
  if (const Tensor input = operand.tensor(); input.requires_grad()) {
    derive_all({*this}, {input},
               [rule](const Tensors& gradients, const Wanted&) { return Tensors{rule(gradients[0])}; });
  }
  return *this;
}

ArgList list_of(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

ArgList list_of(const Tensors& tensors) {
  ArgList list;
  for (const Tensor tensor : tensors) list.push_back(tensor);
  return list;
}

}  // namespace fxfarm::frontend
