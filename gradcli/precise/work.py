"""The limit on the work of a run in arbitrary precision."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli import limits
from gradcli.errors import ComputeError
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import Contract, term_count
from gradcli.precise.linear_algebra import MATRIX_KERNELS, matrix_work


class TooMuchWork(ComputeError):
    def __init__(self, amount: str) -> None:
        super().__init__(
            f"arbitrary precision would take {amount} operations; its limit is {limits.PRECISE_OPERATIONS:,}",
            hint="use smaller inputs, fewer results (--only, --index), or --check, which samples",
        )


def work_of(outputs: Sequence[Node]) -> int:
    """About how many operations on single numbers a run takes. A loop of unknown length is counted as it runs."""
    total = 0
    for node in ordered(outputs):
        if isinstance(node.op, HigherOrder):
            total += (node.op.trip_count(node) or 0) * sum(work_of(body.outputs) for body in node.op.bodies(node))
        elif isinstance(node.op, Contract):
            total += term_count(node)
        elif node.op in MATRIX_KERNELS:
            total += matrix_work(node)
        elif not node.op.moves_data or node.size > limits.PRECISE_OPERATIONS:
            total += max(x.size for x in (node, *node.args))
    return total


def require_small(outputs: Sequence[Node]) -> None:
    if (work := work_of(outputs)) > limits.PRECISE_OPERATIONS:
        raise TooMuchWork(f"{work:,}")
