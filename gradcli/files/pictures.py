"""What a picture of an outcome shows. `plot_terminal` and `plot_image` draw it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradcli.dtypes import is_complex, is_float, is_integer
from gradcli.errors import Note, UsageError
from gradcli.results import Digits, EntryNames, FittedCurve, Outcome, Sparse, is_derivative

_MOST_PANELS = 6
_MOST_POINTS = 4000
_LARGEST = 1e150  # Beyond this, the drawing libraries overflow as they lay out an axis.


class Curves(NamedTuple):
    label: str  # the name of the x axis
    x: np.ndarray
    ys: dict[str, np.ndarray]  # NaN where nothing can be drawn
    log: str = ""  # the axes that are logarithmic


class FitPicture(NamedTuple):
    """Data with a fitted curve, over the residuals; or the residuals alone. NaN stands where nothing can be drawn."""

    label: str  # the name of the x axis
    x: np.ndarray
    residuals: np.ndarray
    log: str
    name: str = ""  # of the data
    data: np.ndarray | None = None
    errors: np.ndarray | None = None
    curve: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0))
    is_function: bool = True  # Otherwise the model depends on other columns too, and a line through it would mislead.


class HeatMap(NamedTuple):
    name: str
    values: np.ndarray  # NaN where nothing can be drawn
    axis_names: Sequence[EntryNames | None] = ()  # of the rows and the columns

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


Panel: TypeAlias = Curves | FitPicture | HeatMap | Pattern


def _drawable(array: np.ndarray, is_logarithmic: bool = False) -> np.ndarray:
    array = array.astype(float)
    return np.where((np.abs(array) < _LARGEST) & ((array > 0) | (not is_logarithmic)), array, np.nan)


def _curves(label: str, x: np.ndarray, vectors: dict[str, np.ndarray], log: str = "") -> Curves:
    ys: dict[str, np.ndarray] = {}
    for name, y in vectors.items():
        parts = {f"Re {name}": y.real, f"Im {name}": y.imag} if is_complex(y.dtype) else {name: y}
        ys |= {key: _drawable(part, "y" in log) for key, part in parts.items()}
    x = _drawable(x, "x" in log)
    kept = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
    if len(kept) > _MOST_POINTS:  # Each stretch keeps its extremes, so that no spike is lost.
        stretches = np.array_split(np.arange(len(kept)), _MOST_POINTS // 2)
        filled = [np.nan_to_num(y[kept]) for y in ys.values()]
        extremes = [part[pick(y[part])] for y in filled for part in stretches for pick in (np.argmin, np.argmax)]
        kept = kept[np.unique([0, *extremes, len(kept) - 1])]
    return Curves(label, x[kept].astype(float), {name: y[kept] for name, y in ys.items()}, log)


def _abscissa(outcome: Outcome, count: int) -> tuple[str, np.ndarray]:
    """The input that vectors of this length are a function of: the only such one, or the only ordered one."""
    if outcome.against and outcome.inputs[outcome.against].shape == (count,):
        return outcome.against, outcome.inputs[outcome.against].real
    inputs = {name: x for name, x in outcome.inputs.items() if x.shape == (count,)}
    inputs = {name: x for name, x in inputs.items() if is_float(x.dtype) or is_integer(x.dtype)}
    inputs = {name: x for name, x in inputs.items() if not np.isnan(_drawable(x)).any()}
    steps = {name: np.diff(x.astype(float)) for name, x in inputs.items()}
    ordered = [name for name, step in steps.items() if (step > 0).all() or (step < 0).all()]
    name = next(iter([name for name in ordered if name in outcome.wrt] or ordered), None)
    if name is None and len(inputs) == 1 and np.shape(outcome.results.get("value", ())) == (count,):
        (name,) = inputs
    return ("index", np.arange(count)) if name is None else (name, inputs[name])


def _heat_map(name: str, array: np.ndarray, axis_names: Sequence[EntryNames | None]) -> HeatMap:
    if array.ndim > 2:
        name = f"{name}, {'×'.join(map(str, array.shape[:-1]))} rows stacked"
    if is_complex(array.dtype):
        name, array = f"|{name}|", np.abs(array)
    return HeatMap(name, _drawable(array.reshape(-1, array.shape[-1])), axis_names[-2:] if array.ndim == 2 else ())


def _fit_picture(outcome: Outcome, fit: FittedCurve) -> FitPicture:
    label, log, residuals = str(outcome.against), outcome.log, fit.residuals.ravel()
    x = outcome.inputs[label].real
    if fit.data is not None and _broadcasts(x.shape, fit.data.shape):
        x = np.broadcast_to(x, fit.data.shape)
    if not x.ndim or len(residuals) % max(x.size, 1):
        raise UsageError(f"--against {label} has {x.size:,} values, but there are {len(residuals):,} residuals")
    x = _drawable(np.resize(x, len(residuals)), "x" in log)
    if is_complex(residuals.dtype):
        x, residuals = np.tile(x, 2), np.concatenate([residuals.real, residuals.imag])
    picture = FitPicture(label, x, _drawable(residuals), log)
    if fit.data is None or fit.model is None:
        message = "the residuals are not MODEL - DATA or the reverse, so the picture shows them alone"
        outcome.notes.append(Note("picture", message))
        return picture
    places, values = fit.between or (x, fit.model.ravel())
    order = np.argsort(places, kind="stable")
    return picture._replace(
        name=fit.name,
        data=_drawable(fit.data.ravel(), "y" in log),
        errors=None if fit.errors is None else _drawable(fit.errors.ravel()),
        curve=(_drawable(places[order], "x" in log), _drawable(values[order], "y" in log)),
        is_function=fit.between is not None,
    )


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return 0 < len(shape) <= len(target) and all(size in (1, full) for size, full in zip(shape[::-1], target[::-1]))


def _note_what_logs_hide(outcome: Outcome, axes: Mapping[str, Iterable[np.ndarray]]) -> None:
    for axis in outcome.log:
        arrays = [array.real for array in axes[axis]]
        if arrays and not any((array > 0).any() for array in arrays):
            raise UsageError(f"--log {outcome.log}: no value on the {axis} axis is positive")
        if count := sum(np.count_nonzero(array <= 0) for array in arrays):
            message = f"the logarithmic {axis} axis leaves out {count:,} value{'s' * int(count > 1)} of 0 or less"
            outcome.notes.append(Note("picture", message))


def _curve_panel(outcome: Outcome, label: str, x: np.ndarray, vectors: dict[str, np.ndarray]) -> Curves:
    _note_what_logs_hide(outcome, {"x": [x], "y": vectors.values()})
    return _curves(label, x, vectors, outcome.log)


def panels_of(outcome: Outcome) -> list[Panel]:
    if outcome.fit and (fit := outcome.fit.curve):
        axes = {"x": [outcome.inputs[str(outcome.against)]], "y": [] if fit.data is None else [fit.data]}
        _note_what_logs_hide(outcome, axes)
        return [_fit_picture(outcome, fit)]
    results = {
        name: result.rounded if isinstance(result, Digits) else result
        for name, result in outcome.results.items()
        if not isinstance(result, str) and result.shape and 0 not in result.shape and name != outcome.against
    }
    results = {name: result for name, result in results.items() if not name.startswith("input_")} or results
    if outcome.against:
        shape = outcome.inputs[outcome.against].shape
        along = {name: result for name, result in results.items() if result.shape == shape and name != "history"}
        if len(shape) != 1 or not along:
            hint = "for the data and the fit, write the residuals and use --method lsq" if outcome.fit else None
            raise UsageError(f"no result is a vector like {outcome.against}, to draw against it", hint=hint)
        results = along
    if isinstance(loss := results.get("history"), np.ndarray):
        if outcome.log:
            return [_curve_panel(outcome, "step", np.arange(len(loss)), {"loss": loss})]
        spans_decades = loss.min() > 0 and loss.max() > 100 * loss.min()
        return [_curves("step", np.arange(len(loss)), {"loss": loss}, "y" * bool(spans_decades))]
    if any(is_derivative(name) and len(result.shape) > 1 for name, result in results.items()):
        results = {name: result for name, result in results.items() if is_derivative(name)}
    panels: list[Panel] = []
    by_length: dict[int, dict[str, np.ndarray]] = {}
    for name, result in results.items():
        if isinstance(result, Sparse):
            panels.append(Pattern(name, result))
        elif result.ndim > 1:
            panels.append(_heat_map(name, result, outcome.axis_names.get(name, ())))
        else:
            by_length.setdefault(len(result), {})[name] = result
    panels += [_curve_panel(outcome, *_abscissa(outcome, count), vectors) for count, vectors in by_length.items()]
    if outcome.log and panels and not by_length:
        outcome.notes.append(Note("picture", "--log applies to curves, and this picture has none"))
    if not panels:
        hint = 'give a variable a range of values, as "x=linspace(-3, 3, 200)"'
        raise UsageError("there is nothing to plot: no result is a vector or a matrix", hint=hint)
    if len(panels) > _MOST_PANELS:
        outcome.remarks.append(f"the picture shows {_MOST_PANELS} of {len(panels)} panels; choose with --only")
    return panels[:_MOST_PANELS]
