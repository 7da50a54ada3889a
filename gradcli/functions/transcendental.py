"""Exponentials, logarithms, roots and the circular and hyperbolic functions.

Each rule keeps its relative accuracy in the tails, and does not overflow before its result does. Where the textbook
form would not, the derivative is a primitive of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradcli.functions.arguments import as_operand
from gradcli.functions.registry import across_cut, function, pointwise
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import absolute, discard, equal, isinf, maximum, nonzero_or_one, real, where
from gradcli.ops.constants import scalar
from gradcli.ops.elementwise import Elementwise, promoted
from gradcli.ops.markers import undefined_where


def real_domain(x: Node, outside: Callable[[], Node]) -> Node:
    """`x`, undefined where a real argument is `outside` the domain. Complex arguments have no such limit."""
    return x if x.is_complex else undefined_where(outside(), x)


def left_of(edge: int) -> Callable[[Node, Node], Node]:
    """A branch cut along the real axis."""
    return lambda re, im: equal(im, 0) & (re < edge)


def _at(*points: complex) -> Callable[[Any], Any]:
    return lambda x: np.isin(x, points)


def _real_tails(re: Node, im: Node) -> Node:
    return equal(im, 0) & (absolute(re) > 1)


def _imaginary_tails(re: Node, im: Node) -> Node:
    return _real_tails(im, re)


def _positive(x: Node) -> Node:
    return real_domain(x, lambda: x < 0)


def _ln(base: int, like: Node) -> Node:
    return log(scalar(base, like.dtype))


def _sech_squared(x: Node) -> Node:
    decay = exp(-2 * (where(real(x) < 0, -x, x) if x.is_complex else absolute(x)))
    return 4 * decay / ((1 + decay) * (1 + decay))


def _sigmoid(x: Node) -> Node:
    negative = real(x) < 0
    decay = exp(where(negative, x, -x) if x.is_complex else -absolute(x))
    return where(negative, decay, 1) / (1 + decay)


def _lorentzian(x: Any) -> Any:
    with np.errstate(over="ignore"):  # the result underflows there anyway
        return 1 / (1 + 1j * x) / (1 - 1j * x) if np.iscomplexobj(x) else 1 / (1 + x * x)


def _complex_log1p(z: Any) -> Any:
    """NumPy's rounds 1 + z, and so loses the real part near 0."""
    near = abs(z) < 0.5
    small, result = np.where(near, z, 0), np.array(np.log1p(z))
    np.copyto(result.real, np.log1p(small.real * (2 + small.real) + small.imag * small.imag) / 2, where=near)
    return result[()]


def _logaddexp(a: Node, b: Node) -> Node:
    if a.is_complex:
        larger, smaller = where(real(a) < real(b), b, a), where(real(a) < real(b), a, b)
        return larger + log1p(exp(_gap(smaller, larger)))
    return maximum(a, b) + log1p(exp(-absolute(_gap(a, b))))


def _gap(a: Node, b: Node) -> Node:
    """`a - b`, and 0 for equal infinities."""
    same = equal(a, b) & isinf(a)
    return where(same, 0, a) - where(same, 0, b)


def _logaddexp_share(t: Node, y: Node, own: Node, other: Node) -> Node:
    return discard(equal(y, -np.inf), t * sigmoid(_gap(own, other)))


def _over_radius(top: Node, a: Node, b: Node) -> Node:
    radius = HYPOT(a, b)
    return discard(equal(radius, 0), top / nonzero_or_one(radius))


def _turning(t: Node, y: Node, a: Node, b: Node, first: bool, along_first: bool) -> Node:
    """Written with the other cosine, as 1 - y*y would cancel."""
    other = DIRECTION(a, b, first=not first)
    return t * _over_radius(other * other if first == along_first else -(y * other), a, b)


def _over_radius_squared(t: Node, top: Node, a: Node, b: Node) -> Node:
    radius = HYPOT(a, b)
    return t * (top / radius) / radius


one_minus_square = Elementwise(
    "one_minus_square", None, lambda t, y, x: t * (-2 * x), expand=lambda x: (1 - x) * (1 + x)
)
sech_squared = Elementwise(
    "sech_squared", None, lambda t, y, x: t * (-2 * (y * tanh(x))), expand=_sech_squared, saturates=True
)
sigmoid_slope = Elementwise(
    "sigmoid_slope", None, lambda t, y, x: t * -(y * tanh(0.5 * x)), expand=lambda x: 0.25 * sech_squared(0.5 * x)
)
lorentzian = Elementwise(
    "lorentzian",
    _lorentzian,
    lambda t, y, x: t * (-2 * (x * y) * y),
    precise=lambda mp, x: 1 / (1 + x * x),
    poles=_at(1j, -1j),
)
# a/hypot(a, b) if `first`, else b/hypot(a, b)
DIRECTION = Elementwise(
    "direction",
    None,
    partial(_turning, along_first=True),
    partial(_turning, along_first=False),
    expand=lambda a, b, first: _over_radius(a if first else b, a, b),
)
HYPOT = Elementwise(
    "hypot",
    np.hypot,
    lambda t, y, a, b: t * DIRECTION(a, b, first=True),
    lambda t, y, a, b: t * DIRECTION(a, b, first=False),
    takes="f",
    precise="hypot",
)
ARCTAN2 = Elementwise(
    "arctan2",
    np.arctan2,
    lambda t, y, a, b: _over_radius_squared(t, b, a, b),
    lambda t, y, a, b: _over_radius_squared(t, -a, a, b),
    takes="f",
    precise="atan2",
    hides=(0, 1),
)

# fmt: off
exp = pointwise("exp", np.exp, lambda t, y, x: t * y, summary="The exponential.", saturates=True)
exp2 = pointwise("exp2", np.exp2, lambda t, y, x: t * (y * _ln(2, x)), summary="2 to the power x.",
                 precise=lambda mp, x: mp.power(2, x), saturates=True)
expm1 = pointwise("expm1", np.expm1, lambda t, y, x: t * exp(x), summary="exp(x) - 1, accurate near 0.", saturates=True)
log = Elementwise("log", np.log, lambda t, y, x: t / _positive(x), precise="log", poles=_at(0))
log2 = pointwise("log2", np.log2, lambda t, y, x: t / (_positive(x) * _ln(2, x)), summary="The logarithm to base 2.",
                 example="p", precise=lambda mp, x: mp.log(x, 2), cut=left_of(0), poles=_at(0))
log10 = pointwise("log10", np.log10, lambda t, y, x: t / _ln(10, x) / _positive(x), summary="The logarithm to base 10.",
                  example="p", cut=left_of(0), poles=_at(0))
log1p = pointwise("log1p", np.log1p, lambda t, y, x: t / _positive(1 + x), summary="log(1 + x), accurate near 0.",
                  cut=left_of(-1), poles=_at(-1), run_complex=_complex_log1p)
logaddexp = pointwise("logaddexp", None, lambda t, y, a, b: _logaddexp_share(t, y, a, b),
                      lambda t, y, a, b: _logaddexp_share(t, y, b, a), expand=_logaddexp,
                      summary="log(exp(x1) + exp(x2)), without overflow.", example="x, y", numpy_name="np.logaddexp")
sqrt = pointwise("sqrt", np.sqrt, lambda t, y, x: t / (2 * y), summary="The square root.", example="p", cut=left_of(0))
cbrt = pointwise("cbrt", np.cbrt, lambda t, y, x: t / (3 * (y * y)), takes="f", summary="The real cube root.",
                 precise=lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)))
sin = pointwise("sin", np.sin, lambda t, y, x: t * cos(x), summary="The sine.")
cos: Elementwise = pointwise("cos", np.cos, lambda t, y, x: t * -sin(x), summary="The cosine.")
tan = pointwise("tan", np.tan, lambda t, y, x: t * (sech_squared(1j * x) if x.is_complex else 1 + y * y),
                summary="The tangent.")
arcsin = pointwise("arcsin", np.arcsin, lambda t, y, x: t / sqrt(one_minus_square(x)), summary="The inverse sine.",
                   aliases=("asin",), precise="asin", cut=_real_tails)
arccos = pointwise("arccos", np.arccos, lambda t, y, x: -t / sqrt(one_minus_square(x)), summary="The inverse cosine.",
                   aliases=("acos",), precise="acos", cut=_real_tails)
arctan = pointwise("arctan", np.arctan, lambda t, y, x: t * lorentzian(x), summary="The inverse tangent.",
                   aliases=("atan",), precise="atan", saturates=True, cut=_imaginary_tails, poles=_at(1j, -1j))
sinh = pointwise("sinh", np.sinh, lambda t, y, x: t * cosh(x), summary="The hyperbolic sine.")
cosh: Elementwise = pointwise("cosh", np.cosh, lambda t, y, x: t * sinh(x), summary="The hyperbolic cosine.")
tanh: Elementwise = pointwise("tanh", np.tanh, lambda t, y, x: t * sech_squared(x), summary="The hyperbolic tangent.",
                 saturates=True)
arcsinh = pointwise("arcsinh", np.arcsinh, lambda t, y, x: t / (cosh(y) if x.is_complex else HYPOT(1, x)),
                    summary="The inverse hyperbolic sine.", aliases=("asinh",), precise="asinh", cut=_imaginary_tails)
arccosh = pointwise("arccosh", np.arccosh, lambda t, y, x: t / (sqrt(x - 1) * sqrt(x + 1)), example="p + 1",
                    summary="The inverse hyperbolic cosine.", aliases=("acosh",), precise="acosh", cut=left_of(1))
arctanh = pointwise("arctanh", np.arctanh, lambda t, y, x: t / _positive(one_minus_square(x)),
                    summary="The inverse hyperbolic tangent.", aliases=("atanh",), precise="atanh", cut=_real_tails,
                    poles=_at(1, -1))
sigmoid = pointwise("sigmoid", None, lambda t, y, x: t * sigmoid_slope(x), expand=_sigmoid, family="neural",
                    summary="1/(1 + exp(-x)).", aliases=("expit",), saturates=True, numpy_name="scipy.special.expit")
# fmt: on


@function("elementwise", "log(p)", "log(p, 3 + x)", "log(p, 10)", aliases=("ln",))
def log_(x: Any, base: Any = None) -> Node:
    """The logarithm; the natural one unless a base is given."""
    if base is None or (isinstance(base, int) and base in (2, 10)):  # These are exact at the powers of their base.
        y = {None: log, 2: log2, 10: log10}[base](as_operand(x))
        return across_cut(y, y.args[0], left_of(0))
    x, base = promoted(as_operand(x), as_operand(base))
    return log_(x) / log_(base)
