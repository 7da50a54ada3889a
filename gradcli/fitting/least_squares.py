"""`lsq`: SciPy's trust-region method on the exact Jacobian."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from scipy.optimize import least_squares

from gradcli.fitting.converging import Converging
from gradcli.fitting.landscape import SumOfSquares
from gradcli.fitting.solvers import StopSolver

_FIRST_STEPS = 50
_WIDE_RANGE = 1e4


class LeastSquares(Converging):
    default_steps = 10_000
    fits_residuals = True
    landscape = SumOfSquares
    strategies = 2
    land: SumOfSquares

    def descend(self, attempt: int) -> bool:
        """The first attempt measures the variables as given, or by their starts if those differ hugely. Later ones
        measure them by the Jacobian."""
        land, region, start = self.land, self.land.region, self.here
        free = region.lower < region.upper
        origin, scales = start.x * (bool(attempt) | ~free), np.ones_like(start.x)
        if start.x.all() and np.abs(start.x).max() > _WIDE_RANGE * np.abs(start.x).min():
            scales = np.abs(start.x)
        if attempt:
            columns = np.abs(land.jacobian(start.x)).max(axis=0)
            scales = start.value**0.5 / np.where(columns > 0, columns, 1)
        if not (free.any() and np.isfinite(scales).all() and scales.all()):
            return True
        most_steps = min(_FIRST_STEPS << min(attempt, 20), self.steps_left)
        tolerance = 4 * land.eps if attempt else land.eps**0.5  # Newton's steps find the last digits sooner.
        accepted: list[float] = []

        def point(shift: np.ndarray) -> np.ndarray:
            x = origin.copy()
            x[free] += shift
            return region.clipped(x)

        def jacobian(shift: np.ndarray) -> np.ndarray:  # It is called at each point that is accepted.
            sample = land.sample(point(shift))
            if accepted:
                self.stepped_from(accepted[-1])
            accepted.append(sample.value)
            if sample.value <= self.here.value:
                self.move_to(sample)
            if len(accepted) > most_steps or not sample.is_finite or not sample.gradient.any():
                raise StopSolver
            return land.jacobian(sample.x)[:, free]

        with suppress(StopSolver):
            least_squares(
                lambda shift: land.residuals(point(shift)),
                (start.x - origin)[free],
                jacobian,
                ((region.lower - origin)[free], (region.upper - origin)[free]),
                ftol=tolerance,
                xtol=tolerance,
                gtol=None,
                x_scale=scales[free],
                max_nfev=10 * most_steps + 100,
            )
        return len(accepted) <= most_steps
