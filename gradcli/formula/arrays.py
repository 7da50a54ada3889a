"""Rearranging, indexing and reducing, in index notation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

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
    total,
    written,
)
from gradcli.formula.expression import Expr
from gradcli.formula.joint import Joint, agreed
from gradcli.formula.kronecker import as_matrix
from gradcli.formula.picking import aligned, squeezed, unit_axes
from gradcli.formula.pointwise import one_hot
from gradcli.formula.sizes import is_unit
from gradcli.formula.summation import ready_to_sum, summed
from gradcli.formula.translate import Translator, rule


def linear(
    terms: Sum, shape: Sizes, axes: Sequence[int], apply: Callable[[Operand, list[int]], Sum], whole: bool = True
) -> Sum:
    """A linear operation along `axes`, applied only to the factors that vary along them.

    `apply` gets those as an operand, and the label of each of its axes. Unless `whole`, it lacks the constant ones.
    """

    def parts() -> Iterator[Sum]:
        for factors, coefficient in ready_to_sum(terms).items():
            moved = tuple(factor for factor in factors if any(label in axes for label in factor[1]))
            labels = sorted({*sizes_in([moved]), *(axes if whole else ())})
            inner = relabelled({moved: 1}, {label: place for place, label in enumerate(labels)})
            outside = {tuple(factor for factor in factors if factor not in moved): coefficient}
            yield times(outside, apply(Operand(inner, tuple(shape[label] for label in labels)), labels))

    return total(parts())


@rule("transpose")
def _transpose(t: Translator, joint: Joint) -> Sum:
    return relabelled(t[joint.args[0]], {old: new for new, old in enumerate(joint["order"])})


@rule("broadcast")
def _broadcast(t: Translator, joint: Joint) -> Sum:
    return aligned(t[joint.args[0]], joint.args[0].shape, joint.shape)


def _without_units(terms: Sum, shape: Sizes, keep: int | None = None) -> tuple[Sum, list[int]]:
    """A value without its axes of size 1, and the axes that are left."""
    units = unit_axes(shape) - {keep}
    left = [axis for axis in range(len(shape)) if axis not in units]
    return relabelled(squeezed(terms, units), {old: new for new, old in enumerate(left)}), left


@rule("reshape")
def _reshape(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    terms, old = _without_units(t[arg], arg.shape)
    new = [axis for axis, size in enumerate(joint.shape) if not is_unit(size)]
    before, after = tuple(arg.shape[axis] for axis in old), tuple(joint.shape[axis] for axis in new)
    if before == after:
        return relabelled(terms, new)
    if matrix := as_matrix(t, terms, before, after):
        return relabelled(matrix, new)

    def reshaped(operand: Operand, _: list[int]) -> Sum:
        if operand.terms == ONE:
            return ONE
        if len(after) == 1:
            return t.called(joint, "ravel", operand, shape=after)
        return t.called(joint, "reshape", operand, t.renderer.shape(after), shape=after)

    return relabelled(linear(terms, before, range(len(before)), reshaped), new)


def _key(t: Translator, ranges: Sequence[range], lengths: Size) -> Expr:
    """The index that picks these ranges, one for each sample, from an axis of these lengths."""

    def bound(places: Size) -> Expr:
        from_end = {place - length for place, length in zip(places, lengths)}
        if len(set(places)) > 1 and len(from_end) == 1:
            return write.plain(from_end.pop())
        return t.renderer.size(places)

    if all(len(picks) == 1 for picks in ranges):
        return bound(tuple(picks[0] for picks in ranges))
    if not any(ranges):
        return write.span(stop=write.plain(0))
    step = agreed(picks.step for picks in ranges if len(picks) > 1)
    first = tuple(picks.start for picks in ranges)
    at_start = all(place == (0 if step > 0 else n - 1) for place, n in zip(first, lengths))
    at_end = all(picks and not 0 <= picks[-1] + step < n for picks, n in zip(ranges, lengths))
    stop = None if at_end else bound(tuple(picks.stop for picks in ranges))
    return write.span(None if at_start else bound(first), stop, None if step == 1 else write.plain(step))


def _keys(t: Translator, joint: Joint, whole: Sizes) -> dict[int, Expr]:
    """The index along each axis of `whole` that is not taken entire."""
    ranges = zip(*joint.each("ranges"))
    return {
        axis: _key(t, picks, lengths)
        for axis, (picks, lengths) in enumerate(zip(ranges, whole))
        if picks != tuple(map(range, lengths))
    }


@rule("slice")
def _slice(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    keys = _keys(t, joint, arg.shape)

    def sliced(operand: Operand, labels: list[int]) -> Sum:
        if not labels:
            return ONE
        key = tuple(keys.get(label, write.span()) for label in labels)
        kept = [label for label, part in zip(labels, key) if part.kind == "slice"]
        shape = tuple(joint.shape[label] for label in kept)
        return relabelled(written(("slice", tuple(write.key_of(key))), lambda x: write.index(x, *key), [operand], shape), kept)

    return linear(t[arg], arg.shape, list(keys), sliced, whole=False)


def _placed(t: Translator, key: Sequence[Expr | None], operands: list[Operand], shape: Sizes) -> Sum:
    """Zeros, with the first operand added at a key. The other operands stand where the key has None."""

    def spelled(added: Expr, *indices: Expr) -> Expr:
        remaining = iter(indices)
        zeros = write.call("zeros", t.renderer.shape(shape))
        return write.add_at(zeros, [part or _as_key(next(remaining)) for part in key], added)

    return written(("placed", tuple(key)), spelled, operands, shape, maybe_integer=False)


@rule("embed")
def _embed(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    keys = _keys(t, joint, joint.shape)

    def placed(operand: Operand, labels: list[int]) -> Sum:
        key = [keys.get(label, write.span()) for label in labels]
        kept = [place for place, part in enumerate(key) if part.kind == "slice"]
        added = squeezed(operand.terms, set(range(len(key))) - set(kept))
        added = relabelled(added, {old: new for new, old in enumerate(kept)})
        operand = Operand(added, tuple(operand.shape[place] for place in kept), "broadcast")
        return relabelled(_placed(t, key, [operand], tuple(joint.shape[label] for label in labels)), labels)

    return linear(t[arg], arg.shape, list(keys), placed)


@rule("concatenate")
def _concatenate(t: Translator, joint: Joint) -> Sum:
    parts = [t.settled(arg) for arg in joint.args]
    if not any(parts):
        return {}
    axis = joint["axis"]
    stacked = all(is_unit(arg.shape[axis]) for arg in joint.args)
    kept = [place for place, size in enumerate(joint.shape) if place == axis or not is_unit(size)]
    operands = []
    for arg, part in zip(joint.args, parts):
        terms, left = _without_units(part, arg.shape, None if stacked else axis)
        operands.append(Operand(terms, tuple(arg.shape[place] for place in left)))
    place = kept.index(axis)

    def spelled(*items: Expr) -> Expr:
        if stacked and not place:
            rows = [item.args[0] if item.kind == "call" and item.value == "array" else item for item in items]
            return write.call("array", rows)
        return write.call("stack" if stacked else "concatenate", list(items), **({"axis": place} if place else {}))

    return relabelled(written(("joined", place), spelled, operands, tuple(joint.shape[k] for k in kept)), kept)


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
        operands = [Operand(relabelled(i, {old: new for new, old in enumerate(varying)}), shape, "broadcast") for i in used]  # fmt: skip
        # One indexed axis stays where its array has it, as in A[:, i].
        lone = lone_factor(operand.terms)
        skipped = lone[1].index(len(rest)) if lone and len(used) == 1 and len(lone[1]) == len(labels) else 0
        order = [*range(skipped), *range(len(rest), len(labels)), *range(skipped, len(rest))]
        array = Operand(relabelled(operand.terms, {old: new for new, old in enumerate(order)}), tuple(operand.shape[k] for k in order))  # fmt: skip
        result = [*rest[:skipped], *varying, *rest[skipped:]]

        def spelled(x: Expr, *keys: Expr) -> Expr:
            return write.index(x, *[write.span()] * skipped, *map(_as_key, keys))

        sizes = tuple(joint.shape[label] for label in result)
        return relabelled(written(("gather", skipped), spelled, [array, *operands], sizes), result)

    return linear(terms, joint.shape + source.shape[:count], range(past, past + count), picked, whole=False)


def _as_key(index: Expr) -> Expr:
    """`x[arange(n)[mask]]` is `x[mask]`."""
    return index.args[1] if index.kind == "index" and index.value == "true positions" else index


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
        return relabelled(_placed(t, [None] * count, operands, tuple(joint.shape[k] for k in result)), result)

    return linear(terms, joint.shape + front, range(past, past + rank), placed)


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
