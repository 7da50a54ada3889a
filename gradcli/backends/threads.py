"""Threads: how many to use, a pool of them for work that releases the interpreter's lock, and BLAS's own."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import cache, lru_cache
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

_VARIABLE = "OPENBLAS_NUM_THREADS"


@cache
def default_threads() -> int:
    """The processors that this process may run on, within its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        count = min(count, -(-quota // period))
    return count


@lru_cache(1)
def _blas_libraries(modules: int) -> list[Any]:
    """Those loaded so far. Any import may bring another, as SciPy's does, so the number of modules keys the cache."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def loaded_blas_limited(threads: int) -> Iterator[dict[Any, int]]:
    """Gives the threads that each library had before."""
    before = {library: library.get_num_threads() for library in _blas_libraries(len(sys.modules))}
    lowered = [library for library, count in before.items() if count > threads]
    for library in lowered:
        library.set_num_threads(threads)
    try:
        yield before
    finally:
        for library in lowered:
            library.set_num_threads(before[library])


@contextmanager
def _all_blas_limited(threads: int) -> Iterator[None]:
    """SciPy's own BLAS may be loaded meanwhile. It takes its limit from the environment, and is freed afterwards."""
    with loaded_blas_limited(threads) as before:
        usual, setting = max(before.values(), default=0), os.environ.get(_VARIABLE)
        if "scipy.linalg" in sys.modules or usual <= threads:
            yield
            return
        os.environ[_VARIABLE] = str(threads)
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None) if setting is None else os.environ.update({_VARIABLE: setting})
            for library in _blas_libraries(len(sys.modules)):
                if all(library.filepath != known.filepath for known in before):
                    library.set_num_threads(usual)


def blas_limited(threads: int | None) -> AbstractContextManager[None]:
    return nullcontext() if threads is None else _all_blas_limited(min(threads, default_threads()))


class _Share:
    """One thread's part in some work. If the caller takes `lock` before that thread does, the part is called off."""

    __slots__ = ("work", "lock", "result", "error")

    def __init__(self, work: Callable[[], int]) -> None:
        self.work: Callable[[], int] | None = work
        self.lock, self.result = Lock(), 0
        self.error: Exception | None = None

    def run(self) -> None:
        with self.lock:
            try:
                self.result = self.work() if self.work else 0
            except Exception as error:
                self.error = error
            self.work = None

    def finish(self) -> None:
        """Wait for it, or call it off if it has not begun."""
        with self.lock:
            self.work = None


class _Pool:
    def __init__(self) -> None:
        self.forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.shares: SimpleQueue[_Share] = SimpleQueue()
        self.size = 0

    def serve(self) -> None:
        shares = self.shares
        while True:
            shares.get().run()

    def together(self, work: Callable[[], int], threads: int) -> int:
        """Call `work` on up to this many threads, and join the bits that it gives. Each call takes tasks until none
        is left, so a thread that wakes late is not waited for. `work` must keep alive whatever memory it touches."""
        with suppress(RuntimeError):  # The system may allow no more threads.
            while self.size < threads - 1:
                Thread(target=self.serve, name="gradcli", daemon=True).start()
                self.size += 1
        shares = [_Share(work) for _ in range(min(threads - 1, self.size))]
        for share in shares:
            self.shares.put(share)
        try:
            result = work()
        finally:
            for share in shares:
                share.finish()
        for share in shares:
            if share.error:
                raise share.error
            result |= share.result
        return result


together = _Pool().together


def in_blocks_of(length: int, total: int, do: Callable[[slice], Any], threads: int) -> None:
    """Call `do` for each block of range(total), on several threads, under the caller's `numpy.errstate`."""
    if total <= length:
        do(slice(None))
        return
    starts, context = iter(range(0, total, length)), copy_context()

    def work() -> int:
        for start in starts:
            do(slice(start, start + length))
        return 0

    together(lambda: context.copy().run(work), threads)
