"""A graph run on the current CUDA device, with each node bound to kernels of ours, to CuPy, or to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from gradcli.backends.cuda import device
from gradcli.backends.cuda.device import cupy, to_device, to_host
from gradcli.backends.cuda.loops import compile_loop
from gradcli.backends.cuda.module import ALARM, ASK_HOST, COST_OF_A_LAUNCH, SUSPECT, Module
from gradcli.backends.cuda.operations import can_print
from gradcli.backends.cuda.printing import pointer_type
from gradcli.backends.cuda.rewrites import for_device
from gradcli.backends.cuda.routines import PORTABLE, ROUTINES, NeedsHost
from gradcli.backends.cuda.stages import MOST_THREADS, Staging
from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.fuse import FUSED, Fusion, fuse
from gradcli.backends.fusion.ir import CODES
from gradcli.backends.interface import NONFINITE_RESULT, Settings
from gradcli.backends.numpy_backend import NumpyRunner, names_of_work, reporting
from gradcli.backends.threads import blas_limited
from gradcli.control.scan import SCAN, sections
from gradcli.dtypes import kind
from gradcli.errors import Error
from gradcli.graph.higher_order import Body, HigherOrder, everything_under
from gradcli.graph.interpreter import Plan, host_kernel, peak_bytes
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import LEAF, Kernel
from gradcli.graph.walk import ordered
from gradcli.limits import require_memory
from gradcli.ops.constants import IOTA

_WORKING_COPIES = 4  # A solver, a sort or a transform may make this many copies of its arguments.
_INSPECTING_BLOCKS = 4096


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


def _with_host_fallback(compute: Callable[..., Any], node: Node, names: set[str]) -> Kernel:
    fallback = _on_host(node)

    def run(*arrays: Any) -> Any:
        try:
            return compute(node, *arrays)
        except NeedsHost:
            names.add(node.op.name)
            return fallback(*arrays)

    return run


class Program:
    """For one device, with quick or `exact` kernels (see `nonfinite`). Make it inside the graph's workspace."""

    def __init__(self, inputs: Sequence[Node], fusion: Fusion, separate: bool, exact: bool, fallback: set[str]) -> None:
        self.separate, self.module, self.fallback = separate, Module(exact), fallback
        self.report = cupy().zeros((), np.int32)  # Every kernel adds its bits to this.
        self.plan = Plan(inputs, fusion.outputs, self._bind)
        self.checks = [(place, self._inspector(fusion.outputs[place], NONFINITE_RESULT)) for place in fusion.unchecked]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        self.report.fill(0)
        results = self.plan(arrays)
        for place, inspect in self.checks:
            inspect(results[place])
        return results

    def _bind(self, node: Node) -> Kernel:
        if node.op is FUSED:
            return self._launches(node)
        if node.op is SCAN and not self.separate and (loop := compile_loop(node, self.module)):
            return self._whole_loop(node, *loop)
        if isinstance(node.op, HigherOrder):
            return node.op.interpret(node, list(map(self._body_plan, node.op.bodies(node))), cupy().empty)
        if node.op is IOTA:
            return partial(cupy().arange, node.size, dtype=node.dtype)
        if not node.args:
            return cache(_on_host(node))
        if not node.op.is_view and not all(array.size for array in (node, *node.args)):
            return _on_host(node)
        if node.op in PORTABLE:
            return host_kernel(node)
        routine = ROUTINES.get(node.op)
        if routine is None or kind(node.args[0].dtype) not in routine.kinds:
            self.fallback.add(node.op.name)
            return _on_host(node)
        run = _with_host_fallback(routine.run, node, self.fallback)
        if not routine.may_overflow or not node.is_inexact:
            return run
        inspect = self._inspector(node, ALARM)
        return lambda *arrays: inspect(run(*arrays))

    def _launches(self, node: Node) -> Kernel:
        # buffers:  | the node's arguments | its results | the stages' scratch |
        parts = node.parts or ()
        staging = Staging(node.params["kernel"], [x.size for x in node.args] + [prod(shape) for shape, _ in parts])
        made = [*parts, *zip(staging.scratch, map(np.dtype, staging.dtypes[len(node.args) + len(parts) :]))]
        launches = []
        for stage in staging.stages:
            function, types = self.module.add_stage(stage)
            args = "".join(f", a{place}" for place in range(len(types)))
            blocks, threads = stage.layout.blocks, stage.layout.threads
            cost = prod(stage.extents) * sum(cost_of(value.op) for value in stage.code.values)
            share = max(1, COST_OF_A_LAUNCH * blocks // max(cost, 1))
            # A stage that is cut takes one more pointer, to the number of its first block.
            first, pointers = (f" + a{len(types)}[0]", ["const i8*"]) if share < blocks else ("", [])
            call = f"announce(report, {function}(blockIdx.x{first}{args}));"
            name = self.module.add_kernel([*types.values(), *pointers], [call])
            for start in range(0, blocks, share):
                extra = [to_device(np.array([start], np.int64)) for _ in pointers]
                launches.append((name, min(share, blocks - start), threads, list(types), extra))
        launch, report, empty = self.module.launch, self.report, cupy().empty

        def run(*arrays: Any) -> list[Any]:
            buffers = _contiguous(arrays) + [empty(shape, dtype) for shape, dtype in made]
            for name, blocks, threads, used, extra in launches:
                launch(name, blocks, threads, (report, *[buffers[buffer] for buffer in used], *extra))
                if extra:
                    int(report)  # Waiting for each part keeps the queue short, so that Ctrl-C takes effect.
            return buffers[len(arrays) : len(arrays) + len(parts)]

        return run

    def _body_plan(self, body: Body) -> Plan:
        fusion = fuse(for_device(body.outputs), can_print, self.separate, check=False)
        return Plan(body.params, fusion.outputs, self._bind)

    def _whole_loop(self, node: Node, name: str, threads: int, steps: int) -> Kernel:
        launch, report, length = self.module.launch, self.report, node.params["length"]
        spans = [
            to_device(np.array([start, min(start + steps, length)], np.int64)) for start in range(0, length, steps)
        ]

        def run(*arrays: Any) -> list[Any]:
            constants, carry, xs = sections(node, _contiguous(arrays))
            stacks = [cupy().empty(shape, dtype) for shape, dtype in (node.parts or ())[len(carry) :]]
            for span in spans:
                start, carry = carry, [cupy().empty(x.shape, x.dtype) for x in carry]
                launch(name, 1, threads, (report, *constants, *start, *xs, *carry, *stacks, span))
                if len(spans) > 1:
                    int(report)
            return carry + stacks

        return run

    def _inspector(self, node: Node, bits: int) -> Kernel:
        """Passes an array on, and reports these bits if it is not finite. It does not wait for the device."""
        dtype, blocks = CODES[node.dtype], min(-(-node.size // MOST_THREADS), _INSPECTING_BLOCKS)
        element = "unpack_half(a0[i])" if dtype == "f2" else "a0[i]"
        body = [
            "int flags = 0;",
            f"for (i8 i = blockIdx.x * {MOST_THREADS} + threadIdx.x; i < {node.size}; i += {blocks * MOST_THREADS})",
            f"    if (!is_finite({element})) flags = {bits};",
            "announce(report, flags);",
        ]
        name = self.module.add_kernel([pointer_type(dtype, False)], body)
        launch, report = self.module.launch, self.report

        def inspect(array: Any) -> Any:
            if blocks:
                dense = [array] if array.flags.f_contiguous else _contiguous([array])
                launch(name, blocks, MOST_THREADS, (report, *dense))
            return array

        return inspect


class CudaRunner:
    """The results are CuPy arrays if any input is one, and otherwise NumPy arrays."""

    name = "cuda"

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings) -> None:
        cupy()
        self.inputs, self.outputs, self.settings, self.space = inputs, outputs, settings, workspace()
        self.separate = settings.mode == "eager"
        # A job with a dtype that kernels do not know runs on the host as a whole.
        self.on_host = any(x.parts is None and x.dtype not in CODES for x in everything_under([*inputs, *outputs]))
        self.fusion = fuse([] if self.on_host else for_device(outputs), can_print, self.separate)
        nodes = [node for node in ordered(self.fusion.outputs) if node.op is not LEAF]
        copying = [node for node in nodes if node.op in ROUTINES and ROUTINES[node.op].copies]
        working = max((sum(arg.nbytes for arg in node.args) for node in copying), default=0)
        self.peak_bytes = peak_bytes(nodes, self.fusion.outputs) + _WORKING_COPIES * working
        self.exact = False  # It turns true once a run has been suspect.
        self._programs: dict[tuple[int, bool], Program] = {}
        self.fallback: set[str] = set()
        self._has_run = False
        self._lock = Lock()  # Runs take turns, since a program has only one report.

    def program(self) -> Program:
        key = cupy().cuda.runtime.getDevice(), self.exact
        if key not in self._programs:
            with self.space:
                self._programs[key] = Program(self.inputs, self.fusion, self.separate, self.exact, self.fallback)
        return self._programs[key]

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        if self.on_host:
            return self._run_on_host(arrays)
        stay = any(map(device.is_on_device, arrays))
        with self._lock, device.failing_clearly(), blas_limited(self.settings.threads):
            device.require_capability()
            if not self._has_run:
                device.require_memory(self.peak_bytes + sum(x.nbytes for x in arrays if not device.is_on_device(x)))
                self._has_run = True
            moved = list(map(to_device, arrays))
            results, report = self._run(moved)
            if report & SUSPECT and not report & ASK_HOST:
                self.exact = True
                del results
                results, report = self._run(moved)
            if report & ASK_HOST:
                results, report = self._run_on_host(arrays)
            return list(map(to_device if stay else to_host, results)), report

    def _run(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        program = self.program()
        try:
            results, report = reporting(lambda: program(arrays))
        except Error:
            if not int(program.report) & ASK_HOST:
                raise
            return [], ASK_HOST  # A kernel carried on with a made-up value, which may have caused the error.
        return results, report | int(program.report)

    def _run_on_host(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        self.fallback |= names_of_work(self.outputs)
        with self.space:
            runner = NumpyRunner(self.inputs, self.outputs)
        require_memory(runner.peak_bytes, "running this job again on the host, for a bad index or a special value,")
        return runner(list(map(to_host, arrays)))
