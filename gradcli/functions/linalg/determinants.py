"""Determinants, with derivatives of every order at singular matrices too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gradcli.derive.forward import Tangents
from gradcli.dtypes import COMPLEX, FLOAT, accumulator, finfo, real_dtype
from gradcli.functions.arguments import widened
from gradcli.functions.linalg.decompositions import SVD
from gradcli.functions.linalg.stacks import (
    Directional,
    OnMatrices,
    as_matrices,
    as_row,
    last_two,
    on_diagonal,
    per_matrix,
    transposed,
)
from gradcli.functions.linalg.systems import INVERSE, solve_or_nan
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.functions.transcendental import exp
from gradcli.graph.node import Node
from gradcli.graph.primitive import Maybe, Type, items, placeholder
from gradcli.graph.walk import substitute
from gradcli.ops.arithmetic import absolute, conj, discard, imag, isnan, maximum, nonzero_or_one, real, times_i, where
from gradcli.ops.constants import PI, epsilon, iota, scalar
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import ANY, MAX, SUM, flip, reduce_keeping
from gradcli.ops.shapes import broadcast, concatenate, filled, reshape, slice_axis


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class Determinant(OnMatrices):
    textbook_caveat = (
        "the determinant's derivative is written with the inverse, so it needs a matrix that is not singular"
    )

    def infer(self, a: Node) -> Type:
        return a.shape[:-2], a.dtype

    def of_empty(self, node: Node) -> Any:
        return np.ones(node.shape)

    def compute(self, *arrays: Any, **params: Any) -> Any:
        return np.linalg.det(*arrays)

    def jvp(self, node: Node, tangents: Any) -> Node:
        (a,) = node.args
        return SUM(COFACTORS(a) * tangents[0], axes=last_two(a))

    def textbook_jvp(self, node: Node, tangents: Any) -> Node:
        (a,) = node.args
        return node * SUM(transposed(INVERSE(a, strict=True)) * tangents[0], axes=last_two(a))


class LogDeterminant(OnMatrices):
    """The determinant's sign, and the logarithm of its size."""

    def at_pole(self, arrays: Any) -> Any:
        return np.True_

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


def _relative_sizes(x: Node) -> Node:
    return absolute(x) / nonzero_or_one(reduce_keeping(MAX, absolute(x), last_two(x)))


def _lift(a: Node, directions: Sequence[Node], count: int) -> tuple[Node, Node]:
    """A matrix that acts along the `count` weakest singular directions of `a`, as strongly as the next one does.

    Also where that one may be only rounding. If it is, the determinant's derivatives of order `count` are 0.
    """
    first, last = last_two(a)
    # Rows and columns are balanced only as far as the directions are graded like the matrix.
    sizes = reduce(maximum, [_relative_sizes(x) for x in (a, *directions)])
    rows = nonzero_or_one(reduce_keeping(MAX, sizes, (last,)))
    columns = nonzero_or_one(reduce_keeping(MAX, sizes / rows, (first,)))
    rows = rows * nonzero_or_one(reduce_keeping(MAX, absolute(a), (first, last)))
    u, s, vh = items(SVD(a / rows / columns, full=False))
    strong = s.shape[-1] - count
    level = slice_axis(s, first, strong - 1, strong) if strong else filled(1, (*s.shape[:-1], 1), s.dtype)
    lost = level <= 4096 * epsilon(FLOAT) * slice_axis(s, first, 0, 1)
    return matmul(u * as_row(where(s < 0.4 * level, level, 0)), vh) * rows * columns, as_row(lost)


class CofactorsDerivative(Directional):
    """The cofactors of a + z*lift are a polynomial in z, so their mean over enough roots of unity is their value at 0.

    At each root the matrix is regular, so the derivatives of det*inv serve there, and are no larger than the result.
    """

    def along(self, a: Node, directions: Sequence[Node]) -> Node | None:
        return super().along(a, directions) if len(directions) < a.shape[-1] else None

    def expand(self, node: Node) -> Node:
        a, *directions = node.args
        lift, doubtful = _lift(cast(a, accumulator(a.dtype)), directions, len(directions) + 1)
        count = len(directions) + 2
        angles = reshape(iota(count), (count, *(1,) * a.ndim)) * (2 * scalar(PI) / count)
        point = placeholder((count, *a.shape), COMPLEX)
        given = {point: a + exp(times_i(angles)) * lift}
        sign, logarithm = items(SLOGDET(point))
        inverse = INVERSE(point, strict=False)
        result: Any = per_matrix(sign * exp(logarithm)) * inverse
        for direction, times in Counter(directions).items():
            step = placeholder(point.shape, COMPLEX)
            given[step], tangents = broadcast(cast(direction, COMPLEX), point.shape), Tangents({point: step})
            for _ in range(times):
                (result,) = tangents.of([result])
        result, inverse = substitute([result, inverse], given)
        vanishes = doubtful & ANY(isnan(inverse), axes=(0,))
        return cast(transposed(discard(vanishes, SUM(result, axes=(0,)) / count)), a.dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        a, *others = (conj(arg) for arg, flag in zip(node.args, linear) if not flag)
        return [self.along(a, [*others, cotangent]) if flag else None for flag in linear]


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
        failed = ~(np.isfinite(result) & (abs(det) >= finfo(det.dtype).tiny)).all((-2, -1))
        result[failed] = _cofactors_by_svd(a[failed])
        return result

    def jvp(self, node: Node, tangents: Any) -> Node | None:
        (a,), (tangent,) = node.args, tangents
        n = a.shape[-1]
        if n > 3:
            return COFACTORS_DERIVATIVE.along(a, tangents)
        if n == 3:
            return _crossed(tangent, a) + _crossed(a, tangent)
        opposite = flip(flip(tangent, a.ndim - 1), a.ndim - 2)
        return where(on_diagonal(a), opposite, -opposite) if n == 2 else None


DET, SLOGDET, COFACTORS = Determinant("det"), LogDeterminant("slogdet"), Cofactors("cofactors")
COFACTORS_DERIVATIVE = CofactorsDerivative("cofactors_derivative")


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
