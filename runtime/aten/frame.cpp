#include "runtime/aten/frame.hpp"

#include <bit>

#include "ir/error.hpp"
#include "runtime/cpu/device.hpp"

namespace fxfarm::runtime {
namespace {

using ir::ValueId;

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw ir::Error(ir::ErrorKind::invalid, c10::str(parts...));
}

bool is_number(const c10::IValue& value) { return value.isInt() || value.isDouble() || value.isBool(); }

c10::IValue number_of(const ir::Type& type, Extents symbols) {
  const c10::Scalar number = std::visit([](auto value) { return c10::Scalar(value); }, evaluate(type.value, symbols));
  if (type.dtype == ir::DType::bool_) return number.toBool();
  return is_floating(type.dtype) ? c10::IValue(number.toDouble()) : c10::IValue(number.toLong());
}

bool lies_on(const at::Tensor& tensor, const Device& device) {
  return device.kind() == ir::Device::cpu ? tensor.is_cpu() : tensor.device() == torch_device(device);
}

bool same_number(const c10::Scalar& a, const c10::Scalar& b) {
  if (!a.isFloatingPoint() && !b.isFloatingPoint()) return a.toLong() == b.toLong();
  return a.toDouble() == b.toDouble() || (std::isnan(a.toDouble()) && std::isnan(b.toDouble()));
}

}  // namespace

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): a device lasts as long as the process
const Device& device_of(const ir::Type& type, const Device& of_plan) { return type.on_host ? cpu::device() : of_plan; }

Frame::Frame(const ir::Plan& plan, const Schedule& schedule, Symbols& symbols, const Device& device)
    : plan_(plan),
      schedule_(schedule),
      symbols_(symbols),
      device_(device),
      slots_(plan.types.size()),
      symbolic_layouts_(schedule.symbolic_types.size()) {}

const Layout& Frame::layout(ValueId id) {
  const std::int32_t index = facts(id).layout;
  if (!facts(id).symbolic) return schedule_.fixed_layouts[index];
  std::optional<Layout>& known = symbolic_layouts_[index];
  if (!known) known = resolve(*schedule_.symbolic_types[index], symbols_.values());
  return *known;
}

void Frame::accept(std::span<const ValueId> ids, std::span<c10::IValue> values, Misfit misfit,
                   std::string_view source) {
  if (ids.size() != values.size()) fail(source, ": got ", values.size(), " values where the plan has ", ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (facts(ids[i]).symbolic || !values[i].isTensor()) bind_symbols(plan_.types[ids[i]], values[i]);
  }
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const ir::Type& type = plan_.types[ids[i]];
    if (type.is_tensor()) {
      const bool fits = accept_tensor(ids[i], values[i].isTensor() ? std::move(values[i]).toTensor() : at::Tensor());
      if (fits || misfit == Misfit::quarantine) continue;
      fail(source, ": number ", i, " is ", describe(slots_[ids[i]].tensor), " where the plan has ",
           describe(layout(ids[i]), device_of(ids[i])));
    }
    if (type.kind != ir::TypeKind::number) continue;
    const c10::IValue expected = number_of(type, symbols_.values());
    if (!is_number(values[i]) || !same_number(values[i].toScalar(), expected.toScalar())) {
      fail(source, ": number ", i, " is ", values[i], " where the plan has ", expected);
    }
  }
}

void Frame::bind_symbols(const ir::Type& type, const c10::IValue& value) {
  if (type.kind == ir::TypeKind::number && is_number(value)) {
    const c10::Scalar number = value.toScalar();
    const bool real = type.value.fn() == ir::Fn::fsymbol;
    symbols_.bind(type.value, real ? std::bit_cast<std::int64_t>(number.toDouble()) : number.toLong());
  } else if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    symbols_.bind(type.sizes, tensor.sizes());
    if (tensor.layout() == at::kStrided) symbols_.bind(type.strides, tensor.strides());
  }
}

bool Frame::accept_tensor(ValueId id, at::Tensor tensor) {
  const Layout& wanted = layout(id);
  const bool fits = tensor.defined() && lies_on(tensor, device_of(id)) &&
                    tensor.scalar_type() == scalar_type(wanted.dtype) &&
                    tensor.sizes() == c10::IntArrayRef(wanted.sizes);
  if (!fits || plan_.types[id].exotic) {
    slots_[id].tensor = std::move(tensor);
  } else if (is_plain_memory(tensor) && wanted.has_strides(tensor.strides())) {
    hold(id, std::move(tensor));
  } else {
    hold(id, copy_in_layout(tensor.layout() == at::kStrided ? tensor : tensor.to_dense(), wanted, device_of(id)));
  }
  return fits;
}

void Frame::hold(ValueId id, at::Tensor tensor) {
  const c10::Storage& storage = tensor.storage();
  // Asking for mutable memory would copy a copy-on-write storage that is only read.
  slots_[id] = {const_cast<char*>(static_cast<const char*>(storage.data())),
                static_cast<std::int64_t>(storage.nbytes()), tensor.storage_offset() * tensor.element_size(),
                std::move(tensor)};
}

void Frame::reserve_arena() {
  constexpr std::int64_t largest_block = std::int64_t{1} << 46;
  block_starts_.push_back(0);
  for (const ir::Expr& size : plan_.blocks) {
    const std::int64_t bytes = ir::evaluate_integer(size, symbols_.values());
    if (bytes > largest_block - block_starts_.back()) fail("the plan's arena is larger than any memory");
    // The span of an empty tensor may come out negative.
    block_starts_.push_back(block_starts_.back() + aligned_size(std::max<std::int64_t>(bytes, 0)));
  }
  arena_ = device_.allocate(block_starts_.back());
}

void Frame::allocate(const ir::Step& step) {
  const ValueId id = step.results[0];
  const Layout& wanted = layout(id);
  if (!step.block) return hold(id, new_tensor(wanted, device_of(id)));
  const std::int64_t start = block_starts_[*step.block];
  const std::int64_t block_bytes = block_starts_[*step.block + 1] - start;
  if (wanted.bytes > block_bytes - step.offset) {
    fail("the plan points outside its buffers: %", id, " takes ", wanted.bytes, " bytes from byte ", step.offset,
         " of a block of ", block_bytes);
  }
  slots_[id].memory = static_cast<char*>(arena_.get()) + start + step.offset;
  slots_[id].capacity = wanted.bytes;
}

void Frame::view(ValueId id, ValueId base) {
  const Layout& wanted = layout(id);
  Slot& slot = slots_[id];
  slot.memory = slots_[base].memory;
  slot.capacity = slots_[base].capacity;
  slot.position = slots_[base].position + wanted.byte_offset - layout(base).byte_offset;
  if (!slot.contains(wanted.bytes)) check_overrun(id, wanted.bytes, "a view");
}

void Frame::check_overrun(ValueId id, std::int64_t bytes, std::string_view reader) {
  // A length is a polynomial of the sizes, which need not be zero when one of them is. The loops then never run.
  if (facts(id).symbolic && layout(id).bytes == 0) return;
  const ValueId holder = facts(id).holder;
  const at::Tensor& held = slots_[holder].tensor;
  if (slots_[id].memory == nullptr && !facts(id).in_arena &&
      describe(held) != describe(layout(holder), device_of(holder))) {
    fail(reader, " needs ", describe(layout(holder), device_of(holder)),
         ", as PyTorch's shape rule promised, but the op gave ", describe(held));
  }
  fail("the plan points outside its buffers: ", reader, " takes ", bytes, " bytes from byte ", slots_[id].position,
       " of %", holder, ", which has ", slots_[id].capacity);
}

const at::Tensor& Frame::tensor(ValueId id) {
  Slot& slot = slots_[id];
  const ValueId holder = facts(id).holder;
  if (slot.tensor.defined() || (holder == id && !facts(id).in_arena)) return slot.tensor;
  const std::int64_t position = std::max<std::int64_t>(slot.position, 0);  // Only an empty view lies outside.
  if (facts(id).in_arena || !slots_[holder].tensor.defined()) {
    slot.tensor = tensor_in(borrowed_storage(slot.memory, slot.capacity, device_), layout(id), position);
  } else {
    slot.tensor = tensor_in(slots_[holder].tensor.storage(), layout(id), position);
    share_version(slot.tensor, slots_[holder].tensor);
  }
  return slot.tensor;
}

c10::IValue Frame::value(const ir::Arg& arg) {
  const auto* ref = arg.get<ir::Ref>();
  if (ref == nullptr) return arg.is_none() ? c10::IValue() : number_value(arg, symbols_.values());
  const ir::Type& type = plan_.types[ref->id];
  if (type.is_tensor()) return tensor(ref->id);
  return type.kind == ir::TypeKind::number ? number_of(type, symbols_.values()) : c10::IValue();
}

c10::IValue number_value(const ir::Arg& arg, Extents symbols) {
  if (const auto* expr = arg.get<ir::Expr>()) {
    if (expr->is_truth()) return ir::evaluate_integer(*expr, symbols) != 0;
    return std::visit([](auto number) { return c10::IValue(number); }, evaluate(*expr, symbols));
  }
  if (const auto* truth = arg.get<bool>()) return *truth;
  if (const auto* real = arg.get<double>()) return *real;
  return arg.integer();
}

}  // namespace fxfarm::runtime
