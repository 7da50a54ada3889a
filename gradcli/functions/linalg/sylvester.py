"""Sylvester's and Lyapunov's equations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.errors import ComputeError, UsageError
from gradcli.functions.arguments import widened
from gradcli.functions.linalg.stacks import OnMatrices, adjoint, as_matrices, last_two, which_matrix
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Maybe, Type, total
from gradcli.ops.arithmetic import where
from gradcli.ops.elementwise import promoted
from gradcli.ops.reductions import ANY, reduce_keeping
from gradcli.ops.shapes import broadcast, broadcast_shapes, full_mask

NO_UNIQUE_SOLUTION = "has no unique solution: an eigenvalue on one side is minus one on the other"


def _solved(a: Any, b: Any, q: Any) -> Any:
    """By Bartels and Stewart's method, or None if the equation is singular. SciPy's own solver does not tell that."""
    from scipy.linalg import get_lapack_funcs, schur

    (r, u), (s, v) = schur(a), schur(b)
    y, scale, info = get_lapack_funcs("trsyl", (r, s))(r, s, u.conj().T @ q @ v)
    # Equal eigenvalues of a defective matrix come apart in rounding. Then only the solution's size shows the trouble.
    is_noise = abs(y).max() * (abs(a).max() + abs(b).max()) * np.finfo(float).eps > 0.1 * scale * abs(q).max()
    return None if info or is_noise else u @ y @ v.conj().T / scale


class Sylvester(OnMatrices):
    """The x with a@x + x@b = q. A singular equation is an error if `strict`, and otherwise gives NaN."""

    def infer(self, a: Node, b: Node, q: Node, strict: bool) -> Type:
        return q.shape, q.dtype

    def compute(self, *arrays: Any, **params: Any) -> Any:
        a, b, q = arrays
        result, singular = np.full_like(q, np.nan), np.zeros(q.shape[:-2], bool)
        for place in np.ndindex(singular.shape):
            if q.size and np.isfinite(b[place]).all():
                x = _solved(a[place], b[place], q[place])
                singular[place], result[place] = x is None, np.nan if x is None else x
        if params["strict"] and singular.any():
            subject = f"the equation of {which_matrix(singular)}" if singular.ndim else "the equation"
            raise ComputeError(f"{subject} {NO_UNIQUE_SOLUTION}, to working precision")
        return result

    def jvp(self, node: Node, tangents: Maybe) -> Node:
        da, db, dq = tangents
        terms = [dq, da and -matmul(da, node), db and -matmul(node, db)]
        return node.with_args([*node.args[:2], total(terms)])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [None, None, node.with_args([*map(adjoint, node.args[:2]), cotangent])]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        if not masks[2]:
            return node, None
        live = reduce_keeping(ANY, full_mask(masks[2], node), last_two(node))
        return where(live, node, 0), live

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return axis if axis < node.ndim - 2 else super().axis_after(node, place, axis)


SYLVESTER = Sylvester("solve_sylvester")


def _solution(name: str, a: Node, b: Node, q: Any) -> Node:
    a, b, q = promoted(a, b, as_matrices(q, name, square=False))
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise UsageError(f"{name} needs a right side of shape {(a.shape[-1], b.shape[-1])}, not {q.shape}")
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2], q.shape[:-2])
    return SYLVESTER(*[broadcast(x, stack + x.shape[-2:]) for x in (a, b, q)], strict=True)


@function("linear algebra", "solve_sylvester(A, R.T@R + 1, R)")
@widened
def solve_sylvester(a: Any, b: Any, q: Any) -> Node:
    """The x with a@x + x@b = q. An equation without a unique solution is an error."""
    return _solution("solve_sylvester", as_matrices(a, "solve_sylvester"), as_matrices(b, "solve_sylvester"), q)


@function("linear algebra", "solve_continuous_lyapunov(A, S)")
@widened
def solve_continuous_lyapunov(a: Any, q: Any) -> Node:
    """The x with a@x + x@conj(a).T = q."""
    x = as_matrices(a, "solve_continuous_lyapunov")
    return _solution("solve_continuous_lyapunov", x, adjoint(x), q)
