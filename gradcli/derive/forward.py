"""Forward mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradcli.graph.node import Node
from gradcli.graph.walk import OutOfReach, keeping_origin, ordered
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import broadcast


class Tangents:
    """The derivative along one direction. It remembers its work, so repeating it costs polynomially."""

    def __init__(self, seeds: Mapping[Node, Node]) -> None:
        self.seeds = seeds
        self.known: dict[Node, Any] = {}

    def of(self, outputs: Sequence[Node]) -> list[Node | None]:
        """Each output's tangent; None where it is zero."""
        known = self.known
        with keeping_origin() as space:
            space.derived = True
            for node in ordered(outputs, known):
                if node not in known:
                    space.span = node.span
                    known[node] = self.tangent(node)
        return [known[output] for output in outputs]

    def tangent(self, node: Node) -> Any:
        """A node's tangent, once those of its arguments are known."""
        tangents = [self.known[arg] for arg in node.args]
        tangent = None
        if any(tangents) and node.is_differentiable:
            tangent = node.op.jvp(node, tangents)
            if node.parts is None and tangent:
                tangent = broadcast(cast(tangent, node.dtype), node.shape)
        if node in self.seeds:  # one variable may be computed from another
            tangent = tangent + self.seeds[node] if tangent else self.seeds[node]
        return tangent


def push_forward(outputs: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node | None]:
    tangents, older = Tangents(seeds), OutOfReach(seeds)
    # Each derivative inside a long program then costs only its own size.
    tangents.known = {node: None for node in ordered(outputs, older) if node in older}
    return tangents.of(outputs)
