"""Cutting the lines of a text table into cells, and telling which delimiter does that."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gradcli.errors import UsageError
from gradcli.files.numerals import is_number, stands_for_a_number

SPACES = " "  # as a delimiter: any run of spaces and tabs
_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # where several explain the lines equally well, the first wins
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 50_000
_SPACED_CELL = re.compile(r'"([^"]*)"(?![^ \t])|([^ \t]+)')
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|NV\b|#+ *[,;\t|])")
_REMARK_AFTER_NUMBER = re.compile(r"(?<=[0-9.])[ \t]+#.*")
QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    line: int  # from 1
    cells: list[str]  # less the empty ones at the end


def is_comment(line: str) -> bool:
    line = line.lstrip()
    return line.startswith("#") and not _SPREADSHEET_ERROR.match(line)


def rows_of(lines: Sequence[str], start: int, delimiter: str, where: str) -> Iterator[Row]:
    """The rows that have anything in them, after the first `start` lines."""
    kept = ("" if "#" in line and is_comment(line) else line for line in islice(lines, start, None))
    if delimiter == SPACES:
        for number, line in enumerate(kept, start + 1):
            if cells := [quoted or bare for quoted, bare in _SPACED_CELL.findall(_REMARK_AFTER_NUMBER.sub("", line))]:
                yield Row(number, cells)
        return
    reader = csv.reader((line.rstrip(" ") for line in kept), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while len(cells) > 1 and not cells[-1]:
                cells.pop()
            if any(cells):
                cells[-1] = _REMARK_AFTER_NUMBER.sub("", cells[-1]) if "#" in cells[-1] else cells[-1]
                yield Row(number, cells)
            elif len(raw) == 1 and '"' in lines[number - 1]:  # how a missing value is saved in a lone column
                yield Row(number, [""])
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{where}, line {number}: badly quoted or overlong cell ({error})") from None


def head_of(lines: Sequence[str], start: int) -> Sequence[str]:
    """The file's lines, up to a number of them that tells its layout."""
    rows = characters = 0
    for end in range(start, len(lines)):
        if lines[end].strip(" \t,;|") and not is_comment(lines[end]):
            rows, characters = rows + 1, characters + len(lines[end])
            if rows > _SAMPLE_ROWS or (rows > 8 and characters > _SAMPLE_CHARACTERS):
                return lines[:end]
    return lines


class _Fit(NamedTuple):
    """How well a delimiter explains some lines. The earlier fields count first."""

    only_numbers: bool = False  # in most rows
    headed: bool = False  # words stand over the numbers, in as many columns
    rarity: int = 0  # of the delimiter in text and numbers, if it cuts numbers out of most rows
    digits: int = 0  # in cells that are numbers


def _fit(head: Sequence[str], start: int, delimiter: str) -> _Fit:
    rows: list[Row] = []
    with suppress(UsageError):
        rows.extend(rows_of(head, start, delimiter, ""))
    numbers = [[cell for cell in row.cells if is_number(cell)] for row in rows]
    numbered = [row for row, found in zip(rows, numbers) if found]
    if not numbered:
        return _Fit()

    def span(row: Row) -> int:
        return max(
            len(row.cells), 0 if delimiter == SPACES else QUOTED.sub("", head[row.line - 1]).count(delimiter) + 1
        )

    # The rows that count are the last ones with digits, clear of any titles.
    lower = [pair for pair in zip(rows, numbers) if re.search("[0-9]", head[pair[0].line - 1])] or [(rows[-1], [])]
    lower = lower[len(lower) // 2 :]
    pure = sum(len(found) == sum(map(bool, row.cells)) for row, found in lower)
    cut = sum(bool(found) and span(row) > 1 for row, found in lower)
    widths = {usual_width(numbered), span(numbered[-1])} - {1}
    over_numbers = [
        row
        for row, below in zip(rows, numbers[1:])
        if below and not any(cell[:1].isdigit() for cell in row.cells) and is_words(row)
    ]
    return _Fit(
        2 * pure > len(lower) and not (delimiter == "," and any(line.endswith("\t") for line in head)),
        any(len(row.cells) in widths for row in over_numbers),
        {SPACES: 0, ",": 1}.get(delimiter, 2) * (2 * cut > len(lower)) * (2 * pure <= len(lower)),
        sum(max(1, sum(map(str.isdigit, cell))) for found in numbers for cell in found),
    )


def usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def likeliest_delimiter(head: Sequence[str], start: int, decimal: str | None) -> str:
    text = "\n".join(line for line in head[start:] if not is_comment(line))
    present = [mark for mark in _DELIMITERS if mark in text or mark == SPACES]
    if decimal == "," and "," in present and not re.search(r'",|,"', text):  # only quotes let a comma be both
        present.remove(",")
    if len(present) == 1:
        return present[0]
    # A mark that only a title holds explains a lone column as well as any other, but cuts none of its rows.
    last = text.rstrip().rpartition("\n")[2]
    return max(present, key=lambda mark: (_fit(head, start, mark), mark in last or mark == SPACES))


def is_words(row: Row) -> bool:
    """Whether a row can be a title or the headings: it has no number, and is not just numbers gone wrong."""
    return not any(map(is_number, row.cells)) and not all(map(stands_for_a_number, filter(None, row.cells)))
