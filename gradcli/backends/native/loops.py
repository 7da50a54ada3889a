"""A scan with a small body as one native function: a loop over the steps, around the body's kernels."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcli.backends.fusion.fuse import FUSED, Accepts, fuse_whole
from gradcli.backends.fusion.ir import Kernel, identity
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
from gradcli.graph.primitive import ITEM, placeholder
from gradcli.graph.walk import ordered
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import CUMSUM
from gradcli.ops.shapes import RESHAPE, filled

_SMALL_PRODUCT = 1 << 15  # terms; a larger contraction repays a call to BLAS
_COSTLIEST_STEP = 2_000_000  # a larger body repays threads
_LARGEST_BODY = 3000  # values
_LONG_CUMSUM = 20_000
_ON_STACK = 256  # bytes; a buffer this small can become registers


class Loop(NamedTuple):
    """All that the code depends on. Buffers are numbered: constants, carries, rows read, rows written, temporaries."""

    counts: tuple[int, int, int, int]  # of the first four kinds
    bytes: tuple[int, ...]  # for rows, those of one
    kernels: tuple[tuple[Kernel, tuple[int, ...]], ...]  # each with its buffers
    next_carry: tuple[int, ...]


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


def describe_loop(node: Node, accepts: Accepts) -> Loop | None:
    """None if the body is too large, or holds something that only the host can do."""
    body, (constants, carries) = node.params["body"], node.params["sizes"]
    outputs = fuse_whole(body.outputs, accepts, _SMALL_PRODUCT)
    if outputs is None:
        return None
    # body.params                       outputs[carries:]
    # | constants | carries | rows read | rows written    | temporaries, among them the next carries
    # `numbers` has the buffer of each parameter, and of each (kernel, index of its result).
    buffers = [*body.params, *[(row.args[0], row.params["index"]) for row in outputs[carries:]]]
    numbers: dict[Any, int] = {buffer: number for number, buffer in enumerate(buffers)}
    sizes = [array.nbytes for array in [*body.params, *outputs[carries:]]]
    kernels = []
    for step in ordered(outputs):
        if step.op is FUSED:
            for index, (shape, dtype) in enumerate(step.params["types"]):
                if numbers.setdefault((step, index), len(sizes)) == len(sizes):
                    sizes.append(prod(shape) * dtype.itemsize)
            written = [numbers[step, index] for index in range(len(step.params["types"]))]
            kernels.append((step.params["kernel"], (*(numbers[arg] for arg in step.args), *written)))
        elif step.op is ITEM:
            numbers[step] = numbers[step.args[0], step.params["index"]]
        elif step.op is RESHAPE:
            numbers[step] = numbers[step.args[0]]
    counts = (constants, carries, len(body.params) - constants - carries, len(outputs) - carries)
    loop = Loop(counts, tuple(sizes), tuple(kernels), tuple(numbers[output] for output in outputs[:carries]))
    length = sum(len(kernel.code.values) for kernel, _ in kernels)
    return loop if step_cost(loop) <= _COSTLIEST_STEP and length <= _LARGEST_BODY else None


def step_cost(loop: Loop) -> int:
    return 1 + sum(total_cost(kernel) for kernel, _ in loop.kernels)


def _scratch_places(loop: Loop) -> tuple[dict[int, int], int]:
    """Where the larger temporaries lie in scratch memory, and its size. The kernels' own scratch comes first."""
    end, places = max([scratch_bytes(kernel) for kernel, _ in loop.kernels], default=0), {}
    for number in range(sum(loop.counts), len(loop.bytes)):
        if loop.bytes[number] > _ON_STACK:
            places[number], end = end, end + loop.bytes[number] + -loop.bytes[number] % 64
    return places, end


def loop_module(loop: Loop, machine: Machine) -> str:
    """`sizes` holds the stride in bytes of each array of rows, and `task` the first step and the one after the last.
    The carries are updated in place."""
    builder = Builder(*KERNEL_PARAMETERS)
    pointers, stride_list, task, scratch = builder.parameters
    (constants, carries, _, _), total = loop.counts, sum(loop.counts)
    given = [pointers.element("i8", number).load("ptr") for number in range(total)]
    rows = range(constants + carries, total)
    strides = [stride_list.element("i8", place).load("i8") for place in range(len(rows))]
    buffers, places = dict(enumerate(given)), _scratch_places(loop)[0]
    for number, size in enumerate(loop.bytes):
        if number in places:
            buffers[number] = scratch.element("u1", places[number])
        elif size <= _ON_STACK and number not in rows:
            buffers[number] = builder.allocate(f"[{size} x i8], align 32")
            if number < total:
                builder.copy(buffers[number], given[number], size)
    report = Variable(builder.constant(0, "i4"))
    with builder.counting(task.load("i8"), task.element("i8", 1).load("i8")) as step:
        buffers.update({number: given[number].element("u1", step * stride) for number, stride in zip(rows, strides)})
        for kernel, numbers in loop.kernels:
            for buffer, (how, _) in combined_buffers(kernel.code).items():
                _fill(buffers[numbers[buffer]], loop.bytes[numbers[buffer]], kernel.code.buffers[buffer], how)
            sizes = list(map(builder.constant, kernel.sizes))
            box = [(builder.constant(0), extent) for extent in sizes[: kernel.code.loops]]
            frame = Frame([buffers[number] for number in numbers], sizes, box, {}, scratch, report)
            Nest(builder, kernel.code, frame, machine, kernel.extents[-1] if box else None).write()
        for number, source in enumerate(loop.next_carry, constants):
            builder.copy(buffers[number], buffers[source], loop.bytes[number])
    for number in range(constants, constants + carries):
        if buffers[number] is not given[number]:
            builder.copy(given[number], buffers[number], loop.bytes[number])
    return builder.module(report.get())


def _fill(buffer: Term, size: int, dtype: str, how: str) -> None:
    builder = buffer.builder
    with builder.counting(builder.constant(0), size // int(dtype[1])) as place:
        buffer.element(dtype, place).store(builder.constant(identity(how, dtype), dtype))


def _by_rows(array: np.ndarray) -> np.ndarray:
    """The array with each row contiguous, whatever lies between them."""
    if array[:1].flags.c_contiguous:
        return array
    return np.broadcast_to(contiguous(array[:1]), array.shape) if array.strides[0] == 0 else contiguous(array)


class NativeLoop:
    def __init__(self, node: Node, loop: Loop, context: Context) -> None:
        self.node, self.context = node, context
        self.function = Function(loop, lambda: loop_module(loop, context.machine), context.machine, thorough=True)
        cost = sum(code_cost(kernel.code) + 20 for kernel, _ in loop.kernels)
        context.functions.append((self.function, 2 * cost))
        self.scratch_bytes = _scratch_places(loop)[1]
        self.steps_in_a_call = max(1, COST_BETWEEN_SIGNALS // (step_cost(loop) + 500))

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
