"""Kinks: functions mark where they are not smooth, a derivative through a mark activates it, and a run watches it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from gradcli.control.scan import SCAN, rescan, sections, with_body
from gradcli.graph.higher_order import everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK
from gradcli.graph.walk import keeping_origin, ordered, rebuild
from gradcli.ops.markers import KINK, PROBE, STOP_GRADIENT, WATCHING, Marker
from gradcli.ops.reductions import ANY, all_axes


def has_kinks(outputs: Sequence[Node]) -> bool:
    return any(node.op is KINK for node in everything_under(outputs))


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
        for node in ordered([*outputs, *variables]):
            space.span, space.derived = node.span, node.derived
            copy = node.with_args([new[arg] for arg in node.args])
            if node.op is STOP_GRADIENT:
                copy = node  # no derivative meets the kinks under it
            elif not reached.isdisjoint(node.args):
                reached.add(node)
                if node.op is KINK:
                    copy = KINK(*copy.args, **{**node.params, "active": True})
                elif node.op is SCAN:
                    copy = _activate_loop(copy, [arg in reached for arg in node.args])
            new[node] = PROBE(copy) if probe and node in sources else copy
    return [new[node] for node in outputs], [new[node] for node in variables], reached


def _activate_loop(node: Node, flags: list[bool]) -> Node:
    body = node.params["body"]
    sources = [param for param, flag in zip(body.params, flags) if flag]
    while True:
        outputs, _, reached = _activate(body.outputs, sources, probe=False)
        carry = zip(sections(node, body.params)[1], body.outputs)
        more = [param for param, output in carry if output in reached and param not in sources]
        if not more:
            return with_body(node, outputs)
        sources += more


def watching(derivative: Node, values: Sequence[Node]) -> Node:
    """A derivative that keeps the kinks of these values in sight, even if it needs nothing else of them."""
    return WATCHING(derivative, *values)


def strip_markers(outputs: Sequence[Node]) -> tuple[list[Node], Node | None]:
    """The graph without markers, and a scalar that is true if a run met an active kink (None if there is none)."""
    alarms: list[Node] = []

    def strip(node: Node) -> Node:
        if node.op is SCAN:
            return strip_loop(node)
        if node.op is KINK and node.params["active"]:
            alarms.append(node.args[1])
        return node.args[0] if isinstance(node.op, Marker) else node

    def strip_loop(node: Node) -> Node:
        values, alarm = strip_markers(node.params["body"].outputs)
        if alarm is None:
            return with_body(node, values)
        *results, per_step = rescan(with_body(node, [*values, alarm]), lambda outputs: outputs)
        alarms.append(per_step)
        return PACK(*results)

    stripped = rebuild(outputs, strip)
    return stripped, reduce(or_, [ANY(at, axes=all_axes(at)) for at in dict.fromkeys(alarms)]) if alarms else None
