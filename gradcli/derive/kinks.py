"""Kinks: functions mark where they are not smooth, a derivative through a mark activates it, and a run watches it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce
from itertools import chain
from operator import or_

from gradcli.graph.higher_order import Body, HigherOrder, bodies_of, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK
from gradcli.graph.walk import OutOfReach, keeping_origin, ordered, rebuild
from gradcli.ops.markers import KINK, PROBE, STOP_GRADIENT, WATCHING, Marker
from gradcli.ops.reductions import ANY, all_axes


def has_kinks(outputs: Sequence[Node], variables: Sequence[Node] = ()) -> bool:
    """Whether a kink lies under the outputs. Given variables, it looks only as far back as they can reach."""
    nodes = ordered(outputs, OutOfReach(variables) if variables else ())
    inside = (x for node in nodes for body in bodies_of(node) for x in everything_under(body.outputs))
    return any(node.op is KINK for node in chain(nodes, inside))


def activate(outputs: Sequence[Node], variables: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The outputs and variables again, with each kink that the variables reach made active."""
    return _activate(outputs, variables, probe=True)[:2]


def _activate(
    outputs: Sequence[Node], variables: Sequence[Node], probe: bool
) -> tuple[list[Node], list[Node], set[Node]]:
    sources = set(variables)
    reached = set(sources)
    new: dict[Node, Node] = {}
    with keeping_origin() as space:
        for node in ordered([*outputs, *variables], older := OutOfReach(variables)):
            if node in older:
                new[node] = node
                continue
            space.span, space.derived = node.span, node.derived
            copy = node.with_args([new[arg] for arg in node.args])
            if node.op is STOP_GRADIENT:
                copy = node  # no derivative meets the kinks under it
            elif not reached.isdisjoint(node.args):
                reached.add(node)
                if node.op is KINK:
                    copy = KINK(*copy.args, **{**node.params, "active": True})
                elif isinstance(node.op, HigherOrder):
                    copy = _activate_bodies(node.op, copy, [arg in reached for arg in node.args])
            new[node] = PROBE(copy) if probe and node in sources else copy
    return [new[node] for node in outputs], [new[node] for node in variables], reached


def _activate_bodies(op: HigherOrder, node: Node, flags: list[bool]) -> Node:
    bodies = op.bodies(node)
    sources = [param for body in bodies for param, flag in zip(body.params, flags) if flag]
    while True:
        found = [_activate(body.outputs, sources, probe=False) for body in bodies]
        reached = set[Node]().union(*(nodes for _, _, nodes in found))
        more = [param for param, value in op.carried(node) if value in reached and param not in sources]
        if not more:
            return op.with_bodies(node, [Body(body.params, tuple(new[0])) for body, new in zip(bodies, found)])
        sources += more


def watching(derivative: Node, values: Sequence[Node]) -> Node:
    """A derivative that keeps the kinks of these values in sight, even if it needs nothing else of them."""
    return WATCHING(derivative, *values)


def made_from(outputs: Sequence[Node], stop: Container[Node]) -> list[Node]:
    """`ordered`, but only what the outputs' values are made from, and not the conditions on their markers."""
    found = set(outputs)
    for node in reversed(nodes := ordered(outputs, stop)):
        if node in found and node not in stop:
            found.update(node.args[:1] if isinstance(node.op, Marker) else node.args)
    return [node for node in nodes if node in found]


def _is_active_kink(marker: Node) -> bool:
    return marker.op is KINK and marker.params["active"]


def strip_markers(
    outputs: Sequence[Node], watched: Callable[[Node], bool] = _is_active_kink
) -> tuple[list[Node], Node | None]:
    """The graph without markers, and a scalar that is true where a `watched` one's condition holds, or None."""
    alarms: list[Node] = []

    def strip(node: Node) -> Node:
        if isinstance(node.op, HigherOrder):
            return strip_bodies(node.op, node)
        if isinstance(node.op, Marker) and watched(node):
            alarms.append(node.args[1])
        return node.args[0] if isinstance(node.op, Marker) else node

    def strip_bodies(op: HigherOrder, node: Node) -> Node:
        values, flags = zip(*[strip_markers(body.outputs, watched) for body in op.bodies(node)])
        node = op.with_bodies(node, [Body(body.params, tuple(new)) for body, new in zip(op.bodies(node), values)])
        if not any(flags):
            return node
        results, alarm = op.reporting(node, flags)
        alarms.append(alarm)
        return PACK(*results)

    stripped = rebuild(outputs, strip)
    return stripped, reduce(or_, [ANY(at, axes=all_axes(at)) for at in dict.fromkeys(alarms)]) if alarms else None
