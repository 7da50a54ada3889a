"""The pseudo-inverse, and linear least squares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradcli.dtypes import INT, eps, real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_flag, as_inexact, as_number, widened
from gradcli.functions.lengths import squared_size
from gradcli.functions.linalg.decompositions import RANK_DEFICIENT, SVD, svdvals
from gradcli.functions.linalg.degeneracy import degenerate, largest
from gradcli.functions.linalg.stacks import (
    OnMatrices,
    adjoint,
    as_column,
    as_matrices,
    as_row,
    hermitian_part,
    per_matrix,
)
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Type, items
from gradcli.ops.arithmetic import keep, where
from gradcli.ops.constants import epsilon
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.markers import KinkKind, kink
from gradcli.ops.reductions import ANY, SUM
from gradcli.ops.shapes import reshape, slice_axis

_LOPSIDED = 1e3  # Lines whose sizes differ by less than this cost few digits, and are not scaled.


class LstsqResult(NamedTuple):
    solution: Any
    residuals: Any
    rank: Any
    singular_values: Any


def _noise_level(shape: tuple[int, ...]) -> int:
    """How many eps of the largest singular value are only rounding."""
    return max(*shape[-2:], 5)


class Balance(OnMatrices):
    """Factors for the rows and for the columns that bring them to one size, and leave the pseudo-inverse the same.

    That holds for the columns of a tall matrix of full rank, and the rows of a wide one. Otherwise the factors are 1,
    as they are if a line is so small that it may be only rounding.
    """

    def infer(self, a: Node) -> list[Type]:
        return [(a.shape[:-1], real_dtype(a.dtype)), ((*a.shape[:-2], a.shape[-1]), real_dtype(a.dtype))]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        (a,) = arrays
        noise, factors = _noise_level(a.shape) * params["eps"], []
        for axis in (-2, -1):
            sizes = abs(a).max(axis, keepdims=True)
            sizes = sizes / sizes.max((-2, -1), keepdims=True)
            least = sizes.min((-2, -1), keepdims=True)
            helps = (least < 1 / _LOPSIDED) & (least > params["eps"]) & (a.shape[axis] == max(a.shape[-2:]))
            factors.append(np.where(helps, np.exp2(-np.rint(np.log2(sizes))), 1))
            a = a * factors[-1]
        if any((each != 1).any() for each in factors):
            s = np.linalg.svd(a, compute_uv=False)
            factors = [np.where((s[..., -1] > 2 * noise * s[..., 0])[..., None, None], each, 1) for each in factors]
        return factors[1][..., 0], factors[0][..., 0, :]

    def jvp(self, node: Node, tangents: Any) -> list[None]:
        return [None, None]


def _decomposed(a: Node, cutoff: float | None) -> tuple[Node, Node, Node, Node]:
    """(v, s, uh, dropped), where the pseudo-inverse is (v/s)@uh without the singular values that count as 0."""
    if cutoff is not None:
        u, s, vh = items(SVD(a, full=False))
        return adjoint(vh), s, adjoint(u), s <= cutoff * largest(s)
    rows, columns = items(BALANCE(a))
    u, s, vh = items(SVD(a * as_column(rows) * as_row(columns), full=False))
    dropped = s <= _noise_level(a.shape) * epsilon(a.dtype) * largest(s)
    return as_column(columns) * adjoint(vh), s, adjoint(u) * as_row(rows), dropped


def _anywhere(flags: Node) -> Node:
    return ANY(flags, axes=(flags.ndim - 1,))


def _tall_tangent(a: Node, inverse: Node, change: Node, deficient: Node) -> Node:
    """No product here is of the long side by the long side."""
    back = adjoint(change)
    # Each term with a projector vanishes at full rank on its side; computed, it would be noise times cond(a)**2.
    outside = matmul(matmul(inverse, adjoint(inverse)), back - matmul(matmul(back, a), inverse))
    inside = matmul(back, adjoint(inverse))
    inside = keep(deficient, inside - matmul(matmul(inverse, a), inside)) - matmul(inverse, change)
    return matmul(inside, inverse) + (outside if a.shape[-2] > a.shape[-1] else keep(deficient, outside))


def _tangent(inverse: Node, change: Node, cutoff: float | None) -> Node:
    (a,) = inverse.args
    deficient = per_matrix(_anywhere(_decomposed(a, cutoff)[3]))
    if a.shape[-2] >= a.shape[-1]:
        return _tall_tangent(a, inverse, change, deficient)
    return adjoint(_tall_tangent(adjoint(a), adjoint(inverse), adjoint(change), deficient))


class PseudoInverse(OnMatrices):
    """Its rule is that for a matrix whose rank does not change, which needs no distinct singular values."""

    composite = True

    def infer(self, a: Node, cutoff: float | None) -> Type:
        return (*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype

    def expand(self, node: Node) -> Node:
        v, s, uh, dropped = _decomposed(node.args[0], **node.params)
        return matmul(v / as_row(where(dropped, np.inf, s)), uh)

    def jvp(self, node: Node, tangents: Any) -> Node:
        return _tangent(node, tangents[0], node.params["cutoff"])

    def textbook_jvp(self, node: Node, tangents: Any) -> Node:
        cutoff = node.params["cutoff"]
        return _tangent(node, tangents[0], _noise_level(node.shape) * eps(node.dtype) if cutoff is None else cutoff)


BALANCE, PINV = Balance("balance"), PseudoInverse("pinv")


def _inverse_and_rank(x: Node, given: Any) -> tuple[Node, Node]:
    if not x.size:
        return adjoint(x), SUM(cast(x, INT), axes=(x.ndim - 2, x.ndim - 1))
    cutoff = None if given is None else as_number(given, "the cutoff")
    result, (_, s, _, dropped) = PINV(x, cutoff=cutoff), _decomposed(x, cutoff)
    if cutoff is not None:
        truncated = _anywhere(dropped & (s > _noise_level(x.shape) * epsilon(x.dtype) * largest(s)))
        result = kink(result, truncated, degenerate("drops a singular value that is not 0"))
    rank = SUM(cast(~dropped, INT), axes=(dropped.ndim - 1,))
    return kink(result, _anywhere(dropped), KinkKind(RANK_DEFICIENT.phrase)), rank


@function("linear algebra", "pinv(A)", "pinv(T)", "pinv(R.T)", "pinv(stack([x, 2*x, y]))")
@widened
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Node:
    """The pseudo-inverse. Singular values up to rtol (or rcond) times the largest count as 0. By default only rounding
    does, and columns that merely differ in scale keep their rank."""
    x = as_matrices(a, "pinv", square=False)
    if as_flag(hermitian, "hermitian"):
        x = hermitian_part(as_matrices(x, "pinv with hermitian=True"))
    if rcond is not None and rtol is not None:
        raise UsageError("give rcond or rtol, not both")
    return _inverse_and_rank(x, rtol if rcond is None else rcond)[0]


@function("linear algebra", "lstsq(R.T, x)[:2]", "lstsq(R, A).solution")
@widened
def lstsq(a: Any, b: Any, rcond: Any = None) -> LstsqResult:
    """(solution, residuals, rank, singular_values): the shortest x that minimises norm(a@x - b), with the rank as in
    pinv. residuals holds that norm's square for each column of b; it is empty unless a has more rows than columns."""
    a, b = promoted(as_matrices(a, "lstsq", square=False), as_inexact(b))
    if b.shape[-2:][:1] != a.shape[-2:-1]:
        raise UsageError(f"lstsq: a matrix of shape {a.shape} does not fit a right side of {b.shape}")
    inverse, rank = _inverse_and_rank(a, None if rcond is None or as_number(rcond, "rcond") < 0 else rcond)
    right = as_column(b) if b.ndim == 1 else b
    x = matmul(inverse, right)
    residuals = SUM(squared_size(right - matmul(a, x)), axes=(x.ndim - 2,))
    residuals = slice_axis(residuals, residuals.ndim - 1, 0, None if a.shape[-2] > a.shape[-1] else 0)
    return LstsqResult(reshape(x, x.shape[:-1]) if b.ndim == 1 else x, residuals, rank, svdvals(a))
