"""A text table as a file's contents: which of its columns a name or a key stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from gradcli.errors import UsageError, did_you_mean
from gradcli.files.input_file import Column, Contents, InputFile, side_by_side
from gradcli.files.names import Keys, Match
from gradcli.files.text_table import Table
from gradcli.files.units import are_units


class Columns:
    """The table's layout is found once it is known which headings are asked for. A `sheet` is a workbook's."""

    def __init__(self, file: InputFile, text: str, where: str, delimiter: str | None = None, sheet: str = "") -> None:
        self.file, self.text, self.where, self.sheet = file, text, where, sheet
        self.options = file.options._replace(delimiter=delimiter, decimal=None) if delimiter else file.options

    def _lay_out(self, names: Collection[str]) -> None:
        self.table = Table(self.text, self.options, names, self.where)
        self.rows = [Keys(cells, any_case=True) for cells in self.table.layout.heading_rows]

    def _match(self, name: str, taken: Collection[str] = ()) -> Match | None:
        """Of several rows of headings, one of units counts only if no other has the name, and then as an alias."""
        found = [(at > 0 and are_units(row.keys), row.match(name, taken)) for at, row in enumerate(self.rows)]
        if not (matches := [match for is_units, match in found if match and not is_units]):
            return next((Match(match.places, False) for _, match in found if match), None)
        matches = [match for match in matches if match.exact] or matches
        shared = set.intersection(*(set(match.places) for match in matches))
        return Match(sorted(shared or {at for match in matches for at in match.places}), matches[0].exact)

    def _position(self, key: str, taken: Collection[str] = ()) -> int:
        match, width = self._match(key, taken), self.table.layout.width
        if match is None and re.fullmatch(r"-?[0-9]{1,9}", key) and -width <= int(key) < width:
            return int(key) % width
        if match is None or match.places[0] >= width:
            hint = did_you_mean(key, self.table.headings) or self.describe()
            raise UsageError(f"{self.where} has no column {key!r}", hint=hint)
        if len(match.places) > 1:
            hint = f"choose by position, counted from 0, as {self.file.where}:{match.places[0]}"
            columns = " and ".join(str(at + 1) for at in match.places)
            raise UsageError(f"{self.where}: the heading {key} is ambiguous: it fits columns {columns}", hint=hint)
        return match.places[0]

    def _read(self, positions: Sequence[int] | None) -> list[Column]:
        """These columns, or the whole table as one array."""
        distinct = sorted(set(positions or ()))
        read = dict(zip(distinct, self.table.columns(distinct) if distinct else []))
        columns = [self.table.whole()] if positions is None else [read[at] for at in positions]
        self.table.review_comments()
        self.file.notes.extend(self.table.notes)
        return [column._replace(sheet=self.sheet) for column in columns]

    def one(self, key: str | None) -> Column:
        parts = [part.strip() for part in key.split(",")] if key else []
        # A short number is a position. A longer one is a heading, like a year.
        self._lay_out([part for part in (key or "", *parts) if part and not re.fullmatch(r"-?[0-9]{1,3}", part)])
        if key is None:
            return self._read(None)[0]
        if len(parts) < 2 or self._match(key):
            return self._read([self._position(key)])[0]
        return side_by_side(self._read(list(map(self._position, parts))), self.where)._replace(sheet=self.sheet)

    def part(self, key: str) -> Contents | None:
        return None

    def offers(self, wanted: Collection[str]) -> dict[str, bool]:
        self._lay_out(wanted)
        self.wanted, stem = wanted, self.file.stem
        found = {name: match for name in wanted if (match := self._match(name, wanted))}
        offered = {name: found[name].exact for name in sorted(found, key=lambda name: found[name].places)}
        is_heading = any(name in wanted for row in self.rows for name in row.keys if offered.get(name))
        self.binds_whole = stem in wanted and not is_heading and {name for name in offered if offered[name]} <= {stem}
        return offered | {stem: True} if self.binds_whole else offered

    def named(self, names: Collection[str]) -> dict[str, Column]:
        if self.binds_whole and list(names) == [self.file.stem]:
            return {self.file.stem: self._read(None)[0]}
        names = [name for name in names if self._match(name, self.wanted)]
        positions = [self._position(name, self.wanted) for name in names]
        if len(set(positions)) < len(positions):
            shared = [name for name, at in zip(names, positions) if positions.count(at) > 1]
            raise UsageError(f"{self.where}: one heading fits several of {', '.join(shared)}", hint=self.describe())
        return dict(zip(names, self._read(positions))) if names else {}

    def describe(self) -> str:
        if self.table.headings:
            return f"the headings of {self.where} are {', '.join(self.table.headings[:20])}"
        last = self.table.layout.width - 1
        return f"{self.where} has no headings; its columns are {self.file.where}:0 to {self.file.where}:{last}"
