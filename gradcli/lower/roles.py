"""Which inputs serve only as indices or sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gradcli.graph.higher_order import held_bodies
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.indexing import POSITIONS, Positions
from gradcli.ops.reductions import Ranking


def _used_arguments(node: Node, used: Callable[[Sequence[Node]], set[Node]]) -> list[Node]:
    """The arguments whose parameters are among the `used` leaves of one of the node's bodies."""
    found = [(body.params, used(body.outputs)) for body in held_bodies(node)]
    return [arg for params, leaves in found for arg, param in zip(node.args, params) if param in leaves]


def _sources(roots: Iterable[Node], skipped: type) -> set[Node]:
    """The leaves whose values flow into `roots`, by way of no comparison or skipped operation."""
    seen, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        if isinstance(node.op, skipped) or node.is_bool:
            continue
        args: Sequence[Node] = node.args
        if held_bodies(node):
            args = _used_arguments(node, lambda outputs: _sources(outputs, skipped))
        pending += [arg for arg in args if arg not in seen]
        seen.update(args)
    return {node for node in seen if node.op is LEAF}


def _indexing(roots: Sequence[Node]) -> set[Node]:
    """The leaves that feed an index, inside loops too."""
    indices = []
    for node in ordered(roots):
        if node.op is POSITIONS:
            indices.append(node.args[0])
        indices += _used_arguments(node, _indexing)
    return _sources(indices, Ranking)


def index_only(outputs: Sequence[Node]) -> set[Node]:
    """The leaves of the program just lowered that feed an index or a size, and reach the outputs no other way."""
    uses = workspace().index_uses
    if not uses:
        return set()
    indexing = _indexing(outputs) | _sources(uses, Ranking)
    return indexing - _sources(outputs, Positions)
