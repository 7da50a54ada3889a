"""Optimisers, which change their parameters' values from their `.grad`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from gradcli.api.arrays import unshared
from gradcli.api.backward import RowSparse, tensors_of
from gradcli.api.tape import refuse_in_trace
from gradcli.api.tensor import Tensor
from gradcli.errors import UsageError
from gradcli.fitting.updates import Moments, sgd_step

# A pickled Adam from the first release looks for its averages in this module.
sys.modules["gradcli.runtime.updates"] = sys.modules[Moments.__module__]


def _amount(value: Any, what: str, below: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        raise UsageError(f"{what} must be a number, 0 or more{f' and below {below}' * (below < np.inf)}, not {value!r}")
    return float(value)


class Optimizer:
    """`lr` may be changed between steps."""

    def __init__(self, params: Tensor | Iterable[Tensor], lr: float) -> None:
        listed = list(params) if isinstance(params, Iterable) and not isinstance(params, Tensor) else params
        self.params = list({id(x): x for x in tensors_of(listed, "params")}.values())
        if not self.params:
            raise UsageError("an optimiser needs at least one parameter")
        if not all(x._requires and x._keeps_grad and x._entry is None for x in self.params):
            raise UsageError("each parameter must be made by gradcli.tensor(..., requires_grad=True), not computed")
        self.lr = _amount(lr, "lr")

    def zero_grad(self) -> None:
        refuse_in_trace("an optimiser", "call it outside")
        for x in self.params:
            x._grad = None

    def step(self) -> None:
        """Move each parameter that a backward pass has reached. Tensors and graphs made before keep the old values."""
        refuse_in_trace("an optimiser", "call it outside")
        rate = _amount(self.lr, "lr")
        for place, x in enumerate(self.params):
            if x._grad is not None and x._requires:
                self._update(place, x, x._grad, rate)

    def _update(self, place: int, x: Tensor, gradient: Tensor, rate: float) -> None:
        raise NotImplementedError


class SGD(Optimizer):
    """Gradient descent. A step along a row-sparse gradient costs only its rows."""

    def _update(self, place: int, x: Tensor, gradient: Tensor, rate: float) -> None:
        if not isinstance(gradient, RowSparse):
            x._data = sgd_step(x._data, gradient._data, rate)
            return
        held, x._data = [x._data], None
        try:
            table = unshared(held)[0]  # It is copied only if something else still sees the old values.
            table[gradient._rows] = sgd_step(table[gradient._rows], gradient._values, rate)
        finally:
            x._data = held[0]


class Adam(Optimizer):
    """Adam. Its averages decay in every row, so a row-sparse gradient gives the same steps as a dense one."""

    def __init__(
        self,
        params: Tensor | Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise UsageError(f"betas must be two numbers, not {betas!r}")
        decay = _amount(betas[0], "a beta", 1), _amount(betas[1], "a beta", 1)
        self._moments = [Moments(decay, _amount(eps, "eps")) for _ in self.params]

    def _update(self, place: int, x: Tensor, gradient: Tensor, rate: float) -> None:
        x._data = self._moments[place].step(x._data, gradient._data, rate)
