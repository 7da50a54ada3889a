"""The landscape near a point, to second order, along the directions that bounds and constraints leave open.

Each variable is measured by its own curvature, so that nothing here depends on the units of the variables.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gradcli.fitting.landscape import TINY, Landscape, Sample, SumOfSquares, scattered
from gradcli.fitting.region import Face, finite

DENSE_SIZE = 400  # With more variables than this, the Hessian is known only on a Krylov subspace.
_KRYLOV_SIZE = 40
_KRYLOV_ENTRIES = 10_000_000


class Quadratic:
    """A local model, so its users call it `local`.

    `directions` has the principal axes as rows. Along the j-th, the value changes by slopes[j]*t +
    curvatures[j]*t**2/2. `scales` are the roots of the curvatures along the variables themselves.

    A sum of squares gets the Gauss-Newton curvature, which resolves twice as many decades, unless `exact` is asked for.
    Variables that cannot change the value by `noise`, even by changing wholly, are `idle`, and are left out.
    """

    def __init__(
        self,
        land: Landscape,
        at: Sample,
        noise: float,
        face: Face | None = None,
        exact: bool = False,
        whole: bool = False,
    ) -> None:
        self.land, self.at, self.noise = land, at, noise
        self.face = face or land.region.face(at.x, at.gradient)
        self.sizes, self.gradient = land.sizes(at.x), finite(self.face.gradient)
        size = at.x.size
        self.cut = 8 * land.eps * min(size, DENSE_SIZE) ** 0.5  # Smaller curvatures, relatively, are rounding errors.
        if isinstance(land, SumOfSquares) and not exact:
            self._from_jacobian(finite(land.jacobian(at.x)))
        elif whole or size <= DENSE_SIZE or land.region.is_constrained:
            self._from_hessian(finite(land.hessian(at.x, self.face.multipliers)))
        else:
            self._from_products(lambda v: finite(land.hvp(at.x, self.face.multipliers, v)))
        self.slopes = self.directions @ self.gradient
        self.floor = self.cut * np.abs(self.curvatures).max(initial=0)
        self.is_resolved = np.abs(self.curvatures) > self.floor

    def _choose_free(self, scales: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        """`reaches` is how much each variable can change the value through its curvature."""
        in_constraints = self.face.normals.any(axis=0)
        self.idle = (reaches + np.abs(self.gradient) * self.sizes <= self.noise) & ~self.face.held & ~in_constraints
        self.is_straight = scales == 0
        # A variable with no curvature of its own is measured by its size, against the others or against its slope.
        changes = np.abs(np.r_[reaches, self.at.gradient * self.sizes])
        fallback = np.where(reaches > 0, reaches, finite(changes).max(initial=0) or 1)
        self.scales = np.where(self.is_straight, fallback**0.5 / self.sizes, scales)
        self.free = ~self.idle & ~self.face.held
        return self.free

    def _open_basis(self) -> np.ndarray | None:
        """Orthonormal columns, in the scaled free variables, along which the active constraints do not change."""
        if not len(self.face.normals):
            return None
        normals = self.face.normals[:, self.free] / self.scales[self.free]
        _, singular, rows = np.linalg.svd(normals / (np.linalg.norm(normals, axis=1, keepdims=True) + TINY))
        return rows[np.count_nonzero(singular > 100 * self.land.eps) :].T

    def _set_directions(self, rows: np.ndarray, basis: np.ndarray | None) -> None:
        self.directions = np.zeros((len(rows), self.free.size))
        self.directions[:, self.free] = (rows if basis is None else rows @ basis.T) / self.scales[self.free]

    def _from_jacobian(self, jacobian: np.ndarray) -> None:
        tops = np.abs(jacobian).max(axis=0, initial=0)
        lengths = 2**0.5 * tops * np.linalg.norm(jacobian / np.where(tops > 0, tops, 1), axis=0)
        free = self._choose_free(lengths, (lengths * self.sizes) ** 2)
        scaled, basis = jacobian[:, free] / self.scales[free], self._open_basis()
        scaled = scaled if basis is None else scaled @ basis
        height, width = scaled.shape
        _, singular, rows = np.linalg.svd(scaled, full_matrices=height < width)
        self.curvatures = 2 * np.r_[singular, np.zeros(width - len(singular))][::-1] ** 2
        self.cut = (8 * self.land.eps * width) ** 2
        self._set_directions(rows[::-1], basis)

    def _from_hessian(self, hessian: np.ndarray) -> None:
        reaches = finite((np.abs(hessian) * self.sizes).max(axis=1, initial=0) * self.sizes)
        free = self._choose_free(np.abs(np.diag(hessian)) ** 0.5, reaches)
        scaled = finite(hessian[np.ix_(free, free)] / self.scales[free] / self.scales[free, None])
        # Near a saddle, an entry off the diagonal may dwarf those on it.
        excess = np.abs(scaled).max(axis=1, initial=1) ** 0.5
        self.scales[free] *= excess
        scaled, basis = scaled / excess / excess[:, None], self._open_basis()
        self.curvatures, columns = np.linalg.eigh(scaled if basis is None else basis.T @ scaled @ basis)
        self._set_directions(columns.T, basis)

    def _from_products(self, product: Callable[[np.ndarray], np.ndarray]) -> None:
        size = self.gradient.size
        scales, rows = np.ones(size), np.zeros(size)
        for sweep in range(7):  # Ruiz's equilibration, with the rows' lengths estimated from a few products.
            rows = sum(np.abs(product(scattered(size, 3 * sweep + k) / scales)) for k in range(3)) / (2.25 * scales)
            scales = scales * np.where(rows > 0, np.maximum(rows, self.land.eps * rows.max()), 1) ** 0.5
        scales = scales * (rows > 0) * np.minimum(1, rows / (self.land.eps * rows.max() + TINY)) ** 0.5
        free = self._choose_free(scales, finite((scales * self.sizes) ** 2))
        most = min(_KRYLOV_SIZE, max(8, _KRYLOV_ENTRIES // size))
        basis, images = np.zeros((2, most, size))
        # One chain grows from the gradient, for Newton's step, and one from anywhere, for the lowest curvature.
        pending, count = [self.gradient / self.scales * free, scattered(size, 0) * free], 0
        while pending and count < most:
            vector = pending.pop(0)
            vector = vector / (np.abs(vector).max() + TINY)
            for _ in range(2):
                vector = vector - (basis[:count] @ vector) @ basis[:count]
            if (length := np.linalg.norm(vector)) > self.land.eps**0.5:
                basis[count] = vector / length
                images[count] = finite(product(basis[count] / self.scales) / self.scales * free)
                pending.append(images[count])
                count += 1
        self.curvatures, columns = np.linalg.eigh(basis[:count] @ images[:count].T)
        self.directions = columns.T @ basis[:count] / self.scales

    def step(self, damping: float = 0.0) -> np.ndarray:
        """Newton's step, turned downhill where the curvature is negative. Damping shortens and steepens it."""
        kept = self.is_resolved | (damping > 0)
        return -(self.slopes[kept] / (np.abs(self.curvatures[kept]) + damping)) @ self.directions[kept]

    @property
    def predicted(self) -> float:
        """The predicted reduction: by how much Newton's step should lower the value."""
        kept = self.is_resolved
        return float(np.sum(self.slopes[kept] / np.abs(self.curvatures[kept]) * self.slopes[kept]) / 2)

    def length(self, move: np.ndarray) -> float:
        """The largest change that a move makes to a variable, relative to its size."""
        return float(np.abs(move / self.sizes).max(initial=0))

    def within(self, move: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The part of a move that lies along the chosen directions."""
        return (self.directions[chosen] @ (move * self.scales * self.scales)) @ self.directions[chosen]
