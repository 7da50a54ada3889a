"""Reading and adding at positions held in arrays. Positions are always in range: see `POSITIONS`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.dtypes import INT, SINGLE, accumulator, is_float
from gradcli.errors import UsageError
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Type
from gradcli.ops.constants import IOTA, iota
from gradcli.ops.elementwise import Elementwise, cast
from gradcli.ops.integers import as_floats, watching_overflow
from gradcli.ops.shapes import (
    RESHAPE,
    Linear,
    Move,
    align_batch,
    all_batched,
    broadcast_shapes,
    full_mask,
    move_axis,
    reshape,
)


def _positions(index: Any, size: int, negative: bool) -> Any:
    if index.size == 0:
        return index.astype(INT)
    if is_float(index.dtype) and (broken := index != np.floor(index)).any():
        raise UsageError(f"an index must be a whole number, not {index[broken].flat[0]}")
    low, high = index.min(), index.max()
    if high >= size or low < (-size if negative else 0):
        raise UsageError(f"index {high if high >= size else low:.0f} is out of range for an axis of size {size}")
    index = index.astype(INT, copy=False)
    return np.where(index < 0, index + size, index) if low < 0 else index


class Positions(Elementwise):
    """Whole numbers as positions along an axis of `size`, or an error. If `negative`, -1 is the last."""

    def infer(self, *args: Node, **params: Any) -> Type:
        return args[0].shape, INT


def _batch_indices(indices: Sequence[Node], mapped: Sequence[bool], ndim: int) -> list[Node]:
    return [align_batch(index, ndim) if flag else index for index, flag in zip(indices, mapped)]


def _batch_position(size: int, ndim: int) -> Node:
    return reshape(iota(size), (size, *(1,) * ndim))


def _index_shape(indices: Sequence[Node]) -> Shape:
    return broadcast_shapes(*[index.shape for index in indices])


def counted_axis(index: Node) -> int | None:
    """The axis, counted from the end, along which an index array is just 0, 1, 2..., if it is."""
    source = index
    while source.op in (RESHAPE, POSITIONS):
        source = source.args[0]
    counts = source.op is IOTA and index.size > 1
    return index.shape.index(index.size) - index.ndim if counts and index.size in index.shape else None


def _axis_after_indexing(node: Node, axis: int, table: Node, picked: Node) -> int:
    arg, *indices = node.args
    trailing = table.ndim - len(indices)
    if axis >= arg.ndim - trailing:
        return axis + node.ndim - arg.ndim
    for own, index in enumerate(indices):
        if (counted := counted_axis(index)) is not None and index.size == table.shape[own]:
            along = picked.ndim - trailing + counted
            if axis == (own if arg is table else along):
                return along if arg is table else own
    return MIXED


class Gather(Move):
    """`x[i, j, ...]`: the index arrays broadcast together, and pick along the leading axes."""

    def infer(self, x: Node, *indices: Node) -> Type:
        return _index_shape(indices) + x.shape[len(indices) :], x.dtype

    def kernel(self, node: Node) -> Kernel:
        return lambda x, *indices: x[indices]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        x, *indices = node.args
        return [SCATTER(cotangent, *indices, shape=x.shape), *[None] * len(indices)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        x, count, ndim = args[0], len(args) - 1, len(_index_shape(node.args[1:]))
        if not any(mapped[1:]):
            return move_axis(self(move_axis(x, 0, count), *args[1:]), ndim, 0)
        indices = _batch_indices(args[1:], mapped[1:], ndim)
        return self(x, _batch_position(size, ndim), *indices) if mapped[0] else self(x, *indices)

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return np.maximum(marks[0][tuple(values[1:])], max(mark.max(initial=0) for mark in marks[1:]))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return _axis_after_indexing(node, axis, table=node.args[0], picked=node)


class Scatter(Linear):
    """The transpose of a gather: the updates added up at their positions, among void zeros."""

    wraps = True

    def infer(self, updates: Node, *indices: Node, shape: Shape) -> Type:
        return shape, updates.dtype

    def kernel(self, node: Node) -> Kernel:
        shape, count = node.shape, len(node.args) - 1
        width = prod(shape[count:])

        def run(updates: Any, *indices: Any) -> Any:
            # `add.at` is quick only on flat arrays.
            flat = np.ravel_multi_index(indices, shape[:count]) if count > 1 and updates.size else indices[0]
            if width != 1:
                flat = flat[..., None] * width + np.arange(width)
            result = np.zeros(prod(shape), accumulator(updates.dtype))
            if updates.size:
                np.add.at(result, flat.ravel(), updates.ravel().astype(result.dtype, copy=False))
            return result.astype(updates.dtype, copy=False).reshape(shape)

        return watching_overflow(node, run, lambda updates, *indices: run(as_floats(updates), *indices))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [GATHER(cotangent, *node.args[1:]), *[None] * (len(node.args) - 1)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        count, ndim = len(args) - 1, len(_index_shape(node.args[1:]))
        if not any(mapped[1:]):
            shape = (*node.shape[:count], size, *node.shape[count:])
            return move_axis(self(move_axis(args[0], 0, ndim), *args[1:], shape=shape), count, 0)
        updates = all_batched(args[:1], mapped, size)[0]
        indices = _batch_indices(args[1:], mapped[1:], ndim)
        return self(updates, _batch_position(size, ndim), *indices, shape=(size, *node.shape))

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        hits = cast(full_mask(masks[0], node.args[0]), SINGLE)
        return node, node.with_args([hits, *node.args[1:]]) > 0

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        result = np.full(node.shape, max(mark.max(initial=0) for mark in marks[1:]))
        np.maximum.at(result, tuple(values[1:]), marks[0])
        return result

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return _axis_after_indexing(node, axis, table=node, picked=node.args[0])


POSITIONS = Positions("positions", _positions, takes="iuf")
GATHER, SCATTER = Gather("gather"), Scatter("scatter")


def axis_positions(shape: Shape, axis: int) -> Node:
    """Each element's position along `axis`, shaped to broadcast against `shape`."""
    return reshape(iota(shape[axis]), [size if i == axis % len(shape) else 1 for i, size in enumerate(shape)])


def gather_along(x: Node, positions: Node, axis: int) -> Node:
    """NumPy's `take_along_axis`, for positions known to be in range."""
    return GATHER(x, *_lines(x.shape, positions, axis))


def scatter_along(updates: Node, positions: Node, axis: int) -> Node:
    """The transpose of `gather_along`, where all three have one shape."""
    return SCATTER(updates, *_lines(updates.shape, positions, axis), shape=updates.shape)


def _lines(shape: Shape, positions: Node, axis: int) -> list[Node]:
    return [positions if i == axis else axis_positions(shape, i) for i in range(len(shape))]
