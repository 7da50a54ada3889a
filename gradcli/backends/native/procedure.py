"""A nest of loops as plain data: steps on numbered buffers, from which `loops` writes one function.

Planning decides where every array lives. A result is written straight into the row or carry that wants it. An indexed
update, or an inner loop's carry, takes over the buffer of its argument if nothing reads that afterwards. Other buffers
are used again once they are spent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli.backends.fusion.fuse import FUSED
from gradcli.backends.fusion.ir import CODES, Kernel, identity
from gradcli.backends.native import simple_kernels
from gradcli.backends.native.complex_parts import in_real_parts
from gradcli.backends.native.host_calls import result_types
from gradcli.backends.native.jit import Function
from gradcli.backends.native.launch import Context, kernel_function, scratch_bytes
from gradcli.backends.native.routines import ROUTINE, routine_function, routine_tasks
from gradcli.backends.native.tasks import combined_buffers, plan_tasks, total_cost
from gradcli.backends.native.updates import AFTER, LOOPS, UPDATE, loop_sections
from gradcli.control.scan import SCAN
from gradcli.control.while_loop import past_max_steps
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, LEAF, Primitive, Type
from gradcli.graph.primitive import Kernel as HostKernel
from gradcli.graph.walk import ordered
from gradcli.ops.shapes import RESHAPE

ON_STACK = 256  # A buffer of this few bytes can become registers.
_SHARED_TASK = 100_000  # Waiting threads take a task at once, so tasks can be smaller than at a launch.
_HOST_CALL = 100_000
Buffers: TypeAlias = tuple[int, ...]


class Inline(NamedTuple):
    """A kernel, written out for its sizes."""

    kernel: Kernel
    buffers: Buffers


class Invoke(NamedTuple):
    """A function compiled apart. If it has several tasks they are `shared`, and if it doubts, `otherwise` runs."""

    function: int
    buffers: Buffers
    shared: bool
    otherwise: OnHost | None = None


class OnHost(NamedTuple):
    operation: int
    buffers: Buffers


class Copy(NamedTuple):
    target: int
    source: int


class Repeat(NamedTuple):
    length: int | None  # None for the outermost loop, whose length comes at run time
    reverse: bool
    rows: tuple[tuple[int, int], ...]  # each buffer that is a row of another, with that other
    steps: tuple[Step, ...]
    swapped: tuple[tuple[int, int], ...]  # pairs of buffers that change places after each step
    cost: int  # of a step
    until: (
        tuple[int, OnHost] | None
    )  # If the loop runs while a buffer holds true: that, and what to do past its length.


Step: TypeAlias = Inline | Invoke | OnHost | Copy | Repeat


class Overrun(Primitive):
    """Raises the error of a `while_loop` that has taken too many steps."""

    def infer(self, loop: Node) -> list[Type]:
        return []

    def kernel(self, node: Node) -> HostKernel:
        def fail() -> None:
            raise past_max_steps(node.params["loop"])

        return fail


OVERRUN = Overrun("overrun")


def length_of(loop: Node) -> int:
    return loop.params["length" if loop.op is SCAN else "max_steps"]


class Procedure(NamedTuple):
    sizes: tuple[int | None, ...]  # Each buffer's bytes; None if they are the caller's business alone.
    given: Buffers  # those that the caller passes: the arguments, the results, and then constants
    temporaries: Buffers
    steps: tuple[Step, ...]


def _origin(node: Node) -> Any:
    """What holds a node's elements: a parameter, or an operation with the index of its result."""
    while node.op in (RESHAPE, AFTER):
        node = node.args[0]
    return node if node.op is LEAF else (node.args[0], node.params["index"]) if node.op is ITEM else (node, 0)


def _bytes(shape: Sequence[int], dtype: np.dtype) -> int:
    return prod(shape) * dtype.itemsize


class Planner:
    """`fused` gives the outputs of a body with its kernels fused, and every array C-contiguous."""

    def __init__(self, loop: Node, fused: Callable[[Body], Sequence[Node]], context: Context) -> None:
        self.fused, self.context, self.outermost = fused, context, loop
        self.sizes: list[int] = []
        self.temporaries: list[int] = []
        self.spent: dict[int, list[int]] = {}  # temporaries that are free again, by their size
        self.constants: dict[Node, int] = {}
        self.functions: list[tuple[Function, Sequence[int], np.ndarray]] = []  # each with its sizes and tasks
        self.operations: list[Node] = []  # those that the host may be asked for
        self.inlined: list[Kernel] = []
        self.scratch_bytes = 0
        self.cost = self.shared_cost = self.host_calls = 0  # over the whole run
        self.trips = 1
        arguments = [self.buffer(arg.nbytes) for arg in loop.args]
        results = [self.buffer(_bytes(*part)) for part in loop.parts or ()]
        block = _Block(self, dict(zip(loop.args, arguments)), set())
        block.loop(loop, arguments, results, [False] * len(arguments))
        block.deliver(block.found([(loop, index) for index in range(len(results))]), results)
        given = (*arguments, *results, *self.constants.values())
        stacks = {array for step in block.steps if isinstance(step, Repeat) for _, array in step.rows}
        sizes = tuple(None if number in stacks else size for number, size in enumerate(self.sizes))
        self.procedure = Procedure(sizes, given, tuple(self.temporaries), tuple(block.steps))

    def buffer(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def temporary(self, size: int) -> int:
        if self.spent.get(size):
            return self.spent[size].pop()
        self.temporaries.append(self.buffer(size))
        return self.temporaries[-1]

    def release(self, buffer: int) -> None:
        if self.sizes[buffer] > ON_STACK:
            self.spent.setdefault(self.sizes[buffer], []).append(buffer)


class _Block:
    """The steps of one body. It may overwrite the `writable` buffers, and those that it makes."""

    def __init__(self, planner: Planner, known: dict[Any, int], writable: set[int]) -> None:
        self.planner, self.known, self.writable = planner, known, writable
        self.made: set[int] = set()
        self.steps: list[Step] = []

    def found(self, origins: Sequence[Any]) -> list[int]:
        return [self.known[origin] for origin in origins]

    def compute(self, outputs: Sequence[Node], targets: Sequence[int]) -> list[int]:
        """Plan the outputs, and give their buffers: their `targets`, where that could be arranged."""
        nodes = [node for node in ordered(outputs) if node.op not in (LEAF, ITEM, RESHAPE, AFTER)]
        origins = list(map(_origin, outputs))
        wanted = dict(zip(origins[::-1], targets[::-1]))
        last_reader = {_origin(arg): node for node in nodes for arg in node.args} | dict.fromkeys(origins)
        for node in nodes:
            read = list(map(_origin, node.args))
            args = self.found(read)
            spare = [last_reader[key] is node and args.count(arg) == 1 for key, arg in zip(read, args)]
            results = [(node, index) for index in range(len(result_types(node)))]
            self._plan(node, args, [wanted.get(result) for result in results], spare)
            live = self.found([result for result in results if result in last_reader])
            spent = {arg for key, arg in zip(read, args) if last_reader[key] is node}.union(self.found(results))
            for buffer in sorted(spent.difference(live) & self.made):
                self.made.remove(buffer)
                self.planner.release(buffer)
        return self.found(origins)

    def deliver(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self.steps += [Copy(target, source) for source, target in zip(sources, targets) if source != target]

    def _new(self, size: int, target: int | None = None) -> int:
        if target is None:
            self.made.add(target := self.planner.temporary(size))
        return target

    def _own(self, source: int, is_spare: bool, target: int | None) -> int:
        """A buffer that may be overwritten, with the source's contents."""
        if is_spare and (source in self.made or source in self.writable):
            return source
        size = self.planner.sizes[source]
        self.steps.append(Copy(own := self._new(size, target if size > ON_STACK else None), source))
        return own

    def _plan(self, node: Node, args: list[int], targets: list[int | None], spare: list[bool]) -> None:
        planner = self.planner
        if node.op in LOOPS:
            self.loop(node, args, targets, spare)
            return
        if not node.args and node.op not in (FUSED, ROUTINE):
            results = [planner.constants.setdefault(node, planner.buffer(node.nbytes))]
        elif node.op is UPDATE:
            results = [self._own(args[0], spare[0], targets[0])]
            self._inline(
                simple_kernels.updating(node.args[1].size, CODES[node.dtype], **node.params), args[1:] + results
            )
        else:
            results = [self._new(_bytes(*kind), target) for kind, target in zip(result_types(node), targets)]
            if node.op is FUSED:
                self._kernel(node, args, results)
            elif node.op is ROUTINE:
                self._routine(node, args + results)
            elif node.nbytes:
                self.steps.append(self._on_host(node, args + results))
                planner.host_calls += planner.trips
                planner.cost += planner.trips * (_HOST_CALL + 20 * (node.nbytes // 8 + node.op.cost(node)))
        self.known.update({(node, index): buffer for index, buffer in enumerate(results)})

    def _on_host(self, node: Node, buffers: list[int]) -> OnHost:
        self.planner.operations.append(node)
        return OnHost(len(self.planner.operations) - 1, tuple(buffers))

    def _inline(self, kernel: Kernel, buffers: list[int]) -> None:
        planner = self.planner
        kernel = in_real_parts(kernel)
        self.steps.append(Inline(kernel, tuple(buffers)))
        planner.inlined.append(kernel)
        planner.cost += planner.trips * total_cost(kernel)
        planner.scratch_bytes = max(planner.scratch_bytes, scratch_bytes(kernel))

    def _invoke(self, function: Function, sizes: Sequence[int], tasks: np.ndarray, cost: int, scratch: int) -> int:
        planner = self.planner
        planner.functions.append((function, sizes, tasks))
        planner.cost += planner.trips * cost
        planner.shared_cost += planner.trips * cost * (len(tasks) > 1)
        planner.scratch_bytes = max(planner.scratch_bytes, scratch)
        return len(planner.functions) - 1

    def _routine(self, node: Node, buffers: list[int]) -> None:
        routine, function = node.params["routine"], routine_function(node, self.planner.context)
        tasks = routine_tasks(routine, _SHARED_TASK)
        number = self._invoke(function, [], tasks, routine.cost, routine.scratch_bytes)
        self.steps.append(Invoke(number, tuple(buffers), len(tasks) > 1, self._on_host(node, buffers)))

    def _kernel(self, node: Node, args: list[int], results: list[int]) -> None:
        kernel, buffers = in_real_parts(node.params["kernel"]), args + results
        counts = {place: self._count(kernel, buffers, place) for place in range(len(args), len(buffers))}
        tasks = plan_tasks(kernel, counts, _SHARED_TASK)
        is_apart, merges = len(tasks.table) > 1, []
        for place, (how, _) in combined_buffers(kernel.code).items():
            dtype, copies = kernel.code.buffers[place], tasks.copies[place] if is_apart else 1
            self._inline(simple_kernels.filling(counts[place], dtype, identity(how, dtype)), [buffers[place]])
            if copies > 1:
                result, buffers[place] = buffers[place], self._new(copies * self.planner.sizes[buffers[place]])
                self._inline(
                    simple_kernels.filling(copies * counts[place], dtype, identity(how, dtype)), [buffers[place]]
                )
                merges.append((simple_kernels.merging(copies, counts[place], dtype, how), [buffers[place], result]))
        if is_apart:
            function = kernel_function(kernel, self.planner.context)
            number = self._invoke(function, [0, *kernel.sizes], tasks.table, total_cost(kernel), scratch_bytes(kernel))
            self.steps.append(Invoke(number, tuple(buffers), True))
        else:
            self._inline(kernel, buffers)
        for merge in merges:
            self._inline(*merge)

    def _count(self, kernel: Kernel, buffers: list[int], place: int) -> int:
        return self.planner.sizes[buffers[place]] // int(kernel.code.buffers[place][1:])

    def loop(self, node: Node, args: list[int], targets: Sequence[int | None], spare: list[bool]) -> None:
        planner, body, is_outermost = self.planner, node.params["body"], node is self.planner.outermost
        constants, init, xs = loop_sections(node, args)
        if is_outermost:  # Small constants are copied to the stack, from where they can move to registers.
            constants = [self._own(x, False, None) if planner.sizes[x] <= ON_STACK else x for x in constants]
        carries = list(map(self._own, init, loop_sections(node, spare)[1], targets))
        stacks = [
            self._new(_bytes(*part), target) for part, target in list(zip(node.parts or (), targets))[len(init) :]
        ]
        rows = [planner.buffer(x.nbytes) for x in [*loop_sections(node, body.params)[2], *body.outputs[len(init) :]]]
        inner = _Block(planner, dict(zip(body.params, constants + carries + rows)), set(carries))
        trips, cost = planner.trips, planner.cost
        planner.trips *= max(LOOPS[node.op].expected_trips(node), 1)
        swapped = inner.step(planner.fused(body), carries, rows[len(xs) :])
        cost, planner.trips = (planner.cost - cost) // planner.trips, trips
        length, reverse = None if is_outermost else length_of(node), node.params.get("reverse", False)
        until = None if node.op is SCAN else (carries[0], self._on_host(OVERRUN(loop=node), []))
        self.steps.append(
            Repeat(length, reverse, tuple(zip(rows, xs + stacks)), tuple(inner.steps), swapped, cost, until)
        )
        self.known.update({(node, index): buffer for index, buffer in enumerate(carries + stacks)})

    def step(self, outputs: Sequence[Node], carries: list[int], rows: list[int]) -> tuple[tuple[int, int], ...]:
        """Plan a loop's step. Gives the pairs of buffers to swap, so that it ends with the next carries in place."""
        planner = self.planner
        nexts = [planner.temporary(planner.sizes[carry]) for carry in carries]
        results = self.compute(outputs, nexts + rows)
        moving = [(carry, new) for carry, new, result in zip(carries, nexts, results) if result != carry]
        kept = [carry if result == carry else new for carry, new, result in zip(carries, nexts, results)]
        self.deliver(results, kept + rows)
        self.steps += [Copy(carry, new) for carry, new in moving if planner.sizes[carry] <= ON_STACK]
        for buffer in [*sorted(self.made), *nexts]:
            planner.release(buffer)
        return tuple(pair for pair in moving if planner.sizes[pair[0]] > ON_STACK)
