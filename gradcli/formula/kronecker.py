"""A derivative of a matrix by a matrix, flattened into a matrix of Kronecker products."""

from __future__ import annotations

from operator import mul

from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    ONE,
    Operand,
    Product,
    Sizes,
    Sum,
    delta,
    relabelled,
    times,
    total,
    written,
)
from gradcli.formula.factoring import tidied
from gradcli.formula.translate import Translator

_EITHER_SIDE = ((0, 2), (1, 3))


def as_matrix(t: Translator, terms: Sum, before: Sizes, after: Sizes) -> Sum | None:
    """An array of four axes reshaped to two, if that joins the first pair and the last pair."""
    if len(before) != 4 or after != tuple(tuple(map(mul, *pair)) for pair in (before[:2], before[2:])):
        return None
    parts, rest = [], {}
    for factors, coefficient in tidied(terms).items():
        scalars = {tuple(factor for factor in factors if not factor[1]): coefficient}
        varying = tuple(factor for factor in factors if factor[1])
        if matrix := _by_halves(varying, before, after) or _kronecker(varying, before, after):
            parts.append(times(scalars, matrix))
        else:
            rest[factors] = coefficient
    if not parts:
        return None

    def reshaped(array: write.Expr) -> write.Expr:
        return write.call("reshape", array, t.renderer.shape(after))

    return total([*parts, written(("matrix",), reshaped, [Operand(rest, before)], after) if rest else {}])


def _split(factors: Product, sides: tuple[tuple[int, int], ...], shape: Sizes) -> list[Operand] | None:
    """The product as two matrices, over these pairs of labels."""
    halves = [tuple(factor for factor in factors if set(factor[1]) <= set(side)) for side in sides]
    if sum(map(len, halves)) < len(factors):
        return None
    return [
        Operand(relabelled({half: 1}, {label: new for new, label in enumerate(side)}), (shape[side[0]], shape[side[1]]))
        for half, side in zip(halves, sides)
    ]


def _kronecker(factors: Product, before: Sizes, after: Sizes) -> Sum | None:
    halves = _split(factors, _EITHER_SIDE, before)
    return written(("kron",), lambda a, b: write.call("kron", a, b), halves, after) if halves else None


def _by_halves(factors: Product, before: Sizes, after: Sizes) -> Sum | None:
    """A diagonal matrix or an outer product, of ravelled matrices."""
    ties = tuple(factor for factor in factors if factor[0].kind == "delta" and factor[1] in _EITHER_SIDE)
    result = delta(0, 1, after[0]) if len(ties) == 2 else ONE
    halves = _split(tuple(f for f in factors if len(ties) < 2 or f not in ties), ((0, 1), (2, 3)), before)
    if halves is None:
        return None
    for label, half in enumerate(halves):
        if () not in half.terms:
            flat = written(("ravel",), lambda x: write.call("ravel", x), [half], (after[label],))
            result = times(result, relabelled(flat, [label]))
    return result
