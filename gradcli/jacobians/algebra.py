"""Pushing a symbolic identity through a linear graph, to get its matrix as a sum of structured terms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from math import prod

from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import dependents, keeping_origin, ordered
from gradcli.jacobians.differences import is_outer_sum, self_overlap
from gradcli.jacobians.positions import Position, as_factor, new_run, raveled, read, whole_run, within
from gradcli.jacobians.terms import Equation, Join, Term, common_factors, constrained, summed_alike, without
from gradcli.ops.arithmetic import CONJ, IMAG, REAL, TIMES_I, add, discard, div, equal, keep, mul, neg, sub, where
from gradcli.ops.constants import iota
from gradcli.ops.contraction import CONTRACT, InverseProduct
from gradcli.ops.elementwise import CAST, cast
from gradcli.ops.indexing import GATHER, SCATTER, counted_axis
from gradcli.ops.reductions import CUMSUM, SUM
from gradcli.ops.shapes import BROADCAST, CONCATENATE, EMBED, RESHAPE, SLICE, TRANSPOSE, broadcast, reshape
from gradcli.simplify.factors import Factor, aligned, labels_of, volume

MOST_TERMS = 128
_MOST_ALIKE = 32  # terms at the same places that are kept apart, because their sum is far larger than they are


class Unsuited(Exception):
    """The graph has an operation without a rule here, or no structure worth keeping."""


class Algebra:
    """The matrices of the nodes that are linear in `source`.

    With `batched`, the source's first axis has no columns: each basis vector is in every row at once.
    """

    join: Join | None = None

    def __init__(self, source: Node, batched: bool = False) -> None:
        self.source = source
        axes = tuple(new_run(range(size)) for size in source.shape)
        identity = Term(axes, axes[batched:], labels_of(axes), source.dtype)
        self.terms: dict[Node, list[Term]] = {source: [identity.tidied()] if source.size else []}

    def of(self, image: Node) -> list[Term]:
        nodes = ordered([image], self.terms)
        linear = dependents(nodes, [node for node in nodes if node in self.terms])
        with keeping_origin() as space:
            for node in nodes:
                if node in linear and node not in self.terms:
                    if not (rule := node.op.entry_in(_RULES)):
                        raise Unsuited
                    space.span, space.derived = node.span, True
                    found = rule(self, node) if node.size else []
                    tidy = {id(term) for arg in node.args for term in self.terms.get(arg, ())}
                    terms = _collected(term if id(term) in tidy else term.tidied() for term in found if term)
                    self.terms[node] = self.squeezed(terms, node)
        return self.terms.get(image, [])

    def squeezed(self, terms: list[Term], node: Node) -> list[Term]:
        if len(terms) > MOST_TERMS:
            raise Unsuited
        return terms

    def operand(self, node: Node, place: int = 0) -> list[Term]:
        """An argument's terms. One that is not linear is a void."""
        return self.terms.get(node.args[place], [])

    def widened(self, node: Node, place: int = 0) -> list[Term]:
        """An argument's terms, broadcast to the node's shape."""
        shape, added = node.args[place].shape, node.ndim - node.args[place].ndim
        if shape == node.shape:
            return self.operand(node, place)
        return [
            term.at(
                term.rows[axis - added] if axis >= added and shape[axis - added] == size else new_run(range(size))
                for axis, size in enumerate(node.shape)
            )
            for term in self.operand(node, place)
        ]


def _collected(terms: Iterable[Term]) -> list[Term]:
    """Add up terms that have the same places, where that makes nothing larger or there are too many."""
    groups: dict[object, list[Term]] = {}
    for term in terms:
        group = groups.setdefault((term.rows, term.columns), [])
        for place, other in enumerate(group):
            rest, other_rest = without(term.factors, other.factors), without(other.factors, term.factors)
            if volume(labels_of(rest + other_rest)) <= _largest([term, other], rest + other_rest):
                group[place] = summed_alike([other, term], without(other.factors, other_rest))
                break
        else:
            group.append(term)
    collected = []
    for group in groups.values():
        small = volume(group[0].placed_labels) <= len(group) * _largest(group)
        collected += [summed_alike(group)] if len(group) > (4 if small else _MOST_ALIKE) else group
    return collected


def _largest(terms: Sequence[Term], also: Sequence[Factor] = ()) -> int:
    return max((factor.node.size for factor in [*also, *(f for term in terms for f in term.factors)]), default=1)


Rule = Callable[[Algebra, Node], Iterable[Term | None]]
_RULES: dict[Primitive | type, Rule] = {}


def _rule(*operations: Primitive | type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(operations, rule))
        return rule

    return register


def _negated(terms: Iterable[Term]) -> list[Term]:
    return [term._replace(scale=-term.scale) for term in terms]


@_rule(neg)
def _negate(algebra: Algebra, node: Node) -> list[Term]:
    return _negated(algebra.operand(node))


@_rule(add, sub)
def _add(algebra: Algebra, node: Node) -> list[Term]:
    second = algebra.widened(node, 1)
    terms = algebra.widened(node, 0) + (second if node.op is add else _negated(second))
    if is_outer_sum(node):
        terms = _with_data_added(terms)
    if not (overlap := self_overlap(node, algebra.terms)):
        return terms
    same, weight, element = overlap
    terms = [term.applying(read(cast(~same, node.dtype), term.rows), operator.mul) for term in terms]
    return terms + algebra.of(keep(same, weight) * element) if weight else terms


def _with_data_added(terms: list[Term]) -> list[Term]:
    """Terms at the same places are added now, large as their sum is, since their factors may share an offset.

    Kept apart, X[i] - X[j] would be multiplied out into products of the offsets, which cancel.
    """
    groups: dict[object, list[Term]] = {}
    for term in map(Term.tidied, terms):
        groups.setdefault((term.rows, term.columns), []).append(term)
    return [summed_alike(group, common_factors(group)) if len(group) > 1 else group[0] for group in groups.values()]


@_rule(mul, div)
def _scale(algebra: Algebra, node: Node) -> list[Term]:
    place, operation = int(node.args[0] not in algebra.terms), operator.mul if node.op is mul else operator.truediv
    return [term.applying(read(node.args[1 - place], term.rows), operation) for term in algebra.widened(node, place)]


@_rule(where)
def _choose(algebra: Algebra, node: Node) -> list[Term]:
    taken = [term.only_where(read(node.args[0], term.rows)) for term in algebra.widened(node, 1)]
    return taken + [
        term.applying(read(node.args[0], term.rows), lambda x, condition: discard(condition, x))
        for term in algebra.widened(node, 2)
    ]


@_rule(CAST, CONJ, REAL, IMAG, TIMES_I)
def _convert(algebra: Algebra, node: Node) -> Iterable[Term]:
    each_factor = node.op in (CAST, CONJ) and node.dtype.itemsize >= node.args[0].dtype.itemsize
    for term in algebra.operand(node):
        if not each_factor or node.args[0].is_complex > node.is_complex:
            term = term.collapsed()
        factors = tuple(Factor(node.with_args([x]), labels) for x, labels in term.factors)
        yield term._replace(factors=factors, dtype=node.dtype)


@_rule(BROADCAST)
def _broadcast(algebra: Algebra, node: Node) -> list[Term]:
    return algebra.widened(node)


@_rule(TRANSPOSE)
def _transpose(algebra: Algebra, node: Node) -> list[Term]:
    return [term.at(term.rows[axis] for axis in node.params["order"]) for term in algebra.operand(node)]


@_rule(SUM)
def _sum(algebra: Algebra, node: Node) -> list[Term]:
    axes = node.params["axes"]
    return [term.at(row for axis, row in enumerate(term.rows) if axis not in axes) for term in algebra.operand(node)]


@_rule(CUMSUM)
def _running_sum(algebra: Algebra, node: Node) -> Iterable[Term]:
    axis = node.params["axis"]
    for term in algebra.operand(node):
        rows = list(term.rows)
        before, rows[axis] = as_factor(rows[axis]), new_run(range(node.shape[axis]))
        labels = labels_of([rows[axis], before])
        reached = aligned(before, labels) <= aligned(as_factor(rows[axis]), labels)
        yield term.at(rows).only_where(Factor(reached, labels))


@_rule(CONTRACT)
def _contract(algebra: Algebra, node: Node) -> Iterable[Term]:
    place = int(node.args[0] not in algebra.terms)
    labels, fixed = node.params["labels"], node.args[1 - place]
    for term in algebra.operand(node, place):
        axes: dict[int, Position] = {name: new_run(range(size)) for name, size in zip(labels[1 - place], fixed.shape)}
        axes.update(zip(labels[place], term.rows))
        factor = read(fixed, [axes[name] for name in labels[1 - place]])
        yield term.at(axes[name] for name in labels[2]).applying(factor, operator.mul)


@_rule(InverseProduct)
def _solve(algebra: Algebra, node: Node) -> Iterable[Term]:
    matrix, size = node.args[0], node.shape[-2]
    identity = cast(equal(reshape(iota(size), (size, 1)), iota(size)), node.dtype)
    inverse = node.with_args([matrix, broadcast(identity, matrix.shape)])
    for term in algebra.operand(node, 1):
        *stack, inner, column = term.rows
        row = new_run(range(size))
        yield term.at([*stack, row, column]).applying(read(inverse, [*stack, row, inner]), operator.mul)


@_rule(EMBED)
def _embed(algebra: Algebra, node: Node) -> list[Term]:
    return [term.at(map(within, node.params["ranges"], term.rows)) for term in algebra.operand(node)]


@_rule(CONCATENATE)
def _concatenate(algebra: Algebra, node: Node) -> Iterable[Term]:
    axis, start = node.params["axis"], 0
    for place, part in enumerate(node.args):
        along, start = range(start, start + part.shape[axis]), start + part.shape[axis]
        for term in algebra.operand(node, place):
            yield term.at(within(along, row) if i == axis else row for i, row in enumerate(term.rows))


@_rule(SCATTER)
def _scatter(algebra: Algebra, node: Node) -> Iterable[Term]:
    updates, *indices = node.args
    count = updates.ndim + len(indices) - node.ndim
    for term in algebra.operand(node):
        yield term.at([*(_index_at(index, term.rows[:count]) for index in indices), *term.rows[count:]])


@_rule(GATHER)
def _gather(algebra: Algebra, node: Node) -> Iterable[Term | None]:
    x, *indices = node.args
    for term in algebra.operand(node):
        front = [new_run(range(size)) for size in node.shape[: node.ndim + len(indices) - x.ndim]]
        equations = [(row, _index_at(index, front), size) for row, index, size in zip(term.rows, indices, x.shape)]
        yield constrained(term.at([*front, *term.rows[len(indices) :]]), equations, algebra.join)


def _index_at(index: Node, positions: Sequence[Position]) -> Position:
    """An index array's values. One that only counts along an axis, as in `take_along_axis`, keeps its structure."""
    if (axis := counted_axis(index)) is not None:
        return positions[axis]
    return read(index, positions)


@_rule(SLICE)
def _slice(algebra: Algebra, node: Node) -> Iterable[Term | None]:
    for term in algebra.operand(node):
        rows, equations = list(term.rows), []
        for axis, (along, size) in enumerate(zip(node.params["ranges"], node.args[0].shape)):
            if along != range(size):
                rows[axis] = new_run(range(len(along)))
                equations.append((term.rows[axis], within(along, rows[axis]), size))
        yield constrained(term.at(rows), equations, algebra.join)


@_rule(RESHAPE)
def _reshape(algebra: Algebra, node: Node) -> Iterable[Term | None]:
    before, groups = node.args[0].shape, _matching_axes(node.args[0].shape, node.shape)
    for term in algebra.operand(node):
        rows: list[Position] = [whole_run()] * node.ndim
        equations: list[Equation] = []
        for old, new in groups:
            flat = raveled([term.rows[axis] for axis in old], [before[axis] for axis in old])
            for axis in new:
                rows[axis] = flat if len(new) == 1 else new_run(range(node.shape[axis]))
            if len(new) > 1:
                split = whole_run(*labels_of(rows[axis] for axis in new))
                equations.append((flat, split, len(split.along)))
        yield constrained(term.at(rows), equations, algebra.join)


def _matching_axes(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest groups of axes, those of size 1 aside, that hold the same elements before and after a reshape."""
    ends = [{axis: prod(shape[: axis + 1]) for axis, n in enumerate(shape) if n != 1} for shape in (before, after)]
    edges = [1, *sorted({*ends[0].values()} & {*ends[1].values()})]
    return [
        ([i for i, end in ends[0].items() if low < end <= high], [i for i, end in ends[1].items() if low < end <= high])
        for low, high in zip(edges, edges[1:])
    ]


def diagonal_terms(terms: Sequence[Term], shape: Shape) -> list[Term]:
    """The entries whose last rows equal their columns, which are along axes of this shape. They have no columns."""
    found = [
        constrained(term._replace(columns=()), list(zip(term.rows[::-1], term.columns[::-1], shape[::-1])))
        for term in terms
    ]
    return _collected(term.tidied() for term in found if term)
