"""How far each entry of a user's array may lie from the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradcli.expect.structure import Flaw, flaw_of

SIGMAS = 5  # An entry may be off by this many times the root mean square of its roundings in the runs.
_BEYOND_WORST = 1.25  # It may also be off by this times its worst run, which a comparison that flips can far exceed.
_KEPT_ELEMENTS = 1 << 25
_FEWEST_KEPT, _MOST_KEPT = 4, 32


class Scatter:
    """How runs with rounding lie around the reference. The first few deviations are kept whole."""

    def __init__(self, reference: np.ndarray) -> None:
        self.reference, self.runs = reference, 0
        self.norm, self.worst = np.zeros(reference.shape), np.zeros(reference.shape)
        self.kept: list[np.ndarray] = []

    def add(self, run: np.ndarray) -> None:
        deviation = np.nan_to_num(run - self.reference, nan=0, posinf=0, neginf=0)
        self.runs += 1
        self.norm, self.worst = np.hypot(self.norm, abs(deviation)), np.maximum(self.worst, abs(deviation))
        if len(self.kept) < min(max(_KEPT_ELEMENTS // max(run.size, 1), _FEWEST_KEPT), _MOST_KEPT):
            self.kept.append(deviation)

    @property
    def sigma(self) -> np.ndarray:
        return self.norm / max(self.runs, 1) ** 0.5

    @property
    def reach(self) -> np.ndarray:
        return np.maximum(SIGMAS * self.sigma, _BEYOND_WORST * self.worst)


class Tolerance(NamedTuple):
    """An entry is close within `rtol` of its size, plus `floor`, plus `reach`.

    The first two allow for errors that may all lean one way. `reach` allows for rounding, which does not: given the
    `sigma` and some `deviations` that it comes from, an array fits only if its errors also show no structure.
    Equal infinities are close, and so is an infinity to what lies beyond `largest`. NaN is close to nothing.
    """

    reference: np.ndarray
    rtol: float
    floor: np.ndarray | float
    reach: np.ndarray | float = 0.0
    largest: float = np.inf
    sigma: np.ndarray | None = None
    deviations: Sequence[np.ndarray] = ()

    @property
    def atol(self) -> np.ndarray:
        return np.broadcast_to(self.floor + self.reach, self.reference.shape)

    @property
    def limit(self) -> np.ndarray:
        return self.atol + self.rtol * abs(self.reference)

    @property
    def unit(self) -> np.ndarray:
        """An error of this size is about the most that is typical of a sound kernel."""
        return np.maximum(self.limit / SIGMAS, np.finfo(float).tiny)

    def close(self, other: np.ndarray) -> np.ndarray:
        reference, limit = self.reference, self.limit
        close = (other == reference) | ((abs(other - reference) <= limit) & np.isfinite(reference))
        if self.largest < np.inf and (infinite := np.isinf(other)).any():
            close |= infinite & (abs(reference) + limit > self.largest) & (np.sign(other) == np.sign(reference))
        return np.asarray(close)

    def flaw(self, other: np.ndarray) -> Flaw | None:
        """The structure in the errors of an array whose entries are all close."""
        if self.sigma is None or not self.deviations:
            return None
        return flaw_of(other, self.reference, self.rtol, self.floor, self.sigma, self.deviations)

    def fits(self, other: np.ndarray) -> bool:
        return other.shape == self.reference.shape and bool(self.close(other).all()) and not self.flaw(other)

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> Tolerance:
        """That of the reference, rearranged or summed."""
        return Tolerance(move(self.reference), 0.0, move(self.limit))
