"""Statistics of samples: means with gaps, covariances, quantiles and bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import FLOAT, INT, real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_axes,
    as_choice,
    as_flag,
    as_inexact,
    as_real,
    widened,
    with_dtype,
)
from gradcli.functions.elementwise import CEIL, FLOOR, RINT
from gradcli.functions.indexing import index
from gradcli.functions.moments import CENTRED
from gradcli.functions.ranking import SORT, beside, equal_pairs, run_lengths
from gradcli.functions.reduce import merged_last, nansum, sum_
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import absolute, conj, equal, isinf, isnan, maximum, minimum, where
from gradcli.ops.contraction import contract
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.indexing import GATHER
from gradcli.ops.markers import AT_JUMP, AT_KINK, AT_TIE, kink, require
from gradcli.ops.reductions import ALL, SUM, all_axes
from gradcli.ops.shapes import broadcast, concatenate, filled, move_axis, reshape, slice_axis, transpose

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


@function("reduce", "nanmean(log(x))", "nanmean(sqrt(R), axis=1, keepdims=True)")
@widened
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Node:
    """The mean of the elements that are not NaN."""
    x = as_inexact(with_dtype(as_array(a), dtype))
    count = cast(sum_(~isnan(x), axis, keepdims=keepdims), real_dtype(x.dtype))
    return with_dtype(nansum(x, axis, keepdims=keepdims) / count, dtype)


def _variables(value: Any, in_rows: bool) -> Node:
    """A matrix with a row for each variable."""
    x = as_inexact(value)
    if x.ndim > 2:
        raise UsageError(f"cov needs a vector or a matrix, not shape {x.shape}")
    return reshape(x, (1, x.size)) if x.ndim < 2 else x if in_rows else transpose(x, (1, 0))


def _weights(value: Any, name: str, x: Node) -> Node:
    weights = cast(as_real(value, name), real_dtype(x.dtype))
    if weights.shape != x.shape[1:]:
        raise UsageError(f"{name} needs a weight for each of the {x.shape[1]} observations, not shape {weights.shape}")
    return require(weights, ~(weights < 0), UsageError, f"{name} must not be negative")


@function("reduce", "cov(R)", "cov(x, y, bias=True)", "cov(R.T, rowvar=False, ddof=2, aweights=p)", "cov(x)")
@widened
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Node:
    """The covariance matrix. Each row is a variable, unless rowvar is False, and y holds more of them. It divides by
    the number of observations less 1, or less ddof."""
    parts = [_variables(part, as_flag(rowvar, "rowvar")) for part in ([m] if y is None else [m, y])]
    x = concatenate(promoted(*parts), 0)
    lost = cast(as_real(int(not as_flag(bias, "bias")) if ddof is None else ddof, "ddof"), real_dtype(x.dtype))
    if lost.shape:
        raise UsageError(f"ddof must be one number, not an array of shape {lost.shape}")
    if fweights is None and aweights is None:
        deviations = weighted = CENTRED(x, axes=(1,))
        freedom = x.shape[1] - lost
    else:
        ones = filled(1, x.shape[1:], real_dtype(x.dtype))
        reliability = ones if aweights is None else _weights(aweights, "aweights", x)
        weights = reliability * (ones if fweights is None else _weights(fweights, "fweights", x))
        total, deviations = SUM(weights, axes=(0,)), CENTRED(x, axes=(1,))
        deviations = deviations - reshape(SUM(deviations * weights, axes=(1,)), (x.shape[0], 1)) / total
        weighted, freedom = deviations * weights, total - lost * SUM(weights * reliability, axes=(0,)) / total
    result = contract(weighted, conj(deviations), "ik", "jk", "ij") / maximum(freedom, 0)
    return reshape(result, ()) if result.size == 1 else result


def _rank(q: Node, last: int, method: str) -> Node:
    """Where the quantiles lie among the sorted elements, from 0 to `last`."""
    rank = q * last
    if method == "nearest":
        return kink(RINT(rank), equal(absolute(rank - RINT(rank)), 0.5), AT_JUMP)
    whole = equal(rank, FLOOR(rank)) & (rank > 0) & (rank < last)
    if method == "linear":
        return kink(rank, whole, AT_KINK)
    steps = {"lower": FLOOR(rank), "higher": CEIL(rank), "midpoint": (FLOOR(rank) + CEIL(rank)) / 2}
    return kink(steps[method], whole, AT_JUMP)


@function(
    "reduce",
    "quantile(x*y, 0.4)",
    "quantile(R, p[:2], axis=(0, 1), keepdims=True)",
    *(f"quantile(R, 0.6, axis=1, method='{method}')" for method in ("lower", "midpoint")),
)
@widened
def quantile(a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False) -> Node:
    """The value below which the fraction q of the elements lie; q's axes come first. method is 'linear', 'lower',
    'higher', 'nearest' or 'midpoint'. Ties share the derivative equally."""
    x, q = as_real(as_inexact(a), "quantile"), as_real(as_inexact(q), "quantile")
    axes = as_axes(axis, x.ndim)
    rows = merged_last(x, axes)
    last = rows.shape[-1] - 1
    if last < 0:
        raise UsageError("a quantile of an empty array has no value")
    inside = ALL(~((q < 0) | (q > 1)), axes=all_axes(q))
    q = require(q, broadcast(inside, q.shape), UsageError, "q must be from 0 to 1", "for a percentile, divide by 100")
    rank = _rank(cast(q, FLOAT), last, as_choice(method, "method", _METHODS))
    below = cast(where(rank > 0, minimum(FLOOR(rank), max(last - 1, 0)), 0), INT)
    above = minimum(below + 1, last)
    share = reshape(cast(rank - below, x.dtype), q.shape + (1,) * (rows.ndim - 1))

    ordered = move_axis(SORT(rows, axis=rows.ndim - 1), -1, 0)
    low, high = GATHER(ordered, below), GATHER(ordered, above)
    if method in ("linear", "midpoint"):
        # Each end is exact. An infinite neighbour of weight 0 adds nothing.
        gap = where(equal(share, RINT(share)) & (isinf(low) | isinf(high)), 0, high - low)
        result = where(share < 0.5, low + share * gap, high - (1 - share) * gap)
    else:
        result = where(share < 0.5, low, high)
    result = result * where(isnan(index(ordered, last)) | isnan(share), cast(np.nan, x.dtype), 1)
    if last:
        before, after = beside(pairs := equal_pairs(ordered, 0), 0)
        ties = GATHER(run_lengths(pairs, 0), below) + GATHER(run_lengths(pairs, 0), above)
        outer = (GATHER(before, below) & (share < 1)) | (GATHER(after, above) & (share > 0))
        result = kink(result, (outer | (equal(low, high) & ~equal(share, 0.5))) & ~isinf(result), AT_TIE, ties)
    if as_flag(keepdims, "keepdims"):
        return reshape(result, (*q.shape, *(1 if place in axes else size for place, size in enumerate(x.shape))))
    return result


@function("reduce", "searchsorted(cumsum(p) - 1.03, x)*x", "searchsorted(x, y, 'right', argsort(x))*y")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Node:
    """How many elements of the ascending vector a are less than each v; with side='right', at most v."""
    edges, x = promoted(as_real(a, "searchsorted"), as_real(v, "searchsorted"))
    right = as_choice(side, "side", ("left", "right")) == "right"
    edges = edges if sorter is None else index(edges, sorter)
    if edges.ndim != 1:
        raise UsageError(f"searchsorted needs a vector to search, not shape {edges.shape}")
    count = filled(0, x.shape, INT)
    if not edges.size:
        return count
    later = slice_axis(edges, 0, 1, None)
    rising = (slice_axis(edges, 0, None, -1) <= later) | isnan(later)
    message, hint = "the vector that searchsorted searches must not decrease", "sort it, or give sorter=argsort(a)"
    edges = require(edges, broadcast(ALL(rising, axes=(0,)), edges.shape), UsageError, message, hint)
    for bit in reversed(range(edges.size.bit_length())):  # This is bisection. A NaN ends up last, as in `sort`.
        further = minimum(count + (1 << bit), edges.size)
        edge = GATHER(edges, further - 1)
        count = where((x < edge if right else x <= edge) | (isnan(edge) & ~isnan(x)), count, further)
    nearest = GATHER(edges, maximum(count - 1, 0) if right else minimum(count, edges.size - 1))
    return kink(count, equal(nearest, x), AT_JUMP) if x.is_inexact else count
