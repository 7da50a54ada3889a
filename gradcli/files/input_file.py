"""What the reader of a format takes, an open input, and what it gives back. This module loads without NumPy."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, TypeAlias

from gradcli import limits
from gradcli.errors import ComputeError, Error, Note, UsageError, did_you_mean
from gradcli.files.names import Keys

if TYPE_CHECKING:
    import numpy as np

    from gradcli.syntax.text import Labels

Loader: TypeAlias = Callable[[], "np.ndarray | Column"]
NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_START_LENGTH = 8
AS_NPY_HINT = "save it as .npy, which takes less memory to read, or raise --max-memory"
_CHUNK = 1 << 24
_MEMORY_PER_BYTE = 3  # Reading holds at least the chunks, their join, and what is made of it.


class TableOptions(NamedTuple):
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    missing: str | None = None  # "drop" or "nan". Without it, a missing cell is an error.
    text: bool = False  # The job compares by == or !=, so a column that is not numbers may be text.


class InputFile:
    """`where` names it in messages. The stream may be a pipe, and its first bytes have been taken into `start`."""

    def __init__(self, stream: BinaryIO, path: str, where: str, options: TableOptions, notes: list[Note]) -> None:
        self.stream, self.path, self.where, self.options = stream, path, where, options
        self.notes = notes  # A reader adds to them.
        self.stem, ending = os.path.splitext(os.path.basename(path))
        self.ending = ending.lower()
        self.start = stream.read(_START_LENGTH)

    def read(self, is_text: bool = False) -> bytes:
        """All its bytes. An endless stream is refused as soon as it is too long, or plainly not text."""
        chunks, size = [self.start], len(self.start)
        while True:
            if is_text and b"\0" in chunks[-1]:
                hint = "save it as CSV in UTF-8, or .npy"
                raise UsageError(f"{self.where} is neither UTF-8 text nor a NumPy file", hint=hint)
            limits.require_memory(size * _MEMORY_PER_BYTE, f"reading {self.where}", AS_NPY_HINT)
            if not (chunk := self.stream.read(_CHUNK)):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)

    @cached_property
    def seekable(self) -> BinaryIO:
        """The stream or, if that is a pipe, a copy of it."""
        return self.stream if self.stream.seekable() else BytesIO(self.read())

    @cached_property
    def text(self) -> str:
        text = self.read(is_text=True).decode("utf-8-sig", errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextmanager
def reading(where: str, form: str) -> Iterator[None]:
    """Blame the file for whatever a format's library raises. Such errors share no base class."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"{where} is a damaged or truncated {form} file ({error})") from None


def require_reader(module: str, where: str) -> None:
    if find_spec(module) is None:
        raise ComputeError(
            f"reading {where} needs {module}, which is not installed", hint='pip install "gradcli[data]"'
        )


class Column(NamedTuple):
    """An array as it was read. Only a table's columns have more than the first field."""

    array: np.ndarray
    gaps: np.ndarray | None = None  # Under --missing drop, these rows are to go.
    labels: Labels | None = None  # It is text, and the array holds codes.
    sheet: str = ""
    has_dates: bool = False  # They are days since 1970-01-01.


class Contents(Protocol):
    def one(self, key: str | None) -> Column:
        """The array that `FILE:KEY` names or, without a key, that the whole file stands for."""

    def part(self, key: str) -> Contents | None:
        """What binds names of its own under this key, as a workbook's sheet does."""

    def offers(self, wanted: Collection[str]) -> dict[str, bool]:
        """The `wanted` names that it can bind, in its own order. A name has False if it is only an alias."""

    def named(self, names: Collection[str]) -> dict[str, Column]:
        """The arrays for some of the names that it has offered."""

    def describe(self) -> str:
        """What it holds, in words, for when that was not what a program needs."""


class Members:
    """Arrays by key, each read only if it is asked for. `main` is the one that the file as a whole stands for."""

    any_case = False

    def __init__(self, file: InputFile, loaders: Mapping[str, Loader], main: str | None = None) -> None:
        self.loaders, self.where, self.stem = loaders, file.where, file.stem
        self.main = next(iter(loaders)) if len(loaders) == 1 else main
        self.keys = Keys(list(loaders), self.any_case)
        self.listed = ", ".join(list(loaders)[:20]) or "no arrays"

    def _load(self, name: str, taken: Collection[str] = ()) -> Column:
        if name not in self.loaders:
            if (match := self.keys.match(name, taken)) is None:
                hint = did_you_mean(name, self.loaders) or f"it holds {self.listed}"
                raise UsageError(f"{self.where} has no array {name!r}", hint=hint)
            first, *others = (self.keys.keys[at] for at in match.places)
            if others:
                hint = f"choose, as {name}={self.where}:{first}"
                raise UsageError(f"{self.where}: {name} is ambiguous: it fits {first} and {others[0]}", hint=hint)
            name = first
        found = self.loaders[name]()
        return found if isinstance(found, Column) else Column(found)

    def has_whole(self) -> bool:
        return self.main is not None

    def whole(self) -> Column:
        if self.main is None:
            hint = f"name one, as {self.where.replace('standard input', '-')}:NAME, or write just one with --only"
            raise UsageError(f"{self.where} holds {'several arrays: ' * bool(self.loaders)}{self.listed}", hint=hint)
        return self._load(self.main)

    def one(self, key: str | None) -> Column:
        if key is None:
            return self.whole()
        if "," not in key or key in self.loaders:
            return self._load(key)
        return side_by_side([self._load(part.strip()) for part in key.split(",")], self.where)

    def part(self, key: str) -> Contents | None:
        return None

    def offers(self, wanted: Collection[str]) -> dict[str, bool]:
        self.wanted = wanted
        found = {name: match for name in wanted if (match := self.keys.match(name, wanted))}
        offered = {name: found[name].exact for name in sorted(found, key=lambda name: found[name].places)}
        self.binds_whole = self.has_whole() and self.stem in wanted and not any(offered.values())
        return offered | {self.stem: True} if self.binds_whole else offered

    def named(self, names: Collection[str]) -> dict[str, Column]:
        is_whole = {name: self.binds_whole and name == self.stem for name in names}
        return {name: self.whole() if is_whole[name] else self._load(name, self.wanted) for name in names}

    def describe(self) -> str:
        return f"{self.where} binds {self.listed}"


def side_by_side(columns: Sequence[Column], where: str) -> Column:
    """Several columns as a matrix."""
    import numpy as np

    for column in columns:
        if column.labels:
            raise UsageError(column.labels.refusal, hint="bind a column of text alone, and compare it")
    if len({column.array.shape for column in columns}) > 1 or columns[0].array.ndim != 1:
        shapes = ", ".join(str(column.array.shape) for column in columns)
        raise UsageError(f"{where}: columns must be vectors of one length, but these have the shapes {shapes}")
    gaps = [column.gaps for column in columns if column.gaps is not None]
    matrix, has_dates = np.column_stack([column.array for column in columns]), any(x.has_dates for x in columns)
    return Column(matrix, np.any(gaps, axis=0) if gaps else None, has_dates=has_dates)
