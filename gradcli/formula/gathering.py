"""Reading and adding at positions held in arrays, in index notation."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    ONE,
    Operand,
    Size,
    Sizes,
    Sum,
    applied,
    delta,
    inside,
    lone_factor,
    relabelled,
    sizes_in,
    times,
    written,
)
from gradcli.formula.arrays import as_key, linear, placed_at
from gradcli.formula.expression import Expr
from gradcli.formula.joint import Joint
from gradcli.formula.picking import aligned, squeezed, unit_axes
from gradcli.formula.pointwise import one_hot
from gradcli.formula.summation import summed
from gradcli.formula.translate import Translator, rule


def _indices(t: Translator, indices: Sequence[Joint], shape: Sizes) -> list[Sum]:
    """Index arrays in the labels of the shape that they broadcast to. NumPy needs no help with negative ones."""
    found = []
    for index in indices:
        terms = aligned(t.settled(index), index.shape, shape)
        if (lone := lone_factor(terms)) and lone[0].name == "position":
            terms = applied("whole", inside(*lone))
        found.append(terms)
    return found


def _counted_label(index: Sum, size: Size) -> int | None:
    """The label along which an index runs through a whole axis of this size."""
    lone = lone_factor(index)
    return lone[1][0] if lone and lone[0].name == "iota" and lone[0].shape == (size,) else None


@rule("gather")
def _gather(t: Translator, joint: Joint) -> Sum:
    source, *others = joint.args
    count = len(others)
    rank = len(joint.shape) - len(source.shape) + count
    indices = _indices(t, others, joint.shape[:rank])
    # The indexed axes get labels past the result's, and keep them unless their index only counts.
    past = len(joint.shape)
    counted = [_counted_label(index, size) for index, size in zip(indices, source.shape)]
    if None not in counted:
        return relabelled(t[source], [*counted, *range(rank, past)])  # type: ignore[list-item]
    terms = relabelled(t[source], [*range(past, past + count), *range(rank, past)])

    def picked(operand: Operand, labels: list[int]) -> Sum:
        used = [indices[label - past] for label in labels if label >= past]
        if not used:
            return ONE
        rest, varying = labels[: -len(used)], sorted(sizes_in(*used))
        shape = tuple(joint.shape[label] for label in varying)
        operands = [
            Operand(relabelled(i, {old: new for new, old in enumerate(varying)}), shape, "broadcast") for i in used
        ]
        # One indexed axis stays where its array has it, as in A[:, i].
        lone = lone_factor(operand.terms)
        skipped = lone[1].index(len(rest)) if lone and len(used) == 1 and len(lone[1]) == len(labels) else 0
        order = [*range(skipped), *range(len(rest), len(labels)), *range(skipped, len(rest))]
        array = Operand(
            relabelled(operand.terms, {old: new for new, old in enumerate(order)}),
            tuple(operand.shape[k] for k in order),
        )
        result = [*rest[:skipped], *varying, *rest[skipped:]]

        def spelled(x: Expr, *keys: Expr) -> Expr:
            return write.index(x, *[write.span()] * skipped, *map(as_key, keys))

        sizes = tuple(joint.shape[label] for label in result)
        return relabelled(written(("gather", skipped), spelled, [array, *operands], sizes), result)

    return linear(terms, joint.shape + source.shape[:count], range(past, past + count), picked, "picking")


@rule("scatter")
def _scatter(t: Translator, joint: Joint) -> Sum:
    updates, *others = joint.args
    count, past = len(others), len(joint.shape)
    rank = len(updates.shape) - past + count
    front = updates.shape[:rank]
    indices = _indices(t, others, front)
    terms = relabelled(t[updates], [*range(past, past + rank), *range(count, past)])
    counted = [_counted_label(index, size) for index, size in zip(indices, joint.shape)]
    if {*counted, *unit_axes(front)} >= set(range(rank)):  # no two updates meet, so it is a product
        selectors = [
            _selector(t, relabelled(index, range(past, past + rank)), axis, joint.shape[axis])
            for axis, index in enumerate(indices)
        ]
        if all(selectors):
            terms = squeezed(times(terms, *filter(None, selectors)), {past + axis for axis in unit_axes(front)})
            return summed(terms, dict(enumerate(front, past)), t.sizing.number)

    def placed(operand: Operand, labels: list[int]) -> Sum:
        rest = labels[: len(labels) - rank]
        order = [*range(len(rest), len(labels)), *range(len(rest))]
        added = relabelled(operand.terms, {old: new for new, old in enumerate(order)})
        # An index must have the updates' whole shape if no other does.
        form = "broadcast" if len(sizes_in(*indices)) == rank else "full"
        operands = [Operand(added, tuple(operand.shape[k] for k in order), "broadcast")]
        operands += [Operand(index, front, form) for index in indices]
        result = [*range(count), *rest]
        return relabelled(placed_at(t, [None] * count, operands, tuple(joint.shape[k] for k in result)), result)

    return linear(terms, joint.shape + front, range(past, past + rank), placed, "placing")


def _selector(t: Translator, index: Sum, label: int, size: Size) -> Sum | None:
    """1 where the index names the position along `label`."""
    if (counted := _counted_label(index, size)) is not None:
        return delta(counted, label, size)
    return one_hot(t, index, relabelled(t.counter(size), [label]))


@rule("nonzero")
def _nonzero(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    holds, rank = t.operand(arg, "condition"), len(arg.shape)
    t.sizing.count(joint.shape[1], t.called(joint, "sum", holds, shape=()))

    def spelled(mask: Expr) -> Expr:
        if rank == 1:
            return write.make("index", "true positions", t.renderer.full(t.counter(arg.shape[0]), arg.shape), mask)
        places = [t.renderer.full(relabelled(t.counter(size), [k]), arg.shape) for k, size in enumerate(arg.shape)]
        return write.call("array", [write.index(along, mask) for along in places])

    found = written(("nonzero",), spelled, [holds], joint.shape[rank == 1 :], maybe_integer=True)
    return relabelled(found, [1]) if rank == 1 else found


@rule("last_writer")
def _last_writer(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    last = len(arg.shape) - 1
    places = relabelled(t.settled(arg), [*range(last), last + 1])
    hits = applied("==", places, relabelled(t.counter(joint.shape[-1]), [last]), is_mask=True)
    writers = applied("where", hits, relabelled(t.counter(arg.shape[-1]), [last + 1]), {(): -1})
    return t.called(joint, "max", Operand(writers, (*joint.shape, arg.shape[-1])), axis=-1)
