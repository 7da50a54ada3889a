"""The tape: what is recorded of each operation, and when."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

from gradcli.api.operation import Flags, Operation
from gradcli.errors import UsageError

# A tensor's serial is its entry's plus its place among the outputs, so sorting by serial gives program order.
next_serial = count(step=1 << 20).__next__


class Entry:
    """One use of an operation.

    `inputs` are tensors, and `arrays` holds their values as they were then, and the results. No array is written to
    while an entry holds it. `needs` flags the inputs that a gradient passes to; it is None under `no_grad`.
    """

    __slots__ = ("op", "inputs", "arrays", "needs", "serial", "freed")

    def __init__(self, op: Operation, inputs: tuple[Any, ...], arrays: list[Any], needs: Flags | None) -> None:
        self.op, self.inputs, self.arrays, self.needs = op, inputs, arrays, needs
        self.serial = next_serial()
        self.freed: Ancestry | None = None


class Ancestry(NamedTuple):
    """What a freed entry may have been computed from: the serials that its pass saw, and any that it cut off."""

    seen: set[int]
    cutoff: int

    def may_hold(self, serial: int) -> bool:
        return serial in self.seen or serial < self.cutoff


class Trace:
    """While one is open, every operation is recorded, and so is every value that Python code reads."""

    def __init__(self, name: str, outer: Trace | None) -> None:
        self.name, self.outer = name, outer
        self.start = next_serial()
        self.entries: list[Entry] = []
        self.reads: list[tuple[Any, Any]] = []  # Each is a tensor and its value.
        self.outside_variables: list[Any] = []  # These are variables of a `grad` that are older than the trace.
        self.overflowed = False


class Mode(NamedTuple):
    recording: bool
    trace: Trace | None


_mode = ContextVar("tape mode", default=Mode(True, None))  # noqa: B039
current_mode = _mode.get


@contextmanager
def in_mode(recording: bool, trace: Trace | None) -> Iterator[None]:
    token = _mode.set(Mode(recording, trace))
    try:
        yield
    finally:
        _mode.reset(token)


@contextmanager
def _not_recording() -> Iterator[None]:
    with in_mode(False, current_mode().trace):
        yield


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A block, or a decorated function, whose results are constants to every derivative."""
    if function is not None and not callable(function):
        raise UsageError(f"no_grad takes nothing, or a function to decorate, not {type(function).__name__}")
    return _not_recording() if function is None else _not_recording()(function)


def refuse_in_trace(what: str, hint: str) -> None:
    """Refuse a side effect, which a traced graph would not repeat."""
    if trace := current_mode().trace:
        raise UsageError(f"{what} cannot be used inside {trace.name}", hint=hint)
