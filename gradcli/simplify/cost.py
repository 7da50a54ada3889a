"""A rough price for running a graph, in elements touched."""

from __future__ import annotations

from collections.abc import Container, Iterable

from gradcli.graph.interpreter import is_view
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import CONTRACT, term_count

PRODUCTS_PER_ELEMENT = 16  # the multiplications that BLAS does while memory delivers one element


def work(nodes: Iterable[Node], counted: Container[Node] | None = None) -> int:
    """Operands that are not `counted` are read for free, as when many cases go through at once and share them."""
    return sum(_own_work(node, counted) for node in nodes)


def _own_work(node: Node, counted: Container[Node] | None) -> int:
    if is_view(node) or not node.args:
        return 0
    if "body" in node.params:
        return node.params["length"] * work(ordered(node.params["body"].outputs))
    touched = max(node.size, 0, *(arg.size for arg in node.args if counted is None or arg in counted))
    if node.op is not CONTRACT:
        return touched
    return touched + term_count(node) // PRODUCTS_PER_ELEMENT
