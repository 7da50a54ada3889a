"""The numbers of a text table. NumPy's parser reads a tidy body; any other is read cell by cell."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from gradcli import limits
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.input_file import AS_NPY_HINT, InputFile, Named, TableOptions
from gradcli.files.numerals import Number, decimal_mark_of, is_number, number_in, reads_either_way, stands_for_a_number
from gradcli.files.table_layout import SKIP_HINT, SPACES, Row, count_cells, find_layout, is_comment, rows_of

_SUMMARY = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_ODD_SPACES = "\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_BYTES_PER_OBJECT = 60  # what Python spends on each line, cell or number that it holds
_BLOCK = 10_000  # A long table that NumPy refuses is searched for its fault in blocks of this many lines.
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

    def position_of(self, name: str, taken: Collection[str] = ()) -> int | None:
        """The column headed `name`, exactly or else in another letter case. Headings in `taken` match only exactly."""
        found = [at for at, heading in enumerate(self.headings) if heading == name] or [
            at for at, text in enumerate(self.headings) if text.casefold() == name.casefold() and text not in taken
        ]
        if len(found) > 1:
            hint = f"choose by position, counted from 0, as {self.where}:{found[0]}"
            columns = " and ".join(str(at + 1) for at in found)
            raise UsageError(f"{self.where}: the heading {name} is ambiguous: it fits columns {columns}", hint=hint)
        return found[0] if found else None

    def column(self, key: str) -> np.ndarray:
        """One column, by heading or position."""
        position, width = self.position_of(key), self.layout.width
        if position is None and re.fullmatch(r"-?[0-9]{1,9}", key) and -width <= int(key) < width:
            position = int(key) % width
        if position is None:
            hint = did_you_mean(key, self.headings) or self.contents()
            raise UsageError(f"{self.where} has no column {key!r}", hint=hint)
        return self.columns([position])[0]

    def contents(self) -> str:
        if self.headings:
            return f"the headings of {self.where} are {', '.join(self.headings[:20])}"
        return f"{self.where} has no headings; its columns are {self.where}:0 to {self.where}:{self.layout.width - 1}"

    def whole(self) -> np.ndarray:
        """Every column: a matrix, or a vector if there is one row or column. A lone number is a scalar."""
        filled = {at for row in self.layout.sample for at, cell in enumerate(row.cells) if cell}
        positions = [at for at in range(self.layout.width) if at in filled or self._heading(at)]
        if len(positions) < self.layout.width:  # A margin of empty columns must be empty all the way down.
            filled = {at for row in self._rows() for at, cell in enumerate(row.cells) if cell}
            positions = sorted(filled.union(positions).intersection(range(self.layout.width))) or [0]
            if self.layout.delimiter != "\t":  # Tabs may only align, but any other gap is a column of missing cells.
                first = positions[0] if len(self.layout.sample) > 1 else 0
                positions = list(range(first, positions[-1] + 1))
        if self.headings and not self._heading(positions[0]):
            hint = f"if it only numbers the rows, save the table without it, or name a column, as {self.where}:NAME"
            raise UsageError(f"{self.where}: column {positions[0] + 1} has no heading, and the others do", hint=hint)
        matrix = self._in_one_pass(positions)
        matrix = np.column_stack(self._cell_by_cell(positions, True)) if matrix is None else matrix
        if matrix.size == 1 and (not self.headings or is_comment(self.lines[self.layout.start - 1])):
            return matrix.reshape(())
        return matrix.reshape(-1) if 1 in matrix.shape else matrix

    def columns(self, positions: Sequence[int]) -> list[np.ndarray]:
        matrix = self._in_one_pass(positions)
        return self._cell_by_cell(positions, False) if matrix is None else [column.copy() for column in matrix.T]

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
        if self._has_summary(self.lines[end - 1]) or body[-1].count('"') % 2:
            return None
        if self.text.find("#", sum(map(len, self.lines[: self.layout.start])) + self.layout.start) >= 0:
            if self._has_labels_first():
                return None
            body = [line for line in body if "#" not in line or not is_comment(line)]
        elif self._has_labels_first() and self.layout.start and is_comment(self.lines[self.layout.start - 1]):
            self._require_no_hidden_row()
        if '"' not in body[0]:  # The rows may all end in empty cells.
            width = max(width, count_cells(body[0], delimiter))
        every = list(positions) == list(range(width))
        fields = np.dtype(float if every else [(str(at), float if at in positions else "U1") for at in range(width)])
        rows = _loaded(body, fields, delimiter)
        if rows is None and len(filled := [line for line in body if line.strip(delimiter + " \t")]) < len(body):
            rows = _loaded(filled, fields, delimiter)
        if rows is None:
            if len(body) > _BLOCK and not any(line.count('"') % 2 for line in body if '"' in line):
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
        return 0 not in self.layout.numeric

    def _has_summary(self, line: str) -> bool:
        return any(_SUMMARY.fullmatch(cell.strip(' "')) for cell in line.split(self.layout.delimiter))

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
        rows, layout = list(self._rows()), self.layout
        while len(rows) > 1 and self._is_footnote(rows[-1], rows):
            rows.pop()
        # A short row may leave out trailing notes, but where spaces separate cells, any of them may be the gap.
        numbered = [at for _, cells in layout.sample for at, cell in enumerate(cells) if is_number(cell)]
        least = layout.width if layout.delimiter == SPACES else min(layout.width, max(numbered, default=0) + 1)
        for line, cells in rows:
            if len(cells) > layout.width or (len(cells) < least and self._count_cells(line) < least):
                above = "the headings have" if self.headings else f"line {layout.start + 1} has"
                hint = SKIP_HINT if line <= layout.start + 2 else None
                if layout.delimiter == ",":
                    hint = "a cell that holds a comma needs quotes; for a column of decimal commas, use --decimal ,"
                cells_found = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
                raise UsageError(f"{self.where}, line {line}: {cells_found}, but {above} {layout.width}", hint=hint)
        summaries = [self._has_summary(self.lines[row.line - 1]) for row in rows[-50:]]
        if len(rows) > 2 and summaries[-1] and not any(summaries[:-3]):
            hint = "remove that row, or start it with `# `; if it is data, give it another label"
            raise UsageError(f"{self.where}, line {rows[-1].line}: the last row looks like a summary", hint=hint)
        if self._has_labels_first():
            self._require_no_hidden_row()
        return rows

    def _count_cells(self, line: int) -> int:
        return count_cells(self.lines[line - 1], self.layout.delimiter)

    def _is_footnote(self, row: Row, rows: list[Row]) -> bool:
        """Words alone at the end, set off from the numbers by an empty line or by being too few to be a row."""
        if any(map(stands_for_a_number, filter(None, row.cells))) and len(row.cells) <= self.layout.width:
            return False
        if 2 * sum(map(is_number, row.cells)) >= len(row.cells) or not any(row.cells):
            return False
        if self._has_labels_first() and self._count_cells(row.line) >= self.layout.width:
            return False
        set_off = row.line > rows[-2].line + 1
        return set_off or (len(row.cells) == 1 < self.layout.width and not self._has_labels_first())

    def _require_no_hidden_row(self) -> None:
        """Where rows begin with a label, `#3,1.5,2` may be one of them."""
        above = max((at + 1 for at in range(self.layout.start) if not is_comment(self.lines[at])), default=0)
        for number, line in enumerate(islice(self.lines, above, None), above + 1):
            if "#" in line and is_comment(line) and not line.lstrip().startswith("# "):
                cells = next(rows_of([line.replace("#", "_", 1)], 0, self.layout.delimiter, self.where)).cells
                if self.layout.numeric and all(at < len(cells) and is_number(cells[at]) for at in self.layout.numeric):
                    hint = "put the label in quotes, or a space after the # of a comment"
                    raise UsageError(f"{self.where}, line {number}: is this a comment, or a row?", hint=hint)

    def _cell_by_cell(self, positions: Sequence[int], whole: bool) -> list[np.ndarray]:
        rows = self._checked_rows()
        declared = self.options.decimal
        decimal = declared or self._proven_mark(rows, positions)
        # 1,234 is read only where its mark is known to be the decimal one, or to group thousands in other cells.
        doubtful = {".", ","} - {decimal or ("" if self.layout.delimiter == ";" else ".")}
        if declared or (decimal and self._groups_thousands(rows, positions, decimal)):
            doubtful = set()
        columns: list[list[Number]] = [[] for _ in positions]
        for line, cells in rows:
            for at, column in zip(positions, columns):
                cell = cells[at] if at < len(cells) else ""
                number = number_in(cell, decimal or ".")
                if number is None or (cell[-4:-3] in doubtful and reads_either_way(cell)):
                    raise self._bad_cell(line, at, cell, decimal or ".", whole)
                column.append(number)
        return [np.array(column) for column in columns]

    def _groups_thousands(self, rows: Sequence[Row], positions: Sequence[int], decimal: str) -> bool:
        other = "." if decimal == "," else ","
        cells = (cells[at] for _, cells in rows for at in positions if at < len(cells))
        return any(other in cell and decimal_mark_of(cell) == decimal for cell in cells)

    def _bad_cell(self, line: int, at: int, cell: str, decimal: str, whole: bool) -> UsageError:
        place = f"{self.where}, line {line}, column {at + 1}" + f" ({self._heading(at)})" * bool(self._heading(at))
        if not cell:
            return UsageError(f"{place}: the cell is empty", hint="fill it in, write nan, or remove the row")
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
        if whole and at not in self.layout.numeric and self.layout.width > 1:
            advice = f"name a column of numbers, as {self.where}:NAME"
        return UsageError(f"{place}: {cell[:40]!r} is not a number", hint=advice)


class Columns:
    """A table as a file's contents. Its layout is found once it is known which headings are asked for."""

    def __init__(self, file: InputFile) -> None:
        self.table_with = lambda names: Table(file.text, file.options, names, file.where)
        self.stem = file.stem

    def one(self, key: str | None) -> np.ndarray:
        if key is None:
            return self.table_with([]).whole()
        is_position = key.lstrip("-").isdecimal() and len(key) < 4  # A longer number is a heading, like a year.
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
