"""The formula command, and the short formulas that a run on example inputs shows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.commands.inputs import Input, leaves_for
from gradcli.commands.job import Job, kept_names
from gradcli.commands.matrix_jobs import HessianJob, JacobianJob, MatrixJob
from gradcli.commands.numeric import EvalJob, GradJob, NumericJob, VjpJob
from gradcli.commands.request import Request
from gradcli.errors import Error, Note, UsageError, did_you_mean
from gradcli.formula.jacobian import derivative_matrix
from gradcli.formula.notations import NOTATIONS, TEXT
from gradcli.formula.search import Arrays, Formulas, Problem, Trace, find_formulas
from gradcli.functions.arguments import as_array
from gradcli.graph.node import Node
from gradcli.lower.program import CONSTANTS, Source, source_of
from gradcli.results import Outcome, is_derivative

if TYPE_CHECKING:
    from gradcli.check.problem import Problem as CheckProblem
    from gradcli.codegen.function import Code

_NAME = re.compile(r"[^\W\d]\w*")
_MOST_DRAWN = 1 << 16  # A larger cotangent has one value throughout.
_SHORT_CHARACTERS, _SHORT_LINES = 240, 4
_SHORT_NODES = 600  # A run that made more nodes than this shows no formulas.
_SHORT_TRIALS = 2  # This is fewer than the command takes, for speed.


class FormulaJob(Job):
    @classmethod
    def needs_scalar(cls, request: Request) -> bool:
        return request.hessian

    def in_numbers(self, source: Source | None = None) -> NumericJob:
        """The job that gives the same results as numbers. Each cotangent is a seed under its own name."""
        request, cotangents = self.request, self.request.cotangent
        kind = HessianJob if request.hessian else JacobianJob if request.jacobian else VjpJob if cotangents else GradJob
        inputs = {name: given for name, given in self.inputs.items() if name not in cotangents}
        job = kind(request, source or self.source, inputs, {}, self.seed)
        _add_cotangents(job)
        job.seeds |= {name: self.inputs[name] for name in cotangents if name in self.inputs}
        return job

    def _validate(self) -> None:
        request = self.request
        asked = {"--hessian": request.hessian, "--jacobian": request.jacobian, "--cotangent": request.cotangent}
        flags = [flag for flag, given in (asked | {"--order": request.order > 1}).items() if given]
        if len(flags) > 1:
            raise UsageError(f"{flags[0]} and {flags[1]} cannot be used together", hint="leave out one of them")
        if request.name is not None and not NOTATIONS[request.notation].language:
            raise UsageError("--name names the function in C, Fortran, Julia or MATLAB", hint="add --as c, or drop it")
        for name in request.cotangent:
            if not _NAME.fullmatch(name) or name in CONSTANTS or name in self.source.names.reads:
                message = f"for a formula, --cotangent takes a name that the program does not use, not {name!r}"
                raise UsageError(message, hint="try --cotangent dy; vjp takes its value")
        if len(set(request.cotangent)) < len(request.cotangent):
            raise UsageError("--cotangent names an input twice")
        definitions = _definitions(self)
        for name in request.keep:
            if name not in definitions:
                hint = did_you_mean(name, definitions) or f"it defines {', '.join(definitions) or 'none'}"
                raise UsageError(f"--keep names {name}, which is not a value that the program defines", hint=hint)

    def _writer(self, job: NumericJob, names: Sequence[str]) -> Code | Formulas:
        request, notation = self.request, NOTATIONS[self.request.notation]
        if not notation.language:
            return find_formulas(_problem(job, names), notation)
        from gradcli.codegen import function

        # The code computes in double precision, whatever the inputs came in.
        widened = {name: _widened(given, name in job.indices) for name, given in job.inputs.items()}
        job = type(job)(request.replace(dtype=None), job.source, widened, {}, job.seed)
        _add_cotangents(job)
        inputs = {name: job.leaves[name] for name in [*self.inputs, *job.seeds]}
        name = "derivatives" if request.name is None else request.name
        problem = function.Problem(name, self.source.tree.text, inputs, job.indices, _definitions(job))
        with job.space:
            return function.Code(problem, job.graph(names), notation.language())

    def run(self, outcome: Outcome, on_examples: bool = False) -> None:
        self._validate()
        request, notation = self.request, NOTATIONS[self.request.notation]
        source = copy(self.source)
        if notation.printer:  # A kept definition is set apart from equal values, as a variable is.
            source.names = source.names._replace(variables={*source.names.variables, *request.keep})
        job = self.in_numbers(source)
        names = kept_names(job.names(), request.only)
        with limits.room_to_nest():
            writer = self._writer(job, names)
            # As text or LaTeX, the program itself is shown again only when it is asked for.
            outcome.document = writer.written(
                names if request.only or notation.is_code else list(filter(is_derivative, names))
            )
            outcome.results.update({name: writer.written([name]) for name in names})
        if on_examples and notation.language:
            shapes = ", ".join(f"{name} of shape {given.array.shape}" for name, given in self.inputs.items())
            outcome.remarks.append(f"no inputs were given, so the code takes {shapes}; give inputs for other shapes")
        elif on_examples:
            ranks = ", ".join(f"{name} {_rank(given.array.ndim)}" for name, given in self.inputs.items())
            outcome.remarks.append(f"no inputs were given, so the formulas take {ranks}; give inputs for other shapes")
        outcome.notes += [Note("restricted", message) for message in writer.notes]

    def to_check(self, outcome: Outcome) -> tuple[CheckProblem, Mapping[str, Any], str]:
        """The numbers that the formulas give when they are run as programs."""
        request, numbers, job = self.request, {}, self.in_numbers()
        if NOTATIONS[request.notation].language:
            hint = "check the same program and inputs with grad, vjp, jacobian or hessian, whose graph the code is"
            raise UsageError(f"--check cannot run code in {request.notation}", hint=hint)
        if request.notation != TEXT.name:
            as_text = FormulaJob(request.replace(notation=TEXT.name), self.source, self.given, {}, self.seed)
            as_text.run(outcome := Outcome(request.command))
        for name, text in outcome.results.items():
            source = source_of(str(text))
            inputs = {read: given for read, given in (self.inputs | job.seeds).items() if read in source.names.reads}
            run = EvalJob(request.replace(wrt=None, dtype=None, order=1), source, inputs, {}, self.seed)
            numbers[name] = run.computed(["value"])["value"]
        job.seeds = {f"cotangent {place}": given for place, given in enumerate(job.seeds.values())}
        return job.problem(), numbers, "the formulas, run in their text form at these inputs, "


def _add_cotangents(job: NumericJob) -> None:
    """Give the job an input like each output, under the names of --cotangent. Its values serve only for checks."""
    job.require_cotangents()
    for seed, (name, y) in enumerate(zip(job.request.cotangent, job.outputs)):
        values = np.random.default_rng(seed).uniform(0.5, 1.5, y.shape if y.size <= _MOST_DRAWN else ())
        job.seeds[name] = Input(np.broadcast_to(values * (1 + 0.5j) if y.is_complex else values, y.shape))
    with job.space:
        job.leaves |= leaves_for(job.seeds)


def _widened(given: Input, is_index: bool) -> Input:
    dtype = given.array.dtype
    if is_index or dtypes.is_bool(dtype) or dtypes.is_complex(dtype):
        return given
    return given._replace(array=given.array.astype(dtypes.FLOAT, copy=False))


def _definitions(job: Job) -> dict[str, Node]:
    """The arrays and numbers that the program names."""
    found = {}
    for name, value in job.space.scope.items():
        if name not in job.inputs and isinstance(value, Node | list | int | float | complex):
            with job.space, suppress(Error):
                found[name] = as_array(value)
    return found


def short_formulas(job: Job, names: Sequence[str]) -> dict[str, str]:
    """One line for each of these results that is a derivative with a short formula."""
    request = job.request
    is_partial = request.vmap or request.batched or request.index or request.diagonal or job.seeds
    is_tensor = isinstance(job, MatrixJob) and request.order > 1
    if not isinstance(job, NumericJob) or is_partial or is_tensor or len(job.space.table) > _SHORT_NODES:
        return {}
    # The numbers stand without their formulas, whatever goes wrong here.
    with suppress(Exception), limits.room_to_nest():
        formulas = find_formulas(_problem(job, list(filter(is_derivative, names))), TEXT, _SHORT_TRIALS)
        return {name: line for name in formulas.results if (line := _one_line(formulas.written([name])))}
    return {}


def _one_line(text: str) -> str | None:
    *definitions, result = text.splitlines()
    if len(definitions) >= _SHORT_LINES or len(text) > _SHORT_CHARACTERS:
        return None
    return f"{result}, where {', '.join(definitions)}" if definitions else result


def _rank(ndim: int) -> str:
    return ("as a scalar", "as a vector", "as a matrix")[ndim] if ndim < 3 else f"with {ndim} axes"


def _problem(job: NumericJob, names: Sequence[str]) -> Problem:
    """These results of a job, as something that can be traced at other sizes."""
    cotangents = job.request.cotangent

    def trace(arrays: Arrays) -> Trace:
        inputs = {name: given._replace(array=arrays[name]) for name, given in job.inputs.items()}
        traced = type(job)(job.request, job.source, inputs, {}, job.seed)
        _add_cotangents(traced)
        return Trace(
            traced.space, traced.leaves, traced.outputs, partial(_derived, traced, names), _definitions(traced)
        )

    return Problem(
        trace,
        {name: given.array for name, given in job.inputs.items()},
        job.wrt,
        job.indices,
        job.source.tree.text,
        first_order=job.order == 1 and not isinstance(job, MatrixJob),
        needs_scalar=job.needs_scalar(job.request),
        jacobian=job.name if isinstance(job, JacobianJob) and job.name in names else None,
        kept=job.request.keep,
        cotangents={name: job.seeds[name].array for name in cotangents},
    )


def _derived(job: NumericJob, names: Sequence[str], outputs: list[Node]) -> dict[str, Node]:
    job = copy(job)
    job.outputs = outputs
    if not (isinstance(job, MatrixJob) and job.name in names):
        return job.graph(names)
    job.selection()  # This refuses the Hessian of several elements.
    results = job.graph([name for name in names if name != job.name])
    results[job.name] = derivative_matrix(outputs, job.variables, isinstance(job, HessianJob))
    return {name: results[name] for name in names}
