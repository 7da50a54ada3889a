"""Special functions that SciPy lacks, or loses digits in: polygamma everywhere, and the derivatives of log_ndtr."""

from __future__ import annotations

from math import comb, factorial, pi, sqrt
from typing import Any

import numpy as np

from gradcli.dtypes import at_least_double

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_LEFT_TAIL = -2.0
_FRACTION_DEPTH = 160  # enough for the continued fraction to converge at _LEFT_TAIL


def _wide(x: Any) -> Any:
    return np.atleast_1d(x).astype(at_least_double(x.dtype))


def _hurwitz_zeta(s: int, x: Any) -> Any:
    """The sum of (x + k)**-s for k >= 0, by Euler and Maclaurin, where x has a positive real part."""
    direct = 12 + s // 2
    step = 1 / (x + direct)
    total, term = 1 / (s - 1) + step / 2, s * step * step
    for j, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + bernoulli / factorial(2 * j) * term
        term = term * ((s + 2 * j - 1) * (s + 2 * j)) * step * step
    total = total * step ** (s - 1)
    for k in reversed(range(direct)):
        total += (1 / (x + k)) ** s
    return total


def _cotangent_derivative(x: Any, n: int) -> Any:
    """The n-th derivative of pi*cot(pi*x): a polynomial in the cotangent, whose terms have one sign."""
    offset = x - np.rint(x.real)
    near_pole = abs(offset.real) < 0.25
    cot = np.where(near_pole, 1 / np.tan(pi * offset), np.tan(pi * (np.copysign(0.5, offset.real) - offset)))
    coefficients = np.array([1.0, 0.0])
    for _ in range(n):
        coefficients = np.convolve(np.polyder(coefficients), [-pi, 0, -pi])
    return pi * np.polyval(coefficients, cot)


def polygamma(x: Any, n: int) -> Any:
    """The n-th derivative of digamma, for n >= 1."""
    z = _wide(x)
    with np.errstate(all="ignore"):
        left = z.real < 0
        result = (-1) ** (n + 1) * float(factorial(n)) * _hurwitz_zeta(n + 1, np.where(left, 1 - z, z))
        if left.any():
            reflected = (-1) ** n * result[left] - _cotangent_derivative(z[left], n)
            result[left] = np.where(z[left] == np.rint(z[left].real), np.inf if n % 2 else np.nan, reflected)
    return result.reshape(x.shape)


def _tail_cumulant(u: Any, order: int) -> Any:
    """A cumulant of the density exp(-u*s - s*s/2) on s > 0, whose moments' ratios are a continued fraction."""
    ratio = np.zeros_like(u)
    ratios: list[Any] = []
    for k in range(_FRACTION_DEPTH + 8 * order, 0, -1):
        ratio = k / (u + ratio)
        if k <= order:
            ratios.insert(0, ratio)
    moments, cumulants = [1, *np.cumprod(ratios, 0)], [0]
    for n in range(1, order + 1):
        cumulants.append(moments[n] - sum(comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(1, n)))
    return cumulants[order]


def log_ndtr_derivative(x: Any, order: int) -> Any:
    from scipy.special import erfcx, ndtr

    z = _wide(x)
    with np.errstate(all="ignore"):
        slope = np.where(z < 0, sqrt(2 / pi) / erfcx(-z / sqrt(2)), np.exp(-z * z / 2) / (sqrt(2 * pi) * ndtr(z)))
        # Leibniz's rule on slope' = -slope*(z + slope).
        slopes, shifted = [slope], [np.where(slope == 0, 0, z) + slope]
        for n in range(order - 1):
            slopes.append(-sum(comb(n, k) * slopes[k] * shifted[n - k] for k in range(n + 1)))
            shifted.append(slopes[-1] + (n == 0))
        # That cancels on the left, where log_ndtr(z) + z*z/2 generates the cumulants of a truncated normal.
        if order > 1 and (tail := z < _LEFT_TAIL).any():
            slopes[-1][tail] = _tail_cumulant(-z[tail], order) - (order == 2)
    return slopes[-1].reshape(x.shape)


def precise_log_ndtr(mp: Any, x: Any) -> Any:
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def precise_log_ndtr_derivative(mp: Any, x: Any, order: int) -> Any:
    with mp.extraprec(4 * order * max(2, mp.mag(1 + abs(x)))):  # what the recurrence cancels
        slopes = [mp.npdf(x) / mp.ncdf(x)]
        for n in range(order - 1):
            shifted = [slope + (x, 1, 0)[min(k, 2)] for k, slope in enumerate(slopes)]
            slopes.append(-mp.fsum(comb(n, k) * slopes[k] * shifted[n - k] for k in range(n + 1)))
    return +slopes[-1]
