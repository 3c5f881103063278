// Conversions between dtypes. Where a target has no instruction, they work on bits: LLVM would call a library.
#include <algorithm>

#include "kernels/codegen/llvm_state.hpp"
#include "kernels/codegen/prims.hpp"

namespace fxfarm::kernels::codegen {
namespace {

/// A float16 has this many fewer fraction bits than a float32, and its exponent's bias is this much lower.
constexpr int float16_shift = 13;
constexpr int float16_rebias = (127 - 15) << 23;
constexpr int float16_infinity = 0x7c00;
constexpr int float16_nan = 0x7e00;
constexpr int float16_smallest_normal = 0x0400;
constexpr int half_sign = 0x8000;
constexpr std::int64_t upper_bits = 0xffff0000;
constexpr int float32_nan = 0x7fc00000;
constexpr int float32_infinity = 0x7f800000;

Value bits_of_half(const Value& half) { return convert(reinterpret(half, DType::uint16), DType::uint32); }

Value half_of_bits(const Value& bits, DType dtype) { return reinterpret(convert(bits, DType::uint16), dtype); }

/// `bits >> shift`, rounded to the nearest, and to even on a tie.
Value shift_rounding(const Value& bits, int shift) {
  const Value odd = (bits >> shift) & 1;
  return (bits + (odd + ((1 << (shift - 1)) - 1))) >> shift;
}

Value widen_float16(const Value& half) {
  const Value bits = bits_of_half(half);
  const Value magnitude = bits & (half_sign - 1);
  const Value normal = (magnitude << float16_shift) + float16_rebias;
  const Value special = normal | float32_infinity;
  const Value denormal =
      reinterpret(convert(convert(magnitude, DType::int32), DType::float32) * 0x1p-24, DType::uint32);
  const Value not_denormal = select(magnitude < float16_infinity, normal, special);
  const Value positive = select(magnitude < float16_smallest_normal, denormal, not_denormal);
  return reinterpret(positive | ((bits & half_sign) << 16), DType::float32);
}

Value narrow_to_float16(const Value& x) {
  const Value magnitude = abs(x);
  const Value normal =
      min(shift_rounding(reinterpret(magnitude, DType::uint32) - float16_rebias, float16_shift), float16_infinity);
  // Beside 0.5, a float32 has just the spacing of the float16 denormals.
  const Value denormal = reinterpret(magnitude + 0.5, DType::uint32) & (2 * float16_smallest_normal - 1);
  const Value number = select(magnitude < 0x1p-14, denormal, normal);
  const Value positive = select(is_nan(x), float16_nan, number);
  return half_of_bits(positive | ((reinterpret(x, DType::uint32) >> 16) & half_sign), DType::float16);
}

Value widen_bfloat16(const Value& half) {
  const auto& known = half.builder().state().widened;
  const auto found = known.find(half.handle());
  if (found != known.end()) return found->second;
  if (half.lanes() == 1 || !half.builder().can().runs_grids())
    return reinterpret(bits_of_half(half) << 16, DType::float32);
  // A GPU's register holds two.
  const Value pairs = reinterpret(half, DType::uint32);
  Value widened = half.builder().constant(0, DType::uint32, half.lanes());
  for (int lane = 0; lane < half.lanes(); ++lane) {
    const Value pair = extract(pairs, lane / 2);
    widened = insert(widened, lane, lane % 2 == 0 ? pair << 16 : pair & upper_bits);
  }
  return reinterpret(widened, DType::float32);
}

/// `bits` are those of a float32 whose lower half is zero.
Value upper_half(const Value& bits) {
  const Value half = half_of_bits(bits >> 16, DType::bfloat16);
  half.builder().state().widened.emplace(half.handle(), reinterpret(bits, DType::float32));
  return half;
}

/// A NaN with bits in its lower half may come out as a number.
Value rounded_to_upper_half(const Value& x) { return shift_rounding(reinterpret(x, DType::uint32), 16) << 16; }

/// A GPU rounds two numbers with one instruction, which is several times as quick as that for one.
Value rounded_in_pairs(const Value& x) {
  Builder& b = x.builder();
  const auto pair_of = [&](const Value& upper, const Value& lower) {
    LLVMValueRef pair = b.state().call_intrinsic("llvm.nvvm.ff2bf16x2.rn", {}, {upper.handle(), lower.handle()});
    return Value(b, LLVMBuildBitCast(b.state().ir, pair, b.state().integer_type(32), ""), {DType::uint32});
  };
  if (x.lanes() == 1) return upper_half(pair_of(x, b.constant(0, DType::float32)));
  Value pairs = b.constant(0, DType::uint32, x.lanes() / 2);
  Value widened = b.constant(0, DType::uint32, x.lanes());
  for (int lane = 0; lane < x.lanes(); lane += 2) {
    const Value odd = extract(x, lane + 1);
    const Value pair = pair_of(odd, extract(x, lane));
    pairs = insert(pairs, lane / 2, pair);
    widened = insert(widened, lane, pair << 16);
    widened = insert(widened, lane + 1, pair & upper_bits);
  }
  const Value half = reinterpret(pairs, DType::bfloat16);
  b.state().widened.emplace(half.handle(), reinterpret(widened, DType::float32));
  return half;
}

Value narrow_to_bfloat16(const Value& x) {
  if (x.builder().can().convert_bfloat16) return rounded_in_pairs(x);
  return upper_half(select(is_nan(x), float32_nan, rounded_to_upper_half(x)));
}

/// How a dtype that is narrower than its compute type is widened after a load, and narrowed before a store.
struct Storage {
  DType dtype;
  Value (*widen)(const Value& stored);
  Value (*narrow)(const Value& computed);
};

constexpr Storage storages[] = {
    {DType::float16,
     [](const Value& x) { return x.builder().can().convert_float16 ? convert(x, DType::float32) : widen_float16(x); },
     [](const Value& x) {
       return x.builder().can().convert_float16 ? convert(x, DType::float16) : narrow_to_float16(x);
     }},
    {DType::bfloat16, widen_bfloat16, narrow_to_bfloat16},
};

const Storage& storage_of(DType dtype) { return *std::ranges::find(storages, dtype, &Storage::dtype); }

/// The type that eager first converts a float to. From there, a value that does not fit `dtype` wraps.
DType integer_between(DType dtype) {
  if (dtype == DType::uint8) return DType::int64;
  return dtype == DType::int8 || dtype == DType::int16 ? DType::int32 : dtype;
}

}  // namespace

Value cast_arithmetic(const Value& result, DType dtype) {
  const bool on_bits = dtype == DType::bfloat16 && !result.builder().can().convert_bfloat16;
  return on_bits ? upper_half(rounded_to_upper_half(result)) : cast(result, dtype);
}

Value select_stored(const Value& condition, const Value& then, const Value& otherwise) {
  if (then.dtype() != DType::bfloat16) return select(condition, then, otherwise);
  return upper_half(reinterpret(select(condition, widen_bfloat16(then), widen_bfloat16(otherwise)), DType::uint32));
}

Value cast(const Value& value, DType dtype) {
  if (value.dtype() == dtype) return value;
  if (ir::is_half(value.dtype())) return cast(storage_of(value.dtype()).widen(value), dtype);
  if (ir::is_half(dtype)) return storage_of(dtype).narrow(convert(value, ir::math_type(dtype)));
  return convert(ir::is_floating(value.dtype()) ? convert(value, integer_between(dtype)) : value, dtype);
}

}  // namespace fxfarm::kernels::codegen
