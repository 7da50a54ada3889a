"""One program's graphs at several sizes, walked together, so that each whole number shows how it follows the sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from gradcli import dtypes
from gradcli.formula.algebra.sums import Sizes
from gradcli.functions.indexing import NONZERO
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Primitive


class NoCommonFormula(Exception):
    """The trials have no formula in common."""


def common_value(values: Iterable[Any]) -> Any:
    first, *others = values
    if any(other != first for other in others):
        raise NoCommonFormula
    return first


def primitive_of(node: Node) -> Primitive:
    """The registered primitive, of which the node may hold a copy with a textbook rule (see `preparation`)."""
    return PRIMITIVES[node.op.name]


class ZippedNode:
    """The corresponding nodes of all the trials' graphs. Ask `first` for whatever does not depend on sizes."""

    __slots__ = ("nodes", "first", "op", "args", "shape")
    args: list[ZippedNode]

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        common_value((node.op, len(node.args), node.ndim, dtypes.kind(node.dtype)) for node in nodes)
        self.nodes, self.first, self.op = nodes, nodes[0], primitive_of(nodes[0])
        self.shape: Sizes = tuple(zip(*[node.shape for node in nodes]))

    def each(self, key: str) -> tuple[Any, ...]:
        """A parameter, in each trial."""
        return tuple(node.params[key] for node in self.nodes)

    def __getitem__(self, key: str) -> Any:
        """A parameter that the trials must share."""
        return common_value(self.each(key))


class ZippedGraph:
    """The trials' graphs as one. `order` lists every node after its arguments."""

    def __init__(self, trials: Sequence[Sequence[Node]]) -> None:
        common_value(map(len, trials))
        self.found: dict[tuple[Node, ...], ZippedNode] = {}
        self.order: list[ZippedNode] = []
        self.roots = list(map(self._zipped, zip(*trials)))
        for node in self.order:  # grows as it is walked
            node.args = list(map(self._zipped, zip(*[each.args for each in node.nodes])))
        self.order.sort(key=lambda node: node.first.serial)
        # Masks come first, since how many elements one keeps is a size that any later number may follow.
        early = {node for node in self.order if node.op is NONZERO}
        for node in reversed(self.order):
            if node in early:
                early.update(node.args)
        self.order.sort(key=lambda node: node not in early)
        self.uses = Counter(arg for node in self.order for arg in node.args)

    def _zipped(self, nodes: tuple[Node, ...]) -> ZippedNode:
        if nodes not in self.found:
            self.found[nodes] = ZippedNode(nodes)
            self.order.append(self.found[nodes])
        return self.found[nodes]
