"""Running a shadow in float64, with noise where it rounds."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import copy_context
from functools import cache, partial
from math import prod
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.errors import ComputeError
from gradcli.graph.higher_order import Body, HigherOrder
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel
from gradcli.ops.constants import EPSILON
from gradcli.screen.seconds import FLOAT64, seconds
from gradcli.screen.shadow import ROUNDED

Run: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# Noise is this many times eps. So it cannot be rounded away, and two disturbances seldom cancel by chance.
GAIN = 1024.0
_SECONDS_TO_LOOP, _LIKELY_STEPS = 0.4, 100
PERIOD, _KEY_STRIDE, _DRAW_STRIDE = 4093, 1531, 977


class Noise(NamedTuple):
    draw: int = 0  # Each number gives another pattern.
    gain: float = GAIN
    only: Container[Node] | None = None  # If given, just these marks are disturbed.


@cache
def _table() -> np.ndarray:
    """Numbers of either sign, from 0.25 to 1 in size. Importing NumPy's generators would slow a small job."""
    hashed = np.modf(np.sin(np.arange(1.0, PERIOD + 1)) * 43758.5453)[0]
    return np.copysign(0.25, hashed) + 0.75 * hashed


def _start(key: int, draw: int) -> int:
    return (key * _KEY_STRIDE + draw * _DRAW_STRIDE) % PERIOD


def pattern(shape: Shape, key: int, draw: int) -> np.ndarray:
    """A fixed stand-in for random numbers, so that a job always gets the same verdict."""
    start, size = _start(key, draw), prod(shape)
    if start + size <= PERIOD:
        return _table()[start : start + size].reshape(shape)
    return np.resize(np.roll(_table(), -start), shape)


class Floats:
    """NumPy's own kernels, with noise that is measured by the spacing and the range of `dtype`.

    The arithmetics of higher precision are subclasses. Each takes float64 arrays through `lifted`.
    """

    rates = FLOAT64
    heeds_underflow = True  # If not, a run is quicker, and only sets `underflowed`.
    is_final = False  # No other arithmetic has more digits.

    def __init__(self, dtype: np.dtype = dtypes.FLOAT) -> None:
        self.limits = dtypes.finfo(dtype)
        self.underflowed = False
        self._seconds_looping = 0.0
        self._factors: dict[float, np.ndarray] = {}
        # NumPy keeps its error state in a context variable, and entering a context is far quicker than `np.errstate`.
        self._context = copy_context()
        self._context.run(np.seterr, all="ignore", under="call")
        self._context.run(np.seterrcall, self._note_underflow)

    def seconds(self, outputs: Sequence[Node]) -> float:
        return seconds(outputs, self.rates)

    def lifted(self, array: Any) -> Any:
        return array

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    def kernel(self, node: Node) -> Kernel:
        return node.op.kernel(node)

    def disturbance(self, mark: Node, noise: Noise) -> Kernel:
        size = noise.gain * float(self.limits.eps)
        factor = self._factor(mark.shape, size, _start(mark.params["key"], noise.draw))
        tiny, least = float(self.limits.tiny), noise.gain * float(self.limits.smallest_subnormal)
        is_silent = not mark.args[0].op.signals
        is_narrow = self.limits.bits < 64  # The processor knows nothing of that dtype's range.
        if not (self.heeds_underflow or is_silent):
            return partial(mul, factor)

        def disturb(x: Any) -> Any:
            y = x * factor
            if self.underflowed or is_silent or is_narrow:
                lost = (abs(x) < tiny) & ((x != 0) | self.underflowed | is_silent)
                y = np.where(lost, y + np.copysign(least, x.real) * abs((factor - 1) / size), y)[()]
                self.underflowed &= not self.heeds_underflow
            return y

        return disturb

    def _factor(self, shape: Shape, size: float, start: int) -> Any:
        """`1 + size*pattern`, as a view of one array that all marks share."""
        if len(self._factors.get(size, ())) <= start + prod(shape):
            self._factors[size] = np.resize(1 + size * _table(), PERIOD + prod(shape))
        return self._factors[size][start : start + prod(shape)].reshape(shape)[()]

    def binding(self, noise: Noise | None, constants: Mapping[Node, Any]) -> Callable[[Node], Kernel]:
        """What gives each node its kernel. `constants` replaces the values of some constants."""

        def bind(node: Node) -> Kernel:
            if node.op is ROUNDED and noise and (noise.only is None or node in noise.only):
                return self.disturbance(node, noise)
            if node.op is ROUNDED:
                return node.op.kernel(node)
            if node.parts is not None and isinstance(node.op, HigherOrder):
                steps = [self.body(Plan(*body, bind), body) for body in node.op.bodies(node)]
                if node.op.trip_count(node) is None:
                    steps = [self._timed(step, body, node) for step, body in zip(steps, node.op.bodies(node))]
                return node.op.interpret(node, steps, self.empty)
            if node.op is EPSILON:
                spacing = self.epsilon(noise)
                return lambda: spacing
            if not node.args:
                value = self.lifted(constants[node] if node in constants else node.op.kernel(node)())
                return lambda: value
            return self.kernel(node)

        return bind

    def body(self, plan: Plan, body: Body) -> Run:
        return plan

    def _timed(self, step: Run, body: Body, loop: Node) -> Run:
        """Under noise a loop may never meet its condition, so its steps are counted against a budget."""
        each = seconds(body.outputs, self.rates._replace(call=2 * self.rates.call))

        def timed(arrays: Sequence[Any]) -> Sequence[Any]:
            self._seconds_looping += each
            if self._seconds_looping > max(_SECONDS_TO_LOOP, 2 * _LIKELY_STEPS * each):
                raise ComputeError(f"{loop.op.name} takes too many steps under the screen's noise", loop.span)
            return step(arrays)

        return timed

    def epsilon(self, noise: Noise | None) -> Any:
        """What is dropped as mere rounding, such as a small singular value, is kept in a run with noise."""
        return self.lifted(np.float64(dtypes.eps(dtypes.FLOAT) / (GAIN**2 if noise else 1)))

    def run(self, plan: Run, arrays: Sequence[Any]) -> Sequence[Any]:
        self.underflowed, self._seconds_looping = False, 0.0
        return self._context.run(plan, arrays)

    def _note_underflow(self, *_: Any) -> None:
        self.underflowed = True
