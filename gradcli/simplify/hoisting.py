"""Moving out of a loop what does not wait for its carry, to be done for all steps at once."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.derive.accumulation import spare_bytes
from gradcli.derive.batching import batch
from gradcli.derive.scan import close_scan, sections
from gradcli.graph.node import Node
from gradcli.graph.plan import is_view
from gradcli.graph.primitive import PACK, placeholder
from gradcli.graph.walk import dependents, ordered, substitute
from gradcli.simplify.loops import replacing_loops

_SHORTEST_LOOP = 4
_WIDEST_ROW = 1 << 10  # elements; wider rows gain nothing from longer arrays, except in a matrix product


def hoist(outputs: Sequence[Node], rounding: bool) -> list[Node]:
    """Sums and contractions move only with `rounding`: for all steps at once they add in another order."""
    return replacing_loops(outputs, lambda loop, args: _hoisted(loop.with_args(args), rounding))


def _can_move(node: Node, rounding: bool) -> bool:
    if node.op.name == "contract":
        return rounding
    small = all(part.size <= _WIDEST_ROW for part in (node, *node.args[:1])) or is_view(node)
    return small and (node.op.elementwise or node.op.moves_data or (rounding and node.op.name == "sum"))


def _hoisted(loop: Node, rounding: bool) -> Node:
    length, body = loop.params["length"], loop.params["body"]
    constants, init, xs = sections(loop, loop.args)
    carry = [placeholder(x.shape, x.dtype) for x in init]
    rows = {x: placeholder(x.shape[1:], x.dtype) for x in xs}
    outputs = body._replace(outputs=tuple(hoist(body.outputs, rounding)))([*constants, *carry, *map(rows.get, xs)])
    nodes = ordered(outputs, set(constants))
    varying = dependents(nodes, [*carry, *rows.values()])
    movable = set(rows.values())
    room = spare_bytes() if length >= _SHORTEST_LOOP else -1
    for node in nodes:
        if node in varying and node.args and all(arg in movable or arg not in varying for arg in node.args):
            size = 0 if is_view(node) else length * node.nbytes
            if size <= room and _can_move(node, rounding):
                movable.add(node)
                room -= size
    read = [arg for node in nodes if node not in movable for arg in node.args] + outputs
    moved = [node for node in dict.fromkeys(read) if node in movable and node.args]
    stacks = batch(moved, {row: x for x, row in rows.items()}, length)
    for stack in stacks:
        rows.setdefault(stack, placeholder(stack.shape[1:], stack.dtype))
    outputs = substitute(outputs, {node: rows[stack] for node, stack in zip(moved, stacks)} | {c: c for c in constants})
    count, reverse = len(carry), loop.params["reverse"]
    final, stacked = close_scan(carry, outputs[:count], init, rows, outputs[count:], length, reverse, history=False)
    return PACK(*final, *stacked)
