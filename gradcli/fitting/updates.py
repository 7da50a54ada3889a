"""The update rules of SGD and Adam, written to serve arrays on any device."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import accumulator, at_least_single, is_complex


def sgd_step(x: Any, gradient: Any, rate: float) -> Any:
    return x - rate * gradient


def summed_rows(ids: Any, updates: Any) -> tuple[Any, Any]:
    """The distinct ids, rising, and the sum of the rows of `updates` at each, in the order of a dense gradient's."""
    rows, places = np.unique(ids, return_inverse=True)
    values = np.zeros_like(updates, accumulator(updates.dtype), shape=(len(rows), *updates.shape[1:]))
    np.add.at(values.real, places, updates.real)
    if is_complex(updates.dtype):  # CuPy's add.at takes no complex values
        np.add.at(values.imag, places, updates.imag)
    return rows, values.astype(updates.dtype, copy=False)


class Moments:
    """Adam's running averages for one array. Real and imaginary parts count as two variables."""

    def __init__(self, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8) -> None:
        self.betas, self.eps = betas, eps
        self.steps = 0
        self.averages: dict[str, tuple[Any, Any]] = {}

    def step(self, x: Any, gradient: Any, rate: float) -> Any:
        self.steps += 1
        gradient = gradient.astype(at_least_single(gradient.dtype), copy=False)  # eps is 0 in float16
        direction = self._direction("real", gradient.real)
        if is_complex(gradient.dtype):
            direction = direction + 1j * self._direction("imaginary", gradient.imag)
        return sgd_step(x, direction, rate).astype(x.dtype, copy=False)

    def _direction(self, part: str, gradient: Any) -> Any:
        (first, second), (mean, square) = self.betas, self.averages.get(part, (0.0, 0.0))
        mean = first * mean + (1 - first) * gradient
        square = second * square + (1 - second) * gradient * gradient
        self.averages[part] = mean, square
        return mean / (1 - first**self.steps) / ((square / (1 - second**self.steps)) ** 0.5 + self.eps)
