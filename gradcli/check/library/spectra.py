"""Functions of a general matrix. Each is an iteration of products and inverses, whose derivatives converge with it."""

from __future__ import annotations

from collections import namedtuple
from functools import cmp_to_key
from math import ceil, log2
from typing import Any

import numpy as np

from gradcli.check.basics import at_least, rearranged, where
from gradcli.check.evaluation import Unsupported, active
from gradcli.check.lazy import Array, Leaf, conj, real, reshaped
from gradcli.check.lazy_plan import floats_of
from gradcli.check.library.definitions import LIBRARY, define, defines
from gradcli.check.library.elementwise import sign, sqrt, squared_modulus
from gradcli.check.library.linalg import identity_like, inv
from gradcli.check.library.reduce import total
from gradcli.check.matrix_steps import adjoint_of, transposed

Eig = namedtuple("Eig", "eigenvalues eigenvectors")
_ORDERS = 10  # An iteration goes on until this many derivatives have converged too.
_MOST_STEPS = 200


def _doublings(known_digits: int) -> int:
    """The steps of Newton's method that make so many digits into all of them, in the derivatives too."""
    return ceil(log2(active().digits / known_digits + _ORDERS + 1))


def _in_order(values: np.ndarray) -> list[int]:
    noise = 64 * max(active().eps, 2.0**-52) * abs(values).max(initial=0)

    def compared(i: int, j: int) -> Any:
        gap = values[i] - values[j]
        return gap.real if abs(gap.real) > noise else gap.imag

    return sorted(range(len(values)), key=cmp_to_key(compared))


@defines()
def eig(a: Any) -> Eig:
    """Newton's method on inv(V)@A@V being diagonal, from LAPACK's vectors."""
    x = at_least("f", a)
    rough, start = (part.astype(complex) for part in np.linalg.eig(floats_of(x)))
    if not x.size:
        return Eig(Leaf(rough), Leaf(start))
    order = np.apply_along_axis(_in_order, -1, rough)
    start, diagonal = np.take_along_axis(start, order[..., None, :], -1), identity_like(x)
    distances = abs(rough[..., None] - rough[..., None, :]) + np.where(np.eye(x.shape[-1]), np.inf, 0)
    if (distances <= 1e-6 * abs(rough[..., None])).any():
        raise Unsupported("a general matrix with repeated eigenvalues")
    vectors: Array = Leaf(start)
    for _ in range(_doublings(8)):
        rotated = inv(vectors) @ x @ vectors
        values = rearranged(rotated, np.diagonal, 0, -2, -1)
        gaps = where(diagonal, 1, values[..., None, :] - values[..., None])
        vectors = vectors @ where(diagonal, 1, rotated / gaps)
    pivot = abs(start.real).argmax(-2)[..., None, :]
    signs = np.sign(np.take_along_axis(start.real, pivot, -2)) * active().free_signs(pivot.shape)
    turn = conj(sign(LIBRARY["take_along_axis"](vectors, pivot, -2))) * signs
    if x.kind != "c":  # A real eigenvalue has no imaginary part, not even noise.
        values = where(np.take_along_axis(rough, order, -1).imag == 0, real(values), values)
    return Eig(values, vectors * turn / sqrt(total(squared_modulus(vectors), -2, True)))


define("eigvals", lambda a: eig(a).eigenvalues)


@defines()
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    """One linear system, with an unknown for each element."""
    a, b, q = (at_least("f", x) for x in (a, b, q))
    m, n = q.shape[-2:]
    left = a[..., :, None, :, None] * np.eye(n, dtype=bool)[:, None, :]
    system = left + transposed(b)[..., None, :, None, :] * np.eye(m, dtype=bool)[:, None, :, None]
    x = inv(reshaped(system, (*system.shape[:-4], m * n, m * n))) @ reshaped(q, (*q.shape[:-2], m * n, 1))
    return reshaped(x, (*x.shape[:-2], m, n))


define("solve_continuous_lyapunov", lambda a, q: solve_sylvester(a, adjoint_of(at_least("f", a)), q))


def _root(x: Array, eigenvalues: np.ndarray) -> Array:
    """Denman and Beavers's iteration. On an eigenvalue alone it is Newton's, which tells how many steps it needs."""
    roots, steps = np.ones_like(eigenvalues), 0
    while not (abs(roots * roots / eigenvalues - 1) < 1e-3).all():
        roots, steps = (roots + eigenvalues / roots) / 2, steps + 1
        if steps > _MOST_STEPS:
            raise Unsupported("a matrix with an eigenvalue that is 0 or negative")
    root, inverse = x, at_least("f", identity_like(x))
    for _ in range(steps + _doublings(3)):
        root, inverse = (root + inv(inverse)) / 2, (inverse + inv(root)) / 2
    return root


def _spectrum(x: Array) -> np.ndarray:
    values = np.linalg.eigvals(floats_of(x)).astype(complex)
    if ((values.real <= 0) & (abs(values.imag) <= 1e-9 * abs(values))).any():
        raise Unsupported("a matrix with an eigenvalue that is 0 or negative")
    return values


@defines()
def sqrtm(A: Any) -> Array:
    x = at_least("f", A)
    return _root(x, _spectrum(x))


@defines()
def logm(A: Any) -> Array:
    """Square roots bring the eigenvalues near 1. Then log(x) = 2*artanh((x - 1)/(x + 1)), by its series."""
    x = at_least("f", A)
    values, identity, factor = _spectrum(x), identity_like(x), 2.0
    while abs((values - 1) / (values + 1)).max(initial=0) > 0.15:
        x, values, factor = _root(x, values), np.sqrt(values), 2 * factor
    ratio = (x - identity) @ inv(x + identity)
    square, series = ratio @ ratio, at_least("f", identity) * 0
    for k in range(ceil(active().digits / 1.6) + _ORDERS + x.shape[-1], -1, -1):
        series = identity / (2 * k + 1) + square @ series
    return ratio @ series * factor
