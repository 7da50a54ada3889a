"""The Hermitian eigenvalue, singular value and QR decompositions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradcli.dtypes import real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_choice, as_flag, widened
from gradcli.functions.linalg import degeneracy
from gradcli.functions.linalg.degeneracy import (
    degenerate,
    guarded_reciprocal,
    inverse_gaps,
    largest,
    rounding,
    too_small,
)
from gradcli.functions.linalg.stacks import (
    OnMatrices,
    adjoint,
    as_column,
    as_matrices,
    as_row,
    below_diagonal,
    hermitian_part,
    last_two,
    main_diagonal,
    on_diagonal,
    taken_as_hermitian,
)
from gradcli.functions.linalg.systems import SOLVE_TRIANGULAR
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.functions.transcendental import cbrt
from gradcli.graph.node import Node
from gradcli.graph.primitive import Type, items
from gradcli.ops.arithmetic import absolute, conj, discard, equal, imag, keep, maximum, real, times_i, where
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import KinkKind, kinked_by_rule, met_kink, require, tangent_kink
from gradcli.ops.reductions import MAX, SUM, reduce_keeping
from gradcli.ops.shapes import broadcast, concatenate, embed_axis, filled, slice_axis

REPEATED_EIGENVALUES = degenerate("has repeated eigenvalues")
REPEATED_SINGULAR_VALUES = degenerate("has repeated singular values")
RANK_DEFICIENT = degenerate("is of deficient rank")


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


def _columns(x: Node, start: int | None, stop: int | None) -> Node:
    return slice_axis(x, x.ndim - 1, start, stop)


def _rows(x: Node, start: int | None, stop: int | None) -> Node:
    return slice_axis(x, x.ndim - 2, start, stop)


def _column_products(a: Node, b: Node) -> Node:
    return SUM(real(conj(a) * b), axes=(a.ndim - 2,))


def _phase_drift(vectors: Node, tangent: Node) -> Node:
    """How fast each complex column must turn back to keep its first element real, as LAPACK leaves it."""
    first = real(_rows(vectors, 0, 1))
    undecided = absolute(first) < cbrt(rounding(first))
    return times_i(discard(undecided, imag(_rows(tangent, 0, 1)) / where(undecided, 1, first)))


def _with_complement(basis: Node, tangent: Node) -> Node:
    """The tangent of a whole orthonormal basis, given that of its first columns. The rest turn only as they must."""
    count = tangent.shape[-1]
    if basis.shape[-1] == count:
        return tangent
    rest = -matmul(_columns(basis, 0, count), matmul(adjoint(tangent), _columns(basis, count, None)))
    if rest.shape[-1] > 1 or basis.is_complex:
        everywhere = filled(True, rest.shape, np.dtype(bool))
        rest = tangent_kink(rest, everywhere, degenerate("completes its basis in one of many ways"), degeneracy.used)
    return concatenate([tangent, rest], -1)


class Factorisation(OnMatrices):
    def of_empty(self, node: Node) -> Any:
        ndim = node.args[0].ndim
        return [
            np.zeros(shape) + (np.eye(shape[-2], shape[-1]) if len(shape) == ndim else 0)
            for shape, _ in node.parts or ()
        ]

    def jvp(self, node: Node, tangents: Any) -> list[Any]:
        parts = items(node)
        return self.tangents(tangents[0], *parts) if node.args[0].size else [None] * len(parts)

    tangents: Any
    """Gives the factors' tangents, from the matrix's tangent and the factors."""


class Eigh(Factorisation):
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""

    def infer(self, a: Node) -> list[Type]:
        return [(a.shape[:-1], real_dtype(a.dtype)), (a.shape, a.dtype)]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.eigh(*arrays)

    def textbook_jvp(self, node: Node, tangents: Any) -> list[Node]:
        values, vectors = items(node)
        gaps, moved = as_row(values) - as_column(values), matmul(tangents[0], vectors)
        turn = discard(on_diagonal(gaps), matmul(adjoint(vectors), moved) / gaps)
        d_vectors = self.jvp(node, tangents)[1] if vectors.is_complex else matmul(vectors, turn)
        return [_column_products(vectors, moved), d_vectors]

    def tangents(self, change: Node, values: Node, vectors: Node) -> list[Node]:
        moved = matmul(change, vectors)
        d_vectors = matmul(vectors, inverse_gaps(values, REPEATED_EIGENVALUES) * matmul(adjoint(vectors), moved))
        if vectors.is_complex:
            d_vectors = d_vectors - vectors * _phase_drift(vectors, d_vectors)
        return [degeneracy.shared_tangent(_column_products(vectors, moved), values, REPEATED_EIGENVALUES), d_vectors]


class Svd(Factorisation):
    """u, the descending singular values, and vh; both bases are square if `full`."""

    def infer(self, a: Node, full: bool) -> list[Type]:
        *stack, m, n = a.shape
        k = min(m, n)
        u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
        return [((*stack, *u), a.dtype), ((*stack, k), real_dtype(a.dtype)), ((*stack, *vh), a.dtype)]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.svd(arrays[0], params["full"])

    def textbook_jvp(self, node: Node, tangents: Any) -> list[Node]:
        (u, s, vh), (du, _, dvh) = items(node), self.jvp(node, tangents)
        left, right = (_columns(basis, 0, s.shape[-1]) for basis in (u, adjoint(vh)))
        return [du, _column_products(left, matmul(tangents[0], right)), dvh]

    def tangents(self, change: Node, left: Node, s: Node, right: Node) -> list[Node]:
        if change.shape[-2] < change.shape[-1]:
            dv, ds, duh = self.tangents(adjoint(change), adjoint(right), s, adjoint(left))
            return [adjoint(duh), ds, adjoint(dv)]
        u, v, top = _columns(left, 0, s.shape[-1]), adjoint(right), largest(s)
        moved = matmul(change, v)
        inner = matmul(adjoint(u), moved)
        # Split so that what turns u against v, all that a polar factor feels, is sound at repeated values too.
        together = hermitian_part(inner) * inverse_gaps(s, REPEATED_SINGULAR_VALUES)
        sums = as_row(s) + as_column(s)
        idle = on_diagonal(sums) & (not u.is_complex)
        weights = guarded_reciprocal(sums, equal(sums, 0) | idle, too_small(sums, as_row(top)) & ~idle, RANK_DEFICIENT)
        apart = 0.5 * (inner - adjoint(inner)) * weights
        du, dv = matmul(u, together + apart), matmul(v, together - apart)
        if u.shape[-2] > u.shape[-1]:
            inverses = guarded_reciprocal(s, equal(s, 0), too_small(s, top), RANK_DEFICIENT)
            du = du + (moved - matmul(u, inner)) * as_row(inverses)
        if u.is_complex:
            drift = _phase_drift(v, dv)
            du, dv = du - u * drift, dv - v * drift
        ds = degeneracy.shared_tangent(_column_products(u, moved) * cast(s > 0, s.dtype), s, REPEATED_SINGULAR_VALUES)
        ds = tangent_kink(ds, s <= rounding(s) / 4 * top, KinkKind("has a singular value of 0"), degeneracy.weighted)
        return [_with_complement(left, du), ds, adjoint(dv)]


class Qr(Factorisation):
    """q and r; q is square if `full`."""

    def infer(self, a: Node, full: bool) -> list[Type]:
        *stack, m, n = a.shape
        k = m if full else min(m, n)
        return [((*stack, m, k), a.dtype), ((*stack, k, n), a.dtype)]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.qr(arrays[0], "complete" if params["full"] else "reduced")

    def tangents(self, change: Node, basis: Node, triangle: Node) -> list[Node]:
        m, k = change.shape[-2], min(change.shape[-2:])
        q, r = _columns(basis, 0, k), _rows(triangle, 0, k)
        square = _columns(r, 0, k)
        pivots, heights = main_diagonal(square), MAX(absolute(square), axes=(r.ndim - 2,))
        # Without a pivot a column of q is arbitrary, unless it is the last of a real square basis.
        lost = absolute(pivots) <= rounding(r) * heights
        square = where(on_diagonal(square) & as_row(lost), 1, square)
        moved = adjoint(SOLVE_TRIANGULAR(adjoint(square), adjoint(_columns(change, 0, k)), lower=True))
        doubtful = broadcast(as_row(too_small(pivots, heights)), moved.shape)
        moved = moved * met_kink(filled(1, moved.shape, moved.dtype), doubtful, RANK_DEFICIENT)
        inner = matmul(adjoint(q), moved)
        lower = keep(below_diagonal(inner), inner)
        turn = lower - adjoint(lower)
        if q.is_complex:
            turn = turn + keep(on_diagonal(inner), times_i(imag(inner)))
        dq = matmul(q, turn) if m == k else matmul(q, turn - inner) + moved
        dr = discard(below_diagonal(r), matmul(adjoint(q), change) - matmul(turn, r))
        return [_with_complement(basis, dq), embed_axis(dr, r.ndim - 2, range(k), triangle.shape[-2])]


EIGH, SVD, QR = Eigh("eigh"), Svd("svd"), Qr("qr")


@function("linear algebra", "w, V = eigh(S); (w, V*V[0])", "V = eigh(A*z[:3]).eigenvectors; V*conj(V[0])")
@widened
def eigh(a: Any, UPLO: Any = None) -> EighResult:
    """(eigenvalues, eigenvectors) of the Hermitian part of a: ascending, with the vectors as columns. With UPLO, a
    must be Hermitian, so that either triangle gives the same."""
    x = as_matrices(a, "eigh")
    if as_choice(UPLO, "UPLO", (None, "L", "U")) and x.size:
        slack = maximum(rounding(x), 1e-12) * reduce_keeping(MAX, absolute(x), last_two(x))
        message = "UPLO is supported only for a Hermitian matrix: both triangles are read"
        x = require(x, ~(absolute(x - adjoint(x)) > slack), UsageError, message, "mirror one: tril(A) + tril(A, -1).mT")
    return EighResult(*items(EIGH(taken_as_hermitian(x, "eigh or eigvalsh"))))


@function("linear algebra", "eigvalsh(S)", "eigvalsh(T[:, :, :3])")
def eigvalsh(a: Any, UPLO: Any = None) -> Node:
    """The ascending eigenvalues of the Hermitian part of a."""
    as_matrices(a, "eigvalsh")
    return eigh(a, UPLO).eigenvalues


@function(
    "linear algebra",
    "U, s, Vh = svd(A); (U*U[0], s, U@Vh)",
    "U, s, Vh = svd(T, full_matrices=False); U@Vh",
    "svd(R).Vh**2",
    "svd(R.T, compute_uv=False)",
)
@widened
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    """(U, S, Vh) with a = (U*S)@Vh, S descending. U and Vh are square unless full_matrices is False."""
    x, vectors = as_matrices(a, "svd", square=False), as_flag(compute_uv, "compute_uv")
    full = as_flag(full_matrices, "full_matrices") and vectors and x.shape[-1] != x.shape[-2]
    u, s, vh = items(SVD(x, full=full))
    return SVDResult(u, kinked_by_rule(s), vh) if vectors else kinked_by_rule(s)


@function("linear algebra", "svdvals(A)", "svdvals(T)")
def svdvals(x: Any) -> Node:
    """The singular values, descending."""
    return svd(x, compute_uv=False)


@function("linear algebra", "qr(A)", "qr(T)", "qr(R.T)", "qr(R.T, 'complete')", "qr(R, mode='r')")
@widened
def qr(a: Any, mode: Any = "reduced") -> Any:
    """(Q, R) with a = Q@R, Q orthonormal and R upper triangular. mode is 'reduced', 'complete' or 'r'."""
    x, mode = as_matrices(a, "qr", square=False), as_choice(mode, "mode", ("reduced", "complete", "r"))
    result = QRResult(*items(QR(x, full=mode == "complete" and x.shape[-2] > x.shape[-1])))
    return result.R if mode == "r" else result
