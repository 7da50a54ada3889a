"""A fit on a terminal: each variable beside its error, and then what a reader needs to judge the fit."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor, isfinite, log10

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gradcli.files.text_output import numerals
from gradcli.results import EntryNames, Fit, entry_name

MOST_ENTRIES = 40  # A larger variable is shown as an array.
_STRONG, _MOST_PAIRS = 0.7, 6
_BARS, _SPARK_WIDTH = "▁▂▃▄▅▆▇█", 24


def quoted(value: float, error: float) -> tuple[str, str]:
    """The error to two significant digits, and the value to the same place. Both share a power of ten if need be."""
    place = floor(log10(float(f"{error:.1e}"))) - 1
    lead = floor(log10(max(abs(value), float(f"{error:.1e}"))))
    if lead - place > 16:  # The error is below the value's last digit.
        return repr(value), f"{error:.1e}"
    if lead >= -4 and place <= 0 and lead < 7:
        return f"{round(value, -place) + 0.0:.{-place}f}", f"{error:.{-place}f}"
    value, error = (round(number / 10.0**lead, lead - place) + 0.0 for number in (value, error))
    return f"{value:.{lead - place}f}e{lead:+03d}", f"{error:.{lead - place}f}e{lead:+03d}"


def sparkline(values: np.ndarray) -> str:
    """The fall toward the lowest value, on a logarithmic scale."""
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 3 or not (above := values / 2 - values.min() / 2).any():
        return ""
    heights = np.log(above + 1e-6 * above.max())
    heights = (heights - heights.min()) / np.ptp(heights)
    picked = np.linspace(0, len(values) - 1, min(len(values), _SPARK_WIDTH)).round().astype(int)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights[picked])


def _entries(fit: Fit, name: str, x: np.ndarray, errors: np.ndarray | None) -> Iterator[tuple[str, str, str, str]]:
    """For each element: its name, its value, its error, and a remark."""
    for place, text in enumerate(numerals(x.reshape(-1))):
        error = np.nan if errors is None else float(errors.flat[place])
        remark = {-1: "at its lower bound", 1: "at its upper bound"}.get(fit.sides[name].flat[place], "")
        if errors is None or remark:
            shown = text, ""
        elif isfinite(error) and error > 0 and isfinite(value := float(x.flat[place])):
            shown = quoted(value, error)
        else:
            shown = f"{float(x.flat[place]):.8g}", "0" * (error == 0)
            if error:
                remark = "not determined" if error > 0 else "constrained" if fit.is_verified else ""
        yield entry_name(name, x.shape, place), shown[0], shown[1] and f"± {shown[1]}", remark


def show_variables(console: Console, fit: Fit, variables: dict[str, tuple[np.ndarray, np.ndarray | None]]) -> None:
    rows = [row for name, (x, errors) in variables.items() for row in _entries(fit, name, x, errors)]
    point = max(len(value.partition(".")[0]) for _, value, _, _ in rows)
    table = Table.grid(padding=(0, 2))
    for style in ("bold cyan", "", "", "yellow"):
        table.add_column(style=style, overflow="fold")
    for name, value, error, remark in rows:
        table.add_row(Text(name), " " * (point - len(value.partition(".")[0])) + value, error, remark)
    console.print(table)


def _correlations(covariance: np.ndarray, names: EntryNames) -> str:
    with np.errstate(all="ignore"):
        errors = np.sqrt(np.diag(covariance))
        correlations = np.triu(np.nan_to_num(covariance / errors / errors[:, None]), 1)
    pairs = np.argwhere(np.abs(correlations) >= _STRONG)
    pairs = pairs[np.argsort(-np.abs(correlations[tuple(pairs.T)]), kind="stable")]
    lines = [f"{correlations[i, j]:+.3f}  {names.at(i)} and {names.at(j)}" for i, j in pairs[:_MOST_PAIRS]]
    return "\n".join(lines + [f"and {len(pairs) - _MOST_PAIRS:,} more"] * (len(pairs) > _MOST_PAIRS))


def show_summary(console: Console, fit: Fit, value: np.ndarray, history: np.ndarray) -> None:
    label = "value" if fit.freedom is None else "χ²" if fit.absolute_sigma else "χ² (sum of squares)"
    lines = {label: numerals(value.reshape(-1))[0] if fit.freedom is None else f"{float(value):.6g}"}
    if fit.freedom is not None:
        per_degree = f", with χ² {float(value) / fit.freedom:.3g} for each" if fit.freedom > 0 else ""
        lines["degrees of freedom"] = f"{fit.freedom:,}{per_degree}"
    if fit.covariance is not None:
        lines["strong correlations"] = _correlations(fit.covariance, fit.names)
    held = [f"{name}: {count:,} of {sides.size:,}" for name, sides in fit.sides.items()
            if sides.size > MOST_ENTRIES and (count := np.count_nonzero(sides))]  # fmt: skip
    lines["on their bounds"], lines["active constraints"] = "\n".join(held), "\n".join(fit.active)
    steps = f"{len(history):,} step{'s' * (len(history) != 1)}"
    start = f" from {float(history[0]):.4g}" if len(history) else ""
    verdict = "a verified minimum" if fit.is_verified else "not a verified minimum"
    lines[fit.method] = f"{verdict}, after {steps}{start}"
    lines["history"] = sparkline(np.append(history.astype(float), float(value)))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in lines.items():
        if text:
            table.add_row(name, Text(text))
    console.print(table)
