"""Where the errors lie: in some rows, a tile, a tail or a triangle.

A place is named only if most of its entries are off, and if all the rest fits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradcli.errors import in_words
from gradcli.expect.tolerance import Tolerance

_FEW = 6  # Up to this many positions along an axis are listed.
_MOST_EVIDENCE = 9.0  # No entry counts for more than this, in squared units of rounding.
_THRESHOLD = 0.6  # A squared error beyond this, in those units, speaks for a fault, and a smaller one against.
_DENSE, _FILLED = 0.5, 0.75  # These shares of a box and of a triangle must be off.
_LARGEST = 0.75  # A place that holds more than this share of the entries is no clue.
_ALIGNED = 8
_ALL_IN = "the differences are all in"
_BLOCK_SIZES = [1 << power for power in range(2, 14)]


class Place(NamedTuple):
    entries: np.ndarray
    words: str
    is_at_end: bool = False


def place_of(tolerance: Tolerance, yours: np.ndarray, differs: np.ndarray, flagged: np.ndarray) -> Place | None:
    """`differs` are the entries that are not close. `flagged` are those, or else the groups that show a flaw."""
    reference = tolerance.reference
    if reference.size < 2:
        return None
    errors = np.where(yours == reference, 0, np.nan_to_num(abs(yours - reference) / tolerance.unit, nan=np.inf))
    telling = ((abs(reference) > tolerance.limit) | (errors**2 > _THRESHOLD)) | differs
    squares = np.minimum(errors, _MOST_EVIDENCE**0.5) ** 2
    # A noisy kernel needs a higher threshold, and a gross fault can afford one.
    background = squares[telling & ~flagged]
    threshold = max(_THRESHOLD, 8 * float(np.median(background)) if background.size else 0)
    threshold = min(max(threshold, min(float(np.median(errors[flagged])) / 8, 3) ** 2), _MOST_EVIDENCE / 3)
    evidence = np.where(telling, squares - threshold, 0)
    for place, share in _candidates(evidence, differs, flagged):
        inside = telling & place.entries
        is_full = (squares[inside] > _THRESHOLD / 2).sum() >= share * inside.sum()
        is_part = 0 < inside.sum() <= _LARGEST * telling.sum() or inside.sum() <= reference.size / 2
        if is_full and is_part and tolerance.fits(np.where(place.entries, reference, yours)):
            return place
    return None


def _candidates(evidence: np.ndarray, differs: np.ndarray, flagged: np.ndarray) -> list[tuple[Place, float]]:
    shape, found = evidence.shape, []
    if len(shape) >= 2 and shape[-1] == shape[-2] > 2 and differs.sum() > 2:
        rows, columns = np.arange(shape[-1])[:, None], np.arange(shape[-1])
        parts = {"diagonal": rows == columns, "upper triangle": rows < columns, "lower triangle": rows > columns}
        for name, part in parts.items():
            found.append((Place(np.broadcast_to(part, shape), f"only the {name} differs"), _FILLED))
    lines = _lines(evidence, differs, flagged)
    box = np.zeros(shape, bool)
    box[np.ix_(*lines)] = True
    (run,) = _lines(evidence.reshape(-1), differs.reshape(-1), flagged.reshape(-1))
    if len(shape) > 1 and _is_tail(run, box.size) and run[0] % shape[-1] and len(run) <= box.sum():
        is_one_row = len(run) < shape[-1] and _tail(lines[-1], shape[-1])
        if (tail := _tail(run, box.size)) and not is_one_row:
            entries = (np.arange(box.size) >= run[0]).reshape(shape)
            found.append(
                (Place(entries, f"{_ALL_IN} the last {len(run):,} elements in row-major order{tail}", True), _DENSE)
            )
    ends = [along for along, size in zip(lines, shape) if len(along) < size]
    is_at_end = any(len(along) < size and _is_tail(along, size) for along, size in zip(lines, shape))
    is_scattered = box.mean() > 0.5 and None in map(_slice, lines, shape)  # So many, anywhere, are no place.
    if ends and not is_scattered:
        found.append((Place(box, f"{_ALL_IN} {_box_words(lines, shape)}", is_at_end and len(ends) == 1), _DENSE))
    return found


def _lines(evidence: np.ndarray, differs: np.ndarray, flagged: np.ndarray) -> list[np.ndarray]:
    """The positions along each axis of the box that holds the most evidence, and every entry that differs."""
    axes = range(evidence.ndim)
    others = [tuple(other for other in axes if other != axis) for axis in axes]
    lines = [np.flatnonzero(flagged.any(others[axis])) for axis in axes]
    for axis in (*axes, *axes):
        slab = np.ix_(
            *[np.arange(size) if other == axis else lines[other] for other, size in enumerate(evidence.shape)]
        )
        gains, needed = evidence[slab].sum(others[axis]), differs.any(others[axis])
        start, stop = _best_run(gains, np.flatnonzero(needed))
        if needed.sum() > _ALIGNED / 2 and (stop - start < len(gains)):  # Noisy neighbours must not blur a whole block.
            first, last = np.flatnonzero(needed)[[0, -1]]
            start = first if first % _ALIGNED == 0 and start % _ALIGNED else start
            stop = last + 1 if (last + 1) % _ALIGNED == 0 and stop % _ALIGNED and stop < len(gains) else stop
        run = np.arange(start, stop)
        off = run[(gains[run] > 0) | needed[run]]
        is_right = (gains[run] < 0) & ~needed[run]
        lines[axis] = off if len(off) and is_right.mean() >= 1 / 3 else run
    return lines


def _best_run(gains: np.ndarray, needed: np.ndarray) -> tuple[int, int]:
    """The stretch with the largest sum, among those that hold the needed positions."""
    totals = np.concatenate([[0], np.cumsum(gains)])
    if len(needed):
        first, stop = needed[0], needed[-1] + 1 + np.argmax(totals[needed[-1] + 1 :])
    else:
        stop = 1 + np.argmax(totals[1:] - np.minimum.accumulate(totals[:-1]))
        first = stop - 1
    start = first - np.argmin(totals[first::-1])
    if stop - start > 1:  # Lines that tell next to nothing, as where both arrays are 0, join the stretch to an end.
        slight = min(2.0, (totals[stop] - totals[start]) / 100)
        start = 0 if abs(gains[:start]).sum() <= slight else start
        stop = len(gains) if abs(gains[stop:]).sum() <= slight else stop
    return int(start), int(stop)


def _is_tail(positions: np.ndarray, size: int) -> bool:
    return bool(positions[0] == size - len(positions))


def _tail(positions: np.ndarray, size: int) -> str:
    """Words for the block sizes that would leave these positions over, or make them the last block."""
    start, length = int(positions[0]), len(positions)
    if not start or not _is_tail(positions, size):
        return ""
    if length in _BLOCK_SIZES[1:] and start % length == 0:
        return f", the last block of {length}"
    sizes = [side for side in _BLOCK_SIZES if length < side and start % side == 0]
    listed = in_words(list(map(str, sizes)), "or")
    return f", the tail that blocks of {listed} leave" if sizes and length > 1 else ""


def _slice(positions: np.ndarray, size: int) -> str | None:
    """Evenly spaced positions, as an index."""
    steps = np.unique(np.diff(positions))
    if len(positions) == 1 or len(positions) == size:
        return ":" if len(positions) == size else str(positions[0])
    if len(steps) > 1 or (steps[0] > 1 and len(positions) < 4):
        return None
    return f"{positions[0]}:{positions[-1] + 1}" + f":{steps[0]}" * bool(steps[0] > 1)


def _box_words(lines: Sequence[np.ndarray], shape: tuple[int, ...]) -> str:
    parts = [_slice(positions, size) for positions, size in zip(lines, shape)]
    cut = [axis for axis, part in enumerate(parts) if part != ":"]
    index = f"[{', '.join(map(str, parts))}]"
    if len(cut) > 1 and None not in parts:
        is_tile = len(shape) > 1 and all(1 < len(lines[axis]) < shape[axis] for axis in (-1, -2))
        noun = "the tile " if is_tile else "element " if all(len(positions) == 1 for positions in lines) else ""
        return noun + index + "".join(_tail(lines[axis], shape[axis]) for axis in cut[-1:] if not is_tile)
    words = " and ".join(_line_words(lines[axis], axis, shape) for axis in cut)
    if len(cut) == 1:
        tail = _tail(lines[cut[0]], shape[cut[0]])
        words += (
            f" ({index})" * (None not in parts and bool(tail or len(shape) > 2 or len(lines[cut[0]]) > _FEW)) + tail
        )
    return words


def _line_words(positions: np.ndarray, axis: int, shape: tuple[int, ...]) -> str:
    noun = "element" if len(shape) == 1 else ("row", "column")[axis] if len(shape) == 2 else f"axis {axis}'s position"
    first, last, count = positions[0], positions[-1], len(positions)
    if count <= _FEW:
        return f"{noun}{'s' * (count > 1)} {', '.join(map(str, positions))}"
    return f"{noun}s {first} to {last}" if count == last - first + 1 else f"{count:,} {noun}s from {first} to {last}"
