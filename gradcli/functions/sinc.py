"""sinc and its derivatives, without the cancellation of sin(x)/x near 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import at_least_double
from gradcli.functions.arguments import as_operand
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.ops.elementwise import Elementwise


def _shifted_sine(u: Any, quarter_turns: int) -> Any:
    wave = np.cos(u) if quarter_turns % 2 else np.sin(u)
    return -wave if quarter_turns % 4 >= 2 else wave


def _sinc_derivative(x: Any, order: int) -> Any:
    wide = np.atleast_1d(x).astype(at_least_double(x.dtype))
    # Whole half turns come off before the product with pi, whose rounding would blur the zeros.
    whole = np.rint(wide.real)
    u, angle, flip = np.pi * wide, np.pi * (wide - whole), 1 - 2 * (whole % 2)
    near = abs(u) < order + 1e-8
    # Away from 0, differentiating u*f(u) = sin(u) gives a recurrence that is stable for |u| > order.
    far = np.where(near, 1, u)
    result = flip * np.sin(angle) / far + 0.0
    for n in range(1, order + 1):
        result = (flip * _shifted_sine(angle, n) - n * result) / far
    # Near 0, f is the integral of cos(u*s) over 0 < s < 1, which Gauss's rule differentiates without loss.
    nodes, weights = np.polynomial.legendre.leggauss(order + 12) if order else ([0.0], [2.0])
    close = u[near]
    points = ((node + 1) / 2 for node in nodes)
    result[near] = sum(w / 2 * s**order * _shifted_sine(close * s, order + 1) for s, w in zip(points, weights))
    return (result * np.pi**order).astype(x.dtype).reshape(x.shape)


def _precise_sinc(mp: Any, x: Any, order: int) -> Any:
    if abs(x) > order + 1:
        return mp.diff(mp.sincpi, x, order)
    u, k = mp.pi * x, (order + 1) // 2
    # The series of the derivative, from its first term.
    first = (-1) ** k * u ** (2 * k - order) / (2 * k + 1)
    series = mp.hyper([mp.mpf(2 * k + 1) / 2], [mp.mpf(2 * k + 3) / 2, mp.mpf(1) / 2 + order % 2], -u * u / 4)
    return mp.pi**order * first * series


SINC: Elementwise = Elementwise(
    "sinc", _sinc_derivative, lambda t, y, x, order: t * SINC(x, order=order + 1), precise=_precise_sinc
)


@function("elementwise", "sinc(x)", "sinc(5*x)")
def sinc(x: Any) -> Node:
    """sin(pi*x)/(pi*x), and 1 at 0."""
    return SINC(as_operand(x), order=0)
