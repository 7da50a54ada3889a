"""The formula command, and the short formulas that a run on example inputs shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from gradcli import limits
from gradcli.commands.job import Job, kept_names
from gradcli.commands.matrix_jobs import HessianJob, MatrixJob
from gradcli.commands.numeric import EvalJob, GradJob, NumericJob
from gradcli.commands.request import Request
from gradcli.errors import UsageError
from gradcli.formula.jacobian import derivative_matrix
from gradcli.formula.notations import NOTATIONS, TEXT
from gradcli.formula.search import Arrays, Problem, Trace, find_formulas
from gradcli.graph.node import Node
from gradcli.lower.program import source_of
from gradcli.results import Outcome, is_derivative

if TYPE_CHECKING:
    from gradcli.check.problem import Problem as CheckProblem

_SHORT_CHARACTERS, _SHORT_LINES = 240, 4
_SHORT_NODES = 600  # A run that made more nodes than this shows no formulas.
_SHORT_TRIALS = 2  # This is fewer than the command takes, for speed.


class FormulaJob(Job):
    @classmethod
    def needs_scalar(cls, request: Request) -> bool:
        return request.hessian

    def in_numbers(self) -> NumericJob:
        """The job that gives the same results as numbers."""
        kind = HessianJob if self.request.hessian else GradJob
        return kind(self.request, self.source, self.inputs, {}, self.seed)

    def run(self, outcome: Outcome, on_examples: bool = False) -> None:
        request, notation = self.request, NOTATIONS[self.request.notation]
        if request.hessian and request.order > 1:
            raise UsageError("--hessian and --order cannot be used together", hint="leave out one of them")
        job = self.in_numbers()
        names = kept_names(job.names(), request.only)
        with limits.room_to_nest():
            formulas = find_formulas(_problem(job, names), notation)
            outcome.results.update({name: formulas.written([name]) for name in names})
            # As text or LaTeX, the program itself is shown again only when it is asked for.
            shown = names if request.only or notation.is_code else list(filter(is_derivative, names))
            outcome.document = formulas.written(shown)
        if on_examples:
            ranks = ", ".join(f"{name} {_rank(given.array.ndim)}" for name, given in self.inputs.items())
            outcome.remarks.append(f"no inputs were given, so the formulas take {ranks}; give inputs for other shapes")
        outcome.remarks += formulas.notes

    def to_check(self, outcome: Outcome) -> tuple[CheckProblem, Mapping[str, Any], str]:
        """The numbers that the formulas give when they are run as programs."""
        request, numbers = self.request, {}
        if request.notation != TEXT.name:
            as_text = FormulaJob(request.replace(notation=TEXT.name), self.source, self.given, {}, self.seed)
            as_text.run(outcome := Outcome(request.command))
        for name, text in outcome.results.items():
            source = source_of(str(text))
            inputs = {read: given for read, given in self.inputs.items() if read in source.names.reads}
            run = EvalJob(request.replace(wrt=None, dtype=None, order=1), source, inputs, {}, self.seed)
            numbers[name] = run.computed(["value"])["value"]
        return self.in_numbers().problem(), numbers, "the formulas, run in their text form at these inputs, "


def short_formulas(job: Job, names: Sequence[str]) -> dict[str, str]:
    """One line for each of these results that is a derivative with a short formula."""
    request = job.request
    partial = request.vmap or request.batched or request.index or request.diagonal or job.seeds
    is_tensor = isinstance(job, MatrixJob) and request.order > 1
    if not isinstance(job, NumericJob) or partial or is_tensor or len(job.space.table) > _SHORT_NODES:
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

    def trace(arrays: Arrays) -> Trace:
        inputs = {name: given._replace(array=arrays[name]) for name, given in job.inputs.items()}
        traced = type(job)(job.request, job.source, inputs, {}, job.seed)
        return Trace(traced.space, traced.leaves, traced.outputs, partial(_derived, traced, names))

    arrays = {name: given.array for name, given in job.inputs.items()}
    first_order = job.order == 1 and not isinstance(job, MatrixJob)
    return Problem(
        trace, arrays, job.wrt, job.indices, job.source.tree.text, first_order, job.needs_scalar(job.request)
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
