"""mpmath as an arithmetic: any number of digits, one element at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mpmath import mp

from gradcli import dtypes
from gradcli.graph.higher_order import Body
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel
from gradcli.precise.ieee import each, number
from gradcli.precise.kernels import Kernels, as_array, empty, run_body
from gradcli.precise.linear_algebra import matrix_work
from gradcli.screen.noise import Floats, Noise, Run, pattern
from gradcli.screen.seconds import Rates, seconds

_LOUDER = 2.0**12  # The kernels take a sum within some hundred eps of 0 for 0, which must not silence the noise.


class Multiprecision(Floats):
    """With `spares_exact`, a result with few digits is taken to be exact, so that noise breaks no tie."""

    is_final = True

    def __init__(self, digits: int, spares_exact: bool = False) -> None:
        super().__init__()
        self.digits, self.spares_exact, self.kernels = digits, spares_exact, Kernels(decimals=False)
        slowdown = 1 + digits / 300
        self.rates = Rates(call=1e-5, element=6e-6 * slowdown, product=3e-6 * slowdown)

    def seconds(self, outputs: Sequence[Node]) -> float:
        return seconds(outputs, self.rates, matrix_work)

    def lifted(self, array: Any) -> Any:
        return each(number, array) if dtypes.is_inexact(array.dtype) else array

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return empty(shape, dtype)

    def kernel(self, node: Node) -> Kernel:
        run = self.kernels.bind(node)
        return lambda *arrays: run(*[x if isinstance(x, list) else as_array(x) for x in arrays])

    def body(self, plan: Plan, body: Body) -> Run:
        return partial(run_body, plan)

    def epsilon(self, noise: Noise | None) -> Any:
        """Noise is counted as rounding, since what lies between the two shows at the next precision."""
        return np.asarray(mp.mpf(10) ** (10 - self.digits), object)

    def disturbance(self, mark: Node, noise: Noise) -> Kernel:
        sizes = _LOUDER * noise.gain * pattern(mark.shape, mark.params["key"], noise.draw)

        def disturb(x: Any, size: float) -> Any:
            if self.spares_exact and mark.params["is_result"] and _is_short(x):
                return x
            return x + x * (mp.eps * size) if mp.isfinite(x) else x

        return lambda x: each(disturb, x, sizes)

    def run(self, plan: Run, arrays: Sequence[Any]) -> Sequence[Any]:
        with mp.workdps(self.digits):
            return [each(number, x) for x in super().run(plan, arrays)]


def _is_short(x: Any) -> bool:
    with mp.workprec(mp.prec // 2):
        return bool(+x == x)
