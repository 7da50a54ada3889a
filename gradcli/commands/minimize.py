"""The `minimize` command: what it refuses, and what is handed back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcli.commands.fit_limits import bounds_of, comparisons, read_bounds, with_slacks
from gradcli.commands.inputs import Input, Reader
from gradcli.commands.job import Job
from gradcli.commands.request import Request
from gradcli.dtypes import promote, real_dtype
from gradcli.errors import INTERRUPTED, UsageError
from gradcli.fitting.broadcasts import broadcast_warnings
from gradcli.fitting.curves import fitted_curve
from gradcli.fitting.fit import METHODS, fit
from gradcli.fitting.objective import Constraint, FitSettings, Model, Point, Search, to_host
from gradcli.lower.program import Source, source_of
from gradcli.results import Outcome

if TYPE_CHECKING:
    from gradcli.check.problem import Problem


class MinimizeJob(Job):
    @property
    def method(self) -> type[Search]:
        return METHODS[self.request.method]()

    @classmethod
    def source_for(cls, request: Request) -> Source:
        return with_slacks(super().source_for(request), request.constraint)

    @classmethod
    def seeds_for(cls, request: Request, reader: Reader, inputs: Mapping[str, Input]) -> dict[str, Input]:
        return read_bounds(request.bounds, reader, inputs)

    def _lower(self) -> None:
        """The constraints' slacks come last among the program's outputs, and are taken off them."""
        super()._lower()
        tests = list(comparisons(self.request.constraint))
        count = len(self.outputs) - len(tests)
        self.outputs, slacks = self.outputs[:count], self.outputs[count:]
        self.constraints = [Constraint(test.text, slack, test.is_equality) for test, slack in zip(tests, slacks)]

    @property
    def error_names(self) -> list[str]:
        return [f"stderr_{name}" for name in self.wrt] if self.method.fits_residuals or self.request.errors else []

    def names(self) -> list[str]:
        _require_options(self)
        _require_objective(self)
        _require_constraints(self)
        own = ["value", "history", *self.error_names, *["covariance"] * self.request.errors]
        for name in self.wrt:
            if name in own or name == "_meta":
                raise UsageError(f"the variable {name} has the name of one of the results", hint="rename it")
        return [*self.wrt, *own]

    def _moved(self, point: Point) -> dict[str, Input]:
        return {name: Input(np.asarray(x), self.inputs[name].weak) for name, x in zip(self.wrt, point)}

    def _model(self) -> Model:
        def rebuilt_at(point: Point) -> Model:
            return MinimizeJob(
                self.request, self.source, self.given | self._moved(point), self.seeds, self.seed
            )._model()

        bounds = bounds_of({name: self.inputs[name].array for name in self.wrt}, self.seeds)
        return Model(self.space, self.leaves, self.arrays, self.outputs, self.wrt, rebuilt_at, bounds, self.constraints)

    def compute(self, wanted: Sequence[str], outcome: Outcome) -> None:
        request = self.request
        outcome.warnings += broadcast_warnings(self.outputs)
        settings = FitSettings(
            request.method, request.steps, request.lr, request.sparse, self.settings, request.absolute_sigma
        )
        with_errors = not {*self.error_names, *["covariance"] * request.errors}.isdisjoint(wanted)
        search = fit(model := self._model(), settings, with_errors)
        assert search.best
        value, point = search.best
        dtype = real_dtype(promote(*[y.dtype for y in self.outputs if y.is_inexact]))
        outcome.results.update(zip(self.wrt, map(to_host, point)))
        outcome.results.update(value=np.array(value, dtype), history=np.array(search.history, dtype))
        outcome.results.update(zip(self.error_names, search.errors))
        outcome.fit = search.summary()
        if request.errors and search.covariance is not None:
            outcome.axis_names["covariance"] = [outcome.fit.names] * 2
            outcome.results["covariance"] = search.covariance.astype(promote(*[x.dtype for x in self.variables]))
        if search.interrupted:
            outcome.fail(INTERRUPTED, f"interrupted after {len(search.history):,} steps; the best point is given")
        if search.failure:
            outcome.fail(1, search.failure)
        outcome.fallback = set() if search.backend == "numpy" else search.fallback
        if search.fits_residuals and request.against:
            outcome.fit = outcome.fit._replace(curve=fitted_curve(model, settings, point, request.against))
        outcome.backend = search.backend
        outcome.warnings += search.warnings
        outcome.notes += search.notes
        outcome.remarks += search.remarks

    def to_check(self, outcome: Outcome) -> tuple[Problem, Mapping[str, Any], str]:
        """What a fit reports of its last point, and the derivative that told it to stop there."""
        from gradcli.check.problem import Claim
        from gradcli.commands.matrix_jobs import JacobianJob
        from gradcli.commands.numeric import GradJob

        reported: dict[str, Any] = outcome.results
        found = reported if reported.keys() >= set(self.wrt) else self.computed(self.wrt)  # --only may drop the point.
        inputs, squares = self.inputs | self._moved([found[name] for name in self.wrt]), self.method.fits_residuals
        request = self.request.replace(wrt=tuple(self.wrt), dtype=None, sparse=False)
        there = (JacobianJob if squares else GradJob)(request, source_of(request.program), inputs, {}, self.seed)
        names = there.names()[len(there.outputs) :]
        results, problem = there.computed(names), there.problem()
        claims = {name: problem.claims[name]._replace(vanishes=not squares) for name in names}
        if "value" in reported:
            claims["value"] = Claim("squares" if squares else "value")
            results["value"] = reported["value"].reshape(() if squares else self.outputs[0].shape)
        is_textbook = squares and not (request.absolute_sigma or request.bounds or request.constraint)
        for place, name in enumerate(self.error_names):
            if (
                is_textbook
                and name in reported
                and all(np.isfinite(reported.get(n, 0)).all() for n in self.error_names)
            ):
                claims[name], results[name] = Claim("stderr", place), reported[name]
        return problem._replace(claims=claims), results, "at the point found (not the steps to it), "


def _require_options(job: MinimizeJob) -> None:
    request = job.request
    if request.wrt is None and len(job.inputs) > 1:
        hint = f"name the ones to fit, as in --wrt {','.join(job.wrt[:2])}; the others stay as they are"
        raise UsageError(f"minimize needs --wrt, since there are several inputs: {', '.join(job.inputs)}", hint=hint)
    for flag, given in (("--lr", request.lr is not None), ("--sparse", request.sparse)):
        if given and not job.method.takes_every_step:
            raise UsageError(f"{flag} does not apply to --method {request.method}", hint="it is for sgd and adam")
    exact = {"--bounds": request.bounds, "--constraint": request.constraint, "--errors": request.errors}
    for flag in (flag for flag, given in exact.items() if given):
        if job.method.takes_every_step:
            raise UsageError(f"{flag} does not apply to --method {request.method}", hint="use lbfgs, newton or lsq")
        for name in (name for name, x in zip(job.wrt, job.variables) if x.is_complex):
            hint = "give its real and imaginary parts as two variables"
            raise UsageError(f"{flag} needs real variables, but {name} is complex", hint=hint)
    if request.absolute_sigma and not job.method.fits_residuals:
        hint = "a negative log-likelihood's errors are always absolute: use --errors alone"
        raise UsageError("--absolute-sigma needs --method lsq", hint=hint)
    if request.lr is not None and not np.isfinite(request.lr):
        raise UsageError("--lr must be a finite number")


def _require_objective(job: MinimizeJob) -> None:
    outputs, span = job.outputs, job.source.tree.output.span
    if job.method.fits_residuals:
        for name in [name for name, x in zip(job.wrt, job.variables) if x.is_complex]:
            hint = "give its real and imaginary parts as two variables, or minimise sum(abs(r)**2) with lbfgs"
            raise UsageError(f"--method lsq fits real variables, but {name} is complex", hint=hint)
        if not any(y.size for y in outputs):
            raise UsageError("there are no residuals to fit", span)
    elif len(outputs) != 1 or outputs[0].size != 1:
        shapes = ", ".join(str(y.shape) for y in outputs)
        hint = "take its sum or mean; or, if these are residuals, use --method lsq"
        raise UsageError(f"minimize needs one number as the output, not shape {shapes}", span, hint)
    elif outputs[0].is_complex:
        raise UsageError("a complex output has no minimum", span, "take its real part, or abs")
    if not any(y.is_inexact for y in outputs):
        raise UsageError("the output is an integer or a boolean, so it has no gradient to follow", span)


def _require_constraints(job: MinimizeJob) -> None:
    for constraint, test in zip(job.constraints, comparisons(job.request.constraint)):
        if constraint.slack.is_complex:
            raise UsageError("a constraint must be real", test.slack.span, "constrain its real and imaginary parts")
        if not constraint.slack.is_inexact:
            hint = "compare what changes smoothly with the variables; for two tests, give --constraint twice"
            raise UsageError("a constraint on whole numbers has no gradient to follow", test.slack.span, hint)
