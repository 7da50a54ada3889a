"""The textbook forms of the primitives that exist to keep digits."""

from __future__ import annotations

from collections import Counter
from fractions import Fraction

from gradcli.formula.algebra import ONE, Sum, constant, grouped, minus, plus, raised, scaled, symbol, times, total
from gradcli.formula.factoring import as_one_term, tidied
from gradcli.formula.joint import Joint
from gradcli.formula.pointwise import arguments, function
from gradcli.formula.translate import Translator, kind_flags, rule


def _argument(t: Translator, joint: Joint) -> Sum:
    return arguments(t, joint)[0]


def _square(x: Sum) -> Sum:
    return raised(x, 2)


@rule("one_minus_square")
def _one_minus_square(t: Translator, joint: Joint) -> Sum:
    return grouped(minus(ONE, _square(_argument(t, joint))))


@rule("lorentzian")
def _lorentzian(t: Translator, joint: Joint) -> Sum:
    return raised(plus(ONE, _square(_argument(t, joint))), -1)


@rule("hypot")
def _hypot(t: Translator, joint: Joint) -> Sum:
    a, b = arguments(t, joint)
    if not joint.node.derived:
        return function("hypot", a, b)
    return raised(as_one_term(plus(_square(a), _square(b))), Fraction(1, 2))


@rule("sigmoid_slope")
def _sigmoid_slope(t: Translator, joint: Joint) -> Sum:
    x = _argument(t, joint)
    s = function("sigmoid", x, **kind_flags(joint))
    t.sigmoids[_key(scaled(grouped(x), Fraction(1, 2)))] = s
    return times(s, grouped(minus(ONE, s)))


def _key(x: Sum) -> object:
    return frozenset(grouped(x).items())


@rule("tanh", "sech_squared")
def _hyperbolic(t: Translator, joint: Joint) -> Sum:
    x = _argument(t, joint)
    s = t.sigmoids.get(_key(x)) if joint.node.derived else None  # the slope's own rule speaks of tanh(x/2)
    if joint.name == "tanh":
        return scaled(grouped(minus(ONE, scaled(s, 2))), -1) if s else function("tanh", x, **kind_flags(joint))
    if s:
        return scaled(times(s, grouped(minus(ONE, s))), 4)
    return grouped(minus(ONE, _square(function("tanh", x, **kind_flags(joint)))))


@rule("sinc")
def _sinc(t: Translator, joint: Joint) -> Sum:
    x = _argument(t, joint)
    angle, result = times(symbol("pi"), grouped(x)), function("sinc", x)
    for order in range(1, joint["order"] + 1):  # from differentiating pi*x*sinc(x) = sin(pi*x)
        wave = scaled(function("cos" if order % 2 else "sin", angle), -1 if order % 4 >= 2 else 1)
        result = times(minus(times(raised(symbol("pi"), order - 1), wave), scaled(result, order)), raised(x, -1))
    return tidied(result)


@rule("polygamma")
def _polygamma(t: Translator, joint: Joint) -> Sum:
    return function("polygamma", constant(joint["n"]), _argument(t, joint), **kind_flags(joint))


@rule("iv", "jv")
def _bessel(t: Translator, joint: Joint) -> Sum:
    """The language has orders 0 and 1; the rest follow from the recurrence."""
    x, kind = _argument(t, joint), joint.name[0]
    lower, higher = function(kind + "0", x), function(kind + "1", x)
    for n in range(1, joint["n"]):
        step = minus(lower, scaled(times(higher, raised(x, -1)), 2 * n))
        lower, higher = higher, step if kind == "i" else scaled(step, -1)
    return higher


@rule("log_ndtr_derivative")
def _log_ndtr_derivative(t: Translator, joint: Joint) -> Sum:
    """A polynomial in x and the first derivative r, since r' = -r*(x + r)."""
    x = grouped(_argument(t, joint))
    exponent = minus(scaled(_square(x), Fraction(-1, 2)), function("log_ndtr", x))
    r = times(function("exp", exponent), raised(scaled(symbol("pi"), 2), Fraction(-1, 2)))
    polynomial = Counter({(0, 1): 1})
    for _ in range(joint["order"] - 1):
        polynomial, before = Counter(), polynomial
        for (i, j), c in before.items():
            polynomial.update({(i - 1, j): i * c, (i + 1, j): -j * c, (i, j + 1): -j * c})
    return total(scaled(times(raised(x, i), raised(r, j)), c) for (i, j), c in polynomial.items() if c)


@rule("size_power")
def _size_power(t: Translator, joint: Joint) -> Sum:
    x = _argument(t, joint)
    size = raised(function("abs", x, is_complex=False), Fraction(repr(joint["p"] + 0)))
    return times(size, function("sign", x, is_complex=False)) if joint["signed"] else size
