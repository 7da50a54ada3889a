"""Small graphs as nested closures. On small arrays, a plan's own loop costs as much as its kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from gradcli.graph.interpreter import Plan, host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel

Getter = Callable[[Sequence[Any]], Any]  # from the inputs' arrays to one node's
_MOST_NODES = 24


def _getter(kernel: Kernel, args: list[Getter]) -> Getter:
    if len(args) == 1:
        (only,) = args
        return lambda arrays: kernel(only(arrays))
    if len(args) == 2:
        first, second = args
        return lambda arrays: kernel(first(arrays), second(arrays))
    return lambda arrays: kernel(*[arg(arrays) for arg in args])


def _getters(plan: Plan, inputs: Sequence[Node], outputs: Sequence[Node]) -> list[Getter] | None:
    """None unless the graph is a small tree: a shared node would be computed twice."""
    uses = Counter([*outputs, *[arg for node in plan.nodes for arg in node.args]])
    if len(plan.nodes) > _MOST_NODES or any(uses[node] > 1 and (node.args or node.shape) for node in plan.nodes):
        return None
    getters: dict[Node, Getter] = {x: itemgetter(place) for place, x in enumerate(inputs)}
    for node in plan.nodes:
        getters[node] = _getter(host_kernel(node), [getters[arg] for arg in node.args])
    return [getters[y] for y in outputs]


def one_output(plan: Plan, inputs: Sequence[Node], output: Node) -> Getter:
    """What the plan of these inputs and this output computes."""
    getters = _getters(plan, inputs, [output])
    return getters[0] if getters else lambda arrays: plan(arrays)[0]


def all_outputs(inputs: Sequence[Node], outputs: Sequence[Node]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    plan = Plan(inputs, outputs)
    match _getters(plan, inputs, outputs):
        case [only]:
            return lambda arrays: (only(arrays),)
        case [first, second]:
            return lambda arrays: (first(arrays), second(arrays))
    return plan
