#include "kernels/codegen/math.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/codegen/lanes.hpp"
#include "kernels/codegen/polynomials.hpp"

namespace fxfarm::kernels::codegen::math {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct Format {
  /// The integer type of the same size.
  DType bits;
  int fraction_bits;
  int bias;
  std::span<const double> ln2;
  /// exp is infinite above the first. Below the second it is so far under the denormals that no CPU slows down.
  double exp_overflow;
  double exp_underflow;
  /// Past this, exp(-x) is lost beside 1.
  double negligible_exponent;
  /// Past this, erf rounds to 1.
  double erf_saturation;
};

const Format& format_of(const Value& x) {
  static constexpr Format float32{DType::int32, 23, 127, fitted::ln2_float32, 89, -130, 20, 4};
  static constexpr Format float64{DType::int64, 52, 1023, fitted::ln2_float64, 710, -800, 40, 6};
  return x.dtype() == DType::float32 ? float32 : float64;
}

/// NaN stays NaN.
Value clamp(const Value& x, double low, double high) { return min(high, max(low, x)); }

/// Adding this rounds a small number to an integer, and leaves that integer in the low bits.
double rounding_shifter(const Format& format) { return std::ldexp(1.5, format.fraction_bits); }

/// x = n log(2) + r, with |r| <= log(2) / 2.
struct Exponential {
  Value n;
  /// n plus the rounding shifter.
  Value shifted;
  Value r;
  /// (exp(r) - 1 - r) / r^2.
  Value curve;

  Value expm1_of_r() const { return fma(r * r, curve, r); }
};

Exponential reduce_exponential(const Value& x) {
  const Format& format = format_of(x);
  const Value shifted = fma(x, std::numbers::log2e, rounding_shifter(format));
  const Value n = shifted - rounding_shifter(format);
  Value r = x;
  for (const double part : format.ln2) r = fma(n, -part, r);
  return {n, shifted, r, polynomial(r, fitted::exp_float32, fitted::exp_float64)};
}

/// 2^n for an integer n whose power is normal. Only the low bits of `n` count.
Value power_of_two(const Value& n, const Value& like) {
  const Format& format = format_of(like);
  return reinterpret((n + format.bias) << format.fraction_bits, like.dtype());
}

Value power_of_two(const Exponential& e, int offset = 0) {
  return power_of_two(reinterpret(e.shifted, format_of(e.r).bits) + offset, e.r);
}

/// x 2^n by the instruction that x86-64-v4 has for it.
Value scalef(const Value& x, const Value& n) {
  Builder& b = x.builder();
  const int lanes = b.lanes(x.dtype());
  const bool single = x.dtype() == DType::float32;
  const Value all_lanes = b.constant(-1, single ? DType::int16 : DType::int8);
  constexpr int current_rounding = 4;
  Values pieces;
  for (int first = 0; first < x.lanes(); first += lanes) {
    const Value piece = slice(x, first, lanes);
    pieces.push_back(b.intrinsic(single ? "llvm.x86.avx512.mask.scalef.ps.512" : "llvm.x86.avx512.mask.scalef.pd.512",
                                 piece.type(), {piece, slice(n, first, lanes), piece, all_lanes, current_rounding}));
  }
  return concatenate(pieces);
}

/// x 2^n, rounded once, even where 2^n is out of range.
Value scale(const Value& x, const Exponential& e) {
  Builder& b = x.builder();
  if (b.can().scale_by_exponent && x.lanes() >= b.lanes(x.dtype())) return scalef(x, e.n);
  const Value n = reinterpret(e.shifted, format_of(x).bits);
  // The shifter's own bits lie far above those that count, even after this shift.
  const Value half = n >> 1;
  const Value partial = x * power_of_two(half, x);
  return partial * power_of_two(n - half, x);
}

/// For an x whose exponential is normal.
Value moderate_expm1(const Value& x) {
  const Exponential e = reduce_exponential(x);
  const Value power = power_of_two(e);
  const Value curved = e.expm1_of_r();
  return fma(power, curved, power - 1);
}

/// log(x) + correction, for a positive and finite x.
Value positive_log(const Value& x, const Value& correction = {}) {
  const Format& format = format_of(x);
  Builder& b = x.builder();
  const Value denormal = x < std::ldexp(1.0, 1 - format.bias);
  const Value bits = reinterpret(select(denormal, x * std::ldexp(1.0, format.fraction_bits), x), format.bits);
  // x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Value exponent =
      (bits - reinterpret(b.constant(std::numbers::sqrt2 / 2, x.dtype()), format.bits)) >> format.fraction_bits;
  const Value f = reinterpret(bits - (exponent << format.fraction_bits), x.dtype()) - 1;
  const Value scaled_k = convert(convert(exponent, DType::int32), x.dtype());
  const Value k = select(denormal, scaled_k - format.fraction_bits, scaled_k);

  // With s = f / (2 + f), 2 s is f - s f, so the exact f carries most of the result.
  const Value s = f / (f + 2);
  const Value z = s * s;
  const Value small = correction.is_none() ? k * format.ln2[1] : fma(k, format.ln2[1], correction);
  const Value rest = fma(s, fma(z, polynomial(z, fitted::log_float32, fitted::log_float64), -f), small);
  return fma(k, format.ln2[0], f + rest);
}

Value with_special_logs(const Value& x, const Value& usual) {
  const Value not_positive = select(eq(x, 0), x.builder().constant(-infinity, x.dtype()), not_a_number);
  const Value positive = select(x < infinity, usual, x);
  return select(x > 0, positive, not_positive);
}

}  // namespace

Value polynomial(const Value& x, std::span<const double> if_float32, std::span<const double> if_float64) {
  const std::span<const double> coefficients = x.dtype() == DType::float32 ? if_float32 : if_float64;
  // Steps of x^2 halve the chain of dependent instructions. The last step stays apart, since its rounding counts most.
  Values pairs;
  for (std::size_t k = 1; k < coefficients.size(); k += 2) {
    pairs.push_back(k + 1 < coefficients.size() ? fma(x, coefficients[k + 1], coefficients[k]) : coefficients[k]);
  }
  const Value square = x * x;
  Value sum = pairs.back();
  for (std::size_t k = pairs.size() - 1; k-- > 0;) sum = fma(sum, square, pairs[k]);
  return fma(sum, x, coefficients[0]);
}

Value exp(const Value& x) {
  const Format& format = format_of(x);
  const Exponential e = reduce_exponential(clamp(x, format.exp_underflow, format.exp_overflow));
  return scale(fma(fma(e.curve, e.r, 1), e.r, 1), e);
}

Value expm1(const Value& x) {
  const Format& format = format_of(x);
  const Exponential e = reduce_exponential(clamp(x, -format.negligible_exponent, format.exp_overflow));
  const Value curved = e.expm1_of_r();
  // At the top of the range 2^n overflows before the result does.
  const Value half_power = power_of_two(e, -1);
  const Value large = fma(half_power, curved, half_power - 0.5) * 2;
  return copysign(select(eq(e.n, 0), curved, large), x);
}

Value log(const Value& x) { return with_special_logs(x, positive_log(x)); }

Value log1p(const Value& x) {
  const Value sum = x + 1;
  const Value rounding_error = x - (sum - 1);
  const Value result = with_special_logs(sum, positive_log(sum, rounding_error / sum));
  return select(eq(x, 0), x, result);
}

Value tanh(const Value& x) {
  const Value grown = moderate_expm1(min(format_of(x).negligible_exponent, abs(x) * 2));
  return copysign(grown / (grown + 2), x);
}

Value sigmoid(const Value& x) { return 1 / (exp(-x) + 1); }

Value erf(const Value& x) {
  const Value a = min(format_of(x).erf_saturation, abs(x));
  const Value curve = polynomial(a, fitted::erf_float32, fitted::erf_float64);
  return copysign(moderate_expm1(fma(a, curve, -a)), x);
}

Value fmod(const Value& x, const Value& y) {
  Builder& b = x.builder();
  const int lanes = std::max(x.lanes(), y.lanes());
  const Value dividend = broadcast(abs(x), lanes);
  const Value magnitude = abs(y);
  const Value finite = dividend < infinity;
  const Value defined = finite & (magnitude > 0);
  const Value divides = defined & (dividend >= magnitude);
  const Value divisor = select(divides, magnitude, 1);
  const Value whole = select(divides, dividend, 0);

  // Long division in base two. Each subtraction is of numbers within a factor of two, and so exact.
  const auto can_double = [&](const Values& step) { return step[0] * 2 <= whole; };
  const Value largest = b.repeat(
      {divisor}, [&](const Values& step) { return any(can_double(step)); },
      [&](const Values& step) {
        const Value doubled = step[0] * 2;
        return Values{select(can_double(step), doubled, step[0])};
      })[0];
  const Value rest = b.repeat(
      {whole, largest}, [&](const Values& now) { return any(now[0] >= divisor); },
      [&](const Values& now) {
        const Value fits = now[0] >= max(now[1], divisor);
        return Values{select(fits, now[0] - now[1], now[0]), now[1] * 0.5};
      })[0];
  return select(defined, copysign(select(divides, rest, dividend), x), not_a_number);
}

}  // namespace fxfarm::kernels::codegen::math
