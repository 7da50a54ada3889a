"""Reading and adding at positions held in arrays, in index notation."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.formula import expression as write
from gradcli.formula.algebra.broadcasting import aligned, squeezed, unit_axes
from gradcli.formula.algebra.summation import summed
from gradcli.formula.algebra.sums import (
    ONE,
    Operand,
    Size,
    Sizes,
    Sum,
    applied,
    delta,
    inside,
    lone_factor,
    opaque,
    relabelled,
    renumbered,
    sizes_in,
    times,
)
from gradcli.formula.expression import Expr
from gradcli.formula.rules.per_element import one_hot
from gradcli.formula.rules.reshaping import as_key, linear, placed_at
from gradcli.formula.rules.translator import Translator, rule
from gradcli.formula.sizes.zipped import ZippedNode
from gradcli.functions.indexing import NONZERO
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.overwriting import LAST_WRITER


def _indices(t: Translator, indices: Sequence[ZippedNode], shape: Sizes) -> list[Sum]:
    """Index arrays in the labels of the shape that they broadcast to. NumPy needs no help with negative ones."""
    found = []
    for index in indices:
        terms = aligned(t.final(index), index.shape, shape)
        if (lone := lone_factor(terms)) and lone[0].name == "position":
            terms = applied("whole", inside(*lone))
        found.append(terms)
    return found


def _counted_label(index: Sum, size: Size) -> int | None:
    """The label along which an index runs through a whole axis of this size."""
    lone = lone_factor(index)
    return lone[1][0] if lone and lone[0].name == "iota" and lone[0].shape == (size,) else None


@rule(GATHER)
def _gather(t: Translator, node: ZippedNode) -> Sum:
    source, *others = node.args
    count = len(others)
    rank = len(node.shape) - len(source.shape) + count
    indices = _indices(t, others, node.shape[:rank])
    # The indexed axes get labels past the result's, and keep them unless their index only counts.
    past = len(node.shape)
    counted = [_counted_label(index, size) for index, size in zip(indices, source.shape)]
    if None not in counted:
        return relabelled(t[source], [*counted, *range(rank, past)])  # type: ignore[list-item]
    terms = relabelled(t[source], [*range(past, past + count), *range(rank, past)])

    def picked(operand: Operand, labels: list[int]) -> Sum:
        used = [indices[label - past] for label in labels if label >= past]
        if not used:
            return ONE
        rest, varying = labels[: -len(used)], sorted(sizes_in(*used))
        shape = tuple(node.shape[label] for label in varying)
        operands = [Operand(renumbered(i, varying), shape, "broadcast") for i in used]
        # One indexed axis stays where its array has it, as in A[:, i].
        lone = lone_factor(operand.terms)
        skipped = lone[1].index(len(rest)) if lone and len(used) == 1 and len(lone[1]) == len(labels) else 0
        order = [*range(skipped), *range(len(rest), len(labels)), *range(skipped, len(rest))]
        array = Operand(
            renumbered(operand.terms, order),
            tuple(operand.shape[k] for k in order),
        )
        result = [*rest[:skipped], *varying, *rest[skipped:]]

        def spelled(x: Expr, *keys: Expr) -> Expr:
            return write.index(x, *[write.span()] * skipped, *map(as_key, keys))

        sizes = tuple(node.shape[label] for label in result)
        return relabelled(opaque(("gather", skipped), spelled, [array, *operands], sizes), result)

    return linear(terms, node.shape + source.shape[:count], range(past, past + count), picked, "read")


@rule(SCATTER)
def _scatter(t: Translator, node: ZippedNode) -> Sum:
    updates, *others = node.args
    count, past = len(others), len(node.shape)
    rank = len(updates.shape) - past + count
    front = updates.shape[:rank]
    indices = _indices(t, others, front)
    terms = relabelled(t[updates], [*range(past, past + rank), *range(count, past)])
    counted = [_counted_label(index, size) for index, size in zip(indices, node.shape)]
    if {*counted, *unit_axes(front)} >= set(range(rank)):  # no two updates meet, so it is a product
        selectors = [
            _selector(t, relabelled(index, range(past, past + rank)), axis, node.shape[axis])
            for axis, index in enumerate(indices)
        ]
        if all(selectors):
            terms = squeezed(times(terms, *filter(None, selectors)), {past + axis for axis in unit_axes(front)})
            return summed(terms, dict(enumerate(front, past)), t.sizes.formula)

    def placed(operand: Operand, labels: list[int]) -> Sum:
        rest = labels[: len(labels) - rank]
        order = [*range(len(rest), len(labels)), *range(len(rest))]
        added = renumbered(operand.terms, order)
        # An index must have the updates' whole shape if no other does.
        form = "broadcast" if len(sizes_in(*indices)) == rank else "full"
        operands = [Operand(added, tuple(operand.shape[k] for k in order), "broadcast")]
        operands += [Operand(index, front, form) for index in indices]
        result = [*range(count), *rest]
        return relabelled(placed_at(t, [None] * count, operands, tuple(node.shape[k] for k in result)), result)

    return linear(terms, node.shape + front, range(past, past + rank), placed, "place")


def _selector(t: Translator, index: Sum, label: int, size: Size) -> Sum | None:
    """1 where the index names the position along `label`."""
    if (counted := _counted_label(index, size)) is not None:
        return delta(counted, label, size)
    return one_hot(t, index, relabelled(t.arange(size), [label]))


@rule(NONZERO)
def _nonzero(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    holds, rank = t.operand(arg, "condition"), len(arg.shape)
    t.sizes.count(node.shape[1], t.called(node, "sum", holds, shape=()))

    def spelled(mask: Expr) -> Expr:
        if rank == 1:
            return write.make("index", "true positions", t.renderer.full(t.arange(arg.shape[0]), arg.shape), mask)
        places = [t.renderer.full(relabelled(t.arange(size), [k]), arg.shape) for k, size in enumerate(arg.shape)]
        return write.call("array", [write.index(along, mask) for along in places])

    found = opaque(("nonzero",), spelled, [holds], node.shape[rank == 1 :], maybe_integer=True)
    return relabelled(found, [1]) if rank == 1 else found


@rule(LAST_WRITER)
def _last_writer(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    last = len(arg.shape) - 1
    places = relabelled(t.final(arg), [*range(last), last + 1])
    hits = applied("==", places, relabelled(t.arange(node.shape[-1]), [last]), is_mask=True)
    writers = applied("where", hits, relabelled(t.arange(arg.shape[-1]), [last + 1]), {(): -1})
    return t.called(node, "max", Operand(writers, (*node.shape, arg.shape[-1])), axis=-1)
