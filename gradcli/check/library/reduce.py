"""Reductions, running totals and sorting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gradcli.check import basics
from gradcli.check.basics import array_of, at_least, charge, equal, joined, rearranged, static, truth, where
from gradcli.check.evaluation import active
from gradcli.check.lazy import Array, Gather, Leaf, Scatter, Shape, positions, reshaped
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import converted, isnan, root_of_squares, squared_modulus
from gradcli.check.scalar import constant

SORTING_WORK = 40  # Sorting costs as much as copying each element this many times.


def axes_of(x: Array, axis: Any) -> Shape:
    if axis is None or not x.ndim:
        return tuple(range(x.ndim))
    return normalize_axis_tuple(static(axis), x.ndim)


def reduced_shape(x: Array, axes: Shape, keepdims: Any = True) -> Shape:
    keepdims = static(keepdims)
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)


def total(x: Any, axis: Any = None, keepdims: Any = False) -> Array:
    x = at_least("i", x)
    axes = axes_of(x, axis)
    return Scatter(x, np.broadcast_to(positions(reduced_shape(x, axes)), x.shape), reduced_shape(x, axes, keepdims))


def as_rows(x: Array, axes: Shape) -> Array:
    """A matrix, with one row for each element of a reduction over these axes."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [prod(x.shape[axis] for axis in group) for group in (others, axes)]
    return Gather(x, positions(x.shape).transpose(*others, *axes).reshape(shape))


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


sum_ = define("sum", lambda a, axis=None, dtype=None, keepdims=False: total(converted(a, dtype), axis, keepdims))
define("nansum", lambda a, axis=None, dtype=None, keepdims=False: sum_(where(isnan(a), 0, a), axis, dtype, keepdims))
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
    charge(4 * rows.size)
    best = np.where((rows != rows).any(axis=1), active().convert(np.array([np.nan])), pick.reduce(rows, axis=1))
    return Leaf(best.reshape(reduced_shape(x, axes)), x.kind)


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
    charge(SORTING_WORK * x.size)
    values = active().rounded(values_of(x).reshape(-1)).reshape(x.shape)
    missing = values != values
    order = np.argsort(np.where(missing, 0, values), axis, kind="stable")
    last = np.argsort(np.take_along_axis(missing, order, axis), axis, kind="stable")
    return values, np.take_along_axis(order, last, axis)


def _along(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one axis of it; None flattens it."""
    x = array_of(a)
    return (basics.flat(x), 0) if axis is None or not x.ndim else (x, static(axis) % x.ndim)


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
        a = array_of(a)
        return Leaf(winners.argmax(along).reshape(reduced_shape(a, axes_of(a, axis), keepdims)))

    return position


define("argsort", lambda a, axis=-1, kind=None, stable=None: Leaf(_ranked(*_along(a, axis))[1]))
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
        """Along the last axis, [a, b, c, d] has the odd totals [ab, abcd] of its pairs, and the even ones [a, ab c]."""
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
    if not static(n):
        return x
    parts = [array_of(part) for part in (prepend, x, append) if part is not None]
    edge = reduced_shape(x, (axis,))
    x = joined(np.concatenate, [part if part.ndim else basics.broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(static(n)):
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
