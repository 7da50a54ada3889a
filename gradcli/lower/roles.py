"""Which inputs serve only as indices or sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered

_RANKING = frozenset({"argmax", "argmin", "argsort"})  # their operand is data, though their result is an index


def _sources(roots: Iterable[Node], skipped: frozenset[str]) -> set[Node]:
    """The leaves whose values flow into `roots`, by way of no comparison or skipped operation."""
    seen, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        if node.op.name in skipped or node.dtype.kind == "b":
            continue
        args: Sequence[Node] = node.args
        if (body := node.params.get("body")) is not None:
            used = _sources(body.outputs, skipped)
            args = [arg for arg, param in zip(args, body.params) if param in used]
        pending += [arg for arg in args if arg not in seen]
        seen.update(args)
    return {node for node in seen if node.op is LEAF}


def _indexing(roots: Sequence[Node]) -> set[Node]:
    """The leaves that feed an index, inside loops too."""
    indices = []
    for node in ordered(roots):
        if node.op.name == "positions":
            indices.append(node.args[0])
        elif (body := node.params.get("body")) is not None:
            used = _indexing(body.outputs)
            indices += [arg for arg, param in zip(node.args, body.params) if param in used]
    return _sources(indices, _RANKING)


def index_only(outputs: Sequence[Node]) -> set[Node]:
    """The leaves of the program just lowered that feed an index or a size, and reach the outputs no other way."""
    uses = workspace().index_uses
    if not uses:
        return set()
    indexing = _indexing(outputs) | _sources(uses, _RANKING)
    return indexing - _sources(outputs, frozenset({"positions"}))
