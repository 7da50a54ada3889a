"""A rough price for running a graph, in elements touched."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from gradcli.graph.node import Node
from gradcli.graph.plan import is_view
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import CONTRACT

PRODUCTS_PER_ELEMENT = 16  # the multiplications that BLAS does while memory delivers one element


def work(nodes: Iterable[Node]) -> int:
    return sum(map(_own_work, nodes))


def _own_work(node: Node) -> int:
    if is_view(node) or not node.args:
        return 0
    if "body" in node.params:
        return node.params["length"] * work(ordered(node.params["body"].outputs))
    touched = max(node.size, *(arg.size for arg in node.args))
    if node.op is not CONTRACT:
        return touched
    left, right, _ = node.params["labels"]
    sizes = dict(zip(left + right, node.args[0].shape + node.args[1].shape))
    return touched + prod(sizes.values()) // PRODUCTS_PER_ELEMENT
