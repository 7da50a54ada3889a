"""Going around what the screen cannot run, such as a solver: its results become inputs of the shadow."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.derive.kinks import made_from
from gradcli.graph.higher_order import bodies_of, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM
from gradcli.graph.walk import ordered


def _obstacles_in(node: Node) -> list[Node]:
    inside = [x for body in bodies_of(node) for x in everything_under(body.outputs)]
    return [x for x in (node, *inside) if not x.op.screenable]


def unscreened_values(outputs: Sequence[Node]) -> dict[Node, Node]:
    """Each value that the outputs read from an obstacle, with that obstacle. A loop counts as its least accurate."""
    if all(node.op.screenable for node in everything_under(outputs)):
        return {}
    found = {}
    for node in ordered(outputs):
        if obstacles := _obstacles_in(node):
            found[node] = max(obstacles, key=lambda x: x.op.accuracy(x))
        elif node.op is ITEM and node.args[0] in found:
            found[node] = found[node.args[0]]
    return {node: found[node] for node in made_from(outputs, found) if node in found}
