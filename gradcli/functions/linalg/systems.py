"""Linear systems, inverses and Cholesky's factor."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from gradcli.dtypes import FLOAT, eps
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.arguments import as_array, as_choice, as_flag, as_inexact, as_int, widened
from gradcli.functions.linalg.stacks import (
    OnMatrices,
    adjoint,
    as_column,
    as_matrices,
    below_diagonal,
    identity_like,
    on_diagonal,
    taken_as_hermitian,
    transposed,
    which_matrix,
)
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Maybe, Type
from gradcli.ops.arithmetic import discard, where
from gradcli.ops.contraction import InverseProduct
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.reductions import ANY, reduce_keeping
from gradcli.ops.shapes import broadcast, broadcast_shapes, full_mask, reshape, transpose

_EPS = eps(FLOAT)  # the kernels work in double precision, whatever the dtype
_WORST_CONDITION = 0.02 / _EPS  # past this, not two digits of a solution are right
SMALLEST_PIVOT = 8 * _EPS  # A squared pivot of Cholesky's below this share of its diagonal entry is only rounding.
_TRIANGLE_BLOCK = 48


def probe_limit(precision: float) -> float:
    """A solution for a probing right side must stay below this, or the matrix may be singular."""
    return min(_WORST_CONDITION, 0.5 / precision) / 30


def solve_or_nan(a: Any, b: Any) -> Any:
    """NumPy's solve, with NaN for each matrix of the stack that has a zero pivot."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.solve(a, b)
    singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.solve(np.where(singular, np.eye(a.shape[-1]), a), b))


def _determinant_is_noise(a: Any, worst: float) -> Any:
    """Whether rounding the elements could make a matrix singular. No scaling affects this, and a triangle never is."""
    inverse = solve_or_nan(a, np.eye(a.shape[-1]))
    return ~(np.linalg.norm(a * inverse.swapaxes(-1, -2), axis=(-2, -1)) < worst)


def _back_substitute(a: Any, b: Any) -> Any:
    """Solve with an upper triangle. Elimination finds nothing to do in one, but takes cubic time: hence the blocks."""
    half = a.shape[-1] // 2
    if half < _TRIANGLE_BLOCK // 2:
        return np.linalg.solve(a, b)
    below = _back_substitute(a[..., half:, half:], b[..., half:, :])
    above = _back_substitute(a[..., :half, :half], b[..., :half, :] - a[..., :half, half:] @ below)
    return np.concatenate([above, below], -2)


class Solve(OnMatrices, InverseProduct):
    """`solve(a, b)` for a matrix `b`. A singular matrix is an error if `strict`, and otherwise gives NaN."""

    def __call__(self, *args: Any, **params: Any) -> Node:
        """The stacks broadcast. Right-hand sides that share a matrix become its columns, so it is factored once."""
        a, b = args
        stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        own = (1,) * (len(stack) + 2 - a.ndim) + a.shape[:-2]
        shared = [axis for axis, size in enumerate(stack) if own[axis] != size]
        kept = [axis for axis in range(len(stack)) if axis not in shared]
        order = [*kept, len(stack), *shared, len(stack) + 1]
        b = transpose(broadcast(b, stack + b.shape[-2:]), order)
        lead = b.shape[: len(kept) + 1]
        x = self.make(reshape(a, lead + lead[-1:]), reshape(b, (*lead, prod(b.shape[len(lead) :]))), **params)
        return transpose(reshape(x, b.shape), [order.index(axis) for axis in range(len(order))])

    def infer(self, a: Node, b: Node, **params: Any) -> Type:
        return b.shape, b.dtype

    def compute(self, *arrays: Any, **params: Any) -> Any:
        a, b = arrays
        rows = np.exp2(np.floor(np.log2(abs(a).max(-1, keepdims=True))))  # exact, and makes the pivoting fair
        a, worst = a / rows, min(_WORST_CONDITION, 0.5 / params["eps"])
        # Two more right-hand sides estimate the condition number cheaply, with the columns scaled too.
        probes = np.broadcast_to(np.sin(np.arange(1.0, 2 * a.shape[-1] + 1) ** 2).reshape(-1, 2), (*a.shape[:-1], 2))
        x = solve_or_nan(a, np.concatenate([b / rows, probes], -1))
        singular = np.asarray(
            ~(abs(abs(a).max(-2)[..., None] * x[..., -2:]).max((-2, -1)) < probe_limit(params["eps"]))
        )
        if singular.any():
            singular[singular] = _determinant_is_noise(a[singular], worst)
        if not singular.any():
            return np.ascontiguousarray(x[..., :-2])
        if params["strict"]:
            hint = "for a least-squares solution use pinv, or add a multiple of eye(n)"
            raise ComputeError(f"{which_matrix(singular)} is singular, to working precision", hint=hint)
        return np.where(singular[..., None, None], np.nan, x[..., :-2])

    def jvp(self, node: Node, tangents: Maybe) -> Node:
        d_matrix, change = tangents
        if d_matrix:
            change = change - matmul(d_matrix, node) if change else -matmul(d_matrix, node)
        return node.with_args([node.args[0], change])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [None, node.with_args([adjoint(node.args[0]), cotangent])]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return self(*args, **node.params)

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        if not masks[1]:
            return node, None
        live = reduce_keeping(ANY, full_mask(masks[1], node), (node.ndim - 2,))
        return where(live, node, 0), live

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return np.maximum(super().influence(node, marks[:1], values), marks[1].max(-2, keepdims=True, initial=0))


class SolveTriangular(Solve):
    """The matrix, and its tangent, hold zeros outside their triangle."""

    def compute(self, *arrays: Any, **params: Any) -> Any:
        a, b = arrays
        if (singular := (a.diagonal(0, -2, -1) == 0).any(-1)).any():
            raise ComputeError(f"{which_matrix(singular)} is singular: its diagonal holds a zero")
        if not params["lower"]:
            return _back_substitute(a, b)
        backward = _back_substitute(np.ascontiguousarray(a[..., ::-1, ::-1]), b[..., ::-1, :])
        return np.ascontiguousarray(backward[..., ::-1, :])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [None, self.make(adjoint(node.args[0]), cotangent, lower=not node.params["lower"])]


class Inverse(OnMatrices):
    composite = True

    def infer(self, a: Node, strict: bool) -> Type:
        return a.shape, a.dtype

    def expand(self, node: Node) -> Node:
        return SOLVE(node.args[0], identity_like(node), **node.params)

    def jvp(self, node: Node, tangents: Any) -> Node:
        return -matmul(matmul(node, tangents[0]), node)


class Cholesky(OnMatrices):
    """The lower factor of a Hermitian matrix."""

    def infer(self, a: Node) -> Type:
        return a.shape, a.dtype

    def compute(self, *arrays: Any, **params: Any) -> Any:
        (a,) = arrays
        hint = "if it should be, add a small multiple of eye(n)"
        try:
            factor = np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            lowest = np.linalg.eigvalsh(a)[..., 0]
            message = f"is not positive definite: it is singular or indefinite (an eigenvalue is {lowest.min():.3g})"
            raise ComputeError(f"{which_matrix(lowest == lowest.min())} {message}", hint=hint) from None
        pivots, entries = (x.diagonal(0, -2, -1).real for x in (factor, a))
        if (singular := (pivots < np.sqrt(SMALLEST_PIVOT * entries)).any(-1)).any():
            message = "is not positive definite: it is singular, to working precision"
            raise ComputeError(f"{which_matrix(singular)} {message}", hint=hint)
        return factor

    def jvp(self, node: Node, tangents: Any) -> Node:
        half_done = SOLVE_TRIANGULAR(node, tangents[0], lower=True)
        whitened = SOLVE_TRIANGULAR(node, adjoint(half_done), lower=True)
        above = transposed(below_diagonal(node))
        halved = whitened * where(on_diagonal(node), cast(0.5, node.dtype), 1)
        return discard(above, matmul(node, discard(above, halved)))


SOLVE, SOLVE_TRIANGULAR = Solve("solve"), SolveTriangular("solve_triangular")
INVERSE, CHOLESKY = Inverse("inv"), Cholesky("cholesky")


def _solved(op: Solve, a: Node, b: Any, **params: Any) -> Node:
    a, b = promoted(a, as_inexact(b))
    if b.shape[-2:][:1] != a.shape[-1:]:
        hint = "for a stack of vectors write b[..., None]" if b.shape[-1:] == a.shape[-1:] else None
        raise UsageError(f"{op.name}: a matrix of shape {a.shape} does not fit a right side of {b.shape}", hint=hint)
    x = op(a, as_column(b) if b.ndim == 1 else b, **params)
    return reshape(x, x.shape[:-1]) if b.ndim == 1 else x


@function("linear algebra", "solve(A, v)", "solve(A, T)", "solve(stack([A, S]), R)")
@widened
def solve(a: Any, b: Any) -> Node:
    """The x with a@x = b. A singular matrix is an error."""
    return _solved(SOLVE, as_matrices(a, "solve"), b, strict=True)


@function(
    "linear algebra",
    "solve_triangular(A, v)",
    "solve_triangular(A, R, lower=True)",
    "solve_triangular(A, R, trans='T', unit_diagonal=True)",
)
@widened
def solve_triangular(a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False) -> Node:
    """solve, reading only one triangle of a. trans is 'N', 'T' or 'C' (0, 1 or 2)."""
    a, lower = as_matrices(a, "solve_triangular"), as_flag(lower, "lower")
    a = where(transposed(below_diagonal(a)) if lower else below_diagonal(a), 0, a)
    if as_flag(unit_diagonal, "unit_diagonal"):
        a = where(on_diagonal(a), 1, a)
    if as_choice(trans, "trans", (0, 1, 2, "N", "T", "C")) not in (0, "N"):
        a, lower = transposed(a) if trans in (1, "T") else adjoint(a), not lower
    return _solved(SOLVE_TRIANGULAR, a, b, lower=lower)


@function("linear algebra", "inv(A)", "inv(T[:, :2, :2])")
@widened
def inv(a: Any) -> Node:
    """The inverse. A singular matrix is an error."""
    return INVERSE(as_matrices(a, "inv"), strict=True)


@function("linear algebra", "cholesky(S)", "cholesky(stack([S, S@S]), upper=True)")
@widened
def cholesky(a: Any, *, upper: Any = False) -> Node:
    """The lower triangular L with L@L.T = a, from the Hermitian part of a, which must be positive definite."""
    factor = CHOLESKY(taken_as_hermitian(as_matrices(a, "cholesky"), "cholesky"))
    return adjoint(factor) if as_flag(upper, "upper") else factor


@function("linear algebra", "matrix_power(A, 5)", "matrix_power(stack([A, S]), -2)", "matrix_power(A, 0)*A")
@widened
def matrix_power(a: Any, n: Any) -> Node:
    """A matrix to a whole power."""
    as_matrices(a, "matrix_power")
    exponent = as_int(n, "the power n")
    base = inv(a) if exponent < 0 else as_array(a)
    result = base if exponent else identity_like(base)
    for bit in f"{abs(exponent):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return result
