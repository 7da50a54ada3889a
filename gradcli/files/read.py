"""Arrays from files."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gradcli.errors import UsageError

ENDINGS = (".npy", ".npz")


class TableOptions(NamedTuple):
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None


def names_a_file(text: str) -> bool:
    """Whether a VALUE is a file, a path or standard input, and not an expression."""
    return text.lower().endswith(ENDINGS) or ".npz:" in text


def _load(path: str) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        return {os.path.basename(path)[:-4]: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def read_one(text: str, options: TableOptions) -> np.ndarray:
    """The one array that a VALUE such as `a.npy` or `a.npz:key` names."""
    path, _, key = text.partition(":")
    arrays = _load(path)
    if key not in arrays and (key or len(arrays) != 1):
        raise UsageError(f"{path} holds {', '.join(arrays)}", hint=f"name one, as {path}:NAME")
    return arrays[key] if key else next(iter(arrays.values()))


def read_named(path: str, wanted: Collection[str], options: TableOptions) -> dict[str, np.ndarray]:
    """The arrays of a file given alone, by name, in the file's order. Only `wanted` names are read."""
    return {name: array for name, array in _load(path).items() if name in wanted}
