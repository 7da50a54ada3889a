"""From a graph without markers to the one that runs. It can no longer be differentiated."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.derive.scan import SCAN
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered
from gradcli.simplify import exact, moves  # noqa: F401  (they register their rules)
from gradcli.simplify.rewriter import apply_rules


def simplify(outputs: Sequence[Node], rounding: bool) -> list[Node]:
    """`rounding` allows rewrites that change the last bits."""
    if rounding:
        import gradcli.simplify.rounding  # noqa: F401
    outputs = apply_rules(outputs, rounding)
    if all(node.op is not SCAN for node in ordered(outputs)):
        return outputs
    from gradcli.simplify.hoisting import hoist
    from gradcli.simplify.loops import merge_loops, prune_loops

    return prune_loops(apply_rules(hoist(prune_loops(merge_loops(outputs)), rounding), rounding))
