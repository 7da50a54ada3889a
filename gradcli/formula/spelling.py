"""Spellings that a reader expects, for what the algebra holds otherwise: x**(k - 1), mean(x), tril(A) and 0.3."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from gradcli.formula import expression as write
from gradcli.formula.algebra.factoring import multiplied_out
from gradcli.formula.algebra.sums import (
    Factor,
    Operand,
    Product,
    Rational,
    Size,
    Sum,
    applied,
    constant,
    grouped,
    inside,
    lone_factor,
    minus,
    opaque,
    plus,
    single,
    sizes_in,
    times,
)
from gradcli.formula.expression import Expr

_LARGEST_INTEGER = 10**15


def with_powers_merged(factors: Sequence[Factor]) -> list[Factor]:
    powers = {(atom, labels): power for atom, labels, power in factors}
    for atom, labels, power in factors:
        if atom.name == "pow" and power == 1 and (base := lone_factor(inside(atom, labels))) in powers:
            exponent = plus(inside(atom, labels, 1), constant(powers.pop(base)))
            [[merged]] = applied("pow", inside(atom, labels), exponent)
            del powers[atom, labels]
            powers[merged[:2]] = powers.get(merged[:2], 0) + 1
    return [(*key, power) for key, power in powers.items()]


def with_means(factors: Sequence[Factor], formula: Callable[[Size], Sum], render: Callable[..., Expr]) -> list[Factor]:
    """Each sum that is divided by its own count becomes a mean. `render` writes a sum out in a shape."""
    powers = {(atom, labels): power for atom, labels, power in factors}
    for atom, labels, power in factors:
        if (
            atom.kind != "contraction"
            or power != 1
            or not any(p < 0 and a.name == "size" for (a, _), p in powers.items())
        ):
            continue
        sizes = [size for label, size in sizes_in(*atom.parts).items() if label >= len(labels)]
        [(count, scale)] = times(*[grouped(formula(size)) for size in sizes]).items() or [((), 0)]
        if scale != 1 or not count or any(powers.get((n, own), 0) > -p for n, own, p in count):
            continue
        added = render(single(atom), atom.shape)
        if (added.kind, added.value) == ("call", "sum"):
            [[mean]] = opaque(
                ("mean",), lambda x: write.call("mean", *x.args), [Operand(single(atom), atom.shape)], atom.shape
            )
            powers[mean[0], labels] = powers.pop((atom, labels))
            powers.update({(n, own): powers[n, own] + p for n, own, p in count})
    return [(*key, power) for key, power in powers.items() if power]


def triangle_of(masks: Product, order: list[int]) -> tuple[Any, ...] | None:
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


def _decimal(value: Fraction) -> str:
    exact = Context(prec=30).divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(Context(prec=30))
    return format(exact, "f") if -5 < exact.adjusted() < 15 else format(exact, "e").replace("e+", "e")


def spelled_number(value: Rational, decimals: bool = False, fractions: bool = False) -> tuple[str, str]:
    """The numerator and denominator of a number that is not negative. A decimal's denominator is "1".

    It is spelled in the shorter way, unless `decimals` or `fractions` are preferred.
    """
    ratio = Fraction(value)
    top, bottom = ratio.numerator, ratio.denominator
    if bottom == 1:
        return str(top) if top < _LARGEST_INTEGER else _decimal(ratio), "1"
    ends = pow(10, bottom.bit_length(), bottom) == 0
    is_small = bottom < 10 and top < 100 and (bottom != 5 or top == 1)
    is_small |= fractions and bottom < 10_000 and bottom % 100 != 0
    if ends and (decimals or not (is_small or (bottom & (bottom - 1) == 0 and bottom <= 1024))):
        return _decimal(ratio), "1"
    if max(top, bottom) >= _LARGEST_INTEGER or bottom % 1000 == 0:
        while bottom % 2 == 0 or bottom % 5 == 0:  # such as 0.001/3
            bottom //= 2 if bottom % 2 == 0 else 5
        return (_decimal(ratio * bottom), str(bottom)) if bottom < _LARGEST_INTEGER else (_decimal(ratio), "1")
    return str(top), str(bottom)
