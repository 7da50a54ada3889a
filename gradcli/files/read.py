"""Reading the files of one job together, since they share names, standard input, and the rows of a table."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np

from gradcli import limits
from gradcli.errors import Note, UsageError, did_you_mean
from gradcli.files.formats import contents_of
from gradcli.files.input_file import Column, Contents, InputFile, TableOptions
from gradcli.files.locations import STANDARD_STREAM, Location


@contextmanager
def _naming(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = _similar_name(location.path) if isinstance(error, FileNotFoundError) else None
        raise UsageError(f"cannot read {location.label}: {error.strerror or error}", hint=hint) from None


def _similar_name(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        return did_you_mean(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return None


class Files:
    """What a job's files gave. It can be sent to a machine that lacks them."""

    def __init__(self, options: TableOptions, stdin_taken: bool = False) -> None:
        self.options, self.stdin_taken = options, stdin_taken
        self.values: dict[Location, Column] = {}  # for a VALUE such as `t.csv:price`
        self.named: dict[Location, dict[str, Column]] = {}  # for a file given alone
        self.offered: list[str] = []  # what the files given alone hold, in words
        self.notes: list[Note] = []
        self.nbytes = 0

    def read(
        self, values: Sequence[Location], alone: Sequence[Location], wanted: Collection[str], taken: Collection[str]
    ) -> None:
        """The files given `alone` bind the `wanted` names. Those that are `taken` are not bound through an alias."""
        if sum(location.is_standard_input for location in (*values, *alone)) + self.stdin_taken > 1:
            hint = "put this input in a file, or give it as @PATH"
            raise UsageError("standard input is already in use, and can be read only once", hint=hint)
        self.stdin_taken |= any(location.is_standard_input for location in (*values, *alone))
        for location in dict.fromkeys(values):
            with ExitStack() as stack, _naming(location):
                self.values[location] = self._held(self._opened(location, stack).one(location.key))
        with ExitStack() as stack:
            self._read_alone(alone, wanted, taken, stack)
        if self.options.missing == "drop":
            self._drop_rows_with_gaps()

    def _opened(self, location: Location, stack: ExitStack) -> Contents:
        if location.path != STANDARD_STREAM:
            stream: BinaryIO = stack.enter_context(open(location.path, "rb"))  # noqa: SIM115
        elif sys.stdin is None:
            raise UsageError("cannot read standard input: it is closed")
        else:
            stream = sys.stdin.buffer
        return contents_of(InputFile(stream, location.path, location.label, self.options, self.notes))

    def _held(self, column: Column) -> Column:
        self.nbytes += column.array.nbytes
        limits.require_memory(self.nbytes, "holding the inputs")
        return column

    def _read_alone(
        self, locations: Sequence[Location], wanted: Collection[str], taken: Collection[str], stack: ExitStack
    ) -> None:
        # First learn what each file offers. A file stays open only while it is unsure whether its aliases will serve.
        undecided, exact = {}, set(taken)
        for location in dict.fromkeys(locations):
            with ExitStack() as own, _naming(location):
                contents, names = self._opened(location, own), wanted
                if location.key is not None:
                    part = contents.part(location.key)
                    keys = [key.strip() for key in location.key.split(",")]
                    contents, names = part or contents, wanted if part else [key for key in keys if key in wanted]
                    if not part and len(keys) == 1:
                        self.offered.append(f"{location.label}:{location.key} binds {location.key}")
                        self.named[location] = {name: self._held(contents.one(name)) for name in names}
                        exact.update(names)
                        continue
                offers = contents.offers(names)
                self.offered.append(contents.describe())
                exact.update(name for name in offers if offers[name])
                if all(offers.values()):
                    self._bind(location, contents, list(offers))
                else:
                    undecided[location] = contents, offers
                    stack.enter_context(own.pop_all())
        by_alias: dict[str, Location] = {}
        for location, (contents, offers) in undecided.items():
            names = [name for name in offers if offers[name] or name not in exact]
            for name in names:
                if not offers[name] and by_alias.setdefault(name, location) != location:
                    message = f"the name {name} is ambiguous: it fits {by_alias[name].label} and {location.label}"
                    raise UsageError(message, hint=f"choose, as {name}=FILE:KEY")
            with _naming(location):
                self._bind(location, contents, names)

    def _bind(self, location: Location, contents: Contents, names: Collection[str]) -> None:
        self.named[location] = {name: self._held(column) for name, column in contents.named(names).items()}

    def _drop_rows_with_gaps(self) -> None:
        """A row goes from every column that was read from its table, however the columns were named."""
        read = [*self.values.items(), *((at, column) for at, held in self.named.items() for column in held.values())]
        dropped: dict[tuple[str, str], np.ndarray] = {}
        labels = {}
        for location, column in read:
            if column.gaps is not None:
                table = os.path.realpath(location.path), column.sheet
                if len(dropped.setdefault(table, column.gaps)) != len(column.gaps):
                    raise UsageError(f"the columns of {location.label} start in different rows", hint="use --skip-rows")
                dropped[table], labels[table] = dropped[table] | column.gaps, location.label
        for table, gaps in dropped.items():
            if gaps.any():
                if gaps.all():
                    raise UsageError(f"every row of {labels[table]} has a missing cell, so --missing drop leaves none")
                message = f"left out {gaps.sum():,} of the {gaps.size:,} rows of {labels[table]}, for a missing cell"
                self.notes.append(Note("missing", message))

        def kept(location: Location, column: Column) -> Column:
            if column.gaps is None:
                return column
            rows = ~dropped[os.path.realpath(location.path), column.sheet]
            return column._replace(array=column.array[rows], gaps=None)

        self.values = {at: kept(at, column) for at, column in self.values.items()}
        self.named = {at: {name: kept(at, held[name]) for name in held} for at, held in self.named.items()}
