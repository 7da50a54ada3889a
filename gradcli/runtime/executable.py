"""A graph ready to run, which takes more care only after a run gives cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.backends.choice import runner_for
from gradcli.backends.interface import MAY_HIDE_OVERFLOW, NONFINITE_RESULT, Runner, Settings
from gradcli.derive.kinks import strip_markers
from gradcli.derive.masks import masked
from gradcli.errors import Notice
from gradcli.graph.interpreter import Plan, guards_hold
from gradcli.graph.node import Node, workspace
from gradcli.ops.overwriting import PUT
from gradcli.simplify.rewriter import expand_composites


class Executable:
    """Named outputs as a function of `inputs`. Make it inside their workspace; call it anywhere.

    `intermediates` are nodes under the outputs, whose values each call leaves in `intermediate_values`.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Mapping[str, Node],
        settings: Settings,
        memory_hint: str | None = None,
        intermediates: Sequence[Node] = (),
    ) -> None:
        self.space = workspace()
        self.inputs, self.outputs, self.settings, self.memory_hint = list(inputs), dict(outputs), settings, memory_hint
        self.guards = dict(self.space.guards)
        self.guard_plan = Plan(self.inputs, list(self.guards)) if self.guards else None
        self.careful = False
        self.met_nonfinite = False  # in the latest run, whether or not that reached a result
        self.result_bytes = sum(node.nbytes for node in outputs.values())
        limits.require_memory(self.result_bytes, "the result", memory_hint)
        self._computed = [*outputs.values(), *intermediates]
        self.intermediate_values: list[Any] = []
        self.runner = self._unmasked = self._runner(self._computed)
        self._unmasked_report: int | None = None  # of the latest call, if that ran without masks first

    def _runner(self, outputs: list[Node]) -> Runner:
        values, alarm = strip_markers(outputs)
        runner = runner_for(self.inputs, values + [alarm] if alarm else values, self.settings)
        held = sum(node.nbytes for node in self.inputs)
        limits.require_memory(held + runner.peak_bytes, "this job", self.memory_hint)
        return runner

    @property
    def backend(self) -> str:
        return self.runner.name

    @property
    def fallback(self) -> set[str]:
        """The operations that have run outside that back end."""
        return self.runner.fallback

    def fits(self, arrays: Sequence[Any]) -> bool:
        """Whether the sizes and masks that were read from the inputs' values are the same for these."""
        return self.guard_plan is None or guards_hold(self.guards, self.guard_plan, arrays)

    def _masked_outputs(self) -> tuple[list[Node], list[Node]]:
        plain = expand_composites(self._computed, but=[PUT])  # It has masks of its own, to stay in place.
        return plain, masked(plain)[0]

    def __call__(self, arrays: Sequence[Any], explain: bool = True) -> tuple[list[Any], list[Notice]]:
        """The outputs, which may be views of the inputs or of each other, and (if `explain`) the warnings."""
        results, report = self.runner(arrays)
        self._unmasked_report = None if self.careful else report
        self.met_nonfinite = bool(report)
        if report and not self.careful:
            with self.space:
                plain, careful = self._masked_outputs()
                if careful != plain:
                    del results
                    self.runner = self._runner(careful)
                    results, report = self.runner(arrays)
            self.careful = True
        at_kink = len(results) > len(self._computed) and bool(results.pop())
        results, self.intermediate_values = results[: len(self.outputs)], results[len(self.outputs) :]
        if not explain or not (at_kink or report & (MAY_HIDE_OVERFLOW | NONFINITE_RESULT)):
            return results, []
        if self.backend != "cuda":
            return self._diagnosed(arrays, results, at_kink, report)
        from gradcli.backends.cuda.device import to_device, to_host

        found, warnings = self._diagnosed(list(map(to_host, arrays)), list(map(to_host, results)), at_kink, report)
        return found if isinstance(results[0], np.ndarray | np.generic) else list(map(to_device, found)), warnings

    def needed_masks(self, arrays: Sequence[Any]) -> bool:
        """Whether the latest call, on these arrays, would not have been finite if discarded elements counted."""
        if self.runner is self._unmasked:
            return False
        report = self._unmasked(arrays)[1] if self._unmasked_report is None else self._unmasked_report
        return bool(report & NONFINITE_RESULT)

    def _diagnosed(
        self, arrays: Sequence[Any], results: list[Any], at_kink: bool, report: int
    ) -> tuple[list[Any], list[Notice]]:
        from gradcli.runtime.diagnosis import diagnose

        with self.space:
            traced = dict(zip(self.outputs, self._masked_outputs()[1]))
            as_written, warnings = diagnose(self.inputs, traced, arrays, results, at_kink)
        # A reordered product can overflow where the program as written does not. The warnings are about the latter.
        return as_written if report & (MAY_HIDE_OVERFLOW | NONFINITE_RESULT) else results, warnings
