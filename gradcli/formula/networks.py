"""Products over several axes as `@`, `sum`, `trace`, `outer` and `diag`; `einsum` is the last resort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradcli.formula import expression as write
from gradcli.formula.algebra import Factor, Labels, Sum, sizes_in
from gradcli.formula.expression import Expr

if TYPE_CHECKING:
    from gradcli.formula.render import Renderer

_LETTERS = "ijklmnpqrstuvwxyzabcdefghoIJKLMNPQRSTUVWXYZABCDEFGHO"


def _array(renderer: Renderer, factors: Sequence[Factor], order: Sequence[int]) -> Expr:
    return renderer.array({tuple(sorted(factors)): 1}, order)


def _labels(factors: Sequence[Factor]) -> set[int]:
    return set(sizes_in([tuple(factors)]))


def _subscripts(inputs: Sequence[Sequence[int]], output: Sequence[int]) -> str:
    letters = dict(zip(dict.fromkeys([*output, *(label for labels in inputs for label in labels)]), _LETTERS))
    return (
        ",".join("".join(map(letters.__getitem__, labels)) for labels in inputs)
        + "->"
        + "".join(map(letters.__getitem__, output))
    )


def diagonal_of(array: Expr, labels: Labels, order: Sequence[int]) -> Expr:
    """An array some of whose axes have the same label."""
    return write.call("diag", array) if len(labels) == 2 else write.call("einsum", _subscripts([labels], order), array)


def _einsum(renderer: Renderer, factors: Sequence[Factor], order: Sequence[int]) -> Expr:
    operands: dict[Labels, list[Factor]] = {}
    for factor in sorted(factors, key=lambda factor: -len(set(factor[1]))):
        own = tuple(dict.fromkeys(factor[1]))
        operands.setdefault(next((labels for labels in operands if set(own) <= set(labels)), own), []).append(factor)
    arrays = [_array(renderer, members, labels) for labels, members in operands.items()]
    return write.call("einsum", _subscripts(list(operands), order), *arrays)


def as_one_array(renderer: Renderer, factors: list[Factor], order: list[int]) -> Expr | None:
    """A product that has a better form than broadcasting."""
    if len(factors) < 2 or len(order) < 2:
        return None
    if len(order) > 2:
        spans_all = any(len(set(labels)) == len(order) for _, labels, _ in factors)
        return None if spans_all or len(order) == 3 else _einsum(renderer, factors, order)
    others = [factor for factor in factors if factor[0].kind != "delta"]
    if len(others) < len(factors):
        return write.call("diag", _array(renderer, others, sorted(_labels(others))))
    if any(len(set(labels)) == 2 for _, labels, _ in factors):
        return None
    sides = [[factor for factor in factors if label in factor[1]] for label in order]
    return write.call("outer", *[_array(renderer, side, [label]) for side, label in zip(sides, order)])


def contracted(renderer: Renderer, factors: Sequence[Factor], order: list[int]) -> Expr:
    """A product summed over the labels that `order` lacks."""
    inner = sorted(_labels(factors) - set(order))
    if len(inner) == 1 and (product := _matrix_product(renderer, factors, order, inner[0])):
        return product
    widest = max((labels for _, labels, _ in factors), key=lambda labels: len(set(labels)))
    if len(set(widest)) < len(order) + len(inner):
        return _einsum(renderer, factors, order)
    if len(factors) == 1 and widest == (inner[0], inner[0]) and factors[0][2] == 1 and not factors[0][0].is_mask:
        return write.call("trace", renderer.factor(factors[0][0], (0, 1), [0, 1]))
    axes = list(dict.fromkeys(widest))  # summed as the widest factor lies, so that it needs no transposing
    kept = [label for label in axes if label in order]
    places = tuple(place for place, label in enumerate(axes) if label in inner)
    terms: Sum = {tuple(factors): 1}
    counts = all(atom.is_mask for atom, _, _ in factors)
    summand = renderer.condition(terms, axes) if counts else renderer.array(terms, axes)
    keywords = {"axis": places[0] if len(places) == 1 else places} if order else {}
    return write.permuted(write.call("sum", summand, **keywords), list(map(kept.index, order)))


def _matrix_product(renderer: Renderer, factors: Sequence[Factor], order: list[int], inner: int) -> Expr | None:
    vectors = [factor for factor in factors if set(factor[1]) == {inner}]
    if not order:
        if len(factors) != 2 or any(power != 1 or atom.is_mask for atom, _, power in factors):
            return None
        left, right = sorted(factors, key=lambda factor: factor[0].kind != "net")
        return write.matmul(_array(renderer, [left], [inner]), _array(renderer, [right], [inner]), (1, 1))
    if len(order) > 1:
        *stack, row, column = order
        lefts = [factor for factor in factors if row in factor[1]]
        rights = [factor for factor in factors if row not in factor[1]]
        if column not in _labels(lefts):
            if all(labels[-2:] == (row, inner) for _, labels, _ in lefts):  # (A*d)@B, but A.T@(d[:, None]*B)
                lefts, rights = lefts + vectors, [factor for factor in rights if factor not in vectors]
            ranks = [2 + any(label in _labels(side) for label in stack) for side in (lefts, rights)]
            sides = _array(renderer, lefts, [*stack, row, inner]), _array(renderer, rights, [*stack, inner, column])
            return write.matmul(*sides, (ranks[0], ranks[1]))
    others = [factor for factor in factors if factor not in vectors]
    if not vectors:
        return None
    return write.matmul(
        _array(renderer, others, [*order, inner]), _array(renderer, vectors, [inner]), (len(order) + 1, 1)
    )
