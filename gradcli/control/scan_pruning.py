"""Running equal loops once, and dropping what a loop computes and nothing reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from gradcli.control.scan import SCAN, sections, with_body
from gradcli.graph.higher_order import HigherOrder, bodies_of, close
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, PACK, items
from gradcli.graph.walk import keeping_origin, ordered
from gradcli.ops.shapes import filled


def replacing_loops(
    outputs: Sequence[Node], replace: Callable[[Node, list[Node]], Node], inside: Callable[[Sequence[Node]], list[Node]]
) -> list[Node]:
    """The graph with `replace(loop, new arguments)` for each scan. Other operations' bodies go through `inside`."""
    nodes = ordered(outputs)
    if not any(map(bodies_of, nodes)):
        return list(outputs)
    new: dict[Node, Node] = {}
    with keeping_origin() as space:
        for node in nodes:
            space.span, space.derived = node.span, node.derived
            args = [new[arg] for arg in node.args]
            new[node] = replace(node, args) if node.op is SCAN else node.with_args(args)
            if node.op is not SCAN and isinstance(node.op, HigherOrder):
                new[node] = node.op.map_bodies(new[node], inside)
    return [new[output] for output in outputs]


def merge_loops(outputs: Sequence[Node]) -> list[Node]:
    """Loops that differ only in the rows that they stack become one."""

    def recurrence(loop: Node) -> tuple[Any, ...]:
        body, sizes = loop.params["body"], loop.params["sizes"]
        return loop.args, body.params, body.outputs[: sizes[1]], sizes, loop.params["length"], loop.params["reverse"]

    nodes = ordered(outputs)
    loops = [node for node in nodes if node.op is SCAN]
    stacked: dict[Any, dict[Node, None]] = {}
    for loop in loops:
        rows = loop.params["body"].outputs[loop.params["sizes"][1] :]
        stacked.setdefault(recurrence(loop), {}).update(dict.fromkeys(rows))

    def merged(loop: Node, args: list[Node]) -> Node:
        own, count, rows = loop.params["body"].outputs, loop.params["sizes"][1], list(stacked[recurrence(loop)])
        results = items(with_body(loop, merge_loops([*own[:count], *rows])).with_args(args))
        return PACK(*results[:count], *[results[count + rows.index(row)] for row in own[count:]])

    nested = any(bodies_of(x) for node in nodes for body in bodies_of(node) for x in ordered(body.outputs))
    return replacing_loops(outputs, merged, merge_loops) if nested or len(stacked) < len(loops) else list(outputs)


def _demand(outputs: Sequence[Node]) -> tuple[set[Node], dict[Node, list[int]]]:
    """The nodes that the outputs need, and which of its results each loop among them must give."""
    needed, read = set(outputs), dict[Node, Any]()
    for node in reversed(ordered(outputs)):
        if node not in needed:
            continue
        args: Collection[Node] = node.args
        if node.op is ITEM and node.args[0].op is SCAN:
            read.setdefault(node.args[0], set()).add(node.params["index"])
        elif node.op is SCAN:
            read[node], places = _loop_demand(node, read[node])
            args = [node.args[place] for place in places]
        needed.update(args)
    return needed, read


def _loop_demand(loop: Node, read: set[int]) -> tuple[list[int], list[int]]:
    """The results and the arguments that a loop must keep, to give the results that are read."""
    body = loop.params["body"]
    carry = sections(loop, body.params)[1]
    needed, more = set[Node](), read
    while more:
        needed |= _demand([body.outputs[index] for index in more])[0]
        more = {index for index, param in enumerate(carry) if param in needed} - read
        read = read | more
    needed.update(carry[index] for index in read if index < len(carry))
    return sorted(read), [place for place, param in enumerate(body.params) if param in needed]


def prune_loops(outputs: Sequence[Node]) -> list[Node]:
    read = _demand(outputs)[1]

    def pruned(loop: Node, args: list[Node]) -> Node:
        results, places = _loop_demand(loop, set(read.get(loop, ())))
        body, (constants, carry) = loop.params["body"], loop.params["sizes"]
        new: dict[int, Node] = {}
        if results:
            body = close([body.params[i] for i in places], prune_loops([body.outputs[i] for i in results]))
            sizes = (sum(place < constants for place in places), sum(index < carry for index in results))
            whole = SCAN(*[args[place] for place in places], **{**loop.params, "body": body, "sizes": sizes})
            new = dict(zip(results, items(whole)))
        # What stands in for a dropped result has its type, as the dropped nodes that read it are still rebuilt.
        return PACK(*[new.get(index) or filled(0, *part) for index, part in enumerate(loop.parts or ())])

    return replacing_loops(outputs, pruned, prune_loops)
