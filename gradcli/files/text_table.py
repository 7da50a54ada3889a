"""The numbers of a text table. NumPy's parser reads a tidy body; any other is read cell by cell."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

import numpy as np

from gradcli import limits
from gradcli.errors import Note, UsageError
from gradcli.files.columns import dates_of, is_missing, looks_like_a_date, missing_cell, numbers_of, text_of
from gradcli.files.input_file import AS_NPY_HINT, Column, TableOptions, side_by_side
from gradcli.files.numerals import (
    Number,
    decimal_mark_of,
    is_number,
    is_run_together,
    number_in,
    reads_either_way,
    stands_for_a_number,
)
from gradcli.files.table_layout import SKIP_HINT, SPACES, Row, count_cells, find_layout, is_comment, rows_of
from gradcli.syntax.text import moment_of

_TOTAL = r"(totals?|sum|summe|gesamt|mean|average|avg\.?)"
_SUMMARY = re.compile(rf"(grand |overall |sub-?)?{_TOTAL}( (of|for|over|across|all)\b.*| ?\(.*\))?:?", re.IGNORECASE)
# A label with one of these words may be a summary's, or a name such as `Total protein`.
_STATISTIC = re.compile(
    rf"\b((sub)?{_TOTAL}|overall|median|mittelwert|std|stdev|sd|deviation|variance|min(imum)?|max(imum)?)\b",
    re.IGNORECASE,
)
_ODD_SPACES = "\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_BYTES_PER_OBJECT = 60  # what Python spends on each line, cell or number that it holds
_BLOCK = 10_000  # A long table that NumPy refuses is searched for its fault in blocks of this many lines.
_MOST_SUMMARIES = 6
_MARK_NAMES = {".": "point", ",": "comma"}


def _loaded(lines: list[str], fields: np.dtype, delimiter: str) -> np.ndarray | None:
    try:
        rows = np.loadtxt(lines, fields, None, delimiter.strip(SPACES) or None, quotechar='"', ndmin=2)
    except ValueError:
        return None
    # NumPy skips empty lines. Any other shortfall means that a quote has joined two lines.
    return rows if len(rows) == len(lines) or len(rows) == len(lines) - lines.count("") else None


class Table:
    """`names` are the headings that will be asked for; they help to tell the headings from a title."""

    def __init__(self, text: str, options: TableOptions, names: Collection[str], where: str) -> None:
        self.text, self.options, self.where = text, options, where
        limits.require_memory(3 * len(text) + _BYTES_PER_OBJECT * text.count("\n"), f"reading {where}", AS_NPY_HINT)
        self.lines = text.split("\n")
        self.layout = find_layout(self.lines, options, {name.casefold() for name in names}, where)
        self.headings = self.layout.headings
        self.notes = [self._note("left-out", line, "is not read as data") for line in self.layout.doubtful]

    def whole(self) -> Column:
        """Every column: a matrix, or a vector if there is one row or column. A lone number is a scalar."""
        filled = {at for row in self.layout.sample for at in self._filled(row)}
        positions = [at for at in range(self.layout.width) if at in filled or self._heading(at)]
        if len(positions) < self.layout.width:  # A margin of empty columns must be empty all the way down.
            filled = {at for row in self._rows() for at in self._filled(row)}
            positions = sorted(filled.union(positions).intersection(range(self.layout.width))) or [0]
            if self.layout.delimiter != "\t":  # Tabs may only align, but any other gap is a column of missing cells.
                first = positions[0] if len(self.layout.sample) > 1 else 0
                positions = list(range(first, positions[-1] + 1))
        positions = positions[self.layout.has_row_names :]
        if self.headings and not self._heading(positions[0]):
            hint = f"if it only numbers the rows, save the table without it, or name a column, as {self.where}:NAME"
            raise UsageError(f"{self.where}: column {positions[0] + 1} has no heading, and the others do", hint=hint)
        if (matrix := self._in_one_pass(positions)) is not None:
            table = Column(matrix, np.isnan(matrix).any(axis=1) if self.options.missing == "drop" else None)
        elif (columns := self._cell_by_cell(positions, True))[0].labels and len(columns) == 1:
            return columns[0]
        else:
            table = side_by_side(columns, self.where)
        matrix, gaps = table.array, table.gaps
        if len(matrix) == 1 and (gaps is None or not gaps.any()):
            is_scalar = matrix.size == 1 and (not self.headings or is_comment(self.lines[self.layout.start - 1]))
            return table._replace(array=matrix.reshape(() if is_scalar else -1), gaps=None)
        return table._replace(array=matrix[:, 0] if len(positions) == 1 else matrix)

    def columns(self, positions: Sequence[int]) -> list[Column]:
        if (matrix := self._in_one_pass(positions)) is None:
            return self._cell_by_cell(positions, False)
        return [numbers_of(column.copy(), self.options) for column in matrix.T]

    def _note(self, code: str, line: int, what: str) -> Note:
        return Note(code, f"{self.where}, line {line} {what}: {' '.join(self.lines[line - 1].split())[:60]}")

    def _filled(self, row: Row) -> list[int]:
        """The columns that a row fills. A closing note fills none."""
        return [] if self.layout.numeric and self._is_prose(row) else [at for at, cell in enumerate(row.cells) if cell]

    def _heading(self, position: int) -> str:
        return self.headings[position] if position < len(self.headings) else ""

    def _in_one_pass(self, positions: Sequence[int]) -> np.ndarray | None:
        """These columns, if every line is a full row of plain numbers in them. Never differs from `_cell_by_cell`."""
        delimiter, width = self.layout.delimiter, self.layout.width
        decimal = self.options.decimal or self._proven_mark(self.layout.sample, positions)
        if decimal is None and delimiter == ";" and "." in self.text:
            return None
        if decimal == delimiter or (delimiter == SPACES and any(mark in self.text for mark in '"' + _ODD_SPACES)):
            return None
        # With decimal commas a point must not pass for a decimal mark, so it becomes something unreadable.
        lines = self.text.replace(".", "!").replace(",", ".").split("\n") if decimal == "," else self.lines
        end = len(lines)
        while not lines[end - 1].strip(delimiter + " \t") or is_comment(lines[end - 1]):
            end -= 1
        body = lines[self.layout.start : end]
        if _STATISTIC.search(self.lines[end - 1]) or body[-1].count('"') % 2:
            return None
        if self.text.find("#", sum(map(len, self.lines[: self.layout.start])) + self.layout.start) >= 0:
            if 0 not in self.layout.numeric:
                return None
            body = [line for line in body if "#" not in line or not is_comment(line)]
        if '"' not in body[0]:  # The rows may all end in empty cells.
            width = max(width, count_cells(body[0], delimiter))
        every = list(positions) == list(range(width))
        fields = np.dtype(float if every else [(str(at), float if at in positions else "U1") for at in range(width)])
        rows = _loaded(body, fields, delimiter)
        if rows is None and len(filled := [line for line in body if line.strip(delimiter + " \t")]) < len(body):
            rows = _loaded(filled, fields, delimiter)
        if rows is None:
            if (
                len(body) > _BLOCK
                and not (self.options.missing or self.options.text)
                and not any(line.count('"') % 2 for line in body if '"' in line)
            ):
                self._refuse_early(lines, fields, positions)
            return None
        if every:
            return rows if rows.shape[1] == width else None
        if any((rows[str(at)] != "").any() for at in range(self.layout.width, width)):
            return None
        return np.hstack([rows[str(at)] for at in positions])

    def _refuse_early(self, lines: list[str], fields: np.dtype, positions: Sequence[int]) -> None:
        """Name a plainly bad cell in the first untidy block of a long table, without reading it all cell by cell."""
        delimiter = self.layout.delimiter
        for start in range(self.layout.start, len(lines), _BLOCK):
            if any(block := lines[start : start + _BLOCK]) and _loaded(block, fields, delimiter) is None:
                for line, cells in rows_of(self.lines[: start + _BLOCK], start, delimiter, self.where):
                    cells += [""] * (min(self._count_cells(line), self.layout.width) - len(cells))
                    is_a_row = len(cells) == self.layout.width and 2 * sum(map(is_number, cells)) >= len(cells)
                    for at in self.layout.numeric.intersection(positions) if is_a_row else ():
                        if not is_number(cells[at]):
                            raise self._bad_cell(line, at, cells[at], ".", whole=False)
                return

    def _has_labels_first(self) -> bool:
        """A margin of empty columns holds no labels."""
        first = min(self.layout.numeric, default=None)
        return first is None or any(any(row.cells[:first]) for row in self.layout.sample if not self._is_prose(row))

    def _require_no_summary(self, rows: list[Row]) -> None:
        """The last rows may sum up the others. Where their labels only hint at that, they stay, with a note."""
        last = list(takewhile(lambda row: _STATISTIC.search(self.lines[row.line - 1]), rows[:1:-1]))
        is_usual = any(_SUMMARY.fullmatch(cell) for row in rows[-50:][: -max(3, len(last))] for cell in row.cells)
        if is_usual or len(last) > _MOST_SUMMARIES:
            return
        for line, cells in last:
            words = [
                cell for at, cell in enumerate(cells) if at in self.layout.numeric and not stands_for_a_number(cell)
            ]
            if line == rows[-1].line and (any(map(_STATISTIC.search, words)) or any(map(_SUMMARY.fullmatch, cells))):
                hint = "remove that row, or start it with `# `; if it is data, give it another label"
                raise UsageError(f"{self.where}, line {line}: the last row looks like a summary", hint=hint)
        if last and not _STATISTIC.search(self.lines[rows[0].line - 1]):
            self.notes.append(self._note("summary", last[-1].line, "is read as data, but may be a summary"))

    def _proven_mark(self, rows: Sequence[Row], positions: Sequence[int]) -> str | None:
        """The decimal mark that some cell proves: a cell of these columns, else of another column of numbers."""
        for among in (positions, sorted(self.layout.numeric.difference(positions))):
            for _, cells in rows:
                for at in among:
                    if at < len(cells) and (mark := decimal_mark_of(cells[at])):
                        return mark
        return None

    def _rows(self) -> Iterator[Row]:
        return rows_of(self.lines, self.layout.start, self.layout.delimiter, self.where)

    def _checked_rows(self) -> list[Row]:
        size = 3 * len(self.text) + _BYTES_PER_OBJECT * len(self.lines) * (2 * self.layout.width + 4)
        limits.require_memory(size, f"reading {self.where} cell by cell", AS_NPY_HINT)
        rows, layout = self._without_closing_note(list(self._rows())), self.layout
        # A short row may leave out trailing notes, but where spaces separate cells, any of them may be the gap.
        numbered = [at for _, cells in layout.sample for at, cell in enumerate(cells) if is_number(cell)]
        least = layout.width if layout.delimiter == SPACES else min(layout.width, max(numbered, default=0) + 1)
        for line, cells in rows:
            if len(cells) < layout.width and layout.delimiter == SPACES:
                for at in (at for at, cell in enumerate(cells) if is_run_together(cell) or not cell.strip("*")):
                    raise self._bad_cell(line, at, cells[at], ".", whole=False)
            if len(cells) > layout.width or (len(cells) < least and self._count_cells(line) < least):
                above = "the headings have" if self.headings else f"line {layout.start + 1} has"
                hint = SKIP_HINT if line <= layout.start + 2 and not self.headings else None
                if layout.delimiter == "," and len(cells) > layout.width:
                    hint = "a cell that holds a comma needs quotes; for a column of decimal commas, use --decimal ,"
                elif self.headings and all(len(row.cells) == layout.width + 1 for row in rows):
                    hint = "one column has no heading; if it is the first, and names the rows, give it any"
                cells_found = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
                raise UsageError(f"{self.where}, line {line}: {cells_found}, but {above} {layout.width}", hint=hint)
        self._require_no_summary(rows)
        return rows

    def _count_cells(self, line: int) -> int:
        return count_cells(self.lines[line - 1], self.layout.delimiter)

    def _is_prose(self, row: Row) -> bool:
        if any(map(stands_for_a_number, filter(None, row.cells))) and len(row.cells) <= self.layout.width:
            return False
        return 2 * sum(map(is_number, row.cells)) < len(row.cells) and any(row.cells)

    def _without_closing_note(self, rows: list[Row]) -> list[Row]:
        """That is words alone at the end, set off from the numbers by an empty line or by being too few to be a row."""
        labelled, first, end = self._has_labels_first(), min(self.layout.numeric, default=0), len(rows)

        def may_be_a_row(row: Row) -> bool:
            return labelled and self._count_cells(row.line) >= self.layout.width

        for at in takewhile(lambda at: self._is_prose(rows[at]), range(len(rows) - 1, 0, -1)):
            row, words = rows[at], " ".join(rows[at].cells).split()
            if may_be_a_row(row) and (len(words) < 2 or not self.layout.numeric):
                break
            is_lone = sum(map(bool, row.cells)) == 1 and len(row.cells) <= first + 1 < self.layout.width
            if row.line > rows[at - 1].line + 1 or (is_lone and not labelled and end == at + 1):
                end = at
        doubtful = [row for row in rows[end:] if may_be_a_row(row) or any(map(is_number, row.cells))]
        self.notes += [self._note("left-out", row.line, "is not read as data") for row in doubtful[:_MOST_SUMMARIES]]
        return rows[:end]

    def review_comments(self) -> None:
        """`#3,1.5,2` may be a row that was put aside, which gets a note, or one labelled `#3`, which is refused."""
        if "#" not in self.text or not (numeric := self.layout.numeric):
            return
        start = self.layout.start
        while start > self.options.skip_rows and (is_comment(line := self.lines[start - 1]) or not line.strip()):
            start -= 1
        hidden, numbered = [], 0
        for number, line in enumerate(islice(self.lines, start, None), start + 1):
            if "#" not in line or not is_comment(line):
                continue
            cells, is_spaced = self._uncommented(line), line.lstrip().startswith("# ")
            values = [cell for at, cell in enumerate(cells) if at in numeric and (at or is_spaced or len(numeric) == 1)]
            is_row = any(map(is_number, values)) and all(map(stands_for_a_number, filter(None, values)))
            if not is_row or (is_spaced and (0 not in numeric or len(cells) != self.layout.width)):
                continue
            if 0 not in numeric and sum(map(is_number, values)) == len(numeric):
                raise self._comment_or_row(number)
            hidden.append(number)
            numbered += not is_spaced and cells[0].isdigit() and len(cells) > 1
        # Where most rows under the headings begin like `#3`, that is how the table labels them.
        if self.headings and numbered > len(list(islice(self._rows(), numbered))):
            raise self._comment_or_row(hidden[0])
        if hidden:
            others = f", like {len(hidden) - 1} more" * (len(hidden) > 1)
            self.notes.append(
                self._note("left-out", hidden[0], f"looks like a row, but is taken for a comment{others}")
            )

    def _uncommented(self, line: str) -> list[str]:
        with suppress(UsageError):
            for row in rows_of([line.replace("#", "_", 1)], 0, self.layout.delimiter, self.where):
                first = row.cells[0][1:].strip()
                is_detached = not first and self.layout.delimiter == SPACES and 0 in self.layout.numeric
                return row.cells[1:] if is_detached else [first, *row.cells[1:]]
        return []

    def _comment_or_row(self, line: int) -> UsageError:
        hint = "put the label in quotes, or a space after the # of a comment"
        return UsageError(f"{self.where}, line {line}: is this a comment, or a row?", hint=hint)

    def _cell_by_cell(self, positions: Sequence[int], whole: bool) -> list[Column]:
        rows = self._checked_rows()
        declared = self.options.decimal
        decimal = declared or self._proven_mark(rows, positions)
        # 1,234 is read only where its mark is known to be the decimal one, or to group thousands in other cells.
        doubtful = {".", ","} - {decimal or ("" if self.layout.delimiter == ";" else ".")}
        if declared or (decimal and self._groups_thousands(rows, positions, decimal)):
            doubtful = set()
        return [self._column(rows, at, decimal or ".", doubtful, whole) for at in positions]

    def _column(self, rows: Sequence[Row], at: int, decimal: str, doubtful: set[str], whole: bool) -> Column:
        """Dates if the first cell is one; else numbers; else text, if the job may compare it."""
        cells, options = [row.cells[at] if at < len(row.cells) else "" for row in rows], self.options

        def place(row: int) -> str:
            return self._place(rows[row].line, at)

        if dates := dates_of(cells, place, options):
            return dates
        numbers: list[Number] = []
        for row, cell in enumerate(cells):
            number = number_in(cell, decimal)
            if number is None and options.missing and is_missing(cell):
                number = np.nan
            elif number is None or (cell[-4:-3] in doubtful and reads_either_way(cell)):
                error = self._bad_cell(rows[row].line, at, cell, decimal, whole)
                if options.text and any(not is_number(cell) and not is_missing(cell) for cell in cells):
                    return text_of(cells, place, options, error.message)
                raise error
            numbers.append(number)
        return numbers_of(np.array(numbers), options)

    def _groups_thousands(self, rows: Sequence[Row], positions: Sequence[int], decimal: str) -> bool:
        other = "." if decimal == "," else ","
        cells = (cells[at] for _, cells in rows for at in positions if at < len(cells))
        return any(other in cell and decimal_mark_of(cell) == decimal for cell in cells)

    def _place(self, line: int, at: int) -> str:
        return f"{self.where}, line {line}, column {at + 1}" + f" ({self._heading(at)})" * bool(self._heading(at))

    def _bad_cell(self, line: int, at: int, cell: str, decimal: str, whole: bool) -> UsageError:
        place = self._place(line, at)
        if is_missing(cell):
            return missing_cell(place, cell)
        if looks_like_a_date(cell) and not is_number(cell) and not moment_of(cell):
            return UsageError(f"{place}: {cell} is a date, but not in ISO 8601 form", hint="write it as 2024-01-31")
        if "**" in cell or is_run_together(cell):
            cause = "has stars where a number was too wide" if "**" in cell else "is numbers that touch"
            return UsageError(f"{place}: {cell[:40]!r} {cause}", hint="write the file with wider fields")
        if reads_either_way(cell):
            hint = "say which mark is the decimal one, with --decimal , or --decimal ."
            return UsageError(f"{place}: {cell} is ambiguous: its mark may group thousands", hint=hint)
        if is_number(cell):
            mark = f"the table's decimal mark is a {_MARK_NAMES[decimal]}"
            return UsageError(f"{place}: {cell} is not a number where {mark}", hint="use one decimal mark throughout")
        advice = None
        if not stands_for_a_number(cell) or (cell == "-" and line == self.layout.start + 1):
            advice = "a line that is not a row of numbers can be made a comment, with #"
            advice = SKIP_HINT if line <= self.layout.start + 3 and not self.headings else advice
        if at not in self.layout.numeric and self.layout.width > 1:
            advice = f"a column of text can only be compared, as in NAME == {cell[:40]!r}"
            advice = f"name columns of numbers, as {self.where}:NAME,NAME" if whole else advice
        return UsageError(f"{place}: {cell[:40]!r} is not a number", hint=advice)
