"""Judging the point at which a search stopped. A solver's own verdict only says that its progress ended.

Second order settles the directions in which the value curves up firmly. The others are probed: along straight lines,
and along a bending valley by fixing one variable further on and fitting the rest again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gradcli.fitting.landscape import Landscape, Sample, SumOfSquares, scattered
from gradcli.fitting.newton_steps import refitted
from gradcli.fitting.probes import VISIBLE, Lower, Ray, Trend
from gradcli.fitting.quadratic import DENSE_SIZE, Quadratic

_FIRM = 1e-3  # A direction is firm if the value rises visibly before any variable has changed by this fraction.
_MOST_AXES, _MOST_DIRECTIONS, _MIXTURES = 12, 6, 3
RUNAWAY = 30  # A variable that has grown this many times over may be on its way to infinity.
_NARROW = 1e-2  # A valley curves this much less along its floor than along the variables themselves.
_VALLEY_SIZE, _STRIDES = 100, 8


class Kind(Enum):
    MINIMUM = auto()  # No probe found anything lower, nor any sign that it exists.
    LOWER = auto()  # A lower point was found, to go on from.
    VALLEY = auto()  # likewise, along a bending valley
    ENDLESS = auto()  # The value falls, or fades to a limit, for as far as some variables go.
    UNBOUNDED = auto()  # likewise, toward minus infinity
    EDGE = auto()  # The value is falling where the program's domain ends.
    BLURRED = auto()  # Rounding hides the value, which fell as some variables neared their bounds.
    PLATEAU = auto()  # Underflow hides the effect of some variables.


class Verdict(NamedTuple):
    kind: Kind
    move: np.ndarray  # to the lower point, or the way in which the variables drift
    lower: Lower | None = None


def judge(local: Quadratic, trail: Sequence[np.ndarray], slight_fall: float) -> Verdict:
    """`trail` holds some earlier points of the search, whose way here may lead on.

    A point that is very near, and lower by no more than `slight_fall`, is the same answer for any purpose.
    """
    land, at = local.land, local.at
    visible = VISIBLE * local.noise
    with_curvature = np.where(local.is_resolved & (local.curvatures > 0), local.curvatures, 0)
    reaches = (2 * visible / with_curvature) ** 0.5
    weak = ~(reaches * np.abs(local.directions / local.sizes).max(axis=1, initial=0) <= _FIRM)
    endless, level = None, np.zeros(at.x.size, bool)
    for direction, first in _lines(local, trail, weak, reaches):
        if not 0 < (length := local.length(direction)) < np.inf:
            continue
        if len(local.face.normals):  # Only the part along the active constraints can be followed.
            direction = local.within(direction, np.ones_like(weak)) + direction * local.idle
            if not local.length(direction) > 1e-6 * length:
                continue
        direction = -direction if direction @ local.gradient > 0 else direction
        rays = []
        for side in (1, -1):
            rays.append(ray := Ray(local, side * direction, first))
            if ray.trend is Trend.FALLS:
                return Verdict(Kind.UNBOUNDED if ray.is_bottomless else Kind.ENDLESS, ray.direction)
            if ray.lower:
                move = ray.lower.x - at.x
                if local.length(move) > land.eps**0.4 or at.value - ray.lower.value > max(slight_fall, visible):
                    return Verdict(Kind.LOWER, move, ray.lower)
        for ahead, behind in (rays, rays[::-1]):
            if not endless and ahead.is_open and not behind.is_open and behind.rises_like_a_tail():
                endless = Verdict(Kind.ENDLESS, ahead.direction)
        if rays[0].trend is rays[1].trend is Trend.LEVEL and not direction[~local.idle].any():
            level |= direction != 0
    if endless:
        return endless
    if local.predicted > max(slight_fall, visible) and local.is_resolved.any() and _is_at_edge(local):
        return Verdict(Kind.EDGE, local.step())
    if level.any() and (hidden := _hidden_by_underflow(land, at, level)).any():
        return Verdict(Kind.PLATEAU, hidden * local.sizes)
    return _along_valley(local, trail, weak & (local.curvatures < _NARROW)) or Verdict(
        Kind.MINIMUM, np.zeros_like(at.x)
    )


def _lines(
    local: Quadratic, trail: Sequence[np.ndarray], weak: np.ndarray, reaches: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """The directions worth probing, each with the multiple of it at which the value should first change visibly."""
    land, x, visible = local.land, local.at.x, VISIBLE * local.noise
    for place in np.flatnonzero(local.is_resolved & (local.curvatures < 0))[:2]:
        yield local.directions[place], (visible / -local.curvatures[place]) ** 0.5
    if isinstance(land, SumOfSquares) and x.size <= DENSE_SIZE and local.at.value > visible and not _is_linear(local):
        exact = Quadratic(land, local.at, local.noise, local.face, exact=True)
        for place in np.flatnonzero(exact.is_resolved & (exact.curvatures < 0))[:2]:
            yield exact.directions[place], (visible / -exact.curvatures[place]) ** 0.5
    yield x * ~local.face.held, np.inf  # Classes that separate, and much else, reward all variables for growing.
    if local.predicted > local.noise:
        yield local.step(), min(1.0, visible / local.predicted)
    if not local.is_resolved.all() or local.predicted > visible:
        yield local.gradient / local.scales**2, np.inf
    axis_reaches = np.where(local.idle | local.is_straight, np.inf, (2 * visible) ** 0.5 / local.scales)
    looseness = np.where(local.face.held, 0, axis_reaches / local.sizes)
    loose = looseness > _FIRM
    # Those that have a slope come first: the others may be rows of a table that the data never look up.
    for place in np.lexsort((-looseness, local.gradient == 0, ~loose))[: min(loose.sum(), _MOST_AXES)]:
        yield np.eye(1, x.size, place)[0], axis_reaches[place]
    if loose.sum() > 1:
        yield -np.sign(local.gradient) * local.sizes * loose, np.inf
        yield x * loose, np.inf
        yield np.where(x >= land.region.upper, -1, 1) * local.sizes * loose, np.inf  # inward, from a corner
        for number in range(_MIXTURES):
            yield scattered(x.size, number) * local.sizes * loose, np.inf
    for place in np.flatnonzero(weak)[:_MOST_DIRECTIONS]:
        yield local.directions[place], reaches[place]
    moves = [x, *(x - earlier for earlier in trail)]
    if weak.sum() > 1:
        for move in (*moves, -local.gradient / local.scales**2):
            yield local.within(move, weak) + move * local.idle, np.inf
        for number in range(_MIXTURES):
            yield scattered(weak.sum(), number) @ local.directions[weak], np.inf
    if len(local.directions) < local.free.sum() or weak.any() or loose.any():
        for move in moves[1:]:
            yield move * ~local.face.held, np.inf


def _is_linear(local: Quadratic) -> bool:
    """Whether the Gauss-Newton curvature alone gives the rise, along each of a few directions and their mixtures.

    The residuals' own curvature can then make no saddle. It is dear to find, through a differential equation above all.
    """
    land, at, count = local.land, local.at, len(local.curvatures)
    if not 0 < count <= _MOST_DIRECTIONS or not local.is_resolved.all() or len(local.face.normals):
        return False
    rise = max(VISIBLE * local.noise, 1e-6 * at.value)
    for weights in [*np.eye(count), *(scattered(count, number) for number in range(min(count - 1, _MIXTURES)))]:
        move = (weights * (2 * rise / local.curvatures) ** 0.5 / np.linalg.norm(weights)) @ local.directions
        if not abs(land.value(land.region.clipped(at.x + move)) - at.value - local.gradient @ move - rise) < rise / 20:
            return False
    return True


def _is_at_edge(local: Quadratic) -> bool:
    x = local.land.place(local.at.x + local.step() / 1e3, local.face)
    return x is not None and np.isnan(local.land.value(x))


def _hidden_by_underflow(land: Landscape, at: Sample, level: np.ndarray) -> np.ndarray:
    """Which of the variables that change nothing do reach the value, through numbers that have underflowed."""
    hidden = np.zeros_like(level)
    if land.underflows(at.x):
        for place in np.flatnonzero(level)[:_MOST_AXES]:
            hidden[place] = np.isnan(land.value(np.where(np.arange(level.size) == place, np.nan, at.x)))
    return hidden


def _along_valley(local: Quadratic, trail: Sequence[np.ndarray], weak: np.ndarray) -> Verdict | None:
    land, at = local.land, local.at
    if not 1 < np.sum(~local.face.held) <= _VALLEY_SIZE or (isinstance(land, SumOfSquares) and at.value < local.noise):
        return None
    directions = [*local.directions[weak][:1], *(np.eye(1, at.x.size, i)[0] for i in np.flatnonzero(local.idle)[:2])]
    if weak.sum() > 1:
        directions += [local.step(), *(local.within(at.x - earlier, weak) for earlier in trail[-1:])]
    for direction in directions:
        if not 0 < (length := local.length(direction)) < np.inf:
            continue
        lead = int(np.argmax(np.abs(direction * local.scales)))
        for side in (1, -1):
            for fraction in (1 / 2, 1 / 16):
                there = refitted(land, at.x + side * fraction * direction / length, lead)
                if there and there.value < at.value - local.noise - land.noise(there.x, there.value):
                    lowest = _down_the_valley(land, at, there, lead)
                    return Verdict(Kind.VALLEY, lowest.x - at.x, Lower(lowest.value, lowest.x))
                if there and there.value < at.value + local.noise:
                    break
        if (outward := _has_run_out(local, direction / length)) is not None:
            return Verdict(Kind.ENDLESS, outward)
    return None


def _has_run_out(local: Quadratic, direction: np.ndarray) -> np.ndarray | None:
    """The way on, if the search has followed a valley until rounding hid its slope.

    Some variable has then grown hugely, the valley is level beyond it, and it climbs gently as that variable is halved.
    """
    land, at = local.land, local.at
    growth = np.abs(at.x) / land.sizes(land.start) * (np.abs(direction) > local.sizes / 4)
    if growth[lead := int(np.argmax(growth))] < RUNAWAY:
        return None
    outward = direction * at.x[lead] / direction[lead]
    beyond = refitted(land, at.x + outward / 2, lead)
    if not beyond or beyond.value > at.value + local.noise + land.noise(beyond.x, beyond.value):
        return None
    x, stride = at.x, -outward / 2
    for _ in range(min(int(np.log2(growth[lead])), 2 * _STRIDES)):
        if not (there := refitted(land, x + stride, lead)):
            break
        if (rise := there.value - at.value) > 2 * local.noise:
            return outward if rise < VISIBLE * local.noise else None
        x, stride = there.x, (there.x - x) / 2
    return None


def _down_the_valley(land: Landscape, before: Sample, at: Sample, lead: int) -> Sample:
    """Go on in ever longer strides, for as long as they lead down."""
    for _ in range(_STRIDES):
        there = refitted(land, at.x + 2 * (at.x - before.x), lead)
        if not there or not there.value < at.value - land.noise(there.x, there.value):
            break
        before, at = at, there
    return at


def beyond_infinity(local: Quadratic, outward: np.ndarray) -> Lower | None:
    """A lower point where an endless valley comes back, with the signs of its variables reversed.

    `c + a*exp(-k*t)` nears a straight line as a and c grow and k shrinks, and leaves it bending the other way.
    """
    land, at = local.land, local.at
    powers = np.where(at.x != 0, outward / at.x, 0)
    powers = np.round(powers / powers[lead := int(np.argmax(np.abs(outward / local.sizes)))])
    if np.count_nonzero(powers) < 2 or at.x.size > _VALLEY_SIZE or not np.isfinite(powers).all():
        return None
    lowest = at
    for factor in (-1e-3, *[0.1] * 2 * _STRIDES):
        there = refitted(land, lowest.x * factor**powers, lead)
        if not there or not there.value < lowest.value - land.noise(there.x, there.value):
            break
        lowest = there
    return Lower(lowest.value, lowest.x) if lowest.value < at.value - local.noise else None
