"""SciPy's solvers for one number, as ways down from the lowest point of a search."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import qr
from scipy.optimize import Bounds, OptimizeResult, minimize

from gradcli.fitting.landscape import TINY, Sample
from gradcli.fitting.quadratic import Quadratic
from gradcli.fitting.region import finite

if TYPE_CHECKING:
    from gradcli.fitting.converging import Converging

_MOST_STRAIGHT_STEPS = 20  # After this many steps that leave the gradient unchanged, the value is falling for ever.
_DENSE_NEWTON_SIZE = 1000


class StopSolver(Exception):
    """Ends SciPy's loop from inside."""


def units_for(search: Converging, at: Sample, attempt: int) -> np.ndarray:
    """Badly scaled variables stall a solver, so attempts measure them as given, by curvature and by size, in turn."""
    land = search.land
    if attempt % 3 == 0:
        return np.ones_like(at.x)
    units = np.where(at.x != 0, np.abs(at.x), 1)
    if attempt % 3 == 1:
        local = Quadratic(land, at, land.noise_at(at))
        # A step of one unit should change the value about as much as there is to gain.
        gain = max(np.abs(local.gradient / local.scales).max(initial=0), local.noise**0.5)
        units = np.minimum(gain / local.scales, 1e3 * np.maximum(land.sizes(at.x), 1))
    return 2.0 ** np.round(np.log2(np.maximum(units, TINY)))  # Powers of two keep the point and its bounds exact.


class _Descent:
    """One run of a solver, on variables divided by `units`."""

    def __init__(self, search: Converging, start: Sample, units: np.ndarray, most_steps: int) -> None:
        self.search, self.land, self.units = search, search.land, units
        self.current = self.latest = start
        self.most_steps = min(most_steps, search.steps_left)
        self.steps = self.straight_steps = 0
        region = self.land.region
        self.bounds = Bounds(region.lower / units, region.upper / units) if region.is_bounded else None

    def evaluate(self, scaled: np.ndarray) -> tuple[float, np.ndarray]:
        current, sample = self.current, self.land.sample(scaled * self.units)
        if not sample.is_finite and self.land.region.on_bounds(sample.x).any():
            sample = self.land.sample(self.land.region.inside(sample.x, self.land.eps**0.75))
        if not sample.is_finite:  # A line search gives up at a NaN, but backs away from a rise.
            return current.value + abs(current.gradient @ (sample.x - current.x)), -current.gradient * self.units
        self.latest = sample
        if not self.land.region.is_constrained:
            self.search.visit(sample)
        return sample.value, sample.gradient * self.units

    def stepped(self, *_: Any) -> None:
        current, latest = self.current, self.latest
        self.search.stepped_from(current.value)
        moved = latest.x != current.x
        is_straight = moved.any() and np.array_equal(latest.gradient[moved], current.gradient[moved])
        self.steps, self.straight_steps, self.current = self.steps + 1, (self.straight_steps + 1) * is_straight, latest
        self.search.runs_away = self.straight_steps >= _MOST_STRAIGHT_STEPS
        if self.search.runs_away or self.steps >= self.most_steps:
            raise StopSolver

    def run(self, method: str, evaluate: Callable[..., Any] | None = None, **arguments: Any) -> bool:
        """Whether the solver stopped by itself."""
        arguments = {"callback": self.stepped, "bounds": self.bounds, "jac": True} | arguments
        with suppress(StopSolver), warnings.catch_warnings(action="ignore"):
            minimize(evaluate or self.evaluate, self.current.x / self.units, method=method, **arguments)
        return self.steps < self.most_steps


def by_lbfgs(search: Converging, attempt: int) -> bool:
    """It pauses now and then, ever more rarely, for Newton's steps and a change of units."""
    most_steps = min(max(50, 2 * search.here.x.size), 1000) << min(attempt // 2, 20)
    descent = _Descent(search, search.here, units_for(search, search.here, attempt), most_steps)
    return descent.run("L-BFGS-B", options={"ftol": 0, "gtol": 0, "maxiter": 1 << 30, "maxfun": 1 << 30, "maxls": 50})


def by_trust_region(search: Converging, attempt: int) -> bool:
    """Newton's method with no bounds: on the whole Hessian, or, if that is large, on its products with vectors."""
    land, units, none = search.land, units_for(search, search.here, attempt), np.empty(0)
    descent = _Descent(search, search.here, units, 50 << min(attempt, 20))

    def stepped(intermediate_result: OptimizeResult) -> None:
        if intermediate_result.fun < descent.current.value:  # A rejected step is reported too.
            descent.stepped()

    def hessian(scaled: np.ndarray) -> np.ndarray:
        return finite(land.hessian(scaled * units, none) * units * units[:, None])

    def product(scaled: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return finite(land.hvp(scaled * units, none, vector * units) * units)

    steepness = np.abs(search.here.gradient * units).max()
    options = {"gtol": land.eps**2 * steepness, "maxiter": 4 * descent.most_steps, "max_trust_radius": 1e100}
    with suppress(ValueError, np.linalg.LinAlgError):  # SciPy refuses a step that has overflowed.
        if units.size <= _DENSE_NEWTON_SIZE:
            return descent.run("trust-exact", hess=hessian, callback=stepped, options=options)
        return descent.run("trust-ncg", hessp=product, callback=stepped, options=options)
    return True


def by_slsqp(search: Converging, start: Sample, attempt: int) -> tuple[np.ndarray, bool]:
    """Where it ends, which may break the constraints, and whether it stopped by itself."""
    land, region, units = search.land, search.land.region, units_for(search, start, attempt)
    descent = _Descent(search, start, units, max(100, 4 * start.x.size) << min(attempt, 20))
    # SLSQP's tolerance is absolute, and its first step is the gradient, so it needs a value and rows of order 1.
    height = float(np.abs(start.gradient * units).max(initial=0) / np.abs(land.sizes(start.x) / units).max()) or 1.0
    lengths = finite(np.linalg.norm(region.normals(start.x) * units, axis=1))
    lengths[lengths == 0] = 1

    def evaluate(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = descent.evaluate(scaled)
        return (value - start.value) / height, gradient / height

    def rows(kind: str, chosen: np.ndarray) -> dict[str, Any]:
        return {
            "type": kind,
            "fun": lambda scaled: np.nan_to_num(region.slacks(scaled * units) / lengths, nan=-1e10)[chosen],
            "jac": lambda scaled: np.nan_to_num(region.normals(scaled * units) * units / lengths[:, None])[chosen],
        }

    equalities = _independent(region.normals(start.x) * units / lengths[:, None], region.is_equality)
    kinds = (("eq", equalities), ("ineq", ~region.is_equality))
    constraints = [rows(kind, chosen) for kind, chosen in kinds if chosen.any()]
    options = {"ftol": 1e-15, "maxiter": 2 * descent.most_steps}
    has_stopped = descent.run("SLSQP", evaluate, constraints=constraints, options=options)
    return descent.latest.x, has_stopped


def _independent(normals: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The chosen rows, less those that follow from the others, such as one of a table's row and column sums."""
    kept = np.zeros_like(chosen)
    if chosen.any():
        triangle, order = qr(finite(normals[chosen].T), mode="r", pivoting=True)
        kept[np.flatnonzero(chosen)[order[: np.count_nonzero(np.abs(np.diag(triangle)) > 1e-10)]]] = True
    return kept
