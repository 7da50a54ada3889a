"""A sparse matrix's entries, read off the algebra's terms. Indices are evaluated on the way; values stay a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from gradcli import limits
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered
from gradcli.jacobians.algebra import MOST_TERMS, Algebra, Unsuited
from gradcli.jacobians.dense import blocks, pieces, tangents_of
from gradcli.jacobians.methods import restricted
from gradcli.jacobians.positions import Assignment, Position, Run, as_factor, read, whole_run
from gradcli.jacobians.probing import BYTES_PER_ENTRY
from gradcli.jacobians.terms import Term, flat_entries, flat_values
from gradcli.ops.constants import constant, void
from gradcli.ops.indexing import SCATTER
from gradcli.ops.shapes import BROADCAST, concatenate, reshape
from gradcli.simplify.cost import work
from gradcli.simplify.factors import Factor, Label, labels_of, new_label, spread, volume

Evaluate = Callable[[Node], np.ndarray]
_MOST_NODES = 4000  # a longer graph is scalar code, which probing handles faster
_PROBES = 200  # about as many passes as finding the entries by probing would take
_ENTRIES_PER_ELEMENT = 64  # more entries than this, for each element of the largest array, are mostly masked out


def coalesced(keys: np.ndarray, values: Node) -> tuple[np.ndarray, Node]:
    """The distinct keys in order, and the sum of the values, or rows of values, at each."""
    order = np.argsort(keys, kind="stable")  # quick on the sorted runs that stencils give
    keys = keys[order]
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    places = np.empty_like(order)
    places[order] = np.cumsum(first) - 1
    keys = keys[first]
    return keys, SCATTER(values, constant(places), shape=(len(keys), *values.shape[1:]))


class SparseAlgebra(Algebra):
    """Knows the indices' values, so it can follow a gather after a scatter, and add up entries at one place."""

    def __init__(self, source: Node, evaluate: Evaluate, most: int) -> None:
        super().__init__(source)
        self.evaluate, self.most, self.joined = evaluate, most, False
        self.join = self._matches

    def require_few(self, count: int) -> None:
        if count > self.most:
            raise Unsuited

    def _matches(self, a: Position, b: Position) -> Assignment | None:
        """The values of both positions' labels at which they are equal, listed along a new label."""
        self.joined = True
        shared = tuple(label for label in a.labels if label in b.labels)
        sides = [labels_of([(None, shared), position]) for position in (a, b)]
        keys = []
        for position, labels in zip((a, b), sides):
            along = self.evaluate(spread(as_factor(position), labels)).reshape(volume(shared), -1)
            keys.append((along * volume(shared) + np.arange(volume(shared))[:, None]).ravel())
        order = np.argsort(keys[0], kind="stable")
        low, high = (np.searchsorted(keys[0][order], keys[1], side) for side in ("left", "right"))
        ends = np.cumsum(high - low)
        if not ends[-1]:
            return None
        self.require_few(int(ends[-1]))
        in_b = np.repeat(np.arange(len(low)), high - low)
        in_a = order[np.arange(ends[-1]) + (high - ends)[in_b]]
        match = new_label(len(in_b))
        values: dict[Label, Position] = {}
        for flat, labels in zip((in_a, in_b), sides):
            values.update(zip(labels, _listed(flat, [label.size for label in labels], match)))
        return values

    def squeezed(self, terms: list[Term], node: Node) -> list[Term]:
        # Unmerged, the entries would count the paths through the graph, and multiply at each step.
        crowded, joined, self.joined = len(terms) > MOST_TERMS, self.joined, False
        listed = [t for t in terms if crowded or (joined and not all(isinstance(at, Run) for at in t.rows + t.columns))]
        if not listed or not (crowded or len(listed) > 1):
            return terms
        shape = node.shape + self.source.shape
        keys, values = coalesced(*self.entries(listed, node.shape, self.source.size, 0))
        entry = new_label(len(keys))
        axes, run = _listed(keys, shape, entry), whole_run(*[entry] * (entry.size > 1))
        merged = Term(axes[: node.ndim], axes[node.ndim :], run.labels, node.dtype, (read(values, [run]),))
        return [merged.tidied(), *(term for term in terms if term not in listed)]

    def entries(self, terms: Sequence[Term], shape: Sequence[int], across: int, first: int) -> tuple[np.ndarray, Node]:
        """Each entry's key, `first + row*across + column`, and its value."""
        self.require_few(sum(volume(term.placed_labels) for term in terms))
        if prod(shape) * across >= 1 << 62:
            raise Unsuited
        keys = [
            self.evaluate(flat_entries(term, term.rows, tuple(shape))) * across
            + self.evaluate(flat_entries(term, term.columns, self.source.shape))
            + first
            for term in terms
        ]
        return np.concatenate(keys), concatenate(list(map(flat_values, terms)), 0)


def _listed(flat: np.ndarray, shape: Sequence[int], label: Label) -> tuple[Factor, ...]:
    """Flat positions as a position along each axis."""
    axes = np.unravel_index(flat, shape) if shape else ()
    return tuple(read(constant(along), [whole_run(*[label] * (label.size > 1))]) for along in axes)


def direct_entries(
    outputs: Sequence[Node], variables: Sequence[Node], picks: Sequence[range], dtype: np.dtype, evaluate: Evaluate
) -> tuple[np.ndarray, Node] | None:
    """The picked part of a Jacobian, as flat positions in order and their values. None if the algebra is unsuited."""
    known = ordered(outputs)
    largest = max(node.size for node in known)
    if len(variables) * len(known) > 10 * _MOST_NODES and largest <= _ENTRIES_PER_ELEMENT:
        return None  # The algebra takes a pass for each variable, and this is scalar code with many.
    most = min(max(1 << 22, _ENTRIES_PER_ELEMENT * largest), limits.memory_budget() // BYTES_PER_ENTRY)
    # One entry is there even for a constant output, to carry warnings.
    across, found = len(picks[1]), [(np.zeros(1, np.int64), reshape(void(dtype), (1,)))]
    try:
        left = 0
        for x, local in blocks(variables, False, picks[1]):
            seed = placeholder(x.shape, x.dtype)
            images, part = restricted(pieces(tangents_of(outputs, x, seed), dtype, False, picks[0]), seed, local, False)
            if len(dependents(ordered(images), [part])) > _MOST_NODES:
                raise Unsuited
            algebra, top = SparseAlgebra(part, evaluate, most), 0
            for image in images:
                if terms := algebra.of(image):
                    found.append(algebra.entries(terms, image.shape, across, top * across + left))
                top += image.size
            left += len(local)
    except Unsuited:
        return None
    keys, values = np.concatenate([keys for keys, _ in found]), concatenate([values for _, values in found], 0)
    del found
    if any(node.size > max(most, largest) + 1 for node in ordered([values]) if node.op is not BROADCAST):
        return None
    workspace().work_reordered += _PROBES * work(known)
    return coalesced(keys, values)
