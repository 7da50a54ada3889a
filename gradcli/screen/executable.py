"""An executable whose results are screened, and the run with noise that finds the suspects among them."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcli import dtypes, limits
from gradcli.errors import Code, ComputeError, Error, Note, Notice
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Workspace
from gradcli.runtime.executable import Executable
from gradcli.screen.cost import FLOAT64, seconds
from gradcli.screen.noise import GAIN, Floats, Noise, Run
from gradcli.screen.shadow import Shadow

if TYPE_CHECKING:
    from gradcli.screen.comparisons import NanComparisons

_SECONDS_FOR_ALL = 0.03  # A job whose shadow would take longer is sampled, where that saves work.
_SECONDS_FOR_LARGE = 0.002  # From here on, more runs in float64 are cheaper than any in higher precision.
_MILD_GAIN = 8.0
_MARGIN = 4  # An entry is suspect from this many times below the error that would make it inaccurate.
_QUIET_GAIN = 4.0  # for a matrix that louder noise makes singular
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

    def __call__(self, arrays: Sequence[Any], explain: bool = True) -> tuple[list[Any], list[Notice]]:
        results, warnings = super().__call__(arrays, explain)
        if not (explain and self.settings.screen):
            return results, warnings
        seen: Sequence[Any] = results
        if self.backend == "cuda":
            from gradcli.backends.cuda.device import to_host

            arrays, seen = list(map(to_host, arrays)), list(map(to_host, results))
        try:
            if self._screen is None or self._screen.shadow.careful != self.careful:
                self._screen = _Screen(self)
            found, self.coverage = self._screen(arrays, dict(zip(self.outputs, seen)), warnings)
            if self.met_nonfinite:
                found[:0] = self._screen.nan_comparisons.warnings(arrays)
        except Exception as error:  # Whatever stops the screen, the results stand.
            if os.environ.get("GRADCLI_DEBUG") and not isinstance(error, Error | MemoryError):
                raise
            reason = error.message if isinstance(error, Error) else f"the screen met {error!r}"
            note = Note("unscreened", f"rounding errors were not screened: {reason}", getattr(error, "span", None))
            found, self.coverage = [], Coverage("none", [note])
        return results, warnings + found


class _Screen:
    def __init__(self, job: Screened) -> None:
        self.inputs, self.outputs, self.packed = job.inputs, job.outputs, job.packed
        outputs = {name: y for name, y in job.outputs.items() if y.is_inexact and y.size}
        for node in everything_under(list(job.outputs.values())):
            if not node.op.screenable:
                raise ComputeError(f"the screen cannot follow them through {node.op.name}", node.span)
        with Workspace():
            settings = job.settings._replace(backend=job.backend, mode="graph")
            self.shadow = Shadow(job.inputs, outputs, job.careful, settings)
        self.nodes = list(self.shadow.outputs.values())
        self.seconds = seconds(self.nodes, FLOAT64)
        # A clamp hides the noise on one of its sides, and so does a function that levels off.
        self.looks_both_ways = self.shadow.has_kinks or (self.shadow.saturates and self.seconds < _SECONDS_FOR_ALL)
        self.runs: dict[float, Run] = {}  # of the whole shadow, by the gain of their noise
        # The error that is suspect, and the size below which it is measured by the smallest normal number.
        self.thresholds = [
            (dtypes.eps(precision) ** 0.5 / _MARGIN, float(dtypes.finfo(outputs[name].dtype).tiny))
            for name, precision in self.shadow.precisions.items()
        ]

    @cached_property
    def nan_comparisons(self) -> NanComparisons:
        from gradcli.screen.comparisons import NanComparisons

        return NanComparisons(self.inputs, self.outputs, self.shadow.settings)

    def __call__(
        self, arrays: Sequence[Any], results: Mapping[str, Any], warnings: Sequence[Notice]
    ) -> tuple[list[Notice], Coverage]:
        shadow, nodes, runs, blocks = self.shadow, self.nodes, self.runs, None
        seen, wide = [results[name] for name in shadow.outputs], shadow.widened(arrays)
        if self.seconds > _SECONDS_FOR_ALL:
            from gradcli.screen.blocks import block_of, restricted
            from gradcli.screen.sampling import sampled_blocks

            with Workspace():
                chosen = sampled_blocks(nodes, seen, arrays)
                if seconds(parts := restricted(nodes, chosen), FLOAT64) < self.seconds / 2:
                    nodes, runs, blocks, seen = parts, {}, chosen, list(map(block_of, seen, chosen))
        try:
            disturbed = self._run(nodes, runs, gain := GAIN)(wide)
        except Error:
            disturbed = self._run(nodes, runs, gain := _QUIET_GAIN)(wide)
        doubts, opposite = list(map(_doubts, seen, disturbed, self.thresholds)), disturbed
        if self.looks_both_ways:
            with suppress(Error):
                opposite = self._run(nodes, runs, -gain)(wide)
                doubts = list(map(_either, doubts, map(_doubts, seen, opposite, self.thresholds)))
        coverage = SAMPLE if blocks else ALL
        if all(doubt is None for doubt in doubts):
            return [], coverage
        is_large = self.seconds > _SECONDS_FOR_LARGE
        if is_large and gain == GAIN and not shadow.is_widened:
            # Among many entries some are near 0 by chance. A mild doubt is dropped if quieter noise does not raise it.
            mild = [(tolerance * GAIN / _MILD_GAIN, tiny) for tolerance, tiny in self.thresholds]
            doubts = list(map(_either, *[map(_doubts, seen, run, mild) for run in (disturbed, opposite)]))
            quiet = self._run(nodes, runs, _MILD_GAIN)(wide)
            doubts = list(map(_either, doubts, map(_doubts, seen, quiet, self.thresholds)))
            if all(doubt is None for doubt in doubts):
                return [], coverage
        from gradcli.screen import findings
        from gradcli.screen.confirmation import Case
        from gradcli.screen.suspects import Suspects, shortlists

        settled = {name for w in warnings if w.code in _BEYOND_JUDGING and w.cause for name in w.cause.reached}
        suspects = {
            at: Suspects(
                name, np.flatnonzero(doubt), seen[at], disturbed[at], opposite[at], blocks[at] if blocks else None
            )
            for at, (name, doubt) in enumerate(zip(shadow.outputs, doubts))
            if doubt is not None and name not in settled
        }
        with Workspace(), np.errstate(all="ignore"):
            verdicts = {
                name: Case(shadow, wide, name, indices, np.asarray(results[name])).verdict()
                for name, indices in shortlists(suspects, shadow, wide, runs[gain], gain, is_large)
            }
            found, notes = findings.notices(verdicts, self.packed), findings.notes(verdicts)
        return found, Coverage("sample", notes) if notes else coverage

    def _run(self, nodes: Sequence[Node], runs: dict[float, Run], gain: float) -> Run:
        if gain not in runs:
            with Workspace():
                runs[gain] = _with_noise(self.shadow, self.shadow.marked(nodes), Noise(gain=gain))
        return runs[gain]


def _with_noise(shadow: Shadow, marked: Sequence[Node], noise: Noise) -> Run:
    if shadow.is_compiled(marked):
        from gradcli.screen.compiled import compiled

        return compiled(shadow.inputs, marked, shadow.settings, noise, {})
    limits.require_memory(shadow.bytes_to_run(marked), "that")
    floats = Floats()
    return partial(floats.run, Plan(shadow.inputs, marked, floats.binding(noise, {})))


def _either(a: Any, b: Any) -> Any:
    return a if b is None else b if a is None else a | b


def _doubts(result: Any, disturbed: Any, threshold: tuple[float, float]) -> Any:
    """Which entries the noise moved too far, or None if there is none. What is not finite has its own warning."""
    tolerance, tiny = threshold
    if not result.ndim:
        result, disturbed = result.item(), disturbed.item()
        is_steady = abs(disturbed - result) <= tolerance * (abs(result) + tiny) or result - result != 0
        return None if is_steady else np.True_
    with np.errstate(all="ignore"):
        result = result.astype(disturbed.dtype, copy=False)
        steady = abs(disturbed - result) <= tolerance * (abs(result) + tiny)
        if steady.all():
            return None
        doubts = ~steady & np.isfinite(result)
    return doubts if doubts.any() else None
