"""Errors that each entry's tolerance hides, but that rows, tiles or the whole array show.

Roundings mostly cancel over a group of entries, and a bug's errors do not. How far they cancel is measured on the runs
with rounding, since one rounding, such as that of a row's mean, can move a whole group.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import log, prod, sqrt
from typing import NamedTuple

import numpy as np

_FEWEST = 16  # A group of fewer entries tells no more than they do alone.
_TILES = (16, 64)
_LEAST_EFFECT = 0.3  # A bias counts only from this share of an entry's rounding, since no kernel is free of all bias.
_KNOWN_SIZE = 3  # An entry shows a factor only if it is this many times its rounding.
_SPREAD_MARGIN = 1.1


class Flaw(NamedTuple):
    """`entries` are those of the groups that show it. `phrase` completes "yours is ...", of the worst group."""

    entries: np.ndarray
    phrase: str


def _blocks(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The shapes of the groups: the whole, each position along an axis, rows, and tiles of the last two axes."""
    ones = (1,) * len(shape)
    blocks = [shape, *[(*shape[:axis], 1, *shape[axis + 1 :]) for axis in range(len(shape))]]
    for side in (*_TILES, max(shape)):
        blocks += [(*ones[:-2], side, side)[-len(shape) :], (*ones[:-1], side * 4)]
    clipped = dict.fromkeys(tuple(map(min, block, shape)) for block in blocks)
    return [block for block in clipped if prod(block) >= _FEWEST]


def _sums(array: np.ndarray, block: tuple[int, ...]) -> np.ndarray:
    """The sum over each group, along the last axes."""
    for axis in range(-1, -len(block) - 1, -1):
        if block[axis] > 1:
            array = np.add.reduceat(array, np.arange(0, array.shape[axis], block[axis]), axis)
    return array


def _spread(sums: np.ndarray) -> np.ndarray:
    """For each group, the root mean square over the runs. Few runs measure that badly, so all groups set a floor."""
    squares = (sums * sums).mean(0)
    return np.sqrt(np.maximum(squares, max(float(squares[squares > 0].mean()) if squares.any() else 0, 1)))


def flaw_of(
    yours: np.ndarray,
    reference: np.ndarray,
    rtol: float,
    floor: np.ndarray | float,
    sigma: np.ndarray,
    deviations: Sequence[np.ndarray],
) -> Flaw | None:
    """The most significant structure in the errors. A factor within `rtol` of 1, and errors below `floor`, are none."""
    if reference.size < _FEWEST:
        return None
    unit = np.hypot(sigma, rtol / 8 * abs(reference)) + floor / 4
    usable = np.isfinite(yours) & np.isfinite(reference) & (unit > 0)

    def in_units(array: np.ndarray) -> np.ndarray:
        return np.where(usable, array / unit, 0).astype(np.complex64 if np.iscomplexobj(array) else np.float32)

    errors = yours - reference
    errors = in_units(errors * np.fmax(1 - floor / abs(errors), 0))
    runs = np.stack([in_units(deviation) for deviation in deviations])
    sizes = in_units(reference)
    weights = np.where(usable & (sigma > 0), 1 / unit, 0)
    typical = np.median(weights[weights > 0]) if weights.any() else 1  # A few exact entries must not outweigh the rest.
    flaws = [
        *_biases(errors, runs, sizes, np.where(abs(sizes) >= _KNOWN_SIZE, sizes, 0), rtol, None),
        *_biases(errors, runs, sizes, np.minimum(weights / typical, 10).astype(np.float32), rtol, float(typical)),
        *_excesses(errors, runs, sizes, rtol),
    ]
    if not flaws:
        return None
    _, block, groups, phrase = max(flaws, key=lambda flaw: flaw[0])
    return Flaw(groups[np.ix_(*[np.arange(size) // side for size, side in zip(reference.shape, block)])], phrase)


Found = tuple[float, tuple[int, ...], np.ndarray, str]  # its significance, the groups' shape, which show it, a phrase


def _where(block: tuple[int, ...], shape: tuple[int, ...], group: int, groups: tuple[int, ...]) -> str:
    starts = [side * int(at) for side, at in zip(block, np.unravel_index(group, groups))]
    parts = [
        ":" if side == size else str(start) if side == 1 else f"{start}:{min(start + side, size)}"
        for start, side, size in zip(starts, block, shape)
    ]
    return "over the whole array" if block == shape else f"in [{', '.join(parts)}]"


def _biases(
    errors: np.ndarray, runs: np.ndarray, sizes: np.ndarray, pattern: np.ndarray, rtol: float, weight: float | None
) -> Iterator[Found]:
    """The groups whose errors follow a pattern: the reference, which is a factor, or else a constant, an offset."""
    along = pattern.conj()
    own, others, signal = (errors * along).real, (runs * along).real, (sizes * along).real
    energy, counted = abs(pattern) ** 2, (pattern != 0).astype(np.float32)
    for block in _blocks(errors.shape):
        norm, count, total = np.sqrt(_sums(energy, block)) + 1e-30, _sums(counted, block), _sums(own, block)
        excess = (abs(total) - rtol * abs(_sums(signal, block))) / norm
        significance = excess / _spread(_sums(others, block) / norm)
        shows = (significance > max(3, 1 + sqrt(2 * log(norm.size)))) & (excess > _LEAST_EFFECT * np.sqrt(count))
        if shows.any():
            worst = int(np.argmax(np.where(shows, significance, 0)))
            amount, place = total.flat[worst] / norm.flat[worst] ** 2, _where(block, errors.shape, worst, norm.shape)
            if weight is None:
                phrase = f"{100 * abs(amount):.2g}% too {'large' if amount > 0 else 'small'} {place}"
            else:
                phrase = f"off by {amount / weight:.2g} on average {place}"
            yield float(significance.flat[worst]), block, shows, phrase


def _excesses(errors: np.ndarray, runs: np.ndarray, sizes: np.ndarray, rtol: float) -> Iterator[Found]:
    """The groups whose errors are larger throughout than those of the runs."""
    own, others = np.maximum(abs(errors) - rtol * abs(sizes), 0) ** 2, abs(runs) ** 2
    counted = (others.sum(0) > 0).astype(np.float32)
    for block in _blocks(errors.shape):
        count = _sums(counted, block)
        level, levels = (np.sqrt(_sums(squares, block) / np.maximum(count, 1)) for squares in (own, others))
        spread = levels.std(0)
        spread = np.maximum(np.maximum(spread, np.sqrt((spread**2).mean())), np.sqrt(0.5 / np.maximum(count, 1)))
        significance = (level / _SPREAD_MARGIN - 1) / spread
        shows = (significance > max(3, 1 + sqrt(2 * log(count.size)))) & (count >= _FEWEST)
        if shows.any():
            worst = int(np.argmax(np.where(shows, significance, 0)))
            place = _where(block, errors.shape, worst, count.shape)
            phrase = f"further off {place} than rounding explains"
            yield float(significance.flat[worst]) / 2, block, shows, phrase
