"""--check and --expect: putting a finished job's results before the independent judges in `gradcli.check`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.check.expect import compare
from gradcli.check.problem import Claim, Problem, Value
from gradcli.commands import numeric
from gradcli.commands.derivatives import gradient_name, matrix_selection, numbered
from gradcli.commands.inputs import BINDING, Input, Reader
from gradcli.commands.job import Job
from gradcli.commands.options import MATRICES
from gradcli.errors import ComputeError, UsageError, did_you_mean
from gradcli.lower.program import source_of
from gradcli.results import Outcome


class _Subject(NamedTuple):
    """Numbers to check, what they claim to be, and how they stand for what the user was given."""

    problem: Problem
    results: Mapping[str, Any]
    remark: str = ""


def check(job: Job, outcome: Outcome) -> None:
    from gradcli.check.verify import verify

    gather = {"formula": _formulas, "minimize": _point_found}.get(job.request.command)
    try:
        problem, results, remark = gather(job, outcome) if gather else _Subject(_problem(job), outcome.results)
    except ComputeError as error:
        outcome.extra["check"] = {"status": "unchecked", "method": "nothing was compared", "entries": 0, "max_error": 0}
        outcome.fail(3, f"unchecked: there are no numbers to check at these inputs: {error.message}")
        return
    details, summary, reasons = verify(problem, {name: results[name] for name in results if name in problem.claims})
    outcome.extra["check"] = details | {"method": remark + details["method"]}
    if details["entries"]:
        outcome.notes.append(f"check{' passed' * (details['status'] == 'passed')}: {remark}{summary}")
    for reason in reasons:
        outcome.fail(3, f"{'check failed' if details['status'] == 'failed' else 'unchecked'}: {reason}")


def _computed(job: Job, names: Sequence[str]) -> dict[str, Any]:
    scratch = Outcome(job.request.command)
    numeric.compute(job, names, scratch)
    return scratch.results


def _formulas(job: Job, outcome: Outcome) -> _Subject:
    """The numbers that the formulas give when they are run as programs."""
    from gradcli.commands.formula import write_formulas

    request, written, numbers = job.request, outcome, {}
    if request.notation != "text":
        as_text = Job(request.replace(notation="text"), job.source, job.given, {}, job.seed)
        write_formulas(as_text, written := Outcome("formula"), False)
    for name, text in written.results.items():
        source = source_of(str(text))
        inputs = {read: given for read, given in job.inputs.items() if read in source.names.reads}
        run = Job(request.replace(command="eval", wrt=None, dtype=None, order=1), source, inputs, {}, job.seed)
        numbers[name] = _computed(run, ["value"])["value"]
    derived = Job(
        request.replace(command="hessian" if request.hessian else "grad"), job.source, job.given, {}, job.seed
    )
    return _Subject(_problem(derived), numbers, "the formulas, run in their text form at these inputs, ")


def _point_found(job: Job, outcome: Outcome) -> _Subject:
    """What a fit reports of its last point, and the derivative that told it to stop there."""
    from gradcli.commands import minimize

    found, fits_squares = outcome, job.request.method == "lsq"
    if not outcome.results.keys() >= set(job.wrt):  # --only has dropped the point
        minimize.compute(job, minimize.result_names(job), found := Outcome("minimize"))
    point: Any = {name: found.results[name] for name in job.wrt}
    inputs = job.inputs | {name: Input(np.asarray(x), job.inputs[name].weak) for name, x in point.items()}
    command = "jacobian" if fits_squares else "grad"
    there = Job(job.request.replace(command=command, wrt=tuple(job.wrt), dtype=None), job.source, inputs, {}, job.seed)
    names = [command] if fits_squares else [gradient_name(1, name) for name in job.wrt]
    results, problem = _computed(there, names), _problem(there)
    claims = {name: problem.claims[name]._replace(vanishes=not fits_squares) for name in names}
    reported: Any = {name: result for name, result in outcome.results.items() if name not in job.wrt}
    if "value" in reported:
        claims["value"] = Claim("squares" if fits_squares else "value")
        results["value"] = reported["value"].reshape(() if fits_squares else job.outputs[0].shape)
    for place, name in enumerate(f"stderr_{variable}" for variable in job.wrt):
        if name in reported and np.isfinite(reported[name]).all():
            claims[name], results[name] = Claim("stderr", place), reported[name]
    return _Subject(problem._replace(claims=claims), results, "at the point found (not the steps to it), ")


def _claims(job: Job) -> dict[str, Claim]:
    request, count = job.request, len(job.outputs)
    claims = {name: Claim("value", place) for place, name in enumerate(numbered("value", count))}
    if request.command in MATRICES:
        claims[request.command] = Claim("diagonal" if request.diagonal else request.command, 0, request.order)
    elif request.command == "jvp":
        claims |= {name: Claim("jvp", place) for place, name in enumerate(numbered("jvp", count))}
    elif request.command == "grad":
        for order in range(1, request.order + 1):
            claims |= {gradient_name(order, name): Claim("grad", place, order) for place, name in enumerate(job.wrt)}
    else:
        claims |= {f"{request.command}_{name}": Claim(request.command, place) for place, name in enumerate(job.wrt)}
    return claims


def _problem(job: Job) -> Problem:
    request = job.request
    precise = request.precise or bool(request.digits)

    def value(given: Input) -> Value:
        """Arbitrary precision reads what was typed."""
        return Value(given.array, source_of(given.text).tree if precise and given.text and not request.dtype else None)

    seeds = [(key.split(" "), value(given)) for key, given in job.seeds.items()]
    return Problem(
        program=job.source.tree,
        inputs={name: value(given) for name, given in job.inputs.items()},
        claims=_claims(job),
        wrt=job.wrt,
        indices=frozenset(job.indices),
        tangents={name: seed for (role, name), seed in seeds if role == "tangent"},
        cotangents=[seed for (role, _), seed in seeds if role == "cotangent"],
        seed=job.seed,
        batched=request.batched,
        picked=matrix_selection(job).ranges if request.command in MATRICES else (),
        vmap=dict(request.vmap),
        out_axis=request.out_axis or 0,
        takes_limits=precise,
        digits=request.digits,
    )


def expect(job: Job, reader: Reader, outcome: Outcome) -> None:
    request = job.request
    reports: dict[str, dict[str, Any]] = {}
    for word in request.expect:
        if not (match := BINDING.fullmatch(word)):
            raise UsageError(f"--expect takes NAME=VALUE, not {word!r}", hint=f"NAME is one of {_listed(outcome)}")
        name = match[1]
        result: Any = outcome.results.get(name)
        if result is None:
            hint = "add it to --only" if request.only and name in _claims(job) else did_you_mean(name, outcome.results)
            raise UsageError(f"--expect names {name}, but the results are {_listed(outcome)}", hint=hint)
        yours = reader.value(match[2], f"--expect {name}", job.given)
        comparison = compare(name, result, yours.array, request.rtol, request.atol)
        if reports.get(name, {}).get("status") != "failed":
            reports[name] = comparison.details
        if comparison.matches:
            outcome.notes.append(comparison.message)
        else:
            outcome.fail(3, f"--expect failed: {comparison.message}")
    outcome.extra["expect"] = reports


def _listed(outcome: Outcome) -> str:
    return ", ".join(outcome.results)
