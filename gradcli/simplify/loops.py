"""Dropping what a loop computes and nothing reads."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.derive.scan import SCAN, close_scan, sections
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, PACK, placeholder
from gradcli.graph.walk import ordered, rebuild
from gradcli.ops.constants import scalar


def prune_loops(outputs: Sequence[Node]) -> list[Node]:
    """Last loop first, since pruning one may leave results of an earlier one unread."""
    outputs = list(outputs)
    done: set[Node] = set()
    while loops := [node for node in ordered(outputs) if node.op is SCAN and node not in done]:
        outputs = _prune_one(outputs, loops[-1], done)
    return outputs


def _prune_one(outputs: list[Node], loop: Node, done: set[Node]) -> list[Node]:
    nodes = ordered(outputs)
    read = {node.params["index"] for node in nodes if node.op is ITEM and node.args[0] is loop}
    before = set(nodes)

    def note(node: Node) -> Node:
        if node.op is SCAN and node not in before:
            done.add(node)
        return node

    pruned = _pruned(loop, read)
    done.update(node.args[0] for node in pruned.args if node.op is ITEM)
    return rebuild(outputs, note, {loop: pruned})


def _pruned(loop: Node, read: set[int]) -> Node:
    constants, init, xs = sections(loop, loop.args)
    carry = [placeholder(x.shape, x.dtype) for x in init]
    rows = {x: placeholder(x.shape[1:], x.dtype) for x in xs}
    results = loop.params["body"]([*constants, *carry, *[rows[x] for x in xs]])
    while True:
        needed = set(ordered([results[index] for index in read]))
        if not (more := {index for index, x in enumerate(carry) if x in needed} - read):
            break
        read = read | more
    order = sorted(read)
    kept = [index for index in order if index < len(carry)]
    results = prune_loops([results[index] for index in order])
    final, stacks = close_scan(
        [carry[index] for index in kept],
        results[: len(kept)],
        [init[index] for index in kept],
        rows,
        results[len(kept) :],
        loop.params["length"],
        loop.params["reverse"],
        history=False,
    )
    new = dict(zip(order, final + stacks))
    return PACK(*[new.get(index) or scalar(0) for index in range(len(loop.parts or ()))])
