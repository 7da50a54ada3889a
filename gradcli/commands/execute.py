"""Carrying out a request that has a program: inputs, results, then the checks on them."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from gradcli import limits
from gradcli.commands.derivatives import kept_names, result_names
from gradcli.commands.inputs import BINDING, Input, Reader
from gradcli.commands.job import Job
from gradcli.commands.job_cache import JobCache
from gradcli.commands.options import DERIVATIVES, NUMERIC
from gradcli.commands.request import Request
from gradcli.errors import ComputeError, UsageError
from gradcli.lower.program import source_of
from gradcli.results import Outcome


def execute(request: Request, reader: Reader | None = None, jobs: JobCache | None = None) -> Outcome:
    try:
        with limits.memory_limited(request.max_memory):
            return _execute(request, reader or Reader(request), jobs)
    except MemoryError:
        raise ComputeError("the machine ran out of memory", hint="use smaller arrays") from None


def _execute(request: Request, reader: Reader, jobs: JobCache | None) -> Outcome:
    outcome = Outcome(request.command)
    source = source_of(request.program)
    inputs = reader.bind(source)
    invented = not request.inputs and bool(source.required or request.wrt)
    if invented:
        inputs = _module("examples").example_inputs(source, request)
    reusable = not invented and request.command in NUMERIC
    job = (jobs.job if jobs and reusable else Job)(
        request, source, inputs, _seeds(request, reader, inputs), reader.seed
    )
    outcome.wrt = job.wrt
    outcome.inputs = {name: given.array for name, given in job.inputs.items()}
    outcome.warnings += reader.warnings + job.warnings
    if request.command == "formula":
        _module("formula").write_formulas(job, outcome, invented)
    else:
        _compute(job, outcome, invented)
    if request.check:
        _module("trust").check(job, outcome)
    if request.expect:
        _module("trust").expect(job, reader, outcome)
    if request.strict and outcome.warnings:
        outcome.fail(3, "--strict met a warning")
    return outcome


@cache
def _module(name: str) -> Any:
    """A sibling module, imported only on the path that needs it."""
    return import_module(f"gradcli.commands.{name}")


def _compute(job: Job, outcome: Outcome, invented: bool) -> None:
    request = job.request
    examples = {f"input_{name}": array for name, array in outcome.inputs.items() if invented}
    if request.command == "minimize":
        method = _module("minimize")
        names = method.result_names(job)
    else:
        ordinary = "sparse" if request.sparse or request.diagonal else "numeric"
        method = _module("precise" if request.precise or request.digits else ordinary)
        names = result_names(job)
    kept = kept_names([*names, *examples], request.only)
    wanted = [name for name in kept if name not in examples]
    method.compute(job, wanted, outcome)
    results = outcome.results | examples
    outcome.results = {name: results[name] for name in kept}
    if invented:
        if request.command in DERIVATIVES and not (
            request.json or request.output or request.format not in (None, "text")
        ):
            outcome.formulas = _module("formula").short_formulas(job, wanted)
        outcome.notes.append(f"no inputs were given, so these results use example values for {', '.join(job.inputs)}")


def _seeds(request: Request, reader: Reader, inputs: dict[str, Input]) -> dict[str, Input]:
    seeds = {f"cotangent {n}": reader.value(text, "--cotangent", inputs) for n, text in enumerate(request.cotangent)}
    for word in request.tangent:
        if not (match := BINDING.fullmatch(word)):
            raise UsageError(f"--tangent takes NAME=VALUE, not {word!r}")
        seeds[f"tangent {match[1]}"] = reader.value(match[2], f"--tangent {match[1]}", inputs)
    return seeds
