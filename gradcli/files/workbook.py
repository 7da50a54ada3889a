"""The sheets of an .xlsx workbook. Each is written out as text, so titles, headings and units are found as in a CSV."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Collection
from datetime import timedelta
from functools import cache
from typing import Any

import openpyxl

from gradcli import limits
from gradcli.errors import Note, UsageError
from gradcli.files.headings import Columns
from gradcli.files.input_file import Column, Contents, InputFile, reading
from gradcli.files.numerals import reads_either_way


def _cell_text(value: Any) -> str:
    if isinstance(value, timedelta):
        value = value / timedelta(days=1)
    if isinstance(value, float):  # A further digit shows that the point of 1.234 groups no thousands.
        return repr(value) + "0" * reads_either_way(repr(value))
    if isinstance(value, str):
        text = " ".join(value.split())
        return (
            text
            if '"' not in text and text[:1] != "#" or text.startswith("# ")
            else '"{}"'.format(text.replace('"', '""'))
        )
    return "" if value is None else value.isoformat() if hasattr(value, "isoformat") else str(value)


class Workbook:
    """A key is a sheet, a column, or both, as in `Sheet2!price`. By default, the first sheet with the names serves."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.sheet = file, cache(self._sheet)
        with reading(file.where, ".xlsx"), warnings.catch_warnings(action="ignore"):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file.seekable).infolist())
            limits.require_memory(unpacked, f"reading {file.where}")
            self.book = openpyxl.load_workbook(file.seekable, read_only=True, data_only=True)
        self.titles = [sheet.title for sheet in self.book.worksheets if sheet.sheet_state == "visible"]

    def _sheet(self, title: str) -> Columns:
        lines, size = [], 0
        with reading(self.file.where, ".xlsx"), warnings.catch_warnings(action="ignore"):
            self.book[title].reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
            for row in self.book[title].iter_rows(values_only=True):
                lines.append("\t".join(map(_cell_text, row)))
                limits.require_memory(size := size + 3 * len(lines[-1]) + 60, f"reading {self.file.where}")
        width = max((line.rstrip("\t").count("\t") for line in lines), default=0)
        text = "\n".join(line + "\t" * (width - line.count("\t")) for line in lines)
        where = f"{self.file.where}:{title}" if len(self.titles) > 1 else self.file.where
        return Columns(self.file, text, where, "\t", title)

    def _chosen(self, names: Collection[str]) -> Columns:
        """The first sheet that offers the most of these names."""
        counts, errors = {}, []
        for title in self.titles:
            try:
                counts[title] = len(self.sheet(title).offers(names))
            except UsageError as error:  # It may be a cover sheet, or empty.
                errors.append(error)
        if not counts:
            raise errors[0] if errors else UsageError(f"{self.file.where} has no sheet")
        best = [title for title in counts if counts[title] == max(counts.values())]
        if len(best) > 1 and (counts[best[0]] or not names):
            message = f"{self.file.where} has the sheets {', '.join(best[:8])}, and {best[0]} was read"
            self.file.notes.append(Note("sheet", f"{message}; choose as {self.file.where}:SHEET or :SHEET!COLUMN"))
        return self.sheet(best[0])

    def part(self, key: str) -> Contents | None:
        return self.sheet(key) if key in self.book.sheetnames else None

    def one(self, key: str | None) -> Column:
        title, _, column = (key or "").rpartition("!")
        if sheet := self.part(title):
            return sheet.one(column)
        chosen = self._chosen([] if key is None else [key, *map(str.strip, key.split(","))])
        if key and not chosen.offers([key]) and (sheet := self.part(key)):
            return sheet.one(None)
        return chosen.one(key)

    def offers(self, wanted: Collection[str]) -> dict[str, bool]:
        self.offering = self._chosen(wanted)
        return self.offering.offers(wanted)

    def named(self, names: Collection[str]) -> dict[str, Column]:
        return self.offering.named(names)

    def describe(self) -> str:
        return self.offering.describe()
