"""Functions that rearrange an array."""

from __future__ import annotations

from math import prod
from typing import Any

from gradcli.dtypes import is_bool, is_float, is_integer
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_arrays,
    as_axes,
    as_axis,
    as_axis_list,
    as_choice,
    as_dtype,
    as_int,
    as_ints,
    as_shape,
)
from gradcli.functions.create import row_and_column
from gradcli.functions.elementwise import trunc, truth
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.ops import shapes
from gradcli.ops.arithmetic import equal, where
from gradcli.ops.constants import iota
from gradcli.ops.elementwise import strong
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import filled


@function("shape", "reshape(T, (4, -1))", "reshape(R, (2, 6), order='F')")
def reshape(a: Any, shape: Any, order: Any = "C") -> Node:
    """The same elements in another shape; one size may be -1."""
    x, sizes = as_array(a), as_ints(shape, "a size", least=-1)
    if -1 in sizes:
        known = prod(size for size in sizes if size != -1)
        if sizes.count(-1) > 1 or not known or x.size % known:
            raise UsageError(f"cannot reshape {x.shape}, which has {x.size} elements, to {sizes}")
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if as_choice(order, "order", ("C", "F")) == "F":
        return transpose(shapes.reshape(transpose(x), sizes[::-1]))
    return shapes.reshape(x, sizes)


@function("shape", "ravel(R)")
def ravel(a: Any, order: Any = "C") -> Node:
    """The elements as a vector."""
    x = as_array(a)
    return reshape(x, x.size, order)


@function("shape", "transpose(R)", "transpose(T, (1, 2, 0))")
def transpose(a: Any, axes: Any = None) -> Node:
    """Reverse the axes, or put them in the order given."""
    x = as_array(a)
    order = range(x.ndim)[::-1] if axes is None else as_axis_list(axes, x.ndim)
    if len(order) != x.ndim:
        raise UsageError(f"an array of shape {x.shape} needs {x.ndim} axes here, not {len(order)}")
    return shapes.transpose(x, order)


@function("shape", "swapaxes(T, 0, -1)")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Node:
    """Exchange two axes."""
    x = as_array(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return shapes.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@function("shape", "moveaxis(T, 0, -1)", "moveaxis(T, (0, 1), (2, 0))")
def moveaxis(a: Any, source: Any, destination: Any) -> Node:
    """Move axes to new places; the others keep their order."""
    x = as_array(a)
    sources, places = as_axis_list(source, x.ndim), as_axis_list(destination, x.ndim)
    if len(sources) != len(places):
        raise UsageError(f"moveaxis was given {len(sources)} axes and {len(places)} destinations")
    moved, staying = dict(zip(places, sources)), (axis for axis in range(x.ndim) if axis not in sources)
    return shapes.transpose(x, [moved[place] if place in moved else next(staying) for place in range(x.ndim)])


@function("shape", "squeeze(T[:1, :, :1])", "squeeze(T[:1, :, :1], axis=-1)")
def squeeze(a: Any, axis: Any = None) -> Node:
    """Remove axes of size 1; by default, all."""
    x = as_array(a)
    axes = [place for place, size in enumerate(x.shape) if size == 1] if axis is None else as_axes(axis, x.ndim)
    if any(x.shape[place] != 1 for place in axes):
        raise UsageError(f"only an axis of size 1 can be squeezed, but the shape is {x.shape}")
    return shapes.reshape(x, [size for place, size in enumerate(x.shape) if place not in axes])


@function("shape", "expand_dims(x, 1)*v", "expand_dims(R, (0, -1))")
def expand_dims(a: Any, axis: Any) -> Node:
    """Insert axes of size 1, at these places in the result."""
    x = as_array(a)
    ndim = x.ndim + len(as_ints(axis, "an axis"))
    new, sizes = as_axis_list(axis, ndim), iter(x.shape)
    return shapes.reshape(x, [1 if place in new else next(sizes) for place in range(ndim)])


@function("shape", "broadcast_to(x, (2, 3, 4))")
def broadcast_to(array: Any, shape: Any) -> Node:
    """An array, repeated to fill a shape."""
    return shapes.broadcast(strong(as_array(array)), as_shape(shape))


@function("shape", "concatenate([x, v, x*y])", "concatenate((A, R), axis=1)", aliases=("concat", "cat"))
def concatenate(arrays: Any, axis: Any = 0) -> Node:
    """Join arrays along an axis that they have."""
    parts = as_arrays(arrays)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if any(not part.ndim for part in parts):
        raise UsageError("scalars cannot be concatenated", hint="put each in a list, as [a], or use stack")
    return shapes.concatenate(parts, as_axis(axis, parts[0].ndim))


@function("shape", "stack([x, x*y], axis=-1)")
def stack(arrays: Any, axis: Any = 0) -> Node:
    """Join arrays of one shape along a new axis."""
    x = as_array(as_arrays(arrays))
    return shapes.move_axis(x, 0, as_axis(axis, x.ndim))


@function("shape", "diagonal(R, 1)", "diagonal(T, -1, 2, 0)")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Node:
    """The diagonal over two axes, as the last axis."""
    x, offset = as_array(a), as_int(offset, "offset")
    if x.ndim < 2:
        raise UsageError(f"a diagonal needs at least two axes, but the array has shape {x.shape}")
    pair = as_axis_list([axis1, axis2], x.ndim)
    x = shapes.transpose(x, [*pair, *(axis for axis in range(x.ndim) if axis not in pair)])
    x = shapes.slice_axis(x, 1 if offset > 0 else 0, abs(offset), None)
    along = iota(min(x.shape[:2]))
    return shapes.move_axis(GATHER(x, along, along), 0, -1)


@function("shape", "diag(x)", "diag(v, -1)", "diag(R, k=1)")
def diag(v: Any, k: Any = 0) -> Node:
    """The matrix with a vector on its k-th diagonal, or that diagonal of a matrix."""
    x, offset = as_array(v), as_int(k, "k")
    if x.ndim == 2:
        return diagonal(x, offset)
    if x.ndim != 1:
        raise UsageError(f"diag needs a vector or a matrix, not shape {x.shape}", hint="for a stack use diagonal")
    size = x.size + abs(offset)
    square = where(equal(*row_and_column(x.size, x.size)), x, filled(0, (), x.dtype))
    if not offset:
        return square
    margins = ((0, offset), (offset, 0)) if offset > 0 else ((-offset, 0), (0, -offset))
    return shapes.embed(square, [range(before, size - after) for before, after in margins], (size, size))


def _triangle(m: Any, k: Any, lower: bool) -> Node:
    x = as_array(m)
    if not x.ndim:
        raise UsageError("a triangle needs a matrix, not a scalar")
    row, column = row_and_column(x.shape[-2:][0], x.shape[-1], as_int(k, "k"))
    return where(column <= row if lower else row <= column, x, filled(0, (), x.dtype))


@function("shape", "tril(R)", "tril(T, -1)")
def tril(m: Any, k: Any = 0) -> Node:
    """A matrix with zeros above its k-th diagonal."""
    return _triangle(m, k, lower=True)


@function("shape", "triu(R)", "triu(T, k=2)")
def triu(m: Any, k: Any = 0) -> Node:
    """A matrix with zeros below its k-th diagonal."""
    return _triangle(m, k, lower=False)


@function("shape", "astype(x, 'complex128')*z", "astype(5*x, 'int32')*x")
def astype(x: Any, dtype: Any) -> Node:
    """Convert to another dtype."""
    x, dtype = as_array(x), as_dtype(dtype)
    x = truth(x) if is_bool(dtype) else x
    return strong(trunc(x) if is_float(x.dtype) and is_integer(dtype) else x, dtype)


@function("shape", "sum(x)/len(x)")
def len_(a: Any) -> int:
    """The size of the first axis, or the length of a tuple."""
    shape = (len(a),) if isinstance(a, tuple | list) else as_array(a).shape
    if not shape:
        raise UsageError("a scalar has no length")
    return shape[0]
