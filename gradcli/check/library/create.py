"""Functions that make arrays. `rand` and `randn` belong to the interpreter, which holds the generator."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.check.basics import array_of, broadcast, broadcast_to, charge, integers, rearranged, static
from gradcli.check.lazy import Array, Leaf
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import converted, dtype_of, floor, power

define("array asarray", lambda object, dtype=None: converted(object, dtype))
define("zeros", lambda shape, dtype="float64": full(shape, 0, dtype))
define("ones", lambda shape, dtype="float64": full(shape, 1, dtype))
define("zeros_like", lambda a, dtype=None: _like(a, 0, dtype))
define("ones_like", lambda a, dtype=None: _like(a, 1, dtype))


@defines()
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return broadcast_to(converted(fill_value, dtype), tuple(integers(shape).reshape(-1).tolist()))


def _like(a: Any, number: int, dtype: Any) -> Array:
    x = array_of(a)
    return broadcast_to(Leaf(number, x.kind) if dtype is None else converted(number, dtype), x.shape)


@defines("identity")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = "float64") -> Array:
    charge(static(N) * static(N if M is None else M))
    return converted(Leaf(np.eye(static(N), static(M), static(k), bool)), dtype)


@defines()
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    # The count is NumPy's, from the floats that were typed.
    first, last, spacing = (_as_typed(bound) for bound in (start, stop, step))
    charge(count := max(0, ceil((last - first) / spacing)))
    steps = Leaf(np.arange(count), "f" if array_of(stop).kind == "f" else "i")
    return converted(steps * step + start, dtype)


def _as_typed(bound: Any) -> Any:
    return float(bound.source) if isinstance(bound, Leaf) and bound.source.dtype != object else static(bound)


@defines()
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0) -> Array:
    first, last = broadcast(start, stop)
    charge(count := static(num))
    steps = Leaf(np.arange(count).reshape(count, *[1] * first.ndim))
    values = first + (last - first) * steps / max(count - static(endpoint), 1)
    values = floor(values) if dtype is not None and dtypes.is_integer(dtype_of(dtype)) else values
    return converted(rearranged(values, np.moveaxis, 0, static(axis)), dtype)


@defines()
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Array:
    return converted(power(base, linspace(start, stop, num, endpoint)), dtype)


for _indices in (np.triu_indices, np.tril_indices):
    define(_indices.__name__, lambda n, k=0, m=None, find=_indices: tuple(map(Leaf, find(*static((n, k, m))))))
