"""The operations that CuPy does. Each routine takes the node and its arguments' arrays.

Where CuPy's answer might differ from the host's by more than rounding, a routine raises `NeedsHost`, and the host
computes that node, with its own errors and warnings. cuSOLVER notices a singular matrix only by an exact zero pivot,
and picks its own basis where one is not unique. So the host gets every matrix that is nearly singular, indefinite,
degenerate or not finite.
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial
from typing import Any, NamedTuple

import numpy as np

from gradcli.backends.cuda.device import cupy
from gradcli.backends.fusion.access import PIECED, VIEWS
from gradcli.dtypes import eps
from gradcli.functions import special
from gradcli.functions.linalg.decompositions import EIGH, QR, SVD
from gradcli.functions.linalg.determinants import COFACTORS, DET, SLOGDET
from gradcli.functions.linalg.systems import CHOLESKY, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.ranking import ARGSORT
from gradcli.functions.running import CUMPROD
from gradcli.functions.signal import FFT
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, Primitive
from gradcli.ops.contraction import CONTRACT, LIVE_CONTRACT, matmul_kernel
from gradcli.ops.markers import REQUIRE
from gradcli.ops.reductions import CUMSUM

_SAFE_PRODUCT = 1e150
_MARGIN = 1e-10  # Relative pivots, gaps and inverse condition numbers must exceed it. The host's limits are near 1e-14.
_FEWEST_TO_FACTOR = 4096  # Fewer elements are not worth cuSOLVER's launches, and the host gives them LAPACK's signs.

# Their NumPy kernels only move data, by calls that NumPy hands on to CuPy.
PORTABLE = VIEWS | PIECED | {ITEM, REQUIRE}


class Routine(NamedTuple):
    run: Callable[..., Any]
    kinds: str = "fc"  # It serves a first argument of these kinds of dtype.
    may_overflow: bool = False  # Its result must be inspected, since CuPy raises no flags.
    copies: bool = False  # It makes working copies of its arguments.


class NeedsHost(Exception):
    pass


def insist(holds: Any) -> None:
    """Leave the node to the host unless this holds everywhere. It waits for the device. NaN must fail each test."""
    if not holds.all():
        raise NeedsHost


def _contract(node: Node, a: Any, b: Any, *masks: Any) -> Any:
    if masks:  # Masks matter only beside a NaN or an infinity.
        insist(cupy().isfinite(a).all() & cupy().isfinite(b).all())
    return matmul_kernel(a.shape, b.shape, node.params["labels"])(a, b)


def _cumsum(node: Node, x: Any) -> Any:
    if not node.is_inexact:
        insist(abs(x.astype(np.float64)).sum() < 2.0 ** (8 * x.itemsize - 2))
    return cupy().cumsum(x, node.params["axis"], node.dtype)


def _cumprod(node: Node, x: Any) -> Any:
    """A parallel scan forms ratios of the running products, which must stay in range."""
    products = cupy().cumprod(x, node.params["axis"])
    sizes = abs(products)
    insist((sizes > 1 / _SAFE_PRODUCT) & (sizes < _SAFE_PRODUCT))
    return products


def _fft(node: Node, x: Any) -> Any:
    if node.params["inverse"]:
        return cupy().fft.ifft(x, axis=node.params["axis"], norm="forward")
    return cupy().fft.fft(x, axis=node.params["axis"])


def _digamma(node: Node, x: Any) -> Any:
    from cupyx.scipy.special import digamma

    return digamma(x)


def _polygamma(node: Node, x: Any) -> Any:
    from cupyx.scipy.special import zeta

    n = node.params["n"]
    insist((x > 0) & (x < 1e8 if n < 30 else x < 10))  # Beyond this, zeta takes a shortcut or underflows.
    return zeta(n + 1.0, x) * float((-1) ** (n + 1) * factorial(n))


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
    if full:  # The vectors that complete a basis are not unique.
        raise NeedsHost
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


def _on_matrices(compute: Callable[..., Any], fewest: int = 0) -> Routine:
    """`compute` takes finite arrays and the node's parameters. Arrays of under `fewest` elements go to the host."""

    def run(node: Node, a: Any, *others: Any) -> Any:
        from cupyx import errstate

        if a.size < fewest:
            raise NeedsHost
        insist(cupy().isfinite(a))
        try:
            with errstate(linalg="raise"):  # Otherwise a failure leaves garbage.
                result = compute(a, *others, **node.params)
        except np.linalg.LinAlgError:
            raise NeedsHost from None
        for part in [result] if node.parts is None else result:
            insist(cupy().isfinite(part))
        return result

    return Routine(run, copies=True)


ROUTINES: dict[Primitive, Routine] = {
    CONTRACT: Routine(_contract, may_overflow=True),  # CuPy multiplies stacks of integers as floats.
    LIVE_CONTRACT: Routine(_contract, may_overflow=True),
    CUMSUM: Routine(_cumsum, "iufc", may_overflow=True),
    CUMPROD: Routine(_cumprod),
    ARGSORT: Routine(lambda node, x: cupy().argsort(x, node.params["axis"]), "biuf", copies=True),
    FFT: Routine(_fft, "c", may_overflow=True, copies=True),
    special.digamma: Routine(_digamma, "f", may_overflow=True),
    special.POLYGAMMA: Routine(_polygamma, "f", may_overflow=True),
    EIGH: _on_matrices(_eigh, _FEWEST_TO_FACTOR),
    SVD: _on_matrices(_svd, _FEWEST_TO_FACTOR),
    QR: _on_matrices(_qr, _FEWEST_TO_FACTOR),
    SOLVE: _on_matrices(lambda a, b, strict: _solved(a, b, max(_MARGIN, 200 * eps(a.dtype)))),
    SOLVE_TRIANGULAR: _on_matrices(_solve_triangular),
    CHOLESKY: _on_matrices(_cholesky),
    SLOGDET: _on_matrices(_slogdet),
    DET: _on_matrices(_det),
    COFACTORS: _on_matrices(_cofactors),
}
