"""A sparse matrix from its products with vectors alone, so for any linear graph.

The pattern is narrowed down from blocks of columns to single ones. A probe is NaN on some blocks and void elsewhere: a
NaN reaches every row that depends on it, and unlike a number it can neither cancel nor underflow. Blocks, and at last
columns, share a probe if their numbers are equal modulo a small number, chosen so that few rows meet two of them. Rows
with far more entries than the rest are split off, and found from the transpose.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gradcli import limits
from gradcli.progress import progress

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and values, in any order
_PARTS = 4  # that a block is cut into at each level
_FEW_COLUMNS = 64
_SAMPLED_ROWS = 1000
BYTES_PER_ENTRY = 96  # while entries are found and sorted
_HINT = "the matrix is not sparse enough; ask for less with --index, or for a product (jvp, vjp, hvp)"


class Operator(NamedTuple):
    """A real matrix. `apply(vectors, explain)` multiplies it into each of `chunk` rows."""

    height: int
    width: int
    chunk: int
    dtype: np.dtype
    apply: Callable[[np.ndarray, bool], np.ndarray]

    def responses(self, colours: np.ndarray, count: int, value: float) -> Iterator[tuple[int, np.ndarray]]:
        """The products with vectors that hold `value` at the columns of each colour, in chunks: (first, products)."""
        in_earnest = not np.isnan(value)
        with progress("finding the entries" if in_earnest else "finding the pattern", count) as report:
            for first in range(0, count, self.chunk):
                chosen = colours == np.arange(first, first + self.chunk)[:, None]
                yield first, self.apply(np.where(chosen, self.dtype.type(value), 0), in_earnest)
                report(first, "")

    def coloured(self, columns: np.ndarray, colours: np.ndarray) -> np.ndarray:
        everywhere = np.full(self.width, -1)
        everywhere[columns] = colours
        return everywhere

    def at(self, colours: np.ndarray, rows: np.ndarray, probes: np.ndarray, value: float) -> np.ndarray:
        """For each pair, what this row of this colour's probe gives."""
        found = np.empty(len(rows), self.dtype)
        for first, products in self.responses(colours, int(probes.max(initial=-1)) + 1, value):
            here = np.flatnonzero((probes >= first) & (probes < first + self.chunk))
            found[here] = products[probes[here] - first, rows[here]]
        return found


def _together(parts: list[Entries]) -> Entries:
    rows, columns, values = map(np.concatenate, zip(*parts))
    return rows, columns, values


def _one_by_one(matrix: Operator, columns: np.ndarray) -> Entries:
    parts, total = [], 0
    for first, products in matrix.responses(matrix.coloured(columns, np.arange(len(columns))), len(columns), 1):
        probes, rows = np.nonzero(products[: len(columns) - first])
        parts.append((rows, columns[first + probes], products[probes, rows]))
        total += len(rows)
        limits.require_memory(total * BYTES_PER_ENTRY, "the sparse result", _HINT)
    return _together(parts)


def _is_dense(matrix: Operator, columns: np.ndarray) -> bool:
    """Judged by a few columns, so that a matrix that cannot fit is refused before the work."""
    count = max(5, matrix.chunk)
    sample = columns[np.linspace(0, len(columns) - 1, count + 2).astype(int)[1:-1]]
    chunks = matrix.responses(matrix.coloured(sample, np.arange(count)), count, 1)
    typical = int(np.median(np.concatenate([np.count_nonzero(products, 1) for _, products in chunks])[:count]))
    limits.require_memory(typical * len(columns) * BYTES_PER_ENTRY // 4, "the sparse result", _HINT)
    return typical > matrix.height // 4


def _alone(rows: np.ndarray, blocks: np.ndarray, modulus: int) -> np.ndarray:
    """Which blocks share their probe with no other of their row."""
    _, places, counts = np.unique(rows * modulus + blocks % modulus, return_inverse=True, return_counts=True)
    return counts[places] == 1


def _modulus(rows: np.ndarray, blocks: np.ndarray, wanted: np.ndarray, count: int) -> int:
    """The number of probes that best separates the wanted ones among `count` blocks, judged on a sample of rows."""
    counts, open_rows = np.bincount(rows), rows[wanted]
    sampled = np.zeros(len(counts), bool)
    sampled[open_rows[:: -(-len(open_rows) // _SAMPLED_ROWS)]] = True
    least, chosen = int(counts[open_rows].max()), sampled[rows]
    rows, blocks, wanted = rows[chosen], blocks[chosen], wanted[chosen]
    while True:
        moduli = {min(count, least + step * (1 + least // 8)) for step in range(12)}
        score, modulus = max((_alone(rows, blocks, m)[wanted].mean() ** 4 / m, m) for m in moduli)
        if score:
            return modulus
        least = max(moduli) + 1


def _heaviest_kept(counts: np.ndarray, probes_each: int) -> tuple[int, int]:
    """The most blocks that a row may have and not be split off, and the probes that it then takes in all."""
    heavier = len(counts) - np.cumsum(np.bincount(counts))
    probes = heavier + probes_each * np.arange(len(heavier))
    return int(probes.argmin()), int(probes.min())


def nonzero_entries(matrix: Operator, columns: np.ndarray, transposed: Callable[[], Operator] | None) -> Entries:
    """The entries in these columns. With no `transposed`, no row is split off."""
    if len(columns) <= _FEW_COLUMNS or _is_dense(matrix, columns):
        return _one_by_one(matrix, columns)
    levels = -(-(len(columns) - 1).bit_length() // (_PARTS - 1).bit_length())
    rows, blocks, heavy = np.arange(matrix.height), np.zeros(matrix.height, np.int64), np.zeros(matrix.height, bool)
    for level in reversed(range(levels)):
        if not len(rows):
            break
        if len(rows) * _PARTS * BYTES_PER_ENTRY > limits.memory_budget():
            return _one_by_one(matrix, columns)
        block_of = np.arange(len(columns)) // _PARTS**level
        rows, blocks = np.repeat(rows, _PARTS), (blocks[:, None] * _PARTS + np.arange(_PARTS)).ravel()
        rows, blocks = rows[blocks <= block_of[-1]], blocks[blocks <= block_of[-1]]
        modulus = _modulus(rows, blocks, np.ones(len(rows), bool), int(block_of[-1]) + 1)
        reached = matrix.at(matrix.coloured(columns, block_of % modulus), rows, blocks % modulus, np.nan) != 0
        rows, blocks = rows[reached], blocks[reached]
        counts = np.bincount(rows, minlength=matrix.height)
        most, probes = _heaviest_kept(counts, _PARTS * (level + 1))
        if not transposed:
            most, probes = counts.max(), counts.max() * _PARTS * (level + 1)
        if probes + heavy.sum() > len(columns):
            return _one_by_one(matrix, columns)
        heavy |= counts > most
        rows, blocks = rows[~heavy[rows]], blocks[~heavy[rows]]
    parts = [(rows, columns[blocks], _values(matrix, columns, rows, blocks))]
    if transposed and heavy.any():
        across, down, values = nonzero_entries(transposed(), np.flatnonzero(heavy), None)
        parts.append((down, across, values))
    return _together(parts)


def _values(matrix: Operator, columns: np.ndarray, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The entries at these rows and places among the columns, which hold all that those rows have."""
    values, wanted = np.empty(len(rows), matrix.dtype), np.ones(len(rows), bool)
    while wanted.any():
        modulus = _modulus(rows, places, wanted, len(columns))
        now = wanted & _alone(rows, places, modulus)
        colours = matrix.coloured(columns, np.arange(len(columns)) % modulus)
        values[now] = matrix.at(colours, rows[now], places[now] % modulus, 1)
        wanted &= ~now
    return values
