"""What the reader of a format gives back: arrays, which are loaded when they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from gradcli.errors import UsageError, did_you_mean
from gradcli.files.input_file import InputFile

Loader: TypeAlias = Callable[[], np.ndarray]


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
