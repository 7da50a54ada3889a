"""Derivatives as expressions, and vmap and the loops, which simply run their function again and again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gradcli.check.basics import array_of, at_least, broadcast_to, flat, joined, rearranged, static
from gradcli.check.calculus import ForwardMode, pull_back
from gradcli.check.evaluation import ARRAY_WORK, Unsupported, active
from gradcli.check.lazy import Array, Leaf, Scatter, StrongZeros, conj, detach, reshaped
from gradcli.check.lazy_plan import floats_of
from gradcli.check.library.definitions import defines
from gradcli.check.scalar import constant


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def tree_map(change: Callable[..., Any], *trees: Any) -> Any:
    """`change` on the matching items of nested tuples. None stays None."""
    if isinstance(trees[0], tuple):
        return tuple(tree_map(change, *items) for items in zip(*trees))
    return None if trees[0] is None else change(*trees)


def _like(tree: Any, items: Sequence[Any]) -> Any:
    remaining = iter(items)
    return tree_map(lambda _: next(remaining), tree)


def _arrays(tree: Any) -> list[Array]:
    return list(map(array_of, leaves(tree)))


def ones_like(x: Array) -> Array:
    return constant(1.0, x.shape)


def as_seed(given: Any, owner: Array) -> Array:
    return StrongZeros(reshaped(array_of(given), owner.shape))


def _seeds(v: Any, owners: list[Array]) -> list[Array]:
    return list(map(as_seed, [v] if len(owners) == 1 and len(leaves(v)) != 1 else leaves(v), owners))


def unit(x: Array, place: Any) -> Array:
    """Ones at a flat position of x, or at several, among strong zeros."""
    chosen = np.zeros(x.size, bool)
    chosen[place] = True
    return StrongZeros(Leaf(chosen.reshape(x.shape), "f"))


def jacobian_row(y: Array, variables: Sequence[Array], picked: Array) -> list[Array]:
    """The (complex) derivative of the picked elements of y by each variable."""
    rows = list(map(conj, pull_back([y], variables, [picked])))
    if y.kind != "c" or all(x.kind == "c" for x in variables):
        return rows
    turned = pull_back([y], variables, [picked * 1j])
    return [row if x.kind == "c" else row + other * 1j for x, row, other in zip(variables, rows, turned)]


@defines()
def grad(y: Any, x: Any, order: Any = 1) -> Any:
    outputs, variables = _arrays(y), _arrays(x)
    gradients = pull_back(outputs, variables, list(map(ones_like, outputs)))
    if static(order) > 1 and active().stops_gradients:
        return _like(x, [grad(g, x, static(order) - 1) for g, x in zip(gradients, variables)])
    along_ones = [ForwardMode([(x, ones_like(x))]) for x in variables]
    return _like(x, [series.derivative(g, static(order) - 1) for series, g in zip(along_ones, gradients)])


@defines()
def vjp(y: Any, x: Any, v: Any) -> Any:
    outputs = _arrays(y)
    return _like(x, pull_back(outputs, _arrays(x), _seeds(v, outputs)))


@defines()
def jvp(y: Any, x: Any, v: Any) -> Any:
    series = ForwardMode(list(zip(_arrays(x), _seeds(v, _arrays(x)))))
    return tree_map(lambda part: series.derivative(array_of(part)), y)


@defines()
def jacobian(y: Any, x: Any) -> Array:
    if isinstance(y, tuple) or isinstance(x, tuple):
        row = joined(np.concatenate, list(map(flat, leaves(y))))
        return joined(np.concatenate, [reshaped(jacobian(row, z), (row.size, z.size)) for z in leaves(x)], axis=1)
    y = array_of(y)
    if y.size < x.size:
        matrix = array_of([jacobian_row(y, [x], unit(y, row))[0] for row in range(y.size)])
    else:
        columns = [ForwardMode([(x, unit(x, column))]).derivative(y) for column in range(x.size)]
        matrix = rearranged(columns, np.moveaxis, 0, -1)
    return reshaped(matrix, y.shape + x.shape)


@defines()
def hessian(y: Any, x: Any) -> Array:
    y = array_of(y)
    return jacobian(_like(x, jacobian_row(y, leaves(x), ones_like(y))), x)


@defines()
def divergence(v: Any, x: Any) -> Array:
    diagonal = rearranged(jacobian((v,), x), np.diagonal)
    return Scatter(diagonal, np.zeros(diagonal.size, int), ())


@defines()
def laplacian(y: Any, x: Any) -> Array:
    y = array_of(y)
    return divergence(tuple(jacobian_row(y, leaves(x), ones_like(y))), x)


@defines()
def stop_gradient(y: Any) -> Any:
    active().stops_gradients = True
    return tree_map(lambda part: detach(array_of(part)), y)


def _axes_like(axes: Any, tree: Any) -> list[Any]:
    """One axis for each leaf; an axis given for a tuple holds for all that is in it."""
    if not isinstance(axes, tuple | list):
        return [static(axes)] * len(leaves(tree))
    return [axis for part, item in zip(axes, tree) for axis in _axes_like(part, item)]


def _require_steps(steps: int) -> None:
    if not steps:
        raise Unsupported("a map or scan over no rows")
    active().budget.require(steps * ARRAY_WORK)


@defines()
def vmap(f: Any, in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    def mapped(*args: Any) -> Any:
        # The arguments' leaves, each with its axis:  given  = [(x, 0), (w, None), (y, 1)]
        # The mapped ones, with that axis first:       stacks = [x, None, y.T]
        # What f returns for each row:                 cases  = [f(x[0], w, y.T[0]), ...]
        given = list(zip(leaves(args), _axes_like(in_axes, args)))
        stacks = [None if axis is None else rearranged(x, np.moveaxis, axis, 0) for x, axis in given]
        _require_steps(count := next(stack.shape[0] for stack in stacks if stack))
        cases = [
            f(*_like(args, [stack[case] if stack else x for stack, (x, _) in zip(stacks, given) if x is not None]))
            for case in range(count)
        ]
        columns = zip(zip(*map(leaves, cases)), _axes_like(out_axes, cases[0]))
        return _like(cases[0], [ys[0] if axis is None else joined(np.stack, ys, axis=axis) for ys, axis in columns])

    return mapped


def _grown(old: Any, new: Any) -> Array:
    """A carry takes the shape and kind that the step gives it, from the start."""
    old, new = array_of(old), array_of(new)
    return broadcast_to(at_least(new.kind, old), new.shape or old.shape)


def _settled(step: Callable[[Any], tuple[Any, Any]], carry: Any) -> tuple[Any, Any, Any]:
    """Repeat the first step until the carry stops growing. Gives that carry, and what the step makes of it."""
    while True:
        after, y = step(carry)
        grown = tree_map(_grown, carry, after)
        if all(old is new for old, new in zip(leaves(carry), leaves(grown))):
            return carry, after, y
        carry = grown


def _loop(step: Callable[[Any, int], tuple[Any, Any]], init: Any, order: range) -> tuple[Any, list[Any]]:
    budget = active().budget
    carry, after, y = _settled(lambda carry: step(carry, order[0]), tree_map(array_of, init))
    ys, spent = [y], budget.spent
    for count, row in enumerate(order[1:]):
        carry = tree_map(lambda old, new: broadcast_to(array_of(new), old.shape), carry, after)
        after, y = step(carry, row)
        ys.append(y)
        if count == 15:  # By now it is plain whether the rest can be afforded.
            budget.require((budget.spent - spent) / 16 * (len(order) - 17))
    return tree_map(lambda old, new: broadcast_to(array_of(new), old.shape), carry, after), ys


@defines()
def scan(f: Any, init: Any, xs: Any, length: Any = None, reverse: Any = False) -> Any:
    xs, way = tree_map(array_of, xs), -1 if static(reverse) else 1
    _require_steps(steps := next((x.shape[0] for x in leaves(xs) if x), static(length)))
    carry, ys = _loop(lambda carry, row: f(carry, tree_map(lambda x: x[row], xs)), init, range(steps)[::way])
    return carry, tree_map(lambda *rows: joined(np.stack, rows[::way]), *ys)


@defines()
def iterate(f: Any, init: Any, n: Any) -> Any:
    if not static(n):
        return init
    _require_steps(static(n))
    return _loop(lambda carry, _: (f(carry), None), init, range(static(n)))[0]


@defines()
def while_loop(cond: Any, body: Any, init: Any, max_steps: Any = 1_000_000) -> Any:
    carry = tree_map(array_of, init)
    with suppress(IndexError):  # The carry grows even if no step is to be taken, unless that step cannot be.
        carry = _settled(lambda carry: (body(carry), None), carry)[0]
    for _ in range(static(max_steps) + 1):
        if not floats_of(array_of(cond(carry))).all():
            return carry
        carry = tree_map(lambda old, new: broadcast_to(array_of(new), old.shape), carry, body(carry))
    raise Unsupported("a while_loop that does not stop in higher precision")
