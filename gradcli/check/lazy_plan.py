"""Computing chosen elements of a lazy array, and no more than they depend on."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np

from gradcli.check.evaluation import active
from gradcli.check.lazy import ALL, WHOLE, Array, distinct, marked
from gradcli.check.matrix_steps import Implicit

_MANY = 20_000  # For this many positions, a lookup table is quicker than a search for each.


class _PartialValues:
    """The elements of an array that are known so far, read by position as from the whole."""

    def __init__(self, at: np.ndarray, values: np.ndarray) -> None:
        self.at, self.values = at, values

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        if places.size < _MANY:
            return self.values[np.searchsorted(self.at, places)]
        slots = np.empty(self.at[-1] + 1, np.int32)
        slots[self.at] = np.arange(self.at.size, dtype=np.int32)
        return self.values[slots[places]]

    def lacks(self, at: np.ndarray, size: int) -> np.ndarray:
        if at.size < _MANY:
            return self.at[np.searchsorted(self.at[:-1], at)] != at
        return ~marked(self.at, size)[at]


class Plan:
    """The steps that are still to be taken for these flat positions (None: all), and the `work` of taking them."""

    def __init__(self, root: Array, places: np.ndarray | None = None) -> None:
        self.root, self.places = root, WHOLE if places is None else places
        self.steps: list[tuple[Array, Any, float]] = []
        self.work = 0.0
        evaluation = active()
        wanted: dict[Array, list[Any]] = {root: [ALL if places is None else distinct(places, root.size)]}
        pending = [] if root.is_complete else [(-root.serial, root)]
        while pending:
            array = heappop(pending)[1]
            if (at := _missing(array, wanted.pop(array))) is None:
                continue
            self.steps.append((array, at, work := array.work(at, evaluation)))
            self.work += work
            if self.work > evaluation.budget.left:  # The plan cannot be run, so the rest is not needed.
                break
            if all(arg.is_complete for arg in array.args):
                continue
            for arg, need in zip(array.args, array.needs(at)):
                if not arg.is_complete:
                    if arg not in wanted:
                        heappush(pending, (-arg.serial, arg))
                    wanted.setdefault(arg, []).append(need)

    def run(self) -> np.ndarray:
        evaluation = active()
        evaluation.budget.require(self.work)
        for array, at, work in reversed(self.steps):
            evaluation.budget.spend(work)
            values = array.compute(at, evaluation) if array.size else evaluation.zeros(0, array.kind)
            if at is not WHOLE and array.values is not None:
                at = np.concatenate([array.values.at, at])
                order = np.argsort(at, kind="stable")
                at, values = at[order], np.concatenate([array.values.values, values])[order]
            array.is_complete = values.size == array.size
            array.values = values if array.is_complete else _PartialValues(at, values)
        return evaluation.plain(self.root.values[self.places])


def _missing(array: Array, needs: list[Any]) -> Any:
    """The wanted elements that are not known yet: their positions, WHOLE, or None."""
    if not array.size or any(need is ALL or need.size == array.size for need in needs):
        if array.values is None:
            return WHOLE
        at = np.arange(array.size)
    else:
        at = needs[0] if all(need is needs[0] for need in needs) else distinct(np.concatenate(needs), array.size)
    if array.values is not None:
        at = at[array.values.lacks(at, array.size)]
    if not at.size:
        return None
    return WHOLE if at.size == array.size or isinstance(array, Implicit) else at


def values_of(x: Array) -> np.ndarray:
    """Every element, in shape."""
    return (active().plain(x.values) if x.is_complete else Plan(x).run()).reshape(x.shape)


def floats_of(x: Array) -> np.ndarray:
    """Every element, rounded to what NumPy computes in."""
    values = values_of(x)
    if x.kind == "b":
        return np.asarray(values != 0)
    return values.astype({"c": complex, "f": float, "i": np.int64}[x.kind])
