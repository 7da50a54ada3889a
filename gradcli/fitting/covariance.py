"""The covariance of fitted variables. An error that means nothing is NaN or infinite, and is explained."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gradcli import limits
from gradcli.errors import Code, Note, Notice
from gradcli.fitting.landscape import Landscape, Sample, SumOfSquares
from gradcli.fitting.probes import VISIBLE
from gradcli.fitting.quadratic import Quadratic
from gradcli.fitting.region import Face, finite

_MISFIT = 30  # If the value rises this many times more, or less, than its curvature says, the curvature is no guide.
_MOST_TESTS = 50


class Covariance(NamedTuple):
    matrix: np.ndarray
    errors: np.ndarray
    warnings: list[Notice]
    notes: list[Note]


def covariance_of(land: Landscape, at: Sample, is_verified: bool, diverging: np.ndarray, absolute: bool) -> Covariance:
    """The inverse Hessian. For residuals it is inv(J.T@J), times their variance unless their scale is `absolute`.

    The errors of the free variables are those that they have with the active bounds and constraints held.
    """
    size, names = at.x.size, land.packing.listed
    limits.require_memory(4 * 8 * size * size, f"the covariance of {size:,} variables", "ask for less, with --only")
    if not is_verified:
        note = Note("stderr", "there are no standard errors, since the point is not a verified minimum")
        return _marked(np.zeros((size, size)), ~diverging, diverging, [], [note])
    face = _all_that_touch(land, at)
    constrained = (face.normals != 0).any(axis=0) & ~face.held
    notes = [
        Note("stderr", f"no standard error is given for {names(chosen)}, {reason}")
        for chosen, reason in ((face.held, "on a bound"), (constrained, "under an active constraint"))
        if chosen.any()
    ]
    unknown = face.held | constrained
    local, flat = _curved_part(land, at, face)
    roots = local.directions[local.is_resolved] / np.abs(local.curvatures[local.is_resolved, None]) ** 0.5
    warnings = []
    if isinstance(land, SumOfSquares):
        freedom = degrees_of_freedom(land, at)
        if freedom <= 0 and not absolute:
            message = f"{_results(land, ~unknown)}: infinite, since there are no more residuals than parameters"
            return _marked(np.zeros((size, size)), unknown, ~unknown, [Notice(Code.NONFINITE, message)], notes)
        roots *= (2 * (1 if absolute else at.value / freedom)) ** 0.5
    if (flat := flat & ~unknown).any():
        if isinstance(land, SumOfSquares):
            cause = f"the data do not determine {names(flat)}{' one by one' * int(flat.sum() > 1)}"
        else:
            cause = f"the value has no curvature to measure along {names(flat)}: it is flat there, or has a kink"
        hint = "fix one of them, by leaving it out of --wrt" if flat.sum() > 1 else None
        warnings.append(Notice(Code.DEGENERATE, f"{_results(land, flat)}: infinite, since {cause}", hint=hint))
    if not land.has_second_order and not isinstance(land, SumOfSquares):
        notes.append(Note("stderr", "a second derivative is not built, so the errors rest on differences of gradients"))
    found = _marked(roots.T @ roots, unknown, flat, warnings, notes)
    # An error may be within the range of floats where its square is not.
    return found._replace(errors=np.where(unknown | flat, found.errors, np.hypot.reduce(roots, axis=0, initial=0)))


def degrees_of_freedom(land: SumOfSquares, at: Sample) -> int:
    """The residuals, less the variables that no bound or constraint holds."""
    face = _all_that_touch(land, at)
    normals = (face.normals * land.sizes(at.x))[:, ~face.held]
    return land.count - int((~face.held).sum()) + (int(np.linalg.matrix_rank(normals)) if normals.size else 0)


def _all_that_touch(land: Landscape, at: Sample) -> Face:
    """A limit cuts an error bar in half whether the gradient presses against it or not."""
    region = land.region
    normals = finite(region.normals(at.x))
    touched, held = region.touched(at.x, normals), region.on_bounds(at.x)
    face = region.face(at.x, at.gradient)
    return face._replace(held=held, active=touched, normals=normals[touched], gradient=face.gradient * ~held)


def _curved_part(land: Landscape, at: Sample, face: Face) -> tuple[Quadratic, np.ndarray]:
    """The curvature where it describes the minimum, and the variables that take part in a direction where not."""
    noise = land.noise_at(at)
    local = Quadratic(land, at, 0.0, face, whole=True)
    least = 10 * VISIBLE * max(noise, local.predicted if local.length(local.step()) < 1e-2 else 0)
    if land.eps > 1e-10:  # In a narrow float, so large a rise may lie beyond where the value is quadratic.
        least = min(least, max(abs(at.value), least / VISIBLE))

    def misleads(direction: np.ndarray, curvature: float) -> bool:
        """As it does for x**4 near 0, where it is positive, but tiny; and at a kink, where it ignores the kink.

        A value near 0 may hide the rounding of terms near 1, as cosh(x) - 1 does, so a larger rise is tried too.
        So is the rise of one standard error, if rounding is so coarse that the least lies far beyond it.
        """
        heights = sorted({least, max(least, 10 * VISIBLE * land.eps), min(least, max(0.5, least / 100))})
        return all(misses(direction, curvature, height) for height in heights)

    def misses(direction: np.ndarray, curvature: float, visible: float) -> bool:
        move, rises = direction * (2 * visible / curvature) ** 0.5, []
        for side in (1, -1):
            x = land.place(at.x + side * move, face)
            if x is not None and local.length(x - at.x - side * move) <= local.length(move) / 2:
                rises.append(land.value(x) - at.value)
                if visible / 3 < rises[-1] < visible * 3:
                    return False
        return bool(rises) and not visible / _MISFIT < np.mean(rises) < visible * _MISFIT

    flat = local.idle.copy()
    alone = np.flatnonzero(local.free & ~face.normals.any(axis=0))
    for place in alone[np.argsort((local.scales * local.sizes)[alone])[:_MOST_TESTS]]:
        flat[place] = local.is_straight[place] or misleads(np.eye(1, flat.size, place)[0], local.scales[place] ** 2)
    if (flat & ~local.idle).any():
        local = Quadratic(land, at, 0.0, face._replace(held=face.held | flat), whole=True)
    local.is_resolved &= local.curvatures > 0
    for place in np.flatnonzero(local.is_resolved & (local.curvatures < 1e-3))[:_MOST_TESTS]:
        local.is_resolved[place] = not misleads(local.directions[place], local.curvatures[place])
    shares = np.abs(local.directions[~local.is_resolved] * local.scales)
    return local, flat | (shares > land.eps ** (1 / 3)).any(axis=0)


def _results(land: Landscape, chosen: np.ndarray) -> str:
    parts = land.packing.point(chosen.astype(float))
    return ", ".join(f"stderr_{name}" for name, part in zip(land.model.wrt, parts) if part.any())


def _marked(
    matrix: np.ndarray, unknown: np.ndarray, flat: np.ndarray, warnings: list[Notice], notes: list[Note]
) -> Covariance:
    """NaN in the rows and columns that mean nothing, but infinite variances along what is flat."""
    matrix[unknown | flat] = matrix[:, unknown | flat] = np.nan
    matrix[flat, flat] = np.inf
    return Covariance(matrix, np.diag(matrix) ** 0.5, warnings, notes)
