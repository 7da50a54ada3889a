"""Linear algebra, built from products wherever that can be done, so that its derivatives need no rule.

Where signs or phases are free (eigenvectors, singular vectors, QR), LAPACK's choice is taken as the starting point.
"""

from __future__ import annotations

from collections import namedtuple
from math import ceil, log2, prod, sqrt
from typing import Any

import numpy as np

from gradcli.check.basics import array_of, at_least, broadcast_to, equal, joined, rearranged, static, truth, where
from gradcli.check.evaluation import active
from gradcli.check.lazy import Array, Leaf, Select, conj, detach, real, reshaped
from gradcli.check.lazy_plan import floats_of
from gradcli.check.library import elementwise
from gradcli.check.library.definitions import LIBRARY, define, defines
from gradcli.check.library.elementwise import abs_, log, power, root_of_squares, sign, squared_modulus
from gradcli.check.library.products import trace
from gradcli.check.library.reduce import axes_of, largest, prod_, reduced_shape, smallest, sort, total
from gradcli.check.matrix_steps import Implicit, adjoint_of, eigenvectors, inverse, transposed
from gradcli.check.scalar import constant, whole_power

Eigh = namedtuple("Eigh", "eigenvalues eigenvectors")
Lstsq = namedtuple("Lstsq", "solution residuals rank singular_values")
Qr = namedtuple("Qr", "Q R")
Slogdet = namedtuple("Slogdet", "sign logabsdet")
Svd = namedtuple("Svd", "U S Vh")
_POLYNOMIAL_DETERMINANT = 8  # Larger determinants are found by elimination.
_NEGLIGIBLE = 1e-5  # A smaller element of a unit vector cannot fix its phase.


def identity_like(like: Array) -> Array:
    return broadcast_to(Leaf(np.eye(like.shape[-1], dtype=bool)), like.shape)


def _diagonal(x: Array) -> Array:
    return rearranged(x, np.diagonal, 0, -2, -1)


def _beside(*blocks: Array, axis: int = -1) -> Array:
    return joined(np.concatenate, blocks, axis=axis)


def _hermitian(a: Any) -> Array:
    x = at_least("f", a)
    return (x + adjoint_of(x)) / 2


inv = define("inv", lambda a: Implicit(inverse, lambda y, change: -(y @ change @ y), 4, at_least("f", a)))
define("solve", lambda a, b: inv(a) @ b)


@defines()
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False) -> Array:
    x = LIBRARY["tril" if static(lower) else "triu"](a)
    x = where(identity_like(x), 1, x) if static(unit_diagonal) else x
    return inv(transposed(x) if static(trans) in (1, "T") else adjoint_of(x) if static(trans) in (2, "C") else x) @ b


@defines()
def matrix_power(a: Any, n: Any) -> Array:
    x, n = inv(a) if static(n) < 0 else at_least("i", a), abs(static(n))
    if n < 2:
        return x if n else at_least(x.kind, identity_like(x))
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@defines()
def expm(A: Any) -> Array:
    """Taylor's series of a scaled matrix, then squaring."""
    x, digits = at_least("f", A), active().digits
    spare = 4 if active().in_floats else 2 * ceil(sqrt(digits))
    squarings = spare + ceil(log2(1 + np.abs(floats_of(x)).sum(-1).max(initial=0)))
    small, result = x / whole_power(constant(2.0), squarings), at_least("f", identity_like(x))
    for k in range(ceil(3.4 * digits / spare) + 10, 0, -1):  # The last ten terms are for derivatives.
        result = identity_like(x) + small @ result / k
    for _ in range(squarings):
        result = result @ result
    return result


def _quarters(x: Array) -> list[Array]:
    halves = slice(x.shape[-1] // 2), slice(x.shape[-1] // 2, None)
    return [x[..., rows, columns] for rows in halves for columns in halves]


def _pivots(x: Array) -> Array:
    if x.shape[-1] <= 1:
        return _diagonal(x)
    a, b, c, d = _quarters(x)
    return _beside(_pivots(a), _pivots(d - c @ inv(a) @ b))


def _signed_pivots(x: Array) -> Array:
    """Numbers whose product is the determinant. The rows are first put in an order that avoids small pivots."""
    if not x.size:
        return _diagonal(x)
    from scipy.linalg import lu

    stack = floats_of(x).reshape(-1, *x.shape[-2:])
    exchange = np.reshape([lu(matrix, check_finite=False)[0].real.T for matrix in stack], x.shape)
    ordered = LIBRARY["take_along_axis"](x, exchange.argmax(-1)[..., None], -2)
    return _beside(_pivots(ordered), Leaf(np.linalg.det(exchange).round()[..., None]))


@defines()
def det(a: Any) -> Array:
    x = at_least("f", a)
    n = x.shape[-1]
    if not 0 < n <= _POLYNOMIAL_DETERMINANT:
        return prod_(_signed_pivots(x), -1)
    term = x  # Faddeev and LeVerrier's recurrence divides by no element, so it suits singular matrices too.
    for k in range(1, n):
        term = x @ (term - (trace(term, 0, -2, -1) / k)[..., None, None] * identity_like(x))
    return trace(term, 0, -2, -1) / (n if n % 2 else -n)


@defines()
def slogdet(a: Any) -> Slogdet:
    pivots = _signed_pivots(at_least("f", a))
    return Slogdet(prod_(sign(pivots), -1), total(log(abs_(pivots)), -1))


def _cholesky(x: Array) -> Array:
    if x.shape[-1] <= 1:
        return elementwise.sqrt(real(x))
    a, b, c, d = _quarters(x)
    top = _cholesky(a)
    left = c @ adjoint_of(inv(top))
    rows = _beside(top, constant(0.0, b.shape)), _beside(left, _cholesky(d - left @ adjoint_of(left)))
    return _beside(*rows, axis=-2)


@defines()
def cholesky(a: Any, upper: Any = False) -> Array:
    factor = _cholesky(_hermitian(a))
    return adjoint_of(factor) if static(upper) else factor


def _orthonormal(columns: Array) -> Array:
    """What Gram and Schmidt's process gives."""
    return columns @ adjoint_of(inv(_cholesky(adjoint_of(columns) @ columns)))


@defines()
def qr(a: Any, mode: Any = "reduced") -> Any:
    x = at_least("f", a)
    k = min(x.shape[-2:])
    q, r = np.linalg.qr(floats_of(x), "complete" if mode == "complete" else "reduced")
    pivots = np.diagonal(r, 0, -2, -1).real[..., None, :]
    dependent = abs(pivots) <= 1e-15 * abs(r[..., :k]).max(-2, keepdims=True, initial=0)
    columns = where(dependent, q[..., :k], x[..., :k] * np.sign(pivots)) * active().free_signs(pivots.shape)
    basis = _orthonormal(_beside(columns, Leaf(q[..., k:])))
    upper = LIBRARY["triu"](adjoint_of(basis) @ x)
    return upper if mode == "r" else Qr(basis, upper)


def _spectrum(x: Array, start: np.ndarray) -> Eigh:
    """Ascending eigenvalues and their vectors. First-order perturbation theory gives the derivatives."""
    diagonal = identity_like(x)

    def tangent_of_vectors(vectors: Array, change: Array) -> Array:
        gaps = values[..., None, :] - values[..., None]
        tiny = detach(total(abs_(values), -1))[..., None, None] * power(10, 6.0 - active().digits)
        weights = Select(diagonal, None, where(abs_(gaps) > tiny, 1 / gaps, np.nan))
        return vectors @ (weights * (adjoint_of(vectors) @ change @ vectors))

    vectors = Implicit(eigenvectors, tangent_of_vectors, 50, x, Leaf(start))
    rotated = Implicit(
        lambda _, matrix, basis: basis.conj().T @ matrix @ basis,
        lambda _, change: adjoint_of(vectors) @ change @ vectors,  # This holds on the diagonal, and only that is read.
        2,
        x,
        detach(vectors),
    )
    values = real(_diagonal(rotated))
    phases: Any = active().free_signs(start[..., :1, :].shape)
    if x.kind == "c":  # Each vector's first element stays real.
        first = start[..., :1, :].real
        phases = where(abs(first) > _NEGLIGIBLE, sign(conj(vectors[..., :1, :])) * np.sign(first), 1) * phases
    return Eigh(sort(values), vectors * phases)


@defines()
def eigh(a: Any, UPLO: Any = None) -> Eigh:
    x = _hermitian(a)
    return _spectrum(x, np.linalg.eigh(floats_of(x))[1])


define("eigvalsh", lambda a, UPLO=None: eigh(a).eigenvalues)


@defines()
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    x = at_least("f", a)
    u, s, vh = np.linalg.svd(floats_of(x), full_matrices=bool(static(full_matrices) and static(compute_uv)))
    wide, v = x.shape[-2] < x.shape[-1], vh.conj().swapaxes(-1, -2)
    x, long, short = (adjoint_of(x), v, u) if wide else (x, u, v)
    negated, right = _spectrum(-(adjoint_of(x) @ x), short)
    sizes = root_of_squares(where(negated < 0, -negated, 0))
    if not static(compute_uv):
        return sizes
    left, k = x @ right / sizes[..., None, :], s.shape[-1]
    vanished = s <= s[..., :1] * 1e-15
    if vanished.any() or long.shape[-1] > k:
        left = _orthonormal(_beside(where(vanished[..., None, :], long[..., :k], left), Leaf(long[..., k:])))
    return Svd(right, sizes, adjoint_of(left)) if wide else Svd(left, sizes, adjoint_of(right))


svdvals = define("svdvals", lambda x: svd(x, compute_uv=False))


def _rank(x: np.ndarray, cut: float | None) -> int:
    """By default it is full if it is so with the columns, or the rows, at one size. A line of mere rounding stays."""
    if not x.size:
        return 0
    rank = np.linalg.matrix_rank(x, rtol=max(*x.shape, 5) * active().eps if cut is None else cut)
    for axis in (0, 1):
        sizes = abs(x).max(axis, keepdims=True)
        x = x / sizes if x.shape[axis] == max(x.shape) and sizes.min() > active().eps * sizes.max() else x
    is_full = cut is None and np.linalg.matrix_rank(x, rtol=max(*x.shape, 5) * active().eps) == min(x.shape)
    return min(x.shape) if is_full else int(rank)


@defines()
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, rtol: Any = None) -> Array:
    """From a factorisation of full rank, whose factors are the matrix's own leading directions."""
    x = _hermitian(a) if static(hermitian) else at_least("f", a)
    if x.ndim > 2:
        stack = reshaped(x, (prod(x.shape[:-2]), *x.shape[-2:]))
        each = [pinv(stack[n], rcond, hermitian, rtol) for n in range(stack.shape[0])]
        return reshaped(array_of(each), transposed(x).shape)
    u, _, vh = np.linalg.svd(floats_of(x), full_matrices=False)
    rank = _rank(floats_of(x), static(rtol if rcond is None else rcond))
    columns, rows = x @ Leaf(vh[:rank].conj().T), Leaf(u[:, :rank].conj().T) @ x
    return adjoint_of(rows) @ inv(adjoint_of(columns) @ x @ adjoint_of(rows)) @ adjoint_of(columns)


@defines()
def lstsq(a: Any, b: Any, rcond: Any = None) -> Lstsq:
    a, b, cut = at_least("f", a), array_of(b), None if rcond is None or static(rcond) < 0 else static(rcond)
    right = b[:, None] if b.ndim == 1 else b
    x = pinv(a, cut) @ right
    residuals = total(squared_modulus(a @ x - right), -2)[..., : None if a.shape[-2] > a.shape[-1] else 0]
    matrices = floats_of(a).reshape(prod(a.shape[:-2]), *a.shape[-2:])
    ranks = np.reshape([_rank(matrix, cut) for matrix in matrices], a.shape[:-2])
    return Lstsq(x[..., 0] if b.ndim == 1 else x, residuals, Leaf(ranks), svdvals(a))


@defines()
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    x, order = at_least("f", x), static(ord)
    axes = axes_of(x, axis)
    if order in (None, "fro", "f") or (ord == 2 and len(axes) != 2):
        return root_of_squares(total(squared_modulus(x), axes, keepdims))
    if len(axes) != 2:
        return _vector_norm(abs_(x), ord, order, axes, keepdims)
    matrix = rearranged(x, np.moveaxis, axes, (-2, -1))
    sizes = svdvals(matrix) if order in (2, -2, "nuc") else total(abs_(matrix), -2 if order in (1, -1) else -1)
    reduction = total if order == "nuc" or not sizes.shape[-1] else largest if order > 0 else smallest
    return reshaped(reduction(sizes, -1), reduced_shape(x, axes, keepdims))


def _vector_norm(sizes: Array, ord: Any, order: float, axes: tuple[int, ...], keepdims: Any) -> Array:
    if abs(order) == np.inf and sizes.size:
        return (largest if order > 0 else smallest)(sizes, axes, keepdims)
    if order in (0, np.inf):
        return at_least("f", total(truth(sizes), axes, keepdims))
    powers = total(where(equal(sizes, 0), 0.0 if order > 0 else np.inf, power(sizes, ord)), axes, keepdims)
    return where(equal(powers, 0), 0.0, power(powers, 1 / array_of(ord)))
