"""What running a shadow costs. The screen plans by these estimates and never by the clock, so its verdicts repeat."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import PRODUCTS_PER_ELEMENT


class Rates(NamedTuple):
    """Seconds for a kernel's call, for an element of its result, and for a term of a matrix product."""

    call: float
    element: float
    product: float


def seconds(outputs: Sequence[Node], rates: Rates) -> float:
    total = 0.0
    for node in ordered(outputs):
        total += rates.call
        if isinstance(node.op, HigherOrder):
            total += node.op.expected_trips(node) * sum(seconds(body.outputs, rates) for body in node.op.bodies(node))
        elif node.op.moves_data:
            total += 0 if node.op.is_view else node.size * min(rates.element, 1e-8)
        elif node.args:
            elements = max(node.size, node.args[0].size)
            total += elements * rates.element + node.op.cost(node) * PRODUCTS_PER_ELEMENT * rates.product
    return total
