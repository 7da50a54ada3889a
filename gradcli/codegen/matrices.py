"""Linear algebra, by elimination. Where the numeric commands find a matrix singular, the program fails."""

from __future__ import annotations

from collections.abc import Callable
from math import nan
from typing import NamedTuple

from gradcli import dtypes
from gradcli.codegen.arrays import Array, Mutable
from gradcli.codegen.elementwise import maximum
from gradcli.codegen.program import Index, Program, Scalar
from gradcli.graph.node import Node

_EPS = dtypes.eps(dtypes.FLOAT)


def _less_products(
    p: Program, first: Scalar, start: Scalar, stop: Scalar, term: Callable[[Scalar], Scalar], unrolled: bool = False
) -> Scalar:
    """`first`, less term(k) for each k in range(start, stop)."""
    total = Mutable(p, (), "f", unrolled, first)
    for k in p.span(start, stop, unrolled):
        total[()] -= term(k)
    return total[()]


class _Factors(NamedTuple):
    lu: Mutable  # Below the diagonal is L, whose own diagonal is 1. The rest is U.
    rows: Mutable  # The row of the matrix that each row of the factors stands for.
    sign: Scalar  # of that permutation
    is_singular: Scalar


def _factored(p: Program, a: Array, stack: Index) -> _Factors:
    """One matrix of a stack as L@U. A pivot is the largest of its column, measured against the size of its row."""
    n = a.shape[-1]
    lu, rows, sizes = (Mutable(p, shape, "f", False) for shape in ((n, n), (n,), (n,)))
    for i in p.span(0, n):
        rows[(i,)], sizes[(i,)] = i, 0.0
        for j in p.span(0, n):
            lu[i, j] = x = a.at((*stack, i, j))
            sizes[(i,)] = maximum(p, sizes[(i,)], abs(x))
    sign, is_singular = p.variable(1.0), p.variable(False, "b")
    for k in p.span(0, n):
        best, largest = p.variable(k, "i"), p.variable(0.0)
        for i in p.span(k, n):
            size = abs(lu[i, k]) / sizes[(rows[(i,)],)]
            is_better = size > p.load(largest)
            p.store(best, (), p.where(is_better, i, p.load(best)))
            p.store(largest, (), p.where(is_better, size, p.load(largest)))
        other = p.load(best)
        p.store(sign, (), p.where(other > k, -p.load(sign), p.load(sign)))
        rows[(k,)], rows[(other,)] = rows[(other,)], rows[(k,)]
        for j in p.span(0, n):
            lu[k, j], lu[other, j] = lu[other, j], lu[k, j]
        # A pivot that is no larger than the rounding of what was taken from it could as well be 0.
        pivot, taken = lu[k, k], -_less_products(p, 0.0, 0, k, lambda j: abs(lu[k, j] * lu[j, k]))  # noqa: B023
        p.store(is_singular, (), p.load(is_singular) | (abs(pivot) <= 8 * _EPS * taken))
        for i in p.span(k + 1, n):
            lu[i, k] = share = p.where(p.apply("equal", pivot, 0), 0.0, lu[i, k] / pivot)
            for j in p.span(k + 1, n):
                lu[i, j] -= share * lu[k, j]
    return _Factors(lu, rows, p.load(sign), p.load(is_singular))


def _substitute(
    p: Program, triangle: Callable[[Index], Scalar], x: Mutable, stack: Index, lower: bool, unit: bool, unrolled: bool
) -> None:
    """Solve with a triangle, in place. A `unit` triangle has ones on its diagonal."""
    n, columns = x.shape[-2:]

    def solved(i: Scalar, j: Scalar) -> Scalar:
        start, stop = (0, i) if lower else (i + 1, n)
        rest = _less_products(p, x[*stack, i, j], start, stop, lambda k: triangle((i, k)) * x[*stack, k, j], unrolled)
        return rest if unit else p.apply("div", rest, triangle((i, i)))

    for j in p.span(0, columns, unrolled):
        for step in p.span(0, n, unrolled):
            i = step if lower else n - 1 - step
            x[*stack, i, j] = solved(i, j)


def solve(p: Program, node: Node, unrolled: bool, a: Array, b: Array) -> Array:
    x = Mutable(p, node.shape, "f", False)
    for stack in p.each(node.shape[:-2]):
        lu, rows, _, is_singular = _factored(p, a, stack)
        if node.params["strict"]:
            p.fail_if(is_singular)
        for i, j in p.each(node.shape[-2:]):
            x[*stack, i, j] = p.where(is_singular, nan, b.at((*stack, p.convert(rows[(i,)], "i"), j)))
        for lower in (True, False):
            _substitute(p, lu.__getitem__, x, stack, lower, unit=lower, unrolled=False)
    return x.finished()


def solve_triangular(p: Program, node: Node, unrolled: bool, a: Array, b: Array) -> Array:
    x = Mutable(p, node.shape, "f", unrolled)
    for index in p.each(node.shape, unrolled):
        x[index] = b.at(index)
    for stack in p.each(node.shape[:-2], unrolled):
        for i in p.span(0, node.shape[-2], unrolled):
            p.fail_if(p.apply("equal", a.at((*stack, i, i)), 0))
        _substitute(p, lambda at: a.at((*stack, *at)), x, stack, node.params["lower"], False, unrolled)  # noqa: B023
    return x.finished()


def cholesky(p: Program, node: Node, unrolled: bool, a: Array) -> Array:
    factor = Mutable(p, node.shape, "f", unrolled, 0.0)

    def reduced(stack: Index, i: Scalar, j: Scalar) -> Scalar:
        first = a.at((*stack, i, j))
        return _less_products(p, first, 0, j, lambda k: factor[*stack, i, k] * factor[*stack, j, k], unrolled)

    for stack in p.each(node.shape[:-2], unrolled):
        for j in p.span(0, node.shape[-1], unrolled):
            square = reduced(stack, j, j)
            p.fail_if(square <= 8 * _EPS * abs(a.at((*stack, j, j))))
            factor[*stack, j, j] = pivot = p.apply("sqrt", square)
            for i in p.span(j + 1, node.shape[-1], unrolled):
                factor[*stack, i, j] = p.apply("div", reduced(stack, i, j), pivot)
    return factor.finished()


def determinant(p: Program, node: Node, unrolled: bool, a: Array) -> Array:
    n = a.shape[-1]

    def at(stack: Index) -> Scalar:
        if n > 2:
            lu, _, sign, _ = _factored(p, a, stack)
            total = p.variable(sign)
            for k in p.span(0, n):
                p.store(total, (), p.load(total) * lu[k, k])
            return p.load(total)
        x = [a.at((*stack, *index)) for index in p.each((n, n), unrolled=True)]
        return x[0] * x[3] - x[1] * x[2] if n == 2 else x[0] if n else 1.0

    result = Mutable(p, node.shape, "f", unrolled := not node.shape or (unrolled and n <= 2))
    for stack in p.each(node.shape, unrolled):
        result[stack] = at(stack)
    return result.finished()


def log_determinant(p: Program, node: Node, unrolled: bool, a: Array) -> list[Array]:
    signs, logarithms = (Mutable(p, a.shape[:-2], "f", False, fill) for fill in (1.0, 0.0))
    for stack in p.each(a.shape[:-2]) if a.shape[-1] else ():
        lu, _, signs[stack], _ = _factored(p, a, stack)
        for k in p.span(0, a.shape[-1]):
            pivot = lu[k, k]
            signs[stack] *= p.where(pivot > 0, 1.0, p.where(pivot < 0, -1.0, abs(pivot)))
            logarithms[stack] += p.apply("log", abs(pivot))
    return [signs.finished(), logarithms.finished()]
