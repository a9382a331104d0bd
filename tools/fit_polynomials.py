"""Writes aclnn/kernels/cpu/math/coefficients.py. Needs mpmath, which torch brings.

Each polynomial is a weighted minimax fit, found by Lawson's iteration of least squares on
Chebyshev nodes at 50 digits.
"""

import sys
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 50
TARGET = Path(__file__).parent.parent / "aclnn/kernels/cpu/math/coefficients.py"


def fit(function, low, high, degree, weight=lambda x: 1, rounds=12):
    """Coefficients, constant first, that minimise the largest `weight * error`."""
    count = 4 * degree + 24
    nodes = [
        (low + high) / 2 + (high - low) / 2 * mp.cospi(mp.mpf(2 * k + 1) / (2 * count))
        for k in range(count)
    ]
    rows = [[weight(x) * x**power for power in range(degree + 1)] for x in nodes]
    values = [weight(x) * function(x) for x in nodes]
    emphasis = [mp.mpf(1)] * count
    for _ in range(rounds):
        columns = [
            [row[i] * mp.sqrt(e) for row, e in zip(rows, emphasis)] for i in range(degree + 1)
        ]
        wanted = [value * mp.sqrt(e) for value, e in zip(values, emphasis)]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
        solution = list(mp.lu_solve(gram, mp.matrix([mp.fdot(a, wanted) for a in columns])))
        errors = [abs(mp.fdot(row, solution) - value) for row, value in zip(rows, values)]
        emphasis = [e * (error / max(errors) + 0.01) for e, error in zip(emphasis, errors)]
    return [float(each) for each in solution], float(max(errors))


def odd_tail(function):
    """P such that function(x) = x + x^3 P(x^2), and the weight that makes its error relative."""
    return (
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def scaled_tail(t):
    """(a + 4) exp(a^2 / 2) Phi(-a), where t = (a - 4) / (a + 4)."""
    a = 4 * (1 + t) / (1 - t)
    return (a + 4) * mp.exp(a * a / 2) * mp.ncdf(-a)


def scaled_erfc(t):
    """(1 + 2 a) exp(a^2) erfc(a) - 1, where t = (a - 3) / (a + 3)."""
    a = 3 * (1 + t) / (1 - t)
    return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a) - 1


def erfinv_over_x(w):
    """Where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def fits():
    half_log, quarter = mp.log(2) / 2 * 1.001, (mp.pi / 4 * 1.02) ** 2
    ratio = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
    (tanh, tanh_weight), (sin, sin_weight) = odd_tail(mp.tanh), odd_tail(mp.sin)
    yield ("EXP", "exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2", (4, 10),
           lambda r: (mp.exp(r) - 1 - r) / r**2, -half_log, half_log,
           lambda r: r**2 / mp.exp(r) + 1e-4)  # fmt: skip
    yield ("REDUCED_EXP", "The same, for |r| <= log(2) / 32", (1,),
           lambda r: (mp.exp(r) - 1 - r) / r**2, -half_log / 16, half_log / 16,
           lambda r: r**2 / mp.exp(r))  # fmt: skip
    yield ("EXPM1", "As EXP, to an error relative to exp(r) - 1", (4, 10),
           lambda r: (mp.expm1(r) - r) / r**2, -half_log, half_log,
           lambda r: r**2 / abs(mp.expm1(r)))  # fmt: skip
    yield ("LOG", "2 atanh(s) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2)", (2, 6),
           lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z, 0, ratio,
           lambda z: z / 2)  # fmt: skip
    yield ("LOG2", "2 atanh(s) / log(2) = s P(s^2), likewise, to 36 bits", (None, 4),
           lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) / mp.log(2), 0, ratio,
           lambda z: 1)  # fmt: skip
    yield ("LOG2_REST", "The same is 2 s / log(2) + s^3 P(s^2)", (2,),
           lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z / mp.log(2), 0, ratio,
           lambda z: z * mp.sqrt(z))  # fmt: skip
    yield "TANH", "tanh(x) = x + x^3 P(x^2), for |x| <= 1", (None, 15), tanh, 0, 1, tanh_weight
    yield ("REDUCED_TANH", "The same, for |x| <= log(2) / 4", (2,),
           tanh, 0, (half_log / 2) ** 2, tanh_weight)  # fmt: skip
    yield "SIN", "sin(r) = r + r^3 P(r^2), for |r| <= pi / 4", (2, 5), sin, 0, quarter, sin_weight
    yield ("COS", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2), for |r| <= pi / 4", (2, 5),
           lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, 0, quarter,
           lambda z: z**2)  # fmt: skip
    yield ("ERF", "erf(x) = x + x P(x^2), for |x| <= 1", (None, 12),
           lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1, lambda z: 1)  # fmt: skip
    yield ("ERFC_EXPONENT", "erfc(x) = exp(-x - x P(x)), for 0 <= x <= 4, relative to erf", (8,),
           lambda x: -mp.log(mp.erfc(x)) / x - 1, 0, 4,
           lambda x: x * mp.erfc(x) / mp.erf(x))  # fmt: skip
    yield ("EXP2", "2^r = 1 + r P(r), for |r| <= 1 / 2", (5, 11),
           lambda r: (2**r - 1) / r, -0.5, 0.5, lambda r: abs(r) / 2**r + 1e-3)  # fmt: skip
    yield ("REDUCED_EXP2", "The same, for |r| <= 1 / 32", (2,),
           lambda r: (2**r - 1) / r, -1.01 / 32, 1.01 / 32, lambda r: abs(r) / 2**r)  # fmt: skip
    yield ("LOG2_NEAR_1", "log2(1 + r) = r / log(2) + r^2 P(r), for |r| <= 1 / 36", (3,),
           lambda r: (mp.log1p(r) - r) / r**2 / mp.log(2), -1 / 36, 1 / 36, abs)  # fmt: skip
    yield ("TAIL_EXPONENT", "Phi(-a) = 2^(a P(a) - 1), for 0 <= a <= 15", (11,),
           lambda a: (mp.log(mp.ncdf(-a), 2) + 1) / a, 0, 15,
           lambda a: a * (mp.ncdf(-a) + 1 / (200 + 20 * a * a)))  # fmt: skip
    yield ("SCALED_TAIL", "Phi(-a) = exp(-a^2 / 2) P((a - 4) / (a + 4)) / (a + 4), up to a = 40",
           (None, 22), scaled_tail, -1, mp.mpf(36) / 44, lambda t: 1 / scaled_tail(t))  # fmt: skip
    for name, function, reach, degrees in (
        ("sinh", mp.sinh, 1.5, (3, 7)),
        ("tan", mp.tan, 0.8, (6, 14)),
        ("asin", mp.asin, 0.5, (4, 11)),
        ("atan", mp.atan, 1, (7, 19)),
    ):
        tail, weight = odd_tail(function)
        meaning = f"{name}(x) = x + x^3 P(x^2), for |x| <= {reach}"
        yield name.upper(), meaning, degrees, tail, 0, reach**2, weight
    yield ("SCALED_ERFC", "erfc(a) = exp(-a^2) (1 + P((a - 3) / (a + 3))) / (1 + 2 a)",
           (10, 23), scaled_erfc, -1, 0.81, lambda t: 1)  # fmt: skip
    yield ("ERFINV", "erfinv(x) = x + x P(w - 2), for w = -log(1 - x^2) <= 6", (10, 24),
           lambda t: erfinv_over_x(t + 2) - 1, -2, 4, lambda t: 1 / (t + 6))  # fmt: skip
    yield ("ERFINV_TAIL", "The same is x (r + P(r - 3.25)), for r = sqrt(w) <= 4", (8, 20),
           lambda t: erfinv_over_x((t + 3.25) ** 2) - t - 3.25, -0.81, 0.75,
           lambda t: 1)  # fmt: skip
    yield ("ERFINV_FAR_TAIL", "And x (r + P(r - 5)), for the rest of float64", (None, 17),
           lambda t: erfinv_over_x((t + 5) ** 2) - t - 5, -1, 1.01, lambda t: 1)  # fmt: skip


def pieces(function, step, degree):
    """For each power of x - k * step, its coefficient on each of 32 pieces k, in float32."""
    columns = []
    for piece in range(32):
        center, half = piece * mp.mpf(step), mp.mpf(step) / 2 * 1.001
        # The constant is the function's value, so that an odd function stays exact at 0.
        slope, _ = fit(
            lambda t, center=center: (function(center + t) - function(center)) / t,
            -half if piece else 0,
            half,
            degree - 1,
            lambda t, center=center: abs(t) / function(center + t),
        )
        columns.append([function(center), *slope])
    return [[float(str(np.float32(float(each)))) for each in row] for row in zip(*columns)]


PIECEWISE = (
    ("TANH_PIECES", mp.tanh, 19 / 64, 5),
    ("ERF_PIECES", mp.erf, 33 / 256, 4),
    ("TAIL_PIECES", lambda a: mp.ncdf(-a), 3 / 16, 4),
)


def main():
    lines = ['"""Polynomials, constant term first. Written by tools/fit_polynomials.py."""']
    for name, meaning, degrees, function, low, high, weight in fits():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for element, degree in zip(("float", "double"), degrees):
            if degree is not None:
                coefficients, error = fit(function, mp.mpf(low), mp.mpf(high), degree, weight)
                print(f"{name} {element}: weighted error {error:.1e}", file=sys.stderr)
                lines += [
                    f'    "{element}": (',
                    *(f"        {c!r}," for c in coefficients),
                    "    ),",
                ]
        lines.append("}")
    lines += ["", "# The step between 32 pieces, and each power's coefficients.", "# fmt: off"]
    for name, function, step, degree in PIECEWISE:
        lines.append(f"{name} = {step}, (")
        for row in pieces(function, step, degree):
            lines += textwrap.wrap(
                f"{tuple(row)},",
                100,
                initial_indent=" " * 4,
                subsequent_indent=" " * 5,
                break_on_hyphens=False,
            )
        lines.append(")")
    lines.append("# fmt: on")
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
