"""Picking a back end for a graph, and simplifying the graph as that back end allows."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from gradcli import limits
from gradcli.backends.estimate import is_too_long, seconds_saved
from gradcli.backends.interface import Runner, Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.errors import ComputeError
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import Node
from gradcli.simplify.pipeline import simplify
from gradcli.simplify.rewriter import expand_composites

_SECONDS_TO_IMPORT = 0.07
_PATIENCE = 1.5  # A first run may compile for this many times what it saves, since the cache keeps the code.


def native_obstacle() -> str | None:
    """Why the native back end cannot run here, if it cannot."""
    import platform
    from importlib.util import find_spec

    if platform.machine().lower() not in ("x86_64", "amd64", "aarch64", "arm64") or sys.maxsize < 1 << 32:
        return "it needs a 64-bit x86 or Arm processor"
    if not find_spec("llvmlite"):
        return "llvmlite is not installed"
    from gradcli.backends.native.jit import execution_obstacle

    return execution_obstacle()


def runner_for(inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings) -> Runner:
    """`outputs` hold no markers."""
    fused, once = settings.mode == "graph", settings.repeats == 1
    if settings.backend == "cuda":
        from gradcli.backends.cuda.runner import CudaRunner

        return CudaRunner(inputs, simplify(expand_composites(outputs), rounding=fused, compiled=True), settings)
    if settings.backend == "native":
        if obstacle := native_obstacle():
            raise ComputeError(f"the native back end is not available: {obstacle}", hint="use --backend numpy")
        from gradcli.backends.native.runner import NativeRunner

        return NativeRunner(inputs, simplify(outputs, rounding=fused, once=once, compiled=True), settings)
    simplified = simplify(outputs, rounding=fused and not settings.exact, once=once)
    if settings.backend == "numpy" or not fused:
        return NumpyRunner(inputs, simplified, settings.threads, not once)

    def compile_graph() -> NativeRunner | None:
        if native_obstacle():
            return None
        from gradcli.backends.native.runner import NativeRunner

        return NativeRunner(inputs, simplify(outputs, rounding=True, compiled=True), settings)

    if any(isinstance(x.op, HigherOrder) and x.op.trip_count(x) is None for x in everything_under(simplified)):
        from gradcli.backends.switching import SwitchingRunner

        plain: Runner = SwitchingRunner(inputs, simplified, settings, compile_graph)
    else:
        plain = NumpyRunner(inputs, simplified, settings.threads, not once)
    saved = settings.repeats * seconds_saved(simplified)
    short_of_memory = plain.peak_bytes + sum(node.nbytes for node in inputs) > limits.memory_budget() // 2
    # The import counts even once it is done: which back end runs a job must not depend on the jobs before it.
    if saved < _SECONDS_TO_IMPORT and not short_of_memory:
        return plain
    if is_too_long(simplified, settings.repeats) or not (compiled := compile_graph()):
        return plain
    leaner = short_of_memory and compiled.peak_bytes < plain.peak_bytes
    return compiled if leaner or compiled.seconds_to_compile() < _PATIENCE * saved else plain
