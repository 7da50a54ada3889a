"""A nest of loops as one native function, written from its `procedure`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from gradcli.backends.native import compile_time
from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.driver import KERNEL_PARAMETERS, Call, run_task
from gradcli.backends.native.host_calls import FAILED, NO_OPERATION, Host, gate_function
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.lanes import Frame
from gradcli.backends.native.launch import COST_BETWEEN_SIGNALS, contiguous
from gradcli.backends.native.nest import Nest
from gradcli.backends.native.procedure import (
    ON_STACK,
    Copy,
    Inline,
    Invoke,
    OnHost,
    Planner,
    Procedure,
    Repeat,
    Step,
    length_of,
)
from gradcli.backends.native.routines import DOUBT
from gradcli.backends.native.team import Team, team_function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel

# The words of the function's `task`. The records of the functions that it invokes follow them.
_LENGTH, _GATE, _HOST, _TEAM_FUNCTION, _TEAM, _RECORDS = range(6)
_STEP_COST = 50  # what any step costs, however empty
_BYTE = np.dtype(np.uint8)


def _arena(procedure: Procedure) -> tuple[dict[int, int], int]:
    """Where the larger temporaries lie in one block of memory, and its size."""
    end, places = 0, {}
    for number in procedure.temporaries:
        if (size := procedure.sizes[number] or 0) > ON_STACK:
            places[number], end = end, end + size + -size % 64 + 64
    return places, end


class _Writer:
    """The function's buffers are the given ones, and then the arena."""

    def __init__(self, procedure: Procedure, machine: Machine) -> None:
        self.sizes, self.machine = procedure.sizes, machine
        self.builder = builder = Builder(*KERNEL_PARAMETERS)
        table, _, self.words, self.scratch = builder.parameters
        *given, arena = (table.element("i8", place).load("ptr") for place in range(len(procedure.given) + 1))
        self.pointers, places = dict(zip(procedure.given, given)), _arena(procedure)[0]
        for number in procedure.temporaries:
            self.pointers[number] = (
                arena.element("u1", places[number])
                if number in places
                else builder.allocate(f"[{self.sizes[number]} x i8], align 32")
            )
        self.report, self.work = Variable(builder.constant(0, "i4")), Variable(builder.constant(0))
        self.write(procedure.steps)
        self.text = builder.module(self.report.get())

    def write(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Copy(target, source):
                    self.builder.copy(self.pointers[target], self.pointers[source], self.sizes[target] or 0)
                case Inline():
                    self._inline(step)
                case Invoke():
                    self._invoke(step)
                case OnHost():
                    self._on_host(step)
                case Repeat():
                    self._repeat(step)

    def _word(self, place: int, dtype: str = "ptr") -> Term:
        return self.words.element("i8", place).load(dtype)

    def _listed(self, terms: Sequence[Term]) -> Term:
        words = self.builder.allocate(f"[{len(terms)} x i64]")
        for place, term in enumerate(terms):
            words.element("i8", place).store(term)
        return words

    def _inline(self, step: Inline) -> None:
        builder, kernel = self.builder, step.kernel
        sizes = list(map(builder.constant, kernel.sizes))
        box = [(builder.constant(0), extent) for extent in sizes[: kernel.code.loops]]
        frame = Frame([self.pointers[number] for number in step.buffers], sizes, box, {}, self.scratch, self.report)
        Nest(builder, kernel.code, frame, self.machine, kernel.extents[-1] if box else None).write()

    def _invoke(self, step: Invoke) -> None:
        record, buffers = self._word(_RECORDS + step.function), self._listed([self.pointers[n] for n in step.buffers])
        if step.shared:
            report = self._word(_TEAM_FUNCTION).invoke(buffers, self._word(_TEAM), record, self.scratch)
        else:
            report = run_task(record, self.builder.constant(0), buffers, self.scratch)
        self.report.set(self.report.get() | report & ~DOUBT)
        if otherwise := step.otherwise:
            self.builder.branch((report & DOUBT).test("eq", 0), lambda: None, lambda: self._on_host(otherwise))

    def _on_host(self, step: OnHost) -> None:
        builder = self.builder
        words = self._listed([builder.constant(step.operation), *[self.pointers[number] for number in step.buffers]])
        report = self._word(_GATE).invoke(words, self._word(_HOST), words, words)
        self.report.set(self.report.get() | report)
        builder.branch((report & FAILED).test("eq", 0), lambda: None, lambda: builder.leave(self.report.get()))

    def _let_signals_in(self, cost: int) -> None:
        """Python sees Ctrl-C only while it runs, so it is called after each stretch of work."""

        def pause() -> None:
            self.work.set(self.builder.constant(0))
            self._on_host(OnHost(NO_OPERATION, ()))

        self.work.set(self.work.get() + min(cost + _STEP_COST, COST_BETWEEN_SIGNALS))
        self.builder.branch(self.work.get() < COST_BETWEEN_SIGNALS, lambda: None, pause)

    def _repeat(self, loop: Repeat) -> None:
        builder, outer = self.builder, dict(self.pointers)
        length = self._word(_LENGTH, "i8") if loop.length is None else builder.constant(loop.length)
        moving = {number: Variable(outer[number]) for pair in loop.swapped for number in pair}
        with self._steps(loop, length) as count:
            place = length - 1 - count if loop.reverse else count
            self.pointers.update({number: pointer.get() for number, pointer in moving.items()})
            self.pointers.update({row: outer[array].element("u1", place * self.sizes[row]) for row, array in loop.rows})
            self.write(loop.steps)
            for a, b in loop.swapped:
                moving[a].set(self.pointers[b])
                moving[b].set(self.pointers[a])
            if loop.length is None or loop.until or loop.length * (loop.cost + _STEP_COST) > COST_BETWEEN_SIGNALS:
                self._let_signals_in(loop.cost)
        self.pointers = outer
        for carry, _ in loop.swapped:
            self._bring_home(outer[carry], moving[carry].get(), self.sizes[carry] or 0)

    @contextmanager
    def _steps(self, loop: Repeat, length: Term) -> Iterator[Term]:
        builder = self.builder
        if not loop.until:
            with builder.counting(builder.constant(0), length) as count:
                yield count
            return
        (going, overrun), counter = loop.until, Variable(builder.constant(0))
        with builder.repeat(lambda: self.pointers[going].load("b1")):
            builder.branch(counter.get() < length, lambda: None, lambda: self._on_host(overrun))
            counter.set(counter.get() + 1)
            yield counter.get()

    def _bring_home(self, home: Term, now: Term, size: int) -> None:
        self.builder.branch(now.test("eq", home), lambda: None, lambda: self.builder.copy(home, now, size), even=True)


class NativeLoop:
    """The kernel of a loop's node. `bind` gives the host's kernel for a node that has no machine code."""

    def __init__(self, planner: Planner, bind: Callable[[Node], Kernel]) -> None:
        self.planner, self.node, self.context = planner, planner.outermost, planner.context
        procedure, machine = planner.procedure, self.context.machine
        seconds = compile_time.LOOP
        for kernel in planner.inlined:
            seconds += compile_time.of_nest(kernel.code, machine, kernel.extents[-1] if kernel.code.loops else None)
        self.function = self.context.function(
            procedure, lambda: _Writer(procedure, machine).text, seconds, thorough=True
        )
        self.constants = [contiguous(bind(node)()) for node in planner.constants]
        self.operations = [(node, bind(node)) for node in planner.operations]
        self.host = Host(self.operations)
        self.arena_bytes = _arena(procedure)[1]
        self.context.working_bytes = max(self.context.working_bytes, self.arena_bytes)
        # Helpers spin between the kernels that they share, so they join only if those are much of the work.
        self.threads = self.context.threads_for(planner.shared_cost if 3 * planner.shared_cost > planner.cost else 0)

    @cached_property
    def calls(self) -> list[Call]:
        return [Call(*parts) for parts in self.planner.functions]

    @cached_property
    def call(self) -> Call:
        machine = self.context.machine
        sharing = team_function(machine).address() if self.planner.shared_cost else 0
        words = [length_of(self.node), gate_function(machine).address(), 0, sharing, 0]
        return Call(self.function, [], np.array([words + [call.address for call in self.calls]]))

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        context, words, scratch = self.context, self.call.tasks[0], self.planner.scratch_bytes
        results = [context.empty(shape, dtype) for shape, dtype in self.node.parts or ()]
        buffers = [*map(contiguous, arrays), *results, *self.constants, context.empty((self.arena_bytes,), _BYTE)]
        run, words[_HOST] = self.call.on(buffers, scratch), self.host.address
        if self.planner.shared_cost:
            team = Team(context.machine, self.threads)
            words[_TEAM] = team.words
            report = team.lead(run, scratch)
        else:
            report = run()
        context.report |= report & ~FAILED
        if report & FAILED:
            failed, self.host = self.host, Host(self.operations)
            raise failed.errors.pop()
        return results
