"""Noticing integer overflow, which NumPy's arrays let pass in silence."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import holds
from gradcli.graph.interpreter import raise_alarm
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel


def can_wrap(node: Node) -> bool:
    """A result that is wider than its argument is a conversion, which is safe."""
    return node.op.wraps and node.is_integer and not _widens(node.args[0].dtype, node.dtype)


def _widens(old: np.dtype, new: np.dtype) -> bool:
    return old != new and holds(new, old)


def as_floats(array: Any) -> Any:
    return np.real(array).astype(np.float64)


class Watched:
    """A kernel that raises the alarm when its integer result is far from `estimate`, the same work done in floats."""

    def __init__(self, run: Kernel, estimate: Kernel) -> None:
        self.run, self.estimate = run, estimate

    def wrapped(self, arrays: Any, result: Any) -> Any:
        with np.errstate(all="ignore"):
            return ~(np.abs(self.estimate(*arrays) - result) < 2.0 ** (8 * result.dtype.itemsize - 2))

    def __call__(self, *arrays: Any) -> Any:
        result = self.run(*arrays)
        if self.wrapped(arrays, result).any():
            raise_alarm()
        return result


def watching_overflow(node: Node, run: Kernel, estimate: Kernel | None = None) -> Kernel:
    """`run`, watched if it can wrap around. Without an `estimate`, it must accept floats too."""
    return Watched(run, estimate or (lambda *arrays: run(*map(as_floats, arrays)))) if can_wrap(node) else run
