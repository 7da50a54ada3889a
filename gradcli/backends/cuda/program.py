"""A fused graph with each node bound to kernels of ours, to CuPy, or to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from gradcli.backends.cuda.device import cupy, to_device, to_host
from gradcli.backends.cuda.library import LIBRARY, PORTABLE, UNWATCHED, Doubtful
from gradcli.backends.cuda.loops import compile_loop, staging_of
from gradcli.backends.cuda.matrices import MATRICES, on_matrices
from gradcli.backends.cuda.module import ALARM, Module
from gradcli.backends.cuda.operations import can_print
from gradcli.backends.cuda.printing import pointer_type, print_stage
from gradcli.backends.cuda.rewrites import for_device
from gradcli.backends.cuda.stages import MOST_THREADS
from gradcli.backends.fusion.graph import FUSED, Fusion, fuse
from gradcli.backends.fusion.ir import code_of
from gradcli.backends.interface import NONFINITE_RESULT
from gradcli.control.scan import SCAN, loop_kernel
from gradcli.graph.interpreter import Plan, host_kernel, is_view
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.constants import IOTA

_INSPECTING_BLOCKS = 4096


def fused(outputs: Sequence[Node], separate: bool, check: bool) -> Fusion:
    return fuse(for_device(outputs), can_print, separate, check)


def _contiguous(arrays: Sequence[Any]) -> list[Any]:
    return [array if array.flags.c_contiguous else cupy().ascontiguousarray(array) for array in arrays]


def _on_host(node: Node) -> Kernel:
    kernel = host_kernel(node)

    def run(*arrays: Any) -> Any:
        result = kernel(*map(to_host, arrays))
        if node.parts is None:
            return to_device(np.asarray(result, node.dtype))
        return [to_device(np.asarray(part, dtype)) for part, (_, dtype) in zip(result, node.parts)]

    return run


def _unless_doubtful(compute: Callable[..., Any], node: Node) -> Kernel:
    fallback = _on_host(node)

    def run(*arrays: Any) -> Any:
        try:
            return compute(node, *arrays)
        except Doubtful:
            return fallback(*arrays)

    return run


class Program:
    """For one device, with quick or `exact` kernels (see `watching`). Make it inside the graph's workspace."""

    def __init__(self, inputs: Sequence[Node], fusion: Fusion, separate: bool, exact: bool) -> None:
        self.separate, self.exact, self.module = separate, exact, Module()
        self.report = cupy().zeros((), np.int32)  # every kernel adds its bits to this
        self.plan = Plan(inputs, fusion.outputs, self._bind)
        self.checks = [(place, self._inspector(fusion.outputs[place], NONFINITE_RESULT)) for place in fusion.unchecked]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        self.report.fill(0)
        results = self.plan(arrays)
        for place, inspect in self.checks:
            inspect(results[place])
        return results

    def _bind(self, node: Node) -> Kernel:
        name = node.op.name
        if node.op is FUSED:
            return self._launches(node)
        if node.op is SCAN:
            return self._loop(node)
        if node.op is IOTA:
            return partial(cupy().arange, node.size, dtype=node.dtype)
        if not node.args:
            return cache(_on_host(node))
        if not is_view(node) and not all(array.size for array in (node, *node.args)):
            return _on_host(node)
        if name in PORTABLE:
            return host_kernel(node)
        if name in MATRICES:
            return _unless_doubtful(on_matrices, node)
        if name not in LIBRARY or node.args[0].dtype.kind not in LIBRARY[name][0]:
            return _on_host(node)
        run = _unless_doubtful(LIBRARY[name][1], node)
        if name not in UNWATCHED or not node.is_inexact:
            return run
        inspect = self._inspector(node, ALARM)
        return lambda *arrays: inspect(run(*arrays))

    def _launches(self, node: Node) -> Kernel:
        staging, parts = staging_of(node), node.parts or ()
        made = [*parts, *zip(staging.scratch, map(np.dtype, staging.dtypes[len(node.args) + len(parts) :]))]
        launches = []
        for stage in staging.stages:
            printed = print_stage(stage, self.exact)
            args = "".join(f", a{place}" for place in range(len(printed.buffers)))
            call = f"announce(report, {self.module.add_stage(printed)}(blockIdx.x{args}));"
            name = self.module.add_kernel(printed.types, [call])
            launches.append((name, stage.layout.blocks, stage.layout.threads, printed.buffers))
        launch, report, empty = self.module.launch, self.report, cupy().empty

        def run(*arrays: Any) -> list[Any]:
            buffers = _contiguous(arrays) + [empty(shape, dtype) for shape, dtype in made]
            for name, blocks, threads, used in launches:
                launch(name, blocks, threads, (report, *[buffers[buffer] for buffer in used]))
            return buffers[len(arrays) : len(arrays) + len(parts)]

        return run

    def _loop(self, node: Node) -> Kernel:
        loop = None if self.separate else compile_loop(node, self.module, self.exact)
        if loop is None:
            body = node.params["body"]
            step = Plan(body.params, fused(body.outputs, self.separate, check=False).outputs, self._bind)
            return loop_kernel(node, step, cupy().empty)
        launch, report = self.module.launch, self.report

        def run(*arrays: Any) -> list[Any]:
            results = [cupy().empty(shape, dtype) for shape, dtype in node.parts or ()]
            launch(loop.name, 1, loop.threads, (report, *_contiguous(arrays), *results))
            return results

        return run

    def _inspector(self, node: Node, bits: int) -> Kernel:
        """Passes an array on, and reports these bits if it is not finite. It does not wait for the device."""
        dtype, blocks = code_of(node.dtype), min(-(-node.size // MOST_THREADS), _INSPECTING_BLOCKS)
        element = "unpack_half(a0[i])" if dtype == "f2" else "a0[i]"
        body = [
            "int flags = 0;",
            f"for (i8 i = blockIdx.x * {MOST_THREADS} + threadIdx.x; i < {node.size}; i += {blocks * MOST_THREADS})",
            f"    if (!is_finite({element})) flags = {bits};",
            "announce(report, flags);",
        ]
        name, launch, report = (
            self.module.add_kernel([pointer_type(dtype, False)], body),
            self.module.launch,
            self.report,
        )

        def inspect(array: Any) -> Any:
            if blocks:
                dense = [array] if array.flags.f_contiguous else _contiguous([array])
                launch(name, blocks, MOST_THREADS, (report, *dense))
            return array

        return inspect
