"""`lsq`: SciPy's trust-region method on the exact Jacobian, and the parameters' standard errors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.optimize import least_squares

from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import FLOAT
from gradcli.errors import Code, Notice
from gradcli.fitting import stationary
from gradcli.fitting.objective import Model, Objective, Packing, Search, to_host
from gradcli.graph.node import Node
from gradcli.jacobians import dense
from gradcli.ops.arithmetic import imag, real
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import concatenate, reshape

_EXPECTED_EVALUATIONS = 50
_MOST_RESTARTS = 10
_SLOW_STEPS = 50  # After this many of SciPy's steps, Gauss-Newton steps are tried.
_MOST_POLISHES = 12


class _Stop(Exception):
    """Ends SciPy's loop from inside."""


def _joined(outputs: Sequence[Node]) -> Node:
    """The residuals as one real vector."""
    parts = [part for y in outputs for part in ([real(y), imag(y)] if y.is_complex else [y])]
    return concatenate([reshape(cast(part, FLOAT), (part.size,)) for part in parts], 0)


def _residuals(model: Model) -> dict[str, Node]:
    return {"the residuals": _joined(model.outputs)}


def _jacobian(model: Model) -> dict[str, Node]:
    function = Differentiable([_joined(model.outputs)], model.variables)
    return {"the Jacobian": function.finish(cast(dense.jacobian(function.outputs, function.variables), FLOAT))}


class LeastSquares(Search):
    default_steps = 10_000
    fits_residuals = True

    def run(self) -> None:
        self.packing, self.eps = Packing(self.model.start), self.model.eps
        repeats = min(self.steps, _EXPECTED_EVALUATIONS)
        self.residuals, self.jacobian = Objective(self, _residuals, repeats), Objective(self, _jacobian, repeats)
        self.backend = self.jacobian.executable.backend
        x = self.packing.vector(self.model.start)
        self.count = len(self._at(self.residuals, x))
        first, gradient = self._slope(x)
        self.best = first, self.model.start
        finite = np.isfinite(first) and np.isfinite(gradient).all()
        self.failure = self._converge(x, first) if finite else stationary.bad_start("lsq")
        self.warnings = self.residuals(self.best[1], explain=True)[1] or self.jacobian(self.best[1], explain=True)[1]

    def _at(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        run = objective.trial if self.best else lambda point: objective(point)[0]
        return np.array(to_host(run(self.packing.point(x))[0]))

    def _slope(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = self._at(self.residuals, x)
        return float(residuals @ residuals), 2 * residuals @ self._at(self.jacobian, x)

    def _converge(self, x: np.ndarray, first: float) -> str | None:
        """Why it failed, if it did."""
        for attempt in range(_MOST_RESTARTS):
            with suppress(_Stop):
                self._descend(x, rescaled=attempt > 0)
            assert self.best
            x = self.packing.vector(self.best[1])
            end = stationary.EndPoint(self._slope, x, first, self.eps)
            if self._is_fitted(end) or (attempt and len(self.history) < self.steps and end.is_enclosed()):
                if (lower := end.way_down()) is None:
                    self._polish(x, end.value)
                    return None
                x = lower
            if len(self.history) >= self.steps:
                return stationary.out_of_steps("lsq", self.steps)
        return stationary.stalled("lsq")

    def _polish(self, x: np.ndarray, value: float) -> None:
        """Gauss-Newton steps, for as long as they shrink. The sum of squares is too flat to judge the last digits."""
        longest = 1e-3 * value**0.5
        for attempt in range(_MOST_POLISHES):
            residuals, matrix = self._at(self.residuals, x), self._at(self.jacobian, x)
            squares = float(residuals @ residuals)
            if not np.isfinite(matrix).all() or not squares <= value * (1 + self.eps**0.5):
                return
            step = self._gauss_newton(matrix, residuals)
            if not (length := float(np.linalg.norm(matrix @ step))) < longest:
                return
            if attempt:
                self.best = squares, self.packing.point(x)
            x, longest = x - step, 0.9 * length

    def _gauss_newton(self, matrix: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        scales = _column_scales(matrix)
        return np.linalg.lstsq(matrix / scales, residuals, rcond=_rank_cut(matrix, self.eps))[0] / scales

    def _try_gauss_newton(self, x: np.ndarray, matrix: np.ndarray, residuals: np.ndarray, to_beat: float) -> bool:
        """Take Gauss-Newton steps if they do better. SciPy's are tiny when the data leave some parameters open."""
        improved = False
        while len(self.history) < self.steps and np.isfinite(matrix).all():
            before, x = float(residuals @ residuals), x - self._gauss_newton(matrix, residuals)
            residuals = self._at(self.residuals, x)
            if len(residuals) != self.count or not (squares := float(residuals @ residuals)) < to_beat:
                break
            self.best, to_beat, improved = (squares, self.packing.point(x)), squares, True
            self.stepped_from(before)
            matrix = self._at(self.jacobian, x)
        return improved

    def _is_fitted(self, end: stationary.EndPoint) -> bool:
        """Whether no parameter can explain any more of the residuals than rounding does."""
        x, value, gradient = end.x, end.value, end.gradient
        if not np.isfinite(gradient).all():
            return value == 0
        lengths = np.linalg.norm(self._at(self.jacobian, x), axis=0)
        negligible = max(self.eps ** (1 / 3) * value**0.5, 100 * self.eps * np.abs(lengths * x).max(initial=0))
        return bool(np.all(np.abs(gradient) <= 2 * lengths * negligible))

    def _descend(self, start: np.ndarray, rescaled: bool) -> None:
        """SciPy sizes its first step by the starting point. `rescaled` sizes it by the Jacobian instead."""
        origin, scales = start * rescaled, np.ones_like(start)
        if rescaled:
            scales = np.linalg.norm(self._at(self.residuals, start)) / _column_scales(self._at(self.jacobian, start))
            if not (np.isfinite(scales) & (scales > 0)).all():
                return
        accepted: list[float] = []
        latest = np.empty(0)

        def residuals(shift: np.ndarray) -> np.ndarray:
            nonlocal latest
            latest = self._at(self.residuals, origin + shift)
            if len(latest) != self.count:  # a mask has changed, so the sums cannot be compared
                latest = np.full(self.count, np.inf)
            return latest

        def jacobian(shift: np.ndarray) -> np.ndarray:  # called at each point that is accepted
            if accepted:
                self.stepped_from(accepted[-1])
            accepted.append(float(latest @ latest))
            if self.best and accepted[-1] <= self.best[0]:
                self.best = accepted[-1], self.packing.point(origin + shift)
            matrix = self._at(self.jacobian, origin + shift)
            if len(self.history) >= self.steps or not np.isfinite(matrix).all() or not (latest @ matrix).any():
                raise _Stop
            if len(accepted) % _SLOW_STEPS == 0:
                gained = accepted[-_SLOW_STEPS // 2] - accepted[-1]
                # Tiny steps may also come from the parameters' units, which the next attempt scales away.
                if self._try_gauss_newton(origin + shift, matrix, latest, accepted[-1] - gained) or not rescaled:
                    raise _Stop
            return matrix

        tolerance = 4 * self.eps
        least_squares(
            residuals,
            start - origin,
            jacobian,
            ftol=tolerance,
            xtol=tolerance,
            gtol=None,
            x_scale=scales,
            max_nfev=10 * self.steps + 100,
        )

    def estimate_errors(self) -> None:
        assert self.best
        matrix = self._at(self.jacobian, self.packing.vector(self.best[1]))
        errors = standard_errors(matrix, self.best[0], self.eps)
        self.errors = self.packing.point(errors)
        unknown = ", ".join(f"stderr_{name}" for name, own in zip(self.model.wrt, self.errors) if np.isinf(own).any())
        if unknown and len(matrix) <= len(errors):
            message = f"{unknown}: infinite, since there are no more residuals than parameters"
            self.warnings.append(Notice(Code.NONFINITE, message))
        elif unknown:
            message = f"{unknown}: infinite, since the data do not determine these parameters one by one"
            self.warnings.append(Notice(Code.DEGENERATE, message, hint="fix one of them, by leaving it out of --wrt"))


def _column_scales(jacobian: np.ndarray) -> np.ndarray:
    """Dividing by these keeps the parameters' units from deciding the rank."""
    scales = np.abs(jacobian).max(axis=0)
    return np.where(scales > 0, scales, 1)


def _rank_cut(jacobian: np.ndarray, eps: float) -> float:
    return 8 * eps * jacobian.shape[1]


def standard_errors(jacobian: np.ndarray, squares: float, eps: float) -> np.ndarray:
    """The roots of the diagonal of inv(J.T@J)*squares/(M - N). Infinite for what the data leave open."""
    height, width = jacobian.shape
    if not np.isfinite(squares) or not np.isfinite(jacobian).all():
        return np.full(width, np.nan)
    if height <= width:
        return np.full(width, np.inf)
    scales = _column_scales(jacobian)
    _, singular, directions = np.linalg.svd(jacobian / scales, full_matrices=False)
    kept = singular > _rank_cut(jacobian, eps) * singular.max(initial=0)
    errors = np.linalg.norm(directions[kept].T / singular[kept], axis=1) / scales * (squares / (height - width)) ** 0.5
    return np.where((np.abs(directions[~kept]) > eps**0.5).any(axis=0), np.inf, errors)
