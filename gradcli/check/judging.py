"""One result's sampled entries beside their true values, and the rules that judge each pair."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.check.decimals import INFINITY, NAN, ZERO, Complex, from_python, is_finite, is_nan
from gradcli.check.entry_sampling import Selection
from gradcli.check.problem import Numeric, entries_of
from gradcli.results import Digits

# The states of an entry. It starts as RIGHT or DOUBTED.
RIGHT, DOUBTED, WRONG = "right", "doubted", "wrong"
NOISE, SENSITIVE, UNDEFINED = "noise", "sensitive", "undefined"  # These differ from the truth, but are excused.
MINOR = "minor"  # It differs by little beside the result's largest entry, and the budget ended before a closer look.
BREAKS_DOWN, UNDECIDED = "breaks down", "undecided"

_SPREAD_MARGIN = 2
_NOISE_MARGIN = 30
_TEXTBOOK_EPS = 8


def as_decimals(numbers: np.ndarray) -> list[Any]:
    return numbers.tolist() if numbers.dtype == object else list(map(from_python, numbers.tolist()))


def _actual_decimals(result: Numeric, entries: np.ndarray) -> list[Any]:
    if not isinstance(result, Digits):
        return as_decimals(entries_of(result, entries))
    parts = [map(Decimal, part.reshape(-1)[entries]) for part in (result.re, result.im) if part is not None]
    return list(parts[0] if len(parts) == 1 else map(Complex, *parts))


class CheckedResult:
    """The engine's `actual` entries, their `true` values and `states`. `accuracy` is the relative error allowed.

    `cotangent` is the size of the largest cotangent or tangent.
    """

    def __init__(
        self,
        name: str,
        result: Numeric,
        selections: list[Selection],
        true: np.ndarray,
        accuracy: Decimal,
        cotangent: float,
    ) -> None:
        self.name, self.shape, self.selections, self.accuracy = name, result.shape, selections, accuracy
        self.in_floats = true.dtype != object
        self.entries = np.concatenate([selection.entries for selection in selections])
        self.actual, self.true = _actual_decimals(result, self.entries), as_decimals(true)
        self.is_whole, self.ceiling, self.floor = not dtypes.is_inexact(result.dtype), INFINITY, ZERO
        self.tiny, self.cotangent = ZERO, Decimal(cotangent)
        if not self.is_whole and not isinstance(result, Digits):
            limits = dtypes.finfo(result.dtype)
            self.tiny = Decimal(float(limits.tiny))
            self.ceiling, self.floor = Decimal(float(limits.max)), 4 * Decimal(float(limits.smallest_subnormal))
        self.zeros: set[int] = set()  # places whose true value is exactly 0
        self.unstable: set[int] = set()  # places whose true value is in doubt, even beside the largest entry
        self.cancels = False  # whether rounding in the formula explains what is wrong
        self.solver_atol = ZERO  # the largest `atol` of an odeint in the program
        self.judge()

    def judge(self) -> None:
        self.scale = max((abs(x) for x in self.true if is_finite(x) and abs(x) <= self.ceiling), default=ZERO)
        self.coarse = self.accuracy * self.scale + self.floor  # No entry has a larger tolerance.
        self.states = np.array(
            [RIGHT if self.agree(*pair) else DOUBTED for pair in zip(self.actual, self.true)], object
        )

    def tolerance(self, true: Any) -> Decimal:
        """That of an entry, by its own size. What is below the smallest normal number has no digits to lose."""
        if self.is_whole:
            return Decimal("0.25")
        return min(self.accuracy * abs(true) + self.floor if abs(true) >= self.tiny else self.tiny, self.coarse)

    def is_minor(self, place: int) -> bool:
        """Whether an entry's error is small beside the result's largest entry."""
        return not self.is_whole and place not in self.unstable and self.error(place) <= self.coarse

    def agree(self, actual: Any, true: Any, slack: Decimal = ZERO) -> bool:
        if is_finite(actual):
            return is_finite(true) and abs(actual - true) <= self.tolerance(true) + slack
        if is_nan(true) or (is_nan(actual) and not isinstance(actual, Complex)):
            return False
        # An infinity is right for what overflows the dtype.
        return (not is_finite(true) or abs(true) > self.ceiling) and (isinstance(actual, Complex) or actual * true > 0)

    def places(self, *states: str) -> list[int]:
        return np.flatnonzero(np.isin(self.states, states)).tolist()

    def error(self, place: int) -> Decimal:
        gap = abs(self.actual[place] - self.true[place])
        return gap if gap.is_finite() else INFINITY

    def refine(self, places: Sequence[int], values: Sequence[Any], digits: int) -> bool:
        """Take values at higher precision, and say if any changed. What shrank with the rounding is an exact zero."""
        earlier = list(self.true)
        negligible = Decimal(10) ** (30 - digits)
        for place, value in zip(places, values):
            before = self.true[place]
            shrank = is_finite(before) and abs(value) <= max(abs(before) * Decimal("1e-20"), negligible)
            if shrank and not abs(self.actual[place] - value) < self.accuracy * abs(value):
                value = ZERO
                self.zeros.add(place)
            self.true[place] = value
        self.judge()
        return not all(self.agree(earlier[place], self.true[place]) for place in places)

    def allow_moves(self, place: int, moved: Sequence[Any]) -> None:
        """Excuse an error that is within what moving the inputs does to the true value."""
        actual, true = self.actual[place], self.true[place]
        finite = [x for x in (true, *moved) if is_finite(x)]
        spread = max((abs(x - finite[0]) for x in finite), default=ZERO)
        if is_finite(actual):
            excused = any(self.agree(actual, x, _SPREAD_MARGIN * spread) for x in finite)
        else:  # The point may be at the edge of a domain, or so near a pole that no digit is left.
            excused = is_finite(true) and (len(finite) <= len(moved) or 0 < abs(true) <= 2 * spread)
        if excused:
            self.states[place] = SENSITIVE

    def may_be_noise(self, place: int, truncates: bool) -> bool:
        """Whether `allow_noise` could excuse it. An entry that has a digit right is not noise around zero."""
        has_no_digit = abs(self.true[place]) <= 10 * self.error(place)
        return place in self.zeros or self.is_in_tail(place) or (truncates and has_no_digit)

    def allow_noise(self, places: Sequence[int], runs: Sequence[Sequence[Any]], truncates: bool = False) -> None:
        """Excuse what rounding in the formula leaves of an exact zero, and of a tail below float64.

        Where the check's own method `truncates`, a zero shows only as a value that is itself within that rounding.
        """
        changes = [[abs(x - self.true[place]) for place, x in zip(places, run)] for run in runs]
        reach = _NOISE_MARGIN * max((gap for run in changes for gap in run if gap.is_finite()), default=ZERO)
        for place in places:
            if self.error(place) <= reach:
                self.cancels = True
                if place in self.zeros or (truncates and abs(self.true[place]) <= reach / _NOISE_MARGIN):
                    self.states[place] = NOISE
                elif self.is_in_tail(place):
                    self.states[place] = RIGHT

    def is_in_tail(self, place: int) -> bool:
        """Whether it is off by no more than a textbook form such as 1 + erf would be: a few eps of its cotangent."""
        eps = self.accuracy**2
        return eps > Decimal("1e-10") and self.is_minor(place) and self.error(place) <= _TEXTBOOK_EPS * eps * self.usual

    @cached_property
    def usual(self) -> Decimal:
        """The size of a cotangent. One that the program itself applies shows in the size of the usual entry."""
        return max(self.cotangent, median_low([abs(x) for x in self.true if is_finite(x)] or [ZERO]))

    def take_limits(self, place: int, sides: Sequence[Any], final: bool) -> None:
        """Judge by the limits from several sides. A side that is NaN lies outside the domain."""
        actual, seen = self.actual[place], [side for side in sides if not is_nan(side)]
        slack = max((self.accuracy * abs(side) for side in seen if is_finite(side)), default=ZERO)
        if matching := [side for side in seen if self.agree(actual, side, slack)]:
            self.states[place], self.true[place] = RIGHT, matching[0]
        elif is_finite(self.true[place]) or not (seen or final):
            return
        elif seen and is_finite(seen[0]) and all(self.agree(side, seen[0], slack) for side in seen):
            self.true[place] = seen[0]
            self.states[place] = DOUBTED if is_finite(actual) else BREAKS_DOWN
        elif not is_finite(actual):
            self.states[place] = UNDEFINED
        elif seen and is_nan(self.true[place]) and final:
            self.states[place] = UNDECIDED


def limit_of(far: Any, near: Any) -> Any:
    """Where values are heading, from two taken at a tiny step and at its square."""
    if not is_finite(near) or not is_finite(far):
        return near
    if abs(near) <= abs(far) * Decimal("1e-3") or abs(near) < Decimal("1e-340"):
        return ZERO
    if abs(near - far) <= abs(near) * Decimal("1e-9"):
        return near
    return near * INFINITY if abs(near) > abs(far) else NAN
