"""--check and --expect: putting a finished job's results before the independent judges in `gradcli.check`."""

from __future__ import annotations

from typing import Any

from gradcli.check.expect import compare
from gradcli.check.problem import Claim, Problem, Value
from gradcli.commands.derivatives import gradient_name, matrix_selection, numbered
from gradcli.commands.inputs import BINDING, Input, Reader
from gradcli.commands.job import Job
from gradcli.commands.options import MATRICES
from gradcli.errors import UsageError, did_you_mean
from gradcli.lower.program import source_of
from gradcli.results import Outcome


def check(job: Job, outcome: Outcome) -> None:
    from gradcli.check.verify import verify

    problem = _problem(job)
    results: Any = {name: result for name, result in outcome.results.items() if name in problem.claims}
    details, summary, reasons = verify(problem, results)
    outcome.extra["check"] = details
    if details["entries"]:
        outcome.notes.append(f"check passed: {summary}" if details["status"] == "passed" else f"checked: {summary}")
    for reason in reasons:
        outcome.fail(3, f"{'check failed' if details['status'] == 'failed' else 'unchecked'}: {reason}")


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
        """Arbitrary precision reads what was typed, unless that draws numbers or reads an input."""
        if not precise or given.text is None or request.dtype or "rand" in given.text:
            return Value(given.array)
        source = source_of(given.text)
        return Value(given.array, None if source.names.reads.keys() & job.inputs.keys() else source.tree)

    seeds = [(*key.split(" "), value(given)) for key, given in job.seeds.items()]
    return Problem(
        program=job.source.tree,
        inputs={name: value(given) for name, given in job.inputs.items()},
        claims=_claims(job),
        wrt=job.wrt,
        indices=frozenset(job.indices),
        tangents={name: seed for role, name, seed in seeds if role == "tangent"},
        cotangents=[seed for role, _, seed in seeds if role == "cotangent"],
        seed=job.seed,
        batched=request.batched,
        picked=matrix_selection(job).ranges if request.command in MATRICES else (),
        vmap=dict(request.vmap),
        out_axis=request.out_axis or 0,
        takes_limits=precise,
        digits=request.digits,
    )


def expect(job: Job, reader: Reader, outcome: Outcome) -> None:
    request, reports = job.request, {}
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
