"""The stated limits, and the budgets of memory and threads."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from math import prod

from gradcli.errors import ComputeError

PROGRAM_CHARACTERS = 5_000_000
NESTING = 1_000
EXPRESSIONS = 2_000_000  # in a program, once every call is written out
RESULTS = 100_000  # in a tuple, with those of the tuples inside it
GRAPH_NODES = 1_000_000
ORDER = 100
LOOP_STEPS = 1_000_000_000
ELEMENTS = 1 << 56  # in a shape, not counting its empty axes
SOLVER_CALLS = 20_000_000  # of its function, by odeint
QUADRATURE_PANELS = 20_000
AXES = 32
DIGITS = 1_000
PRECISE_OPERATIONS = 500_000
CHECK_WORK = 80_000_000  # steps of --check, each a multiply-add at 50 digits

_budget: ContextVar[int | None] = ContextVar("memory budget", default=None)


@cache
def machine_memory() -> int:
    """The bytes that this process may use: the least of the machine's, its container's and its own limits."""
    if sys.platform == "win32":
        return 16 << 30
    import resource

    found = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    found += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(path) as file:
            found.append(int(file.read()))
    return min(limit for limit in found if limit > 0)


def memory_budget() -> int:
    return _budget.get() or machine_memory() * 9 // 10


def stated() -> dict[str, int]:
    return {
        "program_characters": PROGRAM_CHARACTERS,
        "nesting": NESTING,
        "expressions": EXPRESSIONS,
        "results": RESULTS,
        "graph_nodes": GRAPH_NODES,
        "order": ORDER,
        "loop_steps": LOOP_STEPS,
        "solver_calls": SOLVER_CALLS,
        "quadrature_panels": QUADRATURE_PANELS,
        "axes": AXES,
        "digits": DIGITS,
        "precise_operations": PRECISE_OPERATIONS,
        "check_work": CHECK_WORK,
        "memory_bytes": memory_budget(),
    }


@contextmanager
def memory_limited(size: int | None) -> Iterator[None]:
    """Run a block under a budget of `size` bytes; None keeps the present one."""
    token = _budget.set(size or _budget.get())
    try:
        yield
    finally:
        _budget.reset(token)


def blas_environment(threads: int | None) -> dict[str, str]:
    """The environment variables that hold BLAS to this many threads. It reads them once, as NumPy loads."""
    names = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    return dict.fromkeys(names, str(threads)) if threads else {}


def format_bytes(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} PiB"


class OverBudget(ComputeError):
    """Work was refused because it would not fit in memory."""


def require_memory(size: int, what: str, hint: str | None = None) -> None:
    """Refuse, before it is allocated, what would not fit."""
    if size > memory_budget():
        raise OverBudget(
            f"{what} needs {format_bytes(size)} of memory; the limit is {format_bytes(memory_budget())}",
            hint=hint or "use smaller arrays, or raise --max-memory",
        )


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Let Python recurse as deep as a program may nest."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, 20 * NESTING))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def require_possible(shape: tuple[int, ...]) -> None:
    """Refuse a shape that NumPy cannot index, even if the array is empty or takes no memory."""
    if len(shape) > AXES:
        raise ComputeError(f"an array would have more than the limit of {AXES} axes")
    if prod(filter(None, shape)) > ELEMENTS:
        raise ComputeError(f"an array of shape {shape} is past the limit of {ELEMENTS:,} elements")
