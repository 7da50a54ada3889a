"""Linear algebra and the Fourier transform on mpmath numbers. Factors take the signs that LAPACK gives them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpmath import mp

from gradcli.errors import ComputeError
from gradcli.functions.linalg.decompositions import EIGH, QR, SVD
from gradcli.functions.linalg.determinants import COFACTORS, DET, SLOGDET
from gradcli.functions.linalg.eigenvalues import EIG
from gradcli.functions.linalg.expm import EXPM
from gradcli.functions.linalg.least_squares import BALANCE
from gradcli.functions.linalg.sqrtm_logm import LOGM, SQRTM
from gradcli.functions.linalg.sylvester import SYLVESTER
from gradcli.functions.linalg.systems import CHOLESKY, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.signal import FFT
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Primitive
from gradcli.precise import spectra
from gradcli.precise.ieee import each, number
from gradcli.precise.spectra import adjoint, from_matrix, scaled_floats

_BY_KIND = (EIG, SQRTM, LOGM)  # These treat a real matrix otherwise than a complex one with the same elements.
_SPARE_BITS = 60  # These keep a factorisation's own noise below the working precision.


def _eliminated(a: np.ndarray, b: np.ndarray) -> tuple[Any, np.ndarray | None]:
    """The determinant of `a`, and the solution of a@x = b (None if `a` is singular)."""
    rows, sizes, determinant = np.hstack([a, b]), abs(a), mp.one
    for k in range(len(a)):
        # An entry that is only the noise of the terms that made it is 0.
        heights = [
            abs(x) if abs(x) > size * mp.eps * 2**_SPARE_BITS else 0 for x, size in zip(rows[k:, k], sizes[k:, k])
        ]
        pivot = k + heights.index(max(heights))
        if not heights[pivot - k]:
            return mp.zero, None
        rows[[k, pivot]], sizes[[k, pivot]] = rows[[pivot, k]], sizes[[pivot, k]]
        determinant *= rows[k, k] if pivot == k else -rows[k, k]
        rows[k] = rows[k] / rows[k, k]
        for other in range(len(a)):
            if other != k and rows[other, k]:
                sizes[other] += abs(rows[k, : len(a)] * rows[other, k])
                rows[other] = rows[other] - rows[k] * rows[other, k]
    return determinant, rows[:, len(a) :]


def _solve(a: np.ndarray, b: np.ndarray, strict: bool = True, lower: bool = False) -> Any:
    solution = _eliminated(a, b)[1]
    if solution is None and strict:
        raise ComputeError("the matrix is singular")
    return mp.nan if solution is None else solution


def _det(a: np.ndarray) -> Any:
    return _eliminated(a, a[:, :0])[0]


def _slogdet(a: np.ndarray) -> list[Any]:
    determinant = _det(a)
    return [mp.sign(determinant), mp.log(abs(determinant))]


def _cofactors(a: np.ndarray) -> np.ndarray:
    def cofactor(i: int, j: int) -> Any:
        return (-1) ** (i + j) * _det(np.delete(np.delete(a, i, 0), j, 1))

    return each(cofactor, *np.indices(a.shape))


def _cholesky(a: np.ndarray) -> np.ndarray:
    factor = np.full(a.shape, mp.zero, object)
    for j in range(len(a)):
        column = a[j:, j] - factor[j:, :j] @ each(mp.conj, factor[j, :j])
        if mp.re(column[0]) <= abs(a[j, j]) * mp.eps * 2**_SPARE_BITS:
            raise ComputeError("the matrix is not positive definite: it is singular or indefinite")
        factor[j:, j] = column / mp.sqrt(mp.re(column[0]))
    return factor


def _phases(vectors: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """For each column, the unit factor that makes its first element real and points it the way of `rough`'s."""
    phases = each(lambda first: mp.conj(mp.sign(first)) if abs(first) > mp.sqrt(mp.eps) else mp.one, vectors[0])
    overlaps = (vectors * phases * rough.conj().astype(object)).sum(0)
    return phases * each(lambda overlap: -1 if mp.re(overlap) < 0 else 1, overlaps)


def _eigh(a: np.ndarray) -> list[Any]:
    values, vectors = map(from_matrix, mp.eigh(mp.matrix(a.tolist())))
    return [values[:, 0], vectors * _phases(vectors, np.linalg.eigh(scaled_floats(a))[1])]


def _completed(basis: np.ndarray, rough: np.ndarray) -> np.ndarray:
    """Orthonormal columns, extended by what is orthogonal to them in the rest of `rough`."""
    q, r = _qr(np.hstack([basis, each(number, rough[:, basis.shape[1] :])]), full=True)
    return np.hstack([basis, (q * each(lambda x: mp.sign(x) or 1, r.diagonal()))[:, basis.shape[1] :]])


def _svd(a: np.ndarray, full: bool) -> list[Any]:
    u, s, vh = map(from_matrix, mp.svd(mp.matrix(a.tolist())))
    rough_u, _, rough_vh = np.linalg.svd(scaled_floats(a))
    v, rough_v = adjoint(vh), rough_vh.conj().T
    turns = _phases(v, rough_v) if a.shape[0] >= a.shape[1] else _phases(u, rough_u)
    u, v = u * turns, v * turns
    if full:
        u, v = _completed(u, rough_u), _completed(v, rough_v)
    return [u, s[:, 0], adjoint(v)]


def _qr(a: np.ndarray, full: bool) -> list[Any]:
    """By Householder's reflections."""
    q, r = each(number, np.eye(len(a))), a.copy()
    for k in range(min(a.shape)):
        head, column = r[k, k], r[k:, k : k + 1]
        if not any(column[1:, 0]) and not mp.im(head):
            continue
        pivot = mp.norm(list(column.flat)) * (1 if mp.re(head) < 0 else -1)
        mirror = column / (head - pivot)
        mirror[0] = mp.one
        strength = (pivot - head) / pivot
        r[k:] = r[k:] - mirror @ (adjoint(mirror) @ r[k:]) * mp.conj(strength)
        q[:, k:] = q[:, k:] - (q[:, k:] @ mirror) @ adjoint(mirror) * strength
        r[k:, k] = [pivot, *[mp.zero] * (len(a) - k - 1)]
    return [q, r] if full else [q[:, : min(a.shape)], r[: min(a.shape)]]


def _expm(a: np.ndarray) -> np.ndarray:
    return from_matrix(mp.expm(mp.matrix(a.tolist())))


def _over_stack(compute: Callable[..., Any], node: Node) -> Kernel:
    shapes = [shape for shape, _ in node.parts or [(node.shape, node.dtype)]]

    def run(*arrays: Any) -> Any:
        if not arrays[0].size:
            empty = host_kernel(node)(*[np.zeros(arg.shape, arg.dtype) for arg in node.args])
            return [each(number, part) for part in empty] if node.parts else each(number, empty)
        results = [np.full(shape, mp.nan, object) for shape in shapes]
        for place in np.ndindex(arrays[0].shape[:-2]):
            lift = (lambda x: mp.mpc(number(x))) if node.args[0].is_complex and node.op in _BY_KIND else number
            matrices = [each(lift, array[place]) for array in arrays]
            if all(map(mp.isfinite, matrices[0].flat)):
                with mp.extraprec(_SPARE_BITS):
                    computed = compute(*matrices, **node.params)
                for result, part in zip(results, computed if node.parts else [computed]):
                    result[place] = part
        results = [each(lambda x: +x, result) for result in results]
        return results if node.parts else results[0]

    return run


def _fourier(node: Node) -> Kernel:
    axis, turn = node.params["axis"], 2 if node.params["inverse"] else -2
    size = node.shape[axis]

    def run(x: np.ndarray) -> np.ndarray:
        roots = each(lambda k: mp.expjpi(mp.mpf(turn * k) / size), np.arange(size))
        return np.moveaxis(np.moveaxis(x, axis, -1) @ roots[np.outer(range(size), range(size)) % size], -1, axis)

    return run


_ON_EACH_MATRIX: dict[Primitive, Callable[..., Any]] = {
    SOLVE: _solve,
    SOLVE_TRIANGULAR: _solve,
    DET: _det,
    SLOGDET: _slogdet,
    COFACTORS: _cofactors,
    CHOLESKY: _cholesky,
    EIGH: _eigh,
    SVD: _svd,
    QR: _qr,
    EXPM: _expm,
    EIG: spectra.eig,
    SYLVESTER: spectra.sylvester,
    SQRTM: spectra.sqrtm,
    LOGM: spectra.logm,
    BALANCE: lambda a: [mp.one, mp.one],
}
MATRIX_KERNELS: dict[Primitive, Callable[[Node], Kernel]] = {
    FFT: _fourier,
    **{op: partial(_over_stack, compute) for op, compute in _ON_EACH_MATRIX.items()},
}


def matrix_work(node: Node) -> int:
    """About how many products one of these kernels takes. It is 0 for any other operation."""
    if node.op not in MATRIX_KERNELS:
        return 0
    return node.args[0].size * (node.shape[node.params["axis"]] if node.op is FFT else 10 * node.args[0].shape[-1])
