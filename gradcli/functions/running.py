"""Products, and functions that run along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.dtypes import BOOL, accumulator
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_axes, as_axis, as_inexact, as_int, as_operand, widened
from gradcli.functions.reduce import accumulated, along, kept, merged_last, sum_
from gradcli.functions.registry import function
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Workspace
from gradcli.graph.primitive import Kernel, Maybe, placeholder, total
from gradcli.ops.arithmetic import conj, equal
from gradcli.ops.elementwise import promoted
from gradcli.ops.integers import watching_overflow
from gradcli.ops.reductions import CUMSUM, SUM, AlongAxis, Reduction, Running, flip
from gradcli.ops.shapes import broadcast, concatenate, embed_axis, filled, move_axis, reshape, slice_axis


def _recurrence(factors: Node, terms: Node, axis: int) -> Node:
    """y[i] = factors[i]*y[i - 1] + terms[i]. Steps are merged in pairs, so the graph's depth is logarithmic."""
    n = terms.shape[axis]
    if n < 2:
        return terms

    def alternate(x: Node, start: int, stop: int | None = None) -> Node:
        return slice_axis(x, axis, start, stop, 2)

    second = alternate(factors, 1)
    merged = second * alternate(terms, 0, n - 1) + alternate(terms, 1)
    odd = _recurrence(second * alternate(factors, 0, n - 1), merged, axis)
    carried = alternate(factors, 2) * slice_axis(odd, axis, 0, (n - 1) // 2)
    even = alternate(terms, 0) + embed_axis(carried, axis, range(1, (n + 1) // 2), (n + 1) // 2)
    return embed_axis(even, axis, range(0, n, 2), n) + embed_axis(odd, axis, range(1, n, 2), n)


def _shifted(x: Node, axis: int, first: int) -> Node:
    """Each element moved one place on, after a new first one."""
    start = filled(first, slice_axis(x, axis, 0, 1).shape, x.dtype)
    return concatenate([start, slice_axis(x, axis, 0, -1)], axis) if x.shape[axis] > 1 else start


def _products_before(x: Node, axis: int) -> Node:
    ones = filled(1, slice_axis(x, axis, 0, 1).shape, x.dtype)
    return concatenate([ones, CUMPROD(slice_axis(x, axis, 0, -1), axis=axis)], axis) if x.shape[axis] > 1 else ones


class Cumprod(Running):
    textbook_caveat = "a product's derivative is written with a division, so no factor may be 0"

    def textbook_jvp(self, node: Node, tangents: Any) -> Node:
        return node * CUMSUM(tangents[0] / node.args[0], **node.params)

    def jvp(self, node: Node, tangents: Any) -> Node:
        x, axis = node.args[0], node.params["axis"]
        return RECURRENCE(x, broadcast(tangents[0], x.shape) * _shifted(node, axis, 1), axis=axis)


class Recurrence(AlongAxis):
    """`recurrence(factors, terms)`: y[i] = factors[i]*y[i - 1] + terms[i], from y[0] = terms[0]."""

    composite = has_kernel = True

    def expand(self, node: Node) -> Node:
        return _recurrence(node.args[0], node.args[1], node.params["axis"])

    def kernel(self, node: Node, run_tasks: Any = None) -> Kernel:
        with Workspace():  # An eager operation asks for its kernels outside any.
            params = [placeholder(arg.shape, arg.dtype) for arg in node.args]
            plan = Plan(params, [self.expand(node.with_args(params))])
        return lambda *arrays: plan(arrays)[0]

    def jvp(self, node: Node, tangents: Maybe) -> Node:
        (d_factors, change), axis, n = tangents, node.params["axis"], node.shape[node.params["axis"]]
        if d_factors:
            moved = slice_axis(broadcast(d_factors, node.shape), axis, 1, None) * slice_axis(node, axis, None, -1)
            change = total([change, embed_axis(moved, axis, range(1, n), n)])
        return node.with_args([node.args[0], change])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        axis = node.params["axis"]
        factors = _shifted(flip(conj(node.args[0]), axis), axis, 0)
        return [None, flip(node.with_args([factors, flip(cotangent, axis)]), axis)]


class Product(Reduction):
    textbook_caveat = Cumprod.textbook_caveat

    def textbook_jvp(self, node: Node, tangents: Any) -> Node:
        return node * SUM(tangents[0] / node.args[0], **node.params)

    wraps = True

    def kernel(self, node: Node) -> Kernel:
        axes = node.params["axes"]
        return watching_overflow(node, lambda x: np.prod(x, axes, accumulator(x.dtype)).astype(x.dtype, copy=False))

    def jvp(self, node: Node, tangents: Any) -> Node:
        x, last = merged_last(node.args[0], **node.params), node.ndim
        others = _products_before(x, last) * flip(_products_before(flip(x, last), last), last)
        return SUM(merged_last(tangents[0], **node.params) * others, axes=(last,))


CUMPROD, PROD, RECURRENCE = Cumprod("cumprod", np.multiply), Product("prod"), Recurrence("recurrence")


@function("reduce", "prod(x)", "prod(T, axis=(0, 2), keepdims=True)", "prod(x - 0.3)")
@widened
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Node:
    """The product. Its derivatives do not divide, so they hold at zeros."""
    x = accumulated(a, dtype)
    axes = as_axes(axis, x.ndim)
    return kept(PROD(x, axes=axes), x, axes, keepdims)


@function("reduce", "cumsum(R)**2", "cumsum(T, axis=1)")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Node:
    """The running sum; of all the elements in order, if no axis is given."""
    x, axis = along(accumulated(a, dtype), axis)
    return CUMSUM(x, axis=axis)


@function("reduce", "cumprod(R)", "cumprod(T, axis=1)", "cumprod(x - 0.55)")
@widened
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Node:
    """The running product; of all the elements in order, if no axis is given."""
    x, axis = along(accumulated(a, dtype), axis)
    return CUMPROD(x, axis=axis)


def _neighbours(x: Node, axis: int) -> tuple[Node, Node]:
    return slice_axis(x, axis, 1, None), slice_axis(x, axis, None, -1)


def _with_axis(a: Any, name: str) -> Node:
    x = as_array(a)
    if not x.ndim:
        raise UsageError(f"{name} needs an array with an axis, not a scalar")
    return x


@function("reduce", "diff(x*x)", "diff(T, 2, axis=1, prepend=a)", "diff(R, append=A)")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Node:
    """The differences of neighbours, taken n times."""
    count = as_int(n, "n", least=0)
    if not count:
        return as_array(a)
    x = _with_axis(a, "diff")
    axis = as_axis(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    parts = promoted(*[as_operand(part) for part in (prepend, x, append) if part is not None])
    x = concatenate([part if part.ndim else broadcast(part, edge) for part in parts], axis)
    for _ in range(min(count, x.shape[axis])):
        after, before = _neighbours(x, axis)
        x = ~equal(after, before) if x.dtype == BOOL else after - before
    return x


@function("reduce", "trapezoid(x*x, dx=a)", "trapezoid(R, y)", "trapezoid(R, R*R, axis=0)", aliases=("trapz",))
@widened
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Node:
    """The integral by the trapezoid rule, over the points x or at the spacing dx."""
    heights = as_inexact(_with_axis(y, "trapezoid"))
    axis = as_axis(axis, heights.ndim) - heights.ndim
    widths = as_operand(dx)
    if x is not None:
        if dx != 1:
            raise UsageError("trapezoid takes the points x or the spacing dx, not both")
        points = _with_axis(x, "trapezoid")
        if points.ndim == 1:
            points = move_axis(reshape(points, (*(1,) * (heights.ndim - 1), points.size)), -1, axis)
        if points.shape[as_axis(axis, points.ndim)] != heights.shape[axis]:
            raise UsageError(f"trapezoid: x has {points.shape[axis]} points, but y has {heights.shape[axis]}")
        widths = diff(points, axis=axis)
    after, before = _neighbours(heights, axis)
    return sum_(widths * (after + before) / 2, axis)
