"""Writing values over an array, at positions held in arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_
from typing import Any

import numpy as np

from gradcli.dtypes import INT
from gradcli.graph.node import Node
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, Type
from gradcli.ops.arithmetic import discard, equal, maximum, where
from gradcli.ops.constants import iota
from gradcli.ops.indexing import GATHER, axis_positions
from gradcli.ops.reductions import ANY
from gradcli.ops.shapes import align_batch, all_batched, full_mask, move_axis, reshape, voids_like


class LastWriter(Primitive):
    """For each of `size` places, the last position in the last axis that names it; -1 for none."""

    def infer(self, places: Node, size: int) -> Type:
        return (*places.shape[:-1], size), INT

    def kernel(self, node: Node) -> Kernel:
        def run(places: Any) -> Any:
            writers = np.full(node.shape, -1, INT)
            stack = np.indices(places.shape, sparse=True)
            np.maximum.at(writers, (*stack[:-1], places), stack[-1])
            return writers

        return run

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(all_batched(args, mapped, size))


class Put(Primitive):
    """`put(x, values, *indices)` is `x` with the values written where a gather would read them. The last one stays.

    With `distinct`, no place is named twice. A compiled loop writes in place.
    """

    composite = has_kernel = True

    def infer(self, x: Node, values: Node, *indices: Node, distinct: bool) -> Type:
        return x.shape, x.dtype

    def kernel(self, node: Node, run_tasks: Any = None) -> Kernel:
        def run(x: Any, values: Any, *indices: Any) -> Any:
            # NumPy writes in order if it is given one flat index, but may not otherwise.
            rows = np.ravel_multi_index(indices, x.shape[: len(indices)]).ravel()
            result = np.array(x, order="C").reshape(prod(x.shape[: len(indices)]), *x.shape[len(indices) :])
            result[rows] = values.reshape(len(rows), *result.shape[1:])
            return result.reshape(x.shape)

        return run

    def expand(self, node: Node) -> Node:
        x, values, *indices = node.args
        if writes_one_row(node):
            hits = [equal(axis_positions(x.shape, axis), reshape(index, ())) for axis, index in enumerate(indices)]
            return where(reduce(and_, hits), reshape(values, x.shape[len(indices) :]), x)
        lead, rest = x.shape[: len(indices)], x.shape[len(indices) :]
        writer = reshape(LAST_WRITER(rows := _rows_named(node), size=prod(lead)), lead)
        written = GATHER(reshape(values, (rows.size, *rest)), maximum(writer, 0))
        return where(reshape(writer, lead + (1,) * len(rest)) >= 0, written, x)

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, node.with_args([*map(full_mask, masks[:2], node.args), *node.args[2:]]) if any(masks) else None

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return np.maximum(self.kernel(node)(*marks[:2], *values[2:]), max(mark.max(initial=0) for mark in marks[2:]))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        from_end = node.args[place].ndim - axis
        return node.ndim - from_end if place < 2 and from_end <= node.ndim - len(node.args[2:]) else MIXED

    def jvp(self, node: Node, tangents: Maybe) -> Node:
        x, values = (tangent or voids_like(arg) for tangent, arg in zip(tangents[:2], node.args))
        return node.with_args([x, values, *node.args[2:]])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        x, values, *indices = node.args
        share = GATHER(cotangent, *indices)
        if not node.params["distinct"]:
            rows, size = _rows_named(node), prod(x.shape[: len(indices)])
            order = iota(rows.size)
            if rows.size**2 <= size:
                later = reshape(order, (rows.size, 1)) < order
                lost = ANY(later & equal(reshape(rows, (rows.size, 1)), rows), axes=(1,))
            else:
                lost = order < GATHER(LAST_WRITER(rows, size=size), rows)
            trailing = x.ndim - len(indices)
            share = discard(reshape(lost, share.shape[: share.ndim - trailing] + (1,) * trailing), share)
        rest = node.with_args([cotangent, voids_like(values), *indices])
        return [rest if linear[0] else None, share if linear[1] else None, *[None] * len(indices)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        x, values = all_batched(args[:2], mapped, size)
        count = len(args) - 2
        ndim = values.ndim - x.ndim + count
        if not any(mapped[2:]):
            return move_axis(node.with_args([move_axis(x, 0, count), move_axis(values, 0, ndim), *args[2:]]), count, 0)
        indices = [align_batch(index, ndim) if flag else index for index, flag in zip(args[2:], mapped[2:])]
        return node.with_args([x, values, reshape(iota(size), (size, *(1,) * ndim)), *indices])


def writes_one_row(node: Node) -> bool:
    """Whether a node is a `put` that expands to a plain choice."""
    return node.op is PUT and all(index.size == 1 for index in node.args[2:])


def _rows_named(node: Node) -> Node:
    """For each set of indices of a `put`, its place among the rows that they pick from."""
    lead = node.args[0].shape[: len(node.args) - 2]
    rows = GATHER(reshape(iota(prod(lead)), lead), *node.args[2:]) if len(lead) > 1 else node.args[2]
    return reshape(rows, (rows.size,))


LAST_WRITER, PUT = LastWriter("last_writer"), Put("put")
