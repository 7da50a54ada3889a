"""Elementwise functions that textbooks write, and that are short in terms of the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_inexact, as_operand, as_real, widened
from gradcli.functions.indexing import index
from gradcli.functions.registry import function, pointwise
from gradcli.functions.special import gamma
from gradcli.functions.transcendental import cos, exp, expm1, sin, tan, tanh
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import equal, isnan, keep, real, times_i, where
from gradcli.ops.elementwise import Elementwise, promoted
from gradcli.ops.markers import AT_JUMP, kink
from gradcli.ops.shapes import broadcast, broadcast_shapes, filled


def _rightward(x: Node) -> Node:
    """x or -x, whichever has no negative real part. Its exponential decays, where cosh and sinh would overflow."""
    return where(real(x) < 0, -x, x)


@widened
def _sech(x: Node) -> Node:
    decay = exp(-_rightward(x))
    return 2 * decay / (1 + decay * decay)


@widened
def _csch(x: Node) -> Node:
    size = -2 * exp(-_rightward(x)) / expm1(-2 * _rightward(x))
    return where(real(x) < 0, -size, size)


# fmt: off
sec = pointwise("sec", None, lambda t, y, x: t * (y * tan(x)), summary="1/cos(x).",
                expand=lambda x: _sech(times_i(x)) if x.is_complex else 1 / cos(x))
csc: Elementwise = pointwise("csc", None, lambda t, y, x: t * -(y * cot(x)), summary="1/sin(x).",
                             expand=lambda x: times_i(_csch(times_i(x))) if x.is_complex else 1 / sin(x))
cot: Elementwise = pointwise("cot", None, lambda t, y, x: t * -(csc(x) * csc(x)), summary="1/tan(x).",
                             expand=lambda x: 1 / tan(x))
sech = pointwise("sech", None, lambda t, y, x: t * -(y * tanh(x)), summary="1/cosh(x), without overflow.", expand=_sech)
csch: Elementwise = pointwise("csch", None, lambda t, y, x: t * -(y * coth(x)), summary="1/sinh(x), without overflow.",
                              expand=_csch)
coth: Elementwise = pointwise("coth", None, lambda t, y, x: t * -(csch(x) * csch(x)), summary="1/tanh(x).",
                              expand=lambda x: 1 / tanh(x))
HEAVISIDE = Elementwise(
    "heaviside", None, None, lambda t, y, x, middle: keep((x <= 0) & (x >= 0), t), takes="f",
    numpy_name="np.heaviside",
    expand=lambda x, middle: where(isnan(x), np.nan, where(x < 0, 0, where(x > 0, 1, middle))))
# fmt: on


@function("elementwise", "heaviside(x, a)*y", "heaviside(0, a)*v")
def heaviside(x1: Any, x2: Any = 0.5) -> Node:
    """0 where x1 is negative, 1 where it is positive, and x2 at 0."""
    x = as_real(x1, "heaviside")
    return HEAVISIDE(kink(x, equal(x, 0), AT_JUMP) if x.is_inexact else x, as_operand(x2))


@function("special", "factorial(5*p)")
@widened
def factorial(n: Any) -> Node:
    """gamma(n + 1), as a float. It goes on below 0, where SciPy's is 0."""
    return gamma(as_inexact(n) + 1)


@function("elementwise", "polyval([a, -2, 0.5, a*a], x)", "polyval([x, y], p)")
@widened
def polyval(p: Any, x: Any) -> Node:
    """The polynomial with coefficients p, from the highest power down, at x."""
    coefficients, x = promoted(as_array(p), as_array(x))
    if not coefficients.ndim:
        raise UsageError("polyval needs a list of coefficients first, and then x")
    if not coefficients.shape[0]:
        return filled(0, x.shape, x.dtype)
    total = index(coefficients, 0)
    for place in range(1, coefficients.shape[0]):
        total = total * x + index(coefficients, place)
    return broadcast(total, broadcast_shapes(total.shape, x.shape))
