"""From a graph without markers to the one that runs. It can no longer be differentiated."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.graph.higher_order import bodies_of
from gradcli.graph.node import Node
from gradcli.graph.walk import ordered
from gradcli.ops.shapes import EMBED
from gradcli.simplify import exact, moves  # noqa: F401  (they register their rules)
from gradcli.simplify.pieces import MANY_PIECES, scatter_pieces
from gradcli.simplify.rewriter import apply_rules, expand_composites

_LONG_GRAPH, _TINY_ARRAY = 2000, 64  # trying the rules on a node takes longer than running it on so few elements


def simplify(outputs: Sequence[Node], rounding: bool, once: bool = False, compiled: bool = False) -> list[Node]:
    """`rounding` allows rewrites that change the last bits. A graph that runs `once` may not repay any.

    `compiled` says that loops will run as machine code, where a step costs little.
    """
    nodes = ordered(outputs)
    if sum(node.op is EMBED for node in nodes) >= MANY_PIECES:
        nodes = ordered(outputs := scatter_pieces(nodes, outputs, rounding))
    long = once and len(nodes) > _LONG_GRAPH and not any(map(bodies_of, nodes))
    if long and sum(node.size for node in nodes) < _TINY_ARRAY * len(nodes):
        return expand_composites(outputs) if any(node.op.composite for node in nodes) else list(outputs)
    if rounding:
        import gradcli.simplify.rounding  # noqa: F401
    outputs = apply_rules(outputs, rounding)
    if not any(map(bodies_of, ordered(outputs))):
        return outputs
    from gradcli.control.scan_hoisting import hoist
    from gradcli.control.scan_pruning import merge_loops, prune_loops
    from gradcli.control.while_merging import merge_while_loops

    outputs = merge_loops(merge_while_loops(outputs))
    return prune_loops(apply_rules(hoist(prune_loops(outputs), rounding, compiled), rounding))
