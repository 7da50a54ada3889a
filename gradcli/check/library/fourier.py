"""Discrete Fourier transforms, from their definition."""

from __future__ import annotations

from math import isqrt
from typing import Any

import numpy as np

from gradcli.check.arrays import Array, Gather, Given, conj, real, reshaped
from gradcli.check.library.elementwise import exp, pi, sqrt
from gradcli.check.library.table import defines
from gradcli.check.operations import allocate, array_of, joined, known, rearranged, swapped
from gradcli.check.scalar import constant


def _turns(roots: Array, rows: int, columns: int, n: int) -> Array:
    """The n-th roots of unity to the power row*column, from a table of finer ones."""
    allocate(rows * columns)
    return Gather(roots, np.outer(np.arange(rows), np.arange(columns)) % n * (roots.size // n))


def _transform(x: Array, roots: Array) -> Array:
    """Along the last axis. A length with a factor splits into two shorter transforms."""
    *stack, n = x.shape
    rows = max(factor for factor in range(1, isqrt(n) + 1) if n % factor == 0)
    if rows == 1 or n <= 8:
        return x @ _turns(roots, n, n, n)
    grid = _transform(swapped(reshaped(x, (*stack, rows, n // rows))), roots) * _turns(roots, n // rows, rows, n)
    return reshaped(swapped(_transform(swapped(grid), roots)), x.shape)


def _resized(x: Array, n: int) -> Array:
    zeros = constant(0.0, (*x.shape[:-1], max(0, n - x.shape[-1])))
    return joined(np.concatenate, [x[..., :n], zeros], axis=-1)


def _fourier(a: Any, n: Any, axis: Any, norm: Any, inverse: bool, half: bool) -> Array:
    x = rearranged(array_of(a), np.moveaxis, known(axis), -1)
    n = known(n) or (2 * (x.shape[-1] - 1) if inverse and half else x.shape[-1])
    if inverse and half:
        x = _resized(x, n // 2 + 1)
        x = joined(np.concatenate, [x, conj(x[..., (n - 1) // 2 : 0 : -1])], axis=-1)
    result = _transform(_resized(x, n), exp(pi() * Given(np.arange(n)) / n * (2j if inverse else -2j)))
    if half:
        result = real(result) if inverse else result[..., : n // 2 + 1]
    if norm == "ortho" or (norm == "forward") != inverse:
        result = result / (sqrt(n) if norm == "ortho" else n)
    return rearranged(result, np.moveaxis, -1, known(axis))


@defines()
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _fourier(a, n, axis, norm, inverse=False, half=False)


@defines()
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _fourier(a, n, axis, norm, inverse=True, half=False)


@defines()
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _fourier(a, n, axis, norm, inverse=False, half=True)


@defines()
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _fourier(a, n, axis, norm, inverse=True, half=True)
