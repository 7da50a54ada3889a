"""Noticing integer overflow, which NumPy's arrays let pass in silence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.graph.interpreter import raise_alarm
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel

_CAN_WRAP = frozenset("add sub mul neg abs pow floor_divide mod cast sum prod cumsum cumprod contract scatter".split())  # noqa: SIM905


def can_wrap(node: Node) -> bool:
    if node.dtype.kind not in "iu" or node.op.name not in _CAN_WRAP:
        return False
    return node.op.name != "cast" or not np.can_cast(node.args[0].dtype, node.dtype)


def wrapped(node: Node, run: Kernel, arrays: Sequence[Any], result: Any) -> Any:
    """Where an integer result is far from the same work done in floats."""
    data = 1 if node.op.name == "scatter" else len(arrays)
    with np.errstate(all="ignore"):
        wide = [np.real(array).astype(np.float64) for array in arrays[:data]]
        estimate = wide[0] if node.op.name == "cast" else run(*wide, *arrays[data:])
        return ~(np.abs(estimate - result) < 2.0 ** (8 * node.dtype.itemsize - 2))


def watching_overflow(node: Node, run: Kernel) -> Kernel:
    """A kernel that raises the alarm when its integer result wraps around. `run` must accept floats too."""
    if not can_wrap(node):
        return run

    def watched(*arrays: Any) -> Any:
        result = run(*arrays)
        if wrapped(node, run, arrays, result).any():
            raise_alarm()
        return result

    watched.unwatched = run  # type: ignore[attr-defined]
    return watched
