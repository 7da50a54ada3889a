"""Proving from a linear graph alone that it never mixes the rows of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, MIXED
from gradcli.graph.walk import ordered


def rows_independent(images: Sequence[Node], sources: Sequence[Node]) -> bool:
    """Whether row i of each image certainly reads only row i of the sources, which have two rows or more."""
    return all(axis in (0, None) for axis in row_axes(images, dict.fromkeys(sources, 0)))


def row_axes(outputs: Sequence[Node], given: Mapping[Node, int | None]) -> list[int | None]:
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
        elif isinstance(node.op, HigherOrder):
            axes[node] = node.op.axes_after(node, inner)
        else:
            axes[node] = agreed(
                *[node.op.axis_after(node, i, axis) for i, axis in enumerate(inner) if axis is not None]
            )
    return [axes.get(output) for output in outputs]


def agreed(*axes: int | None) -> int | None:
    found = set(axes) - {None}
    return MIXED if len(found) > 1 else next(iter(found), None)
