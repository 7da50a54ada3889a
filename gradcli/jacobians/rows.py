"""The gradient of a table that is looked up, as the rows that it touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradcli.graph.node import Node
from gradcli.graph.primitive import total
from gradcli.graph.walk import keeping_origin, ordered
from gradcli.ops.arithmetic import add, mul, neg, sub
from gradcli.ops.constants import VOID, iota, uniform_value
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import SCATTER
from gradcli.ops.markers import WATCHING
from gradcli.ops.shapes import BROADCAST, EMBED, RESHAPE, broadcast, concatenate, embed, reshape, sliced


class Rows(NamedTuple):
    """A gradient as `values[k]` added to row `rows[k]` (rows may repeat), plus `rest`. Either part may be None."""

    rows: Node | None
    values: Node | None
    rest: Node | None


def split_rows(gradient: Node) -> Rows:
    """Separate what lookups contribute to a gradient, without forming anything of the table's size for them."""
    if gradient.op is WATCHING:
        return _each(split_rows(gradient.args[0]), lambda part: WATCHING(part, *gradient.args[1:]))
    split: dict[Node, Rows] = {}
    with keeping_origin() as space:
        for node in ordered([gradient]):
            if node.shape and node.shape[:1] == gradient.shape[:1]:
                space.span, space.derived = node.span, node.derived
                split[node] = _split(node, [split.get(arg) for arg in node.args])
    return split.get(gradient) or Rows(None, None, gradient)


def _each(parts: Rows, change: Callable[[Node], Node]) -> Rows:
    return Rows(parts.rows, parts.values and change(parts.values), parts.rest and change(parts.rest))


def _split(node: Node, args: Sequence[Rows | None]) -> Rows:
    if node.op is SCATTER:
        return _scattered(node)
    if node.op is EMBED and node.args[0].shape[0] < node.shape[0]:
        down, *across = node.params["ranges"]
        values = embed(node.args[0], [range(len(down)), *across], (len(down), *node.shape[1:]))
        return Rows(sliced(iota(node.shape[0]), [down]), values, None)
    if node.op in (EMBED, RESHAPE) and (inner := args[0]) and inner.rows and inner.values:
        shape = (inner.rows.size, *node.shape[1:])
        if node.op is RESHAPE:
            return Rows(inner.rows, reshape(inner.values, shape), inner.rest and node.with_args([inner.rest]))
        down, *across = node.params["ranges"]
        if down.step == 1:
            values = embed(inner.values, [range(shape[0]), *across], shape)
            return Rows(inner.rows, values, inner.rest and node.with_args([inner.rest]))
    if node.op is BROADCAST and node.args[0].op is VOID:
        return Rows(None, None, None)
    if node.op is neg or node.op is CAST or (node.op is mul and uniform_value(node.args[0]) and not node.args[0].shape):
        if (inner := args[-1]) and inner.rows:
            return _each(inner, lambda part: node.with_args([*node.args[:-1], part]))
    elif node.op in (add, sub) and args[0] and args[1] and (args[0].rows or args[1].rows):
        if node.args[0].shape != node.args[1].shape:
            return Rows(None, None, node)
        parts = [args[0], args[1] if node.op is add else _each(args[1], neg)]
        looked_up = [(part.rows, part.values) for part in parts if part.rows]
        rows, values = (concatenate(pieces, 0) for pieces in zip(*looked_up))
        return Rows(rows, values, total(part.rest for part in parts))
    return Rows(None, None, node)


def _scattered(node: Node) -> Rows:
    updates, *indices = node.args
    lookups = updates.shape[: updates.ndim + len(indices) - node.ndim]
    rows, *within = (reshape(broadcast(index, lookups), [broadcast(index, lookups).size]) for index in indices)
    values = reshape(updates, (rows.size, *node.shape[len(indices) :]))
    if within:
        values = SCATTER(values, iota(rows.size), *within, shape=(rows.size, *node.shape[1:]))
    return Rows(rows, values, None)
