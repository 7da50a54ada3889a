"""Pictures made of characters, by plotext."""

from __future__ import annotations

import shutil
from typing import Any

import numpy as np
import plotext

from gradcli.dtypes import is_whole
from gradcli.files.pictures import Curves, FitPicture, HeatMap, Panel, Pattern, panels_of
from gradcli.results import Outcome

_COLOURS = ("blue+", "orange+", "green+", "red+", "magenta+", "cyan+")
_MARKS = "•*+xo#"  # These tell curves apart where there is no colour.
_SHADES, _SIGNED_SHADES = " ·░▒▓█", "≡=-·+*#"
_DIVERGING = np.array([(59, 76, 192), (235, 235, 235), (180, 4, 38)])
_SEQUENTIAL = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_SCALE_CELLS = 21
_LABEL_WIDTH, _MOST_DOTS = 8, 5000


def terminal_picture(outcome: Outcome, colour: bool) -> str:
    columns, lines = shutil.get_terminal_size()
    width, height = max(30, min(columns, 140)), max(10, min(lines - 2, 32))
    return "\n\n".join(_draw(panel, width, height, colour) for panel in panels_of(outcome))


def _draw(panel: Panel, width: int, height: int, colour: bool) -> str:
    if isinstance(panel, FitPicture):
        return _fit(panel, width, height, colour)
    figure = _blank_figure()
    if isinstance(panel, Curves):
        key = _curves(figure, panel, width, height, colour)
    elif isinstance(panel, HeatMap):
        key = _heat_map(figure, panel, width, height, colour)
    else:
        key = _pattern(figure, panel, width, height)
    return _drawn(figure, key, colour)


def _blank_figure() -> Any:
    plotext.figure.clear()
    plotext.terminal.limit(False, False)
    plotext.figure.theme("simple")
    return plotext.figure


def _drawn(figure: Any, key: str, colour: bool) -> str:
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


def _scaled(values: np.ndarray, is_logarithmic: bool) -> np.ndarray:
    return np.log10(values) if is_logarithmic else values


def _ruler(ruler: Any, values: np.ndarray, most: int, whole: bool = False, powers: bool = False, room: int = 0) -> None:
    """With `powers`, the values are logarithms, and the labels are not."""
    values = values[~np.isnan(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if high - low <= 1e-12 * max(abs(low), abs(high), 1e-280):
        low, high = low - (margin := abs(low) / 10 if abs(low) > 1e-280 else 1), high + margin
    if not powers:
        labels = _labels(ticks := _round_ticks(low, high, most, whole))
    elif high - low >= 2.5:
        labels = [f"1e{tick:.0f}" for tick in (_round_ticks(low, high, most, True))]
        ticks = [float(label[2:]) for label in labels]
    else:
        round_numbers = [k * 10.0**power for power in range(int(low) - 1, int(high) + 2) for k in (1, 2, 5)]
        numbers = [number for number in round_numbers if low <= np.log10(number) <= high]
        numbers = numbers if len(numbers) > 2 else _round_ticks(10**low, 10**high, most)
        ticks, labels = np.log10(numbers).tolist(), _labels(numbers)
    ruler.lim(low, high)  # Otherwise plotext ends the axis at the outer ticks, and drops what lies beyond.
    ruler.ticks(ticks, [label.rjust(room) for label in labels])


def _curves(figure: Any, panel: Curves, width: int, height: int, colour: bool) -> str:
    figure.plot_size(width, height - 1)
    ys = {name: _scaled(y, "y" in panel.log) for name, y in panel.ys.items()}
    x, key = _scaled(panel.x, "x" in panel.log), []
    for number, (name, y) in enumerate(ys.items()):
        plain = not colour and len(ys) > 1
        symbol, tint = _MARKS[number % len(_MARKS)] if plain else "braille", _COLOURS[number % len(_COLOURS)]
        finite = np.flatnonzero(~np.isnan(y))
        for run in np.split(finite, np.flatnonzero(np.diff(finite) > 1) + 1) if len(finite) else ():
            marker = plotext.marker(symbol, plotext.pixel(tint))
            figure.draw(figure.signal(x[run].tolist(), y[run].tolist(), marker=marker).lines(True))
        key.append(f"{_painted(symbol * 2 if plain else '──', tint, colour)} {name}")
    _ruler(figure.ruler("x"), x, width // 10, is_whole(panel.x), "x" in panel.log)
    _ruler(figure.ruler("y"), np.concatenate(list(ys.values())), height // 3, powers="y" in panel.log)
    figure.label(panel.label)
    return "  " + "   ".join(key)


def _fit(panel: FitPicture, width: int, height: int, colour: bool) -> str:
    """Two frames, one over the other. Their labels are equally wide, so that the points line up."""
    x, frames = _scaled(panel.x, "x" in panel.log), []

    def frame(lines: int, is_log: bool, curve: tuple[np.ndarray, np.ndarray], joined: bool, y: np.ndarray) -> Any:
        figure = _blank_figure()
        figure.plot_size(width, lines)
        dot = "•" if len(x) <= 2 * width else "braille"
        layers = [(*curve, "braille" if joined else "x", joined, _COLOURS[1]), (x, y, dot, False, _COLOURS[0])]
        for across, up, symbol, is_line, tint in layers[:: 1 if dot == "•" or not colour else -1]:
            if len(kept := np.flatnonzero(~np.isnan(across + up))):
                kept = kept[:: len(kept) // _MOST_DOTS + 1]
                marker = plotext.marker(symbol, plotext.pixel(tint))
                figure.draw(figure.signal(across[kept].tolist(), up[kept].tolist(), marker=marker).lines(is_line))
        _ruler(figure.ruler("x"), x, width // 10, powers="x" in panel.log)
        _ruler(figure.ruler("y"), np.r_[y, curve[1]], max(5, lines // 3), powers=is_log, room=_LABEL_WIDTH)
        return figure

    if panel.data is not None:
        curve = _scaled(panel.curve[0], "x" in panel.log), _scaled(panel.curve[1], is_log := "y" in panel.log)
        figure = frame(2 * height // 3, is_log, curve, panel.is_function, _scaled(panel.data, is_log))
        fit = _painted("──" if panel.is_function else "x", _COLOURS[1], colour)
        frames += [f"  {_painted('•', _COLOURS[0], colour)} {panel.name}   {fit} fit", _drawn(figure, "", colour)]
    zero = np.array([np.fmin.reduce(x), np.fmax.reduce(x)]), np.zeros(2)
    figure = frame(max(8, height // 3) if frames else height - 1, False, zero, True, panel.residuals)
    figure.label(panel.label)
    return "\n".join([*frames, "  residual" + " / σ" * (panel.errors is not None), _drawn(figure, "", colour)])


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
