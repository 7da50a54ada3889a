"""Reductions, running totals, sorting and interpolation."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from gradcli.check.arrays import Array, Gather, Given, Scatter, Shape, positions, reshaped
from gradcli.check.demand import values_of
from gradcli.check.evaluation import active
from gradcli.check.library.elementwise import converted, isnan, root_of_squares, squared_modulus
from gradcli.check.library.table import define, defines
from gradcli.check.operations import (
    allocate,
    array_of,
    as_rows,
    at_least,
    axes_of,
    equal,
    joined,
    known,
    rearranged,
    reduced_shape,
    stretched,
    total,
    truth,
    where,
)
from gradcli.check.scalar import constant

_SORTING_WORK = 40  # copies, for each element


@defines()
def sum_(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
    return total(converted(a, dtype), axis, keepdims)


@defines()
def nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
    return sum_(where(isnan(a), 0, a), axis, dtype, keepdims)


def _count(x: Array, axis: Any) -> int:
    return prod(x.shape[each] for each in axes_of(x, axis))


@defines()
def mean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
    return converted(sum_(a, axis, dtype, keepdims) / _count(array_of(a), axis), dtype)


@defines()
def var(
    a: Any, axis: Any = None, dtype: Any = None, ddof: Any = 0, keepdims: Any = False, correction: Any = None
) -> Array:
    x = converted(a, dtype)
    freedom = _count(x, axis) - array_of(ddof if correction is None else correction)
    # Measuring from one of the elements keeps the spread of equal ones at exactly 0.
    axes = axes_of(x, axis)
    x = x - x[tuple(slice(1 if each in axes else None) for each in range(x.ndim))]
    return total(squared_modulus(x - mean(x, axis, None, True)), axis, keepdims) / where(freedom > 0, freedom, 0)


define("std", lambda *args, **keywords: root_of_squares(var(*args, **keywords)))
define("any", lambda a, axis=None, keepdims=False: total(truth(a), axis, keepdims) > 0)
define("all", lambda a, axis=None, keepdims=False: equal(total(equal(a, 0), axis, keepdims), 0))


@defines()
def prod_(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
    x = at_least("i", converted(a, dtype))
    axes = axes_of(x, axis)
    rows = as_rows(x, axes)
    while rows.shape[1] != 1:
        if rows.shape[1] % 2 or not rows.shape[1]:
            rows = joined(np.concatenate, [rows, constant(1, (rows.shape[0], 1))], axis=1)
        rows = rows if rows.shape[1] == 1 else rows[:, ::2] * rows[:, 1::2]
    return reshaped(rows, reduced_shape(x, axes, keepdims))


def extreme_value(x: Array, axes: Shape, pick: np.ufunc) -> Array:
    """The largest or smallest value along axes that are kept, as a constant. Any NaN wins."""
    rows = values_of(as_rows(x, axes))
    allocate(4 * rows.size)
    best = np.where((rows != rows).any(axis=1), active().convert(np.array([np.nan])), pick.reduce(rows, axis=1))
    return Given(best.reshape(reduced_shape(x, axes)), x.kind)


def extreme(pick: np.ufunc) -> Callable[..., Array]:
    def reduction(a: Any, axis: Any = None, keepdims: Any = False) -> Array:
        x = array_of(a)
        axes = axes_of(x, axis)
        best = extreme_value(x, axes, pick)
        if x.kind != "f":
            return reshaped(best, reduced_shape(x, axes, keepdims))
        winners = equal(x, best)
        shares = where(isnan(best), x * best, where(winners, x, 0))
        return total(shares, axis, keepdims) / total(winners, axis, keepdims)

    return reduction


largest, smallest = define("max amax", extreme(np.maximum)), define("min amin", extreme(np.minimum))


def _ranked(x: Array, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Values that sort as x does, and the stable order along an axis, with NaN last."""
    allocate(_SORTING_WORK * x.size)
    values = active().snapped(values_of(x).reshape(-1)).reshape(x.shape)
    missing = values != values
    order = np.argsort(np.where(missing, 0, values), axis, kind="stable")
    last = np.argsort(np.take_along_axis(missing, order, axis), axis, kind="stable")
    return values, np.take_along_axis(order, last, axis)


def _along(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one axis of it; None flattens it."""
    x = array_of(a)
    return (reshaped(x, (x.size,)), 0) if axis is None or not x.ndim else (x, known(axis) % x.ndim)


@defines()
def argsort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    return Given(_ranked(*_along(a, axis))[1])


@defines()
def sort(a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Array:
    """Each of a run of equal elements becomes the run's mean, which shares their derivative."""
    x, axis = _along(a, axis)
    values, order = _ranked(x, axis)
    places = np.moveaxis(np.take_along_axis(positions(x.shape), order, axis), axis, -1)
    result, ranked = Gather(x, places), values.reshape(-1)[places]
    starts = np.ones(places.shape, bool)
    starts[..., 1:] = ranked[..., 1:] != ranked[..., :-1]
    if x.kind == "f" and not starts.all():
        runs = np.cumsum(starts).reshape(starts.shape) - 1
        lengths = np.bincount(runs.reshape(-1))
        result = Gather(Scatter(result, runs, lengths.shape) / lengths, runs)
    return rearranged(result, np.moveaxis, -1, axis)


def _position_of(pick: np.ufunc) -> Callable[..., Array]:
    def position(a: Any, axis: Any = None, keepdims: Any = False) -> Array:
        x, along = _along(a, axis)
        winners = values_of(equal(x, extreme_value(x, (along,), pick)) + isnan(x)) != 0
        whole = array_of(a)
        return Given(winners.argmax(along).reshape(reduced_shape(whole, axes_of(whole, axis), keepdims)))

    return position


define("argmax", _position_of(np.maximum))
define("argmin", _position_of(np.minimum))


@defines()
def median(a: Any, axis: Any = None, keepdims: Any = False) -> Array:
    x = array_of(a)
    axes = axes_of(x, axis)
    rows = sort(as_rows(x, axes))
    middle = mean(rows[:, (rows.shape[1] - 1) // 2 : rows.shape[1] // 2 + 1], 1)
    if rows.size:
        middle = where(isnan(rows[:, -1]), rows[:, -1], middle)
    return reshaped(middle, reduced_shape(x, axes, keepdims))


def _running(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def pairwise(x: Array) -> Array:
        """Along the last axis: run over the pairs, then fill in between."""
        n = x.shape[-1]
        if n < 2:
            return x
        odd = pairwise(combine(x[..., : n - 1 : 2], x[..., 1::2]))
        parts = [x[..., :1], combine(odd[..., : (n - 1) // 2], x[..., 2::2]), odd]
        return joined(np.concatenate, parts, axis=-1)[..., np.argsort(np.r_[0:n:2, 1:n:2])]

    def running(a: Any, axis: Any = None, dtype: Any = None) -> Array:
        x, axis = _along(at_least("i", converted(a, dtype)), axis)
        return rearranged(pairwise(rearranged(x, np.moveaxis, axis, -1)), np.moveaxis, -1, axis)

    return running


define("cumsum", _running(operator.add))
define("cumprod", _running(operator.mul))


def _neighbours(x: Array, axis: int) -> tuple[Array, Array]:
    front = (slice(None),) * (axis % x.ndim)
    return x[(*front, slice(None, -1))], x[(*front, slice(1, None))]


@defines()
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    x, axis = _along(a, axis)
    if not known(n):
        return x
    parts = [array_of(part) for part in (prepend, x, append) if part is not None]
    edge = reduced_shape(x, (axis,))
    x = joined(np.concatenate, [part if part.ndim else stretched(part, edge) for part in parts], axis=axis)
    for _ in range(known(n)):
        before, after = _neighbours(x, axis)
        x = equal(equal(after, before), 0) if x.kind == "b" else after - before
    return x


@defines("trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Array:
    y, along = _along(at_least("i", y), axis)
    if x is not None and array_of(x).ndim == 1:
        dx = diff(x)[(slice(None), *[None] * (y.ndim - 1 - along))]
    elif x is not None:
        dx = diff(x, 1, axis)
    before, after = _neighbours(y, along)
    return total((before + after) * dx / 2, axis)


@defines()
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = array_of(x), array_of(xp), array_of(fp)
    inside = fp[0]
    if xp.size > 1:
        allocate(_SORTING_WORK * x.size)
        k = np.clip(np.searchsorted(values_of(xp), values_of(x), "right") - 1, 0, xp.size - 2)
        k, after = np.asarray(k), np.asarray(k + 1)
        inside = fp[k] + (fp[after] - fp[k]) * (x - xp[k]) / (xp[after] - xp[k])
    beyond = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, beyond)


@defines()
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    short, long = sorted((reshaped(x, (x.size,)) for x in map(array_of, (a, v))), key=lambda x: x.size)
    n, m = long.size, short.size
    allocate(n * m)
    full = Scatter(long[:, None] * short, np.add.outer(np.arange(n), np.arange(m)), (n + m - 1,))
    start, length = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[mode]
    return full[start : start + length]
