"""Reductions over a sorted tuple of axes, and running sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.dtypes import INT, accumulator, at_least_single
from gradcli.errors import UsageError
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, Type
from gradcli.ops.arithmetic import discard, isnan
from gradcli.ops.elementwise import cast
from gradcli.ops.integers import watching_overflow
from gradcli.ops.markers import undefined_where
from gradcli.ops.shapes import Linear, all_batched, broadcast, full_mask, reshape, slice_axis


class Reduction(Primitive):
    """Removes `axes` from its argument."""

    def __init__(self, name: str, ufunc: Any = None) -> None:
        super().__init__(name)
        self.ufunc = ufunc

    def __call__(self, *args: Any, **params: Any) -> Node:
        return self.make(*args, **params) if params["axes"] or self.composite else args[0]

    def infer(self, x: Node, axes: Shape) -> Type:
        return tuple(size for axis, size in enumerate(x.shape) if axis not in axes), x.dtype

    def kernel(self, node: Node) -> Kernel:
        reduce, axes = self.ufunc.reduce, node.params["axes"]
        return watching_overflow(node, lambda x: reduce(x, axes, x.dtype))

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return self(args[0], axes=tuple(axis + 1 for axis in node.params["axes"]))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return marks[0].max(node.params["axes"], initial=0)

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return MIXED if axis in node.params["axes"] else axis - sum(gone < axis for gone in node.params["axes"])


class Sum(Reduction, Linear):
    wraps = True

    def kernel(self, node: Node) -> Kernel:
        axes, dtype, wide = node.params["axes"], node.dtype, accumulator(node.dtype)
        if wide == dtype:
            return super().kernel(node)
        return lambda x: np.add.reduce(x, axes, wide).astype(dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        x = node.args[0]
        return [broadcast(keepdims(cotangent, x, node.params["axes"]) if cotangent.shape else cotangent, x.shape)]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0] and ANY(full_mask(masks[0], node.args[0]), **node.params)


class Extreme(Reduction):
    """The largest or smallest element. Ties share the tangent equally."""

    rounds = False

    def infer(self, x: Node, axes: Shape) -> Type:
        if any(x.shape[axis] == 0 for axis in axes):
            raise UsageError(f"{self.name} of an empty array has no value")
        return super().infer(x, axes)

    def loses(self, x: Any, best: Any) -> Any:
        return x < best if self.ufunc is np.maximum else best < x

    def winners(self, node: Node) -> Node:
        """How many elements equal the result."""
        x, axes = node.args[0], node.params["axes"]
        return SUM(cast(~self.loses(x, keepdims(node, x, axes)), at_least_single(x.dtype)), axes=axes)

    def jvp(self, node: Node, tangents: Any) -> Node:
        x, axes = node.args[0], node.params["axes"]
        total = SUM(discard(self.loses(x, keepdims(node, x, axes)), tangents[0]), axes=axes)
        return total / undefined_where(isnan(node), self.winners(node))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        best = self.ufunc.reduce(values[0], node.params["axes"], keepdims=True)
        return super().influence(node, [np.where(self.loses(values[0], best), 0, marks[0])], values)


class AlongAxis(Primitive):
    """Works along the parameter `axis`, and keeps its argument's type."""

    def infer(self, x: Node, *others: Node, **params: Any) -> Type:
        return x.shape, x.dtype

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return self(*all_batched(args, mapped, size), **{**node.params, "axis": node.params["axis"] + 1})

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        axis = node.params["axis"]
        worst = np.maximum.reduce([mark.max(axis, keepdims=True, initial=0) for mark in marks])
        return worst if node.ndim == worst.ndim else worst.squeeze(axis)

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return MIXED if axis == node.params["axis"] or node.ndim != node.args[place].ndim else axis


class Ranking(AlongAxis):
    """Gives positions in its argument. So that argument is data, even where the result serves as an index."""

    def __init__(self, name: str, nan_as: float = np.inf) -> None:
        super().__init__(name)
        self.nan_as = nan_as  # A NaN ranks beyond this end.


class Running(AlongAxis):
    """Each element combined with all those before it."""

    wraps = True

    def __init__(self, name: str, ufunc: Any) -> None:
        super().__init__(name)
        self.ufunc = ufunc

    def kernel(self, node: Node) -> Kernel:
        run, axis = self.ufunc.accumulate, node.params["axis"]
        return watching_overflow(node, lambda x: run(x, axis, accumulator(x.dtype)).astype(x.dtype, copy=False))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return np.maximum.accumulate(marks[0], node.params["axis"])


class Cumsum(Running, Linear):
    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        axis = node.params["axis"]
        return [flip(node.with_args([flip(cotangent, axis)]), axis)]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0] and node.with_args([cast(full_mask(masks[0], node), INT)]) > 0


SUM = Sum("sum", np.add)
MAX, MIN = Extreme("max", np.maximum), Extreme("min", np.minimum)
ANY, ALL = Reduction("any", np.logical_or), Reduction("all", np.logical_and)
CUMSUM = Cumsum("cumsum", np.add)


def all_axes(x: Node) -> Shape:
    return tuple(range(x.ndim))


def keepdims(reduced: Node, x: Node, axes: Shape) -> Node:
    """A reduction of `x`, with the reduced axes put back at size 1."""
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def reduce_keeping(op: Reduction, x: Node, axes: Shape) -> Node:
    return keepdims(op(x, axes=axes), x, axes)


def flip(x: Node, axis: int) -> Node:
    return slice_axis(x, axis, None, None, -1)
