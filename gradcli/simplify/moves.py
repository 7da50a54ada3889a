"""Exact rewrites of rearrangements that undo each other."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.graph.node import Node
from gradcli.ops.arithmetic import add
from gradcli.ops.constants import IOTA, void
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import (
    BROADCAST,
    CONCATENATE,
    EMBED,
    SLICE,
    TRANSPOSE,
    embed,
    reshape,
    slice_axis,
    sliced,
    transpose,
)
from gradcli.simplify.rewriter import rule


def composed(outer: Sequence[range], inner: Sequence[range]) -> list[range]:
    """For each axis, the positions of `outer` that `inner` picks."""
    return [
        range(first[then[0]], first[then[-1]] + first.step * then.step, first.step * then.step) if then else range(0)
        for first, then in zip(outer, inner)
    ]


@rule(SLICE, EMBED, exact=True)
def merged_ranges(node: Node) -> Node | None:
    (inner,) = node.args
    if inner.op is not node.op:
        return None
    if node.op is SLICE:
        return sliced(inner.args[0], composed(inner.params["ranges"], node.params["ranges"]))
    return embed(inner.args[0], composed(node.params["ranges"], inner.params["ranges"]), node.shape)


@rule(SLICE, exact=True)
def slice_of_placed(node: Node) -> Node | None:
    """A slice that lies all inside what was embedded, or all outside it."""
    (inner,) = node.args
    if inner.op is not EMBED or not node.size or not inner.args[0].size:
        return None
    pairs = list(zip(node.params["ranges"], inner.params["ranges"]))
    if any(max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1]) for a, b in pairs):
        return void(node.dtype)
    if not all(a[0] in b and a[-1] in b and (len(a) == 1 or a.step % b.step == 0) for a, b in pairs):
        return None
    steps = [a.step // b.step if len(a) > 1 else 1 for a, b in pairs]
    return sliced(inner.args[0], [range(b.index(a[0]), b.index(a[-1]) + s, s) for (a, b), s in zip(pairs, steps)])


@rule(SLICE, exact=True)
def slice_of_joined(node: Node) -> Node | None:
    """A slice that lies within one of a few joined parts."""
    (inner,) = node.args
    if inner.op is not CONCATENATE or not node.size or len(inner.args) > 64:
        return None
    axis, ranges, start = inner.params["axis"], list(node.params["ranges"]), 0
    for part in inner.args:
        along = range(ranges[axis].start - start, ranges[axis].stop - start, ranges[axis].step)
        if along[0] in range(part.shape[axis]) and along[-1] in range(part.shape[axis]):
            return sliced(part, [*ranges[:axis], along, *ranges[axis + 1 :]])
        start += part.shape[axis]
    return None


@rule(SLICE, TRANSPOSE, exact=True)
def move_before_broadcast(node: Node) -> Node | None:
    (inner,) = node.args
    if inner.op is not BROADCAST or not node.size or not inner.args[0].shape:
        return None
    small = reshape(inner.args[0], (1,) * (node.ndim - inner.args[0].ndim) + inner.args[0].shape)
    if node.op is not SLICE:
        return transpose(small, node.params["order"])
    return sliced(small, [along if size > 1 else range(1) for along, size in zip(node.params["ranges"], small.shape)])


@rule(add, exact=True)
def embedded_alike(node: Node) -> Node | None:
    a, b = node.args
    if a.op is b.op is EMBED and a.params == b.params:
        return a.with_args([node.with_args([a.args[0], b.args[0]])])
    return None


@rule(GATHER, SCATTER, exact=True)
def counting_index(node: Node) -> Node | None:
    if len(node.args) != 2 or node.args[1].op is not IOTA:
        return None
    x, index = node.args
    return slice_axis(x, 0, 0, index.size) if node.op is GATHER else embed(x, list(map(range, x.shape)), node.shape)


@rule(SUM, exact=True)
def sum_of_one(node: Node) -> Node | None:
    return reshape(node.args[0], node.shape) if node.size and node.args[0].size == node.size else None
