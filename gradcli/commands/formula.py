"""The formula command, and the short formulas that a run on example inputs shows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradcli import limits
from gradcli.commands.inputs import Input
from gradcli.commands.job import Job, kept_names
from gradcli.commands.matrix_jobs import HessianJob, MatrixJob
from gradcli.commands.numeric import EvalJob, GradJob, NumericJob
from gradcli.commands.request import Request
from gradcli.dtypes import INT
from gradcli.errors import Error, UsageError
from gradcli.formula import sampling
from gradcli.formula.derivatives import jacobian
from gradcli.formula.expression import Expr
from gradcli.formula.interning import fresh_table
from gradcli.formula.joint import Irregular
from gradcli.formula.restated import caveats, restated
from gradcli.formula.sampling import Layout
from gradcli.formula.sizes import Sizing
from gradcli.formula.writing import expressions, in_notation, prepared
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.jacobians.checks import require_holomorphic
from gradcli.jacobians.methods import preferring
from gradcli.lower.program import source_of
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM, all_axes
from gradcli.results import Outcome, is_derivative

if TYPE_CHECKING:
    from gradcli.check.problem import Problem

_SHORT_CHARACTERS, _SHORT_LINES = 240, 4
_SHORT_NODES = 600  # in all that computing the numbers made
_SHORT_SAMPLES = 2  # fewer than the command takes, for speed
_CHECKED_ELEMENTS = 1 << 22


class _Formulas(NamedTuple):
    results: dict[str, Expr]
    notes: list[str]


class FormulaJob(Job):
    @classmethod
    def needs_scalar(cls, request: Request) -> bool:
        return request.hessian

    @property
    def in_numbers(self) -> type[NumericJob]:
        """The job that gives the same results as numbers."""
        return HessianJob if self.request.hessian else GradJob

    def run(self, outcome: Outcome, on_examples: bool = False) -> None:
        write_formulas(self, outcome, on_examples)

    def to_check(self, outcome: Outcome) -> tuple[Problem, Mapping[str, Any], str]:
        """The numbers that the formulas give when they are run as programs."""
        request, numbers = self.request, {}
        if request.notation != "text":
            as_text = FormulaJob(request.replace(notation="text"), self.source, self.given, {}, self.seed)
            as_text.run(outcome := Outcome(request.command))
        for name, text in outcome.results.items():
            source = source_of(str(text))
            inputs = {read: given for read, given in self.inputs.items() if read in source.names.reads}
            run = EvalJob(request.replace(wrt=None, dtype=None, order=1), source, inputs, {}, self.seed)
            numbers[name] = run.computed(["value"])["value"]
        problem = self.in_numbers(request, self.source, self.given, {}, self.seed).problem()
        return problem, numbers, "the formulas, run in their text form at these inputs, "


def write_formulas(job: FormulaJob, outcome: Outcome, invented: bool) -> None:
    request = job.request
    if request.hessian and request.order > 1:
        raise UsageError("--hessian and --order cannot be used together", hint="leave out one of them")
    with limits.room_to_nest(), preferring("algebra"):
        writer = _Writer(job, job.in_numbers)
        names = kept_names(writer.job.names(), request.only)
        results, notes = writer.formulas(names)
        outcome.results.update({name: writer.spelled({name: results[name]}, request.notation) for name in names})
        # As text or LaTeX, the program itself is shown again only when it is asked for.
        shown = [name for name in names if request.only or request.notation == "numpy" or is_derivative(name)]
        outcome.document = writer.spelled({name: results[name] for name in shown}, request.notation)
    if invented:
        ranks = ", ".join(f"{name} {_rank(given.array.ndim)}" for name, given in job.inputs.items())
        outcome.notes.append(f"no inputs were given, so the formulas take {ranks}; give inputs for other shapes")
    outcome.notes += notes


def short_formulas(job: Job, names: Sequence[str]) -> dict[str, str]:
    """One line for each of these results that is a derivative with a short formula."""
    request = job.request
    partial = request.vmap or request.batched or request.index or request.diagonal or job.seeds
    is_tensor = isinstance(job, MatrixJob) and request.order > 1
    if not isinstance(job, NumericJob) or partial or is_tensor or len(job.space.table) > _SHORT_NODES:
        return {}
    # The numbers stand without their formulas, whatever goes wrong here.
    with suppress(Exception), limits.room_to_nest(), preferring("algebra"):
        writer = _Writer(job, type(job), _SHORT_SAMPLES)
        results = writer.formulas(list(filter(is_derivative, names))).results
        texts = {name: writer.spelled({name: result}, "text") for name, result in results.items()}
        return {name: line for name, text in texts.items() if (line := _one_line(text))}
    return {}


def _one_line(text: str) -> str | None:
    *definitions, result = text.splitlines()
    if len(definitions) >= _SHORT_LINES or len(text) > _SHORT_CHARACTERS:
        return None
    return f"{result}, where {', '.join(definitions)}" if definitions else result


def _rank(ndim: int) -> str:
    return ("as a scalar", "as a vector", "as a matrix")[ndim] if ndim < 3 else f"with {ndim} axes"


class _Writer:
    """A job's results as formulas, found by lowering its program at other sizes too."""

    def __init__(self, job: Job, kind: type[NumericJob], samples: int | None = None) -> None:
        self.kind, self.samples = kind, samples
        self.request, self.source, self.seed = job.request, job.source, job.seed
        self.inputs = job.inputs
        self.job = self.lowered(self.inputs)
        self.kinds = {name: given.array.dtype.kind for name, given in self.inputs.items()}
        # The inputs whose values decide a shape.
        self.deciding = {node.params["name"] for node in ordered(self.job.space.guards) if node.op is LEAF}
        self.given: Layout = {}
        for name, (array, *_) in self.inputs.items():
            self.given |= {(name, axis): size for axis, size in enumerate(array.shape) if size > 1}
            is_size = name in self.deciding and name in job.indices and not array.shape
            if is_size and array.real % 1 == 0 and array.real >= 0:
                self.given[name, None] = int(array.real)

    def lowered(self, inputs: dict[str, Input]) -> NumericJob:
        return self.kind(self.request, self.source, inputs, {}, self.seed)

    def spelled(self, results: dict[str, Expr], notation: str) -> str:
        return in_notation(results, self.kinds, notation)

    def resized(self, layout: Layout) -> NumericJob:
        inputs = {}
        for name, given in self.inputs.items():
            array = given.array
            shape = tuple(layout.get((name, axis), size) for axis, size in enumerate(array.shape))
            if (name, None) in layout:
                array = np.asarray(layout[name, None], array.dtype)
            elif shape != array.shape and name in self.deciding and array.size:
                array = _varied(array, shape, keeps_sign=name in self.job.indices)
            elif shape != array.shape:
                array = np.broadcast_to(np.ones((), array.dtype), shape)
            inputs[name] = given._replace(array=array)
        return self.lowered(inputs)

    def fits(self, layout: Layout) -> bool:
        with suppress(Error):
            job = self.resized(layout)
            return not self.kind.needs_scalar(self.request) or job.outputs[0].size == 1
        return False

    def graph(self, job: NumericJob, names: Sequence[str]) -> dict[str, Node]:
        with job.space:
            job = copy(job)
            job.outputs = restated(job.outputs)
            if isinstance(job, MatrixJob) and job.name in names:
                results = job.graph([name for name in names if name != job.name]) | {job.name: _matrix(job)}
            else:
                results = job.graph(names)
            return dict(zip(names, prepared([results[name] for name in names], self.request.notation)))

    def attempts(self) -> Iterator[tuple[list[Layout], bool, str | None]]:
        """Other layouts; whether the given one must share their graph; and what to say of such a formula."""
        free = sampling.freedoms(self.job.outputs, self.given, self.fits)
        growing = {axis for axes, _ in free for axis in axes}
        stuck = ", ".join(dict.fromkeys(axis[0] for axis in self.given if axis not in growing))
        note = f"the formulas keep the sizes of {stuck} that the program ties down" if stuck else None
        if free:
            # Past the program's own numbers, so that a slice such as x[:100] is not taken for all of x.
            literals = [int(digits) for digits in re.findall(r"\b[0-9]{1,3}\b", self.source.tree.text)]
            unlike = sampling.unlike(self.given, free, max([8, *literals]))[: self.samples]
            if not all(any_size for _, any_size in free):
                note = "the formulas hold for multiples of the sizes given"
            yield from [(unlike, True, note), (unlike, False, note)]
            alike = sampling.alike(self.given, free)
            note = "the formulas hold for the sizes given, but depend on how those compare or divide"
            yield from [(alike, True, note), (alike, False, note)]
            note = "the formulas hold only for the sizes given"
        yield [], True, note

    def formulas(self, names: Sequence[str]) -> _Formulas:
        own = self.graph(self.job, names)
        if self.request.notation == "numpy":
            _require_scipy_has(list(own.values()))
        first_order = self.job.order == 1 and not isinstance(self.job, MatrixJob)
        shapes = {name: self.inputs[name].array.shape for name in [*self.job.wrt, *self.inputs]}
        graphs: dict[int, list[dict[str, Node]]] = {}
        for layouts, with_given, note in self.attempts():
            try:
                if id(layouts) not in graphs:
                    graphs[id(layouts)] = [self.graph(self.resized(layout), names) for layout in layouts]
            except Error:
                continue
            with suppress(Irregular), fresh_table():
                sizing = Sizing(shapes, layouts + [self.given] * with_given)
                results = expressions(graphs[id(layouts)] + [own] * with_given, sizing, first_order)
                if with_given or self.agrees(results, own):
                    return _Formulas(results, [*filter(None, [note]), *self.notes(sizing)])
        raise AssertionError("one sample always has a formula")

    def notes(self, sizing: Sizing) -> list[str]:
        followed = {name for name, axis in sizing.axes if axis is None}
        masks = [node.args[0] for node in everything_under(self.job.outputs) if node.op.name == "nonzero"]
        with self.job.space:
            counts = [SUM(cast(mask, INT), axes=all_axes(mask)) for mask in masks if not sizing.counts_masks_once]
        by_value = [node for node in self.job.space.guards if node not in counts]
        fixed = {node.params["name"] for node in ordered(by_value) if node.op is LEAF} - followed
        notes = [f"the formulas hold only for the given value of {', '.join(sorted(fixed))}"] if fixed else []
        return notes + caveats(self.job.outputs)

    def agrees(self, results: dict[str, Expr], own: dict[str, Node]) -> bool:
        """Whether formulas that were found at other sizes give the given sizes' numbers, where those are finite."""
        job = self.lowered(self.inputs)
        with suppress(Error), job.space, np.errstate(all="ignore"):
            expected = Plan(list(self.job.leaves.values()), list(own.values()))
            if expected.peak_bytes > 8 * _CHECKED_ELEMENTS:
                return False
            found = Plan(list(job.leaves.values()), source_of(self.spelled(results, "text")).lower(job.cases))
            return all(map(_close, found(job.arrays), expected(job.arrays)))
        return False


def _require_scipy_has(outputs: list[Node]) -> None:
    for node in everything_under(outputs):
        if node.op.name == "polygamma" and node.is_complex:
            raise UsageError("SciPy has no polygamma of complex numbers, which this needs", node.span, "use --as text")


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    if np.shape(found) != np.shape(expected):
        return False
    finite = np.isfinite(found) & np.isfinite(expected)
    found, expected = (np.asarray(x)[finite].astype(complex) for x in (found, expected))
    return np.allclose(found, expected, 1e-4, 1e-4 * np.abs(expected).max(initial=1e-6))


def _varied(array: np.ndarray, shape: tuple[int, ...], keeps_sign: bool) -> np.ndarray:
    """Values like these in another shape, mixed so that a mask of them keeps no telling number of elements."""
    random = np.random.default_rng(shape)
    drawn = random.choice(array.ravel(), shape)
    if array.dtype.kind == "b":
        return random.random(shape) < 0.5
    return drawn if keeps_sign else (drawn * random.choice([1, 1, -1, 4, 0.25], shape)).astype(array.dtype)


def _matrix(job: MatrixJob) -> Node:
    job.selection()  # refuses a Hessian of several elements
    outputs, variables = job.outputs, job.variables
    matrix = jacobian(job.rows(outputs, variables), variables)
    if require_holomorphic(matrix, outputs, variables) is not matrix:
        message = "a formula for a complex derivative needs a program without abs, conj, real or imag of its variable"
        raise UsageError(message, hint="use the gradient, or give the real and imaginary parts as two variables")
    return matrix
