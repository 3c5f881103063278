#include "runtime/aten/call.hpp"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "ir/error.hpp"

namespace fxfarm::runtime {
namespace {

using c10::IValue;
using c10::TypeKind;

c10::OperatorHandle find_operator(const std::string& op) {
  const std::size_t first_dot = op.find('.');
  const std::size_t last_dot = op.rfind('.');
  if (first_dot != last_dot) {
    const std::string name = op.substr(0, first_dot) + "::" + op.substr(first_dot + 1, last_dot - first_dot - 1);
    const std::string overload = op.substr(last_dot + 1);
    if (auto found = c10::Dispatcher::singleton().findSchema({name, overload == "default" ? "" : overload}))
      return *found;
  }
  throw ir::Error(ir::ErrorKind::unsupported, "PyTorch's dispatcher has no op " + op + " in this process");
}

template <class Enum>
IValue named(const ir::Tagged& tagged, std::initializer_list<std::pair<std::string_view, Enum>> choices) {
  for (const auto& [name, value] : choices) {
    if (name == tagged.items[0].text()) return value;
  }
  throw ir::Error(ir::ErrorKind::invalid, "there is no " + tagged.tag + " '" + tagged.items[0].text() + "'");
}

IValue tagged_value(const ir::Tagged& tagged) {
  using enum at::MemoryFormat;
  if (tagged.tag == "complex" && tagged.items.size() == 2) {
    return c10::complex<double>(tagged.items[0].real(), tagged.items[1].real());
  }
  if (tagged.tag == "device" && !tagged.items.empty()) return at::Device(tagged.items[0].text());
  if (tagged.tag == "layout" && tagged.items.size() == 1) {
    return named<at::Layout>(tagged, {{"strided", at::kStrided},
                                      {"sparse_coo", at::kSparse},
                                      {"sparse_csr", at::kSparseCsr},
                                      {"sparse_csc", at::kSparseCsc},
                                      {"sparse_bsr", at::kSparseBsr},
                                      {"sparse_bsc", at::kSparseBsc}});
  }
  if (tagged.tag == "memory_format" && tagged.items.size() == 1) {
    return named<at::MemoryFormat>(tagged, {{"contiguous_format", Contiguous},
                                            {"preserve_format", Preserve},
                                            {"channels_last", ChannelsLast},
                                            {"channels_last_3d", ChannelsLast3d}});
  }
  throw ir::Error(ir::ErrorKind::invalid, "ATen takes no argument " + to_string(ir::Arg(tagged)));
}

/// `frame` is null for an argument that holds no value or expression.
IValue atom_value(const ir::Arg& arg, Frame* frame) {
  if (arg.is_none()) return {};
  if (const auto* text = arg.get<std::string>()) return *text;
  if (const auto* dtype = arg.get<ir::DType>()) return scalar_type(*dtype);
  if (const auto* tagged = arg.get<ir::Tagged>()) return tagged_value(*tagged);
  return frame != nullptr ? frame->value(arg) : number_value(arg, {});
}

/// What Python's argument parser would make of `value` for a parameter of this kind.
IValue coerce(IValue value, TypeKind kind) {
  if (kind == TypeKind::TensorType && value.isNone()) return at::Tensor();
  if (!value.isScalar()) return value;
  switch (kind) {
    case TypeKind::TensorType: return at::native::wrapped_scalar_tensor(value.toScalar());
    case TypeKind::FloatType: return value.toScalar().toDouble();
    case TypeKind::IntType: return value.toScalar().toLong();
    case TypeKind::BoolType: return value.toScalar().toBool();
    default: return value;
  }
}

IValue convert(const ir::Arg& arg, const c10::Type& type, Frame* frame) {
  if (const auto* optional = type.castRaw<c10::OptionalType>()) {
    const bool absent =
        arg.is_none() || (arg.is_value() && frame->plan().types[arg.value()].kind == ir::TypeKind::none);
    return absent ? IValue() : convert(arg, *optional->getElementType(), frame);
  }
  const auto* list_type = type.castRaw<c10::ListType>();
  if (list_type == nullptr) return coerce(atom_value(arg, frame), type.kind());
  c10::impl::GenericList list(list_type->getElementType());
  list.reserve(arg.list().size());
  for (const ir::Arg& item : arg.list()) list.push_back(convert(item, *list_type->getElementType(), frame));
  return list;
}

bool varies(const ir::Arg& arg) {
  bool found = false;
  each_atom(arg, [&](const ir::Arg& atom) { found |= atom.is_value() || atom.get<ir::Expr>() != nullptr; });
  return found;
}

/// Replaces each tensor in `value`, which may be a list, by what `replace` returns for it.
template <class Replace>
void replace_tensors(IValue& value, const Replace& replace) {
  if (value.isTensor() && value.toTensor().defined()) value = replace(value.toTensor());
  if (!value.isList()) return;
  const c10::impl::GenericList list = value.toList();
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (const IValue& item = list.get(i); item.isTensor()) list.set(i, replace(item.toTensor()));
  }
}

/// ATen's product of bytes misreads strides that overlap, and unusual ones of a dimension of size 1. A plan may have
/// those where eager does not.
at::Tensor with_usual_strides(const at::Tensor& matrix) {
  if (matrix.dim() != 2) return matrix;
  const auto runs_along = [&](int dim) {
    return matrix.stride(dim) == 1 && matrix.stride(1 - dim) >= matrix.size(dim);
  };
  const bool is_usual = std::min(matrix.size(0), matrix.size(1)) > 1
                            ? runs_along(0) || runs_along(1)
                            : matrix.stride(0) == matrix.size(1) && matrix.stride(1) == 1;
  return is_usual ? matrix : matrix.clone(at::MemoryFormat::Contiguous);
}

void flatten_lists(Values& values) {
  if (std::ranges::none_of(values, &IValue::isList)) return;
  Values flat;
  for (IValue& value : values) {
    if (value.isList()) {
      flat.insert(flat.end(), value.toListRef().begin(), value.toListRef().end());
    } else {
      flat.push_back(std::move(value));
    }
  }
  values = std::move(flat);
}

}  // namespace

struct Call::Prepared {
  struct Argument {
    /// Null where `fixed` holds the value.
    const c10::Type* type = nullptr;
    IValue fixed;
  };

  const ir::Step& step;
  /// Unset for a custom op, whose handle dies when it is defined again, as in a notebook.
  std::optional<c10::OperatorHandle> built_in;
  /// It keeps the types in `arguments` alive.
  c10::FunctionSchema schema;
  std::vector<Argument> arguments;
  std::vector<ir::ValueId> operands;
  /// A custom op may keep its arguments, and a sparse result holds its parts, for longer than the arena lasts.
  bool may_keep_arguments = false;
  /// A collective goes on reading them after its call, while the plan may already write there.
  bool reads_later = false;
  bool needs_usual_strides = false;

  c10::OperatorHandle op() const;
  Values gather(Frame& frame) const;
  bool shares_operand_memory(const at::Tensor& result, Frame& frame) const;
};

c10::OperatorHandle Call::Prepared::op() const {
  if (built_in) return *built_in;
  c10::OperatorHandle current = find_operator(step.op);
  TORCH_CHECK(current.schema() == schema, "fxfarm compiled a call of ", schema, ", which is now ", current.schema(),
              ". Call torch.compiler.reset()");
  return current;
}

Values Call::Prepared::gather(Frame& frame) const {
  Values stack;
  stack.reserve(std::max(arguments.size(), step.results.size()));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    stack.push_back(argument.type != nullptr ? convert(step.args[i], *argument.type, &frame) : argument.fixed);
    if (needs_usual_strides) replace_tensors(stack.back(), with_usual_strides);
    if (argument.type == nullptr || !may_keep_arguments) continue;
    replace_tensors(stack.back(), [&](const at::Tensor& tensor) {
      const bool is_lent = tensor.has_storage() && !tensor.storage().data_ptr().get_context();
      return is_lent || reads_later ? own_copy(tensor) : tensor;
    });
  }
  return stack;
}

bool Call::Prepared::shares_operand_memory(const at::Tensor& result, Frame& frame) const {
  if (!result.has_storage() || (result.use_count() == 1 && result.storage().use_count() == 1)) return false;
  return std::ranges::any_of(operands, [&](ir::ValueId id) {
    const at::Tensor& operand = frame.tensor(id);
    return operand.has_storage() && operand.is_alias_of(result);
  });
}

Call::Call(const ir::Step& step, const ir::Plan& plan, const Device& device) {
  const c10::OperatorHandle op = find_operator(step.op);
  const bool is_custom = !step.op.starts_with("aten.");
  auto prepared = std::make_unique<Prepared>(Prepared{step, is_custom ? std::nullopt : std::optional(op), op.schema()});
  const std::vector<c10::Argument>& parameters = prepared->schema.arguments();
  if (parameters.size() != step.args.size()) {
    throw ir::Error(ir::ErrorKind::invalid,
                    c10::str(step.op, " takes ", parameters.size(), " arguments, and the plan has ", step.args.size()));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const c10::Type& type = *parameters[i].type();
    prepared->arguments.push_back(varies(step.args[i])
                                      ? Prepared::Argument{.type = &type}
                                      : Prepared::Argument{.fixed = convert(step.args[i], type, nullptr)});
  }
  // A pass leaves out the device of a factory, and nothing in a plan names a GPU's index.
  const std::optional<int> place = prepared->schema.argumentIndexWithName("device");
  if (place && !is_custom && device.kind() != ir::Device::cpu && !step.results.empty() &&
      plan.types[step.results[0]].is_tensor()) {
    prepared->arguments[*place] = {.fixed = torch_device(device_of(plan.types[step.results[0]], device))};
  }
  prepared->operands = ir::values_in(step.args);
  const bool exotic = std::ranges::any_of(step.results, [&](ir::ValueId id) { return plan.types[id].exotic; });
  prepared->may_keep_arguments = !step.view && (exotic || is_custom);
  prepared->reads_later = step.op.starts_with("_c10d_functional.") && !step.op.ends_with(".wait_tensor.default");
  prepared->needs_usual_strides = step.op == "aten._int_mm.default" && device.kind() == ir::Device::cpu;
  prepared_ = std::move(prepared);
}

Call::Call(Call&&) noexcept = default;
Call::~Call() = default;

void Call::run(Frame& frame) const {
  const ir::Step& step = prepared_->step;
  Values stack = prepared_->gather(frame);
  Values copies;
  for (const std::int32_t position : step.mutates) {
    replace_tensors(stack[position], [&](const at::Tensor& tensor) { return copies.emplace_back(own_copy(tensor)); });
  }
  prepared_->op().callBoxed(stack);
  flatten_lists(stack);
  for (IValue& result : stack) {
    if (!result.isTensor() || !result.toTensor().defined()) continue;
    if (step.view) {
      share_version(result.toTensor(), frame.tensor(step.args[0].value()));
    } else if (prepared_->shares_operand_memory(result.toTensor(), frame)) {
      // The plan reuses the operand's memory, and takes the result for fresh.
      result = own_copy(result.toTensor());
    }
  }
  stack.insert(stack.end(), std::make_move_iterator(copies.begin()), std::make_move_iterator(copies.end()));
  frame.accept(step.results, stack, Misfit::quarantine, step.op);
}

}  // namespace fxfarm::runtime
