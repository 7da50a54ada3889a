"""Rough costs, in additions, and what they say about storing a value or computing it again."""

from __future__ import annotations

from collections.abc import Container, Sequence

from gradcli.backends.fusion.access import COMBINING, short_row
from gradcli.backends.fusion.ir import BASIC
from gradcli.graph.node import Node

_FUNCTION = 24
_COSTS = {  # They go by the name of a primitive or of an operation of the IR. Any other costs a _FUNCTION.
    **dict.fromkeys([*BASIC, *(op.name for op in COMBINING), "where", "cast", "floor", "ceil", "rint", "trunc"], 1),
    **dict.fromkeys(["reshape", "transpose", "broadcast", "slice", "constant", "void", "iota", "copy"], 0),
    **dict.fromkeys(["const", "size", "loop", "index"], 0),
    **dict.fromkeys(["embed", "concatenate", "positions", "position", "clamp", "inside", "load", "reduce"], 2),
    **dict.fromkeys(["conj", "real", "imag", "times_i", "copysign"], 1),
    **dict.fromkeys(["div", "sqrt", "lorentzian", "gather", "running"], 6),
}
_STORING = 100  # This is the cost of writing an element to memory and reading it back.
_STORING_OVERSIZE = 1500  # It is dearer for an array far larger than any input or result.
_LAUNCH = 20_000
_WORK_BITS = 4096


def cost_of(name: str) -> int:
    return _COSTS.get(name, _FUNCTION)


def recomputation_costs(nodes: Sequence[Node], stored: Container[Node]) -> dict[Node, int]:
    """What one element of each node costs, computed from the `stored` ones. Shared work counts once."""
    # Each node owns a bit for each unit of its cost, so `|` joins the work of its arguments without counting any twice.
    # The bits wrap around, since only small costs must be exact.
    work: dict[Node, int] = {}
    used = 0
    for node in nodes:
        cost = cost_of(node.op.name) * (short_row(node) or 1)
        work[node] = ((1 << cost) - 1) << used % _WORK_BITS
        used += cost
        for arg in node.args:
            if arg not in stored:
                work[node] |= work[arg]
    return {node: bits.bit_count() for node, bits in work.items()}


def storing_pays(size: int, cost: int, evaluations: int, copies: int, oversize: bool) -> bool:
    """For a node that would otherwise be written out `copies` times in code, and evaluated so often."""
    saved = (evaluations - size) * cost - evaluations
    if copies * cost > (600 if oversize else 200) and copies > 16:
        return True
    return saved > size * (_STORING_OVERSIZE if oversize else _STORING) + (_LAUNCH if copies <= 2 else 0)
