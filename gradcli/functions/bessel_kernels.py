"""SciPy's Bessel functions, mended far out and near 0, and the derivatives of the scaled ones."""

from __future__ import annotations

from math import pi, prod
from typing import Any

import numpy as np

from gradcli.functions.special_kernels import on_vectors

_FAR = 1000  # From here SciPy's j0 and j1 lose digits to the rounding of their phase.
_HANKEL_TERMS = 16  # These are enough where x is also above the square of the order.
_NEAR = 1e-20  # Below this a series is its first term.


def _quarter_turns(count: Any) -> Any:
    """exp(i*pi*count/2), with exact zeros."""
    whole = np.rint(count)
    return np.array([1, 1j, -1, -1j])[(whole % 4).astype(int)] * np.exp(0.5j * pi * (count - whole))


def _hankel(v: Any, x: Any) -> Any:
    """J + iY at large x > 0. The phase is a product, since adding to x would round it."""
    series: Any = 1
    for k in range(_HANKEL_TERMS, 0, -1):
        series = 1 + series * 1j * ((4 * v * v - (2 * k - 1) ** 2) / (8 * k) / x)
    return series * np.exp(1j * x) * _quarter_turns(-v) * (1 - 1j) / (np.sqrt(pi) * np.sqrt(x))


def _mended_far(result: Any, kind: str, v: Any, x: Any) -> Any:
    """`result` is J or Y of real x. Left of 0 it keeps its NaNs."""
    if (far := (abs(x) > np.maximum(_FAR, v * v)) & np.isfinite(v) & ((x > 0) | (kind == "j") & (v % 1 == 0))).any():
        v, x = np.broadcast_to(v, x.shape)[far], x[far]
        wave = _hankel(v, abs(x)) * np.where(x < 0, 1 - 2 * (v % 2), 1)
        result[far] = np.where(np.isinf(x), 0, wave.real if kind == "j" else wave.imag)
    return result


@on_vectors
def of_low_order(x: Any, kind: str, n: int) -> Any:
    """i0, i1, j0 or j1."""
    from scipy import special

    result = getattr(special, f"{kind}{n}")(x)
    if kind == "j":
        return _mended_far(result, kind, n, x)
    if (early := ~np.isfinite(result)).any():  # exp(x) overflows a little before the function does.
        result[early] = bessel(float(n), x[early], kind=kind)
    return result


@on_vectors
def bessel(v: Any, x: Any, kind: str) -> Any:
    """jv, yv, iv or kv."""
    from scipy import special

    v, is_real = v.real, np.isrealobj(x)
    if kind in "ji" and (mirrored := (v < 0) & (v % 1 == 0)).any():
        return bessel(np.where(mirrored, -v, v), x, kind=kind) * np.where(mirrored & (kind == "j"), 1 - 2 * (v % 2), 1)
    result = getattr(special, kind + "v")(v, x)
    if kind in "ji" and (near := (abs(x) < _NEAR) & (x != 0)).any():
        result[near] = x[near] ** v[near] * (0.5 ** v[near] * special.rgamma(v[near] + 1))
    if kind == "y":  # At these orders Y is finite at 0, but SciPy multiplies an infinity by 0.
        result = np.where((x == 0) & (v < 0) & (v % 1 == 0.5), 0, result)
    if kind == "k" and (faint := (x.real > 600) & (x.real < 800) & (abs(result) < 1e-280)).any():
        result[faint] = special.kve(v[faint], x[faint]) * np.exp(-x[faint])  # SciPy's underflows early.
    if kind == "i" and is_real:
        result = np.where((abs(x) > np.maximum(_FAR, v * v)) & np.isfinite(v), np.sign(x) ** v * np.inf, result)
    if kind in "jy" and is_real:
        return _mended_far(result, kind, v, x)
    return np.where((abs(x) > 1e15) & (result != 0) & np.isfinite(result), np.nan, result)  # The phase is lost.


def _second_kind_series(kind: str, mp: Any, n: int, x: Any) -> Any:
    """Y or K of a whole order (DLMF 10.8.1 and 10.31.1). mpmath takes a limit there, which is slow."""
    with mp.extraprec(30 + 3 * int(abs(x))):
        quarter, k = (x * x if kind == "k" else -x * x) / 4, 0
        singular = mp.fsum(mp.factorial(n - j - 1) / mp.factorial(j) * (-quarter) ** j for j in range(n)) * (2 / x) ** n
        term, weight = (x / 2) ** n / mp.factorial(n), mp.fsum(mp.one / (j + 1) for j in range(n))
        weight, regular = weight - 2 * (mp.euler + mp.log(x / 2)), 0
        while k <= abs(x) or abs(term) > mp.eps * abs(regular):
            regular, k = regular + term * weight, k + 1
            term, weight = term * quarter / (k * (n + k)), weight + mp.one / k + mp.one / (n + k)
        return (singular + (-1) ** n * regular) / 2 if kind == "k" else -(singular + regular) / mp.pi


def precise_bessel(kind: str, mp: Any, v: Any, x: Any) -> Any:
    v = mp.re(v)
    if kind in "yk" and mp.isint(v) and abs(v) < 1000 and 0 < abs(x) < mp.prec:
        return _second_kind_series(kind, mp, abs(int(v)), x) * (-1 if kind == "y" and v < 0 and v % 2 else 1)
    return getattr(mp, "bessel" + kind)(abs(v) if kind == "i" and mp.isint(v) else v, x)


def _scaled(size: Any, n: int, order: int, kummer: Any) -> Any:
    """A derivative of i0e or i1e (n = 1) on the right of 0. There i0e(x) = M(1/2, 1, -2*x), and i1e = i0e + i0e'."""
    factor = (-1) ** order * prod(range(1, 2 * order, 2))
    lower = factor * kummer(order + 0.5, order + 1, -2 * size) / prod(range(1, order + 1))
    return lower + _scaled(size, 0, order + 1, kummer) if n else lower


@on_vectors
def scaled_derivative(x: Any, n: int, order: int) -> Any:
    from scipy.special import hyp1f1

    size = np.minimum(abs(x), 1e20)  # Further out it is a power of x, and SciPy's would underflow early.
    right = _scaled(size, n, order, hyp1f1) * np.maximum(abs(x) / 1e20, 1) ** -(order + 0.5)
    return right * np.sign(x) if (n + order) % 2 else right


def precise_scaled(mp: Any, x: Any, n: int, order: int) -> Any:
    if not order:
        return mp.besseli(n, x) * mp.exp(-abs(x))
    return _scaled(abs(x), n, order, mp.hyp1f1) * mp.sign(x) ** ((n + order) % 2)
