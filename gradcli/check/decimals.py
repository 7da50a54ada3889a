"""The elements of high-precision arrays: `Decimal`, `Complex` and `STRONG_ZERO`, and their passage to and from mpmath.

Decimal does the arithmetic because it is written in C, and is ten times faster than mpmath at 50 digits.
"""

from __future__ import annotations

from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, Overflow, getcontext
from functools import lru_cache
from typing import Any

import mpmath

ZERO, ONE, NAN, INFINITY = map(Decimal, ("0", "1", "nan", "inf"))
_LONGEST_RATIO = 1000  # Past this many digits, an exact ratio is slower than reading the number as text.


def context_of(digits: int) -> Context:
    """Arithmetic that gives NaN and infinity, as floats do, and raises nothing."""
    return Context(prec=digits, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])


class _StrongZero:
    """The zero that stands for something discarded. Its product with NaN or infinity is still zero."""

    def __mul__(self, other: Any) -> Any:
        return self

    def __add__(self, other: Any) -> Any:
        return other

    def __sub__(self, other: Any) -> Any:
        return -other

    def conjugate(self) -> Any:
        return self

    __rmul__, __radd__, __rsub__, __neg__ = __mul__, __add__, __add__, conjugate
    real = property(conjugate)


STRONG_ZERO = _StrongZero()


class Complex:
    __slots__ = ("real", "imag")

    def __init__(self, real: Decimal, imag: Decimal) -> None:
        self.real, self.imag = real, imag

    def __add__(self, other: Any) -> Any:
        return self if other is STRONG_ZERO else Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Any:
        return self if other is STRONG_ZERO else Complex(self.real - other.real, self.imag - other.imag)

    def __rsub__(self, other: Any) -> Complex:
        return Complex(other - self.real, -self.imag)

    def __mul__(self, other: Any) -> Any:
        if type(other) is Complex:
            a, b, c, d = self.real, self.imag, other.real, other.imag
            return Complex(a * c - b * d, a * d + b * c)
        return STRONG_ZERO if other is STRONG_ZERO else Complex(self.real * other, self.imag * other)

    def __truediv__(self, other: Any) -> Any:
        if type(other) is Complex:
            return self * other.conjugate() / (other.real * other.real + other.imag * other.imag)
        return Complex(self.real / other, self.imag / other)

    def __rtruediv__(self, other: Any) -> Any:
        return Complex(other, ZERO) / self

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Decimal:
        return (self.real * self.real + self.imag * self.imag).sqrt()

    def __eq__(self, other: Any) -> bool:
        return self.real == other.real and self.imag == other.imag

    def __complex__(self) -> complex:
        return complex(float(self.real), float(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    __radd__, __rmul__ = __add__, __mul__


def is_finite(x: Any) -> bool:
    return x.real.is_finite() and x.imag.is_finite()


def is_nan(x: Any) -> bool:
    return x.real.is_nan() or x.imag.is_nan()


def from_python(x: Any) -> Any:
    """A Python number, or a decimal string, rounded to the working precision."""
    create = getcontext().create_decimal
    return Complex(create(x.real), create(x.imag)) if isinstance(x, complex) else create(x)


def to_mpmath(x: Any, is_complex: bool) -> Any:
    if is_complex:
        return mpmath.mpc(to_mpmath(x.real, False), to_mpmath(x.imag, False))
    if x.is_nan():
        return mpmath.nan
    if x.is_infinite():
        return mpmath.inf if x > 0 else -mpmath.inf
    if abs(x.adjusted()) > _LONGEST_RATIO:
        return mpmath.mpf(str(x))
    return mpmath.mp.make_mpf(mpmath.libmp.from_rational(*x.as_integer_ratio(), mpmath.mp.prec, "n"))


@lru_cache(maxsize=4096)
def _power_of_two(exponent: int, digits: int) -> Decimal:
    return context_of(digits + 10).power(2, exponent)


def from_mpmath(x: Any, is_complex: bool) -> Any:
    """A complex answer to a real question is NaN."""
    if is_complex:
        return Complex(from_mpmath(x.real, False), from_mpmath(x.imag, False))
    if x.imag:
        return NAN
    negative, mantissa, exponent, _ = x.real._mpf_
    if not mantissa:
        return Decimal(float(x.real))
    if abs(exponent) > 3 * MAX_EMAX:
        getcontext().flags[Overflow] = True
        return (INFINITY if exponent > 0 else ZERO).copy_sign(-1 if negative else 1)
    return Decimal(int(-mantissa if negative else mantissa)) * _power_of_two(exponent, getcontext().prec)
