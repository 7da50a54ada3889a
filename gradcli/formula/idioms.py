"""Spellings that a reader expects, for what the algebra keeps apart: x**(k - 1), mean(x), tril(A)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    Factor,
    Operand,
    Product,
    Sum,
    applied,
    constant,
    grouped,
    inside,
    lone_factor,
    plus,
    single,
    sizes_in,
    times,
    written,
)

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


def triangle(masks: Product, kept: Sum, order: list[int]) -> tuple[Any, ...] | None:
    """The function and offset that keep what these masks keep, if that is a triangle of the last two axes."""
    atom, labels, _ = masks[0]
    if len(masks) > 1 or atom.name not in ("<", "<=") or not sizes_in(kept).keys() >= set(order[-2:]):
        return None
    sides = [lone_factor(inside(atom, labels, side)) for side in (0, 1)]
    counted = [side[1][0] for side in sides if side and side[0].name == "iota"]
    if len(counted) < 2 or sorted(counted) != sorted(order[-2:]):
        return None
    name, offset = ("triu", 1) if counted == order[-2:] else ("tril", -1)
    return (name, offset) if atom.name == "<" else (name,)
