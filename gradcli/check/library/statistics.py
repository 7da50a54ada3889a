"""Statistics of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.check.basics import array_of, at_least, equal, flat, integers, joined, static, where
from gradcli.check.lazy import Array, conj, reshaped
from gradcli.check.library.definitions import LIBRARY, defines
from gradcli.check.library.elementwise import ceil, floor, isnan, round_
from gradcli.check.library.reduce import as_rows, axes_of, reduced_shape, sort, total
from gradcli.check.matrix_steps import transposed
from gradcli.check.scalar import constant

_RANKS = {
    "linear": lambda rank: rank,
    "lower": floor,
    "higher": ceil,
    "nearest": round_,
    "midpoint": lambda rank: (floor(rank) + ceil(rank)) / 2,
}


@defines()
def nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Array:
    return LIBRARY["nansum"](a, axis, dtype, keepdims) / total(equal(isnan(a), 0), axis, keepdims)


@defines()
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Array:
    parts = [at_least("f", part) for part in (m, y) if part is not None]
    x = joined(np.vstack, [part if static(rowvar) or part.ndim < 2 else transposed(part) for part in parts])
    counts, trust = (constant(1, x.shape[1:]) if given is None else array_of(given) for given in (fweights, aweights))
    weights = counts * trust / total(counts * trust)
    x = x - x[:, :1]  # This keeps the spread of equal elements at exactly 0.
    x = x - (x @ weights)[:, None]
    left = 1 - total(weights * trust) / total(counts * trust) * (1 - bool(static(bias)) if ddof is None else ddof)
    result = (x * weights) @ transposed(conj(x)) / where(left > 0, left, 0)
    return result[0, 0] if result.size == 1 else result


@defines()
def quantile(a: Any, q: Any, axis: Any = None, method: Any = "linear", keepdims: Any = False) -> Array:
    x, q = at_least("f", a), array_of(q)
    axes = axes_of(x, axis)
    ordered = transposed(sort(as_rows(x, axes)))
    last = ordered.shape[0] - 1
    rank = _RANKS[method](flat(q) * last)
    below = np.clip(integers(floor(rank)), 0, max(last - 1, 0))
    low, high, share = ordered[below], ordered[np.minimum(below + 1, last)], (rank - below)[:, None]
    unbounded = LIBRARY["isinf"](low) + LIBRARY["isinf"](high)
    result = where(unbounded * equal(share, floor(share)), where(share > 0, high, low), low + share * (high - low))
    return reshaped(where(isnan(ordered[-1]), ordered[-1], result), q.shape + reduced_shape(x, axes, keepdims))


@defines()
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    edges, x = array_of(a), array_of(v)[..., None]
    beyond = edges > x if side == "right" else (edges > x) + equal(edges, x)
    return edges.size - total(beyond + isnan(edges) * equal(isnan(x), 0), -1)
