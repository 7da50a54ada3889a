"""Telling the data from the model in a program's residuals, for a picture of the fit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gradcli.dtypes import is_float
from gradcli.errors import ComputeError
from gradcli.fitting.objective import FitSettings, Model, Objective, Point, to_host
from gradcli.graph.node import Node
from gradcli.graph.walk import dependents, ordered
from gradcli.ops.arithmetic import add, div, mul, neg, sub
from gradcli.results import FittedCurve

_CURVE_POINTS, _MOST_RUNS = 400, 40


def _unweighted(residual: Node, moving: set[Node]) -> tuple[Node, list[Node]]:
    """The difference inside the residuals, and the products and quotients around it, whose weights are fixed."""
    layers = []
    while residual.op in (mul, div, neg) and sum(arg in moving for arg in residual.args) == 1:
        if residual.op is div and residual.args[1] in moving:
            break
        layers.append(residual)
        residual = next(arg for arg in residual.args if arg in moving)
    return residual, layers


def _terms(node: Node, sign: int, moving: set[Node]) -> Iterator[tuple[Node, int]]:
    """The terms of a sum, with their signs, from the right. A term that the fit cannot change stays whole."""
    while node in moving and node.op in (add, sub):
        yield node.args[1], -sign if node.op is sub else sign
        node = node.args[0]
    yield (node.args[0], -sign) if node.op is neg else (node, sign)


def _data_term(difference: Node, moving: set[Node]) -> tuple[Node, int] | None:
    """The data and their sign, in `MODEL - DATA` or `DATA - MODEL`. Either way the model may be a sum itself."""
    terms = list(_terms(difference, 1, moving))
    for (term, sign), is_data in ((terms[0], terms[0][1] < 0), (terms[-1], terms[-1][1] < 0 or terms[-2:][0][1] < 0)):
        if is_data and term not in moving and term.shape == difference.shape:
            return term, sign
    return None


def fitted_curve(model: Model, settings: FitSettings, point: Point, against: str) -> FittedCurve:
    """The residuals at the point; with the data and the model too, if the residuals are their difference."""
    moving = dependents(ordered(model.outputs), model.variables)
    residual = model.outputs[0]
    difference, layers = _unweighted(residual, moving)
    found = _data_term(difference, moving) if len(model.outputs) == 1 and not residual.is_complex else None

    def evaluated(**nodes: Node) -> tuple[Objective, list[np.ndarray]]:
        objective = Objective(model, settings, lambda _: nodes, 1)
        return objective, [np.array(to_host(array)) for array in objective(point)[0]]

    if not found or difference.shape != residual.shape or model.space.guards:
        objective = Objective(model, settings, lambda rebuilt: {str(n): y for n, y in enumerate(rebuilt.outputs)}, 1)
        return FittedCurve(np.concatenate([to_host(part).ravel() for part in objective(point)[0]]))
    term, sign = found
    with model.space:
        fitted, spread = term - difference if sign > 0 else difference + term, None
        for layer in (layer for layer in layers if layer.op is not neg):
            weight = next(arg for arg in layer.args if arg not in moving)
            factor = weight if layer.op is div else 1 / weight
            spread = factor if spread is None else spread * factor
    residuals, data, *spreads = evaluated(residuals=residual, data=term, **{"errors": spread} if spread else {})[1]
    objective, (values,) = evaluated(fit=fitted)
    names = {leaf: name for name, leaf in model.leaves.items()}
    curve = FittedCurve(residuals, names.get(term) or (term.span.text if term.span else "data"), data, values)
    if spreads and (spreads[0].ndim or settings.absolute_sigma):
        curve = curve._replace(errors=np.abs(np.broadcast_to(spreads[0], data.shape)))
    if against not in model.wrt and model.leaves[against].shape == data.shape == (data.size,):
        curve = curve._replace(between=_between(objective, point, list(model.leaves).index(against), values))
    return curve


def _between(
    objective: Objective, point: Point, place: int, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The model between the data, if it is a smooth function of that one input.

    The graph's shapes are fixed, so each run slides every point some way toward its lower neighbour.
    """
    arrays = list(objective.arrays)
    t = to_host(arrays[place])
    order = np.argsort(t, kind="stable")
    gaps = np.zeros(len(t))
    gaps[order[1:]] = np.diff(t[order])
    if not is_float(t.dtype) or not gaps.any() or not np.isfinite([gaps, values]).all():
        return None
    runs = min(_MOST_RUNS, 1 + int(_CURVE_POINTS * gaps.max() / gaps.sum()))

    def at(moved: np.ndarray) -> np.ndarray:
        objective.arrays = [*arrays[:place], moved.astype(t.dtype), *arrays[place + 1 :]]
        return to_host(objective(point)[0][0])

    try:
        # Slid all the way, each point must take its neighbour's value. It does not if other columns matter.
        slid = at(t - gaps * (1 - 1e-9))[order]
        if not np.allclose(slid[1:], values[order][:-1], 0, 1e-4 * np.ptp(values)):
            return None
        grids = [t - gaps * run / runs for run in range(runs)]
        return np.concatenate(grids), np.concatenate(list(map(at, grids)))
    except ComputeError:
        return None
