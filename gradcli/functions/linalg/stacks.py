"""What the primitives on stacks of matrices share: their base class, and the algebra of their rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gradcli.dtypes import accumulator, eps
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.arguments import as_inexact
from gradcli.functions.create import row_and_column
from gradcli.graph.interpreter import raise_alarm
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type
from gradcli.ops.arithmetic import absolute, conj, equal, keep
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import noted
from gradcli.ops.reductions import MAX, SUM, reduce_keeping
from gradcli.ops.shapes import all_batched, broadcast, move_axis, reshape


class OnMatrices(Primitive):
    """Works on each matrix of its arguments' last two axes. The axes before them are the same in all."""

    def compute(self, *arrays: Any, **params: Any) -> Any:
        """The result, or a list of them, in double precision. The first argument is finite and not empty.

        `params` are the node's, and `eps`: the precision that the arguments came in.
        """
        raise NotImplementedError(self.name)

    def of_empty(self, node: Node) -> Any:
        """The result when the first argument has no elements."""
        return np.zeros(node.shape) if node.parts is None else [np.zeros(shape) for shape, _ in node.parts]

    def kernel(self, node: Node) -> Kernel:
        dtypes = [dtype for _, dtype in node.parts or [(node.shape, node.dtype)]]
        params = {**node.params, "eps": eps(node.args[0].dtype)}

        def run(a: Any, *others: Any) -> Any:
            # LAPACK may fail or never return on NaN, so such a matrix is swapped for a harmless one.
            broken = ~np.isfinite(a).all((-2, -1))
            if broken.any():
                a = np.where(broken[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a)
            wide = [x.astype(accumulator(x.dtype), copy=False) for x in (a, *others)]
            try:
                with np.errstate(all="ignore"):
                    computed = self.compute(*wide, **params) if a.size else self.of_empty(node)
            except np.linalg.LinAlgError as error:
                raise ComputeError(f"{self.name} failed: {str(error).lower()}") from None
            parts = [computed] if node.parts is None else computed
            results = [_finished(part, dtype, broken) for part, dtype in zip(parts, dtypes)]
            return results[0] if node.parts is None else results

        return run

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(all_batched(args, mapped, size))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return _padded(reduce(np.maximum, [mark.max((-2, -1), initial=0) for mark in marks]), node.ndim)


class Directional(OnMatrices):
    """The derivative of a function of the first argument along each of the others in turn, in any order."""

    composite = True

    def along(self, a: Node, directions: Sequence[Node]) -> Node | None:
        return self.make(a, *sorted(directions, key=lambda x: x.serial))

    def infer(self, a: Node, *directions: Node) -> Type:
        return a.shape, a.dtype

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        a, *directions = node.args
        total = tangents[0] and self.along(a, [*directions, tangents[0]])
        for (direction, tangent), count in Counter(zip(directions, tangents[1:])).items():
            others = list(directions)
            others.remove(direction)
            if tangent and (term := self.along(a, [*others, tangent])):
                total = total + count * term if total else count * term
        return total


def _padded(per_matrix: Any, ndim: int) -> Any:
    return per_matrix.reshape(per_matrix.shape + (1,) * (ndim - per_matrix.ndim))


def _finished(result: Any, dtype: np.dtype, broken: Any) -> Any:
    result = np.asarray(result).astype(dtype, copy=False)
    if broken.any():
        result = np.where(_padded(broken, result.ndim), np.nan, result)
    if not np.isfinite(result).all():
        raise_alarm()
    return result


def which_matrix(flags: Any) -> str:
    """The first flagged matrix of a stack, for a message."""
    return f"matrix {np.argwhere(flags)[0].tolist()} of the stack" if np.ndim(flags) else "the matrix"


def as_matrices(value: Any, name: str, square: bool = True) -> Node:
    x = as_inexact(value)
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise UsageError(f"{name} needs a {'square ' * square}matrix or a stack of them, not shape {x.shape}")
    return x


def last_two(x: Node) -> Shape:
    return x.ndim - 2, x.ndim - 1


def transposed(x: Node) -> Node:
    return move_axis(x, -1, -2)


def adjoint(x: Node) -> Node:
    return conj(transposed(x))


def hermitian_part(x: Node) -> Node:
    return 0.5 * x + 0.5 * adjoint(x)


def on_diagonal(x: Node) -> Node:
    return equal(*row_and_column(*x.shape[-2:]))


def below_diagonal(x: Node) -> Node:
    row, column = row_and_column(*x.shape[-2:])
    return row > column


def identity_like(x: Node) -> Node:
    return broadcast(cast(on_diagonal(x), x.dtype), x.shape)


def main_diagonal(x: Node) -> Node:
    """The diagonals of a stack of square matrices."""
    return SUM(keep(on_diagonal(x), x), axes=(x.ndim - 1,))


def as_row(vectors: Node) -> Node:
    return reshape(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1]))


def as_column(vectors: Node) -> Node:
    return reshape(vectors, (*vectors.shape, 1))


def per_matrix(numbers: Node) -> Node:
    return reshape(numbers, (*numbers.shape, 1, 1))


def taken_as_hermitian(x: Node, name: str) -> Node:
    """The Hermitian part, with a note if the matrix is further from it than rounding or typed digits explain."""
    if not x.size:
        return x
    size = reduce_keeping(MAX, absolute(x), last_two(x))
    lopsided = absolute(x - adjoint(x)) > max(1e-9, 100 * eps(x.dtype)) * size
    message = f"the matrix given to {name} is not Hermitian (symmetric), so its Hermitian part is used"
    return hermitian_part(noted(x, lopsided, "not-hermitian", message))
