"""NumPy's shorthands for joining arrays, and grids."""

from __future__ import annotations

from typing import Any

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_arrays, as_choice, as_flag
from gradcli.functions.registry import function
from gradcli.functions.shape import concatenate
from gradcli.graph.node import Node
from gradcli.ops.elementwise import strong
from gradcli.ops.shapes import broadcast, reshape


def _with_axes(x: Node, ndim: int) -> Node:
    """An array with axes of size 1 put in front, until it has at least `ndim`."""
    return reshape(x, (1,) * (ndim - x.ndim) + x.shape)


@function("shape", "hstack([x, a, v*v])", "hstack((A, R*R))")
def hstack(tup: Any) -> Node:
    """Join vectors end to end, or matrices side by side."""
    parts = [_with_axes(part, 1) for part in as_arrays(tup)]
    return concatenate(parts, int(parts[0].ndim > 1))


@function("shape", "vstack([x*y, R])")
def vstack(tup: Any) -> Node:
    """Join matrices one under another. A vector is a row."""
    return concatenate([_with_axes(part, 2) for part in as_arrays(tup)], 0)


@function("shape", "column_stack([v*v, R])")
def column_stack(tup: Any) -> Node:
    """Join matrices side by side. A vector is a column."""
    return concatenate([part if part.ndim > 1 else reshape(part, (part.size, 1)) for part in as_arrays(tup)], 1)


def _assembled(blocks: Any) -> tuple[Node, int]:
    """The array, and how deeply its lists nest."""
    if isinstance(blocks, tuple):
        raise UsageError("block arranges lists, not tuples", hint="write block([[A, B], [C, D]])")
    if not isinstance(blocks, list):
        return as_array(blocks), 0
    found = list(map(_assembled, blocks))
    if len({depth for _, depth in found}) != 1:
        raise UsageError("the lists of block must nest equally deep, and none may be empty")
    depth = found[0][1] + 1
    ndim = max(depth, *(part.ndim for part, _ in found))
    return concatenate([_with_axes(part, ndim) for part, _ in found], -depth), depth


@function("shape", "block([[A*S, v[:, None]], [v, a]])")
def block(arrays: Any) -> Node:
    """An array from nested lists of blocks. The innermost lists are joined along the last axis."""
    return _assembled(arrays)[0]


@function("shape", "append(R*R, a)", "append(R, [x*y], axis=0)")
def append(arr: Any, values: Any, axis: Any = None) -> Node:
    """An array with values added at its end. Without an axis, both are flattened."""
    return concatenate([arr, values], axis)


@function("shape", "X, Y = meshgrid(x, v); X*Y", "meshgrid(x*x, v, y, indexing='ij', sparse=True)")
def meshgrid(*xi: Any, indexing: Any = "xy", sparse: Any = False) -> tuple[Node, ...]:
    """A tuple of the coordinates on a grid. With indexing='xy' the first runs along rows, and with 'ij' down them."""
    lines, axes = [strong(as_array(x)) for x in xi], list(range(len(xi)))
    if as_choice(indexing, "indexing", ("xy", "ij")) == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [lines[axis].size for axis in axes]
    spread = [reshape(x, [x.size if k == axis else 1 for k in range(len(xi))]) for x, axis in zip(lines, axes)]
    return tuple(spread if as_flag(sparse, "sparse") else (broadcast(x, shape) for x in spread))
