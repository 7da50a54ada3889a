"""Mapping a graph over a new first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gradcli.graph.node import Node
from gradcli.graph.walk import keeping_origin, ordered_from
from gradcli.ops.shapes import broadcast


def batch(outputs: Sequence[Node], stacked: Mapping[Node, Node], size: int) -> list[Node]:
    """The outputs for `size` cases at once. `stacked` maps a node to its cases, along a first axis."""
    batched = dict(stacked)
    with keeping_origin() as space:
        for node in ordered_from(stacked, outputs):
            mapped = [arg in batched for arg in node.args]
            if any(mapped) and node not in batched:
                space.span, space.derived = node.span, node.derived
                batched[node] = node.op.batch(node, [batched.get(arg, arg) for arg in node.args], mapped, size)
    return [batched.get(output) or broadcast(output, (size, *output.shape)) for output in outputs]
