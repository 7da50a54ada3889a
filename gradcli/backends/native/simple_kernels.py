"""The few kernels that a compiled loop needs for itself, written directly in the IR."""

from __future__ import annotations

from typing import Any

from gradcli.backends.fusion.ir import Code, Kernel, Store, Value

_COUNTER = Value("loop", "i8", (), 0)


def filling(count: int, dtype: str, number: Any) -> Kernel:
    """Buffers: the array to fill."""
    values = (_COUNTER, Value("const", dtype, (), repr(number)))
    return Kernel(Code(1, 1, (dtype,), values, (Store(0, 0, 1, 1),)), (count,))


def merging(copies: int, count: int, dtype: str, how: str) -> Kernel:
    """Buffers: the copies, one after another, and the array that they are combined into."""
    values = (
        _COUNTER,
        Value("loop", "i8", (), 1),
        Value("const", "i8", (), "0"),
        Value("const", "i8", (), "1"),
        Value("size", "i8", (), 1),
        Value("index", "i8", (2, 0, 4, 1, 3)),
        Value("load", dtype, (5,), 0),
    )
    return Kernel(Code(2, 2, (dtype, dtype), values, (Store(1, 1, 6, 2, how, (0,)),)), (copies, count))


def updating(count: int, dtype: str, how: str | None) -> Kernel:
    """Buffers: values, their places, and the array to change there, in order."""
    values = (_COUNTER, Value("load", dtype, (0,), 0), Value("load", "i8", (0,), 1))
    return Kernel(Code(1, 1, (dtype, "i8", dtype), values, (Store(2, 2, 1, 1, how, scattered=True),)), (count,))
