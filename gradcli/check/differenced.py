"""Scalar functions that SymPy cannot differentiate. mpmath evaluates them, and differences give their derivatives."""

from __future__ import annotations

from collections.abc import Callable
from math import comb, prod
from typing import Any

import mpmath
import numpy as np

from gradcli.check.basics import broadcast
from gradcli.check.evaluation import FUNCTION_WORK, Evaluation, active
from gradcli.check.lazy import Array, widest
from gradcli.check.scalar import Function

_SPARE_BITS = 60
_MOST_BITS = 240  # A derivative gets no more, since its differences take a multiple of them, and mpmath slows down.
_SLOWNESS = 25


class Differenced(Function):
    """A partial derivative of `compute`, a function of mpmath's numbers. `orders` has an entry for each argument."""

    __slots__ = ("compute_one", "orders")

    def __init__(self, compute: Callable[..., Any], orders: tuple[int, ...], *args: Array) -> None:
        self.compute_one, self.orders = compute, orders
        Array.__init__(self, args[0].shape, widest("f", *[arg.kind for arg in args]), *args)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        samples = prod(order + 1 for order in self.orders) * (1 + sum(self.orders))
        return self.count(at) * FUNCTION_WORK * _SLOWNESS * samples * max(evaluation.price, 1)

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        args = [evaluation.plain(arg.values[at]) for arg in self.args]
        values = evaluation.apply(self._at, self._in_floats, self.kind, *args)
        return evaluation.perturbed(values, self.kind)

    def _in_floats(self, *arrays: Any) -> Any:
        def one(*numbers: Any) -> complex:
            try:
                return complex(self._at(*map(mpmath.mpmathify, numbers)))
            except (ArithmeticError, ValueError, TypeError, mpmath.libmp.NoConvergence):
                return np.nan

        values = np.asarray(np.frompyfunc(one, len(arrays), 1)(*arrays), complex)
        return values if self.kind == "c" else np.where(values.imag == 0, values.real, np.nan)

    def _at(self, *point: Any) -> Any:
        """Forward differences, since 0 may be the edge of the domain. Each step is far below the last digit."""
        bits = (min(mpmath.mp.prec, _MOST_BITS) if any(self.orders) else mpmath.mp.prec) + _SPARE_BITS
        sizes = [mpmath.mag(x) if x and mpmath.isfinite(x) else 0 for x in point]
        steps = [mpmath.ldexp(1, min(size, 0) - bits) for size in sizes]
        with mpmath.workprec(bits + sum(n * bits + (n + 1) * abs(size) for n, size in zip(self.orders, sizes))):
            total = mpmath.fsum(
                prod((-1) ** (n - k) * comb(n, k) for n, k in zip(self.orders, counts))
                * self.compute_one(*[x + k * step for x, k, step in zip(point, counts, steps)])
                for counts in np.ndindex(*[n + 1 for n in self.orders])
            )
            return total / mpmath.fprod(step**n for step, n in zip(steps, self.orders))

    def partial(self, place: int) -> Array:
        orders = tuple(order + (k == place) for k, order in enumerate(self.orders))
        return _shared(self.compute_one, orders, *self.args)


def _shared(compute: Callable[..., Any], orders: tuple[int, ...], *args: Array) -> Array:
    memo, key = active().memo, (compute, orders, *args)
    if key not in memo:
        memo[key] = Differenced(compute, orders, *args)
    return memo[key]


def differenced(compute: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *values: _shared(compute, (0,) * len(values), *broadcast(*values))
