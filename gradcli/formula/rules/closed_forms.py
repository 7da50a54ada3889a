"""The textbook forms of the primitives that exist to keep digits."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction

from gradcli.formula.algebra.factoring import as_one_term, tidied
from gradcli.formula.algebra.sums import ONE, Sum, constant, grouped, minus, plus, raised, scaled, symbol, times, total
from gradcli.formula.rules.per_element import arguments, function
from gradcli.formula.rules.translator import Translator, dtype_flags, rule
from gradcli.formula.sizes.zipped import ZippedNode
from gradcli.functions.bessel import BESSEL_I, BESSEL_J
from gradcli.functions.lengths import SIZE_POWER
from gradcli.functions.sinc import SINC
from gradcli.functions.special import LOG_NDTR_DERIVATIVE, POLYGAMMA
from gradcli.functions.transcendental import HYPOT, lorentzian, one_minus_square, sech_squared, sigmoid_slope, tanh


def _argument(t: Translator, node: ZippedNode) -> Sum:
    return arguments(t, node)[0]


def _square(x: Sum) -> Sum:
    return raised(x, 2)


@rule(one_minus_square)
def _one_minus_square(t: Translator, node: ZippedNode) -> Sum:
    return grouped(minus(ONE, _square(_argument(t, node))))


@rule(lorentzian)
def _lorentzian(t: Translator, node: ZippedNode) -> Sum:
    return raised(plus(ONE, _square(_argument(t, node))), -1)


@rule(HYPOT)
def _hypot(t: Translator, node: ZippedNode) -> Sum:
    a, b = arguments(t, node)
    if not node.first.derived:
        return function("hypot", a, b)
    return raised(as_one_term(plus(_square(a), _square(b))), Fraction(1, 2))


@rule(sigmoid_slope)
def _sigmoid_slope(t: Translator, node: ZippedNode) -> Sum:
    x = _argument(t, node)
    s = function("sigmoid", x, **dtype_flags(node))
    t.sigmoids[_key(scaled(grouped(x), Fraction(1, 2)))] = s
    return times(s, grouped(minus(ONE, s)))


def _key(x: Sum) -> object:
    return frozenset(grouped(x).items())


@rule(tanh, sech_squared)
def _hyperbolic(t: Translator, node: ZippedNode) -> Sum:
    x = _argument(t, node)
    s = t.sigmoids.get(_key(x)) if node.first.derived else None  # the slope's own rule speaks of tanh(x/2)
    if node.op is tanh:
        return scaled(grouped(minus(ONE, scaled(s, 2))), -1) if s else function("tanh", x, **dtype_flags(node))
    if s:
        return scaled(times(s, grouped(minus(ONE, s))), 4)
    return grouped(minus(ONE, _square(function("tanh", x, **dtype_flags(node)))))


@rule(SINC)
def _sinc(t: Translator, node: ZippedNode) -> Sum:
    x = _argument(t, node)
    angle, result = times(symbol("pi"), grouped(x)), function("sinc", x)
    for order in range(1, node["order"] + 1):  # from differentiating pi*x*sinc(x) = sin(pi*x)
        wave = scaled(function("cos" if order % 2 else "sin", angle), -1 if order % 4 >= 2 else 1)
        result = times(minus(times(raised(symbol("pi"), order - 1), wave), scaled(result, order)), raised(x, -1))
    return tidied(result)


@rule(POLYGAMMA)
def _polygamma(t: Translator, node: ZippedNode) -> Sum:
    return function("polygamma", constant(node["n"]), _argument(t, node), **dtype_flags(node))


@rule(BESSEL_I, BESSEL_J)
def _bessel(t: Translator, node: ZippedNode) -> Sum:
    """The language has orders 0 and 1; the rest follow from the recurrence."""
    x, kind = _argument(t, node), "i" if node.op is BESSEL_I else "j"
    lower, higher = function(kind + "0", x), function(kind + "1", x)
    for n in range(1, node["n"]):
        step = minus(lower, scaled(times(higher, raised(x, -1)), 2 * n))
        lower, higher = higher, step if kind == "i" else scaled(step, -1)
    return higher


@rule(LOG_NDTR_DERIVATIVE)
def _log_ndtr_derivative(t: Translator, node: ZippedNode) -> Sum:
    """A polynomial in x and the first derivative r, since r' = -r*(x + r)."""
    x = grouped(_argument(t, node))
    exponent = minus(scaled(_square(x), Fraction(-1, 2)), function("log_ndtr", x))
    r = times(function("exp", exponent), raised(scaled(symbol("pi"), 2), Fraction(-1, 2)))
    polynomial = Counter({(0, 1): 1})
    for _ in range(node["order"] - 1):
        polynomial, before = Counter(), polynomial
        for (i, j), c in before.items():
            polynomial.update({(i - 1, j): i * c, (i + 1, j): -j * c, (i, j + 1): -j * c})
    return total(scaled(times(raised(x, i), raised(r, j)), c) for (i, j), c in polynomial.items() if c)


@rule(SIZE_POWER)
def _size_power(t: Translator, node: ZippedNode) -> Sum:
    x = _argument(t, node)
    size = raised(function("abs", x, is_complex=False), Fraction(repr(node["p"] + 0)))
    return times(size, function("sign", x, is_complex=False)) if node["signed"] else size
