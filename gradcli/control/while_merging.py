"""Running once the `while_loop`s that take the same steps.

A tangent loop carries the loop that it comes from, and so does one that watches for kinks.
"""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.control.states import System
from gradcli.control.while_loop import WHILE, close_while, opened
from gradcli.graph.higher_order import HigherOrder, bodies_of
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK
from gradcli.graph.walk import depends_on, keeping_origin, ordered, rebuild, substitute


def _shared(a: System, b: System) -> tuple[dict[int, int], list[Node]]:
    """For each carry of `b` that always equals one of `a`, that one's place. Also `b`'s step, in terms of those."""
    pairs: dict[int, int] = {}
    for place, start in enumerate(b.starts):
        same = [own for own, x in enumerate(a.starts) if x is start and own not in pairs.values()]
        if same:
            pairs[place] = same[0]
    while True:
        outputs = substitute(b.outputs, {b.state[place]: a.state[own] for place, own in pairs.items()})
        agreeing = {place: own for place, own in pairs.items() if outputs[place] is a.outputs[own]}
        if agreeing == pairs:
            return pairs, outputs
        pairs = agreeing


def _joined(first: Node, second: Node) -> dict[Node, Node] | None:
    """What replaces each of two loops, if they stop together."""
    a, b = opened(first), opened(second)
    pairs, outputs = _shared(a, b)
    if pairs.get(0) != 0 or depends_on([second], [first]):
        return None
    extra = [place for place in range(len(b.state)) if place not in pairs]
    parts = ((a.state, b.state), (a.outputs, outputs), (a.starts, b.starts))
    state, outputs, starts = ([*own, *(other[place] for place in extra)] for own, other in parts)
    with keeping_origin() as space:
        space.span = first.span
        results = close_while(System(state, outputs, starts), first.params["max_steps"], first.params["likely_steps"])
    pairs |= {place: len(a.state) + number for number, place in enumerate(extra)}
    return {first: PACK(*results[: len(a.state)]), second: PACK(*[results[pairs[n]] for n in range(len(b.state))])}


def _one_merger(outputs: Sequence[Node]) -> dict[Node, Node] | None:
    alike: dict[tuple[Node, int], list[Node]] = {}
    for loop in (node for node in ordered(outputs) if node.op is WHILE):
        earlier = alike.setdefault((loop.args[loop.params["constants"]], loop.params["max_steps"]), [])
        for other in earlier[-4:]:
            if replaced := _joined(other, loop):
                return replaced
        earlier.append(loop)
    return None


def merge_while_loops(outputs: Sequence[Node]) -> list[Node]:
    while replaced := _one_merger(outputs):
        outputs = substitute(outputs, replaced)

    def inside(node: Node) -> Node:
        return node.op.map_bodies(node, merge_while_loops) if isinstance(node.op, HigherOrder) else node

    return rebuild(outputs, inside) if any(map(bodies_of, ordered(outputs))) else list(outputs)
