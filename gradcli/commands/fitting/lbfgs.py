"""`lbfgs`: SciPy's L-BFGS-B, run until rounding stops it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from gradcli.commands.fitting import stationary
from gradcli.commands.fitting.objective import Objective, Packing, Search, loss_and_gradients, start_of

MOST_STEPS = 15_000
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
    straight_steps = 0  # in a row, along which the gradient did not change

    @property
    def runs_away(self) -> bool:
        return self.straight_steps >= _MOST_STRAIGHT_STEPS

    def run(self) -> None:
        job = self.job
        self.limit = MOST_STEPS if job.request.steps is None else job.request.steps
        self.objective = Objective(job, loss_and_gradients, min(self.limit, _EXPECTED_EVALUATIONS))
        self.backend, self.packing = self.objective.executable.backend, Packing(start_of(job))
        self.first = self.lowest = self._sample(self.packing.vector(start_of(job)))
        self.best = self.first.value, start_of(job)
        self.failure = self._converge() if self.first.is_finite else stationary.bad_start("lbfgs")
        found = self.objective(self.best[1], explain=True)[1]
        self.warnings = [warning for warning in found if self.failure or warning.code != "kink"]

    def _sample(self, x: np.ndarray) -> Sample:
        point = self.packing.point(x)
        value, *gradients = self.objective.trial(point) if self.best else self.objective(point)[0]
        return Sample(x.copy(), float(value), self.packing.vector(gradients))

    def _slope(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self._sample(x)[1:]

    def _converge(self) -> str | None:
        """Why it failed, if it did. A restart forgets the curvature, which may be what stalled the search."""
        eps, start = stationary.precision(self.job), self.first
        for _ in range(_MOST_RESTARTS):
            if len(self.history) < self.limit and start.steepness:
                self._descend(start)
            x, value, gradient = self.lowest
            flat = stationary.is_flat(x, value, gradient, self.first.value, eps)
            if len(self.history) >= self.limit:
                settled = flat and self.lowest.steepness <= eps**0.5 * self.first.steepness
                return None if settled else stationary.out_of_steps("lbfgs", self.limit)
            if flat or stationary.is_enclosed(self._slope, x, gradient, eps):
                if (lower := stationary.way_down(self._slope, x, value, gradient, eps)) is None:
                    return None
                self.stepped_from(value)
                self._note(self._sample(lower))
            elif self.runs_away or not value < start.value:
                break
            start = self.lowest
        return stationary.stalled("lbfgs")

    def _note(self, sample: Sample) -> None:
        if sample.is_finite and (sample.value, sample.steepness) < (self.lowest.value, self.lowest.steepness):
            self.lowest, self.best = sample, (sample.value, self.packing.point(sample.x))

    def _descend(self, start: Sample) -> None:
        current = latest = start

        def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            sample = self._sample(x)
            if not sample.is_finite:  # a line search gives up at a NaN, but backs away from a rise
                return current.value + abs(current.gradient @ (x - current.x)), -current.gradient
            self._note(latest := sample)
            return sample.value, sample.gradient.copy()

        def stepped(intermediate_result: OptimizeResult) -> None:
            nonlocal current
            self.stepped_from(current.value)
            moved = latest.x != current.x
            straight = np.array_equal(latest.gradient[moved], current.gradient[moved])
            self.straight_steps, current = (self.straight_steps + 1) * straight, latest
            if self.runs_away:
                raise StopIteration

        steps = self.limit - len(self.history)
        options = {"ftol": 0, "gtol": 0, "maxiter": steps, "maxfun": 1 << 30, "maxls": 50}
        minimize(evaluate, start.x, jac=True, method="L-BFGS-B", callback=stepped, options=options)
