"""Arrays from a file, a pipe or standard input, whatever its format."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from gradcli.errors import UsageError, did_you_mean
from gradcli.files.formats import contents_of
from gradcli.files.input_file import Contents, InputFile, Named, TableOptions
from gradcli.files.locations import STANDARD_STREAM, Location


@contextmanager
def _opened(location: Location, options: TableOptions) -> Iterator[Contents]:
    piped = location.path == STANDARD_STREAM
    if piped and sys.stdin is None:
        raise UsageError("cannot read standard input: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if piped else open(location.path, "rb") as stream:
            yield contents_of(InputFile(stream, location.path, location.label, options))
    except OSError as error:
        hint = _similar_name(location.path) if isinstance(error, FileNotFoundError) else None
        raise UsageError(f"cannot read {location.label}: {error.strerror or error}", hint=hint) from None


def _similar_name(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        return did_you_mean(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return None


def read_one(location: Location, options: TableOptions) -> np.ndarray:
    """The one array that a VALUE such as `a.npy` or `t.csv:price` names."""
    with _opened(location, options) as contents:
        return contents.one(location.key)


def read_named(location: Location, wanted: Collection[str], options: TableOptions) -> Named:
    """What a file given alone binds. Only `wanted` names are read."""
    with _opened(location, options) as contents:
        if location.key is None:
            return contents.named(wanted)
        arrays = {location.key: contents.one(location.key)} if location.key in wanted else {}
        return Named(arrays, f"{location.label}:{location.key} binds {location.key}")
