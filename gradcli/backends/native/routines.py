"""Routines: machine code written for one operation and one set of shapes, where a fused kernel would not do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gradcli.backends.native import compile_time
from gradcli.backends.native.builder import Builder, Term
from gradcli.backends.native.driver import KERNEL_PARAMETERS, Call
from gradcli.backends.native.jit import Function, Machine
from gradcli.backends.native.launch import COST_BETWEEN_SIGNALS, Context, contiguous
from gradcli.backends.native.tasks import TASK_COST
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Primitive, Type

DOUBT = 16  # A routine reports this when only the host can tell the right result, or the right error.


class Routine(Protocol):
    """Its work is a number of independent items. It is a tuple, whose `repr` determines its code."""

    @property
    def items(self) -> int: ...

    @property
    def cost(self) -> int:
        """Of all the items, in the units of `costs`."""

    @property
    def scratch_bytes(self) -> int: ...

    def write(self, buffers: Sequence[Term], scratch: Term, first: Term, stop: Term, machine: Machine) -> Term:
        """Write the code for a range of items, and give the report. `buffers` are the arguments, then the results."""


class ByRoutine(Primitive):
    """The results of a `routine` on C-contiguous arguments. `meaning` computes the same on the host."""

    def infer(self, *args: Node, routine: Routine, meaning: Body) -> list[Type]:
        return [(output.shape, output.dtype) for output in meaning.outputs]


ROUTINE = ByRoutine("routine")


def routine_function(node: Node, context: Context) -> Function:
    routine, count = node.params["routine"], len(node.args) + len(node.parts or ())

    def module() -> str:
        builder = Builder(*KERNEL_PARAMETERS)
        pointers, _, task, scratch = builder.parameters
        buffers = [pointers.element("i8", place).load("ptr") for place in range(count)]
        first, stop = (task.element("i8", place).load("i8") for place in range(2))
        return builder.module(routine.write(buffers, scratch, first, stop, context.machine))

    return context.function(routine, module, compile_time.ROUTINE)


def routine_tasks(routine: Routine, task_cost: int = TASK_COST) -> np.ndarray:
    """A table with the first item of each task, and the item after its last."""
    edges = np.linspace(0, routine.items, max(1, min(routine.items, routine.cost // task_cost, 4096)) + 1).astype(int)
    return np.stack([edges[:-1], edges[1:]], 1)


def launch_routine(node: Node, context: Context, on_host: Kernel) -> Kernel:
    """The kernel of a ROUTINE node outside any loop."""
    routine, function, calls = node.params["routine"], routine_function(node, context), list[Call]()
    tasks = routine_tasks(routine)
    threads = context.threads_for(routine.cost, len(tasks))

    def run(*arrays: Any) -> list[Any]:
        if not calls:
            count = min(len(tasks), 1 + routine.cost // (COST_BETWEEN_SIGNALS * threads))
            calls.extend(Call(function, [], part) for part in np.array_split(tasks, count))
        results = [context.empty(*part) for part in node.parts or ()]
        buffers, report = [*map(contiguous, arrays), *results], 0
        for call in calls:
            report |= call.run(buffers, routine.scratch_bytes, threads)
        if report & DOUBT:
            return on_host(*arrays)
        context.report |= report
        return results

    return run
