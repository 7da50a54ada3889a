"""What the reader of a format takes, an open input, and what it gives back. This module loads without NumPy."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, TypeAlias

from gradcli import limits
from gradcli.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    import numpy as np

Loader: TypeAlias = Callable[[], "np.ndarray"]
NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_START_LENGTH = 8
AS_NPY_HINT = "save it as .npy, which takes less memory to read, or raise --max-memory"
_CHUNK = 1 << 24
_MEMORY_PER_BYTE = 3  # Reading holds at least the chunks, their join, and what is made of it.


class TableOptions(NamedTuple):
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None


class InputFile:
    """`where` names it in messages. The stream may be a pipe, and its first bytes have been taken into `start`."""

    def __init__(self, stream: BinaryIO, path: str, where: str, options: TableOptions) -> None:
        self.stream, self.path, self.where, self.options = stream, path, where, options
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


class Named(NamedTuple):
    arrays: dict[str, np.ndarray]  # in the file's order
    contents: str  # what the file offers, in words, for when that was not what a program needs


class Contents(Protocol):
    def one(self, key: str | None) -> np.ndarray:
        """The array that `FILE:KEY` names or, without a key, that the whole file stands for."""

    def named(self, wanted: Collection[str]) -> Named:
        """Those of the `wanted` names that the file can bind."""


class Members:
    """Arrays by name, each read only if it is asked for. `main` is the one that the file as a whole stands for."""

    def __init__(self, file: InputFile, loaders: Mapping[str, Loader], main: str | None = None) -> None:
        self.loaders, self.where, self.stem = loaders, file.where, file.stem
        self.main = next(iter(loaders)) if len(loaders) == 1 else main
        self.names = ", ".join(list(loaders)[:20]) or "no arrays"

    def one(self, key: str | None) -> np.ndarray:
        if key is None and self.main is None:
            hint = f"name one, as {self.where.replace('standard input', '-')}:NAME, or write just one with --only"
            raise UsageError(f"{self.where} holds {'several arrays: ' * bool(self.loaders)}{self.names}", hint=hint)
        if key is not None and key not in self.loaders:
            hint = did_you_mean(key, self.loaders) or f"it holds {self.names}"
            raise UsageError(f"{self.where} has no array {key!r}", hint=hint)
        return self.loaders[str(self.main if key is None else key)]()

    def named(self, wanted: Collection[str]) -> Named:
        arrays = {name: load() for name, load in self.loaders.items() if name in wanted}
        if not arrays and self.main is not None and self.stem in wanted:
            arrays[self.stem] = self.loaders[self.main]()
        return Named(arrays, f"{self.where} binds {self.names}")
