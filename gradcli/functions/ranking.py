"""Functions of the order of elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.dtypes import FLOAT, INT, SINGLE
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_axes, as_choice, as_flag, as_inexact, as_int, as_real, widened
from gradcli.functions.reduce import along, at_ties_of, kept, mean, merged_last
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Type
from gradcli.ops.arithmetic import equal, isinf, isnan, where
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import gather_along, scatter_along
from gradcli.ops.markers import AT_TIE, kink
from gradcli.ops.reductions import ANY, CUMSUM, MAX, MIN, AlongAxis, Extreme, Ranking, all_axes, flip
from gradcli.ops.shapes import concatenate, filled, reshape, slice_axis

_LONG_SORT = 1000


class Winner(Ranking):
    """The first position of the largest or smallest element."""

    def infer(self, x: Node, *others: Node, **params: Any) -> Type:
        axis = params["axis"]
        if not x.shape[axis]:
            raise UsageError(f"{self.name} of an empty array has no value")
        return x.shape[:axis] + x.shape[axis + 1 :], INT

    def kernel(self, node: Node) -> Kernel:
        name, axis = self.name, node.params["axis"]
        return lambda x: getattr(x, name)(axis).astype(INT, copy=False)


def _stable_order(x: Any) -> Any:
    """Along the last axis. NumPy's unstable sort has vector code, so that is used, and then ties are put in order."""
    order = np.argsort(x).astype(INT, copy=False)
    ranked = np.take_along_axis(x, order, -1)
    differ = (ranked[..., 1:] != ranked[..., :-1]) & ~np.isnan(ranked[..., :-1])
    if differ.all():
        return order
    order[..., 1:] += differ.cumsum(-1, INT) << 32
    return np.sort(order) & (1 << 32) - 1


class Argsort(Ranking):
    """Stable, with NaN last."""

    def infer(self, x: Node, *others: Node, **params: Any) -> Type:
        return x.shape, INT

    def kernel(self, node: Node) -> Kernel:
        axis = node.params["axis"]
        if _LONG_SORT <= node.shape[axis] < 1 << 31 and node.args[0].dtype in (SINGLE, FLOAT):
            return lambda x: _stable_order(np.ascontiguousarray(x.swapaxes(axis, -1))).swapaxes(axis, -1)
        return lambda x: np.argsort(x, axis, kind="stable").astype(INT, copy=False)


def beside(pairs: Node, axis: int) -> tuple[Node, Node]:
    """From a boolean for each pair of neighbours: whether it holds with the element before, and with the one after."""
    never = filled(False, (*pairs.shape[:axis], 1, *pairs.shape[axis + 1 :]), pairs.dtype)
    return concatenate([never, pairs], axis), concatenate([pairs, never], axis)


def shared_among_ties(tangent: Node, tied_pairs: Node, axis: int) -> Node:
    """The tangent of sorted values, averaged over each run of ties."""
    return _run_totals(tangent, tied_pairs, axis) / cast(run_lengths(tied_pairs, axis), tangent.dtype)


def _run_totals(x: Node, tied_pairs: Node, axis: int) -> Node:
    run = CUMSUM(cast(~beside(tied_pairs, axis)[0], INT), axis=axis) - 1
    return gather_along(scatter_along(x, run, axis), run, axis)


def run_lengths(tied_pairs: Node, axis: int) -> Node:
    """How many sorted values each one ties with, itself included."""
    return _run_totals(filled(1, beside(tied_pairs, axis)[0].shape, INT), tied_pairs, axis)


def equal_pairs(ordered: Node, axis: int) -> Node:
    return equal(slice_axis(ordered, axis, 1, None), slice_axis(ordered, axis, None, -1))


class Sort(AlongAxis):
    composite = True

    def expand(self, node: Node) -> Node:
        return gather_along(node.args[0], ARGSORT(*node.args, **node.params), **node.params)

    def jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        return shared_among_ties(self.textbook_jvp(node, tangents), equal_pairs(node, **node.params), **node.params)

    def textbook_jvp(self, node: Node, tangents: Sequence[Any]) -> Node:
        return gather_along(tangents[0], ARGSORT(*node.args, **node.params), **node.params)


ARGMAX, ARGMIN, ARGSORT, SORT = Winner("argmax"), Winner("argmin", -np.inf), Argsort("argsort"), Sort("sort")


def _winner(op: Winner, extreme: Extreme, a: Any, axis: Any, keepdims: Any) -> Node:
    whole = as_real(a, op.name)
    x, place = along(whole, axis)
    position = op(x, axis=place)
    if x.is_inexact:
        position = at_ties_of(position, extreme(x, axes=(place,)))
    return kept(position, whole, all_axes(whole) if axis is None else (place,), keepdims)


@function("reduce", "x[argmax(x)]*y", "argmax(T, axis=1, keepdims=True)*T")
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Node:
    """The first position of the largest element."""
    return _winner(ARGMAX, MAX, a, axis, keepdims)


@function("reduce", "x[argmin(x)]*y", "argmin(R, axis=0)*x")
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Node:
    """The first position of the smallest element."""
    return _winner(ARGMIN, MIN, a, axis, keepdims)


def _ranked(op: AlongAxis, a: Any, axis: Any, kind: Any = None, stable: Any = None) -> Node:
    as_choice(kind, "kind", (None, "stable", "quicksort", "mergesort", "heapsort"))  # a stable sort serves for each
    if stable is not None:
        as_flag(stable, "stable")
    whole = as_real(a, op.name)
    x, place = along(whole, axis)
    if x.shape[place] < 2:
        return op(x, axis=place) if op is ARGSORT else x if axis is None else whole
    result = op(x, axis=place)
    if not x.is_inexact:
        return result
    ordered = SORT(x, axis=place)
    before, after = beside(pairs := equal_pairs(ordered, place), place)
    return kink(result, (before | after) & ~isinf(ordered), AT_TIE, run_lengths(pairs, place))


@function("reduce", "sort(x)*y", "sort(T, axis=1)**2", "sort(R, axis=None)")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    """Ascending order, NaN last. Ties share the derivative equally."""
    return _ranked(SORT, a, axis, kind, stable)


@function("reduce", "x[argsort(y)]*y", "argsort(T, axis=1)*T")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    """The positions that sort an array. It is always stable."""
    return _ranked(ARGSORT, a, axis, kind, stable)


class TopK(NamedTuple):
    values: Any
    indices: Any


@function("layers", "topk(x*y, 2).values", "topk(T, 2, dim=1, largest=False)[0]**2", "y[topk(x, 3).indices]")
def topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> TopK:
    """(values, indices) of the k largest elements along an axis, always sorted. NaN counts as the largest, and at a tie
    the first comes first."""
    whole = as_real(input, "topk")
    x, axis = along(whole, as_int(dim, "dim"))
    k, length = as_int(k, "k", least=0), x.shape[axis]
    as_flag(sorted, "sorted")
    if k > length:
        raise UsageError(f"topk cannot take {k} of {length} elements")
    if not whole.ndim:
        return TopK(whole, filled(0, (), INT))
    if as_flag(largest, "largest"):  # Sorting it reversed keeps ties in their order.
        order = length - 1 - flip(ARGSORT(flip(x, axis), axis=axis), axis)
    else:
        order = ARGSORT(x, axis=axis)
    indices = slice_axis(order, axis, 0, k)
    values = gather_along(x, indices, axis)
    if not x.is_inexact or not k:
        return TopK(values, indices)
    before, after = beside(equal_pairs(gather_along(x, slice_axis(order, axis, 0, k + 1), axis), axis), axis)
    at_tie = slice_axis(before | after, axis, 0, k) & ~isinf(values)
    return TopK(kink(values, at_tie, AT_TIE), kink(indices, at_tie, AT_TIE))


@function("reduce", "median(x*y)", "median(T, axis=1)", "median(T, axis=(0, 2), keepdims=True)")
@widened
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Node:
    """The middle element, or the mean of the middle two. Ties share the derivative equally."""
    x = as_real(as_inexact(a), "median")
    axes = as_axes(axis, x.ndim)
    rows = merged_last(x, axes)
    last, n = rows.ndim - 1, rows.shape[-1]
    if n <= 2:
        return kept(mean(rows, last), x, axes, keepdims)
    ordered = SORT(rows, axis=last)
    low, high = (n - 1) // 2, n // 2

    def ranked(position: int, of: Node = ordered) -> Node:
        return reshape(slice_axis(of, last, position, position + 1), rows.shape[:-1])

    middle = ranked(low) if low == high else 0.5 * ranked(low) + 0.5 * ranked(high)
    middle = middle * where(ANY(isnan(rows), axes=(last,)), cast(np.nan, x.dtype), 1)
    # A tie between the middle two alone is no kink: they have equal weights.
    at_tie = equal(ranked(low - 1), ranked(low)) | equal(ranked(high), ranked(high + 1))
    lengths = run_lengths(equal_pairs(ordered, last), last)
    ties = ranked(low, lengths) + ranked(high, lengths)
    return kept(kink(middle, at_tie & ~isinf(middle), AT_TIE, ties), x, axes, keepdims)
