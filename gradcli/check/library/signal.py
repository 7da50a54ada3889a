"""Discrete Fourier transforms from their definition, interpolation and convolution."""

from __future__ import annotations

from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from gradcli.check.basics import array_of, charge, flat, joined, rearranged, static, where
from gradcli.check.lazy import Array, Gather, Leaf, Scatter, conj, real, reshaped
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import exp, pi, sqrt
from gradcli.check.library.reduce import SORTING_WORK
from gradcli.check.matrix_steps import transposed
from gradcli.check.scalar import constant


def _twiddles(roots: Array, rows: int, columns: int, n: int) -> Array:
    """The n-th roots of unity to the power row*column, from a table of finer ones."""
    charge(rows * columns)
    return Gather(roots, np.outer(np.arange(rows), np.arange(columns)) % n * (roots.size // n))


def _transform(x: Array, roots: Array) -> Array:
    """Along the last axis. A length with a factor splits into two shorter transforms, as Cooley and Tukey's does."""
    *stack, n = x.shape
    rows = max(factor for factor in range(1, isqrt(n) + 1) if n % factor == 0)
    if rows == 1 or n <= 8:
        return x @ _twiddles(roots, n, n, n)
    grid = _transform(transposed(reshaped(x, (*stack, rows, n // rows))), roots) * _twiddles(roots, n // rows, rows, n)
    return reshaped(transposed(_transform(transposed(grid), roots)), x.shape)


def _resized(x: Array, n: int) -> Array:
    zeros = constant(0.0, (*x.shape[:-1], max(0, n - x.shape[-1])))
    return joined(np.concatenate, [x[..., :n], zeros], axis=-1)


def _fourier(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, *, inverse: bool, half: bool) -> Array:
    x = rearranged(array_of(a), np.moveaxis, static(axis), -1)
    n = static(n) or (2 * (x.shape[-1] - 1) if inverse and half else x.shape[-1])
    if inverse and half:
        x = _resized(x, n // 2 + 1)
        x = joined(np.concatenate, [x, conj(x[..., (n - 1) // 2 : 0 : -1])], axis=-1)
    result = _transform(_resized(x, n), exp(pi() * Leaf(np.arange(n)) / n * (2j if inverse else -2j)))
    if half:
        result = real(result) if inverse else result[..., : n // 2 + 1]
    if norm == "ortho" or (norm == "forward") != inverse:
        result = result / (sqrt(n) if norm == "ortho" else n)
    return rearranged(result, np.moveaxis, -1, static(axis))


define("fft", partial(_fourier, inverse=False, half=False))
define("ifft", partial(_fourier, inverse=True, half=False))
define("rfft", partial(_fourier, inverse=False, half=True))
define("irfft", partial(_fourier, inverse=True, half=True))


@defines()
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = array_of(x), array_of(xp), array_of(fp)
    inside = fp[0]
    if xp.size > 1:
        charge(SORTING_WORK * x.size)
        k = np.clip(np.searchsorted(values_of(xp), values_of(x), "right") - 1, 0, xp.size - 2)
        k, after = np.asarray(k), np.asarray(k + 1)
        inside = fp[k] + (fp[after] - fp[k]) * (x - xp[k]) / (xp[after] - xp[k])
    beyond = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, beyond)


@defines()
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    short, long = sorted((flat(a), flat(v)), key=lambda x: x.size)
    n, m = long.size, short.size
    charge(n * m)
    full = Scatter(long[:, None] * short, np.add.outer(np.arange(n), np.arange(m)), (n + m - 1,))
    start, length = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[mode]
    return full[start : start + length]
