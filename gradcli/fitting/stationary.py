"""Whether the gradient vanishes at a point, or, at a kink, the gradients around it cancel."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from gradcli.fitting.landscape import TINY, Landscape, Sample, SumOfSquares
from gradcli.fitting.region import finite

_MOST_SAMPLES = 40


class Slopes:
    """The gradients at and around a point, less what bounds and constraints balance.

    The search began at `first_value`. A variable is sized as the larger of itself and 1, which errs toward calling a
    point stationary: probes then catch the false stops.
    """

    def __init__(self, land: Landscape, at: Sample, first_value: float) -> None:
        self.land, self.at, self.eps = land, at, land.eps
        self.gradient = land.region.face(at.x, at.gradient).gradient
        self.sizes = np.maximum(np.abs(at.x), 1)
        self.negligible = self.eps ** (1 / 3) * max(abs(at.value), min(1.0, abs(first_value))) / self.sizes

    def vanish(self) -> bool:
        x, value, _ = self.at
        if not isinstance(self.land, SumOfSquares):
            return bool(np.all(np.abs(self.gradient) <= self.negligible))
        if not np.isfinite(self.gradient).all():
            return value == 0
        # No parameter may explain any more of the residuals than rounding does.
        lengths = np.linalg.norm(finite(self.land.jacobian(x)), axis=0)
        negligible = max(self.eps ** (1 / 3) * value**0.5, 100 * self.eps * np.abs(lengths * x).max(initial=0))
        return bool(np.all(np.abs(self.gradient) <= 2 * lengths * negligible))

    def cancel(self, sizes: np.ndarray | None = None) -> bool:
        """Whether the gradients just around the point average to zero, as they do at a steep minimum or a kink.

        Constraints may have kinks too, so their normals around the point may all help to balance that average.
        """
        land, region, x = self.land, self.land.region, self.at.x
        touched = region.touched(x, region.normals(x))
        reach = 4 * self.eps**0.5 * (self.sizes if sizes is None else sizes)
        near, gradients, forces = x, [], np.empty((0, x.size))
        for _ in range(_MOST_SAMPLES + 4 * x.size * (x.size <= 100)):
            _, value, gradient = land.sample(near)
            if region.is_constrained:
                forces = np.unique(np.vstack([forces, region.forces(x, finite(region.normals(near)), touched)]), axis=0)
            gradients.append(gradient if region.is_constrained else region.face(x, gradient).gradient)
            if not (np.isfinite(value) and np.isfinite(gradients[-1]).all()):
                # The domain ends that near, as it does for a tiny rate, so each variable gets its own size.
                return sizes is None and self.cancel(np.where(x == 0, 1, np.abs(x)))
            # Each variable is judged by its own gradients, so that a steep one cannot hide another.
            scales = np.maximum(np.abs(gradients).max(axis=0), self.negligible / self.eps ** (1 / 3)) + TINY
            pushes = -forces / scales
            hull = np.vstack([gradients / scales, pushes / (np.abs(pushes).max(axis=1, keepdims=True) + TINY)]).T
            is_gradient = np.arange(hull.shape[1]) < len(gradients)
            weights = nnls(np.vstack([hull, is_gradient]), np.append(np.zeros(x.size), 1), maxiter=10_000)[0]
            shortest = hull @ weights / (weights @ is_gradient)
            if np.abs(shortest).max() <= self.eps ** (1 / 3):
                return True
            step = shortest / scales
            near = region.clipped(x - step / np.abs(step / reach).max())
        return False
