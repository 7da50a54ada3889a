"""Results on a terminal: tables, with long arrays elided."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from math import prod
from typing import cast

import numpy as np
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradcli.cli import fit_report
from gradcli.dtypes import BOOL, COMPLEX, FLOAT, is_bool, is_foreign, is_half, is_inexact
from gradcli.files.text_output import Array, fit_in_columns, numerals, printable
from gradcli.results import Digits, Fit, Outcome, Sparse

_MOST_ROWS = 20  # with more, only the ends are shown
_ROWS_AT_EACH_END = 6
_MOST_SLICES = 4
_DIGITS = 6  # A matrix shows this many. Scalars and vectors show all their digits, where those fit.
_GAP = None  # stands for the positions left out
_NAME, _QUIET = "bold cyan", "dim"


def _ends(count: int, most: int, each_end: int) -> list[int | None]:
    return [*range(count)] if count <= most else [*range(each_end), _GAP, *range(count - each_end, count)]


def _labelled(rows: Sequence[int | None], name_of: Callable[[int], str]) -> list[str | None]:
    return [_GAP if row is _GAP else name_of(row) for row in rows]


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
    def __init__(self, console: Console, outcome: Outcome) -> None:
        self.console, self.formulas, self.axis_names = console, outcome.formulas, outcome.axis_names
        self.elided = False

    def namer(self, name: str, axis: int) -> Callable[[int], str]:
        """What to call the positions along a result's axis, counted from the end."""
        names = dict(enumerate(reversed(self.axis_names.get(name, ())))).get(-1 - axis)
        return names.at if names else str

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

    def grid(self, headings: Sequence[str], rows: Sequence[str | None], columns: Sequence[Sequence[str]]) -> None:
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
                table.add_row(Text(row), *map(_styled, next(cells)))
        self.elided |= _GAP in rows or "…" in headings
        self.console.print(table)

    def fits(self, headings: Sequence[str], rows: Sequence[str | None], columns: Sequence[Sequence[str]]) -> bool:
        widths = [max(map(len, [heading, *_aligned(column, heading)])) for heading, column in zip(headings, columns)]
        return (
            sum(widths) + 3 * len(widths) + max((len(row or "") for row in rows), default=0) + 4 <= self.console.width
        )

    def vectors(self, results: Mapping[str, Array]) -> None:
        """Vectors of one length, side by side."""
        count = next(iter(results.values())).shape[0]
        rows = _ends(count, _MOST_ROWS, _ROWS_AT_EACH_END)
        shown = [_cells(result)[[row for row in rows if row is not _GAP]] for result in results.values()]
        names = list(results)
        labels = _labelled(rows, self.namer(names[0], -1))
        columns = list(map(numerals, shown))
        if not self.fits(names, labels, columns):
            columns = list(map(_rounded, shown))
        if len(names) > 1 and not self.fits(names, labels, columns):
            half = (len(names) + 1) // 2
            self.vectors({name: results[name] for name in names[:half]})
            self.console.print()
            self.vectors({name: results[name] for name in names[half:]})
            return
        self.heading(results)
        if count:
            self.grid(names if len(names) > 1 else [""], labels, columns)

    def matrix(self, name: str, matrix: np.ndarray) -> None:
        height, width = matrix.shape
        rows = _ends(height, _MOST_ROWS, _ROWS_AT_EACH_END)
        kept = [row for row in rows if row is not _GAP]
        labels, column_name = _labelled(rows, self.namer(name, -2)), self.namer(name, -1)
        for most in range(min(width, self.console.width // 4), 0, -1):
            places = [*range((most + 1) // 2), *[_GAP] * (most < width), *range(width - most // 2, width)]
            headings = ["…" if place is _GAP else column_name(place) for place in places]
            columns = [["…"] * len(kept) if place is _GAP else _rounded(matrix[kept, place]) for place in places]
            if self.fits(headings, labels, columns):
                break
        self.grid(headings, labels, columns)

    def array(self, name: str, result: Array) -> None:
        self.heading({name: result})
        if isinstance(result, Sparse):
            entries = _ends(len(result.data), _MOST_ROWS, _ROWS_AT_EACH_END)
            if kept := [entry for entry in entries if entry is not _GAP]:
                places = ((-2, result.row), (-1, result.col))
                columns = [list(map(self.namer(name, axis), part[kept].tolist())) for axis, part in places]
                self.grid(["row", "col", "value"], _labelled(entries, str), [*columns, numerals(result.data[kept])])
        elif prod(result.shape):
            cells, leading = _cells(result), result.shape[:-2]
            for number in _ends(prod(leading), _MOST_SLICES, 1):
                if number is _GAP:
                    self.elided = True
                    self.console.print(f"⋮ {prod(leading) - 2:,} more", style=_QUIET)
                    continue
                index = np.unravel_index(number, leading) if leading else ()
                if index:
                    labels = [self.namer(name, axis - cells.ndim)(int(at)) for axis, at in enumerate(index)]
                    self.console.print(f"{name}[{', '.join(labels)}]", style="cyan")
                self.matrix(name, cells[index])


def _cells(result: Array) -> np.ndarray:
    cells = printable(cast("np.ndarray | Digits", result))
    return np.array(["False", "True"], object)[cells.astype(np.uint8), ...] if is_bool(cells.dtype) else cells


def _groups(results: Mapping[str, Array], apart: Container[str]) -> list[dict[str, Array]]:
    """The results in order, with neighbours together where they fit in the columns of one table."""
    groups: list[dict[str, Array]] = []
    for name, result in results.items():
        if (
            groups
            and not any(each in apart for each in (name, *groups[-1]))
            and fit_in_columns({**groups[-1], name: result})
        ):
            groups[-1][name] = result
        else:
            groups.append({name: result})
    return groups


def _show_fit(display: _Display, outcome: Outcome, fit: Fit) -> None:
    """The small variables beside their errors, the large ones as arrays, the summary, and then any covariance."""
    results = cast("dict[str, np.ndarray]", dict(outcome.results))
    value, history = results.pop("value"), results.pop("history")
    covariance = {name: results.pop(name) for name in outcome.axis_names if name in results}
    results.pop(outcome.against or "", None)
    small = {}
    for name in outcome.wrt:
        if 0 < results[name].size <= fit_report.MOST_ENTRIES:
            small[name] = results.pop(name), results.pop(f"stderr_{name}", None)
    if small:
        fit_report.show_variables(display.console, fit, small)
        display.console.print()
    if results:
        _show_arrays(display, results)
        display.console.print()
    fit_report.show_summary(display.console, fit, value, history)
    if covariance:
        display.console.print()
        _show_arrays(display, covariance)


def _show_arrays(display: _Display, results: Mapping[str, Array]) -> None:
    for number, group in enumerate(_groups(results, display.axis_names)):
        name, first = next(iter(group.items()))
        if number:
            display.console.print()
        if len(first.shape) > 1:
            display.array(name, first)
        elif first.shape:
            display.vectors(group)
        elif len(results) > 1 or display.formulas:
            display.scalars(group)
        else:
            display.console.print(_styled(numerals(_cells(first).reshape(-1))[0]), soft_wrap=True)


def show_results(console: Console, outcome: Outcome) -> None:
    display = _Display(console, outcome)
    if outcome.headline:
        console.print(Text(outcome.headline, "green"), end="\n\n")
    if outcome.fit and outcome.results.keys() >= {*outcome.wrt, "value", "history"}:
        _show_fit(display, outcome, outcome.fit)
    else:
        _show_arrays(display, cast("Mapping[str, Array]", outcome.results))
    if display.elided:
        outcome.remarks.append("long arrays are shortened here; a pipe or -o FILE gets every number")
