"""Reshaping, slicing and joining, in index notation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    ONE,
    Atom,
    Labels,
    Operand,
    Product,
    Size,
    Sizes,
    Sum,
    lone_factor,
    plus,
    relabelled,
    scaled,
    sizes_in,
    times,
    total,
    written,
)
from gradcli.formula.expression import Expr
from gradcli.formula.joint import Joint, agreed
from gradcli.formula.kronecker import as_matrix
from gradcli.formula.picking import aligned, squeezed, unit_axes
from gradcli.formula.sizes import is_unit
from gradcli.formula.summation import ready_to_sum
from gradcli.formula.translate import Translator, rule


def linear(
    terms: Sum,
    shape: Sizes,
    axes: Sequence[int],
    apply: Callable[[Operand, list[int]], Sum],
    kind: Literal["mixing", "picking", "placing"] = "mixing",
) -> Sum:
    """A linear operation along `axes`, applied only to the factors that vary along them.

    `apply` gets those as an operand, and the label of each of its axes. When "picking", the operand lacks the axes
    along which it is constant. When "placing", it has the other arrays too, which reads better.
    """

    def moves(atom: Atom, labels: Labels) -> bool:
        return any(label in axes for label in labels) or (kind == "placing" and bool(labels) and atom.kind != "delta")

    def parts() -> Iterator[Sum]:
        for factors, coefficient in ready_to_sum(terms).items():
            moved = tuple(factor for factor in factors if moves(*factor[:2]))
            labels = sorted({*sizes_in([moved]), *(() if kind == "picking" else axes)})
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
    if (lone := lone_factor(t[arg])) and lone[0].name == "iota" and len(arg.shape) == 1:
        picks = [picks for [picks] in joint.each("ranges")]
        start = t.sizing.number(tuple(part.start for part in picks))
        steps = {} if is_unit(joint.shape[0]) else t.counter(joint.shape[0])
        return plus(scaled(steps, agreed(part.step for part in picks) if steps else 0), start)

    def sliced(operand: Operand, labels: list[int]) -> Sum:
        if not labels:
            return ONE
        key = tuple(keys.get(label, write.span()) for label in labels)
        kept = [label for label, part in zip(labels, key) if part.kind == "slice"]
        shape = tuple(joint.shape[label] for label in kept)
        return relabelled(
            written(("slice", tuple(write.key_of(key))), lambda x: write.index(x, *key), [operand], shape), kept
        )

    return linear(t[arg], arg.shape, list(keys), sliced, "picking")


def as_key(index: Expr) -> Expr:
    """`x[arange(n)[mask]]` is `x[mask]`."""
    return index.args[1] if index.kind == "index" and index.value == "true positions" else index


def placed_at(t: Translator, key: Sequence[Expr | None], operands: list[Operand], shape: Sizes) -> Sum:
    """Zeros, with the first operand added at a key. The other operands stand where the key has None."""

    def spelled(added: Expr, *indices: Expr) -> Expr:
        remaining = iter(indices)
        zeros = write.call("zeros", t.renderer.shape(shape))
        return write.add_at(zeros, [part or as_key(next(remaining)) for part in key], added)

    return written(("placed", tuple(key)), spelled, operands, shape, maybe_integer=False)


@rule("embed")
def _embed(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    if arg.shape == joint.shape:  # a reversal, which is its own transpose
        return _slice(t, joint)
    keys = _keys(t, joint, joint.shape)

    def placed(operand: Operand, labels: list[int]) -> Sum:
        key = [keys.get(label, write.span()) for label in labels]
        kept = [place for place, part in enumerate(key) if part.kind == "slice"]
        added = squeezed(operand.terms, set(range(len(key))) - set(kept))
        added = relabelled(added, {old: new for new, old in enumerate(kept)})
        operand = Operand(added, tuple(operand.shape[place] for place in kept), "broadcast")
        return relabelled(placed_at(t, key, [operand], tuple(joint.shape[label] for label in labels)), labels)

    terms, bands = dict(t[arg]), []
    for factors in t[arg] if len(joint.shape) == 2 and len(keys) == 1 else ():
        if band := _band(t, factors, *next(iter(keys.items())), joint.shape):
            bands.append(scaled(band, terms.pop(factors)))
    return total([*bands, linear(terms, arg.shape, list(keys), placed, "placing")])


def _band(t: Translator, factors: Product, axis: int, key: Expr, shape: Sizes) -> Sum | None:
    """A slice of the identity times a vector, placed at `key`: a stretch of one diagonal, or one element."""
    for band in factors:
        atom, labels, power = band
        if (
            atom.name != "slice"
            or power != 1
            or not ((whole := lone_factor(atom.parts[0])) and whole[0].kind == "delta")
        ):
            continue
        parts = [*atom.detail[1], write.span()][:2]
        others = tuple(factor for factor in factors if factor is not band)
        if parts.count(write.span()) != 1 or 1 - axis in sizes_in([others]):
            return None
        cut = 1 - parts.index(write.span())
        if key.kind != "slice" and parts[cut].kind != "slice" and labels == (1 - axis,) and not sizes_in([others]):
            element = placed_at(t, [key, parts[cut]][:: 1 - 2 * axis], [Operand(ONE, (), "broadcast")], shape)
            return times({others: 1}, element)
        if key.kind == "slice" and len(labels) == 2 and labels[cut] == axis != labels[1 - cut]:
            length = (atom.shape[cut],)
            picks = [key, parts[cut]][:: 1 - 2 * axis]
            positions = [Operand(_positions(t, size, pick, length), length) for size, pick in zip(shape, picks)]
            return placed_at(
                t, [None, None], [Operand(relabelled({others: 1}, {axis: 0}), length, "broadcast"), *positions], shape
            )
    return None


def _positions(t: Translator, size: Size, key: Expr, shape: Sizes) -> Sum:
    return written(
        ("slice", (key,)), lambda counter: write.index(counter, key), [Operand(t.counter(size), (size,))], shape
    )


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
