"""Spelling rational numbers: as a fraction where that is how one would write it, else as a decimal."""

from __future__ import annotations

from decimal import Context, Decimal
from fractions import Fraction

from gradcli.formula.algebra import Rational

_LARGEST_INTEGER = 10**15


def _decimal(value: Fraction) -> str:
    exact = Context(prec=30).divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(Context(prec=30))
    return format(exact, "f") if -5 < exact.adjusted() < 15 else format(exact, "e").replace("e+", "e")


def spelled(value: Rational, decimals: bool = False) -> tuple[str, str]:
    """The numerator and denominator of a number that is not negative. A decimal's denominator is "1"."""
    ratio = Fraction(value)
    top, bottom = ratio.numerator, ratio.denominator
    if bottom == 1:
        return str(top) if top < _LARGEST_INTEGER else _decimal(ratio), "1"
    ends = pow(10, bottom.bit_length(), bottom) == 0
    is_small = bottom < 10 and top < 100 and (bottom != 5 or top == 1)
    if ends and (decimals or not (is_small or (bottom & (bottom - 1) == 0 and bottom <= 1024))):
        return _decimal(ratio), "1"
    if max(top, bottom) >= _LARGEST_INTEGER or bottom % 1000 == 0:
        while bottom % 2 == 0 or bottom % 5 == 0:  # such as 0.001/3
            bottom //= 2 if bottom % 2 == 0 else 5
        return (_decimal(ratio * bottom), str(bottom)) if bottom < _LARGEST_INTEGER else (_decimal(ratio), "1")
    return str(top), str(bottom)
