"""Running a graph one kernel at a time, releasing each array after its last use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gradcli.errors import Error
from gradcli.graph.higher_order import HigherOrder, bodies_of
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF, Kernel
from gradcli.graph.walk import ordered


def host_kernel(node: Node) -> Kernel:
    """A node's NumPy kernel. A composite runs its expansion, and an operation with bodies their plans."""
    if node.parts is not None and isinstance(node.op, HigherOrder):
        return node.op.interpret(node, [Plan(*body) for body in node.op.bodies(node)])
    if not node.op.composite or node.op.has_kernel:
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
        self.results = [slot[node] for node in outputs]
        # From the end backward, the first step that reads a slot is the one that may release it.
        self.wiring: list[tuple[tuple[int, ...], int, tuple[int, ...]]] = []
        needed = {*range(len(inputs)), *self.results}
        for node in reversed(self.nodes):
            assert node.op is not LEAF, "the graph reads a leaf that is not an input"
            sources = tuple(map(slot.__getitem__, node.args))
            spent = tuple(set(sources) - needed)
            needed.update(spent)
            self.wiring.append((sources, slot[node], spent))
        self.wiring.reverse()
        self.kernels = list(map(bind, self.nodes))
        self.outputs = list(outputs)
        self.blank = [None] * len(self.nodes)

    def rebound(self, bind: Callable[[Node], Kernel]) -> Plan:
        """The same graph with other kernels, which is much quicker than planning it again."""
        plan = object.__new__(Plan)
        vars(plan).update(vars(self), kernels=list(map(bind, self.nodes)))
        return plan

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(self.nodes, self.outputs)

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        values = [*arrays, *self.blank]
        target = 0
        try:
            for kernel, (sources, target, spent) in zip(self.kernels, self.wiring):
                if len(sources) == 2:
                    values[target] = kernel(values[sources[0]], values[sources[1]])
                elif len(sources) == 1:
                    values[target] = kernel(values[sources[0]])
                elif not sources:
                    values[target] = kernel()
                else:
                    values[target] = kernel(*[values[source] for source in sources])
                for source in spent:
                    values[source] = None
        except Error as error:
            error.span = error.span or self.nodes[target - len(arrays)].span
            raise
        return [values[index] for index in self.results]


def guards_hold(guards: Mapping[Node, Any], plan: Plan, arrays: Sequence[Any]) -> bool:
    """Whether the plan of a workspace's guards gives, on these arrays, the values that were read while lowering."""
    with np.errstate(all="ignore"):
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(plan(arrays), guards.values()))


def peak_bytes(nodes: Sequence[Node], outputs: Sequence[Node]) -> int:
    """The most that running these ordered nodes holds at once. A view keeps the array that it looks at alive."""
    owners: dict[Node, Node] = {}
    last_read: dict[Node, int] = {}
    for step, node in enumerate(nodes):
        owners[node] = owners.get(node.args[0], node.args[0]) if node.op.is_view else node
        last_read[owners[node]] = step
        for arg in node.args:
            last_read[owners.get(arg, arg)] = step
    last_read.update((owners[node], len(nodes)) for node in outputs if node in owners)
    released = [0] * (len(nodes) + 1)
    held = peak = 0
    for step, node in enumerate(nodes):
        if owners[node] is node:
            size = node.nbytes
            held += size
            released[last_read[node]] += size
        peak = max(peak, held)
        for body in bodies_of(node):
            peak = max(peak, held + peak_bytes([x for x in ordered(body.outputs) if x.op is not LEAF], body.outputs))
        held -= released[step]
    return peak
