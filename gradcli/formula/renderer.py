"""Turning index notation into matrix notation. An `order` lists the label of each axis of the array that is wanted.

Products over several axes become `@`, `sum`, `trace`, `outer` and `diag`, and `einsum` is the last resort.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction

from gradcli.formula import expression as write
from gradcli.formula.algebra.booleans import COMPARISONS, is_mask
from gradcli.formula.algebra.factoring import in_reading_order, tidied
from gradcli.formula.algebra.sums import (
    ONE,
    Atom,
    Factor,
    Labels,
    Operand,
    Product,
    Rational,
    Size,
    Sizes,
    Sum,
    inside,
    is_unit,
    magnitude,
    number_in,
    renumbered,
    scaled,
    sizes_in,
    times,
    total,
)
from gradcli.formula.expression import Expr
from gradcli.formula.sizes.inference import SizeFormulas, shape_of
from gradcli.formula.spelling import spelled_number, triangle_of, with_means, with_powers_merged

Signed = tuple[bool, Expr]
_DEEPEST = 40  # atoms nested deeper are written from the inside out, without recursion
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}
_LETTERS = "ijklmnpqrstuvwxyzabcdefghoIJKLMNPQRSTUVWXYZABCDEFGHO"
_OPERATORS = ("//", "%", "&", "|", "~")


def used_in(terms: Sum | Sequence[Product], order: Sequence[int]) -> list[int]:
    used = sizes_in(terms)
    return [label for label in order if label in used]


def spread(array: Expr, labels: Sequence[int], order: Sequence[int], leading: bool = False) -> Expr:
    """An array over some of the labels, indexed with None so that it broadcasts. `leading` gives it every axis."""
    if len(labels) == len(order):
        return array
    present = tuple(label in labels for label in order)
    if array.kind == "index" and labels and array.value == present[-len(array.value or "?") :] and not leading:
        return array.args[0]  # an axis of size 1 that was taken out, and would be put back
    if array.kind == "index" and array.value == present:
        return array.args[0]
    present = present if leading else present[present.index(True) :] if labels else ()
    return write.index(array, *[write.span() if flag else None for flag in present])


def _place(factor: Factor) -> tuple[int, int, Rational, int]:
    """Factors are written as in 2*pi*n*x*sin(x)*(x + 1)*(A@x), scalars first."""
    atom, labels, _ = factor
    rank = {"group": 4, "radicand": 4, "contraction": 6, "call": 5 if atom.name == "pow" else 3}.get(atom.kind, 2)
    if atom.kind == "opaque" and (not atom.operands or atom.name == "kept"):
        rank = 1 if atom.name == "input" or labels else 0
    offset = magnitude(atom.parts[0].get((), 0)) if atom.kind == "group" else 0  # as in (n - 1)*(n - 2)
    return min(len(labels), 2), rank, offset, atom.serial


class Renderer:
    def __init__(self, sizes: SizeFormulas, program: str) -> None:
        self.sizes = sizes
        # Numbers are spelled as the program spells them: a fraction stays one, unless it has decimals there.
        self.decimal_factors = bool(re.search(r"\.[0-9]|[0-9][eE]-", program))
        self.decimal_exponents = bool(re.search(r"(\*\*|\^)[-+( ]*[0-9]*\.[0-9]", program))
        self.atoms: dict[Atom, dict[Labels, Expr]] = {}  # by the order of their axes

    def result(self, terms: Sum, shape: Sizes) -> Expr:
        atoms = {atom for factors in terms for atom, _, _ in factors}
        if any(atom.depth > _DEEPEST for atom in atoms):
            pending = list(atoms)
            for atom in pending:  # grows as it is walked
                pending += set(atom.inner()) - atoms
                atoms.update(atom.inner())
            for atom in sorted(atoms):
                self._in_order(atom, tuple(range(len(atom.shape))))
        return self.full(terms, shape)

    def size(self, size: Size) -> Expr:
        return self.array(self.sizes.formula(size), [])

    def decimal(self, value: float) -> Expr:
        return self.array({(): Fraction(repr(value + 0))} if value else {}, [], decimals=True)

    def shape(self, shape: Sizes) -> Expr:
        if len(shape) == 1:
            return self.size(shape[0])
        if shape in self.sizes.inputs:
            return shape_of(self.sizes.inputs[shape])
        return write.plain(tuple(map(self.size, shape)))

    def full(self, terms: Sum, shape: Sizes, condition: bool = False) -> Expr:
        """The array, with all of its shape."""
        order = range(len(shape))
        labels = used_in(terms, order)
        array = self.condition(terms, labels) if condition else self.array(terms, labels)
        if len(labels) == len(shape):
            return array
        if labels and all(is_unit(shape[axis]) for axis in order if axis not in labels):
            return spread(array, labels, order, leading=True)
        if labels or condition or len(terms) > 1:
            return write.call("broadcast_to", spread(array, labels, order), self.shape(shape))
        if not terms:
            return write.call("zeros", self.shape(shape))
        [(factors, coefficient)] = terms.items()
        ones = write.call("ones", self.shape(shape)), len(shape)
        return write.signed([(coefficient < 0, self._product(factors, magnitude(coefficient), [], ones))])

    def array(self, terms: Sum, order: Sequence[int], decimals: bool = False) -> Expr:
        """The array, in a shape that broadcasts to its own."""
        labels = used_in(terms, order)
        if (
            decimals
            and (value := number_in(terms)) is not None
            and (text := spelled_number(magnitude(value), True))[1] == "1"
        ):
            return write.signed([(value < 0, write.number(text[0]))])
        return spread(write.signed(self._terms(terms, labels) or [(False, write.plain(0))]), labels, order)

    def condition(self, terms: Sum, order: Sequence[int]) -> Expr:
        if terms in ({}, ONE):
            return write.plain(bool(terms))
        if not is_mask(terms):
            return write.operator("!=", self.array(terms, order), write.plain(0))
        first, *others = (self.factor(atom, labels, order) for atom, labels, _ in next(iter(terms)))
        for other in others:
            first = write.operator("&", first, other)
        return first

    def _terms(self, terms: Sum, order: list[int]) -> list[Signed]:
        found: list[Signed] = []
        masked: dict[Product, Sum] = {}
        placed: dict[tuple[Labels, Sizes], list[tuple[Atom, Sum]]] = {}
        for factors, coefficient in terms.items():
            arrays = [factor for factor in factors if factor[1]]
            is_placed = len(arrays) == 1 and arrays[0][0].name == "placed" and arrays[0][2] == 1
            if masks := tuple(factor for factor in factors if factor[0].is_mask):
                masked.setdefault(masks, {})[tuple(f for f in factors if f not in masks)] = coefficient
            elif is_placed and sorted(arrays[0][1]) == sorted(order):
                scalars = {tuple(factor for factor in factors if not factor[1]): coefficient}
                placed.setdefault((arrays[0][1], arrays[0][0].shape), []).append((arrays[0][0], scalars))
            else:
                found += self._term(factors, coefficient, order)
        while masked:
            found.append((False, self._choice(masked, order)))
        for (labels, _), additions in placed.items():
            found.append((False, write.permuted(self._additions(additions), list(map(labels.index, order)))))
        return found

    def _term(self, factors: Product, coefficient: Rational, order: list[int]) -> list[Signed]:
        if len(factors) == 1 and factors[0][0].kind == "group" and factors[0][2] == 1 and coefficient == -1:
            opposite = scaled(inside(*factors[0][:2]), -1)
            if len(opposite) == 2 and max(opposite.values()) > 0:  # b - a, not -(a - b)
                return self._terms(in_reading_order(opposite), order)
        labels = used_in([factors], order)
        return [(coefficient < 0, spread(self._product(factors, magnitude(coefficient), labels), labels, order))]

    def _choice(self, masked: dict[Product, Sum], order: list[int]) -> Expr:
        """Take the terms under one mask, and under its opposite, out of `masked`."""
        masks = next(iter(masked))
        chosen, opposite = masked.pop(masks), masks[0][0].opposite
        other = masked.pop(((opposite, masks[0][1], 1),), {}) if opposite and len(masks) == 1 else {}
        if other and opposite and opposite < masks[0][0]:  # the program's own comparison came first
            masks, chosen, other = ((opposite, masks[0][1], 1),), other, chosen
        sizes, labels = sizes_in([masks], chosen), used_in([masks, *chosen], order)
        if not other and (triangle := triangle_of(masks, labels)):
            kept = renumbered(chosen, labels)
            matrices = self.full(kept, tuple(map(sizes.__getitem__, labels)))
            return spread(write.call(triangle[0], matrices, *triangle[1:]), labels, order)
        return write.call(
            "where", self.condition({masks: 1}, order), self.array(chosen, order), self.array(other, order)
        )

    def _additions(self, additions: list[tuple[Atom, Sum]]) -> Expr:
        """Arrays that are zero but for some places, as one chain of `.at[...].add(...)`."""
        by_key: dict[tuple[object, ...], list[tuple[Atom, Sum]]] = {}
        for atom, scalars in additions:
            by_key.setdefault((atom.detail, *map(self._operand, atom.operands[1:])), []).append((atom, scalars))
        chain = None
        for (_, *indices), same in by_key.items():
            added = tidied(total(times(scalars, atom.operands[0].terms) for atom, scalars in same))
            link = same[0][0].write(self._operand(same[0][0].operands[0]._replace(terms=added)), *indices)
            chain = write.make("add_at", None, chain, *link.args[1:]) if chain else link
        assert chain is not None
        return chain

    def _product(
        self, factors: Sequence[Factor], coefficient: Rational, order: list[int], last: tuple[Expr, int] | None = None
    ) -> Expr:
        """A term whose labels are those of `order`, times `last`."""
        if any(atom.is_mask for atom, _, _ in factors):
            chosen = self.array({tuple(factors): coefficient}, order)
            return write.product([(chosen, len(order)), last]) if last else chosen
        top, bottom = spelled_number(coefficient, fractions=not self.decimal_factors)
        above = [] if top == "1" else [(write.number(top), 0)]
        below = [] if bottom == "1" else [(write.number(bottom), 0)]
        factors = sorted(with_means(with_powers_merged(factors), self.sizes.formula, self.full), key=_place)
        if whole := _as_one_array(self, [factor for factor in factors if factor[1]], order):
            factors, last = [factor for factor in factors if not factor[1]], (whole, len(order))
        above += self._factors([factor for factor in factors if factor[2] > 0], order)
        below += self._factors([(atom, labels, -power) for atom, labels, power in factors if power < 0], order)
        return write.product([*above, last] if last else above, below)

    def _factors(self, factors: list[Factor], order: list[int]) -> list[tuple[Expr, int]]:
        """Factors side by side. Those that need the same new axes get them together."""
        together: dict[tuple[int, ...], list[Factor]] = {}
        for factor in factors:
            together.setdefault(tuple(used_in([(factor,)], order)), []).append(factor)
        found = []
        for labels, same in together.items():
            powers = [(self._power(factor, labels), len(labels)) for factor in same]
            if labels == tuple(order[len(order) - len(labels) :]):
                found += powers
            else:
                found.append((spread(write.product(powers), labels, order), len(order)))
        return found

    def _power(self, factor: Factor, order: Sequence[int]) -> Expr:
        atom, labels, power = factor
        base = self.factor(atom, labels, order)
        if power == Fraction(1, 2):
            return write.call("sqrt", base)
        if power == 1:
            return base
        top, bottom = spelled_number(power, self.decimal_exponents, fractions=not self.decimal_exponents)
        exponent = write.product([(write.number(top), 0)], [(write.number(bottom), 0)] * (bottom != "1"))
        return write.power(base, exponent, len(order))

    def factor(self, atom: Atom, labels: Labels, order: Sequence[int]) -> Expr:
        own = [label for label in order if label in labels]
        if len(own) < len(labels):
            return spread(
                _diagonal_of(self.factor(atom, tuple(range(len(labels))), range(len(labels))), labels, own),
                own,
                order,
            )
        return spread(self._in_order(atom, tuple(map(labels.index, own))), own, order)

    def _in_order(self, atom: Atom, axes: Labels) -> Expr:
        """An atom with its axes in this order. A large one is written once, and transposed where need be."""
        known, axes = self.atoms.setdefault(atom, {}), atom.ordered(axes)
        if axes not in known:
            natural = tuple(range(len(axes)))
            if atom.kind == "opaque" and axes != natural:
                self._in_order(atom, natural)
            if known and atom.kind != "delta" and (atom.kind == "opaque" or atom.depth > 2):
                first, array = next(iter(known.items()))
                known[axes] = write.permuted(array, list(map(first.index, axes)))
            else:
                known[axes] = self._atom(atom, list(axes))
        return known[axes]

    def _atom(self, atom: Atom, order: list[int]) -> Expr:
        if atom.kind == "opaque":
            return atom.write(*map(self._operand, atom.operands))
        if atom.kind == "delta":
            return write.call("eye", self.size(atom.shape[0]))
        if atom.kind == "contraction":
            return _contracted(self, next(iter(atom.parts[0])), order)
        return self._call(atom, order) if atom.kind == "call" else self.array(atom.parts[0], order)

    def _operand(self, operand: Operand) -> Expr:
        if operand.form == "broadcast":
            return self.array(operand.terms, range(len(operand.shape)))
        return self.full(operand.terms, operand.shape, operand.form == "condition")

    def _call(self, atom: Atom, order: list[int]) -> Expr:
        name, parts = atom.detail, atom.parts
        if name in ("not", "or"):
            return write.operator("~" if name == "not" else "|", *[self.condition(part, order) for part in parts])
        if name == "where":
            return write.call(name, self.condition(parts[0], order), *[self.array(part, order) for part in parts[1:]])
        if name in ("whole", "class"):
            return write.whole(self.array(parts[0], order))
        args = [self.array(part, order, decimals=True) for part in parts]
        if name in COMPARISONS:
            mirrored = not used_in(parts[0], order) and (number_in(parts[0]) is not None or used_in(parts[1], order))
            return write.operator(_MIRRORED[name], *args[::-1]) if mirrored else write.operator(name, *args)
        if name == "position":
            return write.operator("%", write.whole(args[0]), args[1])
        if name == "float64" and args[0].kind == "number" and args[0].value.isdigit():
            return write.number(args[0].value + ".0")
        if name in ("int64", "float64", "complex128"):
            return write.call("astype", args[0], name)
        if name == "pow":
            return write.power(args[0], args[1], len(order))
        return write.operator(name, *args) if name in _OPERATORS else write.call(name, *args)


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


def _diagonal_of(array: Expr, labels: Labels, order: Sequence[int]) -> Expr:
    """An array some of whose axes have the same label."""
    return write.call("diag", array) if len(labels) == 2 else write.call("einsum", _subscripts([labels], order), array)


def _einsum(renderer: Renderer, factors: Sequence[Factor], order: Sequence[int]) -> Expr:
    operands: dict[Labels, list[Factor]] = {}
    for factor in sorted(factors, key=lambda factor: -len(set(factor[1]))):
        own = tuple(dict.fromkeys(factor[1]))
        operands.setdefault(next((labels for labels in operands if set(own) <= set(labels)), own), []).append(factor)
    arrays = [_array(renderer, members, labels) for labels, members in operands.items()]
    return write.call("einsum", _subscripts(list(operands), order), *arrays)


def _as_one_array(renderer: Renderer, factors: list[Factor], order: list[int]) -> Expr | None:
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


def _contracted(renderer: Renderer, factors: Sequence[Factor], order: list[int]) -> Expr:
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
        left, right = sorted(factors, key=lambda factor: factor[0].kind != "contraction")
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
