"""Arrays with labelled axes, and sums of their products, taken in the cheapest order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import combinations
from math import prod
from typing import NamedTuple

from gradcli.graph.node import Node, serials
from gradcli.ops.contraction import PRODUCTS_PER_ELEMENT, contract
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import broadcast, reshape, transpose

_MOST_SEARCHED = 6  # factors whose every order is tried


class Label(NamedTuple):
    name: int
    size: int


class Factor(NamedTuple):
    """An array with a different label for each axis."""

    node: Node
    labels: tuple[Label, ...]


def new_label(size: int) -> Label:
    return Label(next(serials), size)


def volume(labels: Iterable[Label]) -> int:
    return prod(label.size for label in labels)


def labels_of(holders: Iterable[tuple[object, tuple[Label, ...]]]) -> tuple[Label, ...]:
    """The labels of these factors, in order of appearance."""
    return tuple(dict.fromkeys(label for _, labels in holders for label in labels))


def aligned(factor: Factor, labels: Sequence[Label]) -> Node:
    """The factor's array, shaped to broadcast against one with these labels."""
    own = factor.labels
    node = transpose(factor.node, [own.index(label) for label in labels if label in own])
    first = next((axis for axis, label in enumerate(labels) if label in own), len(labels))
    return reshape(node, [label.size if label in own else 1 for label in labels[first:]])


def spread(factor: Factor, labels: Sequence[Label]) -> Node:
    """The factor's array, with exactly these labels."""
    return broadcast(aligned(factor, labels), [label.size for label in labels])


def _summed(factor: Factor, needed: Collection[Label]) -> Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    return Factor(SUM(factor.node, axes=axes), tuple(label for label in factor.labels if label in needed))


def _times(a: Factor, b: Factor, needed: Sequence[Label]) -> Factor:
    larger_first = sorted((a, b), key=lambda factor: -factor.node.size)
    touched = labels_of(larger_first)
    if all(label in needed for label in touched):
        if len(touched) > len(larger_first[0].labels):
            touched = tuple(label for label in needed if label in touched)
        return Factor(aligned(a, touched) * aligned(b, touched), touched)
    out = tuple(label for label in needed if label in touched)
    return Factor(contract(a.node, b.node, a.labels, b.labels, out), out)


def product(factors: Sequence[Factor], kept: Sequence[Label]) -> Factor:
    """The product of factors of one dtype, summed over each label that is not `kept`."""
    left = list(factors)

    def needed(*leaving: int) -> tuple[Label, ...]:
        others = [factor for place, factor in enumerate(left) if place not in leaving]
        return labels_of([(None, tuple(kept)), *others])

    def growth(pair: tuple[int, int]) -> tuple[int, int]:
        touched = {*left[pair[0]].labels, *left[pair[1]].labels}
        return volume(touched.intersection(needed(*pair))) - sum(left[i].node.size for i in pair), volume(touched)

    left = [_summed(factor, needed(place)) for place, factor in enumerate(left)]
    while len(left) > 1:
        if len(left) > _MOST_SEARCHED:
            first, second = min(combinations(range(len(left)), 2), key=growth)
        else:
            first, second = _best_first_pair(left, kept)
        left[first] = _times(left[first], left[second], needed(first, second))
        del left[second]
    return left[0]


def _best_first_pair(factors: Sequence[Factor], kept: Sequence[Label]) -> tuple[int, int]:
    """A pair to start with, in the cheapest of all orders."""
    everything = frozenset(range(len(factors)))

    @cache
    def result(group: frozenset[int]) -> frozenset[Label]:
        outside = {*kept, *labels_of(factors[i] for i in everything - group)}
        return frozenset(outside.intersection(labels_of(factors[i] for i in group)))

    @cache
    def best(group: frozenset[int]) -> tuple[float, tuple[int, ...]]:
        if len(group) == 1:
            return 0, ()
        first, *rest = sorted(group)
        plans = []
        for count in range(len(rest)):
            for others in combinations(rest, count):
                one = frozenset([first, *others])
                (cost, pair), (other_cost, other_pair) = best(one), best(group - one)
                products = volume(result(one) | result(group - one)) / PRODUCTS_PER_ELEMENT
                plans.append((cost + other_cost + products, pair or other_pair or (first, rest[0])))
        cost, pair = min(plans)
        return cost + volume(result(group)), pair

    first, second = best(everything)[1]
    return first, second
