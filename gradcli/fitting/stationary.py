"""Judging the point at which a solver stopped. A solver's own verdict only says that its progress ended."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from gradcli import dtypes

Slope = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and the gradient at a vector
_MOST_SAMPLES = 40
_MOST_TURNS = 12
_TINY = dtypes.finfo(dtypes.FLOAT).tiny


class EndPoint:
    """Where a search that began at `first_value` has stopped. A variable is sized as the larger of itself and 1."""

    def __init__(self, slope: Slope, x: np.ndarray, first_value: float, eps: float) -> None:
        self.slope, self.x, self.eps = slope, x, eps
        self.value, self.gradient = slope(x)
        self.sizes, self.typical = np.maximum(np.abs(x), 1), min(1.0, abs(first_value))
        self.negligible = eps ** (1 / 3) * max(abs(self.value), self.typical) / self.sizes  # as a gradient

    def is_flat(self) -> bool:
        return bool(np.all(np.abs(self.gradient) <= self.negligible))

    def is_enclosed(self) -> bool:
        """Whether the gradients just around the point average to zero, as they do at a steep minimum or a kink."""
        samples, reach = [self.gradient], 4 * self.eps**0.5 * self.sizes
        target = np.append(np.zeros(self.x.size), 1)
        while len(samples) <= _MOST_SAMPLES and np.isfinite(samples[-1]).all():
            hull = np.stack(samples, axis=1)
            # Each variable is judged by its own gradients, so that a steep one cannot hide another.
            scales = np.maximum(np.abs(hull).max(axis=1), self.negligible / self.eps ** (1 / 3)) + _TINY
            hull /= scales[:, None]
            weights = nnls(np.vstack([hull, np.ones(len(samples))]), target, maxiter=10_000)[0]
            shortest = hull @ weights / weights.sum()
            if np.abs(shortest).max() <= self.eps ** (1 / 3):
                return True
            step = shortest / scales
            samples.append(self.slope(self.x - step / np.abs(step / reach).max())[1])
        return False

    def way_down(self) -> np.ndarray | None:
        """A lower point that a solver would miss: along a slope too gentle for its steps, or beside a saddle."""
        x, value, gradient, eps = self.x, self.value, self.gradient, self.eps
        if gradient.any():
            promised, direction = eps**0.5 * max(abs(value), eps**2 * self.typical), gradient / np.abs(gradient).max()
            further = x - direction * (promised / (gradient @ direction))
            if promised / 2 < value - self.slope(further)[0] < 2 * promised:
                return further
        if gradient.all():
            return None
        reach = (gradient == 0) * eps**0.25 * self.sizes
        direction = (gradient == 0) * (1 + np.sin(np.arange(x.size) ** 2.0) / 2)
        for _ in range(_MOST_TURNS):
            for side in (1, -1):
                there, slope = self.slope(further := x + side * reach * direction)
                if there < value - 16 * eps * abs(value):
                    return further
            # Turning away from the rise is a power iteration toward the most negative curvature: a saddle's way out.
            rise = side * reach * slope
            if not np.isfinite(rise).all() or not rise.any():
                break
            direction = direction / np.linalg.norm(direction) - 0.9 * rise / np.linalg.norm(rise)
            direction /= np.abs(direction).max()
        return None


def out_of_steps(method: str, steps: int) -> str:
    return f"{method} did not converge in {steps:,} step{'s' * (steps != 1)}; the best point so far is given"


def stalled(method: str) -> str:
    return (
        f"{method} did not converge: it stopped where the gradient is not zero, so the program may have no minimum, "
        "or one at a kink or at the edge of its domain; the best point found is given"
    )


def bad_start(method: str) -> str:
    return f"{method} cannot start: the value or a derivative is not finite at the starting point"
