"""What a loop keeps for its derivative.

By default that is each carry at each step. But a step that reads a few elements of a large carry needs only those
again, so the loop keeps them instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.graph.node import Node
from gradcli.graph.walk import dependents, ordered

_SMALL_CARRY = 16  # elements
_SHARE = 4  # A value is small beside a carry if it has at most one element for this many.


def small_reads(carry: Sequence[Node], tangents: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
    """Values of a body from which its `tangents` can be computed without the large carries that they come from."""
    nodes, kept = ordered(tangents), dict[Node, None]()
    linear = dependents(nodes, seeds)
    for param in (param for param in carry if param.size > _SMALL_CARRY):
        large, reads = {param}, set[Node]()
        for node in nodes:
            if node not in linear and not large.isdisjoint(node.args):
                (reads if node.parts is None and _SHARE * node.size <= param.size else large).add(node)
        needed = ordered(tangents, reads)
        wanted = [node for node in needed if node in reads]
        if param not in needed and 2 * sum(node.nbytes for node in wanted) <= param.nbytes:
            kept.update(dict.fromkeys(wanted))
    return list(kept)
