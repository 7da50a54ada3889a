"""Deciding about suspects, in ever higher precision.

Each arithmetic gives a value for an entry, and its doubt about that value: how far its own noise moves it. An entry is

- sound, if its error and the doubt together are within half of the digits;
- excused, if the true value is below the smallest normal number (so is noise around an exact zero), or if a move of the
  inputs explains the error;
- inaccurate, if the value is beyond doubt and neither holds.

Any other entry stays open, for the next arithmetic.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error, Note, Notice
from gradcli.screen import extended
from gradcli.screen.cone import Cone, Point
from gradcli.screen.findings import Finding, notices, unconfirmed
from gradcli.screen.moves import EXPLAINS
from gradcli.screen.noise import GAIN, Floats, Noise
from gradcli.screen.shadow import Shadow

_SECONDS = 4.0  # for all the suspects of one result
_RUNS = 6  # An arithmetic is tried if this many runs of it can be afforded.
_DOUBT_PER_NOISE = 16 / GAIN  # The doubt is what errors of up to 16 eps in each operation would do.
_BEYOND_DOUBT = 1 / 30
_FIRST_DIGITS, _MOST_DIGITS = 40, 1400
_DRAWS = 3

Index = tuple[int, ...]


class Inquiry:
    """The verdicts on one run of a job. Use it inside one workspace."""

    def __init__(self, shadow: Shadow, arrays: Sequence[Any]) -> None:
        self.shadow, self.arrays = shadow, arrays
        self.findings: list[Finding] = []
        self.undecided: list[str] = []

    def examine(self, name: str, indices: Sequence[Index], result: np.ndarray) -> None:
        """Look for one inaccurate entry among these."""
        case = _Case(self.shadow, self.arrays, name, indices, result)
        if finding := case.decide():
            self.findings.append(finding)
        elif case.is_undecided:
            self.undecided.append(name)

    def warnings(self, packed: Collection[str]) -> list[Notice]:
        return notices(self.findings, packed)

    def notes(self) -> list[Note]:
        return [unconfirmed(self.undecided)] if self.undecided else []


class _Reading(NamedTuple):
    """What one arithmetic makes of an entry."""

    value: complex
    error: float
    doubt: float


def _sizes(array: Any) -> np.ndarray:
    return np.array(abs(array), float)


class _Case:
    def __init__(
        self, shadow: Shadow, arrays: Sequence[Any], name: str, indices: Sequence[Index], result: np.ndarray
    ) -> None:
        self.shadow, self.arrays, self.name, self.result = shadow, arrays, name, result
        self.precision = shadow.precisions[name]
        self.tolerance, self.tiny = dtypes.eps(self.precision) ** 0.5, float(dtypes.finfo(result.dtype).tiny)
        self.open: dict[Index, list[_Reading]] = {index: [] for index in indices}
        self.seconds_left, self.is_undecided = _SECONDS, False
        self._cones: dict[tuple[Index, ...], Cone] = {}

    def decide(self) -> Finding | None:
        for arithmetic in self._arithmetics():
            if (indices := self._affordable(arithmetic)) is not None:
                with suppress(Error):  # A matrix may be singular in truth, or an operation lack this arithmetic.
                    if finding := self._judge(arithmetic, indices):
                        return finding
            if not self.open:
                return None
        return self._without_reference()

    def _arithmetics(self) -> Iterator[Floats]:
        if self.precision != dtypes.FLOAT:
            yield Floats()
        elif extended.IS_AVAILABLE:
            yield extended.Extended()
        from gradcli.screen.multiple import Multiple

        digits, spares_exact = _FIRST_DIGITS, False
        while digits <= _MOST_DIGITS:
            before = {index: len(readings) for index, readings in self.open.items()}
            yield Multiple(digits, spares_exact)
            heard = [readings for index, readings in self.open.items() if len(readings) > before[index]]
            if not heard:
                return
            if spares_exact:
                break
            # A doubt that more digits do not lessen comes from a tie, which the noise breaks.
            stuck = [len(own) > 1 and not own[-1].doubt < own[-2].doubt * 1e-6 for own in heard]
            spares_exact = digits > _FIRST_DIGITS and all(stuck)
            doubt = max((own[-1].doubt for own in heard if np.isfinite(own[-1].doubt)), default=1.0)
            wanted = digits + int(np.log10(max(doubt, self.tiny)) - np.log10(self.tiny)) + 10
            digits = digits if spares_exact else max(wanted, 2 * digits)
        self.open.clear()  # No precision settles them, so they rest on a convention and have no true value.

    def _cone(self, indices: Sequence[Index]) -> Cone:
        key = tuple(indices)
        if key not in self._cones:
            self._cones[key] = Cone(self.shadow, self.name, indices, self.arrays)
        return self._cones[key]

    def _affordable(self, arithmetic: Floats) -> list[Index] | None:
        """As many of the open entries as there is time for."""
        for count in (len(self.open), 4, 1):
            indices = list(self.open)[:count]
            if _RUNS * self._cone(indices).graph.seconds(arithmetic) <= self.seconds_left:
                return indices
        return None

    def _values(self, cone: Cone, arithmetic: Floats, point: Point, noise: Noise | None = None) -> Any:
        self.seconds_left -= cone.graph.seconds(arithmetic)
        return cone.graph(arithmetic, point, noise)[0]

    def _change(self, values: Any, cone: Cone, arithmetic: Floats, point: Point, noise: Noise | None = None) -> Any:
        """How far another run is from `values`. It is infinite if that run fails, as at a singular matrix."""
        try:
            return _sizes(self._values(cone, arithmetic, point, noise) - values)
        except Error:
            return np.full(len(values), np.inf)

    def _doubts(self, values: Any, cone: Cone, arithmetic: Floats, point: Point) -> Any:
        draws = (1, 2) if cone.graph.seconds(arithmetic) < _SECONDS / 100 else (1,)
        changes = [self._change(values, cone, arithmetic, point, Noise(draw)) for draw in draws]
        return np.nan_to_num(np.max(changes, 0), nan=np.inf, posinf=np.inf) * _DOUBT_PER_NOISE

    def _judge(self, arithmetic: Floats, indices: list[Index]) -> Finding | None:
        cone = self._cone(indices)
        values = self._values(cone, arithmetic, cone.point)
        seen = np.array([self.result[index] for index in indices]).astype(cone.entries.dtype)
        sizes, errors = _sizes(values), _sizes(values - arithmetic.lifted(seen))
        doubts = self._doubts(values, cone, arithmetic, cone.point)
        is_open = ~((errors + doubts <= self.tolerance * sizes) | (sizes + doubts < self.tiny) | np.isnan(sizes))
        is_settled = doubts < _BEYOND_DOUBT * np.minimum(sizes, errors)
        is_open &= ~(is_settled & ((errors <= self.tolerance * sizes) | (sizes < self.tiny)))
        spreads = np.zeros(len(indices))
        is_new = np.array([not self.open[index] for index in indices])
        for draw in range(_DRAWS if cone.sizes else 0):
            if not (is_open & (is_settled | is_new)).any():
                break
            point = cone.moved(cone.random_directions(draw), keeps_whole=draw == 1)
            spreads = np.fmax(spreads, self._change(values, cone, arithmetic, point) - doubts)
            is_open &= ~(errors + doubts <= EXPLAINS * spreads)
        for place, index in enumerate(indices):
            self.open[index].append(_Reading(complex(values[place]), errors[place], doubts[place]))
            if not is_open[place]:
                del self.open[index]
        excess = errors / np.maximum(spreads, self.tolerance * sizes)
        for place in sorted(np.flatnonzero(is_open & is_settled).tolist(), key=lambda place: -excess[place]):
            index = indices[place]
            reading = self.open.pop(index)[-1]
            if not self._is_explained(arithmetic, index, values[place : place + 1], reading):
                return Finding(self.name, index, self._cone([index]), reading.value, reading.error)
            if self.seconds_left < 0:  # Even the worst were explained.
                self.open.clear()
                break
        return None

    def _is_explained(self, arithmetic: Floats, index: Index, value: Any, reading: _Reading) -> bool:
        """Whether the move that changes the entry most explains its error. Random moves mostly cancel one another."""
        cone = self._cone([index])
        if not cone.sizes:
            return False
        directions = cone.random_directions(_DRAWS)
        with suppress(Error):  # The next derivative may not exist.
            gradient = cone.gradient()
            self.seconds_left -= gradient.seconds(arithmetic)
            for x, slope in zip(cone.sizes, gradient(arithmetic, cone.point)):
                slope, at = np.array(slope, complex), cone.point[x]
                steepest = np.sign(slope.real) * np.sign(at.real) + 1j * (np.sign(slope.imag) * np.sign(at.imag))
                steepest = steepest if x.is_complex else steepest.real
                directions[x] = np.where(np.isnan(steepest) | (steepest == 0), directions[x], steepest)
        for sign in (1, -1):
            for keeps_whole in (False, True):
                point = cone.moved({x: sign * direction for x, direction in directions.items()}, keeps_whole)
                (change,) = self._change(value, cone, arithmetic, point)
                if reading.error <= EXPLAINS * change:
                    return True
                if not np.isnan(change):
                    break
        return False

    def _without_reference(self) -> Finding | None:
        """The last resort, for entries that are too costly to settle."""
        self.is_undecided = bool(self.open)
        return None
