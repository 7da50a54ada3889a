"""Following marks through a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.control.scan import sections
from gradcli.derive.batching import batch
from gradcli.derive.kinks import strip_markers
from gradcli.graph.interpreter import Plan
from gradcli.graph.marks import Ledger, Traced, carried_value, earliest_marks, marked
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, items, placeholder
from gradcli.graph.walk import ordered

Planner = Callable[[Sequence[Node], Sequence[Node]], Plan]
Compiler = Callable[[Sequence[Node], Sequence[Node]], Callable[..., Any]]
_MOST_STEPWISE_OPERATIONS = 20_000  # tracing one takes some tens of microseconds


def traced_scan(node: Node, plan: Planner, ledger: Ledger, compiled: Compiler) -> Kernel:
    """`plan` makes a graph run on traced values, and `compiled` makes it run on plain arrays at full speed."""
    nodes, length = ordered(node.params["body"].outputs), node.params["length"]
    fits = 8 * length * sum(x.nbytes for x in nodes if x.args) < min(limits.memory_budget(), 16 << 30)
    long = length > 1 and length * len(nodes) > _MOST_STEPWISE_OPERATIONS
    return _all_steps_at_once(node, plan, ledger, compiled) if long and fits else _step_by_step(node, plan, ledger)


def _step_by_step(node: Node, plan: Planner, ledger: Ledger) -> Kernel:
    body = plan(*node.params["body"])
    count, length = node.params["sizes"][1], node.params["length"]

    def run(*args: Traced) -> list[Traced]:
        constants, carry, xs = sections(node, args)
        stacks = [Traced(np.empty(shape, dtype), {}) for shape, dtype in (node.parts or ())[count:]]
        outer = ledger.step
        for index in range(length)[:: -1 if node.params["reverse"] else 1]:
            ledger.step = index
            rows = [Traced(x.array[index], {key: mark[index] for key, mark in x.marks.items()}) for x in xs]
            results = body([*constants, *carry, *rows])
            carry = results[:count]
            for stack, row in zip(stacks, results[count:]):
                stack.array[index] = row.array
                for concern, mark in row.marks.items():
                    if concern not in stack.marks:
                        stack.marks[concern] = np.zeros(stack.array.shape, np.int64)
                    stack.marks[concern][index] = mark
        ledger.step = outer
        return carry + stacks

    return run


def _all_steps_at_once(node: Node, plan: Planner, ledger: Ledger, compiled: Compiler) -> Kernel:
    """Run the loop at full speed; given its history the steps are independent, and are traced as one batch.

    Whatever reaches a carry is then taken to reach every result.
    """
    body, count, length = node.params["body"], node.params["sizes"][1], node.params["length"]
    given = [placeholder(arg.shape, arg.dtype) for arg in node.args]
    fast = compiled(given, strip_markers(items(node.with_args(given)))[0])
    fixed, carried, rows = sections(node, body.params)
    stacked = {param: placeholder((length, *param.shape), param.dtype) for param in carried + rows}
    steps = plan([*fixed, *stacked.values()], batch(body.outputs, stacked, length))

    def run(*args: Traced) -> list[Traced]:
        constants, init, xs = sections(node, args)
        arrays = fast([arg.array for arg in args])[0]
        history = [arrays[body.outputs.index(param, count)] for param in carried]
        before = [carried_value(x) for x in history]
        ledger.step_axes += 1
        after = steps([*constants, *before, *xs])
        ledger.step_axes -= 1
        spreading = earliest_marks([*init, *after[:count]], {})
        own: list[dict[Any, Any]] = [{}] * count + [value.marks for value in after[count:]]
        return [marked(array, marks, spreading) for array, marks in zip(arrays, own)]

    return run
