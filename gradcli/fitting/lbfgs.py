"""`lbfgs`: SciPy's L-BFGS-B, run until rounding stops it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gradcli.errors import Code
from gradcli.fitting import stationary
from gradcli.fitting.objective import Objective, Packing, Search, loss_and_gradients

_EXPECTED_EVALUATIONS = 200
_MOST_RESTARTS = 20
_MOST_STRAIGHT_STEPS = 20


class Sample(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all() and np.isfinite(self.x).all())

    @property
    def steepness(self) -> float:
        return np.abs(self.gradient).max(initial=0)


class Lbfgs(Search):
    default_steps = 15_000
    straight_steps = 0  # how many steps in a row have left the gradient unchanged

    @property
    def runs_away(self) -> bool:
        return self.straight_steps >= _MOST_STRAIGHT_STEPS

    def run(self) -> None:
        self.objective = Objective(self, loss_and_gradients, min(self.steps, _EXPECTED_EVALUATIONS))
        self.backend, self.packing = self.objective.executable.backend, Packing(self.model.start)
        self.first = self.lowest = self._sample(self.packing.vector(self.model.start))
        self.best = self.first.value, self.model.start
        self.failure = self._converge() if self.first.is_finite else stationary.bad_start("lbfgs")
        found = self.objective(self.best[1], explain=True)[1]
        self.warnings = [warning for warning in found if self.failure or warning.code != Code.KINK]

    def _sample(self, x: np.ndarray) -> Sample:
        point = self.packing.point(x)
        value, *gradients = self.objective.trial(point) if self.best else self.objective(point)[0]
        return Sample(x.copy(), float(value), self.packing.vector(gradients))

    def _slope(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self._sample(x)[1:]

    def _converge(self) -> str | None:
        """Why it failed, if it did. A restart forgets the curvature, which may be what stalled the search."""
        eps, start = self.model.eps, self.first
        for attempt in range(_MOST_RESTARTS):
            if len(self.history) < self.steps and start.steepness:
                # Badly scaled variables stall it too, so every other restart measures each by its own size.
                self._descend(start, np.where(start.x != 0, np.abs(start.x), 1) if attempt % 2 else 1.0)
            end = stationary.EndPoint(self._slope, self.lowest.x, self.first.value, eps)
            if len(self.history) >= self.steps:
                settled = end.is_flat() and self.lowest.steepness <= eps**0.5 * self.first.steepness
                return None if settled else stationary.out_of_steps("lbfgs", self.steps)
            no_progress = attempt % 2 and not end.value < start.value - eps**0.75 * abs(start.value)
            if end.is_flat() or ((no_progress or attempt == _MOST_RESTARTS - 1) and end.is_enclosed()):
                if (lower := end.way_down()) is None:
                    return None
                self.stepped_from(end.value)
                self._keep_if_lowest(self._sample(lower))
            elif no_progress or self.runs_away:
                break
            start = self.lowest
        return stationary.stalled("lbfgs")

    def _keep_if_lowest(self, sample: Sample) -> None:
        if sample.is_finite and (sample.value, sample.steepness) < (self.lowest.value, self.lowest.steepness):
            self.lowest, self.best = sample, (sample.value, self.packing.point(sample.x))

    def _descend(self, start: Sample, scales: np.ndarray | float) -> None:
        current = latest = start

        def evaluate(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            sample = self._sample(scaled * scales)
            if not sample.is_finite:  # a line search gives up at a NaN, but backs away from a rise
                return current.value + abs(current.gradient @ (sample.x - current.x)), -current.gradient * scales
            self._keep_if_lowest(latest := sample)
            return sample.value, sample.gradient * scales

        def stepped(intermediate_result: OptimizeResult) -> None:
            nonlocal current
            self.stepped_from(current.value)
            moved = latest.x != current.x
            straight = np.array_equal(latest.gradient[moved], current.gradient[moved])
            self.straight_steps, current = (self.straight_steps + 1) * straight, latest
            if self.runs_away:
                raise StopIteration

        steps = self.steps - len(self.history)
        options = {"ftol": 0, "gtol": 0, "maxiter": steps, "maxfun": 1 << 30, "maxls": 50}
        minimize(evaluate, start.x / scales, jac=True, method="L-BFGS-B", callback=stepped, options=options)
