"""What follows from Schur's form, on mpmath numbers: eigenvalues, Sylvester's equation, roots and logarithms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from mpmath import mp

from gradcli.errors import ComputeError
from gradcli.functions.linalg.eigenvalues import ascending
from gradcli.functions.linalg.sqrtm_logm import not_real
from gradcli.functions.linalg.sylvester import NO_UNIQUE_SOLUTION
from gradcli.precise.ieee import each

_NOISE = 2.0**66  # This many eps, at the raised precision of a factorisation, are only rounding.


def _is_real(*arrays: np.ndarray) -> bool:
    return not any(isinstance(x, mp.mpc) for a in arrays for x in a.flat)


def from_matrix(matrix: Any) -> np.ndarray:
    return np.array(matrix.tolist(), object)


def adjoint(a: np.ndarray) -> np.ndarray:
    return each(mp.conj, a.T)


def scaled_floats(a: np.ndarray) -> np.ndarray:
    """`a` over its largest magnitude, which floats can hold."""
    scaled = (a / (abs(a).max() or 1)).astype(complex)
    return scaled.real if _is_real(a) else scaled


def _schur(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(u, t, uh), where t is upper triangular and a = u@t@uh. Eigenvalues that are real but for noise are made so."""
    try:
        u, t = map(from_matrix, mp.schur(mp.matrix(a.tolist())))
    except RuntimeError:
        raise ComputeError("the eigenvalues could not be found in arbitrary precision") from None
    noise = abs(a).max() * mp.eps * 1000
    np.fill_diagonal(t, [mp.chop(x, noise) if noise else x for x in t.diagonal()])
    return u, t, adjoint(u)


def eig(a: np.ndarray) -> list[Any]:
    u, t, _ = _schur(a)
    values, noise = t.diagonal().copy(), abs(t.diagonal()).max() * mp.eps * _NOISE
    vectors = each(mp.mpf, np.eye(len(a)))
    for j in range(len(a)):
        for i in reversed(range(j)):
            above, gap = t[i, i + 1 : j + 1] @ vectors[i + 1 : j + 1, j], values[j] - values[i]
            vectors[i, j] = above / (gap or mp.eps) if abs(above) > noise or abs(gap) > noise else mp.zero
    if _is_real(a):  # A pair is made exactly conjugate, so that its real parts tie.
        for upper in values[each(mp.im, values) > 0]:
            values[abs(values - mp.conj(upper)).argmin()] = mp.conj(upper)
    order = ascending(each(mp.re, values), each(mp.im, values), noise)
    values, vectors = values[order], (u @ vectors)[:, order]

    # LAPACK's vectors tell which element is real, and its sign.
    scale = abs(a).max() or 1
    rough_values, rough = np.linalg.eig(scaled_floats(a))
    for j, value in enumerate(values):
        guide = rough[:, abs(rough_values - complex(value / scale)).argmin()]
        pivot = abs(guide.real).argmax()
        turn = mp.conj(mp.sign(vectors[pivot, j])) * np.sign(guide[pivot].real).item() or 1
        vectors[:, j] = vectors[:, j] * (turn / mp.norm(list(vectors[:, j])))
    return [values, vectors]


def sylvester(a: np.ndarray, b: np.ndarray, q: np.ndarray, strict: bool) -> Any:
    if not (q.size and all(map(mp.isfinite, b.flat))):
        return mp.nan
    (u, r, uh), (v, s, vh) = _schur(a), _schur(b)
    y, noise = uh @ q @ v, (abs(a).max() + abs(b).max()) * mp.eps * _NOISE
    for j in range(len(b)):
        for i in reversed(range(len(a))):
            if abs(pivot := r[i, i] + s[j, j]) <= noise:
                if strict:
                    raise ComputeError(f"the equation {NO_UNIQUE_SOLUTION}")
                return mp.nan
            y[i, j] = (y[i, j] - mp.fdot(r[i, i + 1 :], y[i + 1 :, j]) - mp.fdot(y[i, :j], s[:j, j])) / pivot
    x = u @ y @ vh
    return each(mp.re, x) if _is_real(a, b, q) else x


def _triangle_root(t: np.ndarray) -> np.ndarray:
    root = np.full(t.shape, mp.zero, object)
    for j in range(len(t)):
        root[j, j] = mp.sqrt(t[j, j])
        for i in reversed(range(j)):
            rest, pivot = t[i, j] - mp.fdot(root[i, i + 1 : j], root[i + 1 : j, j]), root[i, i] + root[j, j]
            if not pivot and abs(rest) > abs(t).max() * mp.eps * _NOISE:
                raise ComputeError("the matrix is singular, and has no sqrtm")
            root[i, j] = rest / pivot if pivot else mp.zero
    return root


def _triangle_logarithm(t: np.ndarray) -> np.ndarray:
    """Square roots bring it near the identity, where the series is short."""
    if not all(t.diagonal()):
        raise ComputeError("the matrix is singular, and has no logm")
    identity, roots, bits = each(mp.mpf, np.eye(len(t))), 0, int(mp.sqrt(mp.prec))
    with mp.extraprec(2 * bits):
        while abs(t - identity).sum(1).max() > mp.ldexp(1, -bits):
            t, roots = _triangle_root(t), roots + 1
        total = 0 * identity
        for k in range(mp.prec // bits + 1, 0, -1):
            total = (t - identity) @ (identity / k - total)
    return total * 2**roots


def _principal(name: str, of_triangle: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    def compute(a: np.ndarray) -> np.ndarray:
        u, t, uh = _schur(a)
        if _is_real(a) and any(not mp.im(x) and mp.re(x) < 0 for x in t.diagonal()):
            raise not_real(name)
        result = u @ of_triangle(t) @ uh
        return each(mp.re, result) if _is_real(a) else result

    return compute


sqrtm, logm = _principal("sqrtm", _triangle_root), _principal("logm", _triangle_logarithm)
