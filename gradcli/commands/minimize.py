"""The `minimize` command: what it refuses, which method runs, and what is handed back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcli.commands.job import Job
from gradcli.dtypes import real_dtype
from gradcli.errors import INTERRUPTED, UsageError
from gradcli.fitting.broadcasts import broadcast_warnings
from gradcli.fitting.objective import Search, to_host
from gradcli.progress import progress
from gradcli.results import Outcome


def result_names(job: Job) -> list[str]:
    _require_options(job)
    _require_objective(job)
    own = ["value", "history", *[f"stderr_{name}" for name in job.wrt if job.request.method == "lsq"]]
    for name in job.wrt:
        if name in own or name == "_meta":
            raise UsageError(f"the variable {name} has the name of one of the results", hint="rename it")
    return [*job.wrt, *own]


def _require_options(job: Job) -> None:
    request = job.request
    if request.wrt is None and len(job.inputs) > 1:
        hint = f"name the ones to fit, as in --wrt {','.join(job.wrt[:2])}; the others stay as they are"
        raise UsageError(f"minimize needs --wrt, since there are several inputs: {', '.join(job.inputs)}", hint=hint)
    for flag, given in (("--lr", request.lr is not None), ("--sparse", request.sparse)):
        if given and request.method in ("lbfgs", "lsq"):
            raise UsageError(f"{flag} does not apply to --method {request.method}", hint="it is for sgd and adam")
    if request.lr is not None and not np.isfinite(request.lr):
        raise UsageError("--lr must be a finite number")


def _require_objective(job: Job) -> None:
    outputs, span = job.outputs, job.source.tree.output.span
    if job.request.method == "lsq":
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


def _method(job: Job) -> tuple[type[Search], int | None]:
    """The search, and its number of steps if that is known."""
    if job.request.method == "lbfgs":
        from gradcli.fitting.lbfgs import Lbfgs

        return Lbfgs, None
    if job.request.method == "lsq":
        from gradcli.fitting.least_squares import LeastSquares

        return LeastSquares, None
    from gradcli.fitting.descent import STEPS, Descent

    return Descent, STEPS if job.request.steps is None else job.request.steps


def compute(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    outcome.warnings += broadcast_warnings(job.outputs)
    method, steps = _method(job)
    with progress(job.request.method, steps) as report, np.errstate(all="ignore"):
        search = method(job, report)
        try:
            search.run()
        except KeyboardInterrupt:
            if search.best is None:
                raise
            search.interrupted()
            outcome.fail(INTERRUPTED, f"interrupted after {len(search.history):,} steps; the best point is given")
        assert search.best
        value, point = search.best
        dtype = real_dtype(np.result_type(*[y.dtype for y in job.outputs if y.is_inexact]))
        outcome.results.update(zip(job.wrt, map(to_host, point)))
        outcome.results.update(value=np.array(value, dtype), history=np.array(search.history, dtype))
        outcome.results.update(search.further_results(wanted))
    if search.failure:
        outcome.fail(1, search.failure)
    outcome.backend = search.backend
    outcome.warnings += search.warnings
    outcome.notes += search.notes
