"""The commonest slip in a loss: a column of predictions against a vector of targets, which pairs each with all."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.errors import Code, Notice, Span
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.higher_order import everything_under
from gradcli.graph.node import Node
from gradcli.syntax.parser import function_at


def broadcast_warnings(outputs: Sequence[Node]) -> list[Notice]:
    found: dict[Span, Notice] = {}
    for node in everything_under(outputs):
        if not node.op.elementwise or node.ndim != 2 or node.derived or node.span is None:
            continue
        n, shapes = node.shape[0], {arg.shape for arg in node.args}
        if n > 1 and {(n, 1), (n,)} <= shapes and (n, n) not in shapes and not _is_inside_library(node.span):
            message = f"in {node.span.text}, shapes ({n}, 1) and ({n},) broadcast to ({n}, {n})"
            hint = "to pair the elements, use ravel on the column; to mean all pairs, write the vector as v[None, :]"
            found.setdefault(node.span, Notice(Code.BROADCAST, message, node.span, hint))
    return list(found.values())


def _is_inside_library(span: Span) -> bool:
    """Functions such as `outer` and `eye` broadcast on purpose."""
    name = function_at(span) or ""
    return name in FUNCTIONS and FUNCTIONS[name].family not in ("elementwise", "special")
