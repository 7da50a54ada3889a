"""An executable whose results are screened."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcli.backends.interface import Settings
from gradcli.errors import Code, Error, Note, Notice
from gradcli.graph.node import Node, Workspace
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import substitute
from gradcli.runtime.executable import Executable
from gradcli.screen.obstacles import notes_on, unscreened_values
from gradcli.screen.shadow import Shadow
from gradcli.screen.suspicion import Part

if TYPE_CHECKING:
    from gradcli.screen.comparisons import NanComparisons

_SECONDS_FOR_ALL = 0.03  # A job whose shadow would take longer is sampled, where that saves work.
_BEYOND_JUDGING = (Code.OVERFLOW, Code.DEGENERATE)  # A result with such a warning has no digits to count.


class Coverage(NamedTuple):
    """How far a run was screened: "all", "sample" or "none". The notes say what stood in the way."""

    extent: str
    notes: Sequence[Note] = ()


ALL, SAMPLE, NONE = Coverage("all"), Coverage("sample"), Coverage("none")


class Screened(Executable):
    """With `settings.screen`, its warnings include `inaccurate`. `coverage` tells of the latest call."""

    coverage = NONE
    packed: Collection[str] = ()  # The positions in these outputs are not those that the user sees.
    _screen: _Screen | None = None

    def __init__(
        self, inputs: Sequence[Node], outputs: Mapping[str, Node], settings: Settings, memory_hint: str | None = None
    ) -> None:
        self.unscreened = unscreened_values(list(outputs.values())) if settings.screen else {}
        super().__init__(inputs, outputs, settings, memory_hint, list(self.unscreened))

    def __call__(self, arrays: Sequence[Any], explain: bool = True) -> tuple[list[Any], list[Notice]]:
        results, warnings = super().__call__(arrays, explain)
        if not (explain and self.settings.screen):
            return results, warnings
        seen: Sequence[Any] = results
        earlier, given = warnings, [*arrays, *self.intermediate_values]
        if self.backend == "cuda":
            from gradcli.backends.cuda.device import to_host

            given, seen = list(map(to_host, given)), list(map(to_host, results))
        try:
            if self.met_nonfinite:
                warnings = warnings + self._nan_comparisons.warnings(given[: len(arrays)])
            if self._screen is None or self._screen.shadow.careful != self.careful:
                self._screen = _Screen(self)
            found, self.coverage = self._screen(given, dict(zip(self.outputs, seen)), earlier)
        except Exception as error:  # Whatever stops the screen, the results stand.
            if os.environ.get("GRADCLI_DEBUG") and not isinstance(error, Error | MemoryError):
                raise
            reason = error.message if isinstance(error, Error) else f"the screen met {error!r}"
            note = Note("unscreened", f"rounding errors were not screened: {reason}", getattr(error, "span", None))
            found, self.coverage = [], Coverage("none", [note])
        if self.unscreened:
            self.coverage = Coverage("none", [*notes_on(self.unscreened, given[len(arrays) :]), *self.coverage.notes])
        return results, warnings + found

    @cached_property
    def _nan_comparisons(self) -> NanComparisons:
        from gradcli.screen.comparisons import NanComparisons

        return NanComparisons(self.inputs, self.outputs, self.settings._replace(backend=self.backend, mode="graph"))


class _Screen:
    def __init__(self, job: Screened) -> None:
        self.packed = job.packed
        outputs = {name: y for name, y in job.outputs.items() if y.is_inexact and y.size}
        with Workspace():
            stand_ins = {node: placeholder(node.shape, node.dtype) for node in job.unscreened}
            errors = {stand_ins[node]: obstacle.op.accuracy(obstacle) for node, obstacle in job.unscreened.items()}
            outputs = dict(zip(outputs, substitute(list(outputs.values()), stand_ins))) if stand_ins else outputs
            settings = job.settings._replace(backend=job.backend, mode="graph")
            self.shadow = Shadow(job.inputs, outputs, job.careful, settings, errors)
        self.whole = Part(self.shadow, list(self.shadow.outputs.values()), None)

    def __call__(
        self, arrays: Sequence[Any], results: Mapping[str, Any], warnings: Sequence[Notice]
    ) -> tuple[list[Notice], Coverage]:
        shadow, part = self.shadow, self.whole
        seen, wide = [results[name] for name in shadow.outputs], shadow.widened(arrays)
        if shadow.seconds > _SECONDS_FOR_ALL:
            from gradcli.screen.sampling import sampled

            if sample := sampled(part.nodes, seen, arrays):
                nodes, blocks, seen = sample
                part = Part(shadow, nodes, blocks)
        coverage = ALL if part is self.whole else SAMPLE
        if not (suspects := part.suspects(seen, wide)):
            return [], coverage
        from gradcli.screen import confirmation, findings
        from gradcli.screen.shortlist import shortlists

        settled = {name for w in warnings if w.code in _BEYOND_JUDGING and w.cause for name in w.cause.reached}
        with Workspace(), np.errstate(all="ignore"):
            lists = dict(shortlists([own for own in suspects if own.name not in settled], part, wide))
            verdicts = confirmation.verdicts(shadow, wide, lists, results)
            found, notes = findings.notices(verdicts, self.packed), findings.notes(verdicts)
        return found, Coverage("sample", notes) if notes else coverage
