"""How a compiled loop shares a large kernel with other threads, which wait in machine code until the loop ends.

Tasks are numbered from the start of the run. The loop's thread posts a kernel by raising LIMIT. Any thread takes task
NEXT by counting it up, and counts up DONE afterwards. The next kernel is posted only once DONE reaches LIMIT.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from threading import get_ident

import numpy as np

from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.driver import KERNEL_PARAMETERS, Call, run_task
from gradcli.backends.native.jit import Function, Machine
from gradcli.backends.threads import together

# Places among the team's words. Those that different threads write lie in different cache lines.
_NEXT, _LIMIT, _CALL, _BUFFERS, _FIRST, _STOP, _YIELD, _DONE, _REPORT, _WORDS = 0, 8, 9, 10, 11, 12, 13, 24, 25, 32
_SPINS = 2000  # After so many idle looks, a thread offers its processor to others between looks.


def team_module() -> str:
    """`sizes` holds the team's words. `task` is the record of a call to post, or starts with 0 for a helper."""
    builder = Builder(*KERNEL_PARAMETERS)
    buffers, words, call, scratch = builder.parameters
    leads, idle = call.load("i8").cast("b1"), Variable(builder.constant(0))

    def word(place: int) -> Term:
        return words.element("i8", place)

    def seen(place: int) -> Term:
        return builder.effect(f"load atomic i64, {word(place)} acquire, align 8", "i8")

    def change(how: str, place: int, amount: Term) -> Term:
        return builder.effect(f"atomicrmw {how} {word(place)}, {amount} acq_rel", "i8")

    def post() -> None:
        for place, value in ((_CALL, call), (_BUFFERS, buffers), (_FIRST, seen(_LIMIT))):
            word(place).store(value)
        change("add", _LIMIT, call.element("i8", 3).load("i8"))

    def work() -> None:
        posted, place = word(_CALL).load("ptr"), number - word(_FIRST).load("i8")
        change("or", _REPORT, run_task(posted, place, word(_BUFFERS).load("ptr"), scratch).cast("i8"))
        change("add", _DONE, builder.constant(1))

    def claim() -> None:
        idle.set(builder.constant(0))
        outcome = f"%claim = cmpxchg {word(_NEXT)}, {number}, {number + 1} acq_rel monotonic"
        builder.line(outcome)
        builder.branch(builder.effect("extractvalue {i64, i1} %claim, 1", "b1"), work, lambda: None)

    def wait() -> None:
        idle.set(idle.get() + 1)
        builder.branch(idle.get() < _SPINS, lambda: None, lambda: word(_YIELD).load("ptr").invoke())

    builder.branch(leads, post, lambda: None)
    with builder.repeat(lambda: leads.choose(seen(_DONE) < seen(_LIMIT), ~seen(_STOP).cast("b1"))):
        number = seen(_NEXT)
        builder.branch(number < seen(_LIMIT), claim, wait)
    report = Variable(builder.constant(0))
    builder.branch(leads, lambda: report.set(change("xchg", _REPORT, builder.constant(0))), lambda: None)
    return builder.module(report.get().cast("i4"))


def team_function(machine: Machine) -> Function:
    return Function("team", team_module, machine)


class Team:
    """The threads of one run of a loop. The loop calls the team's function with the address `words`."""

    def __init__(self, machine: Machine, threads: int) -> None:
        if sys.platform == "win32":
            offer = ctypes.windll.kernel32.SwitchToThread
        else:
            offer = ctypes.pythonapi["sched_yield"]
        self.threads, self.call = threads, Call(team_function(machine), [0] * _WORDS, np.zeros((threads, 1)))
        self.call.sizes[_YIELD] = ctypes.cast(offer, ctypes.c_void_p).value or 0
        self.words = self.call.sizes.ctypes.data

    def lead(self, loop: Callable[[], int], scratch_bytes: int) -> int:
        """Run the loop on this thread, where signals arrive, with the others helping."""
        leader, helping = get_ident(), self.call.on([], scratch_bytes)

        def work() -> int:
            if get_ident() != leader:
                return helping()
            try:
                return loop()
            finally:
                self.call.sizes[_STOP] = 1

        try:
            return together(work, self.threads)
        finally:
            self.call.sizes[_STOP] = 1
