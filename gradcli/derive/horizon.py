"""Walking only as far back as a dependence can reach, so that each loop of a long program costs its own size."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradcli.graph.node import Node
from gradcli.graph.walk import ordered


class _Beyond:
    def __init__(self, sources: Collection[Node]) -> None:
        self.sources, self.first = set(sources), min((node.serial for node in sources), default=1 << 62)

    def __contains__(self, node: object) -> bool:
        return node.serial < self.first or node in self.sources  # type: ignore[attr-defined]


def ordered_from(sources: Collection[Node], outputs: Sequence[Node]) -> list[Node]:
    """Like `ordered`, but it does not look into the sources, nor into nodes too old to depend on one."""
    return ordered(outputs, _Beyond(sources))
