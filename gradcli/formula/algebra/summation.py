"""Sums over labels. A delta is used up at once, which is what turns a Jacobian's basis vectors into matrices."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import permutations
from math import factorial

from gradcli.formula.algebra.broadcasting import picked
from gradcli.formula.algebra.factoring import as_one_term
from gradcli.formula.algebra.sums import (
    ONE,
    Atom,
    Factor,
    Labels,
    Product,
    Size,
    Sum,
    atom_of,
    has_delta,
    inside,
    relabelled,
    sizes_in,
    term,
    times,
    total,
)
from gradcli.formula.expression import Expr, span

_MOST_NAMINGS = 150


def summed(terms: Sum, over: Mapping[int, Size], as_number: Callable[[Size], Sum]) -> Sum:
    """The sum over the labels in `over`, which maps each to its size."""
    return total(times({(): c}, _summed_product(factors, dict(over), as_number)) for factors, c in terms.items())


def ready_to_sum(terms: Sum) -> Sum:
    """A sum's terms as one, so that it reads A@(x + y); but for those with a delta, which may be used up."""
    diagonal = {factors: coefficient for factors, coefficient in terms.items() if has_delta(factors)}
    return total([diagonal, as_one_term({f: c for f, c in terms.items() if f not in diagonal})])


def _summed_product(factors: Product, over: dict[int, Size], as_number: Callable[[Size], Sum]) -> Sum:
    for atom, labels, power in factors:
        if atom.kind == "delta" and (gone := [label for label in labels if label in over]):
            [kept] = set(labels) - {gone[-1]}
            new = {label: label for label in sizes_in([factors])} | {gone[-1]: kept}
            del over[gone[-1]]
            return summed(relabelled({factors: 1}, new), over, as_number)
        if atom.name == "placed" and power == 1 and (places := _places(atom, labels)) and over.keys() >= places.keys():
            others = picked({tuple(factor for factor in factors if factor[:2] != (atom, labels)): 1}, places)
            added = inside(atom, tuple(label for label in labels if label not in places))
            return summed(times(others, added), {k: size for k, size in over.items() if k not in places}, as_number)
    used = sizes_in([factors])
    counts = [as_number(size) for label, size in over.items() if label not in used]
    outside: list[Factor] = []
    parts: list[tuple[set[int], list[Factor]]] = []  # factors that summed labels connect
    for factor in factors:
        if not (touched := over.keys() & set(factor[1])):
            outside.append(factor)
            continue
        joined = [part for part in parts if part[0] & touched]
        parts = [part for part in parts if part not in joined]
        parts.append((touched.union(*(p[0] for p in joined)), [*(f for p in joined for f in p[1]), factor]))
    return times(term(outside), *counts, *[_contraction(members, inner) for inner, members in parts])


def _places(placed: Atom, labels: Labels) -> dict[int, Expr]:
    """Where an array of zeros has its one element, row or column. A sum along those labels has just that term."""
    keys = dict(zip(labels, placed.detail[1]))
    places = {label: key for label, key in keys.items() if key is not span()}
    return places if len(keys) == len(labels) and all(key and key.kind != "slice" for key in places.values()) else {}


def _adds_up_to_one(factors: list[Factor], inner: set[int]) -> bool:
    atom, labels, power = factors[0]
    if len(factors) > 1 or power != 1 or atom.name not in ("softmax", "one_hot") or len(set(labels)) < len(labels):
        return False
    axes = atom.detail[1] or 0  # as the call names them
    return inner == {labels[axis] for axis in (axes if isinstance(axes, tuple) else (axes,))}


def _contraction(factors: list[Factor], inner: set[int]) -> Sum:
    """One atom for a summed product, however its labels are named."""
    if _adds_up_to_one(factors, inner):
        return ONE
    sizes = sizes_in([tuple(factors)])
    free, dummies = sorted(sizes.keys() - inner), sorted(inner)
    namings = [(*free, *dummies)]
    if factorial(len(free)) * factorial(len(dummies)) <= _MOST_NAMINGS:
        namings = [(*first, *last) for first in permutations(free) for last in permutations(dummies)]

    def renamed(order: tuple[int, ...]) -> Product:
        return tuple(sorted((atom, atom.ordered(map(order.index, labels)), power) for atom, labels, power in factors))

    best = min(namings, key=renamed)
    outer = best[: len(free)]
    symmetric = len(outer) == 2 and renamed((*outer[::-1], *best[2:])) == renamed(best)
    shape = tuple(sizes[label] for label in outer)
    return term([(atom_of("contraction", None, [{renamed(best): 1}], shape, symmetric=symmetric), outer, 1)])
