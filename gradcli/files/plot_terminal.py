"""Pictures made of characters, by plotext."""

from __future__ import annotations

import shutil
from typing import Any

import numpy as np
import plotext

from gradcli.files.pictures import Curves, HeatMap, Panel, Pattern, panels_of
from gradcli.results import Outcome

_COLOURS = ("blue+", "orange+", "green+", "red+", "magenta+", "cyan+")
_MARKS = "•*+xo#"  # These tell curves apart where there is no colour.
_SHADES, _SIGNED_SHADES = " ·░▒▓█", "≡=-·+*#"
_DIVERGING = np.array([(59, 76, 192), (235, 235, 235), (180, 4, 38)])
_SEQUENTIAL = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_SCALE_CELLS = 21


def terminal_picture(outcome: Outcome, colour: bool) -> str:
    columns, lines = shutil.get_terminal_size()
    width, height = max(30, min(columns, 140)), max(10, min(lines - 2, 32))
    return "\n\n".join(_draw(panel, width, height, colour) for panel in panels_of(outcome))


def _draw(panel: Panel, width: int, height: int, colour: bool) -> str:
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("simple")
    if isinstance(panel, Curves):
        key = _curves(figure, panel, width, height, colour)
    elif isinstance(panel, HeatMap):
        key = _heat_map(figure, panel, width, height, colour)
    else:
        key = _pattern(figure, panel, width, height)
    lines = figure.build().string(colorless=not colour).splitlines()
    return "\n".join(line.rstrip() for line in [*lines, key] if line.strip())


def _painted(text: str, foreground: Any, colour: bool) -> str:
    return plotext.colorize(text, plotext.pixel(foreground)).string(colorless=not colour)


def _round_ticks(low: float, high: float, most: int, whole: bool = False) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten."""
    if high == low:
        return [low]
    power = 10 ** np.floor(np.log10((high - low) / most))
    step = max(next(power * k for k in (1, 2, 5, 10) if (high - low) / (power * k) <= most), whole)
    return (np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step + 0.0).tolist() or [low]


def _labels(ticks: list[float]) -> list[str]:
    spellings = ([f"{tick:.{digits}g}" for tick in ticks] for digits in (6, 10, 15))
    return next((labels for labels in spellings if len(set(labels)) == len(labels)), list(map(str, ticks)))


def _ruler(ruler: Any, values: np.ndarray, most: int, whole: bool = False, powers: bool = False) -> None:
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-12 * max(abs(low), abs(high), 1e-280):
        low, high = low - (margin := abs(low) / 10 if abs(low) > 1e-280 else 1), high + margin
    ticks = _round_ticks(low, high, most, whole or powers)
    ruler.lim(low, high)  # Otherwise plotext ends the axis at the outer ticks, and drops what lies beyond.
    ruler.ticks(ticks, [f"1e{tick:.0f}" for tick in ticks] if powers else _labels(ticks))


def _curves(figure: Any, panel: Curves, width: int, height: int, colour: bool) -> str:
    figure.plot_size(width, height - 1)
    ys = {name: np.log10(y) if panel.logarithmic else y for name, y in panel.ys.items()}
    key = []
    for number, (name, y) in enumerate(ys.items()):
        plain = not colour and len(ys) > 1
        symbol, tint = _MARKS[number % len(_MARKS)] if plain else "braille", _COLOURS[number % len(_COLOURS)]
        finite = np.flatnonzero(~np.isnan(y))
        for run in np.split(finite, np.flatnonzero(np.diff(finite) > 1) + 1) if len(finite) else ():
            marker = plotext.marker(symbol, plotext.pixel(tint))
            figure.draw(figure.signal(panel.x[run].tolist(), y[run].tolist(), marker=marker).lines(True))
        key.append(f"{_painted(symbol * 2 if plain else '──', tint, colour)} {name}")
    drawn = np.concatenate([y[~np.isnan(y)] for y in ys.values()])
    _ruler(figure.ruler("x"), panel.x, width // 10, whole=panel.label in ("index", "step"))
    _ruler(figure.ruler("y"), drawn if drawn.size else np.zeros(1), height // 3, powers=panel.logarithmic)
    figure.label(panel.label)
    return "  " + "   ".join(key)


def _canvas(figure: Any, shape: tuple[int, ...], width: int, height: int) -> tuple[int, int]:
    """Lay out a matrix's frame, about in proportion, with row 0 at the top. Gives its lines and columns."""
    margin = len(str(shape[0] - 1)) + 2
    sizes = []
    scale = min((height - 5) / shape[0], (width - margin) / 2 / shape[1], 3)
    for size, wanted, least in ((shape[0], scale, 6), (shape[1], 2 * scale, 24)):
        cells = max(int(size * wanted), min(least, 6 * size))
        sizes.append(cells // size * size if cells >= size else cells)
    lines, columns = sizes
    figure.plot_size(columns + margin, lines + 3)
    for axis, size, cells, room in (("y", shape[0], lines, 2), ("x", shape[1], columns, len(str(shape[1])) + 4)):
        ticks = _round_ticks(0, size - 1, max(1, cells // room), whole=True)
        places = [min(np.floor((tick + 0.5) * cells / size - 0.01), cells - 1) + 0.5 for tick in ticks]
        labels = [f"{tick:.0f}".rjust((margin - 2) * (axis == "y")) for tick in ticks]
        figure.ruler(axis).alignment(lim="edge").lim(0, cells).ticks(places, labels)
    figure.ruler("y").direction(-1)
    return lines, columns


def _stretched(grid: np.ndarray, height: int, width: int) -> np.ndarray:
    return grid[np.arange(height) * grid.shape[0] // height][:, np.arange(width) * grid.shape[1] // width]


def _heat_map(figure: Any, panel: HeatMap, width: int, height: int, colour: bool) -> str:
    lines, columns = _canvas(figure, panel.values.shape, width, height)
    low, high = panel.colour_range()
    stops, shades = (_DIVERGING, _SIGNED_SHADES) if low < 0 < high else (_SEQUENTIAL, _SHADES)

    def cell(level: float) -> tuple[str, tuple[int, ...] | None]:
        if np.isnan(level):
            return "?", None
        tint = tuple(int(np.interp(level, np.linspace(0, 1, len(stops)), channel)) for channel in stops.T)
        return "█" if colour else shades[round(level * (len(shades) - 1))], tint

    levels = (_stretched(panel.pooled(lines, columns), lines, columns) - low) / (high - low)
    markers = [plotext.marker(symbol, plotext.pixel(tint)) for symbol, tint in map(cell, levels.flat)]
    y, x = (np.indices(levels.shape).reshape(2, -1) + 0.5).tolist()
    figure.draw(figure.signal(x, y, marker=markers))
    scale = "".join(_painted(*cell(level), colour) for level in np.linspace(0, 1, _SCALE_CELLS))
    return f"  {panel.name}: {low:.4g} {scale} {high:.4g}"


def _pattern(figure: Any, panel: Pattern, width: int, height: int) -> str:
    lines, columns = _canvas(figure, panel.matrix.shape, width, height)
    dots = _stretched(panel.occupancy(2 * lines, 2 * columns), 2 * lines, 2 * columns)
    y, x = ((places + 0.5) / 2 for places in np.nonzero(dots))
    if len(x):
        figure.draw(figure.signal(x.tolist(), y.tolist(), marker=plotext.marker("hd", plotext.pixel(_COLOURS[0]))))
    return "  " + panel.title
