"""Choosing the entries of a result to check: all, if the work allows, else a seeded sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.check.evaluation import OverBudget, active
from gradcli.check.lazy import Array
from gradcli.check.lazy_plan import Plan
from gradcli.check.problem import Numeric, entries_of, stored
from gradcli.check.true_values import PieceKey, PieceLayout, Reference

MOST_ENTRIES = 100_000  # No more of one result are checked.
_SAMPLE_SIZES = (1, 3, 10, 100, 1000)
_RANDOM_STARTS = 64
_SELECTION_WORK = 3_000
_COMPARING_WORK = 30  # for each entry


class WrongShape(Exception):
    """The argument is the shape that the result should have."""


class Selection(NamedTuple):
    """Entries of a result that one piece gives, and their positions in the piece."""

    key: PieceKey
    entries: np.ndarray
    sources: np.ndarray


def _starts(result: Numeric, size: int, random: np.random.Generator) -> tuple[list[int], np.ndarray]:
    """The entries that must be checked (the first that is no number, the largest), and others in random order."""
    numbers, places = stored(result)
    finite = np.isfinite(numbers)
    sizes = abs(numbers.astype(dtypes.promote(numbers.dtype, weak=(dtypes.FLOAT,))))
    notable = [int(np.argmax(np.where(finite, sizes, 0)))] if numbers.size else []
    notable += np.flatnonzero(~finite)[:1].tolist()
    notable = notable[::-1] if places is None else places[notable[::-1]].tolist()
    return notable, random.permutation(size) if size <= MOST_ENTRIES else random.integers(size, size=_RANDOM_STARTS)


def sample(reference: Reference, name: str, result: Numeric, share: float) -> tuple[list[Selection], np.ndarray]:
    """Selections of entries and their true values, for about `share` of work. One entry may take the whole budget."""
    layout = PieceLayout(reference.problem, reference.problem.claims[name], result.shape)
    budget, random = reference.evaluation.budget, np.random.default_rng(0)
    notable, others = _starts(result, layout.size, random)
    stop, count = budget.spent + share, 0
    selections: dict[PieceKey, Selection] = {}
    values = []
    for start in [*notable, *others.tolist()]:
        if selections and (budget.spent >= stop or count >= min(layout.size, MOST_ENTRIES)):
            break
        if (key := layout.key_of(start)) in selections:
            continue
        try:
            piece = reference.piece(name, key)
            if not layout.fits(piece):
                raise WrongShape(piece.shape)
            whole = Selection(key, *layout.entries(key, piece))
            room = (stop - budget.spent) / (1 if whole.entries.size == layout.size or selections else 2)
            selection, plan = _affordable(piece, whole, _samples(whole, [*notable, start], result, random), room)
            if selections and plan.work > room:
                break
            values.append(plan.run())
            budget.spent += _SELECTION_WORK + selection.entries.size * _COMPARING_WORK
        except OverBudget:
            if not selections:
                raise
            break
        selections[key] = selection
        count += selection.entries.size
    return list(selections.values()), np.concatenate(values)


def _affordable(piece: Array, whole: Selection, samples: Iterator[Selection], room: float) -> tuple[Selection, Plan]:
    """The most entries that fit the room, or that cost little more than one does."""

    def planned(selection: Selection) -> tuple[float, Selection, Plan]:
        plan = Plan(piece, selection.sources)
        return plan.work + selection.entries.size * _COMPARING_WORK, selection, plan

    everything = planned(whole) if whole.entries.size <= MOST_ENTRIES else None
    if everything and everything[0] <= room:
        return everything[1:]
    best = planned(next(samples))
    room = max(room, min(1.25 * best[0], active().budget.left))
    if everything and everything[0] <= room:
        return everything[1:]
    for larger in map(planned, samples):
        if larger[0] > room:
            break
        best = larger
    return best[1:]


def _samples(whole: Selection, first: list[int], result: Numeric, random: np.random.Generator) -> Iterator[Selection]:
    """Ever larger samples of `whole`. Each has `first` and the last entry, then non-zero and any entries by turns."""
    size = whole.entries.size
    drawn = random.integers(size, size=(_SAMPLE_SIZES[-1], 2))
    if (nonzero := np.flatnonzero(entries_of(result, whole.entries))).size:
        drawn[:, 0] = random.choice(nonzero, len(drawn))
    leading = [place for entry in first for place in np.flatnonzero(whole.entries == entry).tolist()]
    order = list(dict.fromkeys([*leading, size - 1, *drawn.reshape(-1).tolist()]))
    for count in _SAMPLE_SIZES:
        kept = np.sort(order[:count])
        yield Selection(whole.key, whole.entries[kept], whole.sources[kept])


def recompute(reference: Reference, name: str, selections: list[Selection], chosen: np.ndarray) -> np.ndarray:
    """The values, under another reference, of the entries that the mask `chosen` picks from the selections."""
    masks = np.split(chosen, np.cumsum([selection.entries.size for selection in selections])[:-1])
    picked = [(selection.key, selection.sources[mask]) for selection, mask in zip(selections, masks) if mask.any()]
    return np.concatenate([Plan(reference.piece(name, key), sources).run() for key, sources in picked])
