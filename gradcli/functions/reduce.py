"""Reductions."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from gradcli.dtypes import BOOL, INT, kind
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_axes, as_axis, as_flag, as_inexact, as_real, widened, with_dtype
from gradcli.functions.registry import function
from gradcli.graph.node import Node, Shape
from gradcli.ops import reductions
from gradcli.ops.arithmetic import isinf, isnan, where
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import AT_JUMP, AT_TIE, kink
from gradcli.ops.reductions import ALL, ANY, MAX, MIN, SUM, Extreme, Reduction
from gradcli.ops.shapes import reshape, transpose


def kept(result: Node, x: Node, axes: Shape, keepdims: Any) -> Node:
    """A reduction of `x`, shaped as `keepdims=` asks."""
    return reductions.keepdims(result, x, axes) if as_flag(keepdims, "keepdims") else result


def reduced(op: Reduction, x: Node, axis: Any, keepdims: Any) -> Node:
    axes = as_axes(axis, x.ndim)
    return kept(op(x, axes=axes), x, axes, keepdims)


def count_of(x: Node, axes: Shape) -> int:
    return prod(x.shape[axis] for axis in axes)


def along(x: Node, axis: Any) -> tuple[Node, int]:
    """An array and one of its axes. None flattens the array, and a scalar counts as a vector."""
    if axis is None or not x.ndim:
        x = reshape(x, (x.size,))
    return x, as_axis(0 if axis is None else axis, x.ndim)


def merged_last(x: Node, axes: Shape) -> Node:
    """An array with these axes moved to the end, and made one."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return reshape(transpose(x, [*others, *axes]), (*(x.shape[axis] for axis in others), count_of(x, axes)))


def at_ties_of(value: Node, extreme: Node) -> Node:
    """`value`, marked where a finite max or min is reached more than once."""
    assert isinstance(extreme.op, Extreme)
    winners = extreme.op.winners(extreme)
    return kink(value, (winners > 1) & ~(isinf(extreme) | isnan(extreme)), AT_TIE, winners)


def _truth(op: Reduction, a: Any, axis: Any, keepdims: Any) -> Node:
    """Of floats it is false only through exact zeros, which the least move makes true."""
    x = as_array(a)
    holds = reduced(op, cast(x, BOOL), axis, keepdims)
    return kink(holds, ~holds, AT_JUMP) if x.is_inexact else holds


def accumulated(a: Any, dtype: Any) -> Node:
    """An array in the dtype that NumPy adds or multiplies it up in."""
    x = with_dtype(as_array(a), dtype)
    if dtype is not None or x.is_inexact:
        return x
    return cast(x, np.dtype(np.uint64) if kind(x.dtype) == "u" else INT)


@function("reduce", "sum(x*x)", "sum(T*T, axis=(0, 2), keepdims=True)")
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Node:
    """The sum."""
    return reduced(SUM, accumulated(a, dtype), axis, keepdims)


@function("reduce", "nansum(log(x))", "nansum(sqrt(R), axis=0, keepdims=True)")
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Node:
    """The sum of the elements that are not NaN."""
    x = as_array(a)
    return sum_(where(isnan(x), 0, x) if x.is_inexact else x, axis, dtype, keepdims=keepdims)


@function("reduce", "mean(x*x)", "mean(T, axis=1)")
@widened
def mean(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: Any = False) -> Node:
    """The mean."""
    x = as_inexact(with_dtype(as_array(a), dtype))
    return with_dtype(reduced(SUM, x, axis, keepdims) / count_of(x, as_axes(axis, x.ndim)), dtype)


def _extreme(op: Extreme, a: Any, others: tuple[Any, ...], axis: Any, keepdims: Any) -> Node:
    if others:
        hint = f"for the {op.name}imum of two arrays write {op.name}imum(a, b); for an axis, {op.name}(a, axis=0)"
        raise UsageError(f"{op.name} reduces one array, and takes an axis only as axis=", hint=hint)
    x = as_real(a, op.name)
    axes = as_axes(axis, x.ndim)
    y = op(x, axes=axes)
    if axes and x.is_inexact:
        y = at_ties_of(y, y)
    return kept(y, x, axes, keepdims)


@function("reduce", "max(x*y)", "max(T, axis=(0, 1))", aliases=("amax",))
def max_(a: Any, *others: Any, axis: Any = None, keepdims: Any = False) -> Node:
    """The largest element. Ties share the derivative equally. The axis must be named."""
    return _extreme(MAX, a, others, axis, keepdims)


@function("reduce", "min(x*y)", "min(R, axis=-1, keepdims=True)", aliases=("amin",))
def min_(a: Any, *others: Any, axis: Any = None, keepdims: Any = False) -> Node:
    """The smallest element. Ties share the derivative equally. The axis must be named."""
    return _extreme(MIN, a, others, axis, keepdims)


@function("reduce", "any(R > 0.6, axis=0)*x")
def any_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Node:
    """Whether any element is true."""
    return _truth(ANY, a, axis, keepdims)


@function("reduce", "all(R > -0.5, axis=0)*x")
def all_(a: Any, axis: Any = None, *, keepdims: Any = False) -> Node:
    """Whether every element is true."""
    return _truth(ALL, a, axis, keepdims)
