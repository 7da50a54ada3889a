"""What running a shadow costs. The screen plans by these estimates and never by the clock, so its verdicts repeat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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


SECONDS_FOR_LARGE = 0.002  # From here on, more runs in float64 are cheaper than any in higher precision.
FLOAT64 = Rates(call=1e-6, element=2e-9, product=5e-11)


def seconds(outputs: Sequence[Node], rates: Rates, terms: Callable[[Node], float] | None = None) -> float:
    """`terms` counts the products of any operation whose cost the primitive does not state, such as a solve."""
    total = 0.0
    for node in ordered(outputs):
        total += rates.call
        if isinstance(node.op, HigherOrder):
            each = sum(seconds(body.outputs, rates, terms) for body in node.op.bodies(node))
            total += node.op.expected_trips(node) * each
        elif node.op.is_view or not node.args:
            continue
        elif node.op.moves_data:
            total += node.size * rates.element / 10
        else:
            products = node.op.cost(node) * PRODUCTS_PER_ELEMENT + (terms(node) if terms else 0)
            total += max(node.size, node.args[0].size) * rates.element + products * rates.product
    return total
