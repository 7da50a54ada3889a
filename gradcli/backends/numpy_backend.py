"""The back end that runs everything, one NumPy call at a time, with no compile step."""

from __future__ import annotations

from cmath import isfinite
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcli.backends.interface import MAY_HIDE_OVERFLOW, MET_NONFINITE, NONFINITE_RESULT
from gradcli.dtypes import is_inexact
from gradcli.graph.higher_order import Body, BodyFunction, HigherOrder, everything_under
from gradcli.graph.interpreter import Plan, host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import CONTRACT

LARGE = 1 << 18  # Elementwise chains on this many elements or more run in blocks.
_BLOCK = 1 << 17  # `all_finite` tests this many elements at once, so that it needs no large array of its own.


def reporting(run: Callable[[], list[Any]]) -> tuple[list[Any], int]:
    """Run NumPy kernels, and read the report bits off the processor's own floating-point flags."""
    report = 0

    def note(kind: str, _: int) -> None:
        nonlocal report
        report |= MET_NONFINITE | (MAY_HIDE_OVERFLOW if kind == "overflow" else 0)

    with np.errstate(all="call", under="ignore", call=note):
        results = run()
    return results, report


def all_finite(array: Any) -> bool:
    if not is_inexact(array.dtype):
        return True
    if not array.ndim:
        return isfinite(array)
    if array.size <= _BLOCK or not (array.flags.c_contiguous or array.flags.f_contiguous):
        return bool(np.isfinite(array).all())
    flat = array.ravel("K")
    return all(np.isfinite(flat[start : start + _BLOCK]).all() for start in range(0, flat.size, _BLOCK))


def blocked(outputs: Sequence[Node], threads: int | None) -> Sequence[Node]:
    """The graph, with any elementwise work on large arrays cut into blocks."""
    if not any(node.shape and node.op.elementwise and node.size >= LARGE for node in ordered(outputs)):
        return outputs
    from gradcli.backends.blocks import in_blocks

    return in_blocks(outputs, LARGE, threads)


def names_of_work(outputs: Sequence[Node]) -> set[str]:
    """The operations under these nodes that compute something."""
    return {node.op.name for node in everything_under(outputs) if node.args and not node.op.is_view}


def host_binding(threads: int | None, is_repeated: bool) -> Callable[[Node], Kernel]:
    """What gives each node its NumPy kernel, under this limit on threads.

    Work that `is_repeated` keeps off BLAS's threads, which spin between products and so starve other jobs.
    """

    def bind(node: Node) -> Kernel:
        if not node.op.has_kernel and (node.op is not CONTRACT or not (threads or is_repeated)):
            return host_kernel(node)
        from gradcli.backends.strips import kernel_in_strips, kernel_in_tasks

        return (kernel_in_tasks if node.op.has_kernel else kernel_in_strips)(node, threads)

    return bind


class NumpyRunner:
    name = "numpy"

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], threads: int | None = None, is_repeated: bool = False
    ) -> None:
        self.threads, self._on_host = threads, host_binding(threads, is_repeated)
        self.plan = Plan(inputs, blocked(outputs, threads), self.bind)
        self.peak_bytes, self.fallback = self.plan.peak_bytes, set[str]()

    def bind(self, node: Node) -> Kernel:
        if node.parts is None or not isinstance(node.op, HigherOrder):
            return self._on_host(node)
        return node.op.interpret(node, [self.body_function(node, body) for body in node.op.bodies(node)])

    def body_function(self, node: Node, body: Body) -> BodyFunction:
        return Plan(*body, self.bind)

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        if self.threads is None:
            results, report = reporting(lambda: self.plan(arrays))
        else:
            from gradcli.backends.threads import blas_limited

            with blas_limited(self.threads):
                results, report = reporting(lambda: self.plan(arrays))
        return results, report if all(map(all_finite, results)) else report | NONFINITE_RESULT
