"""Pictures as PNG or SVG, by matplotlib."""

from __future__ import annotations

from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gradcli.files.pictures import Curves, HeatMap, Pattern, panels_of
from gradcli.results import Outcome

_MOST_CELLS = 400  # With no more along a side, each cell covers at least one pixel.
_FEW_POINTS = 30
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "svg.hashsalt": "gradcli"}


def render(outcome: Outcome, form: str) -> bytes:
    panels = panels_of(outcome)
    across = min(len(panels), 2 if len(panels) == 4 else 3)
    down = -(-len(panels) // across)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7, 5) if len(panels) == 1 else (5 * across, 4.2 * down), layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, number)
            if isinstance(panel, Curves):
                _curves(axes, panel)
            else:
                _matrix(axes, panel)
        image = BytesIO()
        figure.savefig(image, format=form, dpi=150, metadata={"Date": None} if form == "svg" else None)
    return image.getvalue()


def _curves(axes: Any, panel: Curves) -> None:
    lines = [axes.plot(panel.x, y, marker="o" * (len(y) <= _FEW_POINTS), markersize=4)[0] for y in panel.ys.values()]
    if panel.logarithmic:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    if panel.label in ("index", "step"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(panel.label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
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
