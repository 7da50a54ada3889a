"""Functions that repeat, pad, split or pick from an array."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import INT, kind
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_axis,
    as_axis_list,
    as_choice,
    as_int,
    as_ints,
    as_positions,
    as_real,
    known_value,
)
from gradcli.functions.elementwise import MOD, round_
from gradcli.functions.indexing import index
from gradcli.functions.ranking import median
from gradcli.functions.reduce import along, max_, mean, min_
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import maximum, minimum
from gradcli.ops.constants import constant, iota
from gradcli.ops.elementwise import cast, common_dtype
from gradcli.ops.indexing import GATHER, gather_along
from gradcli.ops.reductions import flip as flip_axis
from gradcli.ops.shapes import broadcast, broadcast_shapes, concatenate, move_axis, reshape, slice_axis

_STATISTICS = {"maximum": max_, "minimum": min_, "mean": mean, "median": median}
_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", *_STATISTICS)


def _picked(x: Node, positions: Node, axis: int) -> Node:
    return move_axis(GATHER(move_axis(x, axis, 0), positions), 0, axis)


@function("shape", "split(x*y, 2)", "split(T, [1, 3], axis=2)")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> tuple[Node, ...]:
    """A tuple of so many equal parts, or of the parts between the positions listed."""
    x = as_array(ary)
    axis = as_axis(axis, x.ndim)
    size, cuts = x.shape[axis], known_value(indices_or_sections, "the positions to split at")
    if not isinstance(cuts, list):
        count = as_int(cuts, "the number of parts", least=1)
        if size % count or count > limits.GRAPH_NODES:
            raise UsageError(f"an axis of size {size} cannot be split into {count} equal parts")
        cuts = [part * (size // count) for part in range(1, count)]
    return tuple(slice_axis(x, axis, *ends) for ends in pairwise([0, *as_ints(cuts, "a position"), size]))


@function("shape", "tile(x, 2)", "tile(R, (2, 1, 2))")
def tile(A: Any, reps: Any) -> Node:
    """The whole array, repeated along each axis."""
    x, counts = as_array(A), as_ints(reps, "reps", least=0)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape))
    spaced = reshape(x, [length for _, size in pairs for length in (1, size)])
    copies = broadcast(spaced, [length for pair in pairs for length in pair])
    return reshape(copies, [count * size for count, size in pairs])


@function("shape", "repeat(R, 2)", "repeat(R, [2, 0, 1], axis=0)")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Node:
    """Each element, repeated so many times in place."""
    x, axis = along(as_array(a), axis)
    counts = as_ints(repeats, "repeats", least=0)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if len(counts) == 1:
        copies = broadcast(reshape(x, (*before, size, 1, *after)), (*before, size, *counts, *after))
        return reshape(copies, (*before, size * counts[0], *after))
    if len(counts) != size:
        raise UsageError(f"repeats has {len(counts)} entries, but the axis has size {size}")
    limits.require_memory(INT.itemsize * sum(counts), "a repeated array")
    return _picked(x, constant(np.repeat(np.arange(size, dtype=INT), counts)), axis)


@function("shape", "flip(R)", "flip(T, (0, -1))")
def flip(m: Any, axis: Any = None) -> Node:
    """Reverse the order along some axes; by default, all."""
    x = as_array(m)
    for place in range(x.ndim) if axis is None else as_axis_list(axis, x.ndim):
        x = flip_axis(x, place)
    return x


@function("shape", "roll(R, 5)", "roll(T, (1, -2), axis=(0, 2))")
def roll(a: Any, shift: Any, axis: Any = None) -> Node:
    """Shift the elements along axes, bringing those that leave one end in at the other."""
    x = as_array(a)
    if axis is None:
        return reshape(roll(reshape(x, (x.size,)), shift, 0), x.shape)
    shifts, axes = as_ints(shift, "shift"), [as_axis(place, x.ndim) for place in as_ints(axis, "an axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise UsageError(f"roll was given {len(shifts)} shifts for {len(axes)} axes")
    for distance, place in np.broadcast(shifts, axes):
        if x.size and (cut := -int(distance) % x.shape[place]):
            x = concatenate([slice_axis(x, place, cut, None), slice_axis(x, place, 0, cut)], int(place))
    return x


def _for_each_end(value: Any, ndim: int, what: str) -> Node:
    x = as_array(value)
    if x.ndim > 2 or any(have not in (1, want) for have, want in zip(x.shape[::-1], (2, ndim))):
        raise UsageError(f"{what} must be one number, a pair, or a pair for each of the {ndim} axes")
    return broadcast(x, (ndim, 2))


def _source_positions(size: int, before: int, after: int, mode: str) -> Node:
    place = iota(before + size + after) - before
    if mode == "edge" or size == 1:
        return minimum(maximum(place, 0), size - 1)
    if mode == "wrap":
        return MOD(place, size)
    period = 2 * size - 2 * (mode == "reflect")
    place = MOD(place, period)
    return minimum(place, period - (mode == "symmetric") - place)


@function(
    "shape",
    "pad(x, 2)",
    "pad(R, ((1, 0), (2, 1)), constant_values=(a, 2))",
    *(f"pad(R, (1, 5), '{mode}')" for mode in ("edge", "reflect", "symmetric", "wrap", "mean")),
)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Node:
    """Extend each axis. mode is 'constant', 'edge', 'reflect', 'symmetric', 'wrap', 'maximum', 'minimum', 'mean' or
    'median'."""
    x, mode = as_array(array), as_choice(mode, "mode", _PAD_MODES)
    if mode != "constant" and constant_values is not None:
        raise UsageError(f"pad does not support the argument constant_values in mode '{mode}'")
    values = _for_each_end(0 if constant_values is None else constant_values, x.ndim, "constant_values")
    if values.is_inexact and kind(common_dtype([x, values])) != kind(x.dtype):
        x = cast(x, common_dtype([x, values]))  # as with `.at`, a fraction or an imaginary part is not dropped
    for axis, pair in enumerate(known_value(_for_each_end(pad_width, x.ndim, "pad_width"), "pad_width")):
        widths = as_ints(pair, "pad_width", least=0)
        if not any(widths):
            continue
        if mode != "constant" and not x.shape[axis]:
            raise UsageError(f"an empty axis cannot be padded in mode '{mode}'")
        if mode == "constant":
            fills = [index(values, (axis, end)) for end in (0, 1)]
        elif mode in _STATISTICS:
            statistic = _STATISTICS[mode](x, axis=axis, keepdims=True)
            fills = [statistic if x.is_inexact else round_(statistic)] * 2
        else:
            x = _picked(x, _source_positions(x.shape[axis], widths[0], widths[1], mode), axis)
            continue
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
        before, after = (broadcast(cast(fill, x.dtype), shape) for fill, shape in zip(fills, shapes))
        x = concatenate([part for part, wanted in ((before, widths[0]), (x, 1), (after, widths[1])) if wanted], axis)
    return x


@function("shape", "take(R, [[7, 0], [7, -1]])", "take(T, i + 2, axis=1, mode='wrap')", "take(x, 3*i, mode='clip')")
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Node:
    """The elements at positions along an axis, or in the flattened array. mode is 'raise', 'wrap' or 'clip'."""
    x, axis = along(as_array(a), axis)
    places, size = as_real(indices, "an index"), x.shape[axis]
    if not places.is_inexact:
        places = cast(places, INT)
    if as_choice(mode, "mode", ("raise", "wrap", "clip")) != "raise" and size:
        places = MOD(places, size) if mode == "wrap" else minimum(maximum(places, 0), size - 1)
    return index(x, (*[slice(None)] * axis, places))


@function("shape", "take_along_axis(R, i[:, None], 1)", "take_along_axis(T, argsort(T, axis=1), axis=1)")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Node:
    """For each line along an axis, the elements at that line's own positions."""
    x, axis = along(as_array(arr), axis)
    places = as_positions(indices, x.shape[axis])
    if places.ndim != x.ndim:
        raise UsageError(f"take_along_axis needs indices with {x.ndim} axes, not of shape {places.shape}")
    broadcast_shapes(*[part.shape[:axis] + part.shape[axis + 1 :] for part in (x, places)])
    return gather_along(x, places, axis)
