"""Linear algebra by cuSOLVER, in double precision, for matrices that are far from any trouble.

It reports a singular matrix only by an exact zero pivot, and picks its own basis where one is not unique. So whatever
is nearly singular, indefinite, degenerate or not finite is `Doubtful`, and goes to the host's stricter kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradcli.backends.cuda.device import cupy
from gradcli.backends.cuda.library import Doubtful, insist
from gradcli.graph.node import Node

_MARGIN = 1e-10  # of relative pivots and gaps, and inverse condition numbers; the host's limits are near 1e-14
_FEWEST_TO_FACTOR = 4096  # elements. Fewer are not worth cuSOLVER's launches, and the host gives them LAPACK's signs


def _diagonal(a: Any) -> Any:
    return a.diagonal(0, -2, -1)


def _solved(a: Any, b: Any, margin: float = _MARGIN) -> Any:
    """Two more right-hand sides show whether the matrix, with its rows and columns scaled, is well conditioned."""
    xp, sizes = cupy(), abs(a)
    rows = sizes.max(-1, keepdims=True)
    probes = xp.sin(xp.arange(1.0, 2 * a.shape[-1] + 1) ** 2).reshape(-1, 2)
    x = xp.linalg.solve(a, xp.concatenate([b, (rows * probes).astype(b.dtype)], -1))
    insist(abs((sizes / rows).max(-2)[..., None] * x[..., -2:]) < 1 / margin)
    return x[..., :-2]


def _solve_triangular(a: Any, b: Any, lower: bool) -> Any:
    from cupyx.scipy.linalg import solve_triangular

    if a.ndim > 2:  # CuPy 13's takes no stacks
        return _solved(a, b)
    insist(_diagonal(a) != 0)
    return solve_triangular(a, b, lower=lower)


def _cholesky(a: Any) -> Any:
    factor = cupy().linalg.cholesky(a)
    insist(abs(_diagonal(factor)) ** 2 > _MARGIN * abs(_diagonal(a)))
    return factor


def _slogdet(a: Any) -> Any:
    _solved(a, a[..., :1])
    return cupy().linalg.slogdet(a)


def _det(a: Any) -> Any:
    sign, logarithm = _slogdet(a)
    return sign * cupy().exp(logarithm)


def _cofactors(a: Any) -> Any:
    xp = cupy()
    inverse = _solved(a, xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape))
    sign, logarithm = xp.linalg.slogdet(a)
    insist(abs(logarithm) < 600)
    return (sign * xp.exp(logarithm))[..., None, None] * inverse.swapaxes(-1, -2)


def _insist_distinct(values: Any) -> None:
    if values.shape[-1] > 1:
        insist(abs(values[..., 1:] - values[..., :-1]) > _MARGIN * abs(values).max(-1, keepdims=True))


def _phases(first: Any) -> Any:
    """What makes these first elements of vectors real, as LAPACK does and the derivative rules assume, and positive."""
    return cupy().where(first == 0, 1, first.conj() / abs(first))


def _eigh(a: Any) -> Any:
    values, vectors = cupy().linalg.eigh(a)
    _insist_distinct(values)
    return values, vectors * _phases(vectors[..., :1, :])


def _svd(a: Any, full: bool) -> Any:
    if full:  # the rest of a basis is not unique
        raise Doubtful
    u, s, vh = cupy().linalg.svd(a, full_matrices=False)
    _insist_distinct(s)
    insist(s[..., -1] > _MARGIN * s[..., 0])
    turn = _phases(u[..., 0, :] if a.shape[-2] < a.shape[-1] else vh[..., 0].conj())
    return u * turn[..., None, :], s, vh * turn.conj()[..., None]


def _qr(a: Any, full: bool) -> Any:
    """cuSOLVER reflects as LAPACK does."""
    q, r = cupy().linalg.qr(a, "complete" if full else "reduced")
    pivots = abs(_diagonal(r))
    insist(pivots > _MARGIN * abs(r).max(-2)[..., : pivots.shape[-1]])
    return q, r


_FACTORISATIONS: dict[str, Callable[..., Any]] = {"eigh": _eigh, "svd": _svd, "qr": _qr}
MATRICES: dict[str, Callable[..., Any]] = {
    **_FACTORISATIONS,
    "solve": lambda a, b, strict, eps: _solved(a, b, max(_MARGIN, 200 * eps)),
    "solve_triangular": _solve_triangular,
    "cholesky": _cholesky,
    "slogdet": _slogdet,
    "det": _det,
    "cofactors": _cofactors,
}


def on_matrices(node: Node, a: Any, *others: Any) -> Any:
    from cupyx import errstate

    if node.op.name in _FACTORISATIONS and a.size < _FEWEST_TO_FACTOR:
        raise Doubtful
    insist(cupy().isfinite(a))
    precision = {"eps": float(np.finfo(node.dtype).eps)} if node.op.name == "solve" else {}
    try:
        with errstate(linalg="raise"):  # otherwise a failure leaves garbage
            result = MATRICES[node.op.name](a, *others, **node.params, **precision)
    except np.linalg.LinAlgError:
        raise Doubtful from None
    for part in [result] if node.parts is None else result:
        insist(cupy().isfinite(part))
    return result
