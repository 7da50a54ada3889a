"""Spellings that a reader expects, for what the algebra keeps apart: x**(k - 1), mean(x), tril(A)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    Factor,
    Operand,
    Product,
    applied,
    constant,
    grouped,
    inside,
    lone_factor,
    minus,
    plus,
    single,
    sizes_in,
    times,
    written,
)
from gradcli.formula.factoring import multiplied_out

if TYPE_CHECKING:
    from gradcli.formula.render import Renderer


def with_powers_merged(factors: Sequence[Factor]) -> list[Factor]:
    powers = {(atom, labels): power for atom, labels, power in factors}
    for atom, labels, power in factors:
        if atom.name == "pow" and power == 1 and (base := lone_factor(inside(atom, labels))) in powers:
            exponent = plus(inside(atom, labels, 1), constant(powers.pop(base)))
            [[merged]] = applied("pow", inside(atom, labels), exponent)
            del powers[atom, labels]
            powers[merged[:2]] = powers.get(merged[:2], 0) + 1
    return [(*key, power) for key, power in powers.items()]


def with_means(renderer: Renderer, factors: Sequence[Factor]) -> list[Factor]:
    powers = {(atom, labels): power for atom, labels, power in factors}
    for atom, labels, power in factors:
        if atom.kind != "net" or power != 1 or not any(p < 0 and a.name == "size" for (a, _), p in powers.items()):
            continue
        sizes = [size for label, size in sizes_in(*atom.parts).items() if label >= len(labels)]
        [(count, scale)] = times(*[grouped(renderer.sizing.number(size)) for size in sizes]).items() or [((), 0)]
        if scale != 1 or not count or any(powers.get((n, own), 0) > -p for n, own, p in count):
            continue
        added = renderer.full(single(atom), atom.shape)
        if (added.kind, added.value) == ("call", "sum"):
            [[mean]] = written(("mean",), _mean, [Operand(single(atom), atom.shape)], atom.shape)
            powers[mean[0], labels] = powers.pop((atom, labels))
            powers.update({(n, own): powers[n, own] + p for n, own, p in count})
    return [(*key, power) for key, power in powers.items() if power]


def _mean(added: write.Expr) -> write.Expr:
    return write.call("mean", *added.args)


def triangle(masks: Product, order: list[int]) -> tuple[Any, ...] | None:
    """The function and offset that keep what these masks keep, if that is a triangle of the last two axes."""
    atom, labels, _ = masks[0]
    if len(masks) > 1 or atom.name not in ("<", "<=") or sorted(labels) != sorted(order[-2:]) or len(order) < 2:
        return None
    gap = minus(*(multiplied_out(inside(atom, labels, side)) or {} for side in (1, 0)))
    least = (atom.name == "<") - gap.pop((), 0)
    slopes = {f[0][1]: c for f, c in gap.items() if len(f) == 1 and f[0][0].name == "iota" and f[0][2] == 1}
    column = slopes.get((order[-1],))
    if len(gap) != 2 or column not in (1, -1) or slopes.get((order[-2],)) != -column or least % 1:
        return None
    return ("triu" if column == 1 else "tril", *[int(least * column)][: bool(least)])
