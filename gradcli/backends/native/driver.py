"""The one function that Python calls: it takes tasks until none is left, and reads the floating-point flags.

Those flags are the report: they cost nothing, and they are what NumPy goes by. A kernel is called through a pointer,
so no compiler can move its arithmetic past the reading of them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from gradcli.backends.interface import MAY_HIDE_OVERFLOW, MET_NONFINITE
from gradcli.backends.native.builder import Builder, Term, Variable
from gradcli.backends.native.jit import Function, Machine
from gradcli.backends.threads import together

KERNEL_PARAMETERS = ("buffers", "sizes", "task", "scratch")


def driver_module(machine: Machine) -> str:
    """The driver's arguments are arrays of 64-bit words, except for the thread's own scratch memory:

    call:    | kernel | address of its sizes | address of the table of tasks | number of tasks | words in a task |
    shared:  | number of the next task, which each thread counts up | address of buffer 0 | of buffer 1 | ...
    """
    builder = Builder("call", "shared", "scratch")
    call, shared, scratch = builder.parameters
    report, number = Variable(builder.constant(0, "i4")), Variable(builder.constant(0))

    def claimed() -> Term:
        number.set(builder.effect(f"atomicrmw add {shared}, i64 1 monotonic", "i8"))
        return number.get() < call.element("i8", 3).load("i8")

    _take_flags(builder, machine)
    with builder.repeat(claimed):
        report.set(report.get() | run_task(call, number.get(), shared.element("i8", 1), scratch))
    if machine.is_x86:
        builder.run("llvm.x86.sse.sfence")  # Stores that bypass the caches must be done before Python reads them.
    return builder.module(report.get() | flags_as_report(builder, machine))


def run_task(call: Term, number: Term, buffers: Term, scratch: Term) -> Term:
    """Run one task of a call, and give its report."""
    kernel, sizes, tasks = (call.element("i8", place).load("ptr") for place in range(3))
    return kernel.invoke(buffers, sizes, tasks.element("i8", number * call.element("i8", 4).load("i8")), scratch)


def flags_as_report(builder: Builder, machine: Machine) -> Term:
    """The report's bits for the floating-point flags, which are then cleared."""
    flags, report = _take_flags(builder, machine), builder.constant(0, "i4")
    invalid, by_zero, overflow = (1, 4, 8) if machine.is_x86 else (1, 2, 4)
    for raised, bit in ((invalid | by_zero | overflow, MET_NONFINITE), (overflow, MAY_HIDE_OVERFLOW)):
        report = report | (flags & raised).cast("b1").choose(builder.constant(bit, "i4"), 0)
    return report


def _take_flags(builder: Builder, machine: Machine) -> Term:
    """Read the sticky exception flags, and clear them."""
    if machine.is_x86:
        register = builder.allocate("i32")
        builder.run("llvm.x86.sse.stmxcsr", register)
        flags = register.load("i4")
        register.store(flags & ~0x3F)
        builder.run("llvm.x86.sse.ldmxcsr", register)
    else:
        flags = builder.call("llvm.aarch64.get.fpsr", "i8", 1, [])
        builder.run("llvm.aarch64.set.fpsr", flags & ~0x1F)
    return flags


@cache
def _driver(machine: Machine) -> Callable[..., int]:
    address = Function("driver", lambda: driver_module(machine), machine).address()
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)(address)


class Call:
    """A compiled function with its sizes and its table of tasks, one a row."""

    def __init__(self, function: Function, sizes: Sequence[int], tasks: np.ndarray) -> None:
        self.sizes, self.tasks = np.array(sizes, np.int64), np.ascontiguousarray(tasks, np.int64)
        addresses = function.address(), self.sizes.ctypes.data, self.tasks.ctypes.data
        self.record = (ctypes.c_int64 * 5)(*addresses, *tasks.shape)
        self.address = ctypes.addressof(self.record)
        self.drive = _driver(function.machine)

    def on(self, buffers: Sequence[np.ndarray], scratch_bytes: int) -> Callable[[], int]:
        """One run on these buffers, as a function that any number of threads may call to help with it."""
        shared = (ctypes.c_int64 * (1 + len(buffers)))(0, *[buffer.ctypes.data for buffer in buffers])

        def work(buffers: Sequence[np.ndarray] = buffers) -> int:  # The default keeps the buffers alive.
            scratch = np.empty(scratch_bytes, np.uint8) if scratch_bytes else None
            return self.drive(self.record, shared, None if scratch is None else scratch.ctypes.data)

        return work

    def run(self, buffers: Sequence[np.ndarray], scratch_bytes: int, threads: int) -> int:
        work = self.on(buffers, scratch_bytes)
        return together(work, threads) if threads > 1 else work()
