"""What a table's columns hold besides numbers: gaps, dates and text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from gradcli.errors import UsageError
from gradcli.files.input_file import Column, TableOptions
from gradcli.syntax.text import Labels, code_of, moment_of

MISSING_HINT = "fill it in, or add --missing drop to leave out such rows, or --missing nan"
_MISSING_TEXT = frozenset({"", "NA", "N/A", "#N/A", "<NA>"})  # "None" and "Na" may be categories.
_MISSING_NUMBER = re.compile(r"|#?n/?a|<na>|#nv|null|none|nat", re.IGNORECASE)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_OTHER_DATE = re.compile(
    rf"([0-9]{{1,4}}([-./])[0-9]{{1,2}}\2[0-9]{{1,4}}|([0-9]+\W+)?{_MONTH}\W+[0-9]+(\W+[0-9]+)?)([ T].*)?",
    re.IGNORECASE,
)


def is_missing(cell: str) -> bool:
    """In a column of numbers."""
    return bool(_MISSING_NUMBER.fullmatch(cell))


def looks_like_a_date(cell: str) -> bool:
    return len(cell) < 60 and bool(_OTHER_DATE.fullmatch(cell))


def missing_cell(place: str, cell: str) -> UsageError:
    return UsageError(f"{place}: {f'{cell!r} is not a number' if cell else 'the cell is empty'}", hint=MISSING_HINT)


def numbers_of(array: np.ndarray, options: TableOptions) -> Column:
    """A column whose missing cells are NaN. Under --missing drop, a NaN that was written out is a gap too."""
    return Column(array, np.isnan(array) if options.missing == "drop" else None)


def dates_of(cells: Sequence[str], place: Callable[[int], str], options: TableOptions) -> Column | None:
    """Days since 1970-01-01, if the first cell with anything in it is an ISO 8601 date or time."""
    first = moment_of(next((cell for cell in cells if not is_missing(cell)), ""))
    if first is None:
        return None
    days = np.empty(len(cells))
    for row, cell in enumerate(cells):
        if (moment := moment_of(cell)) is None and not (is_missing(cell) and options.missing):
            if is_missing(cell):
                raise missing_cell(place(row), cell)
            raise UsageError(f"{place(row)}: {cell[:40]!r} is not an ISO 8601 {first.form}, as the column's first is")
        if moment and moment.form != first.form:
            raise UsageError(f"{place(row)}: {cell} is a {moment.form}, but the column's first is a {first.form}")
        days[row] = moment.days if moment else np.nan
    return numbers_of(days, options)._replace(has_dates=True)


def text_of(cells: Sequence[str], place: Callable[[int], str], options: TableOptions, refusal: str) -> Column:
    """The code of each cell. Under --missing nan a gap keeps its text, and so equals nothing else."""
    gaps = np.array([cell in _MISSING_TEXT for cell in cells], bool)
    if gaps.any() and not options.missing:
        row = int(gaps.argmax())
        raise UsageError(f"{place(row)}: the cell is {cells[row] or 'empty'}", hint=MISSING_HINT)
    codes = {label: code_of(label) for label in set(cells)}
    array = np.array([codes[cell] for cell in cells], np.int64)
    return Column(array, gaps if options.missing == "drop" else None, Labels(frozenset(codes), refusal))
