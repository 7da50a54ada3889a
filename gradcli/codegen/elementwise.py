"""Elementwise primitives as scalars: by the function that every language has, or by a definition here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count, takewhile
from math import comb, factorial, inf, log, nan, pi, sqrt
from typing import Any

import numpy as np

from gradcli.codegen.program import Program, Scalar

# Each language has these, under the primitive's name.
FUNCTIONS = frozenset(
    """abs sqrt cbrt exp exp2 expm1 log log2 log10 log1p pow hypot sin cos tan arcsin arccos arctan arctan2 sinh cosh
    tanh arcsinh arccosh arctanh floor ceil trunc rint erf erfc gamma gammaln""".split()  # noqa: SIM905
)
_OPERATORS = ("add", "sub", "mul", "div", "neg", "less", "less_equal", "equal", "isnan")
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # The second is what the first was rounded by.
HIGHEST_SINC = 12  # The series of a higher derivative cancels.

Rule = Callable[..., Scalar]


def _applying(name: str) -> Rule:
    return lambda p, *args: p.apply(name, *args)


def _polynomial(coefficients: Sequence[float], x: Scalar) -> Scalar:
    """The coefficients start from the constant."""
    return reduce(lambda total, c: total * x + c, reversed(coefficients))


def maximum(p: Program, a: Scalar, b: Scalar) -> Scalar:
    return p.where((a < b) | p.apply("isnan", b), b, a)


def minimum(p: Program, a: Scalar, b: Scalar) -> Scalar:
    return p.where((b < a) | p.apply("isnan", b), b, a)


def _divmod(p: Program, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """As in Python, the remainder has the divisor's sign."""
    rest = p.apply("fmod", a, b)
    crosses = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))
    quotient = p.apply("rint", (a - rest) / b) - p.convert(crosses, "f")
    return p.where(p.apply("equal", b, 0), a / b, quotient), p.where(crosses, rest + b, rest)


def _positions(p: Program, x: Scalar, size: int, negative: bool) -> Scalar:
    """An index that is out of range, or not whole, fails the program, and reads element 0."""
    x = p.convert(x, "i") if x.op == "to_float" else x
    is_valid = (x >= (-size if negative else 0)) & (x < size)
    if x.kind == "f":
        is_valid &= p.apply("equal", p.apply("floor", x), x)
    p.fail_if(p.apply("not", is_valid))
    x = p.convert(p.where(is_valid, x, 0), "i")
    return p.where(x < 0, x + size, x) if negative else x


def _sinc(p: Program, x: Scalar, order: int) -> Scalar:
    """Away from 0 by differentiating u*f(u) = sin(u), and near 0 by the series."""
    u = pi * x
    far = p.apply("sin", u) / u
    if not order:
        return p.where(p.apply("equal", u, 0), 1.0, far)
    for n in range(1, order + 1):
        far = (p.apply("cos" if n % 2 else "sin", u) * (-1 if n % 4 >= 2 else 1) - n * far) / u
    powers = takewhile(lambda m: order**m / factorial(m) > 1e-18, count(order % 2, 2))
    near = _polynomial([(-1) ** ((m + order) // 2) / ((m + order + 1) * factorial(m)) for m in powers], u * u)
    return p.where(abs(u) < order, near * u if order % 2 else near, far) * pi**order


def _ndtr(p: Program, x: Scalar) -> Scalar:
    return 0.5 * p.apply("erfc", x * -sqrt(0.5))


def _tail_ratios(p: Program, u: Scalar, order: int, depth: int) -> list[Scalar]:
    """The ratios of the successive moments of exp(-u*s - s*s/2) on s > 0, by their continued fraction."""
    ratio = p.variable(0.0)
    for step in p.span(0, depth):
        p.store(ratio, (), (order + depth - step) / (u + p.load(ratio)))
    ratios = [p.load(ratio)]
    for k in range(order, 0, -1):
        ratios.insert(0, k / (u + ratios[0]))
    return ratios[:-1]


def _log_ndtr(p: Program, x: Scalar) -> Scalar:
    tail = -0.5 * x * x - log(2 * pi) / 2 - p.apply("log", _tail_ratios(p, -x, 1, 12)[0] - x)
    return p.where(x > 0, p.apply("log1p", -_ndtr(p, -x)), p.where(x < -20, tail, p.apply("log", _ndtr(p, x))))


def _log_ndtr_derivative(p: Program, x: Scalar, order: int) -> Scalar:
    """By Leibniz's rule on slope' = -slope*(x + slope); on the left, where that cancels, as a cumulant."""
    slopes = [p.apply("exp", -0.5 * x * x) / (sqrt(2 * pi) * _ndtr(p, x))]
    shifted = [p.where(p.apply("equal", slopes[0], 0), 0.0, x) + slopes[0]]
    for n in range(order - 1):
        slopes.append(-sum(comb(n, k) * slopes[k] * shifted[n - k] for k in range(n + 1)))
        shifted.append(slopes[-1] + int(n == 0))
    moments, cumulants = [1], [0]
    for n, ratio in enumerate(_tail_ratios(p, -x, order, 160 + 8 * order), 1):
        moments.append(moments[-1] * ratio)
        cumulants.append(moments[n] - sum(comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(1, n)))
    return p.where(x < -2, cumulants[order] - {1: x, 2: 1}.get(order, 0), slopes[-1])


def _erfinv(p: Program, x: Scalar, rest: Scalar) -> Scalar:
    """By Halley's method, from Winitzki's approximation. `rest` is 1 - abs(x), with all its digits."""
    size = abs(x)
    drop = -p.where(size < 0.5, p.apply("log1p", -size * size), p.apply("log", rest * (1 + size)))
    shift = 2 / (pi * 0.147) - drop / 2
    y = p.apply("sqrt", drop / 0.147 / (p.apply("sqrt", shift * shift + drop / 0.147) + shift))
    for _ in range(4):
        excess = p.where(size < 0.5, p.apply("erf", y) - size, rest - p.apply("erfc", y))
        y = y - excess / (2 / sqrt(pi) * p.apply("exp", -y * y) + y * excess)
    y = p.where(p.apply("equal", rest, 0), inf, y)
    return p.where(x < 0, -y, y)


def _erfcinv(p: Program, x: Scalar) -> Scalar:
    return _erfinv(p, 1 - x, p.where(x < 1, x, 2 - x))


def _reflected(p: Program, x: Scalar, n: int, on_right: Callable[[Scalar], Scalar]) -> Scalar:
    """The n-th derivative of digamma. On the left it differs from that at 1 - x by a polynomial in cot(pi*x)."""
    offset = x - p.apply("rint", x)
    beyond = pi * (p.where(offset < 0, -0.5, 0.5) - offset)
    cot = p.where(abs(offset) < 0.25, 1 / p.apply("tan", pi * offset), p.apply("tan", beyond))
    coefficients = np.array([pi, 0.0])
    for _ in range(n):
        coefficients = np.convolve(np.polyder(coefficients), [-pi, 0, -pi])
    right = on_right(p.where(x < 0, 1 - x, x))
    left = (-1) ** n * right - _polynomial(coefficients[::-1].tolist(), cot)
    return p.where(x < 0, p.where(p.apply("equal", offset, 0), inf if n % 2 else nan, left), right)


def _digamma(p: Program, x: Scalar) -> Scalar:
    """As the difference from its value at its root, so that it keeps its digits there."""
    (root, rest), direct = _DIGAMMA_ROOT, 12
    # The asymptotic series is a polynomial in 1/x**2. This is its slope from the root's value of that.
    series = [*(b / (2 * j) for j, b in enumerate(_BERNOULLI[:7], 1))][::-1]
    slope = np.polydiv([*series, 0.0], [1.0, -((root + direct) ** -2)])[0][::-1].tolist()

    def on_right(x: Scalar) -> Scalar:
        gap, far, far_root = (x - root) - rest, x + direct, root + direct
        tail = 0.5 + (1 / far + 1 / far_root) * _polynomial(slope, 1 / (far * far))
        total = p.apply("log1p", gap / far_root) + gap / far / far_root * tail
        return p.where(p.apply("equal", x, inf), x, total + sum(gap / (x + k) / (root + k) for k in range(direct)))

    return _reflected(p, x, 0, on_right)


def _polygamma(p: Program, x: Scalar, n: int) -> Scalar:
    """From the sum of (x + k)**-(n + 1) over k, whose tail is by Euler and Maclaurin."""
    direct = 12 + n // 2
    series = [1 / n, *(b * comb(n + 2 * j - 1, n) / (2 * j) for j, b in enumerate(_BERNOULLI, 1))]

    def on_right(x: Scalar) -> Scalar:
        step = 1 / (x + direct)
        total = p.variable((_polynomial(series, step * step) + step / 2) * p.apply("pow", step, n))
        for k in p.span(0, direct):
            p.store(total, (), p.load(total) + p.apply("pow", x + (direct - 1 - k), -n - 1))
        return (-1) ** (n + 1) * float(factorial(n)) * p.load(total)

    return _reflected(p, x, n, on_right)


# A rule takes the program, the operands, of which at least one is a `Value`, and the node's parameters.
RULES: dict[str, Rule] = {
    **{name: _applying(name) for name in (*FUNCTIONS, *_OPERATORS)},
    "where": Program.where,
    "maximum": maximum,
    "minimum": minimum,
    "sign": lambda p, x: p.where(x > 0, 1.0, p.where(x < 0, -1.0, x)),
    "isinf": lambda p, x: p.apply("equal", abs(x), inf),
    "lorentzian": lambda p, x: 1 / (1 + x * x),
    "floor_divide": lambda p, a, b: _divmod(p, a, b)[0],
    "mod": lambda p, a, b: _divmod(p, a, b)[1],
    "positions": _positions,
    "sinc": _sinc,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "log_ndtr_derivative": _log_ndtr_derivative,
    "erfinv": lambda p, x: _erfinv(p, x, 1 - abs(x)),
    "erfcinv": _erfcinv,
    "ndtri": lambda p, x: -sqrt(2) * _erfcinv(p, 2 * x),
    "digamma": _digamma,
    "polygamma": _polygamma,
}
ON_BOOLEANS: dict[str, Any] = RULES | {
    **dict.fromkeys(("and", "mul", "minimum"), _applying("and")),
    **dict.fromkeys(("or", "add", "maximum"), _applying("or")),
    "not": _applying("not"),
    "abs": lambda p, x: x,
}
