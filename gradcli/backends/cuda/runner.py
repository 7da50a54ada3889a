"""A graph run on the current CUDA device."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock
from typing import Any

from gradcli.backends.cuda import device
from gradcli.backends.cuda.matrices import MATRICES
from gradcli.backends.cuda.module import ASK_HOST, SUSPECT
from gradcli.backends.cuda.program import Program, fused
from gradcli.backends.interface import Settings
from gradcli.backends.numpy_backend import NumpyRunner, reporting
from gradcli.backends.threads import blas_limited
from gradcli.errors import Error
from gradcli.graph.interpreter import peak_bytes
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.limits import require_memory

_WORKING_COPIES = 4  # of its arguments, that a solver, a sort or a transform may make


class CudaRunner:
    """The results are CuPy arrays if any input is one, and otherwise NumPy arrays."""

    name = "cuda"

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings) -> None:
        device.cupy()
        self.inputs, self.outputs, self.settings, self.space = inputs, outputs, settings, workspace()
        self.separate = settings.mode == "eager"
        self.fusion = fused(outputs, self.separate, check=True)
        nodes = [node for node in ordered(self.fusion.outputs) if node.op is not LEAF]
        hungry = [node for node in nodes if node.op.name in MATRICES or node.op.name in ("argsort", "fft")]
        working = max((sum(arg.nbytes for arg in node.args) for node in hungry), default=0)
        self.peak_bytes = peak_bytes(nodes, self.fusion.outputs) + _WORKING_COPIES * working
        self.exact = False  # once a run has been suspect
        self._programs: dict[tuple[int, bool], Program] = {}
        self._has_run = False
        self._lock = Lock()  # a program has one report

    def program(self) -> Program:
        key = device.cupy().cuda.runtime.getDevice(), self.exact
        if key not in self._programs:
            with self.space:
                self._programs[key] = Program(self.inputs, self.fusion, self.separate, self.exact)
        return self._programs[key]

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        stay = any(map(device.is_on_device, arrays))
        with self._lock, device.failing_clearly(), blas_limited(self.settings.threads):
            if not self._has_run:
                device.require_memory(self.peak_bytes + sum(x.nbytes for x in arrays if not device.is_on_device(x)))
                self._has_run = True
            moved = list(map(device.to_device, arrays))
            results, report = self._run(moved)
            if report & SUSPECT and not report & ASK_HOST:
                self.exact = True
                del results
                results, report = self._run(moved)
            if report & ASK_HOST:
                results, report = self._run_on_host(arrays)
            return list(map(device.to_device if stay else device.to_host, results)), report

    def _run(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        program = self.program()
        try:
            results, report = reporting(lambda: program(arrays))
        except Error:
            if not int(program.report) & ASK_HOST:
                raise
            return [], ASK_HOST  # a kernel carried on with a made-up value, which may be all that is wrong here
        return results, report | int(program.report)

    def _run_on_host(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        with self.space:
            runner = NumpyRunner(self.inputs, self.outputs)
        require_memory(runner.peak_bytes, "running this job again on the host, for a bad index or a special value,")
        return runner(list(map(device.to_host, arrays)))
