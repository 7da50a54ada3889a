"""NumPy's indexing, and the updates `x.at[key].set(v)` and `.add(v)`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradcli.derive.reverse import transpose_linear
from gradcli.dtypes import BOOL, INT, kind
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_int, as_operand, as_positions, evaluate_now
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel, Primitive, Type, placeholder
from gradcli.ops.arithmetic import where
from gradcli.ops.constants import iota
from gradcli.ops.elementwise import cast, common_dtype, promoted, strong
from gradcli.ops.indexing import GATHER
from gradcli.ops.overwriting import PUT
from gradcli.ops.reductions import SUM, all_axes
from gradcli.ops.shapes import (
    broadcast,
    broadcast_shapes,
    filled,
    reshape,
    slice_axis,
    sliced,
    transpose,
)


class Nonzero(Primitive):
    """The coordinates of a mask's `count` true elements, one row for each axis."""

    def infer(self, mask: Node, count: int) -> Type:
        return (mask.ndim, count), INT

    def kernel(self, node: Node) -> Kernel:
        count = node.params["count"]
        # The count is guarded. Only a probe beside the point can meet another, and any positions serve it.
        return lambda mask: np.array([np.resize(along, count) for along in np.nonzero(mask)], INT)


NONZERO = Nonzero("nonzero")


class Key(NamedTuple):
    """An index taken apart: slice by `ranges`, reshape to `shape`, then gather along the axes in `arrays`."""

    ranges: list[range]
    shape: list[int]
    arrays: dict[int, Node]
    gathered_at: int  # where the gathered axes go in the result


def _true_positions(mask: Node) -> list[Node]:
    count = int(evaluate_now(SUM(cast(mask, INT), axes=all_axes(mask)), "a mask"))
    found = NONZERO(mask, count=count)
    return [reshape(slice_axis(found, 0, axis, axis + 1), (count,)) for axis in range(mask.ndim)]


def _normalised(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, int | float) and not isinstance(item, bool):
        return as_int(item, "an index")
    return as_array(item)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Node) and item.dtype == BOOL


def slice_range(item: slice, size: int) -> range:
    parts = (item.start, item.stop, item.step)
    start, stop, step = (None if part is None else as_int(part, "a slice bound") for part in parts)
    if step == 0:
        raise UsageError("a slice's step cannot be 0")
    return range(size)[start:stop:step]


def _analyse(shape: Shape, key: Any) -> Key:
    parts: list[Any] = [_normalised(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in parts)
    dots = sum(item is Ellipsis for item in parts)
    if used > len(shape) or dots > 1:
        raise UsageError("only one ... is allowed" if dots > 1 else f"too many indices for an array of shape {shape}")
    ranges: list[range] = []
    kept: list[int] = []
    arrays: dict[int, Node] = {}
    advanced: list[tuple[int, int]] = []  # (position in the key, axes kept before it)
    for position, item in enumerate(parts if dots else [*parts, Ellipsis]):
        rest = shape[len(ranges) :]
        if isinstance(item, int | Node):
            advanced.append((position, len(kept)))
        if item is None:
            kept.append(1)
        elif isinstance(item, slice):
            ranges.append(slice_range(item, rest[0]))
            kept.append(len(ranges[-1]))
        elif isinstance(item, int):
            if not -rest[0] <= item < rest[0]:
                raise UsageError(f"index {item} is out of range for an axis of size {rest[0]}")
            ranges.append(range(item % rest[0], item % rest[0] + 1))
        else:
            sizes = rest[: len(shape) - used if item is Ellipsis else item.ndim if _is_mask(item) else 1]
            ranges += map(range, sizes)
            if isinstance(item, Node) and _is_mask(item):
                if item.shape != sizes:
                    raise UsageError(f"a mask of shape {item.shape} does not fit axes of shape {sizes}")
                sizes = sizes or (1,)
                arrays.update(enumerate(_true_positions(reshape(item, sizes)), len(kept)))
            elif item is not Ellipsis:
                arrays[len(kept)] = as_positions(item, sizes[0])
            kept += sizes
    adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Key(ranges, kept, arrays, advanced[0][1] if adjacent else 0)


def _read(x: Node, key: Key) -> Node:
    x = reshape(sliced(x, key.ranges), key.shape)
    if not key.arrays:
        return x
    others = [axis for axis in range(x.ndim) if axis not in key.arrays]
    picked = GATHER(transpose(x, [*key.arrays, *others]), *key.arrays.values())
    order = list(range(picked.ndim))
    count = picked.ndim - len(others)
    rest = order[count:]
    return transpose(picked, rest[: key.gathered_at] + order[:count] + rest[key.gathered_at :])


def index(x: Any, key: Any) -> Node:
    x = as_array(x)
    return _read(x, _analyse(x.shape, key))


def _spread(values: Node, shape: Shape, key: Key) -> Node:
    """The transpose of reading: `values` added up at the key's places, among void zeros."""
    source = placeholder(shape, values.dtype)
    spread = transpose_linear([_read(source, key)], [source], [values])[0]
    assert spread is not None
    return spread


def _update_operands(x: Node, key: Key, values: Any) -> tuple[Node, Node]:
    values = as_operand(values)
    # As in NumPy the array keeps its dtype, but not at the price of a fraction or an imaginary part.
    if kind(common_dtype([x, values])) != kind(x.dtype):
        x, values = promoted(x, values)
    values, target = cast(values, x.dtype), _read(x, key).shape
    while values.ndim > len(target) and values.shape[0] == 1:
        values = reshape(values, values.shape[1:])
    if broadcast_shapes(target, values.shape) != target:
        raise UsageError(f"values of shape {values.shape} do not fit the {target} elements indexed")
    return strong(x), broadcast(values, target)


def add_at(x: Any, key: Any, values: Any) -> Node:
    """`x` with the values added at the key; repeated places add up."""
    x = as_array(x)
    places = _analyse(x.shape, key)
    x, values = _update_operands(x, places, values)
    return x + _spread(values, x.shape, places)


def set_at(x: Any, key: Any, values: Any) -> Node:
    """`x` with the values written at the key; at a repeated place the last one stays."""
    x = as_array(x)
    places = _analyse(x.shape, key)
    x, values = _update_operands(x, places, values)
    if not places.arrays or not values.size:
        return where(_spread(filled(True, values.shape, BOOL), x.shape, places), _spread(values, x.shape, places), x)
    distinct = all(index.size == 1 for index in places.arrays.values())
    is_whole = places.ranges == list(map(range, x.shape)) and tuple(places.shape) == x.shape
    if is_whole and list(places.arrays) == list(range(len(places.arrays))) and not places.gathered_at:
        return PUT(x, values, *places.arrays.values(), distinct=distinct)
    flat = _read(reshape(iota(x.size), x.shape), places)
    return reshape(PUT(reshape(x, (x.size,)), values, flat, distinct=distinct), x.shape)
