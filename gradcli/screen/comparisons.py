"""Finding a NaN that the program made, and that decided a result only by deciding a comparison or an order.

A comparison with NaN has no right answer. So the program is run with the other answer, and the results compared.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from gradcli.backends.choice import runner_for
from gradcli.backends.interface import Runner, Settings
from gradcli.derive.kinks import strip_markers
from gradcli.derive.masks import masked
from gradcli.dtypes import eps, is_inexact
from gradcli.errors import Cause, Code, ComputeError, Error, Notice, Span
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import Node, Workspace
from gradcli.graph.walk import ordered
from gradcli.ops.arithmetic import Comparison, isnan, where
from gradcli.ops.constants import uniform_value
from gradcli.ops.elementwise import CAST, cast
from gradcli.ops.reductions import ALL, Ranking
from gradcli.ops.shapes import reshape
from gradcli.runtime.diagnosis import listed
from gradcli.simplify.rewriter import expand_composites

_MOST_TRIED = 12  # comparisons that are tried one by one, to name the one at fault
_ORDER_HINT = "NaN sorts last, and wins argmax and argmin; replace it with where and isnan, or keep it from arising"
_STEP_BOUNDS = (1 << 11, 1 << 16, 1 << 62)
_HINT = "every comparison with NaN is false, except !=; test for it with isnan, or keep it from arising"


class NanComparisons:
    def __init__(self, inputs: Sequence[Node], outputs: Mapping[str, Node], settings: Settings) -> None:
        self.inputs, self.names, self.settings = inputs, list(outputs), settings
        with Workspace():
            self.outputs = strip_markers(masked(expand_composites(list(outputs.values())))[0])[0]
        self.tests: dict[Span | None, list[Node]] = {}
        for node in filter(self._may_meet_nan, everything_under(self.outputs)):
            self.tests.setdefault(node.span, []).append(node)
        self._runners: dict[tuple[frozenset[Node], int], Runner] = {}
        self.most_steps = _STEP_BOUNDS[0]

    def _may_meet_nan(self, node: Node) -> bool:
        """`x != x` is a test for NaN, and a derivative's own comparisons follow those of the program."""
        tests = not node.derived and (isinstance(node.op, Comparison) or (node.op is CAST and node.is_bool))
        if not (tests or _ranks(node)) or node.args[:1] == node.args[1:] or not node.args[0].is_inexact:
            return False
        return any(x not in self.inputs and uniform_value(x) is None for x in node.args)

    def warnings(self, arrays: Sequence[Any]) -> list[Notice]:
        if not self.tests:
            return []
        arrays = list(map(_without_nan, arrays))
        with suppress(Error):  # Without its NaNs an input may not suit the program.
            usual = self._usual(arrays)
            # A sort hands its NaNs on, and one that reaches a result has its own warning.
            is_shown = any(np.isnan(result).any() for result in usual)
            kept = {span: [x for x in own if not (is_shown and _ranks(x))] for span, own in self.tests.items()}
            suspects = {span: own for span, own in kept.items() if own}
            if not (reached := self._reached([x for own in suspects.values() for x in own], arrays, usual)):
                return []
            for span, tests in list(suspects.items())[:_MOST_TRIED]:
                if own := (reached if len(suspects) == 1 else self._reached(tests, arrays, usual)):
                    return [_notice(span, tests[0], own)]
            return [_notice(None, tests[0], reached)]
        return []

    def _reached(self, tests: Sequence[Node], arrays: Sequence[Any], usual: Sequence[Any]) -> list[str]:
        """The results that change with the answers. One that is NaN anyway has its own warning."""
        try:
            others = self._run(tests, arrays)
        except ComputeError:  # With the other answers, a loop does not end.
            return [name for name, a in zip(self.names, usual) if np.isfinite(a).any()]
        with np.errstate(all="ignore"):
            pairs = zip(self.names, usual, others)
            return [name for name, a, b in pairs if (np.isfinite(a) & ~np.isclose(b, a, _slack(a), 0)).any()]

    def _usual(self, arrays: Sequence[Any]) -> list[Any]:
        """The results as they are. This also finds a bound on the loops' steps that is only just enough."""
        for self.most_steps in _STEP_BOUNDS[:-1]:  # noqa: B020
            with suppress(ComputeError):
                return self._run([], arrays)
        self.most_steps = _STEP_BOUNDS[-1]
        return self._run([], arrays)

    def _run(self, tests: Sequence[Node], arrays: Sequence[Any]) -> list[Any]:
        if (key := (frozenset(tests), self.most_steps)) not in self._runners:
            with Workspace():
                self._runners[key] = runner_for(self.inputs, _reversed(self.outputs, *key), self.settings)
        return [np.array(result) for result in self._runners[key](arrays)[0]]


def _ranks(node: Node) -> bool:
    return isinstance(node.op, Ranking)


def _ranked_otherwise(op: Ranking, node: Node) -> Node:
    """With NaN at the other end. Where there is nothing else, the positions count from the other end."""
    x, axis = node.args[0], node.params["axis"]
    only_nan = ALL(isnan(x), axes=(axis,))
    if node.ndim == x.ndim:
        only_nan = reshape(only_nan, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return where(only_nan, x.shape[axis] - 1 - node, node.with_args([where(isnan(x), cast(-op.nan_as, x.dtype), x)]))


def _slack(array: Any) -> float:
    """The two graphs may be fused differently."""
    return 64 * eps(array.dtype) if is_inexact(array.dtype) else 0


def _without_nan(array: Any) -> Any:
    """A NaN in an input is the user's own, so one of the input's other values stands in for it."""
    if not is_inexact(array.dtype) or not (missing := np.isnan(array)).any():
        return array
    others = np.sort(np.asarray(array)[~missing])
    return np.where(missing, others[len(others) // 2] if len(others) else array.dtype.type(1), array)


def _reversed(outputs: Sequence[Node], tests: Container[Node], most_steps: int) -> list[Node]:
    """The graph in which these tests give the other answer for a NaN."""
    new: dict[Node, Node] = {}
    for node in ordered(outputs):
        new[node] = copy = node.with_args([new[arg] for arg in node.args])
        if isinstance(node.op, HigherOrder):
            new[node] = node.op.map_bodies(node.op.bounded(copy, most_steps), lambda x: _reversed(x, tests, most_steps))
        elif node in tests and isinstance(node.op, Ranking):
            new[node] = _ranked_otherwise(node.op, copy)
        elif node in tests:
            new[node] = where(reduce(or_, map(isnan, copy.args)), ~copy, copy)
    return [new[output] for output in outputs]


def _notice(span: Span | None, test: Node, reached: list[str]) -> Notice:
    what, hint = ("ranking", _ORDER_HINT) if _ranks(test) else ("comparison", _HINT)
    message = f"a NaN that the program made decides {'this' if span else 'a'} {what}, which affects {listed(reached)}"
    return Notice(Code.NONFINITE, message, span, hint, Cause(test.args[0].dtype, tuple(reached)))
