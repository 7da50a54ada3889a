"""Proving from a linear graph alone that it never mixes the rows of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from gradcli.control.scan import SCAN, sections
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM
from gradcli.graph.walk import ordered
from gradcli.ops.constants import IOTA
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.reductions import AlongAxis
from gradcli.ops.shapes import RESHAPE

MIXED = -1
SOLVES = ("solve", "solve_triangular")  # (matrices, right sides): linear in each column of the second


def rows_independent(images: Sequence[Node], sources: Sequence[Node]) -> bool:
    """Whether row i of each image certainly reads only row i of the sources, which have two rows or more."""
    return all(axis in (0, None) for axis in _row_axes(images, dict.fromkeys(sources, 0)))


def counted_axis(index: Node) -> int | None:
    """The axis, counted from the end, along which an index array is just 0, 1, 2..., if it is."""
    source = index
    while source.op in (RESHAPE, POSITIONS):
        source = source.args[0]
    counts = source.op is IOTA and index.size > 1
    return index.shape.index(index.size) - index.ndim if counts and index.size in index.shape else None


def _row_axes(outputs: Sequence[Node], given: Mapping[Node, int | None]) -> list[int | None]:
    """For each output, the axis along which the rows lie, or MIXED. None if it does not read them."""
    axes: dict[Node, Any] = dict(given)
    for node in ordered(outputs, given):
        inner = [axes.get(arg) for arg in node.args]
        if node in given or all(axis is None for axis in inner):
            continue
        if MIXED in inner:
            axes[node] = MIXED
        elif node.op is ITEM:
            axes[node] = axes[node.args[0]][node.params["index"]]
        elif node.op is SCAN:
            axes[node] = _through_loop(node, inner)
        else:
            axes[node] = _agreed(*[_through(node, i, axis) for i, axis in enumerate(inner) if axis is not None])
    return [axes.get(output) for output in outputs]


def _agreed(*axes: int | None) -> int | None:
    found = set(axes) - {None}
    return MIXED if len(found) > 1 else next(iter(found), None)


def _through(node: Node, place: int, axis: int) -> int:
    """The result's axis that an argument's axis becomes, element for element."""
    name, arg, params = node.op.name, node.args[place], node.params
    if node.op.elementwise or name == "broadcast" or (name == "kink" and not place):
        return axis + node.ndim - arg.ndim
    if name == "transpose":
        return params["order"].index(axis)
    if name == "reshape":
        same = (prod(arg.shape[:axis]), arg.shape[axis])
        return next((i for i, size in enumerate(node.shape) if (prod(node.shape[:i]), size) == same), MIXED)
    if name in ("slice", "embed"):
        whole = params["ranges"][axis] == range(arg.shape[axis]) == range(node.shape[axis])
        return axis if whole else MIXED
    if name == "sum":
        return MIXED if axis in params["axes"] else axis - sum(gone < axis for gone in params["axes"])
    if name == "contract":
        label, out = params["labels"][place][axis], params["labels"][2]
        return out.index(label) if label in out else MIXED
    if name == "concatenate" or isinstance(node.op, AlongAxis):
        return MIXED if axis == params["axis"] or node.ndim != arg.ndim else axis
    if name in ("gather", "scatter"):
        return _through_indexing(node, axis)
    return axis if name in SOLVES and axis != node.ndim - 2 else MIXED


def _through_indexing(node: Node, axis: int) -> int:
    arg, *indices = node.args
    table, picked = (arg, node) if node.op.name == "gather" else (node, arg)
    trailing = table.ndim - len(indices)
    if axis >= arg.ndim - trailing:
        return axis + node.ndim - arg.ndim
    for own, index in enumerate(indices):
        if (counted := counted_axis(index)) is not None and index.size == table.shape[own]:
            along = picked.ndim - trailing + counted
            if axis == (own if arg is table else along):
                return along if arg is table else own
    return MIXED


def _through_loop(node: Node, axes: Sequence[int | None]) -> list[int | None] | int:
    body = node.params["body"]
    constants, carry, xs = sections(node, axes)
    if 0 in xs:
        return MIXED
    rows = [axis and axis - 1 for axis in xs]
    while True:
        found = _row_axes(body.outputs, dict(zip(body.params, constants + carry + rows)))
        if (settled := list(map(_agreed, carry, found))) == carry:
            return carry + [axis if axis in (None, MIXED) else axis + 1 for axis in found[len(carry) :]]
        carry = settled
