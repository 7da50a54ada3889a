"""Judging the point at which a solver stopped. A solver's own verdict only says that its progress ended."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from gradcli.commands.job import Job

Slope = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and the gradient at a vector
_MOST_SAMPLES = 40


def precision(job: Job) -> float:
    """The rounding error of the narrowest float that is computed or varied."""
    return max(float(np.finfo(node.dtype).eps) for node in (*job.outputs, *job.variables) if node.is_inexact)


def is_flat(x: np.ndarray, value: float, gradient: np.ndarray, first_value: float, eps: float) -> bool:
    """Whether the relative gradient is negligible."""
    size = max(abs(value), min(1.0, abs(first_value)))
    return bool(np.all(np.abs(gradient) * np.maximum(np.abs(x), 1) <= eps ** (1 / 3) * size))


def is_enclosed(slope: Slope, x: np.ndarray, gradient: np.ndarray, eps: float) -> bool:
    """Whether the gradients just around `x` average to zero, as they do beside a steep minimum and at a kink."""
    reach = 4 * eps**0.5 * np.where(np.abs(x) > eps**0.5, np.abs(x), 1.0)
    samples = [gradient * reach]
    shortest = samples[0]
    for _ in range(_MOST_SAMPLES):
        samples.append(slope(x - reach * shortest / np.abs(shortest).max())[1] * reach)
        if not np.isfinite(samples[-1]).all():
            return False
        hull = np.stack(samples, axis=1)
        hull /= np.abs(hull).max()
        weights = nnls(np.vstack([hull, np.ones(len(samples))]), np.append(np.zeros(x.size), 1), maxiter=10_000)[0]
        shortest = hull @ weights / weights.sum()
        if np.abs(shortest).max() <= eps ** (1 / 3):
            return True
    return False


def way_down(slope: Slope, x: np.ndarray, value: float, gradient: np.ndarray, eps: float) -> np.ndarray | None:
    """A lower point that a solver would miss: beside a summit or a ridge, or along a slope too gentle for its steps."""
    if gradient.any():
        promised, direction = eps**0.5 * abs(value), gradient / np.abs(gradient).max()
        further = x - direction * (promised / (gradient @ direction))
        if promised / 2 < value - slope(further)[0] < 2 * promised:
            return further
    level = gradient == 0
    if not level.any():
        return None
    nudge = level * eps**0.25 * np.maximum(np.abs(x), 1) * (1 + np.sin(np.arange(x.size) ** 2.0) / 2)
    return next((y for y in (x + nudge, x - nudge) if slope(y)[0] < value - 16 * eps * abs(value)), None)


def out_of_steps(method: str, steps: int) -> str:
    return f"{method} did not converge in {steps:,} step{'s' * (steps != 1)}; the best point so far is given"


def stalled(method: str) -> str:
    return (
        f"{method} did not converge: it stopped where the gradient is not zero, so the program may have no minimum, "
        "or one at a kink or at the edge of its domain; the best point found is given"
    )


def bad_start(method: str) -> str:
    return f"{method} cannot start: the value or a derivative is not finite at the starting point"
