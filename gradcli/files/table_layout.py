"""Cutting a text table into cells, and finding from its first lines its delimiter, its headings and its first row."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from gradcli.errors import UsageError
from gradcli.files.columns import is_missing
from gradcli.files.input_file import TableOptions
from gradcli.files.names import aliases
from gradcli.files.numerals import is_number, is_run_together, number_in, stands_for_a_number
from gradcli.files.units import are_units
from gradcli.syntax.text import moment_of

SPACES = " "  # As a delimiter, this stands for any run of spaces and tabs.
_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # Where several explain the lines equally well, the first wins.
_MOST_SUBHEADINGS = 3  # Data loggers write names, units and then how each column was sampled.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 50_000
_SPACED_CELL = re.compile(r'"([^"]*)"(?![^ \t])|([^ \t]+)')
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|NV\b|#+ *[,;\t|])")
_REMARK_AFTER_NUMBER = re.compile(r"(?<=[0-9.])[ \t]+#.*")
_QUOTED = re.compile(r'"[^"]*"')
_BRACKETED = re.compile(r"|\[.*\]|\(.*\)")
_PURE_UNIT = re.compile(r"1([eE][-+]?[0-9]+)?")
_RULE = re.compile(r"[-=_+|: \t]*[-=_]{3}[-=_+|: \t]*")
SKIP_HINT = "if the table starts lower down, drop the lines above it with --skip-rows N"


class Row(NamedTuple):
    line: int  # Lines are counted from 1.
    cells: list[str]  # Empty cells at the end are left out.


def is_comment(line: str) -> bool:
    line = line.lstrip()
    return line.startswith("#") and not _SPREADSHEET_ERROR.match(line)


def count_cells(line: str, delimiter: str) -> int:
    """How many cells the delimiters mark out, empty ones too. Spaces cannot show an empty cell, so they give 0."""
    return 0 if delimiter == SPACES else line.count(delimiter) + 1


def rows_of(lines: Sequence[str], start: int, delimiter: str, where: str) -> Iterator[Row]:
    """The rows that have anything in them, after the first `start` lines."""
    number = start + 1  # The next row starts on this line. A later line lies in a quoted cell, and is no comment.
    kept = (
        "" if "#" in line and is_comment(line) and (at == number or delimiter == SPACES) else line
        for at, line in enumerate(islice(lines, start, None), start + 1)
    )
    if delimiter == SPACES:
        for number, line in enumerate(kept, start + 1):
            if cells := [quoted or bare for quoted, bare in _SPACED_CELL.findall(_REMARK_AFTER_NUMBER.sub("", line))]:
                yield Row(number, cells)
        return
    reader = csv.reader((line.rstrip(" ") for line in kept), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while len(cells) > 1 and not cells[-1]:
                cells.pop()
            if any(cells):
                cells[-1] = _REMARK_AFTER_NUMBER.sub("", cells[-1]) if "#" in cells[-1] else cells[-1]
                yield Row(number, cells)
            elif len(raw) == 1 and '"' in lines[number - 1]:  # A lone column saves a missing value as "".
                yield Row(number, [""])
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{where}, line {number}: badly quoted or overlong cell ({error})") from None


def _head_of(lines: Sequence[str], start: int) -> Sequence[str]:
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

    only_numbers: bool = False  # Most rows hold nothing but numbers.
    headed: bool = False  # Words stand over the numbers, in as many columns.
    rarity: int = 0  # How rare the delimiter is in text and numbers, if it cuts numbers out of most rows.
    digits: int = 0  # How many digits lie in cells that are numbers.


def _fit(head: Sequence[str], start: int, delimiter: str) -> _Fit:
    rows: list[Row] = []
    with suppress(UsageError):
        rows.extend(rows_of(head, start, delimiter, ""))
    numbers = [[cell for cell in row.cells if is_number(cell)] for row in rows]
    numbered = [row for row, found in zip(rows, numbers) if found]
    if not numbered:
        return _Fit()

    def span(row: Row) -> int:
        return max(len(row.cells), count_cells(_QUOTED.sub("", head[row.line - 1]), delimiter))

    # The rows that count are the last ones with digits, clear of any titles.
    lower = [pair for pair in zip(rows, numbers) if re.search("[0-9]", head[pair[0].line - 1])] or [(rows[-1], [])]
    lower = lower[len(lower) // 2 :]
    pure = sum(len(found) == sum(map(bool, row.cells)) for row, found in lower)
    cut = sum(bool(found) and span(row) > 1 for row, found in lower)
    widths = {_usual_width(numbered), span(numbered[-1])} - {1}
    over_numbers = [
        row
        for row, below in zip(rows, numbers[1:])
        if below and not any(cell[:1].isdigit() for cell in row.cells) and _is_words(row)
    ]
    return _Fit(
        2 * pure > len(lower) and not (delimiter == "," and any(line.endswith("\t") for line in head)),
        any(len(row.cells) in widths for row in over_numbers),
        {SPACES: 0, ",": 1}.get(delimiter, 2) * (2 * cut > len(lower)) * (2 * pure <= len(lower)),
        sum(max(1, sum(map(str.isdigit, cell))) for found in numbers for cell in found),
    )


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _likeliest_delimiter(head: Sequence[str], start: int, decimal: str | None) -> str:
    text = "\n".join(line for line in head[start:] if not is_comment(line))
    present = [mark for mark in _DELIMITERS if mark in text or mark == SPACES]
    if decimal == "," and "," in present and not re.search(r'",|,"', text):  # Only quotes let a comma be both.
        present.remove(",")
    if len(present) == 1:
        return present[0]
    # A mark that only a title holds explains a lone column as well as any other, but cuts none of its rows.
    last = text.rstrip().rpartition("\n")[2]
    return max(present, key=lambda mark: (_fit(head, start, mark), mark in last or mark == SPACES))


def _is_words(row: Row) -> bool:
    """Whether a row can be a title or the headings: it has no number, and is not just numbers gone wrong."""
    return not any(map(is_number, row.cells)) and not all(map(stands_for_a_number, filter(None, row.cells)))


def _holds_a_number(cell: str) -> bool:
    """In brackets too, as accountants write a loss."""
    return is_number(cell.strip("()[]"))


class Layout(NamedTuple):
    delimiter: str
    headings: list[str]  # empty if there are none
    width: int
    start: int  # how many lines come before the first row of numbers
    numeric: set[int]  # the columns that hold numbers
    sample: list[Row]  # the first rows of numbers
    heading_rows: Sequence[list[str]] = ()  # All the rows in which a name may be found, from the top.
    doubtful: Sequence[int] = ()  # These lines were left out, though they are not plainly titles or units.
    has_row_names: bool = False


def _as_headings(line: str, cells: list[str], delimiter: str, width: int) -> list[str]:
    """The cells of a line of headings, which is often spaced more freely than the numbers under it."""
    if len(cells) == width or (delimiter != SPACES and len(cells) > 1):
        return cells
    words = line.split()
    readings = [re.split(r"\s{2,}|\t", line.strip()), re.split(r"\s*[,;]\s*", line.strip())]
    if delimiter == SPACES:
        readings += [[line.strip()], words[1:] if words and words[0].endswith(":") else words]
        readings.append(re.findall(r"\S+(?: [(\[][^()\[\]]*[)\]])?", line))  # as in `time (s) speed (m/s)`
    return next((reading for reading in readings if len(reading) == width), cells)


def _commented_headings(comment: str, delimiter: str, width: int) -> list[str]:
    for mark in (delimiter, SPACES):
        with suppress(UsageError):
            for row in rows_of([comment], 0, mark, ""):
                if len(cells := _as_headings(comment, row.cells, mark, width)) == width and _is_words(row):
                    return cells
    return []


def _matches(headings: Sequence[str], names: Collection[str]) -> int:
    return len({heading.casefold() for heading in headings}.intersection(names))


def _with_aliases(headings: Sequence[str]) -> list[str]:
    return [name for heading in headings for name in (heading, *aliases(heading))]


class _Finder:
    def __init__(self, lines: Sequence[str], start: int, delimiter: str, rows: list[Row], where: str) -> None:
        self.lines, self.start, self.delimiter, self.rows, self.where = lines, start, delimiter, rows, where
        numbered = [row for row in rows if any(map(is_number, row.cells))] or rows[-1:]
        self.width = _usual_width([row for row in numbered if not any(map(is_run_together, row.cells))] or numbered)
        typical = [row for row in numbered if len(row.cells) == self.width]
        counts = Counter(column for row in typical for column, cell in enumerate(row.cells) if is_number(cell))
        self.numeric = {column for column, count in counts.items() if 2 * count >= len(typical)}

    def is_data(self, row: Row) -> bool:
        """Whether a row is plainly one of the table's: a number, and no word where numbers belong."""
        cells = row.cells
        if all(map(is_number, filter(None, cells))):
            return True
        if self.numeric and self.lacks_only_numbers(row):
            return True
        if len(cells) <= max(self.numeric, default=0) or not any(map(is_number, cells)):
            return len(cells) == self.width and not _is_words(row) and not any(map(is_number, cells))
        return all(not cells[column] or stands_for_a_number(cells[column]) for column in self.numeric)

    def lacks_only_numbers(self, row: Row) -> bool:
        """Such as `,NA,M`: a gap wherever a number belongs, and a label that other rows have too."""
        return all(map(is_missing, self.in_numeric_columns(row))) and self.shares_a_label(row)

    def in_numeric_columns(self, row: Row) -> list[str]:
        return [cell for column, cell in enumerate(row.cells) if column in self.numeric]

    def shares_a_label(self, row: Row) -> bool:
        labels = {(at, cell) for at, cell in enumerate(row.cells) if at not in self.numeric and cell.strip("-")}
        rows = (other for other in self.rows if other.line > row.line and any(map(is_number, other.cells)))
        return bool(labels) and any(not labels.isdisjoint(enumerate(other.cells)) for other in rows)

    def is_subheading(self, row: Row) -> bool:
        """Whether a row under the headings is units, or further words, where the rows below have numbers."""
        if self.shares_a_label(row):
            return False
        if numbers := list(filter(is_number, row.cells)):  # Beside other units, 1 is that of a pure number.
            cells = [cell for cell in self.in_numeric_columns(row) if cell.strip("-") and not _holds_a_number(cell)]
            return all(map(_PURE_UNIT.fullmatch, numbers)) and any(are_units([cell]) for cell in cells)
        if all(map(_BRACKETED.fullmatch, row.cells)):
            return any(row.cells)
        cells = [cell for cell in self.in_numeric_columns(row) if cell != "-" and not is_missing(cell)]
        return any(are_units([cell]) or not stands_for_a_number(cell) for cell in cells)

    def words_over(self, row: Row) -> list[Row]:
        """The rows of words, of the table's width, that lie on this one with no gap between."""
        above = [other for other in self.rows if other.line == row.line - 1 and _is_words(other) and self.fits(other)]
        return [*self.words_over(above[0]), *above] if above else []

    def is_over_row_names(self, row: Row) -> bool:
        """R leaves out the heading of its first column, which names the rows."""
        below = [other for other in self.rows if other.line > row.line]
        if len(row.cells) != self.width - 1 or not below or any(len(other.cells) > self.width for other in below):
            return False
        quoted = all(self.lines[each.line - 1].startswith('"') for each in (row, *below))
        return quoted or (self.delimiter == "\t" and not any(stands_for_a_number(other.cells[0]) for other in below))

    def is_numeric_title(self, at: int) -> bool:
        """Such as a year, alone on its line over words."""
        return len(self.rows[at].cells) == 1 < self.width and any(map(_is_words, self.rows[at + 1 : at + 2]))

    def headings(self, row: Row) -> list[str]:
        return _as_headings(self.lines[row.line - 1], row.cells, self.delimiter, self.width)

    def heading_row(self, names: Collection[str]) -> Row | None:
        """The row that has the names asked for; else the last row of words, of the table's width, over the numbers."""
        data = (at for at, row in enumerate(self.rows) if self.is_data(row) and not self.is_numeric_title(at))
        first = next(data, len(self.rows) - 1)
        above = self.rows[: first + 1]
        named = {row.line: _matches(self.headings(row), names) for row in above}
        words = [row for row in above if _is_words(row)]
        fitting = [row for row in words if len(self.headings(row)) >= self.width and self.delimiter != SPACES]
        fitting = fitting or [row for row in words if len(self.headings(row)) == self.width]
        fitting = [row for row in fitting if not all(map(_BRACKETED.fullmatch, row.cells))]
        if not fitting and not any(named.values()):
            named = {row.line: _matches(_with_aliases(self.headings(row)), names) for row in above}
            fitting = [row for row in words if self.is_over_row_names(row)]
        by_name = [row for row in above if named[row.line] and (row in fitting or self.may_head(row, named[row.line]))]
        if by_name:
            return max(by_name, key=lambda row: (row in fitting, named[row.line], row.line))
        return fitting[-1] if fitting else None

    def may_head(self, row: Row, matches: int) -> bool:
        """Whether an odd row that holds some of the names asked for is the headings, and not a sentence."""
        return self.delimiter != SPACES or self.fits(row) or matches == len(row.cells) or self.is_over_row_names(row)

    def fits(self, row: Row) -> bool:
        return len(self.headings(row)) == self.width

    def layout(self, names: Collection[str]) -> Layout:
        heading = self.heading_row(names)
        if heading is not None:
            body = [row for row in self.rows if row.line > heading.line]
            under = list(takewhile(self.is_subheading, body[:_MOST_SUBHEADINGS]))
            over = self.words_over(heading)
            body = body[len(under) :]
            doubtful = [
                row.line for row in under if not are_units(self.headings(row)) or any(map(_holds_a_number, row.cells))
            ]
            under = [Row(line, ["" if is_number(cell) else cell for cell in cells]) for line, cells in under]
            named = [row for row in under if self.delimiter != SPACES or self.fits(row)]
            rows = list(map(self.headings, [*over, heading, *named]))
            headings = next((cells for cells in rows[len(over) :: -1] if not are_units(cells)), rows[0])
        else:
            body = self.rows[next((at for at, row in enumerate(self.rows) if self.opens_body(row)), len(self.rows)) :]
            headings, rows = [], []
            last = [row for row in self.rows if body and row.line == body[0].line - 1]
            doubtful = [row.line for row in last if any(map(is_number, row.cells))]
        if not body:
            raise UsageError(f"{self.where} has no rows of numbers")
        if heading is None:
            self.require_no_stray_headings(body[0])
        has_row_names = heading is not None and self.is_over_row_names(heading)
        if has_row_names:
            rows = [headings := ["", *headings]]
        elif not any(_matches(_with_aliases(cells), names) for cells in rows):
            readings = self.commented(body[0])
            if by_name := [cells for cells in readings if _matches(_with_aliases(cells), names)]:
                headings, rows = by_name[-1], by_name
            elif not headings and readings:
                rows = [headings := readings[-1]]
        elif heading is not None and '"' not in (line := self.lines[heading.line - 1]):
            cells = min(count_cells(line, self.delimiter), max(len(row.cells) for row in body))
            headings = headings + [""] * (cells - len(headings))  # A column of remarks often has no heading.
        width = len(headings) or len(body[0].cells)
        if not headings and any(is_run_together(cell) or "**" in cell for cell in body[0].cells):
            width = self.width
        elif not headings:  # Empty cells at the end of the first row count too.
            width = max(width, min(self.width, count_cells(self.lines[body[0].line - 1], self.delimiter)))
        start = body[0].line - 1
        return Layout(self.delimiter, headings, width, start, self.numeric, body, rows, doubtful, has_row_names)

    def commented(self, first: Row) -> list[list[str]]:
        """Each of the last comments over the numbers as headings; empty where it cannot be that."""
        comments = [
            line.strip().lstrip("#").strip() for line in self.lines[self.start : first.line] if is_comment(line)
        ]
        return [_commented_headings(text, self.delimiter, self.width) for text in comments[-20:] if text]

    def opens_body(self, row: Row) -> bool:
        """With no headings to end the titles, a row that may be a damaged row of numbers must not pass for one."""
        numbers = sum(is_number(cell) or is_run_together(cell) for cell in row.cells)
        line, below = [*self.lines[row.line - 1 : row.line + 1], ""][:2]
        if not line.strip("* ") and len(line) == len(
            below
        ):  # Fortran fills a field with stars if its number is too wide.
            return True
        return self.is_data(row) or (numbers > 0 and (len(row.cells) == self.width or 2 * numbers > len(row.cells)))

    def require_no_stray_headings(self, first: Row) -> None:
        for column in sorted(self.numeric):
            if (cell := "".join(first.cells[column : column + 1])) and not stands_for_a_number(cell):
                place = f"{self.where}, line {first.line}, column {column + 1}"
                raise UsageError(f"{place}: {cell[:40]!r} is not a number", hint=SKIP_HINT)
        for row in self.rows:
            if row.line == first.line - 1 and len(row.cells) > 1 and self.delimiter != SPACES:
                raise UsageError(
                    f"{self.where}, line {row.line}: {len(row.cells)} headings over rows of {self.width} cells",
                    hint=f"if that line is a title, use --skip-rows {row.line}; else see --delimiter and --decimal",
                )


def _is_one_column(layout: Layout, lines: Sequence[str]) -> bool:
    """Whether lines that were cut in two, such as `1,5` or `12 500`, are single numbers under a single heading."""
    cut, texts = (
        any(len(row.cells) > 1 for row in layout.sample),
        [lines[row.line - 1].strip() for row in layout.sample],
    )
    return cut and len(layout.headings) == 1 and all(is_number(text) or moment_of(text) for text in texts)


def _require_two_columns_meant(layout: Layout, lines: Sequence[str], rows: list[Row], where: str) -> None:
    texts = {row.line: lines[row.line - 1].strip() for row in layout.sample}
    if layout.headings or not all(map(is_number, texts.values())) or layout.width == 1:
        return
    above = [row for row in rows if row.line <= layout.start][-1:]
    under_one_word = any(len(row.cells) == 1 and (row.line == layout.start or " " not in row.cells[0]) for row in above)
    for line, text in texts.items():
        if (under_one_word and layout.delimiter == ",") or re.search(r"[, ]0[0-9]|^-0,", text):
            one = "--decimal ," if number_in(text, ".") is None else "--delimiter ';' with --decimal , or --decimal ."
            several = "--delimiter " + ("space" if layout.delimiter == SPACES else layout.delimiter)
            hint = f"for one number a line use {one}; for columns use {several}"
            raise UsageError(f"{where}, line {line}: {text} is ambiguous: one number, or several?", hint=hint)


def _require_commas_to_separate(layout: Layout, lines: Sequence[str], where: str) -> None:
    """Unless headings settle it, `1,5 ok` is `1` and `5 ok`, or `1,5` and `ok`."""
    rivals = r"[;\t|]" if layout.headings else r"[;\t| ]"
    for line, cells in layout.sample:
        parts = re.split(rivals, _QUOTED.sub("_", lines[line - 1]).strip())
        if len(parts) > 1 and not all(map(is_number, cells)) and any("," in part and is_number(part) for part in parts):
            hint = "say how its cells are separated, as with --delimiter , or --delimiter space"
            raise UsageError(f"{where}, line {line}: a comma here may be a decimal mark, or not", hint=hint)


def find_layout(lines: Sequence[str], options: TableOptions, names: Collection[str], where: str) -> Layout:
    """`names` are the headings that the caller looks for, case-folded."""
    start, declared = min(options.skip_rows, len(lines)), options.delimiter
    if start < len(lines) and re.fullmatch(r'"?sep=[^"\w]"?', lines[start]):  # Spreadsheets may write this.
        start, declared = start + 1, declared or lines[start].strip('"')[4]
    head = _head_of(lines, start)
    delimiter = declared or _likeliest_delimiter(head, start, options.decimal)
    first_rows = takewhile(lambda row: row.line <= len(head), rows_of(lines, start, delimiter, where))
    if not (rows := [row for row in first_rows if not _RULE.fullmatch(lines[row.line - 1])]):
        after = f" after line {options.skip_rows}" if options.skip_rows else ""
        raise UsageError(f"{where} has no rows of numbers{after}")
    layout = _Finder(lines, start, delimiter, rows, where).layout(names)
    if not declared and delimiter in (",", SPACES):
        if _is_one_column(layout, lines):
            return find_layout(lines, options._replace(delimiter=";"), names, where)
        _require_two_columns_meant(layout, lines, rows, where)
        if delimiter == "," and not _matches(_with_aliases(layout.headings), names):
            _require_commas_to_separate(layout, lines, where)
    return layout
