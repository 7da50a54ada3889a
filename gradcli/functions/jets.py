"""Truncated Taylor series in two variables, for kernels that differentiate a series or a continued fraction."""

from __future__ import annotations

from math import factorial
from typing import Any

import numpy as np


class Jet:
    """A vector of series. `terms[i, j]` holds the coefficients of u**i * v**j."""

    __array_ufunc__ = None  # An array on the left leaves the operation to this class.

    def __init__(self, terms: np.ndarray) -> None:
        self.terms = terms

    @staticmethod
    def of(value: Any, orders: tuple[int, int], axis: int | None = None) -> Jet:
        """The vector `value`: plus u (axis 0), plus v (axis 1), or constant."""
        terms = np.zeros((orders[0] + 1, orders[1] + 1, len(value)))
        terms[0, 0] = value
        if axis is not None and orders[axis]:
            terms[1 - axis, axis] = 1
        return Jet(terms)

    @property
    def value(self) -> np.ndarray:
        return self.terms[0, 0]

    @property
    def orders(self) -> tuple[int, int]:
        return self.terms.shape[0] - 1, self.terms.shape[1] - 1

    def highest_derivative(self) -> np.ndarray:
        return self.terms[-1, -1] * float(factorial(self.orders[0]) * factorial(self.orders[1]))

    def swapped(self) -> Jet:
        """The same series, with u and v exchanged."""
        return Jet(self.terms.swapaxes(0, 1))

    def __getitem__(self, elements: Any) -> Jet:
        return Jet(self.terms[..., elements])

    def __add__(self, other: Any) -> Jet:
        if isinstance(other, Jet):
            return Jet(self.terms + other.terms)
        terms = self.terms.copy()
        terms[0, 0] += other
        return Jet(terms)

    def __neg__(self) -> Jet:
        return Jet(-self.terms)

    def __sub__(self, other: Any) -> Jet:
        return self + -other

    def __rsub__(self, other: Any) -> Jet:
        return -self + other

    def __mul__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.terms * other)
        rows, columns, _ = self.terms.shape
        terms = self.value * other.terms
        for place in range(1, rows * columns):
            i, j = divmod(place, columns)
            terms[i:, j:] += self.terms[i, j] * other.terms[: rows - i, : columns - j]
        return Jet(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.terms / other)
        rows, columns, _ = self.terms.shape
        rest, terms = self.terms.copy(), np.empty_like(self.terms)
        for place in range(rows * columns):  # This is long division.
            i, j = divmod(place, columns)
            terms[i, j] = rest[i, j] / other.value
            rest[i:, j:] -= terms[i, j] * other.terms[: rows - i, : columns - j]
        return Jet(terms)

    def __rtruediv__(self, other: Any) -> Jet:
        return (Jet(np.zeros_like(self.terms)) + other) / self

    def composed(self, coefficient: Any) -> Jet:
        """The sum of coefficient(k) * (self - self.value)**k."""
        change, total = Jet(self.terms.copy()), Jet(np.zeros_like(self.terms))
        change.terms[0, 0] = 0
        for k in range(sum(self.orders), 0, -1):
            total = (total + coefficient(k)) * change
        return total + coefficient(0)

    def relative_exp(self) -> Jet:
        """exp(self - self.value)."""
        return self.composed(lambda k: 1 / factorial(k))

    def log1p(self) -> Jet:
        return self.composed(lambda k: -((-1 - self.value) ** -k) / k if k else np.log1p(self.value))
