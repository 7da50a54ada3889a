"""Determinants, with derivatives of every order at singular matrices too."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradcli.functions.arguments import widened
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.functions.spectra import SVD
from gradcli.functions.stacks import OnMatrices, as_matrices, as_row, last_two, on_diagonal, per_matrix, transposed
from gradcli.functions.systems import INVERSE, solve_or_nan
from gradcli.functions.transcendental import exp
from gradcli.graph.node import Node
from gradcli.graph.primitive import Type, items
from gradcli.ops.arithmetic import absolute, imag, isinf, nonzero_or_one, real, times_i, where
from gradcli.ops.constants import COMPLEX, PI, iota
from gradcli.ops.elementwise import cast, real_dtype
from gradcli.ops.markers import held
from gradcli.ops.reductions import MAX, MIN, SUM, flip, reduce_keeping
from gradcli.ops.shapes import concatenate, reshape, slice_axis

_MOST_SHIFTED = 15  # how many singular values may vanish, for derivatives past the first


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class Determinant(OnMatrices):
    def infer(self, a: Node) -> Type:
        return a.shape[:-2], a.dtype

    def of_empty(self, node: Node) -> Any:
        return np.ones(node.shape)

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.det(*arrays)

    def jvp(self, node: Node, tangents: Any) -> Node:
        (a,) = node.args
        return SUM(COFACTORS(a) * tangents[0], axes=last_two(a))


class LogDeterminant(OnMatrices):
    """The determinant's sign, and the logarithm of its size."""

    def infer(self, a: Node) -> list[Type]:
        return [(a.shape[:-2], a.dtype), (a.shape[:-2], real_dtype(a.dtype))]

    def of_empty(self, node: Node) -> Any:
        return [np.ones(node.args[0].shape[:-2]), np.zeros(node.args[0].shape[:-2])]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.slogdet(*arrays)

    def jvp(self, node: Node, tangents: Any) -> list[Node | None]:
        (a,) = node.args
        change = SUM(transposed(INVERSE(a, strict=False)) * tangents[0], axes=last_two(a))
        return [times_i(items(node)[0] * imag(change)) if a.is_complex else None, real(change)]


def _cofactors_by_svd(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return (np.linalg.det(u) * np.linalg.det(vh))[..., None, None] * ((u * others[..., None, :]) @ vh).conj()


def _turned(x: Node, down: int, across: int) -> Node:
    """x[i + down, j + across], cyclically."""
    for axis, cut in zip(last_two(x), (down, across)):
        x = concatenate([slice_axis(x, axis, cut, None), slice_axis(x, axis, 0, cut)], axis)
    return x


def _crossed(a: Node, b: Node) -> Node:
    """The bilinear form of 3 by 3 matrices that gives the cofactors when both are the same."""
    return _turned(a, 1, 1) * _turned(b, 2, 2) - _turned(a, 1, 2) * _turned(b, 2, 1)


def _lift(a: Node) -> Node:
    """A matrix of low rank that acts along the small singular directions of `a`, as strongly as the next ones do."""
    first, last = last_two(a)
    rows = nonzero_or_one(reduce_keeping(MAX, absolute(a), (last,)))
    columns = nonzero_or_one(reduce_keeping(MAX, absolute(a) / rows, (first,)))
    u, s, vh = items(SVD(a / rows / columns, full=False))
    rank, n = iota(s.shape[-1]), s.shape[-1]
    sound = (s > 1e-9 * slice_axis(s, first, 0, 1)) & (rank <= n - 3)
    level = reduce_keeping(MIN, where(sound, s, np.inf), (first,))
    level = where(isinf(level), 1, level)
    amounts = where((s < 0.4 * level) & (rank >= n - _MOST_SHIFTED), level, 0)
    return held(matmul(u * as_row(amounts), vh) * rows * columns)


def _tangent_by_contour(a: Node, tangent: Node) -> Node:
    """The cofactors of a + z*lift are a polynomial in z, so their mean over enough roots of unity is their value at 0.

    At each root the matrix is well conditioned, so det*inv may be differentiated there as often as one likes.
    """
    count = min(a.shape[-1], _MOST_SHIFTED) + 1
    roots = exp(times_i(reshape(iota(count), (count, *(1,) * a.ndim)) * (2 * cast(PI, real_dtype(COMPLEX)) / count)))
    shifted = a + roots * _lift(a)
    sign, logarithm = items(SLOGDET(shifted))
    inverse = INVERSE(shifted, strict=False)
    relative = matmul(inverse, cast(tangent, COMPLEX))
    trace = per_matrix(SUM(transposed(inverse) * tangent, axes=last_two(inverse)))
    terms = per_matrix(sign * exp(logarithm)) * (trace * inverse - matmul(relative, inverse))
    return cast(transposed(SUM(terms, axes=(0,)) / count), a.dtype)


class Cofactors(OnMatrices):
    """The gradient of the determinant: det(a)*inv(a).T, where that exists."""

    def infer(self, a: Node) -> Type:
        return a.shape, a.dtype

    def compute(self, *arrays: Any, **params: Any) -> Any:
        (a,) = arrays
        n = a.shape[-1]
        if n == 3:
            return np.cross(a[..., [1, 2, 0], :], a[..., [2, 0, 1], :])
        if n < 3:
            return a[..., ::-1, ::-1] * [[1, -1], [-1, 1]] if n == 2 else np.ones_like(a)
        # The two factors' errors cancel, however ill conditioned the matrix is, as both come from one elimination.
        det = np.linalg.det(a)[..., None, None]
        result = (det * solve_or_nan(a, np.eye(n))).swapaxes(-1, -2)
        failed = ~(np.isfinite(result) & (abs(det) >= np.finfo(det.dtype).tiny)).all((-2, -1))
        result[failed] = _cofactors_by_svd(a[failed])
        return result

    def jvp(self, node: Node, tangents: Any) -> Node | None:
        (a,), (tangent,) = node.args, tangents
        n = a.shape[-1]
        if n > 3:
            return _tangent_by_contour(a, tangent)
        if n == 3:
            return _crossed(tangent, a) + _crossed(a, tangent)
        opposite = flip(flip(tangent, a.ndim - 1), a.ndim - 2)
        return where(on_diagonal(a), opposite, -opposite) if n == 2 else None


DET, SLOGDET, COFACTORS = Determinant("det"), LogDeterminant("slogdet"), Cofactors("cofactors")


@function("linear algebra", "det(A)", "det(T[:, :2, :2])", "det(R.T@R)", "det(R.T@R + eye(4))")
@widened
def det(a: Any) -> Node:
    """The determinant. Its derivatives hold at singular matrices too."""
    return DET(as_matrices(a, "det"))


@function("linear algebra", "slogdet(A)", "slogdet(T[:, :2, :2]*z[:2])")
@widened
def slogdet(a: Any) -> SlogdetResult:
    """(sign, logabsdet): the determinant as sign*exp(logabsdet), which does not overflow."""
    return SlogdetResult(*items(SLOGDET(as_matrices(a, "slogdet"))))
