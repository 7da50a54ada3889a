"""Special functions that SciPy lacks, or loses digits in: relatives of the gamma function and of the error function."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from math import comb, e, factorial, pi, sqrt
from typing import Any

import numpy as np

from gradcli.dtypes import at_least_double

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_LEFT_TAIL = -2.0
_FRACTION_DEPTH = 160  # enough for the continued fraction to converge at _LEFT_TAIL


def on_vectors(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Let a kernel that takes vectors of one length, in double precision, take any arrays that broadcast.

    Its floating-point flags are ignored, so its primitive has `signals=False`.
    """

    @wraps(kernel)
    def run(*arrays: Any, **params: Any) -> Any:
        spread = np.broadcast_arrays(*arrays)
        with np.errstate(all="ignore"):
            result = kernel(*[x.astype(at_least_double(x.dtype), copy=False).ravel() for x in spread], **params)
        return result.reshape(spread[0].shape)

    return run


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


@on_vectors
def polygamma(z: Any, n: int) -> Any:
    """The n-th derivative of digamma, for n >= 1."""
    left = z.real < 0
    result = (-1) ** (n + 1) * float(factorial(n)) * _hurwitz_zeta(n + 1, np.where(left, 1 - z, z))
    if left.any():
        reflected = (-1) ** n * result[left] - _cotangent_derivative(z[left], n)
        result[left] = np.where(z[left] == np.rint(z[left].real), np.inf if n % 2 else np.nan, reflected)
    return result


@on_vectors
def digamma(z: Any) -> Any:
    """SciPy's reflection loses digits beside the poles."""
    from scipy import special

    result = special.digamma(z)
    if (left := (z.real < -0.5) & (abs(z.imag) < 1) & (z != np.rint(z.real))).any():
        result[left] = special.digamma(1 - z[left]) - _cotangent_derivative(z[left], 0)
    return result


@on_vectors
def gammaln(x: Any) -> Any:
    """SciPy's loses digits beside the roots at 1 and 2, where this is the series of gammaln(1 + t)."""
    from scipy import special

    result = special.gammaln(x)
    if (near := abs(result) < 0.005).any():
        near &= x > 0.5
        root, k = np.rint(x[near]), np.arange(10, 1, -1)
        t = x[near] - root
        result[near] = np.polyval([*special.zeta(k) / k, np.euler_gamma, 0], -t) + (root - 1) * np.log1p(t)
    return result


def any_polygamma(x: Any, n: int) -> Any:
    return polygamma(x, n=n) if n else digamma(x)


@on_vectors
def polygamma_rise(x: Any, step: Any, n: int) -> Any:
    """polygamma(n, x + step) - polygamma(n, x): the series of `_hurwitz_zeta`, with each power's own difference."""
    s, direct = n + 1, 12 + n // 2

    def power_rise(z: Any, power: int) -> Any:
        return z**-power * np.expm1(-power * np.log1p(step / z))

    far = x + direct
    total = (power_rise(far, n) / n if n else -np.log1p(step / far)) + power_rise(far, s) / 2
    for j, bernoulli in enumerate(_BERNOULLI, 1):
        total += bernoulli * comb(s + 2 * j - 2, n) / (2 * j) * power_rise(far, s + 2 * j - 1)
    for k in reversed(range(direct)):
        total += power_rise(x + k, s)
    total *= (-1) ** s * float(factorial(n))
    if (left := (x <= 0) | (step < -x / 2)).any():
        x, step = x[left], step[left]
        short = step * polygamma(x + step / 2, n=n + 1) + step**3 / 24 * polygamma(x + step / 2, n=n + 3)
        is_short = abs(step) * s < 1e-3 * abs(x - np.rint(x))  # It is short beside the distance to a pole.
        total[left] = np.where(is_short, short, any_polygamma(x + step, n) - any_polygamma(x, n))
    return total


def stirling_remainder(x: Any) -> Any:
    """gammaln(x) - (x - 1/2)*log(x) + x - log(2*pi)/2, for x >= 10."""
    return np.polyval([b / (2 * j * (2 * j - 1)) for j, b in enumerate(_BERNOULLI, 1)][::-1], 1 / (x * x)) / x


def _moment_ratios(u: Any, count: int, depth: int) -> list[Any]:
    """Each moment of exp(-u*s - s*s/2) on s > 0 over the one before it, from a continued fraction of this depth."""
    ratio = np.zeros_like(u)
    ratios: list[Any] = []
    for k in range(depth, 0, -1):
        ratio = k / (u + ratio)
        if k <= count:
            ratios.insert(0, ratio)
    return ratios


def _tail_cumulant(u: Any, order: int) -> Any:
    """A cumulant of the density exp(-u*s - s*s/2) on s > 0."""
    ratios = _moment_ratios(u, order, _FRACTION_DEPTH + 8 * order)
    moments, cumulants = [1, *np.cumprod(ratios, 0)], [0]
    for n in range(1, order + 1):
        cumulants.append(moments[n] - sum(comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(1, n)))
    return cumulants[order]


@on_vectors
def log_ndtr_derivative(z: Any, order: int) -> Any:
    from scipy.special import erfcx, ndtr

    slope = np.where(z < 0, sqrt(2 / pi) / erfcx(-z / sqrt(2)), np.exp(-z * z / 2) / (sqrt(2 * pi) * ndtr(z)))
    # Leibniz's rule on slope' = -slope*(z + slope).
    slopes, shifted = [slope], [np.where(slope == 0, 0, z) + slope]
    for n in range(order - 1):
        slopes.append(-sum(comb(n, k) * slopes[k] * shifted[n - k] for k in range(n + 1)))
        shifted.append(slopes[-1] + (n == 0))
    # That cancels on the left, where log_ndtr(z) + z*z/2 generates the cumulants of a truncated normal.
    if order > 1 and (tail := z < _LEFT_TAIL).any():
        slopes[-1][tail] = _tail_cumulant(-z[tail], order) - (order == 2)
    return slopes[-1]


def precise_log_ndtr(mp: Any, x: Any) -> Any:
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def precise_log_ndtr_derivative(mp: Any, x: Any, order: int) -> Any:
    with mp.extraprec(4 * order * max(2, mp.mag(1 + abs(x)))):  # what the recurrence cancels
        slopes = [mp.npdf(x) / mp.ncdf(x)]
        for n in range(order - 1):
            shifted = [slope + (x, 1, 0)[min(k, 2)] for k, slope in enumerate(slopes)]
            slopes.append(-mp.fsum(comb(n, k) * slopes[k] * shifted[n - k] for k in range(n + 1)))
    return +slopes[-1]


def erfcx_upward(x: Any, y: Any, drop: Any, order: int) -> Any:
    """A derivative of the y that has y' = 2*x*y - drop. It takes arrays, nodes or mpmath's numbers."""
    lower, higher = y, 2 * x * y - drop
    for n in range(1, order):
        lower, higher = higher, 2 * x * higher + 2 * n * lower
    return higher


@on_vectors
def erfcx_derivative(z: Any, order: int) -> Any:
    from scipy.special import erfcx

    result = erfcx_upward(z, erfcx(z), 2 / sqrt(pi), order)
    # That cancels where erfcx decays. There, up to a factor, its derivatives are the moments of a truncated normal.
    edge = min(3, 3 / sqrt(order))
    if (far := (z.real > edge) | ((abs(z) > 7 + sqrt(order)) & (abs(z.imag) > abs(z.real)))).any():
        left = z[far].real < 0  # erfcx(z) = 2*exp(z*z) - erfcx(-z)
        w = np.where(left, -z[far], z[far])
        ratios = _moment_ratios(sqrt(2) * w, order, int((14 / edge + sqrt(order)) ** 2) + 20)
        tail = erfcx(w) * np.prod(-sqrt(2) * np.array(ratios), 0)
        result[far] = np.where(left, erfcx_upward(-w, 2 * np.exp(w * w), 0, order) - (-1) ** order * tail, tail)
    return result


def precise_polygamma(mp: Any, x: Any, n: int) -> Any:
    """mpmath would step from x up to 0, one unit at a time."""
    if mp.re(x) > -100 or not n or mp.isint(x):
        return mp.psi(n, -1 if mp.isint(x) and mp.re(x) < 0 else x)
    offset = x - mp.floor(mp.re(x))
    return (-1) ** n * (mp.psi(n, 1 - x) - mp.psi(n, 1 - offset)) + mp.psi(n, offset)


def precise_erfcx(mp: Any, x: Any, order: int = 0) -> Any:
    with mp.extraprec(2 * (order + 1) * max(2, mp.mag(1 + abs(x)))):  # what the square and the recurrence cancel
        y = mp.exp(x * x) * mp.erfc(x) if mp.re(x) < 1e6 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)
        return erfcx_upward(x, y, 2 / mp.sqrt(mp.pi), order) if order else y


def precise_erfcinv(mp: Any, x: Any) -> Any:
    if x > 1:
        return -precise_erfcinv(mp, 2 - x)
    if x <= 0 or x > 0.01:
        return mp.erfinv(1 - x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) / mp.log(x) - 1, mp.sqrt(-mp.log(x)), verify=False, maxsteps=100)


@on_vectors
def lambertw(x: Any) -> Any:
    from scipy import special

    # The float nearest -1/e lies just outside the domain, and SciPy has no answer there.
    return np.where(x <= -1 / e, np.where(x == -1 / e, -1, np.nan), special.lambertw(x, tol=1e-12).real)


def precise_lambertw(mp: Any, x: Any) -> Any:
    return -mp.one if abs(x * mp.e + 1) < 4 * mp.eps else mp.lambertw(x)
