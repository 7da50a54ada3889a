"""The table of rewrites, and the pass that applies them."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import ordered, rebuild
from gradcli.ops.shapes import broadcast

Rewrite = Callable[[Node], Node | None]


class Rule(NamedTuple):
    rewrite: Rewrite
    exact: bool  # keeps every bit; otherwise it may change the rounding


RULES: dict[Primitive | type, list[Rule]] = {}


def rule(*operations: Primitive | type, exact: bool) -> Callable[[Rewrite], Rewrite]:
    """Register a rewrite for these primitives, or classes. It gives None, or a node that broadcasts to the old."""

    def register(rewrite: Rewrite) -> Rewrite:
        for operation in operations:
            RULES.setdefault(operation, []).append(Rule(rewrite, exact))
        return rewrite

    return register


def _throughout(outputs: Sequence[Node], rewrite: Rewrite) -> list[Node]:
    """Rewrite bottom-up, inside loops too, and then whatever the rewrites themselves made."""
    settled: dict[Node, Node] = {}  # shared by the loops' bodies, whose parameters are named alike

    def settle(node: Node) -> Node:
        if node in settled:
            return settled[node]
        settled[node] = node  # should rules ever lead back to it, they stop here
        if node.parts is not None and isinstance(node.op, HigherOrder):
            result = node.op.map_bodies(node, lambda outputs: rebuild(outputs, settle))
        else:
            result = rewrite(node) or node
            if result is not node:
                result = broadcast(result, node.shape)
                for made in ordered([result], settled):
                    if made not in settled:
                        settled[made] = settle(made.with_args([settled[arg] for arg in made.args]))
                result = settled[result]
        settled[node] = settled[result] = result
        return result

    return rebuild(outputs, settle)


def expand_composites(outputs: Sequence[Node], but: Container[Primitive] = ()) -> list[Node]:
    return _throughout(outputs, lambda node: node.op.expand(node) if node.op.composite and node.op not in but else None)


def apply_rules(outputs: Sequence[Node], rounding: bool) -> list[Node]:
    """Expand the composites that have no kernel, and apply the exact rules; with `rounding`, the others too."""
    chosen: dict[object, list[Rewrite]] = {}

    def first_match(node: Node) -> Node | None:
        op = node.op
        if op.composite and not op.has_kernel:
            return op.expand(node)
        if op not in chosen:
            keys: tuple[Primitive | type, ...] = (op, *type(op).__mro__)
            chosen[op] = [r.rewrite for key in keys for r in RULES.get(key, []) if r.exact or rounding]
        for rewrite in chosen[op]:
            if (result := rewrite(node)) is not None:
                return result
        return None

    return _throughout(outputs, first_match)
