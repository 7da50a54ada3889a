"""`vmap`, `scan` and `iterate` for Python functions, which run once, on tensors that stand for every case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from gradcli.api.capture import Captured, capture, require_function
from gradcli.api.operation import ONCE, Operation, kind_of
from gradcli.api.signatures import Plain, rebuilt
from gradcli.api.tensor import Tensor, apply, as_tensor
from gradcli.api.trees import flatten, spread, unflatten
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Node, Workspace


class _Body:
    """A Python function of tensors, for the engine to call on nodes. Use it inside one workspace."""

    def __init__(self, name: str, f: Callable[[list[Tensor]], Any], args: Sequence[Tensor]) -> None:
        self.name, self.f, self.args = name, f, list(args)
        self.params = [x._kind.placeholder() for x in args]
        self.closure: dict[int, tuple[Tensor, Node]] = {}
        self.captured: Captured

    def __call__(self, *nodes: Node) -> tuple[Node, ...]:
        self.captured = capture(self.name, self.f, [(None, kind_of(x, x.weak)) for x in nodes])
        self.captured.require_local_derivatives(self.args, self.name)
        outer = [self.closure.setdefault(x._serial, (x, x._kind.placeholder()))[1] for x in self.captured.closure]
        return tuple(self.captured.traced.op.inline([*nodes, *outer]))

    def applied(self, outputs: Sequence[Node]) -> list[Tensor]:
        """The value of nodes that were built on `params` by calling this body."""
        op = Operation(self.params + [node for _, node in self.closure.values()], outputs, ONCE)
        return apply(op, self.args + [x for x, _ in self.closure.values()])


def _whole(value: Any) -> Any:
    """A count or an axis as a Python number."""
    return value.item() if isinstance(value, Tensor | np.generic) else value


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f`, mapped over an axis of its positional arguments. None in `in_axes` leaves an argument whole."""
    require_function(f, "vmap")
    for axis in flatten((in_axes, out_axes))[1]:
        if axis is not None and (isinstance(axis, bool) or not isinstance(axis, int | np.integer)):
            raise UsageError(f"an axis of vmap must be a whole number or None, not {axis!r}")

    @wraps(f)
    def mapped(*args: Any, **keywords: Any) -> Any:
        outline, leaves = flatten(args, whole_arrays=True)
        axes = spread(in_axes, outline, "in_axes")
        places = [place for place, axis in enumerate(axes) if axis is not None]
        whole = [as_tensor(leaf, "an argument") if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]

        def run(cases: list[Tensor]) -> Any:
            case = dict(zip(places, cases))
            return f(*unflatten(outline, [case.get(place, leaf) for place, leaf in enumerate(whole)]), **keywords)

        def traced(*cases: Node) -> tuple[Node, ...]:
            outputs, found = body(*cases), body.captured.traced
            wanted = zip(spread(out_axes, found.outline, "out_axes"), found.leaves)
            result_axes.extend(_whole(axis) for axis, leaf in wanted if not isinstance(leaf, Plain))
            return outputs

        result_axes: list[Any] = []  # filled while tracing, which is before the engine reads it
        inputs = [as_tensor(whole[place], "a mapped argument") for place in places]
        with Workspace():
            body = _Body("vmap", run, inputs)
            outputs = FUNCTIONS["vmap"](traced, [_whole(axes[place]) for place in places], result_axes)(*body.params)
            results = body.applied(outputs)
        return body.captured.traced.arranged(results)

    return mapped


def _loop(name: str, step: Callable[[Any, Any], Any], init: Any, xs: Any, length: Any, reverse: Any) -> tuple[Any, Any]:
    carry_outline, carry = flatten(init, whole_arrays=True)
    rows_outline, rows = flatten(xs, whole_arrays=True)
    carry, rows = ([x if x is None else as_tensor(x, f"an argument of {name}") for x in part] for part in (carry, rows))
    carried, read = ([x for x in part if x is not None] for part in (carry, rows))
    count = len(carried)

    def arranged(outline: Any, like: list[Any], tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        return unflatten(outline, [None if x is None else next(remaining) for x in like])

    def run(params: list[Tensor]) -> Any:
        result = step(arranged(carry_outline, carry, params[:count]), arranged(rows_outline, rows, params[count:]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UsageError("the step of a scan must give (carry, y)")
        outline, after = flatten(result[0], whole_arrays=True)
        if outline != carry_outline or [x is None for x in after] != [x is None for x in carry]:
            raise UsageError(f"the step of {name} must return a carry that is arranged like the first one")
        return [as_tensor(x, "the carry") for x in after if x is not None], result[1]

    def traced(before: tuple[Node, ...], row: tuple[Node, ...]) -> Any:
        outputs = body(*before, *row)
        return outputs[:count], outputs[count:]

    with Workspace():
        body = _Body(name, run, carried + read)
        start, scanned = tuple(body.params[:count]), tuple(body.params[count:])
        final, stacks = FUNCTIONS["scan"](traced, start, scanned, _whole(length), _whole(reverse))
        results = body.applied([*final, *stacks])
    last, ys = rebuilt(body.captured.traced.outline, body.captured.traced.leaves, results)
    return arranged(carry_outline, carry, last), ys


def scan(f: Callable[..., Any], init: Any, xs: Any, length: Any = None, reverse: bool = False) -> tuple[Any, Any]:
    """Run `f(carry, x)`, which gives `(carry, y)`, over the rows of `xs`. Gives the last carry and the stacked ys."""
    require_function(f, "scan")
    return _loop("scan", f, init, xs, length, reverse)


def iterate(f: Callable[..., Any], init: Any, n: Any) -> Any:
    """`f` applied `n` times, starting from `init`."""
    require_function(f, "iterate")
    return _loop("iterate", lambda carry, _: (f(carry), None), init, None, n, False)[0]
