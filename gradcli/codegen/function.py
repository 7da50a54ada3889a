"""A graph's results as one function of its inputs, in the source code of another language."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from gradcli import limits
from gradcli.codegen.arrays import stored
from gradcli.codegen.languages.printer import Function, Printer
from gradcli.codegen.layout import Layout
from gradcli.codegen.lowering import LONGEST_UNROLLED_AXIS, Unsupported, lowered
from gradcli.codegen.preparation import prepared
from gradcli.codegen.program import Program, Storage, TooLong, Value
from gradcli.errors import ComputeError, UsageError
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered

# Each attempt unrolls the operations of up to so many scalars, and is kept if the code has at most so many.
_ATTEMPTS = ((2048, 6_000), (16, 20_000), (1, 200_000))
_MADE_PER_KEPT = 10  # Values that turn out to be unused are made too.
_MOST_UNROLLED_STORES = 256


class Problem(NamedTuple):
    name: str
    text: str  # The program, for the opening comment.
    inputs: Mapping[str, Node]
    indices: Collection[str]  # These inputs are integers.
    definitions: Mapping[str, Node]  # The program's own names for its values.


class Code:
    """Results that are ready to be written. Make it inside their workspace."""

    def __init__(self, problem: Problem, results: Mapping[str, Node], language: type[Printer]) -> None:
        language.require_usable(problem.name)
        self.problem, self.language = problem, language
        self.space = workspace()
        guards = self.space.guards
        nodes = iter(prepared([*results.values(), *guards, *problem.definitions.values()]))
        self.results = {name: next(nodes) for name in results}
        self.guards = [(next(nodes), np.asarray(value)) for value in guards.values()]
        self.definitions = {next(nodes): name for name in problem.definitions}
        fixed = [node.params["name"] for node in ordered(guards) if node.op is LEAF]
        self.notes = [f"the code holds only for the given value of {', '.join(fixed)}"] if fixed else []

    def written(self, names: Sequence[str]) -> str:
        """A function that gives these results."""
        for most_unrolled, most_kept in _ATTEMPTS:
            try:
                with self.space, limits.room_to_nest():
                    function = self._function(names, most_unrolled, most_kept * _MADE_PER_KEPT)
                    if len(function.layout.live) <= most_kept:
                        return self.language(function).source()
            except TooLong:
                continue
            except Unsupported as refusal:
                node, what = refusal.args
                hint = "--as numpy may have it, and the numeric commands do"
                raise UsageError(f"{what} cannot be written in {self.language.title}", node.span, hint) from None
        message = f"the code would pass the limit of {most_kept:,} operations"
        raise ComputeError(message, hint="write repetition with arrays, scan or iterate")

    def _function(self, names: Sequence[str], most_unrolled: int, most_values: int) -> Function:
        problem, p = self.problem, Program(self.language.row_major, most_values)
        inputs, given = [], {}
        for name, node in problem.inputs.items():
            if node.is_complex:
                raise Unsupported(node, f"the complex input {name}")
            is_index = name in problem.indices and not node.is_bool
            inputs.append(Storage("input", node.shape, p.body, "i" if is_index else "f", name))
            given[node] = stored(p, inputs[-1], "b" if node.is_bool else "f")
        outputs = [self.results[name] for name in names]
        arrays = lowered(p, [*outputs, *(node for node, _ in self.guards)], given, most_unrolled)
        for node, value in self.guards:  # The graph holds only while these values do.
            for index in np.ndindex(value.shape):
                p.fail_if(p.apply("not", p.apply("equal", arrays[node].at(index), value[index].item())))
        results = [Storage("result", node.shape, p.body, contents=name) for name, node in zip(names, outputs)]
        for result, node in zip(results, outputs):
            longest = max(node.shape, default=0)
            unrolled = node.size <= min(most_unrolled, _MOST_UNROLLED_STORES) and longest <= LONGEST_UNROLLED_AXIS
            for index in p.each(node.shape, unrolled):
                p.store(result, index, arrays[node].at(index))
        if p.failed:
            with p.nested(p.load(p.failed)):
                for result in results:
                    for index in p.each(result.shape):
                        p.store(result, index, nan)
        own = {
            arrays[node].at(()): name for node, name in self.definitions.items() if node in arrays and not node.shape
        }
        wanted = {value: name for value, name in own.items() if isinstance(value, Value)}
        layout = Layout(p, wanted)
        return Function(problem.name, problem.text, inputs, results, p, layout, wanted, self.notes)
