"""From a graph without markers to the one that runs. It can no longer be differentiated."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.graph.node import Node
from gradcli.simplify import exact  # noqa: F401  (registers its rules)
from gradcli.simplify.loops import prune_loops
from gradcli.simplify.rewriter import apply_rules, expand_composites


def simplify(outputs: Sequence[Node], rounding: bool) -> list[Node]:
    """`rounding` allows rewrites that change the last bits."""
    return prune_loops(apply_rules(expand_composites(outputs), rounding))
