"""The run with noise that finds the suspects: the entries that it moves too far from what the job gave."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcli import dtypes, limits
from gradcli.errors import Error
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Workspace
from gradcli.screen.noise import GAIN, Floats, Noise, Run
from gradcli.screen.seconds import SECONDS_FOR_LARGE
from gradcli.screen.shadow import Shadow

if TYPE_CHECKING:
    from gradcli.screen.restriction import Block

_MARGIN = 4  # An entry is suspect from this many times below the error that would make it inaccurate.
_QUIET_GAIN = 4.0  # for a matrix that louder noise makes singular, or a loop that it keeps from ending
_MILD_GAIN = 8.0
_SECONDS_FOR_A_LOOK = 0.03


class Suspects(NamedTuple):
    """The flat `places` of the suspects in one output of a part. The arrays hold values at those places."""

    name: str
    output: int
    places: np.ndarray
    seen: np.ndarray  # from the job
    disturbed: np.ndarray  # from the run with noise
    gaps: np.ndarray  # the largest distance between the two, if there were several such runs


class Part:
    """The outputs of a shadow, or with `blocks` just a sample of each, as `nodes`. `gain` was the latest used."""

    def __init__(self, shadow: Shadow, nodes: Sequence[Node], blocks: Sequence[Block] | None) -> None:
        self.shadow, self.nodes, self.blocks, self.gain = shadow, nodes, blocks, GAIN
        # A clamp hides the noise on one of its sides, and so does a function that levels off.
        self.looks_both_ways = shadow.has_kinks or (shadow.saturates and shadow.seconds < _SECONDS_FOR_A_LOOK)
        self.tolerances = [dtypes.eps(precision) ** 0.5 / _MARGIN for precision in shadow.precisions.values()]
        self._runs: dict[float, Run] = {}

    @cached_property
    def marked(self) -> list[Node]:
        return self.shadow.marked(self.nodes)

    def run(self, gain: float, arrays: Sequence[Any]) -> Sequence[Any]:
        if gain not in self._runs:
            with Workspace():
                self._runs[gain] = _with_noise(self.shadow, self.marked, Noise(gain=gain))
        return self._runs[gain](arrays)

    def suspects(self, seen: Sequence[Any], arrays: Sequence[Any]) -> list[Suspects]:
        try:
            self.gain, runs = GAIN, [self.run(GAIN, arrays)]
        except Error:
            self.gain, runs = _QUIET_GAIN, [self.run(_QUIET_GAIN, arrays)]
        if self.looks_both_ways:
            with suppress(Error):
                runs.append(self.run(-self.gain, arrays))
        doubts = self._doubts(seen, runs, 1, {})
        if not doubts:
            return []
        if self.shadow.seconds > SECONDS_FOR_LARGE and self.gain == GAIN and not self.shadow.is_widened:
            # Among many entries some are near 0 by chance. A mild doubt is dropped if quieter noise does not raise it.
            grave = self._doubts(seen, runs, GAIN / _MILD_GAIN, {})
            doubts = self._doubts(seen, [self.run(_MILD_GAIN, arrays)], 1, grave)
        return [self._listed(at, doubts[at], seen[at], [run[at] for run in runs]) for at in sorted(doubts)]

    def _doubts(self, seen: Sequence[Any], runs: list[Sequence[Any]], slack: float, found: dict[int, Any]) -> Any:
        """`found`, with the entries that these runs move too far added to each output's."""
        for run in runs:
            for at, (tolerance, tiny) in enumerate(zip(self.tolerances, self.shadow.tinies)):
                if (doubt := _unsteady(seen[at], run[at], slack * tolerance, tiny)) is not None:
                    found[at] = found.get(at, False) | doubt
        return found

    def _listed(self, at: int, doubt: Any, seen: Any, runs: Sequence[Any]) -> Suspects:
        places = np.flatnonzero(doubt)
        seen, *runs = (np.ravel(array)[places].astype(self.nodes[at].dtype) for array in (seen, *runs))
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(np.max([abs(run - seen) for run in runs], 0), nan=np.inf, posinf=np.inf)
        return Suspects(list(self.shadow.outputs)[at], at, places, seen, runs[0], gaps)

    def indices(self, output: int, places: np.ndarray) -> list[tuple[int, ...]]:
        """Where some flat places of an output are in the whole result."""
        if not (shape := self.nodes[output].shape):
            return [()] * len(places)
        pairs = zip(np.unravel_index(places, shape), self.blocks[output] if self.blocks else (None,) * len(shape))
        return list(zip(*[(at if along is None else np.take(along, at)).tolist() for at, along in pairs]))


def _with_noise(shadow: Shadow, marked: Sequence[Node], noise: Noise) -> Run:
    if shadow.is_compiled(marked):
        from gradcli.screen.on_backend import compiled

        return compiled(shadow.inputs, marked, shadow.settings, noise, {})
    limits.require_memory(shadow.bytes_to_run(marked), "that")
    quick, wary = Floats(), Floats()
    quick.heeds_underflow = False
    plans = [Plan(shadow.inputs, marked, quick.binding(noise, {}))]

    def run(arrays: Sequence[Any]) -> Sequence[Any]:
        results = quick.run(plans[0], arrays)
        if not quick.underflowed:
            return results
        plans[1:] = plans[1:] or [plans[0].rebound(wary.binding(noise, {}))]
        return wary.run(plans[1], arrays)

    return run


def _unsteady(result: Any, disturbed: Any, tolerance: float, tiny: float) -> Any:
    """Which entries moved too far, or None if there is none. What is not finite has its own warning."""
    if not result.ndim:
        result, disturbed = result.item(), disturbed.item()
        is_steady = abs(disturbed / 4 - result / 4) <= tolerance * (abs(result / 4) + tiny / 4)  # No size overflows.
        return None if is_steady or result - result != 0 else np.True_
    with np.errstate(all="ignore"):
        result = result.astype(disturbed.dtype, copy=False)
        steady = abs(disturbed - result) <= tolerance * (abs(result) + tiny)
        if steady.all():
            return None
        doubts = ~steady & np.isfinite(result)
    return doubts if doubts.any() else None
