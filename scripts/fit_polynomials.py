"""Derives the constants of the kernels' inline math.

usage: python scripts/fit_polynomials.py > kernels/codegen/polynomials.hpp && ./dev format
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp  # type: ignore[import-untyped,unused-ignore]

Real = Any
mp.prec = 400
SAMPLES = 160
LAWSON_ROUNDS = 8
PRECISIONS = {"float32": 24, "float64": 53}
# How far past their nominal range rounding can take the reduced arguments.
SLACK = mp.mpf("1.002")


@dataclass
class Fit:
    """A polynomial P for `target` on an interval. An error in P, times `weight`, is the result's relative error."""

    name: str
    formula: str
    terms: dict[str, int]
    interval: Callable[[str], tuple[Real, Real]]
    target: Callable[[Real], Real]
    weight: Callable[[Real, str], Real]


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def erf_weight(a: Real, dtype: str) -> Real:
    # The floor keeps the fit in hand where erf has rounded to 1, so that it stays exactly 1.
    return a * max(mp.erfc(a), mp.ldexp(4, -PRECISIONS[dtype])) / mp.erf(a)


FITS = [
    Fit(
        "exp",
        "exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2",
        {"float32": 5, "float64": 11},
        lambda _: (-SLACK * mp.ln2 / 2, SLACK * mp.ln2 / 2),
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r, _: r**2 / abs(mp.expm1(r)),
    ),
    Fit(
        "log",
        "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 3 - sqrt(8)",
        {"float32": 3, "float64": 7},
        lambda _: (0, SLACK * (3 - mp.sqrt(8)) ** 2),
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z, _: z / 2,
    ),
    Fit(
        "erf",
        "erf(a) = -expm1(a P(a) - a), for a from 0 to 4 (float32) or 6 (float64)",
        {"float32": 9, "float64": 24},
        lambda dtype: (0, 4 if dtype == "float32" else 6),
        lambda a: mp.log(mp.erfc(a)) / a + 1,
        erf_weight,
    ),
    Fit(
        "sin",
        "sin(r) = r + r^3 P(r^2), for |r| <= pi / 4",
        {"float32": 3, "float64": 6},
        lambda _: (0, SLACK * (mp.pi / 4) ** 2),
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z, _: z / mp.sinc(mp.sqrt(z)),
    ),
    Fit(
        "cos",
        "cos(r) = 1 + r^2 P(r^2), for |r| <= pi / 4",
        {"float32": 4, "float64": 7},
        lambda _: (0, SLACK * (mp.pi / 4) ** 2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z, _: z / mp.cos(mp.sqrt(z)),
    ),
]


def least_squares(
    points: list[Real], values: list[Real], weights: list[Real], terms: int, bits: int
) -> tuple[list[Real], list[Real]]:
    """Coefficients and residuals. Each coefficient is rounded in turn, and the later ones make up for it."""
    powers = [[x**k for x in points] for k in range(2 * terms)]
    moments = [mp.fdot(weights, power) for power in powers]
    coefficients = []
    for first in range(terms):
        free = range(first, terms)
        weighted = [w * value for w, value in zip(weights, values, strict=True)]
        normal = mp.matrix([[moments[i + j] for j in free] for i in free])
        coefficient = rounded(mp.lu_solve(normal, [mp.fdot(weighted, powers[i]) for i in free])[0], bits)
        coefficients.append(coefficient)
        values = [value - coefficient * power for value, power in zip(values, powers[first], strict=True)]
    return coefficients, values


def minimax(fit: Fit, dtype: str) -> tuple[list[Real], Real]:
    """Lawson's method: least squares, with more weight each round where the error is large."""
    low, high = fit.interval(dtype)
    points = [low + (high - low) * mp.sinpi((k + mp.mpf(0.5)) / (2 * SAMPLES)) ** 2 for k in range(SAMPLES)]
    values = [fit.target(x) for x in points]
    scales = [fit.weight(x, dtype) for x in points]
    weights = [scale**2 for scale in scales]
    for _ in range(LAWSON_ROUNDS):
        coefficients, residuals = least_squares(points, values, weights, fit.terms[dtype], PRECISIONS[dtype])
        errors = [abs(scale * residual) for scale, residual in zip(scales, residuals, strict=True)]
        weights = [weight * error for weight, error in zip(weights, errors, strict=True)]
    return coefficients, max(errors)


def parts(value: Real, widths: list[int]) -> list[Real]:
    """Numbers of so many bits each, whose sum is `value`."""
    found: list[Real] = []
    for bits in widths:
        found.append(rounded(value - sum(found), bits))
    return found


def declare(name: str, numbers: list[Real]) -> None:
    print(f"inline constexpr std::array {name}{{{', '.join(repr(float(number)) for number in numbers)}}};")


def main() -> None:
    print(
        "// Written by scripts/fit_polynomials.py. Coefficients rise in degree; errors are relative, before rounding."
    )
    print("#pragma once\n\n#include <array>\n#include <cstdint>\n\nnamespace fxfarm::kernels::codegen::fitted {")
    for fit in FITS:
        results = {dtype: minimax(fit, dtype) for dtype in PRECISIONS}
        print(f"\n/// {fit.formula}. Errors: {', '.join(f'{float(error):.1e}' for _, error in results.values())}.")
        for dtype, (coefficients, _) in results.items():
            declare(f"{fit.name}_{dtype}", coefficients)

    print("\n/// Constants as sums. Each part but the last is short, so that its product with a quotient is exact.")
    declare("ln2_float32", parts(mp.ln2, [15, 24]))
    declare("ln2_float64", parts(mp.ln2, [41, 53]))
    declare("half_pi_float32", parts(mp.pi / 2, [33, 53]))
    declare("half_pi_float64", parts(mp.pi / 2, [33, 33, 33, 53]))

    bits, words = 1168, 19
    with mp.workprec(2 * bits):
        digits = int(mp.ldexp(2 / mp.pi, bits))
    listed = ", ".join(f"{digits >> 64 * k & (2**64 - 1):#018x}" for k in range(words))
    print("\n/// floor(2 / pi * 2^two_over_pi_bits), lowest word first.")
    print(f"inline constexpr int two_over_pi_bits = {bits};")
    print(f"inline constexpr std::array<std::uint64_t, {words}> two_over_pi{{{listed}}};")
    print("\n}  // namespace fxfarm::kernels::codegen::fitted")


if __name__ == "__main__":
    main()
