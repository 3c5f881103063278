// Sine and cosine. Both dtypes reduce their argument in float64.
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/codegen/math.hpp"
#include "kernels/codegen/polynomials.hpp"

namespace fxfarm::kernels::codegen::math {
namespace {

/// Below this, the quotient by pi / 2 times each 33-bit part of pi / 2 is exact.
constexpr double largest_quick_angle = 0x1p20;

constexpr int limb_bits = 32;
constexpr std::int64_t limb_mask = 0xffffffff;
/// The digits of 2 / pi that matter to one angle: 53 bits may cancel, and up to 62 more, and 53 must remain.
constexpr int window_limbs = 6;

/// The window of 2 / pi that `exponent` selects, times `significand`, modulo 2^192 and lowest limb first.
/// Its top two bits are the quadrant; digits before the window only add whole turns.
Values times_two_over_pi(const Value& significand, const Value& exponent) {
  Builder& b = significand.builder();
  const Value table = b.table(DType::uint64, Values(fitted::two_over_pi.begin(), fitted::two_over_pi.end()));
  // The window starts on a byte, and the significand is shifted to make up for it.
  const Value first_bit = fitted::two_over_pi_bits - (window_limbs * limb_bits - 2) - exponent;
  const Value shift = -first_bit & 7;
  const Value window = reinterpret(table, DType::uint8) + ((first_bit + shift) >> 3);
  const Value factor = convert(significand << shift, DType::uint64);

  Values limbs;
  Value carry = 0;
  for (int k = 0; k < window_limbs; ++k) {
    const Value digits = convert(reinterpret(b.load(window + 4 * k, 4), DType::uint32), DType::uint64);
    const Value low = (factor & limb_mask) * digits;
    const Value sum = (low & limb_mask) + carry;
    limbs.push_back(convert(sum & limb_mask, DType::int64));
    carry = (factor >> limb_bits) * digits;
    carry = carry + (low >> limb_bits);
    carry = carry + (sum >> limb_bits);
  }
  return limbs;
}

/// The method of Payne and Hanek, on a positive scalar. Gives the remainder and the quadrant.
Values reduce_huge(const Value& angle) {
  constexpr int fraction_bits = 52;
  constexpr std::int64_t leading_one = std::int64_t{1} << fraction_bits;
  const Value bits = reinterpret(angle, DType::int64);
  const Value significand = (bits & (leading_one - 1)) | leading_one;
  const Values limbs = times_two_over_pi(significand, (bits >> fraction_bits) - (1023 + fraction_bits));

  constexpr int quadrant_shift = 62;
  const Value top = (limbs[5] << limb_bits) | limbs[4];
  const Value quadrant = (top + (std::int64_t{1} << (quadrant_shift - 1))) >> quadrant_shift;
  Value fraction = convert(top - (quadrant << quadrant_shift), DType::float64);
  for (const int k : {3, 2}) fraction = fma(fraction, 0x1p32, convert(limbs[k], DType::float64));
  return {fraction * std::ldexp(std::numbers::pi / 2, -quadrant_shift - 2 * limb_bits),
          convert(quadrant, DType::int32)};
}

Value is_huge(const Value& angle) {
  const Value finite = angle < std::numeric_limits<double>::infinity();
  return finite & (angle > largest_quick_angle);
}

/// Takes angles, remainders and quadrants, and mends the last two in the lanes where the angle is huge.
Values mend_huge_lanes(const Values& given) {
  Builder& b = given[0].builder();
  return b.loop(0, given[0].lanes(), 1, {given[1], given[2]}, [&](const Value& lane, const Values& now) {
    const Value angle = convert(extract(given[0], lane), DType::float64);
    return b.unless_rare(is_huge(angle), now, [&] {
      const Values exact = reduce_huge(angle);
      return Values{insert(now[0], lane, convert(exact[0], now[0].dtype())), insert(now[1], lane, exact[1])};
    });
  });
}

/// angle = (4 k + quadrant) pi / 2 + remainder, for an angle that is not negative. Gives the last two.
Values reduce_angle(const Value& angle) {
  Builder& b = angle.builder();
  Value remainder = convert(angle, DType::float64);
  const Value quotient = round(remainder * (2 / std::numbers::pi));
  const auto parts = angle.dtype() == DType::float32 ? std::span<const double>(fitted::half_pi_float32)
                                                     : std::span<const double>(fitted::half_pi_float64);
  for (const double part : parts) remainder = fma(quotient, -part, remainder);
  const Values quick{convert(remainder, angle.dtype()), convert(quotient, DType::int32)};
  return b.unless_rare(any(is_huge(angle)), quick, [&] {
    // On a GPU a call would give each thread a stack.
    if (b.can().runs_grids()) return mend_huge_lanes({angle, quick[0], quick[1]});
    const std::string name = "huge_" + std::string(ir::name_of(angle.dtype())) + "x" + std::to_string(angle.lanes());
    return b.call(name, {angle, quick[0], quick[1]}, mend_huge_lanes);
  });
}

/// sin(|x| + quarter_turns pi / 2).
Value turned_sine(const Value& x, int quarter_turns) {
  const Values reduced = reduce_angle(abs(x));
  const Value& r = reduced[0];
  const Value quadrant = reduced[1] + quarter_turns;
  const Value z = r * r;
  const Value cube = z * r;
  const Value sine = fma(cube, polynomial(z, fitted::sin_float32, fitted::sin_float64), r);
  const Value cosine = fma(z, polynomial(z, fitted::cos_float32, fitted::cos_float64), 1);
  const Value chosen = select(eq(quadrant & 1, 0), sine, cosine);
  const Value positive = eq(quadrant & 2, 0);
  return select(positive, chosen, -chosen);
}

}  // namespace

Value sin(const Value& x) {
  const Value of_magnitude = turned_sine(x, 0);
  return of_magnitude * copysign(1, x);
}

Value cos(const Value& x) { return turned_sine(x, 1); }

}  // namespace fxfarm::kernels::codegen::math
