"""What a picture of an outcome shows. `plot_terminal` and `plot_image` draw it."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from gradcli.dtypes import is_complex, is_float, is_integer
from gradcli.errors import UsageError
from gradcli.results import Digits, Outcome, Sparse, is_derivative

_MOST_PANELS = 6
_MOST_POINTS = 4000
_LARGEST = 1e150  # Beyond this, the drawing libraries overflow as they lay out an axis.


class Curves(NamedTuple):
    label: str  # the name of the x axis
    x: np.ndarray
    ys: dict[str, np.ndarray]  # NaN where nothing can be drawn
    logarithmic: bool = False


class HeatMap(NamedTuple):
    name: str
    values: np.ndarray  # NaN where nothing can be drawn

    def pooled(self, height: int, width: int) -> np.ndarray:
        """The values shrunk to at most this size. Each block keeps its largest in magnitude, so a thin band shows."""
        values = self.values
        for axis, most in enumerate((height, width)):
            if (size := values.shape[axis]) > most:
                starts = np.arange(most) * size // most
                high, low = np.fmax.reduceat(values, starts, axis), np.fmin.reduceat(values, starts, axis)
                values = np.where(high >= -low, high, low)
        return values

    def colour_range(self) -> tuple[float, float]:
        """The ends of the colour scale, which is centred on zero if there are both signs."""
        finite = self.values[~np.isnan(self.values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        if low < 0 < high:
            return -max(-low, high), max(-low, high)
        return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)


class Pattern(NamedTuple):
    name: str
    matrix: Sparse

    @property
    def title(self) -> str:
        height, width = self.matrix.shape
        return f"{self.name}: {height:,}×{width:,}, {len(self.matrix.data):,} entries"

    def occupancy(self, height: int, width: int) -> np.ndarray:
        """Which cells of a grid of at most this size hold an entry."""
        (rows, columns), row, col, _ = self.matrix
        grid = np.zeros((min(height, rows), min(width, columns)), bool)
        grid[row.astype(np.int64) * grid.shape[0] // rows, col.astype(np.int64) * grid.shape[1] // columns] = True
        return grid


Panel: TypeAlias = Curves | HeatMap | Pattern


def _drawable(array: np.ndarray) -> np.ndarray:
    array = array.astype(float)
    return np.where(np.abs(array) < _LARGEST, array, np.nan)


def _curves(label: str, x: np.ndarray, vectors: dict[str, np.ndarray], logarithmic: bool = False) -> Curves:
    ys: dict[str, np.ndarray] = {}
    for name, y in vectors.items():
        parts = {f"Re {name}": y.real, f"Im {name}": y.imag} if is_complex(y.dtype) else {name: y}
        ys |= {key: _drawable(part) for key, part in parts.items()}
    kept = np.argsort(x, kind="stable")
    if len(x) > _MOST_POINTS:  # Each stretch keeps its extremes, so that no spike is lost.
        stretches = np.array_split(np.arange(len(x)), _MOST_POINTS // 2)
        filled = [np.nan_to_num(y[kept]) for y in ys.values()]
        extremes = [part[pick(y[part])] for y in filled for part in stretches for pick in (np.argmin, np.argmax)]
        kept = kept[np.unique([0, *extremes, len(x) - 1])]
    return Curves(label, x[kept].astype(float), {name: y[kept] for name, y in ys.items()}, logarithmic)


def _abscissa(outcome: Outcome, count: int) -> tuple[str, np.ndarray]:
    """The input that vectors of this length are a function of: the only such one, or the only ordered one."""
    inputs = {name: x for name, x in outcome.inputs.items() if x.shape == (count,)}
    inputs = {name: x for name, x in inputs.items() if is_float(x.dtype) or is_integer(x.dtype)}
    inputs = {name: x for name, x in inputs.items() if not np.isnan(_drawable(x)).any()}
    steps = {name: np.diff(x.astype(float)) for name, x in inputs.items()}
    ordered = [name for name, step in steps.items() if (step > 0).all() or (step < 0).all()]
    name = next(iter([name for name in ordered if name in outcome.wrt] or ordered), None)
    if name is None and len(inputs) == 1 and np.shape(outcome.results.get("value", ())) == (count,):
        (name,) = inputs
    return ("index", np.arange(count)) if name is None else (name, inputs[name])


def _heat_map(name: str, array: np.ndarray) -> HeatMap:
    if array.ndim > 2:
        name = f"{name}, {'×'.join(map(str, array.shape[:-1]))} rows stacked"
    if is_complex(array.dtype):
        name, array = f"|{name}|", np.abs(array)
    return HeatMap(name, _drawable(array.reshape(-1, array.shape[-1])))


def panels_of(outcome: Outcome) -> list[Panel]:
    results = {
        name: result.rounded if isinstance(result, Digits) else result
        for name, result in outcome.results.items()
        if not isinstance(result, str) and result.shape and 0 not in result.shape
    }
    results = {name: result for name, result in results.items() if not name.startswith("input_")} or results
    if isinstance(loss := results.get("history"), np.ndarray):
        spans_decades = loss.min() > 0 and loss.max() > 100 * loss.min()
        return [_curves("step", np.arange(len(loss)), {"loss": loss}, bool(spans_decades))]
    if any(is_derivative(name) and len(result.shape) > 1 for name, result in results.items()):
        results = {name: result for name, result in results.items() if is_derivative(name)}
    panels: list[Panel] = []
    by_length: dict[int, dict[str, np.ndarray]] = {}
    for name, result in results.items():
        if isinstance(result, Sparse):
            panels.append(Pattern(name, result))
        elif result.ndim > 1:
            panels.append(_heat_map(name, result))
        else:
            by_length.setdefault(len(result), {})[name] = result
    panels += [_curves(*_abscissa(outcome, count), vectors) for count, vectors in by_length.items()]
    if not panels:
        hint = 'give a variable a range of values, as "x=linspace(-3, 3, 200)"'
        raise UsageError("there is nothing to plot: no result is a vector or a matrix", hint=hint)
    if len(panels) > _MOST_PANELS:
        outcome.remarks.append(f"the picture shows {_MOST_PANELS} of {len(panels)} panels; choose with --only")
    return panels[:_MOST_PANELS]
