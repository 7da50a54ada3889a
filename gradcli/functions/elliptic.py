"""The complete elliptic integrals.

Each is pi/2 * F(a, 1/2; 1; m), where F is Gauss's hypergeometric function: a is 1/2 for K, and -1/2 for E.
"""

from __future__ import annotations

from math import pi, prod
from typing import Any

import numpy as np

from gradcli.functions.special import from_scipy
from gradcli.functions.special_kernels import on_vectors
from gradcli.ops.elementwise import Elementwise


def _upward(m: Any, k: Any, e: Any, a: float, order: int) -> Any:
    """A derivative from K and E, by F's differential equation. It takes arrays or nodes, and cancels near m = 0."""
    lower, higher = (k, (e / (1 - m) - k) / (2 * m)) if a > 0 else (e, (e - k) / (2 * m))
    for n in range(order - 1):
        rest = (a + n) * (0.5 + n) * lower - (n + 1 - (a + 1.5 + 2 * n) * m) * higher
        lower, higher = higher, rest / m / (1 - m)
    return higher


@on_vectors
def _derivative(m: Any, a: float, order: int) -> Any:
    from scipy import special

    result = _upward(m, special.ellipk(m), special.ellipe(m), a, order)
    near = (m > -1.9) & (m < 0.8)
    factor = pi / 2 * prod((a + n) * (0.5 + n) / (1 + n) for n in range(order))
    result[near] = factor * special.hyp2f1(a + order, 0.5 + order, 1 + order, m[near])
    return np.where(m == 1, a * np.inf, np.where(m == -np.inf, 0, result))


def _precise(mp: Any, m: Any, a: float, order: int) -> Any:
    factor = mp.pi / 2 * mp.rf(a, order) * mp.rf(0.5, order) / mp.factorial(order)
    return factor * mp.hyp2f1(a + order, 0.5 + order, 1 + order, m) if m < 1 else a * mp.inf if m == 1 else mp.nan


# fmt: off
DERIVATIVE: Elementwise = Elementwise(
    "elliptic_derivative", _derivative, lambda t, y, m, a, order: t * DERIVATIVE(m, a=a, order=order + 1), takes="f",
    precise=_precise, signals=False, poles=lambda m: m == 1,
    closed_form=lambda m, a, order: _upward(m, ellipk(m), ellipe(m), a, order))
ellipk: Elementwise = from_scipy(
    "ellipk", lambda t, y, m: t * DERIVATIVE(m, a=0.5, order=1), takes="f", poles=lambda m: m == 1,
    summary="The complete elliptic integral of the first kind, of the parameter x = k**2.")
ellipe: Elementwise = from_scipy(
    "ellipe", lambda t, y, m: t * DERIVATIVE(m, a=-0.5, order=1), takes="f",
    summary="The complete elliptic integral of the second kind, of the parameter x = k**2.")
# fmt: on
