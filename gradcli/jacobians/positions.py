"""Where a term's entries lie along one axis, as a function of its labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from math import lcm, prod
from operator import add
from typing import NamedTuple, TypeAlias

from gradcli.graph.node import Node
from gradcli.ops.constants import iota, scalar
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import BROADCAST, reshape, sliced, transpose
from gradcli.simplify.factors import Factor, Label, aligned, labels_of, new_label, volume


class Run(NamedTuple):
    """Evenly spaced positions, counted off by the labels in C order. No label has size 1."""

    along: range
    labels: tuple[Label, ...]


Position: TypeAlias = Run | Factor  # a factor holds the positions as integers
Assignment: TypeAlias = Mapping[Label, Position]


def new_run(along: range) -> Run:
    return Run(along, (new_label(len(along)),) if len(along) != 1 else ())


def whole_run(*labels: Label) -> Run:
    return Run(range(volume(labels)), labels)


def as_factor(position: Position) -> Factor:
    if isinstance(position, Factor):
        return position
    along, labels = position
    if not labels:
        return Factor(scalar(along[0]), ())
    return Factor(reshape(sliced(iota(max(along[0], along[-1]) + 1), [along]), [x.size for x in labels]), labels)


def within(outer: range, position: Position) -> Position:
    """`outer[position]`."""
    if isinstance(position, Run):
        first, step = outer[position.along[0]], outer.step * position.along.step
        return Run(range(first, first + step * len(position.along), step), position.labels)
    node = position.node if outer.step == 1 else position.node * outer.step
    return Factor(node + outer.start if outer.start else node, position.labels)


def raveled(positions: Sequence[Position], shape: Sequence[int]) -> Position:
    """The position in the flattened array."""
    if len(positions) == 1:
        return positions[0]
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    runs = [position for position in positions if isinstance(position, Run)]
    if len(runs) == len(positions):
        steps: Counter[Label] = Counter()
        for run, stride in zip(runs, strides):
            for place, label in enumerate(run.labels):
                steps[label] += stride * run.along.step * volume(run.labels[place + 1 :])
        labels = tuple(steps)
        first, step = sum(run.along[0] * s for run, s in zip(runs, strides)), steps[labels[-1]] if labels else 1
        if step and all(steps[outer] == steps[inner] * inner.size for outer, inner in zip(labels, labels[1:])):
            return Run(range(first, first + step * volume(labels), step), labels)
    labels = labels_of(positions)
    parts = [as_factor(within(range(0, n * s, s), p)) for p, n, s in zip(positions, shape, strides)]
    return Factor(reduce(add, [aligned(part, labels) for part in parts]), labels)


def read(node: Node, positions: Sequence[Position]) -> Factor:
    """The elements at these positions of an array, which broadcasts to as many axes."""
    while node.op is BROADCAST:
        node = node.args[0]
    own = [(size, at) for size, at in zip(node.shape, positions[len(positions) - node.ndim :]) if size != 1]
    node = reshape(node, [size for size, _ in own])
    node = sliced(node, [at.along if isinstance(at, Run) else range(size) for size, at in own])
    axes: list[tuple[int, Position]] = []
    for size, at in own:
        axes += [(label.size, whole_run(label)) for label in at.labels] if isinstance(at, Run) else [(size, at)]
    node = reshape(node, [size for size, _ in axes])
    uses = Counter(label for _, at in axes for label in at.labels)
    plain = [axis for axis, (_, at) in enumerate(axes) if isinstance(at, Run) and uses[at.labels[0]] == 1]
    indices = {axis: as_factor(at) for axis, (_, at) in enumerate(axes) if axis not in plain}
    gathered = labels_of(indices.values())
    if indices:
        node = GATHER(transpose(node, [*indices, *plain]), *[aligned(index, gathered) for index in indices.values()])
    return Factor(node, gathered + labels_of(axes[axis][1] for axis in plain))


def assigned(factor: Factor, values: Assignment) -> Factor:
    """The factor with some of its labels written as functions of others."""
    if values.keys().isdisjoint(factor.labels):
        return factor
    return read(factor.node, [values.get(label) or whole_run(label) for label in factor.labels])


def moved(position: Position, values: Assignment) -> Position:
    """Likewise for a position."""
    if isinstance(position, Factor):
        return assigned(position, values)
    if values.keys().isdisjoint(position.labels):
        return position
    digits = [values.get(label) or whole_run(label) for label in position.labels]
    return within(position.along, raveled(digits, [label.size for label in position.labels]))


def meeting(a: range, b: range) -> tuple[range, range]:
    """Where in each of two ranges their common values are, in the order of `b`."""
    low, high = max(min(r[0], r[-1]) for r in (a, b)), min(max(r[0], r[-1]) for r in (a, b))
    rising, period = a if a.step > 0 else a[::-1], lcm(a.step, b.step)
    rising = rising[max(0, -((rising.start - low) // rising.step)) :]
    first = next((value for value in rising[: period // rising.step] if value in b), None)
    if first is None:
        return range(0), range(0)
    common = range(first, high + 1, period)[:: 1 if b.step > 0 else -1]

    def places(r: range) -> range:
        start, step = r.index(common[0]), common.step // r.step
        return range(start, start + step * len(common), step)

    return places(a), places(b)
