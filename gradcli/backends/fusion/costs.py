"""Rough costs, in additions, and what they say about storing a value or computing it again."""

from __future__ import annotations

from collections.abc import Container, Sequence

from gradcli.backends.fusion.access import COMBINING, VIEWS
from gradcli.backends.fusion.ir import BASIC
from gradcli.graph.node import Node

_FUNCTION = 24
_COSTS = {
    **dict.fromkeys([*BASIC, *COMBINING, "where", "cast", "floor", "ceil", "rint", "trunc"], 1),
    **dict.fromkeys([*VIEWS, "constant", "void", "iota", "copy", "const", "size", "loop", "index"], 0),
    **dict.fromkeys(["embed", "concatenate", "positions", "position", "clamp", "inside", "load", "reduce"], 2),
    **dict.fromkeys(["div", "sqrt", "lorentzian", "gather"], 6),
}
_STORING = 100  # writing an element to memory and reading it back
_STORING_OVERSIZE = 1500  # the same, for an array far larger than any input or result
_LAUNCH = 20_000
_CONE_BITS = 4096


def cost_of(name: str) -> int:
    return _COSTS.get(name, _FUNCTION)


def cone_costs(nodes: Sequence[Node], stored: Container[Node]) -> dict[Node, int]:
    """What one element of each node costs, computed from the `stored` ones. Shared work counts once."""
    cones: dict[Node, int] = {}  # a bit for each unit of cost; they wrap around, since only small costs must be exact
    used = 0
    for node in nodes:
        cost = cost_of(node.op.name)
        cone = ((1 << cost) - 1) << used % _CONE_BITS
        used += cost
        for arg in node.args:
            if arg not in stored:
                cone |= cones[arg]
        cones[node] = cone
    return {node: cone.bit_count() for node, cone in cones.items()}


def storing_pays(size: int, cost: int, evaluations: int, copies: int, oversize: bool) -> bool:
    """For a node that would otherwise be written out `copies` times in code, and evaluated so often."""
    saved = (evaluations - size) * cost - evaluations
    if copies * cost > (600 if oversize else 200) and copies > 16:
        return True
    return saved > size * (_STORING_OVERSIZE if oversize else _STORING) + (_LAUNCH if copies <= 2 else 0)
