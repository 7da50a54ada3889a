"""Runs of a cone in one arithmetic, each compared with the undisturbed run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from gradcli.errors import Error
from gradcli.graph.node import Node
from gradcli.screen.cone import Cone, Point
from gradcli.screen.noise import GAIN, Floats, Noise, pattern

DOUBT_GAIN = 16.0  # The doubt about a value is what errors of up to this many eps in each operation would do.
BEYOND_DOUBT = 1 / 30  # A doubt of at most this share leaves a number settled.
_LARGEST = 1e300
_QUICK = 0.04  # seconds, below which one more run does not matter


def sizes_of(array: Any) -> np.ndarray:
    return np.array(abs(array), float)


class Trial:
    """`values` are the cone's entries at a point, by default the job's. `seconds` adds up the estimated cost."""

    def __init__(self, cone: Cone, arithmetic: Floats, point: Point | None = None) -> None:
        self.cone, self.arithmetic, self.point = cone, arithmetic, point or cone.point
        self.seconds = self.each = cone.graph.seconds(arithmetic)
        self.is_free: Any = False
        (self.values,) = cone.graph(arithmetic, self.point)

    def change(self, point: Point, noise: Noise | None = None) -> np.ndarray:
        """How far another run is from `values`. It is infinite if that run fails, as at a singular matrix."""
        self.seconds += self.each
        try:
            return np.minimum(sizes_of(self.cone.graph(self.arithmetic, point, noise)[0] - self.values), _LARGEST)
        except Error:
            return np.full(len(self.values), np.inf)

    def by_noise(self, gain: float, draw: int = 1) -> np.ndarray:
        return np.nan_to_num(self.change(self.point, Noise(draw, gain)), nan=np.inf, posinf=np.inf)

    def doubts(self) -> np.ndarray:
        """Loud noise is never rounded away. Noise of the true size, in both directions, shows a jump as it is."""
        loud = self.by_noise(GAIN, draw=2)
        gains = [DOUBT_GAIN, -DOUBT_GAIN][: 1 + (self.cone.shadow.has_kinks or self.each < _QUICK)]
        quiet = np.max([self.by_noise(gain) for gain in gains], 0)
        # An effect that does not grow with the noise is a free choice, as of an eigenvector. It may be small by chance.
        self.is_free = (loud < 2 * quiet) & (quiet > 1e-4 * sizes_of(self.values))
        return np.maximum(np.where(np.isinf(loud), 0, loud) * (DOUBT_GAIN / GAIN), quiet)

    def by_random_move(self, draw: int, gain: float = 1.0) -> np.ndarray:
        return self._by_move(self.cone.random_directions(draw), gain, keeps_whole=draw == 1)

    def _by_move(self, directions: Mapping[Node, Any], gain: float, keeps_whole: bool) -> np.ndarray:
        return self.change(self.cone.moved({x: gain * d for x, d in directions.items()}, keeps_whole)) / abs(gain)

    def by_steepest_move(self) -> float:
        """The most that a move of the inputs changes the only entry. The parts of a random move mostly cancel."""
        cone, directions = self.cone, self.cone.random_directions(draw=3)
        with suppress(Error):  # The next derivative may not exist.
            gradient = cone.gradient()
            self.seconds += gradient.seconds(self.arithmetic)
            for x, slope in zip(cone.sizes, gradient(self.arithmetic, self.point)):
                slope, at = np.array(slope, complex), self.point[x]
                steepest = np.sign(slope.real) * np.sign(at.real) + 1j * (np.sign(slope.imag) * np.sign(at.imag))
                steepest = steepest if x.is_complex else steepest.real
                directions[x] = np.where(np.isnan(steepest) | (steepest == 0), directions[x], steepest)
        largest = 0.0
        for sign in (1, -1) if directions else ():
            (change,) = self._by_move(directions, sign, keeps_whole=False)
            largest = np.fmax(largest, self._by_move(directions, sign, True)[0] if np.isnan(change) else change)
        return largest


def is_zero_everywhere(cone: Cone, arithmetic: Floats) -> np.ndarray | None:
    """Which entries are nothing but noise for ordinary inputs too, as the gradient of `sum(softmax(x))` is.

    None if the program has no such inputs to try.
    """
    inputs = [x for x in cone.inputs if x in cone.sizes]
    if not inputs:
        return None
    for spread in (1.0, 0.0):
        point = cone.point | {x: _ordinary(cone.point[x], key, spread) for key, x in enumerate(inputs)}
        with suppress(Error):
            trial = Trial(cone, arithmetic, point)
            if np.isfinite(sizes := sizes_of(trial.values)).all():
                return ~(trial.by_noise(GAIN) < sizes)
    return None


def _ordinary(array: Any, key: int, spread: float) -> Any:
    """An array of the same signs, with sizes near 1 that differ. With no `spread`, just a multiple of it."""
    sizes = np.where(np.isfinite(array), abs(array), 0)
    if not spread:
        return array * (0.7 / (sizes.max(initial=0) or 1))
    return np.where(
        sizes > 0, array / np.where(sizes > 0, sizes, 1) * (0.6 + 0.3 * pattern(array.shape, key, 0)), array
    )
