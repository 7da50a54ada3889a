"""A scan with a small body as one native function: a loop over the steps, around the body's kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.backends.fusion.fuse import Accepts
from gradcli.backends.fusion.ir import identity
from gradcli.backends.fusion.scan_step import ScanStep, fuse_step
from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.driver import KERNEL_PARAMETERS, Call
from gradcli.backends.native.jit import Function, Machine
from gradcli.backends.native.lanes import Frame
from gradcli.backends.native.launch import COST_BETWEEN_SIGNALS, Context, code_cost, contiguous, scratch_bytes
from gradcli.backends.native.nest import Nest
from gradcli.backends.native.tasks import combined_buffers, total_cost
from gradcli.control.scan import close_scan, sections
from gradcli.dtypes import FLOAT, SINGLE
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import CUMSUM
from gradcli.ops.shapes import filled

_SMALL_PRODUCT = 1 << 15  # A contraction of more terms than this repays a call to BLAS.
_COSTLIEST_STEP = 2_000_000  # A costlier body repays threads.
_LARGEST_BODY = 3000  # A body of more values than this takes too long to compile.
_LONG_CUMSUM = 20_000
_ON_STACK = 256  # A buffer of this few bytes can become registers.


def cumsum_as_loop(node: Node) -> Node:
    """A long running sum down the first axis, which a compiled loop does several times faster than NumPy."""
    if node.op is not CUMSUM or node.params["axis"] != 0 or node.dtype not in (SINGLE, FLOAT):
        return node
    if not node.size or node.shape[0] < _LONG_CUMSUM or node.size > node.shape[0] * _SMALL_PRODUCT:
        return node
    total, row = placeholder(node.shape[1:], FLOAT), placeholder(node.shape[1:], node.dtype)
    start, after = filled(-0.0, total.shape, FLOAT), total + cast(row, FLOAT)
    rows = {node.args[0]: row}
    return close_scan([total], [after], [start], rows, [cast(after, node.dtype)], node.shape[0], False, False)[1][0]


def small_step(scan: Node, accepts: Accepts) -> ScanStep | None:
    """None if the body is too large, or holds something that only the host can do."""
    step = fuse_step(scan, scan.params["body"].outputs, accepts, _SMALL_PRODUCT)
    if step is None or sum(len(kernel.code.values) for kernel, _ in step.kernels) > _LARGEST_BODY:
        return None
    return step if step_cost(step) <= _COSTLIEST_STEP else None


def step_cost(step: ScanStep) -> int:
    return 1 + sum(total_cost(kernel) for kernel, _ in step.kernels)


def _bytes(step: ScanStep) -> list[int]:
    return [count * dtype.itemsize for count, dtype in step.buffers]


def _scratch_places(step: ScanStep) -> tuple[dict[int, int], int]:
    """Where the larger temporaries lie in scratch memory, and its size. The kernels' own scratch comes first."""
    end, places = max([scratch_bytes(kernel) for kernel, _ in step.kernels], default=0), {}
    for number, size in enumerate(_bytes(step)):
        if number >= step.ends[-1] and size > _ON_STACK:
            places[number], end = end, end + size + -size % 64
    return places, end


def loop_module(step: ScanStep, machine: Machine) -> str:
    """`sizes` holds the stride in bytes of each array of rows, and `task` the first step and the one after the last.
    The carries are updated in place."""
    builder = Builder(*KERNEL_PARAMETERS)
    pointers, stride_list, task, scratch = builder.parameters
    (first_carry, first_row, _, total), nbytes = step.ends, _bytes(step)
    given = [pointers.element("i8", number).load("ptr") for number in range(total)]
    rows = range(first_row, total)
    strides = [stride_list.element("i8", place).load("i8") for place in range(len(rows))]
    buffers, places = dict(enumerate(given)), _scratch_places(step)[0]
    for number, size in enumerate(nbytes):
        if number in places:
            buffers[number] = scratch.element("u1", places[number])
        elif size <= _ON_STACK and number not in rows:
            buffers[number] = builder.allocate(f"[{size} x i8], align 32")
            if number < total:
                builder.copy(buffers[number], given[number], size)
    report = Variable(builder.constant(0, "i4"))
    with builder.counting(task.load("i8"), task.element("i8", 1).load("i8")) as index:
        buffers.update({number: given[number].element("u1", index * stride) for number, stride in zip(rows, strides)})
        for kernel, numbers in step.kernels:
            for buffer, (how, _) in combined_buffers(kernel.code).items():
                _fill(buffers[numbers[buffer]], step.buffers[numbers[buffer]][0], kernel.code.buffers[buffer], how)
            sizes = list(map(builder.constant, kernel.sizes))
            box = [(builder.constant(0), extent) for extent in sizes[: kernel.code.loops]]
            frame = Frame([buffers[number] for number in numbers], sizes, box, {}, scratch, report)
            Nest(builder, kernel.code, frame, machine, kernel.extents[-1] if box else None).write()
        for number, source in enumerate(step.next_carry, first_carry):
            builder.copy(buffers[number], buffers[source], nbytes[number])
    for number in range(first_carry, first_row):
        if buffers[number] is not given[number]:
            builder.copy(given[number], buffers[number], nbytes[number])
    return builder.module(report.get())


def _fill(buffer: Term, count: int, dtype: str, how: str) -> None:
    builder = buffer.builder
    with builder.counting(builder.constant(0), count) as place:
        buffer.element(dtype, place).store(builder.constant(identity(how, dtype), dtype))


def _by_rows(array: np.ndarray) -> np.ndarray:
    """The array with each row contiguous, whatever lies between them."""
    if array[:1].flags.c_contiguous:
        return array
    return np.broadcast_to(contiguous(array[:1]), array.shape) if array.strides[0] == 0 else contiguous(array)


class NativeLoop:
    def __init__(self, node: Node, step: ScanStep, context: Context) -> None:
        self.node, self.context = node, context
        self.function = Function(step, lambda: loop_module(step, context.machine), context.machine, thorough=True)
        cost = sum(code_cost(kernel.code) + 20 for kernel, _ in step.kernels)
        context.functions.append((self.function, 2 * cost))
        self.scratch_bytes = _scratch_places(step)[1]
        self.steps_in_a_call = max(1, COST_BETWEEN_SIGNALS // (step_cost(step) + 500))

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        node, context, length = self.node, self.context, self.node.params["length"]
        constants, carry, xs = sections(node, arrays)
        carry = [np.array(start, order="C") for start in carry]
        stacks = [context.empty(shape, dtype) for shape, dtype in (node.parts or ())[len(carry) :]]
        rows = [array[:: -1 if node.params["reverse"] else 1] for array in [*map(_by_rows, xs), *stacks]]
        buffers = [*map(contiguous, constants), *carry, *rows]
        for first in range(0, length, self.steps_in_a_call):
            steps = np.array([[first, min(first + self.steps_in_a_call, length)]])
            call = Call(self.function, [array.strides[0] for array in rows], steps)
            context.report |= call.on(buffers, self.scratch_bytes)()
        return carry + stacks
