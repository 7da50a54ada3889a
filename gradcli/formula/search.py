"""Finding formulas that hold for all sizes, by tracing a program at several and comparing the graphs."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error
from gradcli.formula.entries import entries_of
from gradcli.formula.expression import Expr, fresh_table, make, plain
from gradcli.formula.notations import TEXT, Notation
from gradcli.formula.preparation import caveats, cleaned, with_textbook_rules
from gradcli.formula.printers.temporaries import Vocabulary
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
from gradcli.graph.walk import ordered, substitute
from gradcli.jacobians.methods import preferring
from gradcli.lower.program import source_of
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import KEPT
from gradcli.ops.reductions import SUM, all_axes

Arrays: TypeAlias = Mapping[str, np.ndarray]
_CHECKED_ELEMENTS = 1 << 22
_MOST_ENTRIES = 10  # A Jacobian of more rows or columns is not written entry by entry.
# A program with a slice, a long number or a product of numbers may change its form at sizes past those of the trials.
_MAY_CHANGE_FAR_OUT = re.compile(r":|(?<![.0-9])[0-9]{4}|[0-9][eE]\+?[0-9]|[0-9] *(\*\*?|\^) *[0-9]")
_FAR_SIZES = (1 << 24, 1 << 16, 1 << 11)


class Trace(NamedTuple):
    """A program's graph on some inputs. `derive` builds the wanted results, by name, from a rewritten `outputs`."""

    space: Workspace
    leaves: dict[str, Node]
    outputs: list[Node]
    derive: Callable[[list[Node]], dict[str, Node]]
    definitions: dict[str, Node]  # the program's own names for its values


class Problem(NamedTuple):
    trace: Callable[[Arrays], Trace]
    inputs: Arrays
    wrt: Sequence[str]  # A size is named after one of these inputs, where it can be.
    indices: Collection[str] = ()  # These inputs serve only as indices or sizes.
    text: str = ""  # Trials avoid the numbers in the program's text.
    first_order: bool = False
    needs_scalar: bool = False  # Only sizes that leave the output one number are tried.
    jacobian: str | None = None  # This result may be written entry by entry.
    kept: Collection[str] = ()  # These definitions stay as names.
    cotangents: Arrays = MappingProxyType({})  # These inputs take their shapes from the outputs.


class Formulas(NamedTuple):
    results: dict[str, Expr]
    notes: list[str]  # They say where the formulas hold.
    printer: type[Printer]
    vocabulary: Vocabulary

    def written(self, names: Sequence[str]) -> str:
        """These results, as one document."""
        return self.printer.document({name: self.results[name] for name in names}, self.vocabulary)


def find_formulas(problem: Problem, notation: Notation = TEXT, most_trials: int | None = None) -> Formulas:
    """Expressions for the problem's results, which the notation's printer can write. Fewer trials are quicker."""
    with preferring("algebra"):
        return _Search(problem, notation).formulas(most_trials)


def _as_text(formulas: Formulas) -> str:
    return Printer.document(formulas.results, formulas.vocabulary)


def _inputs_under(nodes: Sequence[Node]) -> set[str]:
    return {node.params["name"] for node in ordered(nodes) if node.op is LEAF}


class _Graph(NamedTuple):
    """What is translated, for one trial."""

    results: dict[str, Node]
    entries: list[Node]  # of the Jacobian, if it is written so
    definitions: dict[str, Node]


class _Search:
    def __init__(self, problem: Problem, notation: Notation) -> None:
        assert notation.printer
        self.problem, self.printer = problem, notation.printer()
        self.trace = problem.trace(problem.inputs)
        self.deciding = _inputs_under(list(self.trace.space.guards))  # The values of these inputs decide a shape.
        self.given: Trial = {}
        for name, array in problem.inputs.items():
            self.given |= {(name, axis): size for axis, size in enumerate(array.shape) if size > 1}
            is_size = name in self.deciding and name in problem.indices and not array.shape
            if is_size and array.real % 1 == 0 and array.real >= 0:
                self.given[name, None] = int(array.real)
        self.free = free_axes(self.trace.outputs, self.given, self.fits)
        self.by_entries = bool(problem.jacobian) and self.has_few_entries()

    def has_few_entries(self) -> bool:
        """Whether the Jacobian is small, and the program lists its outputs, so they do not grow with the inputs."""

        def shape(trace: Trace) -> tuple[int, int]:
            return sum(y.size for y in trace.outputs), sum(trace.leaves[name].size for name in self.problem.wrt)

        rows, columns = shape(self.trace)
        with suppress(Error):
            more_rows, more_columns = shape(self.resized(similar_trials(self.given, self.free)[0]))
            is_fixed = more_rows == rows and (rows > 1 or more_columns == columns)
            return is_fixed and 0 < min(rows, columns) <= max(rows, columns) <= _MOST_ENTRIES
        return False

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

    def graph(self, trace: Trace) -> _Graph:
        with trace.space:
            # A kept number would be one node with every equal number, so a marker sets it apart.
            numbers = {node: name for name in self.problem.kept if not _inputs_under([node := trace.definitions[name]])}
            marked = {node: KEPT(node.args[0], name=name) for node, name in numbers.items()}
            nodes = with_textbook_rules(substitute([*trace.outputs, *trace.definitions.values()], marked))
            results = trace.derive(nodes[: len(trace.outputs)])
            results = dict(zip(results, cleaned(list(results.values()), self.printer.can_call)))
            definitions = dict(zip(trace.definitions, cleaned(nodes[len(trace.outputs) :], self.printer.can_call)))
            matrix = results.get(self.problem.jacobian or "")
            entries = entries_of(matrix) if matrix and self.by_entries and max(matrix.shape) <= _MOST_ENTRIES else []
            return _Graph(results, entries, definitions)

    def far_trial(self) -> list[tuple[Trial, _Graph]]:
        """A trial at very large sizes, if one is called for and can be made. Only masks need its arrays to exist."""
        for size in _FAR_SIZES if _MAY_CHANGE_FAR_OUT.search(self.problem.text) else ():
            trial = unrelated_trials(self.given, self.free, size)[0]
            counts = {name: prod(n for axis, n in trial.items() if axis[0] == name) for name in self.problem.inputs}
            if all(
                count <= (_CHECKED_ELEMENTS if name in self.deciding else 1 << 56) for name, count in counts.items()
            ):
                with suppress(Error):
                    return [(trial, self.graph(self.resized(trial)))]
        return []

    def attempts(self, most_trials: int | None) -> Iterator[tuple[list[Trial], str | None]]:
        """Sets of trials, the most general first, each with what to say of a formula that they share."""
        free = self.free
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
        self.by_entries = bool(own.entries)
        for node in everything_under(list(own.results.values())):
            self.printer.require_support(node)
        for attempt, (trials, note) in enumerate(self.attempts(most_trials)):
            try:
                others = [(trial, self.graph(self.resized(trial))) for trial in trials]
            except Error:
                continue
            # The given sizes may be too small to show the pattern. Then they only check the formula of the others.
            for given in ([(self.given, own)], []):
                with suppress(NoCommonFormula):
                    found = self.translated(others + given, self.problem.kept)
                    if not (given or self.agrees(found, own.results)):
                        continue
                    if trials and not attempt and (far := self.far_trial()):
                        self.translated(others + given + far, self.problem.kept)
                    if own.definitions and len(_as_text(found).splitlines()) > 1:
                        # The program's own definitions serve as the parts, if the formulas are then shorter.
                        in_own_parts = self.translated(others + given, own.definitions)
                        found = min(found, in_own_parts, key=lambda formulas: len(_as_text(formulas)))
                    return found._replace(notes=[*filter(None, [note]), *found.notes])
        raise AssertionError("one trial always has a formula")

    def translated(self, trials: Sequence[tuple[Trial, _Graph]], whole: Collection[str]) -> Formulas:
        """The formulas that these trials share. The definitions that stay `whole` are not taken apart."""
        problem, graphs = self.problem, [graph for _, graph in trials]
        shapes = {name: problem.inputs[name].shape for name in [*problem.wrt, *problem.inputs]}
        kept = {node for name in whole if (node := graphs[0].definitions[name]).args and node.op is not KEPT}
        with fresh_table():
            renderer = Renderer(SizeFormulas(shapes, [trial for trial, _ in trials]), problem.text)

            def written(roots: Sequence[Sequence[Node]]) -> list[Expr]:
                graph = ZippedGraph(roots)
                t = Translator(graph, renderer, problem.first_order or self.by_entries, kept=kept)
                return [renderer.result(t.final(y), y.shape) for y in graph.roots]

            names = [name for name in graphs[0].results if name != problem.jacobian or not self.by_entries]
            parts = written([[*map(graph.results.__getitem__, names), *graph.entries] for graph in graphs])
            results = dict(zip(names, parts))
            if problem.jacobian and self.by_entries:
                entries, width = parts[len(names) :], graphs[0].results[problem.jacobian].shape[1]
                rows = [entries[start : start + width] for start in range(0, len(entries), width)]
                results[problem.jacobian] = make("matrix", None, plain(rows))
            notes, definitions = self.notes(renderer.sizes), dict[Expr, str]()
            with suppress(Error, NoCommonFormula):  # A definition that no result reads may have no formula.
                own_names = list(graphs[0].definitions)
                pairs = zip(written([list(graph.definitions.values()) for graph in graphs]), own_names)
                definitions = dict(sorted(pairs, key=lambda pair: pair[1] in problem.kept))
        vocabulary = Vocabulary({**problem.inputs, **problem.cotangents}, problem.indices, definitions, problem.kept)
        return Formulas({name: results[name] for name in graphs[0].results}, notes, self.printer, vocabulary)

    def notes(self, sizes: SizeFormulas) -> list[str]:
        space, outputs = self.trace.space, self.trace.outputs
        masks = [node.args[0] for node in everything_under(outputs) if node.op is NONZERO]
        with space:
            counts = [SUM(cast(mask, dtypes.INT), axes=all_axes(mask)) for mask in masks if not sizes.counts_masks_once]
        followed = {name for name, axis in sizes.axes if axis is None}
        fixed = _inputs_under([node for node in space.guards if node not in counts]) - followed
        notes = [f"the formulas hold only for the given value of {', '.join(sorted(fixed))}"] if fixed else []
        return notes + caveats(outputs)

    def agrees(self, formulas: Formulas, own: dict[str, Node]) -> bool:
        """Whether formulas that were found at other sizes give the given sizes' numbers, where those are finite."""
        inputs = formulas.vocabulary.inputs
        space, leaves, *_ = self.problem.trace(self.problem.inputs)
        with suppress(Error), space, np.errstate(all="ignore"):
            expected = Plan([self.trace.leaves[name] for name in inputs], list(own.values()))
            if expected.peak_bytes > 8 * _CHECKED_ELEMENTS:
                return False
            program = _as_text(formulas)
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
