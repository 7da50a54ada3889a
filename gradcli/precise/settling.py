"""Raising the precision until the digits stop changing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpmath import mp

from gradcli.errors import ComputeError
from gradcli.precise.scalars import Adder, is_nan

# Total cancellation looks the same at any precision too low to resolve it, so a zero is believed only from here on.
ZERO_DIGITS = 600
_MOST_DIGITS = 40_000


def agree(a: Any, b: Any, digits: int) -> bool:
    if not (mp.isfinite(a) and mp.isfinite(b)):
        return a == b or (is_nan(a) and is_nan(b))
    return abs(a - b) <= abs(b) * mp.mpf(10) ** -digits


def settled(compute: Callable[[], list[Any]], adder: Adder, digits: int, start: int) -> list[Any]:
    """The real numbers that `compute` gives, right to `digits`; it is first tried with `start` digits."""
    with mp.workdps(start):
        before, earlier = compute(), start
    adder.cancelled, doubtful = False, False
    while (precision := max(2 * earlier, ZERO_DIGITS * doubtful)) <= _MOST_DIGITS:
        with mp.workdps(precision):
            now = compute()
            steady = [agree(old, new, digits) for old, new in zip(before, now)]
            if all(steady) and (precision >= ZERO_DIGITS or not adder.cancelled):
                return now
            # Noise around an exact zero shrinks with every digit added.
            shrink = mp.mpf(10) ** ((earlier - precision) * 3 // 4)
            noise = [abs(new) <= (abs(old) or mp.mpf(10) ** -earlier) * shrink for old, new in zip(before, now)]
        doubtful = all(map(any, zip(steady, noise)))
        if doubtful and earlier >= ZERO_DIGITS:
            return [new if sure else mp.zero for new, sure in zip(now, steady)]
        before, earlier = now, precision
    raise ComputeError(f"the result did not settle within the limit of {_MOST_DIGITS:,} working digits")
