"""Following a straight line from an end point, further and further, to see whether the value rises along it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradcli.fitting.newton_steps import refitted
from gradcli.fitting.quadratic import Quadratic

VISIBLE = 1e3  # A change of this many times the noise can be measured to a few digits.
_FAR = 1e3  # A line that is level for this many times the variables' sizes is taken to stay level.
_ENDLESS = 1e60  # One that still falls after this many is taken to fall for ever.
_BISECTIONS = 48


class Trend(Enum):
    RISES = auto()  # or meets a bound, a constraint or the end of the domain
    LEVEL = auto()
    DIPS = auto()  # to a lower point, after which it rises or is level
    FALLS = auto()  # without end


class Lower(NamedTuple):
    value: float
    x: np.ndarray


class Ray:
    """The points x + t*direction for t > 0, each moved to the nearest that is allowed. At t = 1, some variable has
    changed by its own size. `first` is the first t to try, in multiples of the direction as it was given."""

    def __init__(self, local: Quadratic, direction: np.ndarray, first: float = np.inf) -> None:
        self.local, self.land, self.at = local, local.land, local.at
        length = local.length(direction)
        self.direction = direction / length
        shortest = 4 * self.land.eps * np.abs(self.at.x / self.direction)[direction != 0].min()  # that moves anything
        sloping = VISIBLE * local.noise / np.abs(local.gradient @ self.direction)
        self.first = min(max(min(first * length, sloping), shortest, 1e-100), 1 / 256)
        self.lower: Lower | None = None
        self.last_level, self.first_risen = 0.0, np.inf
        self.is_blocked = self.is_bottomless = False
        self.trend = self._climb()

    def _point(self, t: float) -> np.ndarray | None:
        return self.land.place(self.at.x + t * self.direction, self.local.face)

    def _rise(self, t: float) -> float:
        """How much higher it is at t. The lowest point that rounding cannot explain is kept."""
        if (x := self._point(t)) is None:
            return np.nan
        value, to_beat = self.land.value(x), self.lower.value if self.lower else self.at.value
        # A fall of a few times the noise changes no answer, and following such falls would seek out rounding errors.
        to_beat -= 0 if self.lower else self.local.noise * self.land.eps**-0.125
        if value < to_beat and value < to_beat - self._noise(t, x, value):
            self.lower = Lower(value, x)
        return value - self.at.value

    def _noise(self, t: float, x: np.ndarray, value: float) -> float:
        if not np.isfinite(value):
            return np.inf
        return self.local.noise if t < 0.1 and not self.lower else self.land.noise(x, value)

    @cached_property
    def _far(self) -> float:
        """Small variables are followed at least as far as if their size were 1."""
        return _FAR / min(1.0, float(np.abs(self.direction).max()))

    def _distances(self) -> Iterator[float]:
        """Growing fourfold, but closing in on the place where the leading variable passes zero, as rates must."""
        lead = np.argmax(np.abs(self.direction / self.local.sizes))
        zero, t = -self.at.x[lead] / self.direction[lead], self.first
        while t < self._far:
            yield t
            if t < zero <= 4 * t:
                yield from (near for near in zero * (1 - 0.5 ** np.r_[1:8, 8:52:4]) if near > t)
            t *= 4
        yield t

    def _climb(self) -> Trend:
        before, t = self.at.x, 0.0
        for t in self._distances():
            if not np.isfinite(self.at.x + t * self.direction).all():
                return Trend.FALLS if self.lower else Trend.LEVEL
            if (x := self._point(t)) is None or (t > 0.1 and self._is_stuck(before, x, t)):
                self.is_blocked = True
                break
            lowest = self.lower.value if self.lower else self.at.value
            value, before = self.at.value + self._rise(t), x
            if value == -np.inf and (self.lower or t <= 1):
                self.is_bottomless = True
                return Trend.FALLS
            if not np.isfinite(value):
                self.first_risen = t if t < 4 else np.inf  # Further out, it is more likely that something overflowed.
                break
            if value > lowest + 4 * self.local.noise and value > lowest + 4 * self._noise(t, x, value):
                self.first_risen = t
                break
            self.last_level = t
        if self.first_risen < np.inf and self.last_level > 1 / 64 and not self.lower:
            self._crossing(0.0)  # The way down from a plateau may be narrow, and is at its edge.
        if self.first_risen < np.inf or self.is_blocked:
            return Trend.DIPS if self.lower else Trend.RISES
        return self._beyond(t)

    def _is_stuck(self, before: np.ndarray, x: np.ndarray, t: float) -> bool:
        """Whether limits have kept the point from following the line any further."""
        limited = self.land.region.is_bounded or self.land.region.is_constrained
        return limited and t > 4 * self.last_level * 0.99 and self.local.length(x - before) < t / 1e3

    def _beyond(self, t: float) -> Trend:
        """The line has not risen. A slope too gentle to have shown may yet lead down, and a fall may yet end."""
        slope = self.local.gradient @ self.direction
        if not self.lower and slope < 0 and t < (promising := VISIBLE * self.local.noise / -slope):
            self._rise(t := promising)
        if not self.lower:
            return Trend.LEVEL
        while t < _ENDLESS:
            lowest, t = self.lower, t * 16
            rise = self._rise(t)
            if self.lower is lowest:
                self.is_bottomless = rise == -np.inf
                return Trend.FALLS if self.is_bottomless else Trend.DIPS
        self.is_bottomless = self.lower.value < -2 * abs(self.at.value)
        return Trend.FALLS

    def _crossing(self, height: float) -> float:
        """Where the line first stands higher than noise and `height`, if it does."""
        low, high, height = self.last_level, self.first_risen, max(height, self.local.noise)
        further = iter([t for t in self._distances() if t > high])
        while self._rise(high) <= height:
            low, high = high, next(further, np.nan)
            if np.isnan(high):
                return high
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if self._rise(middle) <= height else (low, middle)
            if self.lower:
                break
        return high

    @property
    def is_open(self) -> bool:
        """Whether it is level for several times the variables' sizes. Further out, a slight misaim may show."""
        return self.trend is Trend.LEVEL or (self.last_level >= 4 and not self.is_blocked and not self.lower)

    def rises_like_a_tail(self) -> bool:
        """Whether the rise is that of exp(t), which never was quite level, and not one that begins at some edge.

        From an edge it grows as a power of the distance, or jumps, and so is well on its way when half way there.
        """
        if self.first_risen == np.inf or self.lower:
            return False
        least = max(self._rise(self._crossing(0.0)), self.local.noise)
        for height in (10 * least, 1e4 * least):
            near, far = self._crossing(height), self._crossing(1e3 * height)
            if near < far and self._rise((near + far) / 2) < 0.07 * self._rise(far):
                return not self._has_strayed(near, far, least)
        return False

    def _has_strayed(self, near: float, far: float, least: float) -> bool:
        """Whether the rise comes from missing the floor of a valley that narrows, as that of x/y does toward 0."""
        land, lead = self.land, int(np.argmax(np.abs(self.direction * self.local.scales)))
        ends = [self.at.x + t * self.direction for t in (near, far)]
        if land.start.size == 1:
            return False
        if all(abs(x[lead]) < abs(land.start[lead]) / 100 for x in ends):
            return True
        there = land.sample(land.region.clipped(ends[1]))
        if Quadratic(land, there, 0.0, exact=True).predicted < 0.9 * (there.value - self.at.value):
            return False  # On a tail, Newton's step predicts half at most.
        floor = refitted(land, there.x, lead)
        return floor is None or floor.value <= self.at.value + least
