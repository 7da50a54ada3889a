"""What a loop keeps for its derivative.

By default that is each carry at each step. But a step that reads a few elements of a large carry needs only those
again, so the loop keeps them instead. It keeps the results of inner loops and solvers too, if there is room, rather
than run those twice.
"""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.control.deferred_sums import spare_bytes
from gradcli.graph.higher_order import held_bodies
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM
from gradcli.graph.walk import dependents, ordered

_SMALL_CARRY = 16  # elements
_SHARE = 4  # A value is small beside a carry if it has at most one element for this many.


def _small_reads(carry: Sequence[Node], tangents: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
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


def residuals(carry: Sequence[Node], tangents: Sequence[Node], seeds: Sequence[Node], length: int) -> list[Node]:
    """The values of a body to keep from each of `length` steps, for its `tangents`, which are linear in `seeds`."""
    kept = _small_reads(carry, tangents, seeds)
    nodes = ordered(tangents, set(kept))
    linear = dependents(nodes, seeds)
    results = {x for x in nodes if x.op is ITEM and x not in linear and held_bodies(x.args[0])}.difference(kept)
    needed = [node for node in ordered(tangents, results.union(kept)) if node in results]
    return kept + needed if length * sum(node.nbytes for node in needed) <= spare_bytes() // 4 else kept
