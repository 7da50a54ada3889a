"""Deciding about suspects, in ever higher precision.

Each arithmetic gives a value for an entry, and its doubt about that value: how far its own noise moves it. An entry is

- sound, if its error and the doubt together are within half of the digits;
- excused, if the true value is below the smallest normal number (as an exact zero is), or if a move of the inputs
  explains the error;
- inaccurate, if the value is beyond doubt and neither holds.

Any other entry stays open, for the next arithmetic. What is open when those are too costly is left to `estimates`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error
from gradcli.screen import extended
from gradcli.screen.cone import Cone
from gradcli.screen.estimates import estimated
from gradcli.screen.findings import Finding, Index, Verdict
from gradcli.screen.input_moves import EXPLAINS
from gradcli.screen.noise import Floats
from gradcli.screen.shadow import Shadow
from gradcli.screen.trial import BEYOND_DOUBT, Trial, is_zero_everywhere, sizes_of

_SECONDS = 3.0  # for all the suspects of one result
_SECONDS_FOR_ALL = 6.0  # After these, no further result is examined.
_BRIEF = 0.1  # seconds that may be spent on what is probably known already
_RUNS = 6  # An arithmetic is tried if this many runs of it can be afforded.
_FIRST_DIGITS, _MOST_DIGITS = 40, 1400
_DRAWS = 3
_FAR_PAST = 100  # times any excuse


def verdicts(
    shadow: Shadow, arrays: Sequence[Any], shortlists: Mapping[str, Sequence[Index]], results: Mapping[str, Any]
) -> dict[str, Verdict]:
    """One for each result. The last are examined first, as a higher derivative loses more."""
    found, seconds_left = dict.fromkeys(shortlists, Verdict(is_undecided=True)), _SECONDS_FOR_ALL
    for name in reversed(list(shortlists)):
        if seconds_left > 0:
            own = _Confirmation(shadow, arrays, name, shortlists[name], np.asarray(results[name]))
            found[name] = own.verdict()
            seconds_left -= _SECONDS - own.seconds_left
    return found


class _Confirmation:
    """The suspects of one result, worst first. Use it inside one workspace."""

    def __init__(
        self, shadow: Shadow, arrays: Sequence[Any], name: str, indices: Sequence[Index], result: np.ndarray
    ) -> None:
        self.shadow, self.arrays, self.name, self.result = shadow, arrays, name, result
        self.is_narrow = shadow.precisions[name] != dtypes.FLOAT
        self.tolerance = dtypes.eps(shadow.precisions[name]) ** 0.5
        self.tiny = float(dtypes.finfo(result.dtype).tiny)
        self.open: dict[Index, list[float]] = {index: [] for index in indices}  # with the doubts so far
        self.finding: Finding | None = None
        self.seconds_left = _SECONDS
        self._cones: dict[tuple[Index, ...], Cone] = {}

    def verdict(self) -> Verdict:
        for arithmetic in self._arithmetics():
            if (indices := self._affordable(arithmetic)) is not None:
                with suppress(Error):  # A matrix may be singular in truth, or an operation lack this arithmetic.
                    self._judge(arithmetic, indices)
            if not self.open:
                break
        if self.finding or not self.open:
            return Verdict(self.finding)
        self.seconds_left -= self._cost(list(self.open), Floats())
        return estimated(self.name, list(self.open), self._cone, self.result)

    def _arithmetics(self) -> Iterator[Floats]:
        first = Floats() if self.is_narrow or not extended.IS_AVAILABLE else extended.Extended()
        yield first
        from gradcli.screen.multiprecision import Multiprecision

        if self._cost(list(self.open), Multiprecision(_FIRST_DIGITS)) > _BRIEF:
            if self.finding:
                return
            self._excuse_identities()
        digits, spares_exact = _FIRST_DIGITS, False
        while self.open and digits <= _MOST_DIGITS:
            before = {index: len(doubts) for index, doubts in self.open.items()}
            yield Multiprecision(digits, spares_exact)
            if not (examined := [doubts for index, doubts in self.open.items() if len(doubts) > before[index]]):
                return
            if spares_exact:
                break
            # A doubt that more digits do not lessen comes from a tie, which the noise breaks.
            spares_exact = digits > _FIRST_DIGITS and all(not own[-1] < own[-2:][0] * 1e-6 for own in examined)
            doubt = max([self.tiny, *(own[-1] if np.isfinite(own[-1]) else 1.0 for own in examined)])
            to_reach_zero = digits + int(np.log10(doubt) - np.log10(self.tiny)) + 10
            digits = digits if spares_exact else max(to_reach_zero, 2 * digits)
        self.open.clear()  # No precision settles them, so they rest on a convention and have no true value.

    def _cone(self, indices: Sequence[Index]) -> Cone:
        if (key := tuple(indices)) not in self._cones:
            self._cones[key] = Cone(self.shadow, self.name, indices, self.arrays)
        return self._cones[key]

    def _cost(self, indices: Sequence[Index], arithmetic: Floats) -> float:
        return _RUNS * self._cone(indices).graph.seconds(arithmetic)

    def _affordable(self, arithmetic: Floats) -> list[Index] | None:
        """As many of the open entries as there is time for. Float64 costs no more than the job did."""
        for count in (len(self.open), 4, 1):
            indices = list(self.open)[:count]
            if type(arithmetic) is Floats or self._cost(indices, arithmetic) <= self.seconds_left:
                return indices
        return None

    def _excuse_identities(self) -> None:
        """It takes hundreds of digits to show that noise is around an exact zero. This is quicker."""
        indices = [index for index, own in self.open.items() if own and not own[-1] * 1e5 < abs(self.result[index])]
        indices = list(self.open) if self.is_narrow else indices
        if indices and (zeros := is_zero_everywhere(self._cone(indices), Floats())) is not None:
            for place in np.flatnonzero(zeros).tolist():
                del self.open[indices[place]]

    def _judge(self, arithmetic: Floats, indices: list[Index]) -> None:
        trial = Trial(self._cone(indices), arithmetic)
        seen = np.array([self.result[index] for index in indices]).astype(trial.cone.entries.dtype)
        sizes, errors, doubts = sizes_of(trial.values), sizes_of(trial.values - arithmetic.lifted(seen)), trial.doubts()
        is_settled = (doubts < BEYOND_DOUBT * np.minimum(sizes, errors)) & ~trial.is_free
        margins = np.where(is_settled, 0, doubts)
        is_open = ~((errors + margins <= self.tolerance * sizes) | (sizes + margins < self.tiny))
        is_new = np.array([not self.open[index] for index in indices])
        spreads = np.zeros(len(indices))
        for draw in range(_DRAWS if trial.cone.sizes else 0):
            if (is_open & (is_settled | is_new)).any():
                spreads = np.fmax(spreads, trial.by_random_move(draw) - doubts)
                is_open &= ~(errors + margins <= EXPLAINS * spreads)
        if not arithmetic.is_final:  # What a move changes wholly may be a last bit that the noise happened to spare.
            is_settled &= spreads < sizes / 2
        self.seconds_left -= trial.seconds
        for place, index in enumerate(indices):
            self.open[index].append(doubts[place])
            if is_settled[place] or not is_open[place]:
                del self.open[index]
        lost = np.flatnonzero(is_open & is_settled)
        excess = errors / np.maximum(spreads, self.tolerance * sizes)
        for tried, place in enumerate(lost[np.argsort(-excess[lost], kind="stable")].tolist()):
            if tried and self.seconds_left < 0:  # Even the worst were explained.
                return
            alone = Trial(self._cone([indices[place]]), arithmetic)
            is_explained = errors[place] <= EXPLAINS * alone.by_steepest_move()
            self.seconds_left -= alone.seconds
            if not is_explained:
                more = bool(self.finding or np.count_nonzero(excess[lost] > _FAR_PAST) > 1)
                value = complex(trial.values[place])
                return self._keep(Finding(self.name, indices[place], alone.cone, value, errors[place], more))

    def _keep(self, finding: Finding) -> None:
        """The search goes on only while it may find an entry with fewer digits."""
        if self.finding is None or finding.digits < self.finding.digits:
            self.finding = finding
        if not self.finding.digits:
            self.open.clear()
