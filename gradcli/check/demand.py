"""Computing chosen elements of a lazy array, and no more than they depend on."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np

from gradcli.check.arrays import ALL, WHOLE, Array, Implicit, marked
from gradcli.check.evaluation import active

_PLANNING_WORK = 0.01  # for each element of a mask


class Plan:
    """The steps that are still to be taken for these flat positions (None: all), and the `work` of taking them."""

    def __init__(self, root: Array, at: np.ndarray | None = None) -> None:
        self.root, self.at = root, WHOLE if at is None else at
        self.steps: list[tuple[Array, Any, float]] = []
        evaluation = active()
        wanted: dict[Array, Any] = {root: ALL if at is None else marked(root.size, at)}
        pending = [(-root.serial, root)]
        while pending:
            array = heappop(pending)[1]
            missing = _missing(array, wanted.pop(array))
            if missing is None:
                continue
            if missing is ALL:
                # A rearrangement may leave out most of its argument, even when all of it is wanted.
                is_selective = any(arg.size > array.size for arg in array.args)
                needs = array.needs(np.ones(array.size, bool)) if is_selective else [ALL] * len(array.args)
            else:
                evaluation.budget.spend(array.size * _PLANNING_WORK)
                needs = array.needs(missing)
            elements = array.size if missing is ALL else int(np.count_nonzero(missing))
            self.steps.append((array, missing, array.work(elements, evaluation)))
            for arg, need in zip(array.args, needs):
                if arg.known is ALL:
                    continue
                if arg not in wanted:
                    heappush(pending, (-arg.serial, arg))
                    wanted[arg] = need
                else:
                    wanted[arg] = ALL if need is ALL or wanted[arg] is ALL else wanted[arg] | need
        self.work = sum(work for _, _, work in self.steps)

    def run(self) -> np.ndarray:
        evaluation = active()
        evaluation.budget.require(self.work)
        for array, missing, work in reversed(self.steps):
            evaluation.budget.spend(work)
            if missing is ALL:
                array.values = array.compute(WHOLE, evaluation) if array.size else evaluation.empty(0, array.kind)
                array.known = ALL
                continue
            if array.known is None:
                array.values, array.known = evaluation.empty(array.size, array.kind), np.zeros(array.size, bool)
            at = np.flatnonzero(missing)
            array.values[at], array.known[at] = array.compute(at, evaluation), True
        return evaluation.solid(self.root.values[self.at])


def _missing(array: Array, wanted: Any) -> Any:
    """The wanted elements that are not known yet: ALL, a mask, or None."""
    if array.known is ALL:
        return None
    if array.known is not None:
        wanted = ~array.known if wanted is ALL else wanted & ~array.known
    if wanted is ALL or wanted.all():
        return ALL
    if not wanted.any():
        return None
    return ALL if isinstance(array, Implicit) else wanted


def values_of(x: Array) -> np.ndarray:
    """Every element, in shape."""
    return (active().solid(x.values) if x.known is ALL else Plan(x).run()).reshape(x.shape)


def floats_of(x: Array) -> np.ndarray:
    """Every element, rounded to what NumPy computes in."""
    values = values_of(x)
    if x.kind == "b":
        return np.asarray(values != 0)
    return values.astype({"c": complex, "f": float, "i": np.int64}[x.kind])
