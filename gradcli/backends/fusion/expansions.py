"""Operations that no kernel holds, in terms of those that one does."""

from __future__ import annotations

from gradcli.dtypes import FLOAT, INT, accumulator, holds
from gradcli.functions.elementwise import FLOOR
from gradcli.functions.reduce import merged_last
from gradcli.functions.running import CUMPROD
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import absolute, equal, isnan, where
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import axis_positions
from gradcli.ops.reductions import MIN, Reduction, reduce_keeping
from gradcli.ops.shapes import reshape, slice_axis

_NO_POSITION = 2.0**62


def last_product(node: Node) -> Node:
    """`prod` as the last of the running products, which show whether the order of multiplying could matter."""
    if not node.is_inexact:
        return node
    x = merged_last(cast(node.args[0], accumulator(node.dtype)), **node.params)
    last = slice_axis(CUMPROD(x, axis=node.ndim), node.ndim, -1, None)
    return cast(reshape(last, node.shape), node.dtype)


def first_extreme(extreme: Reduction, node: Node) -> Node:
    """argmax or argmin, as the least position that holds the extreme or a NaN."""
    x, axis = node.args[0], node.params["axis"]
    best = reduce_keeping(extreme, x, (axis,))
    return MIN(where(equal(x, best) | isnan(x), axis_positions(x.shape, axis), x.shape[axis]), axes=(axis,))


def whole_positions(node: Node) -> Node:
    """An index that is no int64 becomes one out of range; the host then says what is wrong with it."""
    if holds(INT, node.args[0].dtype):
        return node
    x = cast(node.args[0], FLOAT)
    return node.with_args([cast(where(equal(x, FLOOR(x)) & (absolute(x) < _NO_POSITION), x, _NO_POSITION), INT)])
