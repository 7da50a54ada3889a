"""Broadcasting arithmetic, comparisons and indexing, in which the check's library is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.check import lazy
from gradcli.check.evaluation import COPY_WORK, active
from gradcli.check.lazy import Array, Gather, Leaf, Shape, combined, positions, real, reshaped, widest
from gradcli.check.lazy_plan import floats_of
from gradcli.check.matrix_steps import MatrixProduct
from gradcli.check.scalar import DIVIDE, constant


def array_of(value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, list | tuple):
        return joined(np.stack, value) if value else Leaf(np.zeros(0))
    return Leaf(value) if isinstance(value, np.ndarray | np.generic) else constant(value)


def static(value: Any) -> Any:
    """An argument such as an axis, as plain Python. Whole numbers become ints, even if they were perturbed."""
    if isinstance(value, list | tuple):
        return tuple(map(static, value))
    if not isinstance(value, Array):
        return value
    numbers = floats_of(value)
    if value.kind == "f" and np.isfinite(numbers).all() and np.allclose(numbers, numbers.round(), 1e-6, 1e-30):
        numbers = numbers.round().astype(int)
    return static(numbers.tolist()) if numbers.ndim else numbers.item()


def integers(value: Any) -> np.ndarray:
    numbers = floats_of(array_of(value))
    return numbers.round().astype(int) if dtypes.is_float(numbers.dtype) else numbers.astype(int)


def rearranged(x: Any, arrange: Callable[..., Any], *args: Any, **keywords: Any) -> Array:
    """x, with its elements moved as a NumPy function would move them."""
    x = array_of(x)
    return Gather(x, arrange(positions(x.shape), *args, **keywords))


def joined(join: Callable[..., Any], items: Sequence[Any], **keywords: Any) -> Array:
    """Arrays put together as `np.stack` or `np.concatenate` would."""
    row = lazy.Joined(parts := list(map(array_of, items)))
    return Gather(row, join([positions(x.shape) + start for x, start in zip(parts, row.ends)], **keywords))


def flat(value: Any) -> Array:
    return reshaped(x := array_of(value), (x.size,))


def broadcast_to(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else Gather(x, np.broadcast_to(positions(x.shape), shape))


def broadcast(*values: Any) -> list[Array]:
    arrays = list(map(array_of, values))
    shapes = {x.shape for x in arrays}
    if len(shapes) == 1:
        return arrays
    shape = np.broadcast_shapes(*shapes)
    return [broadcast_to(x, shape) for x in arrays]


def at_least(kind: str, value: Any) -> Array:
    x = array_of(value)
    return x if widest(x.kind, kind) == x.kind else lazy.Identity(x, kind=kind)


def add(a: Any, b: Any) -> Array:
    a, b = broadcast(a, b)
    total = combined([(1, a), (1, b)])
    return truth(total) if total.kind == "b" else total


def subtract(a: Any, b: Any) -> Array:
    return combined(list(zip((1, -1), broadcast(a, b))))


def multiply(a: Any, b: Any) -> Array:
    return lazy.Product(*broadcast(a, b))


def divide(a: Any, b: Any) -> Array:
    return DIVIDE(*broadcast(a, b))


def imag(x: Any) -> Array:
    x = array_of(x)
    return real(x * -1j) if x.kind == "c" else constant(0.0, x.shape)


def stepwise(run: Callable[..., Any], kind: str, *values: Any) -> Array:
    """A function of real values that is flat between its jumps: `run(evaluation, *values)`."""
    return lazy.Detached(
        lambda evaluation, *xs: run(evaluation, *map(evaluation.rounded, xs)), kind, *broadcast(*values)
    )


def compare(test: Callable[[Any, Any], Any], a: Any, b: Any) -> Array:
    a, b = broadcast(a, b)
    if "c" not in (a.kind, b.kind):
        return stepwise(lambda _, x, y: test(x, y), "b", a, b)
    (re, im), (other_re, other_im) = ((real(x), imag(x)) for x in (a, b))
    return where(equal(re, other_re), compare(test, im, other_im), compare(test, re, other_re))


def equal(a: Any, b: Any) -> Array:
    return compare(operator.eq, a, b)


def truth(x: Any) -> Array:
    return lazy.Detached(lambda evaluation, values: evaluation.plain(values) != 0, "b", array_of(x))


def where(test: Any, yes: Any, no: Any) -> Array:
    test, yes, no = broadcast(test, yes, no)
    return lazy.Select(test if test.kind == "b" else truth(test), yes, no)


def plain_key(key: Any) -> Any:
    """An index as NumPy takes it."""

    def part(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*[None if end is None else int(integers(end)) for end in (item.start, item.stop, item.step)])
        if item is None or item is Ellipsis or isinstance(item, int | np.ndarray):
            return item
        x = array_of(item)
        return floats_of(x) if x.kind == "b" else integers(x)

    return tuple(map(part, key)) if isinstance(key, tuple) else part(key)


def index(x: Any, key: Any) -> Array:
    x = array_of(x)
    return Gather(x, positions(x.shape)[plain_key(key)])


def matmul(x1: Any, x2: Any) -> Array:
    # (..., i, k) @ (..., k, j) becomes (n, i, k) @ (n, k, j). A vector gets an axis of 1, which the result drops.
    a, b = array_of(x1), array_of(x2)
    left, right = a.shape if a.ndim > 1 else (1, *a.shape), b.shape if b.ndim > 1 else (*b.shape, 1)
    stack = np.broadcast_shapes(left[:-2], right[:-2])
    factors = [
        reshaped(broadcast_to(reshaped(x, shape), (*stack, *shape[-2:])), (prod(stack), *shape[-2:]))
        for x, shape in ((a, left), (b, right))
    ]
    result = reshaped(MatrixProduct(*factors), (*stack, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1)))
    return truth(result) if result.kind == "b" else result


def charge(size: int) -> None:
    """Charge for NumPy's work on this many plain numbers, before it is done."""
    active().budget.spend(size * COPY_WORK)


Array.__add__, Array.__radd__ = add, add
Array.__mul__, Array.__rmul__ = multiply, multiply
Array.__sub__, Array.__rsub__ = subtract, lambda x, other: subtract(other, x)
Array.__truediv__, Array.__rtruediv__ = divide, lambda x, other: divide(other, x)
Array.__lt__, Array.__gt__ = lambda x, y: compare(operator.lt, x, y), lambda x, y: compare(operator.gt, x, y)
Array.__neg__, Array.__matmul__, Array.__getitem__ = lambda x: combined([(-1, x)]), matmul, index
