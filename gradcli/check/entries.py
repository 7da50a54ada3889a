"""Reading entries of a result, however it is stored. Positions are flat."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from gradcli.results import Digits, Sparse

Numeric: TypeAlias = np.ndarray | Sparse | Digits


def stored(result: Numeric) -> tuple[np.ndarray, np.ndarray | None]:
    """The numbers that are kept, and their positions if those are not all."""
    if isinstance(result, Sparse):
        return result.data, result.row.astype(np.int64) * result.shape[1] + result.col
    return (result.rounded if isinstance(result, Digits) else np.asarray(result)).reshape(-1), None


def entries_of(result: Numeric, entries: np.ndarray) -> np.ndarray:
    numbers, places = stored(result)
    if places is None:
        return numbers[entries]
    found = np.searchsorted(places, entries)
    return np.append(numbers, numbers.dtype.type(0))[np.where(np.append(places, -1)[found] == entries, found, -1)]


def label(name: str, shape: tuple[int, ...], entry: int) -> str:
    return f"{name}{[int(n) for n in np.unravel_index(entry, shape)]}" if shape else name
