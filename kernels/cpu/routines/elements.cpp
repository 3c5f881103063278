#include "kernels/cpu/routines/elements.hpp"

#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::products {

Values for_dtype(Builder& b, const Value& dtype, std::span<const DType> dtypes,
                 const std::function<Values(DType)>& body) {
  if (dtypes.size() == 1) return body(dtypes[0]);
  return b.branch(
      eq(dtype, static_cast<int>(dtypes[0])), [&] { return body(dtypes[0]); },
      [&] { return for_dtype(b, dtype, dtypes.subspan(1), body); });
}

Elements::Elements(const Value& pointer)
    : start(reinterpret(pointer, DType::uint8)),
      dtype(pointer.builder().constant(static_cast<int>(pointer.dtype()))),
      size(ir::byte_size(pointer.dtype())) {}

Elements Elements::operator+(const Value& count) const {
  Elements moved = *this;
  moved.start = start + count * size;
  return moved;
}

void Elements::visit(std::span<const DType> dtypes, const std::function<void(const Value&)>& body) const {
  for_dtype(start.builder(), dtype, dtypes, [&](DType known) {
    body(as(known));
    return Values{};
  });
}

Value load_wide(const Value& pointer, const Value& mask) {
  Builder& b = pointer.builder();
  const int lanes = b.lanes(sum_dtype);
  // Masked loads that go lane by lane are long, so each dtype has just one.
  const auto load_masked = [&](const Values& given) { return Values{b.load(given[0], lanes, given[1])}; };
  const Value stored =
      mask.is_none() || b.can().masks(pointer.dtype())
          ? b.load(pointer, lanes, mask)
          : b.call("load_" + std::string(ir::name_of(pointer.dtype())), {pointer, mask}, load_masked)[0];
  if (stored.dtype() == DType::int32) return reinterpret(stored, sum_dtype);
  if (is_pair(stored.dtype())) {
    return reinterpret(convert(reinterpret(stored, byte_in(stored.dtype())), DType::int16), sum_dtype);
  }
  return codegen::cast(is_byte(stored.dtype()) ? convert(stored, DType::int32) : stored, sum_dtype);
}

}  // namespace fxfarm::kernels::products
