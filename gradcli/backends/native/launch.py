"""Running one fused kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from gradcli.backends.fusion.ir import CODES, Code, Kernel, identity
from gradcli.backends.native import compile_time
from gradcli.backends.native.builder import Builder, Variable
from gradcli.backends.native.complex_parts import in_real_parts
from gradcli.backends.native.driver import KERNEL_PARAMETERS, Call
from gradcli.backends.native.jit import Function, Machine
from gradcli.backends.native.lanes import Frame
from gradcli.backends.native.nest import KEPT_ROW_PADDING, Nest
from gradcli.backends.native.passes import plan_passes
from gradcli.backends.native.tasks import TASK_COST, combined_buffers, plan_tasks, total_cost
from gradcli.backends.threads import in_blocks_of
from gradcli.dtypes import is_complex
from gradcli.graph.node import Node, Shape

COST_BETWEEN_SIGNALS = 1 << 31  # Python sees an interrupt only between calls
_COST_FOR_A_THREAD = 5_000_000  # This is about 0.2 ms. Waking another thread costs more than it saves on less.
_LARGER_THAN_CACHES = 12 << 20  # bytes written
_BRIEF, _SHORT_CODE = 30_000, 40  # Longer code with less work than this has no vectors, so that it compiles quickly.
_SHORT_LOOP, _LONG_ROW = 16, 1 << 14
_BLOCK = 1 << 17  # elements that a thread fills or merges at once
_UFUNCS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum, "or": np.logical_or, "and": np.logical_and}


class Context:
    """What the kernels of one runner share."""

    def __init__(self, machine: Machine, threads: int) -> None:
        self.machine, self.threads = machine, threads
        self.empty: Callable[..., np.ndarray] = np.empty
        self.report = 0
        self.working_bytes = 0  # the most that a kernel needs beside its results
        self.functions: list[tuple[Function, float]] = []  # each with the seconds that compiling it may take

    def function(self, description: Any, write: Callable[[], str], seconds: float, thorough: bool = False) -> Function:
        self.functions.append((Function(description, write, self.machine, thorough), seconds))
        return self.functions[-1][0]

    def threads_for(self, cost: int, tasks: int = 1 << 20) -> int:
        return min(self.threads, tasks, 1 + cost // _COST_FOR_A_THREAD)


def kernel_module(code: Code, machine: Machine, extent: int | None, is_brief: bool) -> str:
    # sizes:  | whether to bypass the caches | the kernel's sizes ...
    # task:   | start, stop of each of the `rows` loops ... | offset of this task's copy of each combined buffer ...
    builder = Builder(*KERNEL_PARAMETERS)
    pointers, size_list, task, scratch = builder.parameters
    count = max([code.loops, *(value.attr + 1 for value in code.values if value.op == "size")])
    streaming, *sizes = (size_list.element("i8", place).load("i8") for place in range(1 + count))
    combined = combined_buffers(code)
    fields = [task.element("i8", place).load("i8") for place in range(2 * code.rows + len(combined))]
    box = [(fields[2 * loop], fields[2 * loop + 1]) for loop in range(code.rows)]
    box += [(builder.constant(0), extent) for extent in sizes[code.rows : code.loops]]
    buffers = [pointers.element("i8", place).load("ptr") for place in range(len(code.buffers))]
    report = Variable(builder.constant(0, "i4"))
    offsets = dict(zip(combined, fields[2 * code.rows :]))
    frame = Frame(buffers, sizes, box, offsets, scratch, report, streaming.cast("b1"))
    Nest(builder, code, frame, machine, extent, is_brief).write()
    return builder.module(report.get())


def kernel_function(kernel: Kernel, context: Context) -> Function:
    """A short innermost loop is written out for its extent, so that it needs no test for its last vector."""
    code, last = kernel.code, kernel.extents[-1] if kernel.code.loops > 1 else None
    is_brief = total_cost(kernel) < _BRIEF and len(code.values) > _SHORT_CODE
    form = None if is_brief or not last or last > _SHORT_LOOP else last, is_brief
    seconds = compile_time.KERNEL + compile_time.of_nest(code, context.machine, *form)
    return context.function((code, form), lambda: kernel_module(code, context.machine, *form), seconds)


def scratch_bytes(kernel: Kernel) -> int:
    rows = sum(len(work.kept) for work in plan_passes(kernel.code))
    return rows and rows * 8 * (kernel.extents[-1] + KEPT_ROW_PADDING)


def contiguous(array: Any) -> np.ndarray:
    return np.asarray(array, order="C")


class Launch:
    """The kernel of a FUSED node, which is compiled when first called."""

    def __init__(self, node: Node, context: Context) -> None:
        self.kernel = in_real_parts(node.params["kernel"])
        code, first = self.kernel.code, len(node.args)
        self.context, self.types = context, node.parts or ()
        self.function = kernel_function(self.kernel, context)
        elements = {first + n: prod(shape) * (1 + is_complex(dtype)) for n, (shape, dtype) in enumerate(self.types)}
        self.tasks = plan_tasks(self.kernel, elements, TASK_COST)
        self.threads = context.threads_for(total_cost(self.kernel), len(self.tasks.table))
        # A cache line that takes both kinds of store is very slow, and there is one at each end of a row.
        self.streaming = node.nbytes >= _LARGER_THAN_CACHES and min(self.kernel.extents[-1:], default=0) >= _LONG_ROW
        self.scratch_bytes = scratch_bytes(self.kernel)
        hows = {buffer: how for buffer, (how, _) in combined_buffers(code).items()}
        # For each result that terms are combined into: how, and how many copies of it the tasks fill.
        self.combined = {buffer - first: (hows[buffer], copies) for buffer, copies in self.tasks.copies.items()}
        copied = sum(n * 8 * prod(self.types[place][0]) for place, (_, n) in self.combined.items() if n > 1)
        context.working_bytes = max(context.working_bytes, copied)

    @cached_property
    def calls(self) -> list[Call]:
        count = min(len(self.tasks.table), 1 + total_cost(self.kernel) // (COST_BETWEEN_SIGNALS * self.threads))
        sizes = [self.streaming, *self.kernel.sizes]
        return [Call(self.function, sizes, tasks) for tasks in np.array_split(self.tasks.table, count)]

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        context = self.context
        results = [
            self._blank(*self.combined[place], *kind) if place in self.combined else context.empty(*kind)
            for place, kind in enumerate(self.types)
        ]
        buffers = [*map(contiguous, arrays), *results]
        for call in self.calls:
            context.report |= call.run(buffers, self.scratch_bytes, self.threads)
        for place, (how, _) in self.combined.items():
            results[place] = self._merged(how, results[place], self.types[place][0])
        return results

    def _blank(self, how: str, copies: int, shape: Shape, dtype: np.dtype) -> np.ndarray:
        blank, start = self.context.empty((copies, prod(shape)), dtype), identity(how, CODES[dtype])
        in_blocks_of(_BLOCK, prod(shape), lambda block: blank[:, block].fill(start), self.context.threads)
        return blank

    def _merged(self, how: str, copies: np.ndarray, shape: Shape) -> np.ndarray:
        if len(copies) == 1:
            return copies.reshape(shape)
        result, combine = self.context.empty(copies.shape[1:], copies.dtype), _UFUNCS[how].reduce
        in_blocks_of(_BLOCK, result.size, lambda at: combine(copies[:, at], 0, out=result[at]), self.context.threads)
        return result.reshape(shape)
