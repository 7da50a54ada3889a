"""Library functions that take Python functions, which run once, on abstract tensors that stand for every case.

`call_with_functions` serves any of them. `vmap` and the loops add only that dicts, lists and None are trees.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from gradcli.api.arrays import is_function
from gradcli.api.capture import capture, require_function
from gradcli.api.eager import apply, as_tensor, known_data, signature_of
from gradcli.api.operation import ONCE, Operation, Spec
from gradcli.api.signatures import Static, Traced, describe_leaves, rebuilt, static
from gradcli.api.tensor import Tensor
from gradcli.api.trees import broadcast_prefix, flatten, unflatten
from gradcli.control.chunks import retried_in_chunks
from gradcli.errors import UsageError
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Node, Workspace


class _Call:
    """One call of a library function that takes Python functions. Use it inside one workspace."""

    def __init__(self, name: str, args: Sequence[Tensor]) -> None:
        self.name, self.args = name, list(args)
        self.params = [x._spec.placeholder() for x in args]
        self.closure: dict[int, tuple[Tensor, Node]] = {}
        self.latest: Traced  # It tells how the function that was traced last arranges its results.

    def trace(self, f: Callable[..., Any], *args: Any, **keywords: Any) -> tuple[Node, ...]:
        """The results of a function of tensors, for arguments that hold nodes in their place."""
        treedef, leaves = flatten((args, keywords))
        signature = describe_leaves(leaves)

        def run(tensors: list[Tensor]) -> Any:
            args, keywords = rebuilt(treedef, signature, tensors)
            return f(*args, **keywords)

        captured = capture(self.name, run, [(None, x) for x in signature if isinstance(x, Spec)])
        captured.require_local_derivatives(self.args, self.name)
        outer = [self.closure.setdefault(x._serial, (x, x._spec.placeholder()))[1] for x in captured.closure]
        self.latest = captured.traced
        return tuple(self.latest.op.inline([x for x in leaves if isinstance(x, Node)] + outer))

    def on_nodes(self, f: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        outputs = self.trace(f, *args, **keywords)
        return self.latest.arranged(outputs)

    def applied(self, outputs: Sequence[Node]) -> list[Tensor]:
        """The values of nodes that were built on `params` and the traced functions."""
        op = Operation(self.params + [node for _, node in self.closure.values()], outputs, ONCE)
        return apply(op, self.args + [x for x, _ in self.closure.values()])


def call_with_functions(name: str, build: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Any library function whose arguments include Python functions. As in a program, tuples are its only trees."""
    treedef, leaves = flatten((args, keywords))
    inputs: list[Tensor] = []
    data = iter(signature_of([x for x in leaves if not is_function(x)], inputs, name))
    with Workspace() as space:
        call = _Call(name, inputs)
        signature = [static(partial(call.on_nodes, x)) if is_function(x) else next(data) for x in leaves]
        space.values = {param: x._data for param, x in zip(call.params, inputs) if known_data(x) is not None}
        args, keywords = rebuilt(treedef, signature, call.params)
        treedef, results = flatten(build(*args, **keywords))
        space.values = {}
        return rebuilt(treedef, describe_leaves(results), call.applied([y for y in results if isinstance(y, Node)]))


def _as_int(value: Any) -> Any:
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
        treedef, leaves = flatten(args, whole_arrays=True)
        axes = broadcast_prefix(in_axes, treedef, "in_axes")
        places = [place for place, axis in enumerate(axes) if axis is not None]
        whole = [as_tensor(leaf, "an argument") if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]

        def run(*cases: Tensor) -> Any:
            case = dict(zip(places, cases))
            return f(*unflatten(treedef, [case.get(place, leaf) for place, leaf in enumerate(whole)]), **keywords)

        inputs = [as_tensor(whole[place], "a mapped argument") for place in places]
        return retried_in_chunks(lambda: _mapped(run, inputs, [_as_int(axes[place]) for place in places], out_axes))

    return mapped


def _mapped(f: Callable[..., Any], inputs: list[Tensor], in_axes: list[Any], out_axes: Any) -> Any:
    def traced(*cases: Node) -> tuple[Node, ...]:
        outputs, found = call.trace(f, *cases), call.latest
        wanted = zip(broadcast_prefix(out_axes, found.treedef, "out_axes"), found.leaves)
        result_axes.extend(_as_int(axis) for axis, leaf in wanted if not isinstance(leaf, Static))
        return outputs

    result_axes: list[Any] = []  # Tracing fills it, before the engine reads it.
    with Workspace():
        call = _Call("vmap", inputs)
        results = call.applied(FUNCTIONS["vmap"](traced, in_axes, result_axes)(*call.params))
    return call.latest.arranged(results)


def _next_carry(name: str, returned: Any, first_treedef: Any, first: Sequence[Any]) -> list[Tensor]:
    treedef, after = flatten(returned, whole_arrays=True)
    if treedef != first_treedef or [x is None for x in after] != [x is None for x in first]:
        raise UsageError(f"the step of {name} must return a carry that is arranged like the first one")
    return [as_tensor(x, "the carry") for x in after if x is not None]


def _loop(name: str, step: Callable[[Any, Any], Any], init: Any, xs: Any, length: Any, reverse: Any) -> tuple[Any, Any]:
    carry_treedef, carry = flatten(init, whole_arrays=True)
    rows_treedef, rows = flatten(xs, whole_arrays=True)
    carried, read = ([as_tensor(x, f"an argument of {name}") for x in part if x is not None] for part in (carry, rows))

    def run(before: Sequence[Tensor], row: Sequence[Tensor]) -> Any:
        result = step(rebuilt(carry_treedef, carry, before), rebuilt(rows_treedef, rows, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UsageError("the step of a scan must give (carry, y)")
        return _next_carry(name, result[0], carry_treedef, carry), result[1]

    def traced(before: tuple[Node, ...], row: tuple[Node, ...]) -> Any:
        outputs = call.trace(run, before, row)
        return outputs[: len(before)], outputs[len(before) :]

    with Workspace():
        call = _Call(name, carried + read)
        start, scanned = tuple(call.params[: len(carried)]), tuple(call.params[len(carried) :])
        final, stacks = FUNCTIONS["scan"](traced, start, scanned, _as_int(length), _as_int(reverse))
        last, ys = call.latest.arranged(call.applied([*final, *stacks]))
    return rebuilt(carry_treedef, carry, last), ys


def scan(f: Callable[..., Any], init: Any, xs: Any, length: Any = None, reverse: bool = False) -> tuple[Any, Any]:
    """Run `f(carry, x)`, which gives `(carry, y)`, over the rows of `xs`. Gives the last carry and the stacked ys."""
    require_function(f, "scan")
    return _loop("scan", f, init, xs, length, reverse)


def iterate(f: Callable[..., Any], init: Any, n: Any) -> Any:
    """`f` applied `n` times, starting from `init`."""
    require_function(f, "iterate")
    return _loop("iterate", lambda carry, _: (f(carry), None), init, None, n, False)[0]


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], init: Any, max_steps: Any = 1_000_000) -> Any:
    """`body` applied again and again, starting from `init`, until `cond` of the carry is false."""
    require_function(cond, "while_loop")
    require_function(body, "while_loop")
    treedef, carry = flatten(init, whole_arrays=True)

    def test(now: Sequence[Tensor]) -> Tensor:
        return as_tensor(cond(rebuilt(treedef, carry, now)), "the condition")

    def step(now: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(_next_carry("while_loop", body(rebuilt(treedef, carry, now)), treedef, carry))

    start = tuple(as_tensor(x, "an argument of while_loop") for x in carry if x is not None)
    last = call_with_functions("while_loop", FUNCTIONS["while_loop"], test, step, start, _as_int(max_steps))
    return rebuilt(treedef, carry, last)
