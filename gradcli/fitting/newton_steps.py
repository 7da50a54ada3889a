"""Newton's steps within bounds and constraints. They finish what a solver began, in any units and to the last digit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from gradcli.fitting.landscape import Landscape, Sample
from gradcli.fitting.quadratic import Quadratic

_LONGEST = 10.0  # A step changes no variable by more than this many times its size.
_DAMPINGS = (1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4)
_MOST_DOUBLINGS = 6
_REFITTING_STEPS = 8


def newton_steps(land: Landscape, at: Sample, fixed: int | None = None) -> Iterator[tuple[Sample, bool]]:
    """Better and better points, each with whether it is lower by more than noise. One variable may be `fixed`.

    Near the minimum the value is too flat to judge a step, so steps are then taken for as long as they shrink.
    """
    noise, measured_at, promised = 0.0, np.inf, np.inf
    while True:
        if not abs(at.value) / 2 <= measured_at <= 2 * abs(at.value):
            noise, measured_at = land.noise(at.x, at.value), abs(at.value)
        if fixed is None and (settled := _on_near_bounds(land, at, noise)):
            at = settled
            yield at, False
        face = land.region.face(at.x, at.gradient)
        if fixed is not None:
            face.held[fixed], face.gradient[fixed] = True, 0
        model = Quadratic(land, at, noise, face, exact=bool(face.multipliers.any()))
        if model.promise > noise and (x := _lower(model)) is not None:
            if not _is_usable(land, there := land.sample(x)):
                return
            at, promised = there, np.inf
            yield at, True
            continue
        step = model.step()
        if not 0 < model.promise < 0.8 * promised or not land.eps / 4 < model.length(step) < 1e-2:
            return
        if (x := land.place(at.x + step, face)) is None or np.array_equal(x, at.x):
            return
        there = land.sample(x)
        if not (there.value <= at.value + noise and _is_usable(land, there)):
            return
        left = model.directions @ land.region.face(x, there.gradient).gradient
        if not np.sum(left[model.is_resolved] ** 2 / np.abs(model.curvatures[model.is_resolved])) < 2 * model.promise:
            return
        at, promised = there, model.promise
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
    if not land.region.is_bounded:
        return None
    x, face = land.region.snapped(at.x), land.region.face(at.x, at.gradient)
    # Without constraints, the gradient tells which variables press outward.
    x = x if land.region.is_constrained else np.where((x - at.x) * at.gradient <= 0, x, at.x)
    if np.array_equal(x, at.x) or (placed := land.place(x, face._replace(held=land.region.on_bounds(x)))) is None:
        return None
    there = land.sample(placed)
    return there if there.value <= at.value + noise and _is_usable(land, there) else None


def _lower(model: Quadratic) -> np.ndarray | None:
    """A point that is lower by more than noise: by the whole step, a multiple of it, or a damped one."""
    land, at = model.land, model.at

    def tried(step: np.ndarray) -> tuple[float, np.ndarray | None]:
        x = land.place(at.x + step / max(1, model.length(step) / _LONGEST), model.face)
        return (np.inf if x is None else land.value(x)), x

    step = model.step()
    value, x = tried(step)
    if value < at.value - model.noise:
        # At a degenerate minimum, or far from any, the value falls by more than was promised, and steps are too short.
        for doubling in range(1, _MOST_DOUBLINGS * (at.value - value > 1.1 * model.promise)):
            if not (further := tried(step * 2**doubling))[0] < value:
                break
            value, x = further
        return x
    least = np.abs(model.curvatures[model.is_resolved]).min()
    shorter = [step / 2, step / 8, *(model.step(damping) for damping in _DAMPINGS if damping > least)]
    return next((x for value, x in map(tried, shorter) if value < at.value - model.noise), None)
