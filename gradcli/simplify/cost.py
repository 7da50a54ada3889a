"""A rough price for running a graph, in elements touched."""

from __future__ import annotations

from collections.abc import Container, Iterable

from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered


def work(nodes: Iterable[Node], counted: Container[Node] | None = None) -> int:
    """Operands that are not `counted` are read for free, as when many cases go through at once and share them."""
    return sum(_own_work(node, counted) for node in nodes)


def _own_work(node: Node, counted: Container[Node] | None) -> int:
    if node.op.is_view or not node.args:
        return 0
    if isinstance(node.op, HigherOrder):
        return node.op.expected_trips(node) * sum(work(ordered(body.outputs)) for body in node.op.bodies(node))
    return node.op.cost(node) + max(node.size, 0, *(arg.size for arg in node.args if counted is None or arg in counted))
