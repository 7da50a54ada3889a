"""Newton's steps within bounds and constraints. They finish what a solver began, in any units and to the last digit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gradcli.fitting.landscape import Landscape, Sample
from gradcli.fitting.quadratic import Quadratic
from gradcli.fitting.region import Face

_LONGEST = 10.0  # A step changes no variable by more than this many times its size.
_DAMPINGS = (1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4)
_MOST_DOUBLINGS = 6
_REFITTING_STEPS = 8
_APART = 1024  # A slope that grows as fast as the distance to a bound shrinks by this factor has no finite integral.


def newton_steps(land: Landscape, at: Sample, fixed: int | None = None) -> Iterator[tuple[Sample, bool]]:
    """Better and better points, each with whether it is lower by more than noise. One variable may be `fixed`.

    Near the minimum the value is too flat to judge a step, so steps are then taken for as long as they shrink.
    """
    noise, measured_at, last_predicted = 0.0, np.inf, np.inf
    while True:
        if not abs(at.value) / 2 <= measured_at <= 2 * abs(at.value):
            noise, measured_at = land.noise_at(at), abs(at.value)
        if fixed is None and (settled := _on_near_bounds(land, at, noise)):
            at = settled
            yield at, False
        face = land.region.face(at.x, at.gradient)
        if fixed is not None:
            face.held[fixed], face.gradient[fixed] = True, 0
        local = Quadratic(land, at, noise, face, exact=bool(face.multipliers.any()))
        if local.predicted > noise and (x := _lower(local)) is not None:
            if not _is_usable(land, there := land.sample(x)):
                return
            at, last_predicted = there, np.inf
            yield at, True
            continue
        step = local.step()
        # A variable that settles far below its start has digits of its own to gain.
        gains = (land.eps**0.75 * np.abs(at.x) < np.abs(step)) & (np.abs(step) < 1e-2 * np.abs(at.x))
        shortest = 0 if gains.any() else land.eps / 4
        if not 0 < local.predicted < 0.8 * last_predicted or not shortest < local.length(step) < 1e-2:
            return
        if (x := land.place(at.x + step, face)) is None or np.array_equal(x, at.x):
            return
        there = land.sample(x)
        if not (there.value <= at.value + noise and _is_usable(land, there)):
            return
        left = local.directions @ land.region.face(x, there.gradient).gradient
        if not np.sum(left[local.is_resolved] ** 2 / np.abs(local.curvatures[local.is_resolved])) < 2 * local.predicted:
            return
        at, last_predicted = there, local.predicted
        yield at, False


def refitted(land: Landscape, aimed: np.ndarray, fixed: int) -> Sample | None:
    """The floor of a valley, found from a point near it with one variable fixed."""
    if (x := land.place(aimed)) is None or not (there := land.sample(x)).is_finite:
        return None
    return [there, *(better for better, _ in islice(newton_steps(land, there, fixed), _REFITTING_STEPS))][-1]


def _is_usable(land: Landscape, sample: Sample) -> bool:
    """An infinite slope does no harm where it presses against a bound."""
    return bool(np.isfinite(sample.value) and np.isfinite(land.region.face(sample.x, sample.gradient).gradient).all())


def _on_near_bounds(land: Landscape, at: Sample, noise: float) -> Sample | None:
    """Solvers stop a hair inside a bound. This puts such variables on it, if that is no worse."""
    region = land.region
    if not region.is_bounded:
        return None
    x, face = region.snapped(at.x), region.face(at.x, at.gradient)
    # Without constraints, the gradient tells which variables press outward.
    x = x if region.is_constrained else np.where((x - at.x) * at.gradient <= 0, x, at.x)

    def settled(x: np.ndarray, held: np.ndarray) -> Sample | None:
        if np.array_equal(x, at.x) or (placed := land.place(x, face._replace(held=held))) is None:
            return None
        there = land.sample(placed)
        return there if there.value <= at.value + noise and _is_usable(land, there) else None

    if np.array_equal(x, at.x):
        return None
    if there := settled(x, region.on_bounds(x)):
        return there
    if not (found := _beside_bounds(land, at.x, x, face)):
        return None
    edges, beside = found
    if there := settled(edges, region.on_bounds(edges)):
        return there
    if (there := settled(beside, region.on_bounds(edges))) or np.array_equal(beside, at.x):
        region.narrow(edges, beside)
    return there


def _beside_bounds(land: Landscape, x: np.ndarray, snapped: np.ndarray, face: Face) -> tuple[np.ndarray, ...] | None:
    """The point with only those variables snapped that belong on a bound, and the nearest to that in the domain.

    They belong there if the value falls all the way, and to a finite limit. So does that of 0*log(p), which is NaN
    at 0. That of a tiny rate rises again, and that of log(p) has no limit.
    """
    region = land.region
    for margin in (land.eps**4, land.eps, land.eps**0.75):
        inward = region.clipped(region.inside(snapped, margin)) - snapped
        inward = np.where(np.abs(inward) < np.abs(x - snapped), inward, x - snapped)
        near, far = (land.sample(region.clipped(snapped + times * inward)) for times in (1, _APART))
        if near.is_finite and far.is_finite:
            presses = (near.gradient - face.multipliers[face.active] @ face.normals) * inward > 0
            belongs = presses & (np.abs(near.gradient) <= _APART / 4 * np.abs(far.gradient))
            return np.where(belongs, snapped, x), np.where(belongs, near.x, x)
    return None


def _lower(local: Quadratic) -> np.ndarray | None:
    """A point that is lower by more than noise: by the whole step, a multiple of it, or a damped one."""
    land, at = local.land, local.at

    def tried(step: np.ndarray) -> tuple[float, np.ndarray | None]:
        x = land.place(at.x + step / max(1, local.length(step) / _LONGEST), local.face)
        return (np.inf if x is None else land.value(x)), x

    step = local.step()
    value, x = tried(step)
    if value < at.value - local.noise:
        # At a degenerate minimum, or far from any, the value falls by more than predicted, and steps are too short.
        for doubling in range(1, _MOST_DOUBLINGS * (at.value - value > 1.1 * local.predicted)):
            if not (further := tried(step * 2**doubling))[0] < value:
                break
            value, x = further
        return x
    least = np.abs(local.curvatures[local.is_resolved]).min()
    shorter = [step / 2, step / 8, *(local.step(damping) for damping in _DAMPINGS if damping > least)]
    return next((x for value, x in map(tried, shorter) if value < at.value - local.noise), None)
