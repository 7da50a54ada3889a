"""The loop that `lbfgs`, `newton` and `lsq` share: descend by SciPy, finish by Newton's steps, judge, and go on."""

from __future__ import annotations

from collections import deque
from itertools import count, islice

import numpy as np

from gradcli.derive.kinks import has_kinks
from gradcli.errors import Code, Note, Notice
from gradcli.fitting.covariance import covariance_of, degrees_of_freedom
from gradcli.fitting.doubts import drift, explained, moved_by
from gradcli.fitting.landscape import Landscape, Sample, SumOfSquares
from gradcli.fitting.newton_steps import newton_steps
from gradcli.fitting.objective import Search
from gradcli.fitting.probes import VISIBLE
from gradcli.fitting.quadratic import DENSE_SIZE, Quadratic
from gradcli.fitting.solvers import by_slsqp
from gradcli.fitting.stationary import Slopes
from gradcli.fitting.verdict import RUNAWAY, Kind, Verdict, beyond_infinity, judge
from gradcli.results import Fit

_MOST_FALSE_STOPS = 16
_MOST_STALLS = 20
_MOST_SIGNS = 20
_JUDGED_WHOLE = 1000  # An end point is judged only a few times, so it can afford a larger Hessian than a step can.


class Converging(Search):
    """A subclass gives `descend`. `here` is the lowest point so far, and always meets the bounds and constraints."""

    landscape = Landscape
    strategies = 1  # in how many ways `descend` tries, in turn

    def descend(self, attempt: int) -> bool:
        """Go down from `here`, with `visit` and `stepped_from`. False if it only paused, and could have gone on."""
        raise NotImplementedError

    @property
    def steps_left(self) -> int:
        return self.steps - len(self.history)

    def run(self) -> None:
        land = self.land = self.landscape(self.model, self.settings, self.steps)
        self.trail: deque[tuple[float, np.ndarray]] = deque(
            maxlen=max(2, min(1000, (1 << 22) // (land.start.size + 1)))
        )
        self.diverging = np.zeros(land.start.size, bool)  # the variables that have no best value
        self.runs_away = False
        self.move_to(land.sample(land.start))
        self.first, self.backend = self.here, land.backend
        if land.region.start_was_outside:
            self.notes.append(Note("bounds", "the start is outside --bounds, so the search begins on them"))
        if self._begin():
            self._converge()
            self._restore_signs()
        if (beside := land.region.narrowed & land.region.on_bounds(self.here.x)).any():
            cause = f"the program is not finite with {land.packing.listed(beside)} exactly on a bound"
            advice = "so a point just inside stands for it; for k*log(p), write xlogy(k, p)"
            self.notes.append(Note("bounds", f"{cause}, {advice}"))
        found = land.warnings(self.here.x, failed=bool(self.failure))
        if self.is_verified and land.region.on_bounds(self.here.x).any():  # A slope there may be infinite, as sqrt's.
            found = [warning for warning in found if warning.code != Code.NONFINITE]
        self.warnings += found

    def move_to(self, sample: Sample) -> None:
        self.here, self.best = sample, (sample.value, self.land.packing.point(sample.x))
        self.trail.append((sample.value, sample.x))

    def visit(self, sample: Sample) -> None:
        """Keep an allowed point, if it is the lowest."""
        if sample.is_finite and (sample.value, sample.steepness) < (self.here.value, self.here.steepness):
            self.move_to(sample)

    def _begin(self) -> bool:
        """Move to a point that is allowed, and where the program can be computed."""
        land, region = self.land, self.land.region
        if not self.here.is_finite and region.on_bounds(land.start).any():
            self.move_to(land.sample(region.inside(land.start, 1e-3)))
        if region.is_constrained and region.broken(self.here.x).any():
            x = land.place(by_slsqp(self, self.here, 0)[0]) if self.here.is_finite and self.steps else None
            self.move_to(land.sample(region.least_broken(self.here.x) if x is None else x))
            if (broken := region.broken(self.here.x)).any():
                names = " and ".join(region.constraints[owner].text for owner in dict.fromkeys(region.owners[broken]))
                others = " together with the other limits" * (region.is_bounded or not broken.all())
                self.failure = f"no point was found that meets {names}{others}; the nearest miss is given"
                return False
        if not self.here.is_finite:
            method = self.settings.method
            self.failure = f"{method} cannot start: the value or a derivative is not finite at the starting point"
        self.first = self.here
        return self.here.is_finite

    def _converge(self) -> None:
        land, eps = self.land, self.land.eps
        false_stops: list[Verdict] = []
        stalls = idle_attempts = 0
        for attempt in count():
            before = self.here
            has_stopped = self._attempt(attempt)
            if self.steps_left > 0 and not has_stopped:
                continue
            at = self.here
            slopes = Slopes(land, at, self.first.value)
            local = Quadratic(land, at, land.noise_at(at), whole=at.x.size <= _JUDGED_WHOLE)
            is_stationary = slopes.vanish()
            if self.steps_left <= 0:
                # A slope that is merely small may be that of a search cut short.
                is_small = np.abs(slopes.gradient).max(initial=0) <= eps**0.5 * self.first.steepness
                if not (is_stationary and (is_small or local.predicted <= VISIBLE * local.noise)):
                    return self._run_out(local)
            elif not is_stationary and not self.runs_away:
                stalls += 1
                idle_attempts = 0 if at.value < before.value - eps**0.75 * abs(before.value) else idle_attempts + 1
                if not idle_attempts and stalls < _MOST_STALLS:
                    continue
                if not (is_stationary := slopes.cancel()) and idle_attempts < self.strategies and stalls < _MOST_STALLS:
                    continue
            slight_fall = eps**0.5 * max(abs(at.value), eps * (self.first.value - at.value)) * is_stationary
            verdict = judge(local, self._earlier_points(local), slight_fall)
            if verdict.kind is Kind.MINIMUM:
                verdict = self._ran_past_rounding(local, false_stops) or verdict
            if verdict.kind is Kind.ENDLESS and not any(stop.kind is Kind.ENDLESS for stop in false_stops):
                verdict = verdict._replace(lower=beyond_infinity(local, verdict.move))
            if verdict.lower and len(false_stops) < _MOST_FALSE_STOPS and self.steps_left > 0:
                false_stops.append(verdict)
                self.stepped_from(at.value)
                self.move_to(land.sample(verdict.lower.x))
                self.runs_away, idle_attempts = False, 0
                continue
            if verdict.kind is not Kind.MINIMUM:
                return self._doubt(verdict, is_stationary)
            return self._conclude(local, is_stationary)

    def _restore_signs(self) -> None:
        """Where a variable's sign makes no difference, as a peak's width's does not, give it that of its start."""
        region, crossed = self.land.region, np.flatnonzero(self.here.x * self.land.start < 0)
        for place in crossed if self.is_verified and len(crossed) <= _MOST_SIGNS else ():
            x = self.here.x.copy()
            x[place] *= -1
            if (
                np.array_equal(region.clipped(x), x)
                and not region.broken(x).any()
                and (mirrored := self.land.sample(x)).value == self.here.value
            ):
                self.move_to(mirrored)

    def _attempt(self, attempt: int) -> bool:
        """One run of the solver, and then Newton's steps. False if both were still making progress."""
        land, size = self.land, self.here.x.size
        has_stopped = True
        if self.steps_left > 0 and self.here.is_finite and self.here.steepness:
            if land.region.is_constrained:
                end, has_stopped = by_slsqp(self, self.here, attempt)
                if (x := land.place(end)) is not None:
                    self.visit(land.sample(x))
            else:
                has_stopped = self.descend(attempt)
        # With many variables, a Newton step costs dozens of gradients, and is kept for a solver that has stalled.
        is_worth_it = size <= DENSE_SIZE or (has_stopped and not Slopes(land, self.here, self.first.value).vanish())
        if is_worth_it and not self.runs_away:
            has_stopped |= self.take_newton_steps(50 if size <= 50 else 10 if size <= DENSE_SIZE else 3)
        return has_stopped

    def take_newton_steps(self, most: int) -> bool:
        """Whether they ended at a point where the gradient vanishes."""
        taken = 0
        for sample, is_lower in islice(newton_steps(self.land, self.here), most * (self.steps_left > 0)):
            if is_lower:
                if self.steps_left <= 0:
                    break
                self.stepped_from(self.here.value)
            self.move_to(sample)
            taken += 1
        return taken < most and Slopes(self.land, self.here, self.first.value).vanish()

    def _earlier_points(self, local: Quadratic) -> list[np.ndarray]:
        """The start, and the last points that were far higher and visibly higher than this one."""
        found = {id(self.first.x): self.first.x}
        for height in (VISIBLE**3 * local.noise, VISIBLE * local.noise):
            found |= {id(x): x for value, x in [p for p in self.trail if p[0] > self.here.value + height][-1:]}
        return list(found.values())

    def _ran_past_rounding(self, local: Quadratic, false_stops: list[Verdict]) -> Verdict | None:
        """Nothing lower is in sight, but the search may have run on until rounding hid the slope."""
        land, at = self.land, local.at
        has_grown = np.abs(at.x) > RUNAWAY * land.sizes(land.start)
        gap, first_gap = (np.minimum(x - land.region.lower, land.region.upper - x) for x in (at.x, land.start))
        has_neared = (gap > 0) & (RUNAWAY * gap < first_gap)
        if local.noise > land.eps**0.25 * max(abs(at.value), self.first.value - at.value):
            if has_grown.any():
                return Verdict(Kind.ENDLESS, at.x * has_grown)
            if has_neared.any() and not has_kinks(self.model.outputs):  # A jump would pass for rounding.
                return Verdict(Kind.BLURRED, (at.x - land.start) * has_neared)
        valleys = [stop.move for stop in false_stops if stop.kind is Kind.VALLEY]
        is_singular = local.curvatures.min(initial=1) < land.eps**0.75 and abs(at.value) > local.noise
        if valleys and is_singular and (moved_by(land, at.x, valleys[-1]) & has_grown).any():
            weakest = local.directions[0]
            return Verdict(Kind.ENDLESS, weakest * np.sign(weakest @ (at.x * has_grown / local.sizes**2)))
        return None

    def _conclude(self, local: Quadratic, is_stationary: bool) -> None:
        self.is_verified = is_stationary
        if not is_stationary:
            steepest = np.nan_to_num(np.abs(local.face.gradient) * local.sizes, nan=np.inf)
            self._fail(
                f": it stopped where the gradient by {self.land.packing.listed(steepest >= steepest.max() / 10)} is "
                "not zero, so the program may have no minimum, or one at a kink or at the edge of its domain"
            )

    def _run_out(self, local: Quadratic) -> None:
        move = self.here.x - self.trail[0][1]
        going = (
            f", and the value still falls as {drift(self.land, self.here.x, move)}" if local.length(move) > 0 else ""
        )
        self._fail(f" in {self.steps:,} step{'s' * (self.steps != 1)}{going}")

    def _fail(self, how: str) -> None:
        self.failure = f"{self.settings.method} did not converge{how}; the best point found is given"

    def _doubt(self, verdict: Verdict, is_stationary: bool) -> None:
        """The point is not a minimum, or may not be. If it does not even look like one, that is a failure."""
        cause, hint, self.diverging = explained(self.land, self.here.x, verdict)
        if is_stationary and verdict.kind is not Kind.UNBOUNDED:
            self.warnings.append(Notice(Code.UNCONVERGED, f"no minimum was verified: {cause}", hint=hint))
        else:
            self._fail(f": {cause}")

    def summary(self) -> Fit:
        land, region, x = self.land, self.land.region, self.here.x
        sides = land.packing.point(1.0 * (x >= region.upper) - 2.0 * (x <= region.lower))
        touched = region.touched(x, region.normals(x)) & ~region.broken(x)
        return (
            super()
            .summary()
            ._replace(
                sides={name: np.sign(part.real).astype(int) for name, part in zip(self.model.wrt, sides)},
                active=list(dict.fromkeys(region.constraints[owner].text for owner in region.owners[touched])),
                freedom=degrees_of_freedom(land, self.here) if isinstance(land, SumOfSquares) else None,
            )
        )

    def estimate_errors(self) -> None:
        found = covariance_of(self.land, self.here, self.is_verified, self.diverging, self.settings.absolute_sigma)
        self.covariance, self.errors = found.matrix, self.land.packing.point(found.errors)
        self.warnings += found.warnings
        self.notes += found.notes
