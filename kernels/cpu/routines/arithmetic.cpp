#include "kernels/cpu/routines/arithmetic.hpp"

namespace fxfarm::kernels::products {
namespace {

using ir::Multiplicand;

Value add_integer_pairs(const Value& x, const Value& y, const Value& sums) {
  Builder& b = sums.builder();
  if (const char* intrinsic = b.can().pair_products) {
    return sums + b.intrinsic(intrinsic, sums.type(), {reinterpret(x, DType::int16), reinterpret(y, DType::int16)});
  }
  const auto upper = [](const Value& pairs) { return reinterpret(pairs, DType::int32) >> 16; };
  const auto lower = [](const Value& pairs) { return (reinterpret(pairs, DType::int32) << 16) >> 16; };
  return sums + lower(x) * lower(y) + upper(x) * upper(y);
}

Value add_quads(const Value& x, const Value& y, const Value& sums) {
  const Value x_pairs = reinterpret(x, DType::int16), y_pairs = reinterpret(y, DType::uint16);
  return add_integer_pairs(x_pairs >> 8, y_pairs >> 8, add_integer_pairs((x_pairs << 8) >> 8, y_pairs & 0xff, sums));
}

/// In the order of the instruction.
Value add_bfloat16_pairs(const Value& x, const Value& y, const Value& sums) {
  const auto upper = [](const Value& pairs) {
    return reinterpret(reinterpret(pairs, DType::uint32) & 0xffff0000, sum_dtype);
  };
  const auto lower = [](const Value& pairs) { return reinterpret(reinterpret(pairs, DType::uint32) << 16, sum_dtype); };
  return fma(lower(x), lower(y), fma(upper(x), upper(y), sums));
}

}  // namespace

DType Arithmetic::sums() const {
  return multiplicand == Multiplicand::integer_pairs || multiplicand == Multiplicand::int8_quads ? DType::int32
                                                                                                 : sum_dtype;
}

Value Arithmetic::multiply_add(const Value& x, const Value& y, const Value& sums) const {
  const auto instruction = [&](const char* name, DType dtype) {
    return sums.builder().intrinsic(name, sums.type(), {sums, reinterpret(y, dtype), reinterpret(x, dtype)});
  };
  switch (multiplicand) {
    case Multiplicand::integer_pairs:
      return is_extended ? instruction("llvm.x86.avx512.vpdpwssd.512", DType::int32) : add_integer_pairs(x, y, sums);
    case Multiplicand::int8_quads:
      return is_extended ? instruction("llvm.x86.avx512.vpdpbusd.512", DType::int32) : add_quads(x, y, sums);
    case Multiplicand::bfloat16_pairs:
      return is_extended ? instruction("llvm.x86.avx512bf16.dpbf16ps.512", DType::bfloat16)
                         : add_bfloat16_pairs(x, y, sums);
    default: return fma(x, y, sums);
  }
}

void with_best_arithmetic(Builder& b, Multiplicand multiplicand, const Value& words,
                          const std::function<void(const Value&, Arithmetic)>& body) {
  const ir::Extension extension = multiplicand == Multiplicand::bfloat16_pairs ? ir::avx512_bf16 : ir::avx512_vnni;
  const auto extended = [&](const Values& given) {
    b.use(extension);
    body(given[0], {multiplicand, true});
    return Values{};
  };
  b.when(b.has(extension), [&] { b.call("extended", {words}, extended); }, [&] { body(words, {multiplicand}); });
}

}  // namespace fxfarm::kernels::products
