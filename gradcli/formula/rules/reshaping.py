"""Reshaping, slicing and joining, in index notation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import mul
from typing import Literal

from gradcli.formula import expression as write
from gradcli.formula.algebra.broadcasting import aligned, squeezed, unit_axes
from gradcli.formula.algebra.factoring import tidied
from gradcli.formula.algebra.summation import ready_to_sum
from gradcli.formula.algebra.sums import (
    ONE,
    Atom,
    Labels,
    Operand,
    Product,
    Size,
    Sizes,
    Sum,
    delta,
    is_unit,
    lone_factor,
    opaque,
    plus,
    relabelled,
    renumbered,
    scaled,
    sizes_in,
    times,
    total,
)
from gradcli.formula.expression import Expr
from gradcli.formula.rules.translator import Translator, rule
from gradcli.formula.sizes.zipped import ZippedNode, common_value
from gradcli.ops.shapes import BROADCAST, CONCATENATE, EMBED, RESHAPE, SLICE, TRANSPOSE


def linear(
    terms: Sum,
    shape: Sizes,
    axes: Sequence[int],
    apply: Callable[[Operand, list[int]], Sum],
    kind: Literal["mix", "read", "place"] = "mix",
) -> Sum:
    """A linear operation along `axes`, applied only to the factors that vary along them.

    `apply` gets those as an operand, and the label of each of its axes. When "read", the operand lacks the axes
    along which it is constant. When "place", it has the other arrays too, which reads better.
    """

    def moves(atom: Atom, labels: Labels) -> bool:
        return any(label in axes for label in labels) or (kind == "place" and bool(labels) and atom.kind != "delta")

    def parts() -> Iterator[Sum]:
        for factors, coefficient in ready_to_sum(terms).items():
            moved = tuple(factor for factor in factors if moves(*factor[:2]))
            labels = sorted({*sizes_in([moved]), *(() if kind == "read" else axes)})
            inner = renumbered({moved: 1}, labels)
            outside = {tuple(factor for factor in factors if factor not in moved): coefficient}
            yield times(outside, apply(Operand(inner, tuple(shape[label] for label in labels)), labels))

    return total(parts())


@rule(TRANSPOSE)
def _transpose(t: Translator, node: ZippedNode) -> Sum:
    return relabelled(t[node.args[0]], {old: new for new, old in enumerate(node["order"])})


@rule(BROADCAST)
def _broadcast(t: Translator, node: ZippedNode) -> Sum:
    return aligned(t[node.args[0]], node.args[0].shape, node.shape)


def _without_units(terms: Sum, shape: Sizes, keep: int | None = None) -> tuple[Sum, list[int]]:
    """A value without its axes of size 1, and the axes that are left."""
    units = unit_axes(shape) - {keep}
    left = [axis for axis in range(len(shape)) if axis not in units]
    return renumbered(squeezed(terms, units), left), left


@rule(RESHAPE)
def _reshape(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    terms, old = _without_units(t[arg], arg.shape)
    new = [axis for axis, size in enumerate(node.shape) if not is_unit(size)]
    before, after = tuple(arg.shape[axis] for axis in old), tuple(node.shape[axis] for axis in new)
    if before == after:
        return relabelled(terms, new)
    if matrix := _as_kronecker_products(t, terms, before, after):
        return relabelled(matrix, new)

    def reshaped(operand: Operand, _: list[int]) -> Sum:
        if operand.terms == ONE:
            return ONE
        if len(after) == 1:
            return t.called(node, "ravel", operand, shape=after)
        return t.called(node, "reshape", operand, t.renderer.shape(after), shape=after)

    return relabelled(linear(terms, before, range(len(before)), reshaped), new)


def _key(t: Translator, ranges: Sequence[range], lengths: Size) -> Expr:
    """The index that picks these ranges, one for each trial, from an axis of these lengths."""

    def bound(places: Size) -> Expr:
        from_end = {place - length for place, length in zip(places, lengths)}
        if len(set(places)) > 1 and len(from_end) == 1:
            return write.plain(from_end.pop())
        return t.renderer.size(places)

    if all(len(picks) == 1 for picks in ranges):
        return bound(tuple(picks[0] for picks in ranges))
    if not any(ranges):
        return write.span(stop=write.plain(0))
    step = common_value(picks.step for picks in ranges if len(picks) > 1)
    first = tuple(picks.start for picks in ranges)
    at_start = all(place == (0 if step > 0 else n - 1) for place, n in zip(first, lengths))
    at_end = all(picks and not 0 <= picks[-1] + step < n for picks, n in zip(ranges, lengths))
    stop = None if at_end else bound(tuple(picks.stop for picks in ranges))
    return write.span(None if at_start else bound(first), stop, None if step == 1 else write.plain(step))


def _keys(t: Translator, node: ZippedNode, whole: Sizes) -> dict[int, Expr]:
    """The index along each axis of `whole` that is not taken entire."""
    ranges = zip(*node.each("ranges"))
    return {
        axis: _key(t, picks, lengths)
        for axis, (picks, lengths) in enumerate(zip(ranges, whole))
        if picks != tuple(map(range, lengths))
    }


@rule(SLICE)
def _slice(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    keys = _keys(t, node, arg.shape)
    if (lone := lone_factor(t[arg])) and lone[0].name == "iota" and len(arg.shape) == 1:
        picks = [picks for [picks] in node.each("ranges")]
        start = t.sizes.formula(tuple(part.start for part in picks))
        steps = {} if is_unit(node.shape[0]) else t.arange(node.shape[0])
        return plus(scaled(steps, common_value(part.step for part in picks) if steps else 0), start)

    def sliced(operand: Operand, labels: list[int]) -> Sum:
        if not labels:
            return ONE
        key = tuple(keys.get(label, write.span()) for label in labels)
        kept = [label for label, part in zip(labels, key) if part.kind == "slice"]
        shape = tuple(node.shape[label] for label in kept)
        return relabelled(
            opaque(("slice", tuple(write.key_of(key))), lambda x: write.index(x, *key), [operand], shape), kept
        )

    return linear(t[arg], arg.shape, list(keys), sliced, "read")


def as_key(index: Expr) -> Expr:
    """`x[arange(n)[mask]]` is `x[mask]`."""
    return index.args[1] if index.kind == "index" and index.value == "true positions" else index


def placed_at(t: Translator, key: Sequence[Expr | None], operands: list[Operand], shape: Sizes) -> Sum:
    """Zeros, with the first operand added at a key. The other operands stand where the key has None."""

    def spelled(added: Expr, *indices: Expr) -> Expr:
        remaining = iter(indices)
        zeros = write.call("zeros", t.renderer.shape(shape))
        return write.add_at(zeros, [part or as_key(next(remaining)) for part in key], added)

    return opaque(("placed", tuple(key)), spelled, operands, shape, maybe_integer=False)


@rule(EMBED)
def _embed(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    if arg.shape == node.shape:  # a reversal, which is its own transpose
        return _slice(t, node)
    keys = _keys(t, node, node.shape)

    def placed(operand: Operand, labels: list[int]) -> Sum:
        key = [keys.get(label, write.span()) for label in labels]
        kept = [place for place, part in enumerate(key) if part.kind == "slice"]
        added = squeezed(operand.terms, set(range(len(key))) - set(kept))
        added = renumbered(added, kept)
        operand = Operand(added, tuple(operand.shape[place] for place in kept), "broadcast")
        return relabelled(placed_at(t, key, [operand], tuple(node.shape[label] for label in labels)), labels)

    terms, bands = dict(t[arg]), []
    for factors in t[arg] if len(node.shape) == 2 and len(keys) == 1 else ():
        if band := _band(t, factors, *next(iter(keys.items())), node.shape):
            bands.append(scaled(band, terms.pop(factors)))
    return total([*bands, linear(terms, arg.shape, list(keys), placed, "place")])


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
    return opaque(
        ("slice", (key,)), lambda counter: write.index(counter, key), [Operand(t.arange(size), (size,))], shape
    )


@rule(CONCATENATE)
def _concatenate(t: Translator, node: ZippedNode) -> Sum:
    parts = [t.final(arg) for arg in node.args]
    if not any(parts):
        return {}
    axis = node["axis"]
    stacked = all(is_unit(arg.shape[axis]) for arg in node.args)
    kept = [place for place, size in enumerate(node.shape) if place == axis or not is_unit(size)]
    operands = []
    for arg, part in zip(node.args, parts):
        terms, left = _without_units(part, arg.shape, None if stacked else axis)
        operands.append(Operand(terms, tuple(arg.shape[place] for place in left)))
    place = kept.index(axis)

    def spelled(*items: Expr) -> Expr:
        if stacked and not place:
            rows = [item.args[0] if item.kind == "call" and item.value == "array" else item for item in items]
            return write.call("array", rows)
        return write.call("stack" if stacked else "concatenate", list(items), **({"axis": place} if place else {}))

    return relabelled(opaque(("joined", place), spelled, operands, tuple(node.shape[k] for k in kept)), kept)


_EITHER_SIDE = ((0, 2), (1, 3))


def _as_kronecker_products(t: Translator, terms: Sum, before: Sizes, after: Sizes) -> Sum | None:
    """An array of four axes reshaped to two, if that joins the first pair and the last pair."""
    if len(before) != 4 or after != tuple(tuple(map(mul, *pair)) for pair in (before[:2], before[2:])):
        return None
    parts, rest = [], {}
    for factors, coefficient in tidied(terms).items():
        scalars = {tuple(factor for factor in factors if not factor[1]): coefficient}
        varying = tuple(factor for factor in factors if factor[1])
        if matrix := _by_halves(varying, before, after) or _kronecker(varying, before, after):
            parts.append(times(scalars, matrix))
        else:
            rest[factors] = coefficient
    if not parts:
        return None

    def reshaped(array: write.Expr) -> write.Expr:
        return write.call("reshape", array, t.renderer.shape(after))

    return total([*parts, opaque(("matrix",), reshaped, [Operand(rest, before)], after) if rest else {}])


def _split(factors: Product, sides: tuple[tuple[int, int], ...], shape: Sizes) -> list[Operand] | None:
    """The product as two matrices, over these pairs of labels."""
    halves = [tuple(factor for factor in factors if set(factor[1]) <= set(side)) for side in sides]
    if sum(map(len, halves)) < len(factors):
        return None
    return [Operand(renumbered({half: 1}, side), (shape[side[0]], shape[side[1]])) for half, side in zip(halves, sides)]


def _kronecker(factors: Product, before: Sizes, after: Sizes) -> Sum | None:
    halves = _split(factors, _EITHER_SIDE, before)
    return opaque(("kron",), lambda a, b: write.call("kron", a, b), halves, after) if halves else None


def _by_halves(factors: Product, before: Sizes, after: Sizes) -> Sum | None:
    """A diagonal matrix or an outer product, of ravelled matrices."""
    ties = tuple(factor for factor in factors if factor[0].kind == "delta" and factor[1] in _EITHER_SIDE)
    result = delta(0, 1, after[0]) if len(ties) == 2 else ONE
    halves = _split(tuple(f for f in factors if len(ties) < 2 or f not in ties), ((0, 1), (2, 3)), before)
    if halves is None:
        return None
    for label, half in enumerate(halves):
        if () not in half.terms:
            flat = opaque(("ravel",), lambda x: write.call("ravel", x), [half], (after[label],))
            result = times(result, relabelled(flat, [label]))
    return result
