"""Marks, which say where a suspect element's trouble began.

Beside its array a traced value carries, for each concern, an integer array that is 0 where the element is innocent,
and otherwise identifies an event and an element of it. Earlier events have larger marks.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gradcli.errors import Code, Span
from gradcli.graph.node import Node, Shape

NONFINITE, OVERFLOW = Code.NONFINITE, Code.OVERFLOW  # concerns, as is each `Kink`
_TOP = 1 << 62
_CARRIED = 1  # The least mark means "not finite since an earlier step".


class Kink(NamedTuple):
    code: Code
    span: Span | None
    phrase: str
    continuous: bool  # only the slope is in doubt, so a comparison that does not tie is untouched
    hint: str | None = None


class Traced(NamedTuple):
    array: Any
    marks: dict[Any, np.ndarray]


class Origin(NamedTuple):
    node: Node
    element: Shape
    step: int | None
    value: Any


class _Event(NamedTuple):
    node: Node
    shape: Shape
    values: Any
    step: int | None
    step_axes: int


class Ledger:
    """Hands out marks, and reads them back."""

    def __init__(self) -> None:
        self.step: int | None = None  # of the innermost loop being traced step by step
        self.step_axes = 0  # how many leading axes count the steps of loops that are traced all at once
        self._events: list[_Event] = []
        self._starts = [0]

    def new_marks(self, node: Node, at: Any, values: Any = None) -> np.ndarray:
        first = self._starts[-1]
        self._starts.append(first + at.size)
        self._events.append(_Event(node, at.shape, values, self.step, self.step_axes))
        return np.where(at, _TOP - first - np.arange(at.size).reshape(at.shape), 0)

    def origin(self, mark: int) -> Origin:
        place = bisect_right(self._starts, _TOP - mark) - 1
        event = self._events[place]
        index = tuple(map(int, np.unravel_index(_TOP - mark - self._starts[place], event.shape)))
        step = index[0] if event.step_axes and index else event.step
        return Origin(event.node, index[event.step_axes :], step, None if event.values is None else event.values[index])

    def first_of_each_event(self, marks: np.ndarray, most: int) -> list[int]:
        firsts: list[int] = []
        while len(firsts) < most and (mark := int(marks.max(initial=0))):
            firsts.append(mark)
            marks = marks[marks <= _TOP - self._starts[bisect_right(self._starts, _TOP - mark)]]
        return firsts


def carried_value(array: Any) -> Traced:
    """A body's argument, which is not to blame for what is not finite in it."""
    return Traced(array, {NONFINITE: np.where(np.isfinite(array), 0, _CARRIED)})


def earliest_marks(values: Iterable[Traced], found: dict[Any, int]) -> dict[Any, int]:
    """`found`, updated with the largest mark of each concern in these values."""
    for value in values:
        for concern, mark in value.marks.items():
            found[concern] = max(found.get(concern, 0), mark.max(initial=0))
    return found


def marked(array: Any, own: dict[Any, Any], spreading: dict[Any, int]) -> Traced:
    """An array with its `own` marks, and those that are `spreading` on every element."""
    marks = {key: np.maximum(own.get(key, 0), spreading.get(key, 0)) for key in own | spreading}
    if NONFINITE in marks:
        marks[NONFINITE] = np.where(np.isfinite(array) | (marks[NONFINITE] == _CARRIED), 0, marks[NONFINITE])
    return Traced(array, {key: np.broadcast_to(mark, array.shape) for key, mark in marks.items() if np.any(mark)})
