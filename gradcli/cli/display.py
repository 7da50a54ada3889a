"""Results on a terminal: tables, with long arrays elided."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import cast

import numpy as np
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradcli.dtypes import BOOL, COMPLEX, FLOAT, is_bool, is_foreign, is_half, is_inexact
from gradcli.files.text_output import Array, fit_in_columns, numerals, printable
from gradcli.results import Digits, Outcome, Sparse

_MOST_ROWS = 20  # with more, only the ends are shown
_ROWS_AT_EACH_END = 6
_MOST_SLICES = 4
_DIGITS = 6  # A matrix shows this many. Scalars and vectors show all their digits, where those fit.
_GAP = None  # stands for the positions left out
_NAME, _QUIET = "bold cyan", "dim"


def _ends(count: int, most: int, each_end: int) -> list[int | None]:
    return [*range(count)] if count <= most else [*range(each_end), _GAP, *range(count - each_end, count)]


def _rounded(vector: np.ndarray) -> list[str]:
    if not is_inexact(vector.dtype) or (is_half(vector.dtype) and not is_foreign(vector.dtype)):
        return numerals(vector)
    return [f"{number:.{_DIGITS}g}" for number in vector.tolist()]


def _aligned(texts: Sequence[str], heading: str) -> list[str]:
    """Numerals indented to end under their heading, with their decimal points (complex ones: their ends) in line."""
    heads = [len(text if text.endswith("j") else text.partition(".")[0].partition("e")[0]) for text in texts]
    longest_tail = max((len(text) - head for text, head in zip(texts, heads)), default=0)
    point = max([*heads, len(heading) - longest_tail])
    return [" " * (point - head) + text for text, head in zip(texts, heads)]


def _styled(text: str) -> Text:
    return Text(text, "bold red" if "nan" in text or "inf" in text else "")


def _kind(result: Array) -> str:
    shape = "×".join(map(str, result.shape))
    entries = f", sparse with {len(result.data):,} entries" if isinstance(result, Sparse) else ""
    number = ("real" if result.im is None else "complex") if isinstance(result, Digits) else result.dtype.name
    return f"{number}[{shape}]{entries}"


class _Display:
    def __init__(self, console: Console, formulas: Mapping[str, str]) -> None:
        self.console, self.formulas = console, formulas
        self.elided = False

    def heading(self, results: Mapping[str, Array]) -> None:
        kinds = ", ".join(dict.fromkeys(map(_kind, results.values())))
        self.console.print(Text.assemble((", ".join(results), _NAME), "  ", (kinds, _QUIET)))
        self.show_formulas(results)

    def show_formulas(self, results: Mapping[str, Array]) -> None:
        for name in results:
            if name in self.formulas:
                self.console.print(Padding(Text(f"{name} = {self.formulas[name]}", "green"), (0, 2), expand=False))

    def scalars(self, results: Mapping[str, Array]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style=_NAME, no_wrap=True)
        table.add_column(overflow="fold")
        table.add_column(style="green", overflow="fold")
        texts = _aligned([numerals(_cells(result).reshape(-1))[0] for result in results.values()], "")
        for (name, result), text in zip(results.items(), texts):
            number = _styled(text)
            if result.dtype not in (FLOAT, COMPLEX, BOOL):
                number.append(f" {result.dtype.name}", _QUIET)
            table.add_row(name, number, f"= {self.formulas[name]}" if name in self.formulas else None)
        self.console.print(table)

    def grid(self, headings: Sequence[str], rows: Sequence[int | None], columns: Sequence[Sequence[str]]) -> None:
        """`columns` hold a text for each row that is not a gap."""
        table = Table(box=box.ROUNDED, border_style=_QUIET, header_style=_QUIET, show_header=any(headings))
        table.add_column(style=_QUIET, justify="right", no_wrap=True)
        for heading in headings:
            table.add_column(Text(heading, justify="right"), overflow="fold")
        cells = zip(*map(_aligned, columns, headings))
        for row in rows:
            if row is _GAP:
                table.add_row(*[Text("⋮", justify="center")] * (len(headings) + 1), style=_QUIET)
            else:
                table.add_row(str(row), *map(_styled, next(cells)))
        self.elided |= _GAP in rows or "…" in headings
        self.console.print(table)

    def fits(self, headings: Sequence[str], count: int, columns: Sequence[Sequence[str]]) -> bool:
        widths = [max(map(len, [heading, *_aligned(column, heading)])) for heading, column in zip(headings, columns)]
        return sum(widths) + 3 * len(widths) + len(str(count)) + 4 <= self.console.width

    def vectors(self, results: Mapping[str, Array]) -> None:
        """Vectors of one length, side by side."""
        count = next(iter(results.values())).shape[0]
        rows = _ends(count, _MOST_ROWS, _ROWS_AT_EACH_END)
        shown = [_cells(result)[[row for row in rows if row is not _GAP]] for result in results.values()]
        names = list(results)
        columns = list(map(numerals, shown))
        if not self.fits(names, count, columns):
            columns = list(map(_rounded, shown))
        if len(names) > 1 and not self.fits(names, count, columns):
            half = (len(names) + 1) // 2
            self.vectors({name: results[name] for name in names[:half]})
            self.console.print()
            self.vectors({name: results[name] for name in names[half:]})
            return
        self.heading(results)
        if count:
            self.grid(names if len(names) > 1 else [""], rows, columns)

    def matrix(self, matrix: np.ndarray) -> None:
        height, width = matrix.shape
        rows = _ends(height, _MOST_ROWS, _ROWS_AT_EACH_END)
        kept = [row for row in rows if row is not _GAP]
        for most in range(min(width, self.console.width // 4), 0, -1):
            places = [*range((most + 1) // 2), *[_GAP] * (most < width), *range(width - most // 2, width)]
            headings = ["…" if place is _GAP else str(place) for place in places]
            columns = [["…"] * len(kept) if place is _GAP else _rounded(matrix[kept, place]) for place in places]
            if self.fits(headings, height, columns):
                break
        self.grid(headings, rows, columns)

    def array(self, name: str, result: Array) -> None:
        self.heading({name: result})
        if isinstance(result, Sparse):
            entries = _ends(len(result.data), _MOST_ROWS, _ROWS_AT_EACH_END)
            if kept := [entry for entry in entries if entry is not _GAP]:
                columns = [numerals(part[kept]) for part in (result.row, result.col, result.data)]
                self.grid(["row", "col", "value"], entries, columns)
        elif prod(result.shape):
            cells, leading = _cells(result), result.shape[:-2]
            for number in _ends(prod(leading), _MOST_SLICES, 1):
                if number is _GAP:
                    self.elided = True
                    self.console.print(f"⋮ {prod(leading) - 2:,} more", style=_QUIET)
                    continue
                index = np.unravel_index(number, leading) if leading else ()
                if index:
                    self.console.print(f"{name}[{', '.join(map(str, index))}]", style="cyan")
                self.matrix(cells[index])


def _cells(result: Array) -> np.ndarray:
    cells = printable(cast("np.ndarray | Digits", result))
    return np.array(["False", "True"], object)[cells.astype(np.uint8), ...] if is_bool(cells.dtype) else cells


def _groups(results: Mapping[str, Array]) -> list[dict[str, Array]]:
    """The results in order, with neighbours together where they fit in the columns of one table."""
    groups: list[dict[str, Array]] = []
    for name, result in results.items():
        if groups and fit_in_columns({**groups[-1], name: result}):
            groups[-1][name] = result
        else:
            groups.append({name: result})
    return groups


def show_results(console: Console, outcome: Outcome) -> None:
    results = cast("Mapping[str, Array]", outcome.results)
    display = _Display(console, outcome.formulas)
    if outcome.headline:
        console.print(Text(outcome.headline, "green"), end="\n\n")
    for number, group in enumerate(_groups(results)):
        name, first = next(iter(group.items()))
        if number:
            console.print()
        if len(first.shape) > 1:
            display.array(name, first)
        elif first.shape:
            display.vectors(group)
        elif len(results) > 1 or outcome.formulas:
            display.scalars(group)
        else:
            console.print(_styled(numerals(_cells(first).reshape(-1))[0]), soft_wrap=True)
    if display.elided:
        outcome.remarks.append("long arrays are shortened here; a pipe or -o FILE gets every number")
