"""Letting reshapes that merge axes fuse.

A kernel can address an axis that is split, but not one that is merged. So a merge is put off: the elementwise
operations and reductions that read it work on the finer shape, with their other operands split to match. It ends up on
an array that is stored anyway, where it costs nothing.
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from math import prod
from operator import mul

from gradcli.backends.fusion.access import MOVING, has_plain_layout, reduced_axes
from gradcli.graph.node import Node, Shape
from gradcli.limits import AXES
from gradcli.ops.shapes import RESHAPE, broadcast, reshape


def _finer_shape(node: Node) -> Shape | None:
    """For a merging reshape of something that a kernel could compute: the shape that splits both of its shapes."""
    if node.op is not RESHAPE or not node.size or has_plain_layout(node):
        return None
    x = node.args[0]
    cuts = sorted({1, *accumulate(x.shape, mul), *accumulate(node.shape, mul)})
    if not (x.op.elementwise or x.op in MOVING) or len(cuts) > AXES or any(b % a for a, b in pairwise(cuts)):
        return None
    return tuple(b // a for a, b in pairwise(cuts))


def merged_later(node: Node) -> Node | None:
    if node.op.elementwise:
        shape = next(filter(None, (_finer_shape(arg) for arg in node.args if arg.shape == node.shape)), None)
        if shape is None:
            return None
        args = [reshape(broadcast(arg, node.shape), shape) if arg.shape else arg for arg in node.args]
        return reshape(node.with_args(args), node.shape)
    if not reduced_axes(node) or (shape := _finer_shape(x := node.args[0])) is None:
        return None
    spans = [range(prod(x.shape[:axis]), prod(x.shape[: axis + 1])) for axis in reduced_axes(node)]
    axes = tuple(axis for axis in range(len(shape)) if any(prod(shape[:axis]) in span for span in spans))
    return reshape(node.op(reshape(x, shape), axes=axes), node.shape)
