"""Every norm of vectors and matrices."""

from __future__ import annotations

from math import inf
from typing import Any

from gradcli.dtypes import real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_axes, as_axis_list, as_choice, as_inexact, as_number, widened
from gradcli.functions.elementwise import abs_, unsmooth
from gradcli.functions.lengths import euclidean, p_norm
from gradcli.functions.reduce import count_of, kept, max_, min_
from gradcli.functions.registry import FUNCTIONS, function
from gradcli.graph.node import Node, Shape
from gradcli.ops.arithmetic import absolute, equal
from gradcli.ops.constants import uniform_value
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import AT_JUMP
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import reshape, slice_axis, transpose


def _extreme(sizes: Node, axes: Shape, largest: bool) -> Node:
    if largest and not count_of(sizes, axes):
        return SUM(sizes, axes=axes)
    return (max_ if largest else min_)(sizes, axis=axes)


def _vector_norm(x: Node, order: Any, axes: Shape) -> Node:
    if isinstance(order, str):
        raise UsageError(f"ord='{order}' is a norm of matrices, which needs two axes")
    p = as_number(order, "ord")
    if p != p:
        raise UsageError("ord must be a number, not nan")
    if p == 0:
        return SUM(unsmooth(cast(~equal(x, 0), real_dtype(x.dtype)), equal(x, 0), AT_JUMP), axes=axes)
    if abs(p) == inf:
        return _extreme(abs_(x), axes, p > 0)
    if not x.size:
        return SUM(absolute(x), axes=axes) + (0 if p > 0 else inf)
    if isinstance(order, Node) and uniform_value(order) is None:  # an order that may itself be differentiated
        return p_norm(x, cast(reshape(order, ()), real_dtype(x.dtype)), axes, p > 0)
    return euclidean(x, axes) if p == 2 else SUM(abs_(x), axes=axes) if p == 1 else p_norm(x, p, axes, p > 0)


def _matrix_norm(x: Node, order: Any, rows: int, columns: int) -> Node:
    order = order if isinstance(order, str) else as_number(order, "ord")
    as_choice(order, "the ord of a matrix norm", ("fro", "nuc", 1, -1, 2, -2, inf, -inf))
    x = transpose(x, [*(axis for axis in range(x.ndim) if axis not in (rows, columns)), rows, columns])
    first, last = x.ndim - 2, x.ndim - 1
    if order == "fro":
        return euclidean(x, (first, last))
    if order in (1, -1, inf, -inf):
        return _extreme(SUM(abs_(x), axes=(first if abs(order) == 1 else last,)), (first,), order > 0)
    values = FUNCTIONS["svdvals"](x)  # imported only now
    if order == -2 and not values.shape[-1]:
        raise UsageError("an empty matrix has no smallest singular value")
    ends = {"nuc": (None, None), 2: (0, 1), -2: (-1, None)}[order]
    return SUM(slice_axis(values, first, *ends), axes=(first,))


@function(
    "linear algebra",
    "norm(x)",
    "norm(T, axis=1)",
    *(f"norm(x, {order})" for order in ("1", "3", "0.5", "-2", "inf", "-inf")),
    "norm(x, 1 + a)",
    *(f"norm(T[0], {order})" for order in ("'fro'", "'nuc'", "1", "-1", "2", "-2", "-inf")),
    "norm(T, inf, axis=(2, 0), keepdims=True)",
)
@widened
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Node:
    """The Euclidean norm, or that of order ord: any number for a vector; 'fro', 'nuc', ±1, ±2 or ±inf for a matrix."""
    x = as_inexact(x)
    axes = as_axes(axis, x.ndim)
    if ord is None:
        result = euclidean(x, axes)
    elif len(axes) == 2:
        result = _matrix_norm(x, ord, *(axes if axis is None else as_axis_list(axis, x.ndim)))
    elif len(axes) > 2 and axis is None:
        raise UsageError(f"a norm with ord needs a vector or a matrix, not shape {x.shape}", hint="give axis=")
    else:
        result = _vector_norm(x, ord, axes)
    return kept(result, x, axes, keepdims)
