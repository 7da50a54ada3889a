"""Rewrites that let more of a graph fuse."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from gradcli.backends.fusion.access import SHORT_AXIS, has_plain_layout, is_combining
from gradcli.backends.fusion.reshapes import merged_later
from gradcli.dtypes import FLOAT, SINGLE, accumulator, real_dtype
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered, rebuild
from gradcli.ops.arithmetic import equal, where
from gradcli.ops.constants import constant, void
from gradcli.ops.contraction import CONTRACT, term_count
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import GATHER, SCATTER, axis_positions, counted_axis
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import EMBED, RESHAPE, TRANSPOSE, broadcast, embed, reshape, transpose


def prepare(outputs: Sequence[Node], small_product: int) -> list[Node]:
    """Contractions of at most `small_product` terms become sums, as do those that BLAS would do no faster."""

    def rewrite(node: Node) -> Node:
        if node.op is EMBED:
            return _as_gather(node) or node
        if (
            node.op is CONTRACT
            and real_dtype(node.dtype) in (SINGLE, FLOAT)
            and is_sum_of_products(node, small_product)
        ):
            return as_sum(node)
        return (node.op is SCATTER and node.is_float and _as_choice(node)) or _widened(node)

    outputs = rebuild(outputs, rewrite)
    if any(node.op is RESHAPE and not has_plain_layout(node) for node in ordered(outputs)):
        outputs = rebuild(outputs, lambda node: merged_later(node) or node)
    return outputs


def _widened(node: Node) -> Node:
    """A long float32 sum adds up in float64, as on the host."""
    if node.op not in (SUM, SCATTER) or real_dtype(node.dtype) != SINGLE or not is_combining(node):
        return node
    return cast(node.with_args([cast(node.args[0], accumulator(node.dtype)), *node.args[1:]]), node.dtype)


def _as_gather(node: Node) -> Node | None:
    """An embedding with steps reads through a table for each such axis, if those are small beside the result."""
    x, ranges = node.args[0], list(node.params["ranges"])
    stepping = [axis for axis, along in enumerate(ranges) if abs(along.step) > 1 and len(along) > 1]
    if not stepping or not x.size or any(node.shape[axis] * SHORT_AXIS > node.size for axis in stepping):
        return None
    positions, masks = [axis_positions(x.shape, axis) for axis in range(x.ndim)], []
    for axis in stepping:
        table = np.full(node.shape[axis], -1)
        table[ranges[axis]] = range(x.shape[axis])
        table = table.reshape([-1 if other == axis else 1 for other in range(x.ndim)])
        positions[axis], ranges[axis] = constant(table.clip(0)), range(node.shape[axis])
        masks.append(constant(table >= 0))
    spread = where(reduce(and_, masks), GATHER(x, *positions), void(x.dtype))
    return embed(spread, ranges, node.shape)


def _as_choice(node: Node) -> Node | None:
    """A scatter of one element to each row, as for class labels, is a comparison with the row's positions."""
    updates, *indices = node.args
    axes = [counted_axis(index) if index.size == size else None for index, size in zip(indices, node.shape)]
    if len(indices) != node.ndim or axes.count(None) != 1 or not node.size:
        return None
    free = axes.index(None)
    counted = [axis for axis in axes if axis is not None]
    if counted != sorted(set(counted)) or updates.size * node.shape[free] != node.size:
        return None
    column = [1 if axis == free else size for axis, size in enumerate(node.shape)]
    chosen = reshape(broadcast(indices[free], updates.shape), column)
    return where(equal(chosen, axis_positions(node.shape, free)), reshape(updates, column), 0)


def is_sum_of_products(node: Node, small_product: int) -> bool:
    """Whether a contraction is fused."""
    return 0 < term_count(node) <= max(small_product, SHORT_AXIS * max(x.size for x in (node, *node.args)))


def as_sum(node: Node) -> Node:
    """A contraction as a sum of the product of its operands, each given an axis for every label."""
    (a, b, *live), (left, right, out) = node.args, node.params["labels"]
    size = dict(zip(left + right, a.shape + b.shape))
    # The loops follow the largest array through memory.
    largest, leading = max((a, left), (b, right), (node, out), key=lambda pair: pair[0].size)
    if largest.op is TRANSPOSE:
        leading = [leading[largest.params["order"].index(axis)] for axis in range(largest.ndim)]
    order = list(dict.fromkeys([*leading, *left, *right]))

    def aligned(x: Node, labels: Sequence[int]) -> Node:
        moved = transpose(x, [labels.index(label) for label in order if label in labels])
        return reshape(moved, [size[label] if label in labels else 1 for label in order])

    axes = tuple(axis for axis, label in enumerate(order) if label not in out)
    terms = aligned(a, left) * aligned(b, right)
    if live:
        terms = where(aligned(live[0], left) & aligned(live[1], right), terms, 0)
    total = _widened(SUM(terms, axes=axes))
    kept = [label for label in order if label in out]
    return transpose(total, [kept.index(label) for label in out])
