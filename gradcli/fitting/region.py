"""The points that bounds and constraints allow, and which of those limits a point presses against."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, nnls

from gradcli.fitting.objective import Model, Packing

_MOST_CORRECTIONS = 12
_MOST_TRIES = 6


def finite(array: np.ndarray) -> np.ndarray:
    """With zeros for NaN and infinities. Such a derivative says nothing, and values must decide."""
    return np.where(np.isfinite(array), array, 0)


class Face(NamedTuple):
    """The limits that hold a point, as masks."""

    held: np.ndarray  # of the variables, each on a bound
    active: np.ndarray  # of the constraints' rows
    normals: np.ndarray  # the gradients of the active rows
    multipliers: np.ndarray  # for all rows
    gradient: np.ndarray  # what the limits leave unbalanced of the gradient: zero at a minimum


class Region:
    """`slacks` gives the constraints as one vector, whose rows are zero where `is_equality`, else zero or more."""

    def __init__(
        self,
        model: Model,
        packing: Packing,
        slacks: Callable[[np.ndarray], np.ndarray],
        normals: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.packing, self.eps, self.constraints = packing, model.eps, model.constraints
        given = packing.vector(model.start)
        self.is_bounded, self.is_constrained = bool(model.bounds), bool(model.constraints)
        self.lower, self.upper = np.full_like(given, -np.inf), np.full_like(given, np.inf)
        if model.bounds:
            self.lower, self.upper = map(packing.vector, model.bounds)
        self.narrowed = np.zeros(given.size, bool)  # the variables with a bound that has been moved into the domain
        self.start = self.clipped(given)
        self.start_was_outside = not np.array_equal(self.start, given, equal_nan=True)
        self.owners = np.repeat(np.arange(len(model.slacks)), [slack.size for slack in model.slacks])
        self.is_equality = np.array([each.is_equality for each in model.constraints], np.bool_)[self.owners]
        self.slacks = slacks if self.is_constrained else lambda x: np.empty(0)
        self.normals = normals if self.is_constrained else lambda x: np.empty((0, x.size))

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """The scale of each variable, by which a move is called long or short."""
        sizes = np.maximum(np.abs(x), np.abs(self.start))
        return np.where((self.start == 0) & (sizes < self.eps**0.5), 1, sizes)

    def clipped(self, x: np.ndarray) -> np.ndarray:
        """The nearest point that is within the bounds, and that the variables' dtypes can hold."""
        x = np.clip(x, self.lower, self.upper) if self.is_bounded else x
        return x if self.packing.is_exact else self.packing.vector(self.packing.point(x))

    def snapped(self, x: np.ndarray) -> np.ndarray:
        """The point with each variable that is very near a bound put on it."""
        near = self.eps**0.5 * self.sizes(x)
        return np.where(x - self.lower <= near, self.lower, np.where(self.upper - x <= near, self.upper, x))

    def on_bounds(self, x: np.ndarray) -> np.ndarray:
        return (x <= self.lower) | (x >= self.upper) if self.is_bounded else np.zeros(x.size, bool)

    def _violations(self, slacks: np.ndarray) -> np.ndarray:
        return np.where(self.is_equality, slacks, np.minimum(slacks, 0))

    @cached_property
    def _first_terms(self) -> np.ndarray:
        """The size of each row's terms at the start, which stands in where they all vanish later."""
        return finite(np.abs(self.normals(self.start))) @ self.sizes(self.start)

    def _tolerances(self, x: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return self.eps**0.75 * (finite(np.abs(normals)) @ np.abs(x) + self._first_terms / 100)

    def inside(self, x: np.ndarray, margin: float) -> np.ndarray:
        """The point moved off its bounds, by this fraction. As for p*log(p), the domain may end just where they do."""
        widths = self.upper - self.lower
        margins = np.maximum(margin * np.minimum(widths, self.sizes(x)), np.minimum(self.eps * np.abs(x), widths))
        return np.where(x <= self.lower, self.lower + margins, np.where(x >= self.upper, self.upper - margins, x))

    def narrow(self, edges: np.ndarray, x: np.ndarray) -> None:
        """Move the bounds at `edges` to x, wherever the two differ."""
        self.lower, self.upper = np.where(x > edges, x, self.lower), np.where(x < edges, x, self.upper)
        self.narrowed |= x != edges

    def forces(self, x: np.ndarray, normals: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """Rows along which limits can balance a gradient. Inequalities and bounds only push; equalities also pull."""
        axes = np.eye(x.size)
        return np.vstack(
            [normals[touched], -normals[touched & self.is_equality], axes[x <= self.lower], -axes[x >= self.upper]]
        )

    def broken(self, x: np.ndarray) -> np.ndarray:
        """Which rows the point does not meet."""
        return ~(np.abs(self._violations(self.slacks(x))) <= self._tolerances(x, self.normals(x)))

    def touched(self, x: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Which rows are met with nothing to spare."""
        return self.is_equality | (self.slacks(x) <= self.eps**-0.125 * self._tolerances(x, normals))

    def place(self, x: np.ndarray, face: Face | None = None) -> np.ndarray | None:
        """An allowed point near x, and on the face if one is given. None if Gauss-Newton steps find none."""
        x = self.clipped(x)
        if not np.isfinite(x).all():
            return None
        if not self.is_constrained:
            return x
        rows, sizes = self.is_equality | (face.active if face else False), self.sizes(x)
        held, shortest = (face.held if face else False) | (self.lower == self.upper), np.inf
        for _ in range(_MOST_CORRECTIONS):
            slacks = self.slacks(x)
            if not (rows := rows | ~(slacks >= 0)).any():
                return x
            normals = self.normals(x)
            matrix = np.where(held, 0, normals[rows]) * sizes
            if not (np.isfinite(matrix).all() and np.isfinite(slacks[rows]).all()):
                break
            lengths = np.linalg.norm(matrix, axis=1)
            lengths[lengths == 0] = 1
            step = np.linalg.lstsq(matrix / lengths[:, None], slacks[rows] / lengths, rcond=None)[0]
            length = np.abs(slacks[rows] / lengths).max()
            if not step.any() or self.eps**0.75 > length > shortest / 2:
                break
            aimed = x - step * sizes
            x, shortest, held = self.clipped(aimed), length, held | (aimed < self.lower) | (aimed > self.upper)
        return None if self.broken(x).any() else x

    def face(self, x: np.ndarray, gradient: np.ndarray) -> Face:
        """The limits that the gradient presses against. One that is merely touched leaves the point free to move."""
        normals, multipliers = self.normals(x), np.zeros(self.owners.size)
        active = self.is_equality
        if self.is_constrained and (touched := self.touched(x, normals) & np.isfinite(normals).all(axis=1)).any():
            multipliers = self._multipliers(x, gradient, normals, touched)
            active = touched & (self.is_equality | (multipliers > 0))
            gradient = gradient - multipliers[active] @ normals[active]
        held = np.zeros(x.size, bool)
        if self.is_bounded:
            held = ((x <= self.lower) & (gradient > 0)) | ((x >= self.upper) & (gradient < 0))
            held |= self.lower == self.upper
        return Face(held, active, normals[active], multipliers, np.where(held, 0, gradient))

    def _multipliers(self, x: np.ndarray, gradient: np.ndarray, normals: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """Those that balance most of the gradient."""
        sizes, pulling = self.sizes(x), touched & self.is_equality
        forces = self.forces(x, normals, touched) * sizes
        lengths = np.linalg.norm(forces, axis=1)
        lengths[lengths == 0] = 1
        target = finite(gradient * sizes)
        weights = nnls(forces.T / lengths, target, maxiter=30 * len(forces) + 100)[0] / lengths
        pushes, pulls, _ = np.split(weights, np.cumsum([touched.sum(), pulling.sum()]))
        multipliers = np.zeros(touched.size)
        multipliers[touched] = pushes
        multipliers[pulling] -= pulls
        return multipliers

    def least_broken(self, start: np.ndarray) -> np.ndarray:
        """An allowed point, searched for from the start and from around it. Failing that, the least forbidden one."""
        free, generator, found = self.lower < self.upper, np.random.default_rng(0), []

        def whole(part: np.ndarray) -> np.ndarray:
            x = start.copy()
            x[free] = part
            return x

        def jacobian(part: np.ndarray) -> np.ndarray:
            matters = self.is_equality | (self.slacks(whole(part)) < 0)
            return finite(self.normals(whole(part))[:, free] * matters[:, None])

        for attempt in range(_MOST_TRIES if free.any() else 0):
            x = self.clipped(start + attempt * self.sizes(start) * generator.standard_normal(start.size))
            if np.isfinite(self.slacks(x)).all():
                fit = least_squares(
                    lambda part: self._violations(self.slacks(whole(part))),
                    x[free],
                    jacobian,
                    (self.lower[free], self.upper[free]),
                    x_scale=self.sizes(x)[free],
                    gtol=1e-15,
                    max_nfev=200,
                )
                x = whole(fit.x)
                for near in (x, self.snapped(x)):
                    if (allowed := self.place(near)) is not None:
                        return allowed
                found.append((fit.cost, attempt, self.clipped(x)))
        return min(found)[2] if found else start
