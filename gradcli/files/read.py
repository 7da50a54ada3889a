"""Arrays from a file, a pipe or standard input, whatever its format."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from io import BytesIO
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from gradcli.errors import UsageError, did_you_mean
from gradcli.files.naming import Location, TableOptions, ending_of
from gradcli.files.npy import MAGIC_LENGTH, NPY_MAGIC, ZIP_MAGIC, bytes_left, npz_members, read_npy
from gradcli.files.streams import reading, rest_of


class Named(NamedTuple):
    arrays: dict[str, np.ndarray]  # in the file's order
    contents: str  # what the file offers, in words, for when that was not what a program needs


class _Contents(Protocol):
    def one(self, key: str | None) -> np.ndarray: ...

    def named(self, wanted: Collection[str]) -> Named: ...


class _Members:
    """Arrays by name, each read only if it is asked for. `main` is the one that the file as a whole stands for."""

    def __init__(
        self, loaders: Mapping[str, Callable[[], np.ndarray]], where: str, stem: str, main: str | None = None
    ) -> None:
        self.loaders, self.where, self.stem = loaders, where, stem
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


class _Columns:
    def __init__(self, text: str, options: TableOptions, where: str, stem: str) -> None:
        from gradcli.files.table import Table

        self.table_with = lambda names: Table(text, options, names, where)
        self.stem = stem

    def one(self, key: str | None) -> np.ndarray:
        if key is None:
            return self.table_with([]).whole()
        is_position = key.lstrip("-").isdecimal() and len(key) < 4  # a longer number is a heading, such as a year
        return self.table_with([] if is_position else [key]).column(key)

    def named(self, wanted: Collection[str]) -> Named:
        table = self.table_with(wanted)
        found = {name: at for name in wanted if (at := table.position_of(name, wanted)) is not None}
        if len(set(found.values())) < len(found):
            raise UsageError(f"{table.where}: one heading fits several of {', '.join(found)}", hint=table.contents())
        if self.stem in wanted and not set(wanted).intersection(table.headings) and found.keys() <= {self.stem}:
            return Named({self.stem: table.whole()}, table.contents())
        names = sorted(found, key=found.__getitem__)
        columns = table.columns([found[name] for name in names]) if names else []
        return Named(dict(zip(names, columns)), table.contents())


def _contents(stream: BinaryIO, location: Location, options: TableOptions) -> _Contents:
    where, ending = location.label, ending_of(location.path)
    stem = os.path.splitext(os.path.basename(location.path))[0]
    start = stream.read(MAGIC_LENGTH)
    if start.startswith(ZIP_MAGIC):
        archive = stream if stream.seekable() else BytesIO(rest_of(stream, start, where, is_text=False))
        loaders, sparse = npz_members(archive, where, stem)
        return _Members(loaders, where, stem, sparse)
    if start.startswith(NPY_MAGIC) or ending in (".npy", ".npz"):
        return _Members({stem: lambda: read_npy(stream, start, where, bytes_left(stream))}, where, stem)
    text = rest_of(stream, start, where, is_text=True).decode("utf-8-sig", errors="replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("%%MatrixMarket"):
        raise UsageError(f"{where} is a Matrix Market file, which is not read", hint="use .npz for a sparse matrix")
    if ending == ".json" or _looks_like_json(text):
        from gradcli.files.json_input import json_members

        return _Members(json_members(text, where, stem), where, stem)
    if "#" in text and not options.skip_rows:
        from gradcli.files.declared_text import declared_members

        if loaders := declared_members(text, where):
            return _Members(loaders, where, stem)
    return _Columns(text, options, where, stem)


def _looks_like_json(text: str) -> bool:
    return text[:100].lstrip()[:1] + text[-100:].rstrip()[-1:] in ("{}", "[]")


def read_one(location: Location, options: TableOptions) -> np.ndarray:
    """The one array that a VALUE such as `a.npy` or `t.csv:price` names."""
    with reading(location) as stream:
        return _contents(stream, location, options).one(location.key)


def read_named(location: Location, wanted: Collection[str], options: TableOptions) -> Named:
    """What a file given alone binds. Only `wanted` names are read."""
    with reading(location) as stream:
        contents = _contents(stream, location, options)
        if location.key is None:
            return contents.named(wanted)
        arrays = {location.key: contents.one(location.key)} if location.key in wanted else {}
        return Named(arrays, f"{location.label}:{location.key} binds {location.key}")
