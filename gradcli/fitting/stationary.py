"""Whether the gradient vanishes at a point, or, at a kink, the gradients around it cancel."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from gradcli.fitting.landscape import TINY, Landscape, Sample, SumOfSquares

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
        lengths = np.linalg.norm(np.nan_to_num(self.land.jacobian(x), posinf=0, neginf=0), axis=0)
        negligible = max(self.eps ** (1 / 3) * value**0.5, 100 * self.eps * np.abs(lengths * x).max(initial=0))
        return bool(np.all(np.abs(self.gradient) <= 2 * lengths * negligible))

    def cancel(self) -> bool:
        """Whether the gradients just around the point average to zero, as they do at a steep minimum or a kink."""
        x, samples, reach = self.at.x, [self.gradient], 4 * self.eps**0.5 * self.sizes
        target = np.append(np.zeros(x.size), 1)
        while len(samples) <= _MOST_SAMPLES + 4 * x.size * (x.size <= 100) and np.isfinite(samples[-1]).all():
            hull = np.stack(samples, axis=1)
            # Each variable is judged by its own gradients, so that a steep one cannot hide another.
            scales = np.maximum(np.abs(hull).max(axis=1), self.negligible / self.eps ** (1 / 3)) + TINY
            hull /= scales[:, None]
            weights = nnls(np.vstack([hull, np.ones(len(samples))]), target, maxiter=10_000)[0]
            shortest = hull @ weights / weights.sum()
            if np.abs(shortest).max() <= self.eps ** (1 / 3):
                return True
            step = shortest / scales
            if (near := self.land.place(x - step / np.abs(step / reach).max())) is None:
                break
            samples.append(self.land.region.face(near, self.land.sample(near).gradient).gradient)
        return False
