"""Walking and rebuilding graphs, with loops: a graph may be far deeper than Python's stack."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from gradcli.graph.node import Node, Workspace, workspace

_serial = attrgetter("serial")


def ordered(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The nodes under `roots` in program order. Those in `stop` are listed, but not looked into."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if node not in stop:
            for arg in node.args:
                if arg not in seen:
                    seen.add(arg)
                    pending.append(arg)
    return sorted(seen, key=_serial)


class OutOfReach:
    """The nodes made before the first of the sources, which cannot depend on any; and those that are `also` given."""

    def __init__(self, sources: Iterable[Node], also: Container[Node] = ()) -> None:
        self.first, self.also = min(map(_serial, sources), default=1 << 62), also

    def __contains__(self, node: Any) -> bool:
        return node.serial < self.first or node in self.also


def ordered_from(sources: Collection[Node], roots: Sequence[Node]) -> list[Node]:
    """`ordered`, only as far back as the sources can reach, so that each loop of a long program costs its own size."""
    return ordered(roots, OutOfReach(sources, set(sources)))


def dependents(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those of the ordered `nodes` that depend on one."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def depends_on(roots: Sequence[Node], sources: Iterable[Node]) -> bool:
    wanted = set(sources)
    return not wanted.isdisjoint(ordered_from(wanted, roots))


@contextmanager
def keeping_origin() -> Iterator[Workspace]:
    """For passes, which set the workspace's `span` and `derived` from each node that they work on."""
    space = workspace()
    before = space.span, space.derived
    try:
        yield space
    finally:
        space.span, space.derived = before


def rebuild(
    roots: Sequence[Node],
    rewrite: Callable[[Node], Node] | None = None,
    replaced: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """Copy a graph bottom-up. `rewrite` sees each node with its arguments already rewritten."""
    new = dict(replaced or {})
    with keeping_origin() as space:
        for node in ordered(roots, new):
            if node not in new:
                space.span, space.derived = node.span, node.derived
                copy = node.with_args([new[arg] for arg in node.args])
                new[node] = rewrite(copy) if rewrite else copy
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replaced: Mapping[Node, Node]) -> list[Node]:
    return rebuild(roots, None, replaced)


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in users:
        for arg in node.args:
            users[arg].append(node)
    return users
