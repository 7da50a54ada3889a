"""Finding formulas that hold for all sizes, by tracing a program at several and comparing the graphs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error
from gradcli.formula.expression import Expr, fresh_table
from gradcli.formula.notations import TEXT, Notation
from gradcli.formula.preparation import caveats, cleaned, with_textbook_rules
from gradcli.formula.printers.text import Printer
from gradcli.formula.renderer import Renderer
from gradcli.formula.rules import along_axes, closed_forms, linear_algebra, loops, subscripts  # noqa: F401
from gradcli.formula.rules.translator import Translator
from gradcli.formula.sizes.inference import SizeFormulas
from gradcli.formula.sizes.trials import Trial, free_axes, similar_trials, unrelated_trials
from gradcli.formula.sizes.zipped import NoCommonFormula, ZippedGraph
from gradcli.functions.indexing import NONZERO
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.jacobians.methods import preferring
from gradcli.lower.program import source_of
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM, all_axes

Arrays: TypeAlias = Mapping[str, np.ndarray]
_CHECKED_ELEMENTS = 1 << 22


class Trace(NamedTuple):
    """A program's graph on some inputs. `derive` builds the wanted results, by name, from a rewritten `outputs`."""

    space: Workspace
    leaves: dict[str, Node]
    outputs: list[Node]
    derive: Callable[[list[Node]], dict[str, Node]]


class Problem(NamedTuple):
    trace: Callable[[Arrays], Trace]
    inputs: Arrays
    wrt: Sequence[str]  # A size is named after one of these inputs, where it can be.
    indices: Collection[str] = ()  # These inputs serve only as indices or sizes.
    text: str = ""  # Trials avoid the numbers in the program's text.
    first_order: bool = False
    needs_scalar: bool = False  # Only sizes that leave the output one number are tried.


class Formulas(NamedTuple):
    results: dict[str, Expr]
    notes: list[str]  # They say where the formulas hold.
    printer: type[Printer]
    inputs: Arrays

    def written(self, names: Sequence[str]) -> str:
        """These results, as one document."""
        return self.printer.document({name: self.results[name] for name in names}, self.inputs)


def find_formulas(problem: Problem, notation: Notation = TEXT, most_trials: int | None = None) -> Formulas:
    """Expressions for the problem's results, which the notation's printer can write. Fewer trials are quicker."""
    with preferring("algebra"):
        return _Search(problem, notation).formulas(most_trials)


def _inputs_under(nodes: Sequence[Node]) -> set[str]:
    return {node.params["name"] for node in ordered(nodes) if node.op is LEAF}


class _Search:
    def __init__(self, problem: Problem, notation: Notation) -> None:
        self.problem, self.printer = problem, notation.printer()
        self.trace = problem.trace(problem.inputs)
        self.deciding = _inputs_under(list(self.trace.space.guards))  # The values of these inputs decide a shape.
        self.given: Trial = {}
        for name, array in problem.inputs.items():
            self.given |= {(name, axis): size for axis, size in enumerate(array.shape) if size > 1}
            is_size = name in self.deciding and name in problem.indices and not array.shape
            if is_size and array.real % 1 == 0 and array.real >= 0:
                self.given[name, None] = int(array.real)

    def resized(self, trial: Trial) -> Trace:
        inputs = dict(self.problem.inputs)
        for name, array in inputs.items():
            shape = tuple(trial.get((name, axis), size) for axis, size in enumerate(array.shape))
            if (name, None) in trial:
                inputs[name] = np.asarray(trial[name, None], array.dtype)
            elif shape != array.shape and name in self.deciding and array.size:
                inputs[name] = _varied(array, shape, keeps_sign=name in self.problem.indices)
            elif shape != array.shape:
                inputs[name] = np.broadcast_to(np.ones((), array.dtype), shape)
        return self.problem.trace(inputs)

    def fits(self, trial: Trial) -> bool:
        with suppress(Error):
            return self.resized(trial).outputs[0].size == 1 or not self.problem.needs_scalar
        return False

    def graph(self, trace: Trace) -> dict[str, Node]:
        with trace.space:
            results = trace.derive(with_textbook_rules(trace.outputs))
            return dict(zip(results, cleaned(list(results.values()), self.printer.can_call)))

    def attempts(self, most_trials: int | None) -> Iterator[tuple[list[Trial], str | None]]:
        """Sets of trials, the most general first, each with what to say of a formula that they share."""
        free = free_axes(self.trace.outputs, self.given, self.fits)
        growing = {axis for axes, _ in free for axis in axes}
        stuck = ", ".join(dict.fromkeys(axis[0] for axis in self.given if axis not in growing))
        note = f"the formulas keep the sizes of {stuck} that the program ties down" if stuck else None
        if free:
            # The sizes pass the program's own numbers, so that a slice such as x[:100] is not taken for all of x.
            literals = map(int, re.findall(r"\b[0-9]{1,3}\b", self.problem.text))
            if not all(any_size for _, any_size in free):
                note = "the formulas hold for multiples of the sizes given"
            yield unrelated_trials(self.given, free, max([8, *literals]))[:most_trials], note
            note = "the formulas hold for the sizes given, but depend on how those compare or divide"
            yield similar_trials(self.given, free), note
            note = "the formulas hold only for the sizes given"
        yield [], note

    def formulas(self, most_trials: int | None) -> Formulas:
        own = self.graph(self.trace)
        for node in everything_under(list(own.values())):
            self.printer.require_support(node)
        shapes = {name: self.problem.inputs[name].shape for name in [*self.problem.wrt, *self.problem.inputs]}
        for trials, note in self.attempts(most_trials):
            try:
                graphs = [self.graph(self.resized(trial)) for trial in trials]
            except Error:
                continue
            # The given sizes may be too small to show the pattern. Then they only check the formula of the others.
            for with_given in (True, False):
                with suppress(NoCommonFormula), fresh_table():
                    sizes = SizeFormulas(shapes, trials + [self.given] * with_given)
                    graph = ZippedGraph([list(each.values()) for each in graphs + [own] * with_given])
                    t = Translator(graph, Renderer(sizes), self.problem.first_order)
                    results = {name: t.renderer.result(t.final(y), y.shape) for name, y in zip(own, graph.roots)}
                    if with_given or self.agrees(results, own):
                        return Formulas(
                            results, [*filter(None, [note]), *self.notes(sizes)], self.printer, self.problem.inputs
                        )
        raise AssertionError("one trial always has a formula")

    def notes(self, sizes: SizeFormulas) -> list[str]:
        space, outputs = self.trace.space, self.trace.outputs
        masks = [node.args[0] for node in everything_under(outputs) if node.op is NONZERO]
        with space:
            counts = [SUM(cast(mask, dtypes.INT), axes=all_axes(mask)) for mask in masks if not sizes.counts_masks_once]
        followed = {name for name, axis in sizes.axes if axis is None}
        fixed = _inputs_under([node for node in space.guards if node not in counts]) - followed
        notes = [f"the formulas hold only for the given value of {', '.join(sorted(fixed))}"] if fixed else []
        return notes + caveats(outputs)

    def agrees(self, results: dict[str, Expr], own: dict[str, Node]) -> bool:
        """Whether formulas that were found at other sizes give the given sizes' numbers, where those are finite."""
        inputs = self.problem.inputs
        space, leaves, *_ = self.problem.trace(inputs)
        with suppress(Error), space, np.errstate(all="ignore"):
            expected = Plan([self.trace.leaves[name] for name in inputs], list(own.values()))
            if expected.peak_bytes > 8 * _CHECKED_ELEMENTS:
                return False
            program = TEXT.printer().document(results, inputs)
            found = Plan([leaves[name] for name in inputs], source_of(program).lower(leaves))
            return all(map(_close, found(list(inputs.values())), expected(list(inputs.values()))))
        return False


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
    if dtypes.is_bool(array.dtype):
        return random.random(shape) < 0.5
    return drawn if keeps_sign else (drawn * random.choice([1, 1, -1, 4, 0.25], shape)).astype(array.dtype)
