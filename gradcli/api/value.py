"""The side of a tensor that Python code reads: its type, and its numbers."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gradcli.api.operation import Kind
from gradcli.api.tape import current_mode, refuse_in_trace
from gradcli.errors import UsageError
from gradcli.graph.node import Shape


class Value:
    __slots__ = ("_data", "_kind", "_serial", "_requires")
    _data: Any  # shared with other tensors and the tape, so never written to
    _kind: Kind
    _serial: int
    _requires: bool

    @property
    def shape(self) -> Shape:
        return self._kind.shape

    @property
    def dtype(self) -> np.dtype:
        return self._kind.dtype

    @property
    def ndim(self) -> int:
        return len(self._kind.shape)

    @property
    def size(self) -> int:
        return prod(self._kind.shape)

    def _read(self) -> Any:
        """The value, for Python code. A graph being traced then holds only while the value stays."""
        data = self._data
        if trace := current_mode().trace:
            trace.reads.append((self, data))
        return data

    def numpy(self) -> np.ndarray:
        """The values, as a new array."""
        return np.array(self._read(), order="C")

    def tolist(self) -> Any:
        return self._read().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise UsageError(f"a tensor of shape {self.shape} is not one number", hint="use any, all, sum or an index")
        return self._read().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._requires and current_mode().recording:
            refuse_in_trace("a tensor's conversion to NumPy", "use gradcli's functions; .numpy() drops the gradient")
        if copy is False:
            raise UsageError("a tensor does not share its memory")
        return np.asarray(self.numpy(), dtype)

    def _converted(self) -> Any:
        """For `math.sin(x)` and `array[i] = x`, which would drop a transform's derivative without a word."""
        recording, trace = current_mode()
        while trace and self._requires and recording:
            if trace.name != "jit":
                hint = "use gradcli's functions; .item() gives the number, without its derivative"
                raise UsageError(f"a tensor cannot become a Python number inside {trace.name}", hint=hint)
            trace = trace.outer
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self._converted())

    def __complex__(self) -> complex:
        return complex(self._converted())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError(f"a tensor of {self.dtype}{self.shape} is not an integer")
        return int(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        details = [f"dtype={self.dtype}"] * (self.dtype != np.float64) + ["requires_grad=True"] * self._requires
        values = np.array2string(np.asarray(self._data), separator=", ", prefix="tensor(")
        return f"tensor({', '.join([values, *details])})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)
