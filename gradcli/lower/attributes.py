"""An array's attributes and methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gradcli.errors import UsageError, did_you_mean
from gradcli.functions.arguments import as_array, describe_value, known_value
from gradcli.functions.indexing import add_at, index, set_at
from gradcli.functions.registry import FUNCTIONS, Function
from gradcli.graph.node import Node
from gradcli.lower import operators
from gradcli.pasted.host import Host
from gradcli.pasted.reader import Module, Reader


class At(NamedTuple):
    """`x.at`, which waits for an index."""

    array: Node


class Update(NamedTuple):
    """`x.at[key]`, which waits for `.set` or `.add`."""

    array: Node
    key: Any


def _gathering(name: str) -> Callable[..., Any]:
    """A method that takes its tuple spread out, as in `x.reshape(2, 3)`."""
    return lambda x, /, *parts, **keywords: FUNCTIONS[name](x, *([parts] if len(parts) > 1 else parts), **keywords)


def _positional_axis(name: str) -> Callable[..., Any]:
    def method(x: Any, /, *rest: Any, **keywords: Any) -> Any:
        if rest and "axis" not in keywords:
            keywords["axis"], rest = rest[0], rest[1:]
        return FUNCTIONS[name](x, *rest, **keywords)

    return method


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda *args, **keywords: FUNCTIONS[name](*args, **keywords)


PROPERTIES: dict[str, Callable[[Node], Any]] = {
    "T": _forwarding("transpose"),
    "mT": lambda x: FUNCTIONS["swapaxes"](x, -1, -2),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.size,
    "dtype": lambda x: x.dtype.name,
    "real": _forwarding("real"),
    "imag": _forwarding("imag"),
    "at": At,
}
_PLAIN_METHODS = """sum mean prod var std any all argmax argmin argsort cumsum cumprod ravel swapaxes squeeze repeat
    take diagonal trace dot clip round conj conjugate astype"""
METHODS: dict[str, Callable[..., Any]] = {
    **{name: _forwarding(name) for name in _PLAIN_METHODS.split()},
    **{name: _gathering(name) for name in ("reshape", "transpose")},
    **{name: _positional_axis(name) for name in ("max", "min")},
    "flatten": _forwarding("ravel"),
    "copy": _forwarding("array"),
}


HOST = Host(
    FUNCTIONS,
    operand=as_array,
    known=lambda value: known_value(value, "an axis, a size or a flag"),
    binary=operators.binary,
    index=lambda x, key: index(as_array(x), key),
    dtype=lambda x: as_array(x).dtype.name,
)
# A function is a method too, unless its first parameter has one of these names, which are not those of arrays.
_NO_ARRAY = ("f", "cond", "shape", "subscripts", "n", "N")


def _own_method(x: Node, name: str) -> Callable[..., Any] | None:
    if name in METHODS:
        return partial(METHODS[name], x)
    is_method = name in FUNCTIONS and FUNCTIONS[name].first_parameter not in _NO_ARRAY
    return partial(FUNCTIONS[name], x) if is_method else None


def attribute(value: Any, name: str, pasted: Reader, called: bool = False) -> Any:
    if isinstance(value, Module):
        return pasted.member(value, name)
    if isinstance(value, Update):
        if name not in ("set", "add"):
            raise UsageError(f"x.at[...] has no method {name}", hint="use .set(v) or .add(v)")
        return Function(name, "", partial(set_at if name == "set" else add_at, *value), "", ())
    if isinstance(value, tuple):
        if name in getattr(value, "_fields", ()) and not isinstance(value, At):
            return getattr(value, name)
        raise UsageError(f"{describe_value(value)} has no attribute {name}", hint="pick an item first, as in t[0]")
    x = as_array(value)
    if name in PROPERTIES and not called:
        return PROPERTIES[name](x)
    if name == "device":
        return "cpu"
    if method := pasted.method(x, name, _own_method(x, name)):
        return method
    if name in PROPERTIES:
        return PROPERTIES[name](x)
    hint = did_you_mean(name, [*PROPERTIES, *METHODS, *FUNCTIONS])
    if name in ("values", "indices"):
        hint = "x.max(dim=...), x.min(dim=...) and x.sort(dim=...) give values and indices"
    raise UsageError(f"an array has no attribute {name}", hint=f"write {name}(...)" if name in FUNCTIONS else hint)
