"""Moving out of a loop what its carry need not wait for, to be done for all steps at once."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from gradcli.control.deferred_sums import spare_bytes
from gradcli.control.scan import close_scan, sections
from gradcli.control.scan_pruning import replacing_loops
from gradcli.derive.batching import batch
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, placeholder
from gradcli.graph.walk import dependents, ordered_from, substitute
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.reductions import ALL, ANY, SUM
from gradcli.ops.shapes import broadcast, reshape

_SHORTEST_LOOP = 4
# Elementwise work on all steps at once saves only calls, and costs memory traffic. It moves for narrow rows in an
# interpreted loop, and for wider ones where that may free a matrix product.
_NARROW_ROW, _WIDE_ROW = 64, 1024


def hoist(outputs: Sequence[Node], rounding: bool, compiled: bool) -> list[Node]:
    """Sums and contractions move only with `rounding`: for all steps at once they add in another order."""
    return replacing_loops(
        outputs,
        lambda loop, args: _Loop(loop.with_args(args), rounding, compiled).shortened(),
        lambda body: hoist(body, rounding, compiled),
    )


def _common_row(x: Node) -> Node | None:
    """The row of an array that only repeats it."""
    if not x.op.repeats or (x.args[0].ndim == x.ndim and x.args[0].shape[0] != 1):
        return None
    source = x.args[0]
    return broadcast(reshape(source, source.shape[1:]) if source.ndim == x.ndim else source, x.shape[1:])


class _Loop:
    def __init__(self, loop: Node, rounding: bool, compiled: bool) -> None:
        self.compiled = compiled
        self.rounding, self.length, self.reverse = rounding, loop.params["length"], loop.params["reverse"]
        self.room = spare_bytes() if self.length >= _SHORTEST_LOOP else -1
        constants, self.init, xs = sections(loop, loop.args)
        self.carry = [placeholder(x.shape, x.dtype) for x in self.init]
        self.rows = {x: placeholder(x.shape[1:], x.dtype) for x in xs if _common_row(x) is None}
        body = loop.params["body"]
        body = body._replace(outputs=tuple(hoist(body.outputs, rounding, compiled)))
        self.outputs = body([*constants, *self.carry, *[_common_row(x) or self.rows[x] for x in xs]])
        multiplies = rounding and any(node.op is CONTRACT for node in self.varying(self.outputs))
        self.widest = _WIDE_ROW if multiplies else 0 if compiled else _NARROW_ROW

    def varying(self, outputs: Sequence[Node]) -> list[Node]:
        """What each step computes for these outputs, in order."""
        sources = [*self.carry, *self.rows.values()]
        nodes = ordered_from(sources, outputs)
        reached = dependents(nodes, sources)
        return [node for node in nodes if node in reached]

    def can_move(self, node: Node) -> bool:
        if node.op is CONTRACT:
            return self.rounding
        reductions = (ANY, ALL, SUM) if self.rounding else (ANY, ALL)
        simple = node.op.elementwise or node.op.moves_data or node.op in reductions
        return simple and (node.size <= self.widest or node.op.is_view)

    def gains(self, node: Node, varying: Container[Node]) -> bool:
        """Compiled steps are cheap, so only a product with a fixed matrix is quicker for all of them at once."""
        return node.op is CONTRACT and any(arg.ndim > 1 and arg not in varying for arg in node.args)

    def reserve(self, nodes: Iterable[Node]) -> bool:
        """Whether there is room for all steps' values of these nodes; if so, it is taken."""
        size = self.length * sum(node.nbytes for node in nodes if not node.op.is_view)
        if fits := size <= self.room:
            self.room -= size
        return fits

    def move_before(self) -> None:
        """What reads only the rows becomes further rows."""
        nodes = self.varying(self.outputs)
        staying = set(nodes).difference(self.rows.values())
        for node in nodes:
            if node.args and staying.isdisjoint(node.args) and self.can_move(node) and self.reserve([node]):
                staying.remove(node)
        if self.compiled:
            varying = set(nodes)
            gaining = [node for node in nodes if node not in staying and self.gains(node, varying)]
            staying |= set(nodes).difference(self.varying(gaining), self.rows.values())
        read = {*self.outputs, *(arg for node in staying for arg in node.args)}
        moved = [node for node in nodes if node in read and node.args and node not in staying]
        stacks = batch(moved, {row: x for x, row in self.rows.items()}, self.length)
        for stack in stacks:
            self.rows.setdefault(stack, placeholder(stack.shape[1:], stack.dtype))
        fixed = {arg for node in nodes for arg in node.args}.union(self.outputs).difference(nodes)
        replaced = {node: self.rows[stack] for node, stack in zip(moved, stacks)} | {node: node for node in fixed}
        self.outputs = substitute(self.outputs, replaced)

    def enough_to_stack(self, ys: Sequence[Node]) -> list[Node] | None:
        """What the carry computes anyway, from which the stacked rows can be made after the loop."""
        inside = {*self.varying(self.outputs[: len(self.carry)]), *self.carry, *self.rows.values()}
        after = [node for node in self.varying(ys) if node not in inside]
        varying = inside.union(after)
        if self.compiled and not any(self.gains(node, varying) for node in after):
            return None
        kept = [x for x in dict.fromkeys([*ys, *(arg for node in after for arg in node.args)]) if x in inside]
        if sum(x.nbytes for x in kept if x not in self.rows.values()) > 2 * sum(y.nbytes for y in ys):
            return None
        return kept if all(map(self.can_move, after)) and self.reserve(after + kept) else None

    def shortened(self) -> Node:
        self.move_before()
        next_carry, ys = self.outputs[: len(self.carry)], self.outputs[len(self.carry) :]
        kept = self.enough_to_stack(ys)
        final, stacks = close_scan(
            self.carry, next_carry, self.init, self.rows, kept or ys, self.length, self.reverse, history=False
        )
        return PACK(*final, *(batch(ys, dict(zip(kept, stacks)), self.length) if kept else stacks))
