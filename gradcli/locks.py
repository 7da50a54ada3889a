"""Locks that a forked child can take, whichever thread of its parent held them."""

from __future__ import annotations

import os
from threading import RLock
from weakref import WeakSet


class ForkSafeLock:
    """Reentrant. `was_abandoned` says that a fork left behind the thread that held it, and so its work half done."""

    def __init__(self) -> None:
        self._lock, self.was_abandoned = RLock(), False
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: WeakSet[ForkSafeLock] = WeakSet()


def _renew_abandoned() -> None:
    for lock in _locks:
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock, lock.was_abandoned = RLock(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_abandoned)
