"""vmap and the loops: functions of functions, traced once on placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gradcli import limits
from gradcli.control.chunks import batch_within_budget
from gradcli.control.scan import close_scan
from gradcli.control.states import System, closed
from gradcli.control.while_loop import close_while
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.arguments import as_array, as_axis, as_flag, as_int, describe_value, leaves_of, shaped_like
from gradcli.functions.registry import function
from gradcli.graph.node import Node, serials, workspace
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import depends_on
from gradcli.ops.elementwise import cast, common_dtype
from gradcli.ops.shapes import broadcast, broadcast_shapes, move_axis, reshape

_CARRY_ROUNDS = 8  # promotion and broadcasting settle far sooner; a carry that keeps growing is an error


class OpenBody:
    """A body being traced. A derivative taken inside it cannot see where the body's parameters came from."""

    def __init__(self) -> None:
        self.first_serial = next(serials)  # A name that is bound after this is the body's own.
        self.derivatives: list[tuple[Sequence[Node], Sequence[Node], Any]] = []

    def require_local_derivatives(self, sources: dict[Node, list[Node]]) -> None:
        for outputs, variables, span in self.derivatives:
            outer = [x for x in variables if x.serial < self.first_serial and not depends_on([x], sources)]
            if any(depends_on(origin, outer) and depends_on(outputs, [param]) for param, origin in sources.items()):
                raise UsageError(
                    "this derivative is by a name from outside the loop or map, whose arguments depend on it too",
                    span,
                    "for the partial derivative, make the name a parameter of a function; else differentiate outside",
                )


@contextmanager
def tracing() -> Iterator[OpenBody]:
    bodies = workspace().open_bodies
    bodies.append(OpenBody())
    try:
        yield bodies[-1]
    finally:
        bodies.pop()


def as_function(f: Any, name: str) -> Callable[..., Any]:
    if not callable(f):
        hint = "define one, f(a) = ..., or write lambda a: ..."
        raise UsageError(f"{name} needs a function first, not {describe_value(f)}", hint=hint)
    return f


def _axis_for_each(axes: Any, tree: Any, what: str) -> list[Any]:
    """One axis for each leaf; an axis given for a tuple holds for all that is in it."""
    if not isinstance(axes, tuple | list):
        return [axes] * len(leaves_of(tree))
    if not isinstance(tree, tuple) or len(tree) != len(axes):
        raise UsageError(f"{what} has {len(axes)} entries, but there are {len(tree) if type(tree) is tuple else 1}")
    return [axis for part, item in zip(axes, tree) for axis in _axis_for_each(part, item, what)]


def common_length(arrays: Sequence[Node], what: str) -> int:
    sizes = list(dict.fromkeys(x.shape[0] for x in arrays))
    if len(sizes) != 1:
        raise UsageError(f"{what} have different lengths: {sizes[0]} and {sizes[1]}" if sizes else f"no {what}")
    return sizes[0]


@function("control", "f(r) = r@r; vmap(f)(R)", "f(c, w) = sin(c)*w; vmap(f, in_axes=(1, None), out_axes=1)(R, v)")
def vmap(f: Any, in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """f, mapped over an axis of its arguments. None in in_axes leaves an argument whole."""
    f = as_function(f, "vmap")

    def mapped(*args: Any) -> Any:
        leaves, stacked = leaves_of(args), {}
        for place, axis in enumerate(_axis_for_each(in_axes, args, "in_axes")):
            if axis is not None:
                x = as_array(leaves[place])
                x = move_axis(x, as_axis(axis, x.ndim), 0)
                leaves[place] = placeholder(x.shape[1:], x.dtype)
                stacked[leaves[place]] = x
        size = common_length(list(stacked.values()), "mapped axes")
        with tracing() as body:
            result = f(*shaped_like(args, leaves))
        body.require_local_derivatives({param: [x] for param, x in stacked.items()})
        single = list(map(as_array, leaves_of(result)))
        outputs = []
        stacks = batch_within_budget(single, stacked, size)
        for one, y, axis in zip(single, stacks, _axis_for_each(out_axes, result, "out_axes")):
            if axis is None and depends_on([one], stacked):
                raise UsageError("out_axes is None for an output that depends on a mapped argument")
            outputs.append(one if axis is None else move_axis(y, 0, as_axis(axis, y.ndim)))
        return shaped_like(result, outputs)

    return mapped


def _outline(tree: Any) -> Any:
    return shaped_like(tree, ["a"] * len(leaves_of(tree)))


def _grown(x: Node, new: Node) -> Node:
    """The first carry in the type that the step turns it into."""
    try:
        fits = broadcast_shapes(x.shape, new.shape) == new.shape or not new.shape
    except UsageError:
        fits = False
    if not fits:
        raise UsageError(f"the step turns a carry of shape {x.shape} into one of shape {new.shape}")
    dtype = common_dtype([x, new])
    return broadcast(cast(x, dtype), new.shape or x.shape)


def _settled(step: Callable[[Any], tuple[Any, Any]], init: Any, rows: dict[Node, Node]) -> tuple[System, Any]:
    """Trace a step until its carry keeps its type. Gives the carry, and what else the step returns."""
    start = list(map(as_array, leaves_of(init)))
    for _ in range(_CARRY_ROUNDS):
        carry = [placeholder(x.shape, x.dtype, x.weak) for x in start]
        with tracing() as body:
            after, rest = step(shaped_like(init, carry))
        if _outline(after) != _outline(init):
            forms = (str(_outline(tree)).replace("'", "") for tree in (init, after))
            raise UsageError("the carry starts as {}, but the step returns {}".format(*forms))
        new = list(map(as_array, leaves_of(after)))
        grown = list(map(_grown, start, new))
        if grown == start:
            break
        start = grown
    else:
        raise UsageError("the carry's type changes at every step")
    new = [broadcast(cast(y, x.dtype), x.shape) for y, x in zip(new, start)]
    origins = {param: [x, y] for param, x, y in zip(carry, start, new)} | {row: [x] for x, row in rows.items()}
    body.require_local_derivatives(origins)
    return System(carry, new, start), rest


def _within_limit(steps: int) -> int:
    if steps > limits.LOOP_STEPS:
        raise ComputeError(f"a loop of {steps:,} steps is past the limit of {limits.LOOP_STEPS:,}")
    return steps


def _loop(step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, length: int, reverse: bool) -> Any:
    _within_limit(length)
    rows = {x: placeholder(x.shape[1:], x.dtype) for x in leaves_of(xs) if x is not None}
    row = shaped_like(xs, [rows.get(x) for x in leaves_of(xs)])
    system, ys = _settled(lambda carry: step(carry, row), init, rows)
    stacked = [as_array(y) for y in leaves_of(ys) if y is not None]
    final, stacks = close_scan(system.state, system.outputs, system.starts, rows, stacked, length, reverse)
    return shaped_like(init, final), shaped_like(ys, [None if y is None else stacks.pop(0) for y in leaves_of(ys)])


@function("control", "step(h, r) = (tanh(h*r + a), h@h); scan(step, x, R)")
def scan(f: Any, init: Any, xs: Any, length: Any = None, reverse: Any = False) -> Any:
    """Run f(carry, x), which gives (carry, y), over the rows of xs. Gives the last carry and the stacked ys."""
    f = as_function(f, "scan")
    arrays = [None if x is None else as_array(x) for x in leaves_of(xs)]
    if any(x and not x.ndim for x in arrays):
        raise UsageError("scan runs over the rows of an array, not over a scalar", hint="for n steps use iterate")
    counted = [] if length is None else [placeholder((as_int(length, "length", least=0),), bool)]
    steps = common_length([x for x in arrays if x] + counted, "arrays to scan")

    def step(carry: Any, row: Any) -> tuple[Any, Any]:
        result = f(carry, row)
        if not isinstance(result, tuple) or len(result) != 2:
            raise UsageError(f"the step of a scan must give (carry, y), not {describe_value(result)}")
        return result

    return _loop(step, init, shaped_like(xs, arrays), steps, as_flag(reverse, "reverse"))


@function("control", "step(s) = s + a*sin(s); iterate(step, x, 5)")
def iterate(f: Any, init: Any, n: Any) -> Any:
    """f applied n times, starting from init."""
    f = as_function(f, "iterate")
    return _loop(lambda carry, _: (f(carry), None), init, None, as_int(n, "the number of steps", least=0), False)[0]


@function("control", "while_loop(lambda s: sum(s*s) > 0.1, lambda s: a*sin(s), x)")
def while_loop(cond: Any, body: Any, init: Any, max_steps: Any = 1_000_000) -> Any:
    """body applied again and again, starting from init, until cond of the carry is false."""
    cond, body = as_function(cond, "while_loop"), as_function(body, "while_loop")
    most = _within_limit(as_int(max_steps, "max_steps", least=0))
    (carry, after, start, _), holds = _settled(lambda carry: (body(carry), cond(carry)), init, {})
    go = as_array(holds)
    if not go.is_bool or go.size != 1:
        hint = "reduce it with any or all, or vmap the loop" if go.is_bool else "compare it, as in error > 1e-10"
        raise UsageError(f"the condition must give one boolean, not {go.dtype} of shape {go.shape}", hint=hint)
    constants, test = closed(carry, [reshape(go, ())])
    system = System([placeholder((), bool), *carry], test(constants + after) + after, test(constants + start) + start)
    return shaped_like(init, close_while(system, most)[1:])
