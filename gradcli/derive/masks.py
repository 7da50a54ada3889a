"""Keeping what was discarded from turning a result into NaN.

Selection (an untaken branch, an element not indexed, a zero seed) leaves a void zero in a tangent. In the plain graph
it is 0, and 0*inf is NaN. This pass gives each value that may hold voids a boolean mask of its live elements, and
keeps products at zero where a factor is not live. A zero that was computed stays live, so `cos(sqrt(x))` at 0 is
still NaN, and is reported. Masks cost time, so the runtime asks for them only after a plain run met a non-finite value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM
from gradcli.graph.walk import keeping_origin, ordered


def masked(outputs: Sequence[Node], given: Mapping[Node, Node] | None = None) -> tuple[list[Node], list[Node | None]]:
    """The outputs with voids respected, and their masks. A mask broadcasts against its value; None is all live."""
    new: dict[Node, Node] = {}
    masks: dict[Node, Any] = dict(given or {})
    with keeping_origin() as space:
        for node in ordered(outputs):
            space.span, space.derived = node.span, node.derived
            new[node] = node.with_args([new[arg] for arg in node.args])
            if node.op is ITEM:
                masks[node] = masks.get(node.args[0]) and masks[node.args[0]][node.params["index"]]
            elif node not in masks and node.is_differentiable:
                new[node], masks[node] = node.op.masked(new[node], [masks.get(arg) for arg in node.args])
    return [new[output] for output in outputs], [masks.get(output) for output in outputs]
