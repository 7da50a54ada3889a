"""A job with a `while_loop`, whose length only a run can tell: it starts on NumPy, and is compiled if it goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradcli.backends.estimate import seconds_saved
from gradcli.backends.interface import Runner, Settings
from gradcli.backends.numpy_backend import NumpyRunner
from gradcli.control.while_loop import WHILE
from gradcli.graph.higher_order import Body, BodyFunction
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, workspace

_PATIENCE = 0.25  # It switches once compiled steps would have saved this many seconds, by the estimate.


class _Impatient(BaseException):
    """Ends the run on NumPy. No solver that it passes through may catch it."""


class SwitchingRunner(NumpyRunner):
    """Steps are counted, not timed, so which back end gives the result does not depend on the machine's load."""

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], settings: Settings, compiled: Callable[[], Runner | None]
    ) -> None:
        self.compiled, self.space, self.saved = compiled, workspace(), 0.0
        self.successor: Runner | None = None
        super().__init__(inputs, outputs, settings.threads, settings.repeats > 1)

    def body_function(self, node: Node, body: Body) -> BodyFunction:
        plan = Plan(*body, self.bind)
        if node.op is not WHILE:
            return plan
        each = seconds_saved(body.outputs, in_loop=True)

        def counted(arrays: Sequence[Any]) -> Sequence[Any]:
            self.saved += each
            if self.saved > _PATIENCE:
                with self.space:
                    self.successor, self.saved = self.compiled(), -float("inf")
                if self.successor:
                    raise _Impatient
            return plan(arrays)

        return counted

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        if not self.successor:
            try:
                return super().__call__(arrays)
            except _Impatient:
                assert self.successor
                self.name, self.fallback = self.successor.name, self.successor.fallback
        return self.successor(arrays)
