"""A graph run as compiled kernels, with the host's for whatever they cannot hold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradcli.backends.blocks import BLOCKED
from gradcli.backends.buffers import recycled
from gradcli.backends.estimate import is_too_long, seconds_saved
from gradcli.backends.fusion.fuse import FUSED, Fusion, fuse
from gradcli.backends.fusion.ir import BAD_INDEX
from gradcli.backends.interface import NONFINITE_RESULT, Settings
from gradcli.backends.native.in_loops import MOST_TERMS
from gradcli.backends.native.jit import Machine, host_machine
from gradcli.backends.native.launch import Context, Launch
from gradcli.backends.native.loops import NativeLoop
from gradcli.backends.native.operations import can_compile
from gradcli.backends.native.procedure import Planner
from gradcli.backends.native.rewrites import as_one_loop, for_machine
from gradcli.backends.native.routines import ROUTINE, launch_routine
from gradcli.backends.native.updates import LOOPS, in_place
from gradcli.backends.numpy_backend import NumpyRunner, all_finite, blocked, host_binding, names_of_work, reporting
from gradcli.backends.threads import blas_limited, default_threads
from gradcli.errors import Error
from gradcli.graph.higher_order import Body, HigherOrder
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import Kernel
from gradcli.graph.walk import rebuild
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.overwriting import PUT, writes_one_row


class NativeRunner:
    name = "native"

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings, machine: Machine | None = None
    ) -> None:
        self.inputs, self.outputs, self.settings, self.space = inputs, outputs, settings, workspace()
        self.context = Context(machine or host_machine(), settings.threads or default_threads())
        self.accepts = partial(can_compile, self.context.machine)
        self.separate = settings.mode == "eager"
        self.fallback: set[str] = set()
        fusion = self._fused(outputs if self.separate else as_one_loop(inputs, outputs), check=True)
        self.plan = Plan(inputs, blocked(fusion.outputs, settings.threads), self._bind)
        self.unchecked = fusion.unchecked
        self.peak_bytes = self.plan.peak_bytes + self.context.working_bytes

    def _fused(self, outputs: Sequence[Node], check: bool, runs: int = 1) -> Fusion:
        if is_too_long(outputs, runs * self.settings.repeats):
            return Fusion(list(outputs), list(range(len(outputs))))
        outputs = rebuild(outputs, lambda node: PUT.expand(node) if writes_one_row(node) else node)
        return fuse(for_machine(outputs, self.context.machine, in_loop=False), self.accepts, self.separate, check)

    def _fused_step(self, body: Body) -> list[Node]:
        """The outputs of a compiled loop's body, where any array that is stored is in C order."""
        outputs = in_place(for_machine(body.outputs, self.context.machine, in_loop=True))
        return fuse(outputs, self.accepts, check=False, small_product=MOST_TERMS, dense=True).outputs

    def _bind(self, node: Node) -> Kernel:
        if node.op is FUSED:
            return Launch(node, self.context)
        if node.op is ROUTINE:
            return launch_routine(node, self.context, self._when_in_doubt(node))
        if node.op in LOOPS and (loop := self._whole_loop(node)):
            return loop
        if node.op is BLOCKED:
            self.fallback |= names_of_work(node.params["chain"].outputs)
        elif node.args and not node.op.is_view and node.op is not CONTRACT:  # BLAS is a part of this back end.
            self.fallback.add(node.op.name)
        if not isinstance(node.op, HigherOrder):
            return host_binding(self.settings.threads, is_repeated=True)(node)
        plans = [self._body_plan(body, node.op.expected_trips(node)) for body in node.op.bodies(node)]
        return node.op.interpret(node, plans, lambda shape, dtype: self.context.empty(shape, dtype))

    def _bind_in_loop(self, node: Node) -> Kernel:
        return self._when_in_doubt(node) if node.op is ROUTINE else self._bind(node)

    def _when_in_doubt(self, routine: Node) -> Kernel:
        body = routine.params["meaning"]
        plan, names, fallback = Plan(*body), names_of_work(body.outputs), self.fallback

        def run(*arrays: Any) -> list[Any]:
            fallback.update(names)
            return plan(arrays)

        return run

    def _whole_loop(self, node: Node) -> Kernel | None:
        assert isinstance(node.op, HigherOrder)
        runs = node.op.expected_trips(node) * self.settings.repeats
        if self.separate or any(is_too_long(body.outputs, runs, in_loop=True) for body in node.op.bodies(node)):
            return None
        return NativeLoop(Planner(node, self._fused_step, self.context), self._bind_in_loop)

    def _body_plan(self, body: Body, trips: int) -> Plan:
        """A launch from Python costs more than a small NumPy call, so a body is fused only if that pays."""
        pays = self.separate or seconds_saved(body.outputs) > 0
        return Plan(body.params, self._fused(body.outputs, False, trips).outputs if pays else body.outputs, self._bind)

    def seconds_to_compile(self) -> float:
        """An estimate, for what the cache lacks."""
        missing = {function.key: seconds for function, seconds in self.context.functions if not function.is_compiled}
        return sum(missing.values())

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        context = self.context
        context.report = 0
        try:
            with blas_limited(self.settings.threads):
                results, report = reporting(lambda: self.plan(arrays))
        except Error:
            if (
                not context.report & BAD_INDEX
            ):  # Otherwise a kernel went on with a made-up value, which may be to blame.
                raise
        # A single run gains nothing from recycling, and would hold more memory than was planned.
        context.empty = recycled
        if context.report & BAD_INDEX:
            self.fallback |= names_of_work(self.outputs)
            with self.space:
                return NumpyRunner(self.inputs, self.outputs)(arrays)
        is_finite = all(all_finite(results[place]) for place in self.unchecked)
        return results, report | context.report | (0 if is_finite else NONFINITE_RESULT)
