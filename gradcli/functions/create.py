"""Functions that make arrays."""

from __future__ import annotations

from math import ceil, isfinite, prod
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import INT, is_integer
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_axis,
    as_dtype,
    as_flag,
    as_inexact,
    as_int,
    as_operand,
    as_real,
    as_shape,
    evaluate_now,
    with_dtype,
)
from gradcli.functions.elementwise import floor
from gradcli.functions.powers import power
from gradcli.functions.registry import function
from gradcli.graph.node import Node, workspace
from gradcli.ops.arithmetic import equal, where
from gradcli.ops.constants import constant, iota
from gradcli.ops.elementwise import cast, promoted, strong
from gradcli.ops.shapes import broadcast, filled, move_axis, reshape, slice_axis


@function("create", "array([[a, 1], [0, a*a]])", aliases=("asarray",))
def array(object: Any, dtype: Any = None) -> Node:
    """An array from nested lists."""
    return with_dtype(strong(as_array(object)), dtype)


@function("create", "zeros((2, 4)) + x")
def zeros(shape: Any, dtype: Any = "float64") -> Node:
    """An array of zeros."""
    return filled(0, as_shape(shape), as_dtype(dtype))


@function("create", "ones(4)@x")
def ones(shape: Any, dtype: Any = "float64") -> Node:
    """An array of ones."""
    return filled(1, as_shape(shape), as_dtype(dtype))


@function("create", "full((2, 3), a)")
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Node:
    """An array filled with one value."""
    return broadcast(array(fill_value, dtype), as_shape(shape))


def _like(value: int, a: Any, dtype: Any) -> Node:
    x = as_array(a)
    return filled(value, x.shape, x.dtype if dtype is None else as_dtype(dtype))


@function("create", "zeros_like(R) + x")
def zeros_like(a: Any, dtype: Any = None) -> Node:
    """Zeros with an array's shape and dtype."""
    return _like(0, a, dtype)


@function("create", "ones_like(R)*x")
def ones_like(a: Any, dtype: Any = None) -> Node:
    """Ones with an array's shape and dtype."""
    return _like(1, a, dtype)


def row_and_column(rows: int, columns: int, k: int = 0) -> tuple[Node, Node]:
    """Each element's row number plus `k`, and its column number, shaped to broadcast."""
    k = max(-rows, min(k, columns))
    down = slice_axis(iota(rows + max(k, 0)), 0, max(k, 0), None)
    across = slice_axis(iota(columns + max(-k, 0)), 0, max(-k, 0), None)
    return reshape(down, (rows, 1)), across


@function("create", "eye(3)*A", "eye(3, 4, k=1)*R", aliases=("identity",))
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = "float64") -> Node:
    """Ones on the k-th diagonal, zeros elsewhere."""
    rows = as_int(N, "a size", least=0)
    columns = rows if M is None else as_int(M, "a size", least=0)
    return cast(equal(*row_and_column(rows, columns, as_int(k, "k"))), as_dtype(dtype))


@function("create", "arange(4)*x", "arange(1, 2, 0.25)*x")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Node:
    """Evenly spaced values from start, short of stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = promoted(*[as_real(bound, "arange") for bound in (start, stop, step)])
    if any(bound.shape for bound in bounds):
        raise UsageError("the bounds and step of arange must be single numbers")
    workspace().index_uses.append(bounds[1])
    first, last, spacing = (evaluate_now(bound, "a bound of arange").item() for bound in bounds)
    if spacing == 0 or not isfinite((last - first) / spacing):
        raise UsageError("arange needs finite bounds and a step that is not 0")
    values = cast(iota(max(0, ceil((last - first) / spacing))), bounds[0].dtype if bounds[0].is_inexact else INT)
    values = values * as_operand(step)
    return with_dtype(values if isinstance(start, int) and start == 0 else values + as_operand(start), dtype)


@function("create", "linspace(0, a, 4)*x", "linspace(x, y, 3, endpoint=False)")
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None, axis: Any = 0) -> Node:
    """num evenly spaced values from start to stop."""
    first, last = promoted(as_inexact(start), as_inexact(stop))
    count, closed = as_int(num, "num", least=0), as_flag(endpoint, "endpoint")
    steps = reshape(iota(count), (count, *(1,) * max(first.ndim, last.ndim)))
    values = cast(steps, first.dtype) * ((last - first) / max(count - closed, 1)) + first
    if closed and count > 1:
        values = where(equal(steps, count - 1), last, values)
    values = move_axis(values, 0, as_axis(axis, values.ndim))
    return with_dtype(floor(values) if dtype is not None and is_integer(as_dtype(dtype)) else values, dtype)


@function("create", "logspace(0, a, 4)*x")
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Node:
    """base to the powers linspace(start, stop, num)."""
    if as_array(base).shape:
        raise UsageError("the base of logspace must be one number")
    return with_dtype(power(base, linspace(start, stop, num, endpoint)), dtype)


def _triangle(indices: Any, n: Any, k: Any, m: Any) -> tuple[Node, ...]:
    rows = as_int(n, "a size", least=0)
    columns = rows if m is None else as_int(m, "a size", least=0)
    limits.require_memory(17 * rows * columns, "a triangle's indices")
    return tuple(constant(along.astype(INT)) for along in indices(rows, as_int(k, "k"), columns))


@function("create", "A[triu_indices(3, 1)]")
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Node, ...]:
    """The rows and columns of an upper triangle."""
    return _triangle(np.triu_indices, n, k, m)


@function("create", "R[tril_indices(3, m=4)]")
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Node, ...]:
    """The rows and columns of a lower triangle."""
    return _triangle(np.tril_indices, n, k, m)


def _draw(name: str, distribution: str, sizes: tuple[Any, ...]) -> Node:
    space = workspace()
    if space.open_bodies:
        hint = f"draw all the numbers outside, and pass them in: noise = {name}(steps, n)"
        raise UsageError(f"{name} cannot be used inside a loop, a solver or vmap", hint=hint)
    shape = as_shape(sizes[0] if len(sizes) == 1 else sizes)
    limits.require_memory(8 * prod(shape), f"an array of shape {shape}")
    return constant(getattr(space.random(), distribution)(shape))


@function("create", "rand(4)*x")
def rand(*shape: Any) -> Node:
    """Uniform numbers in [0, 1), drawn from the generator that --seed starts."""
    return _draw("rand", "random", shape)


@function("create", "randn(2, 4)@x")
def randn(*shape: Any) -> Node:
    """Standard normal numbers, drawn from the generator that --seed starts."""
    return _draw("randn", "standard_normal", shape)
