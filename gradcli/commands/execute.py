"""Carrying out a request that has a program: inputs, results, then the checks on them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from gradcli import limits
from gradcli.commands.catalog import COMMANDS
from gradcli.commands.inputs import Reader
from gradcli.commands.job import Job
from gradcli.commands.job_cache import JobCache
from gradcli.commands.request import Request
from gradcli.control.chunks import is_retrying, retried_in_chunks
from gradcli.errors import ComputeError, UsageError
from gradcli.results import Outcome


def execute(request: Request, reader: Reader | None = None, jobs: JobCache | None = None) -> Outcome:
    try:
        with limits.memory_limited(request.max_memory), _threads_limited(request.threads):
            return _execute(request, reader or Reader(request), jobs)
    except MemoryError:
        raise ComputeError("the machine ran out of memory", hint="use smaller arrays") from None


def _threads_limited(threads: int | None) -> AbstractContextManager[None]:
    """The limit holds for the whole job, since SciPy's solvers call BLAS between the runs of a graph."""
    if threads is None:
        return nullcontext()
    from gradcli.backends.threads import blas_limited

    return blas_limited(threads)


def job_class(request: Request) -> type[Job]:
    load = COMMANDS[request.command].job
    assert load, "only a command that takes a program can be executed"
    return load()


def _execute(request: Request, reader: Reader, jobs: JobCache | None) -> Outcome:
    command, kind = COMMANDS[request.command], job_class(request)
    inputs = reader.bind(source := kind.source_for(request))
    if on_examples := not request.inputs and bool(source.required or request.wrt):
        from gradcli.commands.examples import example_inputs

        inputs = example_inputs(source, request, kind.needs_scalar(request))
    for name in (name for name, given in inputs.items() if given.labels and command.writes_formulas):
        raise UsageError(
            f"a formula cannot hold the text {name}", hint=f"compare it in an input: is_a=\"{name} == 'a'\""
        )
    if (uncertain := [name for name, given in inputs.items() if given.error]) or request.covariance is not None:
        if not command.job_with_errors:
            raise UsageError(f"{uncertain[0]} has a standard error, which only eval carries")
        kind = command.job_with_errors()
    seeds = {} if command.writes_formulas else kind.seeds_for(request, reader, inputs)  # A formula's is a name.
    arguments = request, source, inputs, seeds, reader.seed

    def computed() -> tuple[Job, Outcome]:
        is_reused = kind.reusable and not on_examples and not is_retrying()
        job = jobs.job(kind, *arguments) if jobs and is_reused else kind(*arguments)
        outcome = Outcome(request.command)
        outcome.wrt = job.wrt
        outcome.inputs = {name: given.array for name, given in job.inputs.items() if not given.labels}
        outcome.warnings += reader.warnings + job.warnings
        job.run(outcome, on_examples)
        outcome.notes[:0] = [*reader.notes, *job.notes(outcome)]
        return job, outcome

    job, outcome = retried_in_chunks(computed)
    printed_as_text = not (request.json or request.output) and request.format in (None, "text")
    if on_examples and printed_as_text and "derivatives" in command.groups:
        from gradcli.commands.formula import short_formulas

        outcome.formulas = short_formulas(job, list(outcome.results))
    if request.check or request.expect:
        from gradcli.commands.verification import verify_outcome

        verify_outcome(job, reader, outcome)
    if request.strict and outcome.warnings:
        outcome.fail(3, "--strict met a warning")
    return outcome
