"""Functions that rearrange an array. NumPy rearranges the positions of its elements, and they are gathered."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradcli.check.basics import array_of, broadcast_to, integers, joined, plain_key, rearranged, static
from gradcli.check.lazy import Array, Gather, Identity, Joined, Scatter, positions, reshaped
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import converted, round_
from gradcli.check.library.reduce import largest, mean, median, smallest

_ARRAY_KEYWORDS = ("a", "m", "x", "A", "array", "ary")  # NumPy's names for the array that is rearranged
_STATISTICS = {"maximum": largest, "minimum": smallest, "mean": mean, "median": median}


def _on_positions(arrange: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **keywords: Any) -> Any:
        first, *rest = args or [keywords.pop(next(name for name in _ARRAY_KEYWORDS if name in keywords))]
        x = array_of(first)
        places = arrange(positions(x.shape), *static(rest), **{name: static(value) for name, value in keywords.items()})
        return tuple(Gather(x, part) for part in places) if isinstance(places, list) else Gather(x, places)

    return function


_REARRANGING = """reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to split tile
    repeat flip roll diagonal"""
for _name in _REARRANGING.split():
    define(_name, _on_positions(getattr(np, _name)))
define("astype", lambda x, dtype: converted(x, dtype))
define("len", lambda a: len(a) if isinstance(a, tuple | list) else array_of(a).shape[0])


def rows_of(value: Any) -> Any:
    return [value[row] for row in range(value.shape[0])] if isinstance(value, Array) else value


define("concatenate concat cat", lambda arrays, axis=0: joined(np.concatenate, rows_of(arrays), axis=static(axis)))
define("stack", lambda arrays, axis=0: joined(np.stack, rows_of(arrays), axis=static(axis)))
for _join in (np.hstack, np.vstack, np.column_stack):
    define(_join.__name__, lambda tup, join=_join: joined(join, rows_of(tup)))
define("append", lambda arr, values, axis=None: joined(np.concatenate, [arr, values], axis=static(axis)))
define(
    "take",
    lambda a, indices, axis=None, mode="raise": rearranged(a, np.take, integers(indices), static(axis), mode=mode),
)
define(
    "take_along_axis",
    lambda arr, indices, axis=-1: rearranged(arr, np.take_along_axis, integers(indices), static(axis)),
)


@defines()
def block(arrays: Any) -> Array:
    def mapped(nest: Any, convert: Callable[[Any], Any]) -> Any:
        return [mapped(item, convert) for item in nest] if isinstance(nest, list) else convert(nest)

    parts: list[Any] = []
    numbered = mapped(arrays, lambda part: parts.append(part) or len(parts) - 1)  # type: ignore[func-returns-value]
    return joined(lambda places: np.block(mapped(numbered, places.__getitem__)), parts)


@defines()
def meshgrid(*xi: Any, indexing: Any = "xy", sparse: Any = False) -> tuple[Array, ...]:
    lines = list(map(array_of, xi))
    grids = np.meshgrid(*[positions(x.shape) for x in lines], indexing=indexing, sparse=static(sparse))
    return tuple(map(Gather, lines, grids))


def _among_zeros(arrange: Callable[..., Any], m: Any, k: Any = 0) -> Array:
    x = array_of(m)
    return Gather(Joined([array_of(False), x]), arrange(positions(x.shape) + 1, static(k)))


define("diag", lambda v, k=0: _among_zeros(np.diag, v, k))
define("tril", partial(_among_zeros, np.tril))
define("triu", partial(_among_zeros, np.triu))


@defines()
def pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = None) -> Array:
    x, fill = array_of(array), array_of(False if constant_values is None else constant_values)
    if mode in _STATISTICS:
        for axis, (before, after) in enumerate(np.broadcast_to(integers(pad_width), (x.ndim, 2))):
            edge = _STATISTICS[mode](x, axis, keepdims=True)
            edge = edge if x.kind in "fc" else Identity(round_(edge), kind=x.kind)
            x = joined(np.concatenate, [edge] * before + [x] + [edge] * after, axis=axis)
        return x
    fills: dict[str, Any] = {"constant_values": positions(fill.shape) + x.size} if mode == "constant" else {}
    return Gather(Joined([x, fill]), np.pad(positions(x.shape), static(pad_width), mode, **fills))


def _update(x: Array, key: Any, values: Any) -> tuple[np.ndarray, Array]:
    places, new = np.asarray(positions(x.shape)[plain_key(key)]), array_of(values)
    return places, broadcast_to(reshaped(new, new.shape[max(0, new.ndim - places.ndim) :]), places.shape)


def add_at(x: Array, key: Any, values: Any) -> Array:
    places, new = _update(x, key, values)
    return x + Scatter(new, places, x.shape)


def set_at(x: Array, key: Any, values: Any) -> Array:
    """At a repeated place the last value stays."""
    places, new = _update(x, key, values)
    sources = np.arange(x.size)
    np.maximum.at(sources, places.reshape(-1), np.arange(places.size) + x.size)
    return Gather(Joined([x, new]), sources.reshape(x.shape))
