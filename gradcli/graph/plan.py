"""Running a graph one kernel at a time, releasing each array after its last use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcli.errors import Error
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF, Kernel
from gradcli.graph.walk import ordered


def host_kernel(node: Node) -> Kernel:
    """A node's NumPy kernel. A composite runs its expansion."""
    if not node.op.composite:
        return node.op.kernel(node)
    plan = Plan(node.args, [node.op.expand(node)])
    return lambda *arrays: plan(arrays)[0]


def raise_alarm() -> None:
    """Signal a suspect value by the channel that NumPy's own overflows take (`numpy.errstate`)."""
    np.multiply(1e308, 10.0)


class Plan:
    """A callable graph. `bind` gives each node's kernel, so the same loop serves any kind of array."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], bind: Callable[[Node], Kernel] = host_kernel
    ) -> None:
        given = set(inputs)
        self.nodes = [node for node in ordered(outputs, given) if node not in given]
        slot = {node: index for index, node in enumerate([*inputs, *self.nodes])}
        last_use = {arg: node for node in self.nodes for arg in node.args}
        kept = given.union(outputs)
        self.steps = []
        self.peak_bytes = held = 0
        for node in self.nodes:
            assert node.op is not LEAF, "the graph reads a leaf that is not an input"
            spent = {arg for arg in node.args if last_use[arg] is node and arg not in kept}
            self.steps.append((bind(node), [slot[arg] for arg in node.args], slot[node], [slot[a] for a in spent]))
            held += allocated_bytes(node)
            self.peak_bytes = max(self.peak_bytes, held)
            if not is_view(node):
                held -= sum(map(allocated_bytes, spent))
        self.results = [slot[node] for node in outputs]
        self.blank = [None] * len(self.nodes)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        values = [*arrays, *self.blank]
        target = 0
        try:
            for kernel, sources, target, spent in self.steps:
                if len(sources) == 2:
                    values[target] = kernel(values[sources[0]], values[sources[1]])
                elif len(sources) == 1:
                    values[target] = kernel(values[sources[0]])
                else:
                    values[target] = kernel(*[values[source] for source in sources])
                for source in spent:
                    values[source] = None
        except Error as error:
            error.span = error.span or self.nodes[target - len(arrays)].span
            raise
        return [values[index] for index in self.results]


def is_view(node: Node) -> bool:
    return node.op.name in ("item", "reshape", "transpose", "broadcast", "slice")


def allocated_bytes(node: Node) -> int:
    return 0 if is_view(node) else node.nbytes
