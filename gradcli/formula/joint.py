"""One program's graphs at several sizes, walked together, so that each whole number shows how it follows the sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from gradcli.formula.algebra import Sizes
from gradcli.graph.node import Node


class Irregular(Exception):
    """The samples have no formula in common."""


def agreed(values: Iterable[Any]) -> Any:
    first, *others = values
    if any(other != first for other in others):
        raise Irregular
    return first


class Joint:
    """The nodes that play one part, one from each sample. Ask `node` for what does not depend on sizes."""

    __slots__ = ("nodes", "node", "name", "args", "shape")
    args: list[Joint]

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        agreed((node.op, len(node.args), node.ndim, node.dtype.kind) for node in nodes)
        self.nodes, self.node, self.name = nodes, nodes[0], nodes[0].op.name
        self.shape: Sizes = tuple(zip(*[node.shape for node in nodes]))

    def each(self, key: str) -> tuple[Any, ...]:
        """A parameter, in each sample."""
        return tuple(node.params[key] for node in self.nodes)

    def __getitem__(self, key: str) -> Any:
        """A parameter that the samples must share."""
        return agreed(self.each(key))


class JointGraph:
    """`order` lists every joint after its arguments."""

    def __init__(self, samples: Sequence[Sequence[Node]]) -> None:
        agreed(map(len, samples))
        self.found: dict[tuple[Node, ...], Joint] = {}
        self.order: list[Joint] = []
        self.roots = list(map(self._joint, zip(*samples)))
        for joint in self.order:  # grows as it is walked
            joint.args = list(map(self._joint, zip(*[node.args for node in joint.nodes])))
        self.order.sort(key=lambda joint: joint.node.serial)
        # Masks come first, since how many elements one keeps is a size that any later number may follow.
        early = {joint for joint in self.order if joint.name == "nonzero"}
        for joint in reversed(self.order):
            if joint in early:
                early.update(joint.args)
        self.order.sort(key=lambda joint: joint not in early)
        self.uses = Counter(arg for joint in self.order for arg in joint.args)

    def _joint(self, nodes: tuple[Node, ...]) -> Joint:
        if nodes not in self.found:
            self.found[nodes] = Joint(nodes)
            self.order.append(self.found[nodes])
        return self.found[nodes]
