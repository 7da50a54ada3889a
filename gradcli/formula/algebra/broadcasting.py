"""One element along an axis: dropping axes of size 1, so that a term can broadcast along them."""

from __future__ import annotations

from collections.abc import Mapping

from gradcli.formula import expression as write
from gradcli.formula.algebra.sums import (
    Factor,
    Operand,
    Sizes,
    Sum,
    is_unit,
    opaque,
    relabelled,
    single,
    sizes_in,
    term,
    times,
    total,
)
from gradcli.formula.expression import Expr


def picked(terms: Sum, places: Mapping[int, Expr]) -> Sum:
    """The sum at one place along each of these labels, which it then lacks."""
    if places.keys().isdisjoint(sizes_in(terms)):
        return terms
    return total(times({(): c}, *[_at(factor, places) for factor in factors]) for factors, c in terms.items())


def _at(factor: Factor, places: Mapping[int, Expr]) -> Sum:
    atom, labels, power = factor
    kept = tuple(label not in places for label in labels)
    if all(kept):
        return term([factor])
    loses_nothing = all(flag or is_unit(size) for flag, size in zip(kept, atom.shape))
    if atom.kind == "delta" and loses_nothing:
        return term([])
    keys = tuple(write.key_of([places.get(label, write.span()) for label in labels]))

    def spelled(array: Expr) -> Expr:
        return write.make("index", kept if loses_nothing else None, array, *keys)  # `renderer.spread` may undo it

    shape = tuple(size for size, flag in zip(atom.shape, kept) if flag)
    operand = Operand(single(atom), atom.shape, "condition" if atom.is_mask else "full")
    [[(element, _, _)]] = opaque(("slice", keys), spelled, [operand], shape, is_mask=atom.is_mask)
    return term([(element, tuple(label for label in labels if label not in places), power)])


def squeezed(terms: Sum, labels: set[int]) -> Sum:
    """The sum without these labels, whose axes have size 1."""
    return picked(terms, dict.fromkeys(labels, write.plain(0)))


def unit_axes(shape: Sizes) -> set[int]:
    return {axis for axis, size in enumerate(shape) if is_unit(size)}


def aligned(terms: Sum, shape: Sizes, target: Sizes) -> Sum:
    """A value of this shape, in the labels of the shape that it broadcasts to."""
    shift = len(target) - len(shape)
    terms = squeezed(terms, {axis for axis, size in enumerate(shape) if size != target[axis + shift]})
    return relabelled(terms, range(shift, len(target))) if shift and shape else terms
