"""Tracing a library function once for each signature: its arguments' types, and the values of the plain ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.api.caches import remember
from gradcli.api.operation import Kind, Operation, kind_of
from gradcli.api.tape import refuse_in_trace
from gradcli.api.trees import flatten, unflatten
from gradcli.errors import Error, Span, UsageError
from gradcli.graph.node import Node, Workspace

KEPT_CALLS = 4096
_cache: dict[Any, list[Traced]] = {}
_generator: Any = 0  # a seed, until the first draw


def seed(value: int) -> None:
    """Restart the generator that `rand` and `randn` draw from. It starts from 0."""
    global _generator
    if not isinstance(value, int | np.integer) or value < 0:
        raise UsageError(f"a seed must be a whole number, 0 or more, not {value!r}")
    _generator = value


class _Space(Workspace):
    def random(self) -> np.random.Generator:
        global _generator
        refuse_in_trace("rand and randn", "draw the numbers outside, and pass them in")
        self.has_drawn, _generator = True, np.random.default_rng(_generator)
        return _generator


class Plain(NamedTuple):
    """An argument that is not an array, as a key that tells 1 from 1.0 and True, and 0.0 from -0.0."""

    value: Any
    spelling: Any


def plain(value: Any) -> Plain:
    return Plain(value, repr(value) if isinstance(value, float | complex) else type(value))


def spelling(values: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A quick key for the commonest plain arguments, such as axes and slices. None if there is any other."""
    parts: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is int or kind is str or value is None or value is ...:
            parts.append(value)
        elif kind is float or kind is bool:
            parts.append((kind, repr(value)))
        elif kind is tuple or kind is slice:
            inner = spelling(value if kind is tuple else (value.start, value.stop, value.step))
            if inner is None:
                return None
            parts.append((kind, inner))
        else:
            return None
    return tuple(parts)


class Traced(NamedTuple):
    """An operation, and how its outputs are arranged: `leaves` has a Kind for each, among any plain results."""

    op: Operation
    outline: Any
    leaves: tuple[Kind | Plain, ...]

    def arranged(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self.outline is None and outputs else rebuilt(self.outline, self.leaves, outputs)


def rebuilt(outline: Any, leaves: Sequence[Kind | Plain], arrays: Sequence[Any]) -> Any:
    """A tree with these arrays where its leaves are kinds."""
    remaining = iter(arrays)
    return unflatten(outline, [leaf.value if isinstance(leaf, Plain) else next(remaining) for leaf in leaves])


def traced(
    name: str, build: Callable[..., Any], outline: Any, leaves: tuple[Kind | Plain, ...], arrays: Sequence[Any]
) -> tuple[Traced, bool]:
    """`build` on the (arguments, keywords) that are outlined, and whether that holds for any arrays of these kinds."""
    key = (build, outline, leaves)
    for variant in _cache.get(key, ()):
        if variant.op.fits(arrays):
            return variant, not variant.op.guards
    space = _Space()
    with space:
        space.span = Span(name, 0, len(name))
        params = [leaf.placeholder() for leaf in leaves if isinstance(leaf, Kind)]
        space.values = {param: array for param, array in zip(params, arrays) if array is not None}
        args, keywords = rebuilt(outline, leaves, params)
        try:
            form, results = flatten(build(*args, **keywords))
        except Error as error:
            error.span = None
            raise
        space.values = {}
        kinds = tuple(kind_of(y, y.weak) if isinstance(y, Node) else plain(y) for y in results)
        variant = Traced(Operation(params, [y for y in results if isinstance(y, Node)]), form, kinds)
    if not space.has_drawn:
        remember(_cache, key, variant, KEPT_CALLS)
    return variant, not space.has_drawn and not space.guards
