"""Recycling large arrays, since the page faults of a fresh one can cost more than the kernel that fills it."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.graph.node import Shape

_SMALLEST = 1 << 17  # The C allocator recycles blocks of fewer bytes well by itself.
_MOST_IDLE = 512 << 20
_MOST_BLOCKS = 64
_ALIGNMENT = 64

# Blocks come back from any thread, even in the middle of a collection, so there is no lock: only atomic operations.
_idle: deque[tuple[int, int, Any]] = deque(maxlen=_MOST_BLOCKS)  # (size, address, memory), oldest first


class Lease:
    """The `.base` of a recycled array. When the array and its views are gone, the memory is free for another."""

    __slots__ = ("block", "__array_interface__")

    def __init__(self, block: tuple[int, int, Any], shape: Shape, dtype: np.dtype) -> None:
        self.block = block
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (block[1], False)}

    def __del__(self, idle: Any = _idle, most: int = _MOST_IDLE) -> None:  # Globals may be gone at exit.
        idle.append(self.block)
        try:  # noqa: SIM105
            while sum([block[0] for block in idle.copy()]) > most:
                idle.popleft()
        except IndexError:
            pass


def recycled(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """As `numpy.empty`. A dtype that the array interface cannot spell, being another package's, is not recycled."""
    size = prod(shape) * dtype.itemsize
    if size < _SMALLEST or size > min(_MOST_IDLE, limits.memory_budget() // 16) or np.dtype(dtype.str) != dtype:
        return np.empty(shape, dtype)
    for block in reversed(_idle.copy()):
        if block[0] == size:
            with suppress(ValueError):  # Another thread may have taken it.
                _idle.remove(block)
                return np.asarray(Lease(block, shape, dtype))
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    address = memory.ctypes.data
    return np.asarray(Lease((size, address + -address % _ALIGNMENT, memory), shape, dtype))
