"""Pictures as PNG, SVG or PDF, by matplotlib."""

from __future__ import annotations

from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from gradcli.dtypes import is_whole
from gradcli.files.pictures import Curves, FitPicture, HeatMap, Pattern, panels_of
from gradcli.results import Outcome

_MOST_CELLS = 400  # With no more along a side, each cell covers at least one pixel.
_FEW_POINTS, _MANY_POINTS, _MOST_NAMES = 30, 2000, 20
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # The same picture is then the same file.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "gradcli"}


def render(outcome: Outcome, form: str) -> bytes:
    panels = panels_of(outcome)
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = -(-len(panels) // across)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7, 5) if len(panels) == 1 else (5 * across, 4.2 * down), layout="constrained")
        for number, panel in enumerate(panels, 1):
            if isinstance(panel, FitPicture):
                _fit(figure, panel)
                continue
            axes = figure.add_subplot(down, across, number)
            if isinstance(panel, Curves):
                _curves(axes, panel)
            else:
                _matrix(axes, panel)
        image = BytesIO()
        figure.savefig(image, format=form, dpi=150, metadata=_UNDATED.get(form))
    return image.getvalue()


def _dressed(axes: Any, log: str) -> None:
    for name, axis, set_scale in (("x", axes.xaxis, axes.set_xscale), ("y", axes.yaxis, axes.set_yscale)):
        if name in log:
            set_scale("log")
            low, high = sorted(axis.get_view_interval())
            if high < 100 * low:  # Powers of ten alone would leave it almost bare.
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(6))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def _fit(figure: Figure, panel: FitPicture) -> None:
    is_crowded = len(panel.x) > _MANY_POINTS
    dots: Any = {
        "marker": "o",
        "linestyle": "",
        "markersize": 4 if len(panel.x) < 200 else 1.5,
        "rasterized": is_crowded,
    }
    if panel.data is None:
        below = figure.add_subplot()
    else:
        above, below = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
        data = above.errorbar(panel.x, panel.data, None if is_crowded else panel.errors, elinewidth=1, **dots)
        (fit,) = above.plot(*panel.curve, color="C1", zorder=3, **{} if panel.is_function else dots | {"marker": "x"})
        above.legend([data, fit], ["data", "fit"], loc="upper right" if is_crowded else "best")
        above.set_ylabel(panel.name)
        _dressed(above, panel.log)
    below.axhline(0, color="C1", linewidth=1)
    below.plot(panel.x, panel.residuals, **dots)
    below.set(xlabel=panel.label, ylabel="residual" if panel.errors is None else "residual / σ")
    _dressed(below, panel.log.replace("y", ""))
    figure.align_ylabels()


def _curves(axes: Any, panel: Curves) -> None:
    lines = [axes.plot(panel.x, y, marker="o" * (len(y) <= _FEW_POINTS), markersize=4)[0] for y in panel.ys.values()]
    if is_whole(panel.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _dressed(axes, panel.log)
    axes.set_xlabel(panel.label)
    if len(lines) > 1:
        axes.legend(lines, list(panel.ys))
    else:
        axes.set_ylabel(next(iter(panel.ys)))


def _matrix(axes: Any, panel: HeatMap | Pattern) -> None:
    height, width = panel.values.shape if isinstance(panel, HeatMap) else panel.matrix.shape
    aspect = "equal" if 1 / 4 <= height / width <= 4 else "auto"
    frame = {"extent": (-0.5, width - 0.5, height - 0.5, -0.5), "aspect": aspect, "interpolation": "nearest"}
    if isinstance(panel, HeatMap):
        low, high = panel.colour_range()
        colours = matplotlib.colormaps["RdBu_r" if low < 0 < high else "viridis"].with_extremes(bad="0.6")
        image = axes.imshow(panel.pooled(_MOST_CELLS, _MOST_CELLS), colours, vmin=low, vmax=high, **frame)
        axes.figure.colorbar(image, ax=axes)
        axes.set_title(panel.name)
    else:
        colours = ListedColormap(["white", "tab:blue"])
        axes.imshow(panel.occupancy(_MOST_CELLS, _MOST_CELLS), colours, vmin=0, vmax=1, **frame)
        axes.set_title(panel.title)
        axes.spines[:].set_position(("outward", 3))  # Otherwise the frame would hide a full first row.
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="column", ylabel="row")
    axis_names = panel.axis_names if isinstance(panel, HeatMap) else ()
    for axis, names, size in zip((axes.yaxis, axes.xaxis), axis_names, (height, width)):
        if names and size <= _MOST_NAMES:
            turned = axis is axes.xaxis and size > 6
            axis.set_ticks(range(size), list(map(names.at, range(size))), rotation=90 * turned)
            axis.set_label_text("")
