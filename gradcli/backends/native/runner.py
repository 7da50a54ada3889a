"""A graph run as compiled kernels, with the host's for whatever they cannot hold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradcli.backends.buffers import recycled
from gradcli.backends.estimate import is_too_long, seconds_saved
from gradcli.backends.fusion.fuse import FUSED, Fusion, fuse
from gradcli.backends.fusion.ir import BAD_INDEX
from gradcli.backends.interface import NONFINITE_RESULT, Settings
from gradcli.backends.native.jit import Machine, host_machine
from gradcli.backends.native.launch import Context, Launch
from gradcli.backends.native.loops import NativeLoop, cumsum_as_loop, small_step
from gradcli.backends.native.operations import can_compile
from gradcli.backends.numpy_backend import NumpyRunner, all_finite, blocked, host_binding, reporting
from gradcli.backends.threads import blas_limited, default_threads
from gradcli.control.scan import SCAN
from gradcli.graph.higher_order import Body, HigherOrder
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import Kernel
from gradcli.graph.walk import rebuild

_SECONDS_FOR_A_FUNCTION, _SECONDS_FOR_A_COST = 0.012, 0.0003


class NativeRunner:
    name = "native"

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings, machine: Machine | None = None
    ) -> None:
        self.inputs, self.outputs, self.settings, self.space = inputs, outputs, settings, workspace()
        self.context = Context(machine or host_machine(), settings.threads or default_threads())
        self.accepts = partial(can_compile, self.context.machine)
        self.separate = settings.mode == "eager"
        fusion = self._fused(outputs, check=True)
        self.plan = Plan(inputs, blocked(fusion.outputs, settings.threads), self._bind)
        self.unchecked = fusion.unchecked
        self.peak_bytes = self.plan.peak_bytes + self.context.working_bytes

    def _fused(self, outputs: Sequence[Node], check: bool, runs: int = 1) -> Fusion:
        if is_too_long(outputs, runs * self.settings.repeats):
            return Fusion(list(outputs), list(range(len(outputs))))
        outputs = outputs if self.separate else rebuild(outputs, cumsum_as_loop)
        return fuse(outputs, self.accepts, self.separate, check)

    def _bind(self, node: Node) -> Kernel:
        if node.op is FUSED:
            return Launch(node, self.context)
        if not isinstance(node.op, HigherOrder):
            return host_binding(self.settings.threads)(node)
        bodies, trips = node.op.bodies(node), node.op.expected_trips(node)
        whole = node.op is SCAN and not (self.separate or is_too_long(bodies[0].outputs, trips * self.settings.repeats))
        if whole and (loop := small_step(node, self.accepts)):
            return NativeLoop(node, loop, self.context)
        plans = [self._body_plan(body, trips) for body in bodies]
        return node.op.interpret(node, plans, lambda shape, dtype: self.context.empty(shape, dtype))

    def _body_plan(self, body: Body, trips: int) -> Plan:
        """A launch from Python costs more than a small NumPy call, so a body is fused only if that pays."""
        pays = self.separate or seconds_saved(body.outputs) > 0
        return Plan(body.params, self._fused(body.outputs, False, trips).outputs if pays else body.outputs, self._bind)

    def seconds_to_compile(self) -> float:
        """An estimate, for what the cache lacks."""
        costs = {function.key: cost for function, cost in self.context.functions if not function.is_compiled}
        return sum(_SECONDS_FOR_A_FUNCTION + _SECONDS_FOR_A_COST * cost for cost in costs.values())

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        context = self.context
        context.report = 0
        with blas_limited(self.settings.threads):
            results, report = reporting(lambda: self.plan(arrays))
        # A single run gains nothing from recycling, and would hold more memory than was planned.
        context.empty = recycled
        if context.report & BAD_INDEX:
            with self.space:
                return NumpyRunner(self.inputs, self.outputs)(arrays)
        is_finite = all(all_finite(results[place]) for place in self.unchecked)
        return results, report | context.report | (0 if is_finite else NONFINITE_RESULT)
