"""A linear map as a sum of structured terms.

A term has one entry for each value of its labels: `scale` times the product of its factors, placed at `rows` in the
output and `columns` in the input. Entries that land on one place add up, and all other places are void. So a label in a
row and a column makes a diagonal, and one in neither is a contraction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod
from operator import add
from typing import NamedTuple

import numpy as np

from gradcli.dtypes import BOOL
from gradcli.graph.node import Node, Shape
from gradcli.jacobians.positions import (
    Assignment,
    Position,
    Run,
    as_factor,
    assigned,
    meeting,
    moved,
    new_run,
    raveled,
    read,
    whole_run,
)
from gradcli.ops.arithmetic import equal, keep
from gradcli.ops.constants import scalar
from gradcli.ops.indexing import SCATTER, axis_positions
from gradcli.ops.shapes import broadcast, concatenate, embed, filled, reshape
from gradcli.simplify.factors import Factor, Label, aligned, labels_of, product, spread, volume

_MOST_FACTORS = 10
_SCATTER_TOGETHER = 1 << 16  # from this size of result, one scatter serves all terms

Join = Callable[[Position, Position], Assignment | None]
Equation = tuple[Position, Position, int]  # two positions along an axis of this size


class Term(NamedTuple):
    rows: tuple[Position, ...]
    columns: tuple[Position, ...]
    labels: tuple[Label, ...]
    dtype: np.dtype
    factors: tuple[Factor, ...] = ()
    scale: int = 1

    @property
    def placed_labels(self) -> tuple[Label, ...]:
        return labels_of(self.rows + self.columns)

    def at(self, rows: Iterable[Position]) -> Term:
        """The term at other rows, which may bring new labels."""
        rows = tuple(rows)
        return self._replace(rows=rows, labels=labels_of([(None, self.labels), *rows]))

    def assign(self, values: Assignment) -> Term:
        kept = tuple(label for label in self.labels if label not in values)
        return self._replace(
            rows=tuple(moved(row, values) for row in self.rows),
            columns=tuple(moved(column, values) for column in self.columns),
            labels=labels_of([(None, kept), *values.values()]),
            factors=tuple(assigned(factor, values) for factor in self.factors),
        )

    def applying(self, operand: Factor, operation: Callable[[Node, Node], Node]) -> Term:
        """With `operation(factor, operand)`, which is linear in the factor, in place of one that has its labels."""
        factors = list(self.factors)
        place = next((i for i, factor in enumerate(factors) if {*factor.labels} == {*operand.labels}), None)
        if place is None:
            place = len(factors)
            factors.append(Factor(scalar(1, self.dtype), operand.labels))
        node, labels = factors[place]
        factors[place] = Factor(operation(node, aligned(operand, labels)), labels)
        return self._replace(factors=tuple(factors))

    def only_where(self, holds: Factor) -> Term:
        return self.applying(holds, lambda node, condition: keep(condition, node))

    def value(self, kept: Sequence[Label] | None = None) -> Factor:
        """The entries, summed over the labels that are not `kept` (by default, those that place them)."""
        kept = self.placed_labels if kept is None else kept
        scale = self.scale * volume(set(self.labels).difference(kept, labels_of(self.factors)))
        factors = list(self.factors)
        if scale != 1 or not factors:
            factors.insert(0, Factor(scalar(scale, self.dtype), ()))
        return product(factors, kept)

    def collapsed(self) -> Term:
        return self._replace(labels=self.placed_labels, factors=(self.value(),), scale=1)

    def tidied(self) -> Term:
        """With the sums taken that make nothing larger, and labels named by order of use, so that like terms match."""
        term, placed = self, self.placed_labels
        while summed := [label for label in labels_of(term.factors) if label not in placed]:
            groups = [[factor for factor in term.factors if label in factor.labels] for label in summed]
            group = min(groups, key=_growth)
            if _growth(group) > 1 and len(term.factors) <= _MOST_FACTORS:
                break
            others = tuple(factor for factor in term.factors if factor not in group)
            result = product(group, placed + labels_of(others))
            gone = set(labels_of(group)).difference(result.labels)
            term = term._replace(factors=others, labels=tuple(x for x in term.labels if x not in gone))
            term = term.applying(result, lambda a, b: a * b)
        used = labels_of([*term.columns, *term.rows, *term.factors])
        names = {label: Label(-place, label.size) for place, label in enumerate(used, 1)}

        def renamed(holders: tuple) -> tuple:
            return tuple(type(x)(x[0], tuple(names[label] for label in x.labels)) for x in holders)

        scale = term.scale * volume(set(term.labels).difference(used))
        rows, columns, factors = map(renamed, (term.rows, term.columns, term.factors))
        return Term(rows, columns, tuple(names.values()), term.dtype, factors, scale)


def _growth(group: Sequence[Factor]) -> float:
    return volume(labels_of(group)) / max(factor.node.size for factor in group)


def constrained(term: Term, equations: Sequence[Equation], join: Join | None = None) -> Term | None:
    """Only the entries at which each pair of positions is equal; None if there is none.

    Where neither position can be solved for, `join` lists the matches. Without it they are picked by a mask.
    """
    term = term._replace(labels=labels_of([(None, term.labels), *(p for a, b, _ in equations for p in (a, b))]))
    while equations:
        (a, b, size), *equations = equations
        if a == b:
            continue
        values, holds = _solved(a, b, size, join)
        if values is None:
            return None
        term = term.assign(values).only_where(holds) if holds else term.assign(values)
        equations = [(moved(a, values), moved(b, values), size) for a, b, size in equations]
    return term


def _solved(a: Position, b: Position, size: int, join: Join | None) -> tuple[Assignment | None, Factor | None]:
    """What `a == b` makes of some labels, and what is left of it as a condition."""
    apart = set(a.labels).isdisjoint(b.labels)
    if isinstance(a, Run) and isinstance(b, Run):
        if a.labels == b.labels and (a.along.step == b.along.step or not a.labels):
            return None, None
        if apart and len(a.labels) <= 1 and len(b.labels) <= 1:
            places = meeting(a.along, b.along)
            shared = new_run(places[0]).labels
            values = {label: Run(at, shared) for run, at in zip((a, b), places) for label in run.labels}
            return values if places[0] else None, None
        if apart and a.along == b.along and [x.size for x in a.labels] == [x.size for x in b.labels]:
            return {old: whole_run(new) for old, new in zip(a.labels, b.labels)}, None
    runs = [(run, other) for run, other in ((a, b), (b, a)) if isinstance(run, Run) and run.labels and apart]
    if runs:
        return _inverted(*max(runs, key=lambda pair: (len(pair[0].along), -len(pair[0].labels))), size)
    if join:
        return join(a, b), None
    labels = labels_of([a, b])
    return {}, Factor(equal(aligned(as_factor(a), labels), aligned(as_factor(b), labels)), labels)


def _inverted(run: Run, other: Position, size: int) -> tuple[Assignment, Factor | None]:
    """The labels at which a run is at the other position, and whether it ever is."""
    covers, shape = run.along == range(size), tuple(label.size for label in run.labels)
    if covers and len(shape) == 1:
        return {run.labels[0]: other}, None

    def looked_up(table: Node) -> Factor:
        return read(embed(reshape(broadcast(table, shape), [len(run.along)]), [run.along], (size,)), [other])

    values = {label: looked_up(axis_positions(shape, axis)) for axis, label in enumerate(run.labels)}
    return values, None if covers else looked_up(filled(True, (), BOOL))


def summed_alike(terms: Sequence[Term], common: Sequence[Factor] = ()) -> Term:
    """One term for tidied terms that have the same places, and each have the `common` factors."""
    first = terms[0]
    kept = labels_of([*first.rows, *first.columns, *common])
    rests = [term._replace(factors=without(term.factors, common)) for term in terms]
    if not any(rest.factors for rest in rests):
        return first._replace(scale=sum(term.scale for term in terms))
    values = [rest.value(kept) for rest in rests]
    used = labels_of(sorted(values, key=lambda value: -value.node.size))
    total = reduce(add, [aligned(value, used) for value in values])
    term = first._replace(labels=kept, factors=tuple(common), scale=1)
    return term.applying(Factor(total, used), lambda a, b: a * b).tidied()


def common_factors(terms: Sequence[Term]) -> tuple[Factor, ...]:
    common = terms[0].factors
    for term in terms[1:]:
        common = without(common, without(common, term.factors))
    return common


def without(factors: Sequence[Factor], removed: Sequence[Factor]) -> tuple[Factor, ...]:
    left = list(factors)
    for factor in removed:
        if factor in left:
            left.remove(factor)
    return tuple(left)


def flat_entries(term: Term, positions: Sequence[Position], shape: Shape) -> Node:
    """For each of a term's entries, where these of its positions are in a flattened array."""
    labels = term.placed_labels
    return reshape(spread(as_factor(raveled(positions, shape)), labels), [volume(labels)])


def flat_values(term: Term) -> Node:
    return reshape(spread(term.value(), term.placed_labels), [volume(term.placed_labels)])


def written_out(terms: Sequence[Term], shape: Shape) -> Node:
    """The sum of some terms as an array, with the axes of their rows and then those of their columns."""
    scattered = [term for term in terms if not _is_block(term.rows + term.columns)]
    if len(scattered) < 2 or prod(shape) < _SCATTER_TOGETHER:
        return reduce(add, (_placed(term, shape) for term in terms))  # each added, and freed, before the next is made
    places = concatenate([flat_entries(term, term.rows + term.columns, shape) for term in scattered], 0)
    together = SCATTER(concatenate(list(map(flat_values, scattered)), 0), places, shape=(prod(shape),))
    return reduce(add, (_placed(term, shape) for term in terms if term not in scattered), reshape(together, shape))


def _is_block(axes: Sequence[Position]) -> bool:
    return all(isinstance(at, Run) for at in axes) and len(labels_of(axes)) == sum(len(at.labels) for at in axes)


def _placed(term: Term, shape: Shape) -> Node:
    axes, value = term.rows + term.columns, term.value()
    if _is_block(axes):
        ranges = [at.along for at in axes if isinstance(at, Run)]
        return embed(reshape(spread(value, labels_of(axes)), list(map(len, ranges))), ranges, shape)
    count = len(axes)  # trailing axes that are filled in order need no index
    while count > 1 and axes[count - 1] == Run(range(shape[count - 1]), labels := axes[count - 1].labels):
        if len(labels) != 1 or labels[0] in labels_of(axes[: count - 1]):
            break
        count -= 1
    indexed = labels_of(axes[:count])
    indices = [aligned(as_factor(at), indexed) for at in axes[:count]]
    return SCATTER(spread(value, labels_of(axes)), *indices, shape=shape)
