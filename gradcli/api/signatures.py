"""Tracing a library function once for each signature: its arguments' types, and the values of the static ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.api.operation import Operation, Spec, remember, spec_of
from gradcli.api.tape import refuse_in_trace
from gradcli.api.trees import flatten, unflatten
from gradcli.errors import Error, Span, UsageError
from gradcli.graph.node import Node, Workspace

KEPT_CALLS = 4096
_cache: dict[Any, list[Traced]] = {}
_generator: Any = 0  # It is a seed until the first draw.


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


class Static(NamedTuple):
    """An argument that is not an array, as a key that tells 1 from 1.0 and True, and 0.0 from -0.0."""

    value: Any
    key: Any


def static(value: Any) -> Static:
    return Static(value, repr(value) if isinstance(value, float | complex) else type(value))


def static_key(values: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """A quick key for the commonest static arguments, such as axes and slices. None if there is any other."""
    parts: list[Any] = []
    for value in values:
        cls = type(value)
        if cls is int or cls is str or value is None or value is ...:
            parts.append(value)
        elif cls is float or cls is bool:
            parts.append((cls, repr(value)))
        elif cls is tuple or cls is slice:
            inner = static_key(value if cls is tuple else (value.start, value.stop, value.step))
            if inner is None:
                return None
            parts.append((cls, inner))
        else:
            return None
    return tuple(parts)


class Traced(NamedTuple):
    """An operation, and how its outputs are arranged: `leaves` has a spec for each, among any static results."""

    op: Operation
    treedef: Any
    leaves: tuple[Spec | Static, ...]

    def arranged(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if self.treedef is None and outputs else rebuilt(self.treedef, self.leaves, outputs)


def describe_leaves(leaves: Sequence[Any]) -> tuple[Spec | Static, ...]:
    """A spec for each node, and anything else as static."""
    return tuple(spec_of(x, x.weak) if isinstance(x, Node) else static(x) for x in leaves)


def rebuilt(treedef: Any, leaves: Sequence[Any], arrays: Sequence[Any]) -> Any:
    """A tree with these arrays in place of its leaves, except those that are static or None."""
    rest = iter(arrays)
    return unflatten(treedef, [x.value if isinstance(x, Static) else None if x is None else next(rest) for x in leaves])


def traced(
    name: str, build: Callable[..., Any], treedef: Any, leaves: tuple[Spec | Static, ...], arrays: Sequence[Any]
) -> tuple[Traced, bool]:
    """`build` on the (arguments, keywords) of this tree, and whether the result holds for any arrays of these specs."""
    key = (build, treedef, leaves)
    for variant in _cache.get(key, ()):
        if variant.op.fits(arrays):
            return variant, not variant.op.guards
    space = _Space()
    with space:
        space.span = Span(name, 0, len(name))
        params = [leaf.placeholder() for leaf in leaves if isinstance(leaf, Spec)]
        space.values = {param: array for param, array in zip(params, arrays) if array is not None}
        args, keywords = rebuilt(treedef, leaves, params)
        try:
            form, results = flatten(build(*args, **keywords))
        except Error as error:
            error.span = None
            raise
        space.values = {}
        variant = Traced(Operation(params, [y for y in results if isinstance(y, Node)]), form, describe_leaves(results))
    if not space.has_drawn:
        remember(_cache, key, variant, KEPT_CALLS)
    return variant, not space.has_drawn and not space.guards
