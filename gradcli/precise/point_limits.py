"""A graph's value in arbitrary precision, and its limits where the formula breaks down at the point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

from gradcli.backends.numpy_backend import reporting
from gradcli.control.scan_pruning import prune_loops
from gradcli.derive.kinks import strip_markers
from gradcli.derive.masks import masked
from gradcli.errors import ComputeError, UsageError
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered, rebuild, substitute
from gradcli.ops.arithmetic import absolute, isinf, nonzero_or_one, sign, where
from gradcli.ops.constants import CONSTANT
from gradcli.ops.markers import VARIABLE
from gradcli.precise.ieee import Adder, each, is_nan, number
from gradcli.precise.kernels import Doubt, Kernels
from gradcli.precise.work import TooMuchWork, require_small
from gradcli.simplify.rewriter import expand_composites

_GUARD_DIGITS = 3
_WIDEST_RANGE = 700
# Total cancellation looks the same at any precision too low to resolve it, so a zero is believed only from here on.
ZERO_DIGITS = 600
_MOST_DIGITS = 40_000


class Sides(NamedTuple):
    """The limits of one real number from opposite directions. NaN is outside the domain; None did not converge."""

    below: Any
    above: Any


def agree(a: Any, b: Any, digits: int) -> bool:
    if not (mp.isfinite(a) and mp.isfinite(b)):
        return a == b or (is_nan(a) and is_nan(b))
    return abs(a - b) <= abs(b) * mp.mpf(10) ** -digits


def converged(compute: Callable[[], list[Any]], adder: Adder, digits: int, start: int) -> list[Any]:
    """The real numbers that `compute` gives, right to `digits`: precision doubles from `start` until they hold."""
    with mp.workdps(start):
        before, earlier = compute(), start
    adder.cancelled, doubtful = False, False
    while (precision := max(2 * earlier, ZERO_DIGITS * doubtful)) <= _MOST_DIGITS:
        with mp.workdps(precision):
            now = compute()
            steady = [agree(old, new, digits) for old, new in zip(before, now)]
            if all(steady) and (precision >= ZERO_DIGITS or not adder.cancelled):
                return now
            # Noise around an exact zero shrinks with every digit added.
            shrink = mp.mpf(10) ** ((earlier - precision) * 3 // 4)
            noise = [abs(new) <= (abs(old) or mp.mpf(10) ** -earlier) * shrink for old, new in zip(before, now)]
        doubtful = all(map(any, zip(steady, noise)))
        if doubtful and earlier >= ZERO_DIGITS:
            return [new if sure else mp.zero for new, sure in zip(now, steady)]
        before, earlier = now, precision
    raise ComputeError(f"the result did not settle within the limit of {_MOST_DIGITS:,} working digits")


class PreciseGraph:
    """Outputs as flat lists of real numbers (a complex element is two), with each leaf replaced by `definitions`.

    The leaves in `movable`, and variables that the program defines from constants, can be moved off the point.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        definitions: Mapping[Node, Node],
        movable: Iterable[Node],
        digits: int,
        order: int,
        decimals: bool,
    ) -> None:
        self.outputs, self.digits, self.order = list(outputs), digits + _GUARD_DIGITS, order
        self.offsets = {x: placeholder(x.shape, x.dtype) for x in movable}
        self.infinite = {x: at for x, value in definitions.items() if (at := _infinities(value)).any()}
        moved = {x: self._moved(x, value) if x in self.offsets else value for x, value in definitions.items()}
        graph = self._with_movable_variables(substitute(outputs, moved))
        values, alarm = strip_markers(masked(expand_composites(graph))[0])
        graph = prune_loops([*values, alarm] if alarm else values)
        require_small(graph)
        self.spread = _spread_of_constants(graph)
        self.kernels = Kernels(decimals)
        self.plan = self.kernels.plan(list(self.offsets.values()), graph)
        self.at_kink = self.wrapped = False
        self.error: ComputeError | None = None

    def _moved(self, x: Node, value: Node) -> Node:
        """A step away from an infinity leads to the reciprocal of the step."""
        near = value + self.offsets[x]
        if x not in self.infinite:
            return near
        step = absolute(self.offsets[x])  # At the point itself it is 0, and dividing by that would pass for a pole.
        return where(isinf(value) & (step > 0), sign(value) / nonzero_or_one(step), near)

    def _with_movable_variables(self, outputs: list[Node]) -> list[Node]:
        nodes = ordered(outputs)
        moving = dependents(nodes, self.offsets.values())
        fixed = [node for node in nodes if node.op is VARIABLE and node not in moving and node.is_inexact]
        first = {node.params["identity"] for node in fixed if set(fixed).isdisjoint(ordered(node.args))}

        def move(node: Node) -> Node:
            if node.op is not VARIABLE or node.params["identity"] not in first:
                return node
            return node + self.offsets.setdefault(node, placeholder(node.shape, node.dtype))

        return rebuild(outputs, move)

    def _run(self, directions: Sequence[np.ndarray], step_digits: int, capped: bool = False) -> list[Any]:
        def compute() -> list[Any]:
            step, self.kernels.work = mp.mpf(10) ** -step_digits, 0
            self.kernels.ceiling = step**-4 if capped else None
            arrays, report = reporting(lambda: self.plan([each(lambda d: number(d) * step, d) for d in directions]))
            if not step_digits:
                self.at_kink = len(arrays) > len(self.outputs) and bool(arrays[-1])
                self.wrapped = bool(report) and not all(node.is_inexact for node in self.plan.nodes)
            return [
                part(number(x))
                for node, array in zip(self.outputs, arrays)
                for x in array.flat
                for part in (mp.re, mp.im)[: 1 + node.is_complex]
            ]

        start = self.digits + 15 + self.spread + (self.order + 2) * step_digits
        return converged(compute, self.kernels.adder, self.digits, start)

    def at_point(self) -> list[Any]:
        """NaN throughout if a matrix is singular there; `self.error` then holds the error."""
        try:
            return self._run([np.zeros(x.shape) for x in self.offsets], 0)
        except TooMuchWork:
            raise
        except ComputeError as error:
            self.error = error
            return [mp.nan] * sum(node.size * (1 + node.is_complex) for node in self.outputs)

    def resting_on(self, doubt: Doubt, numbers: Sequence[Any]) -> set[int]:
        """The places of those numbers, from `at_point`, that a convention decided."""
        if doubt not in self.kernels.met:
            return set()
        self.kernels.strict, before = doubt, (self.at_kink, self.wrapped, self.error)
        strict = self.at_point()
        self.kernels.strict, (self.at_kink, self.wrapped, self.error) = None, before
        return {place for place, pair in enumerate(zip(strict, numbers)) if not agree(*pair, self.digits)}

    def beside(self) -> list[list[Sides]]:
        """The limits along one generic line through the point, or two if there is room for another."""
        room = sum(x.size * (1 + x.is_complex) for x in self.offsets)
        random = np.random.default_rng(0)
        lines = []
        self.kernels.met.clear()
        for line in range(min(room, 2)):
            directions = [_direction(random, x, mixed_signs=line > 0) for x in self.offsets]
            # An infinity has one side. The opposite direction there is that in which another infinity grows faster.
            opposite = [np.where(self.infinite.get(x, False), 1 / d, -d) for x, d in zip(self.offsets, directions)]
            below, above = self._sure_limit(opposite), self._sure_limit(directions)
            lines.append(list(map(Sides, below, above)))
        return lines

    def _sure_limit(self, directions: Sequence[np.ndarray]) -> list[Any]:
        """Where a number was too large to work on, a limit holds only if any other large number gives it too."""
        found = self._limit(directions)
        if Doubt.WIDTH not in self.kernels.met:
            return found
        others = self._limit(directions, capped=True)
        return [a if None not in (a, b) and agree(a, b, self.digits) else None for a, b in zip(found, others)]

    def _limit(self, directions: Sequence[np.ndarray], capped: bool = False) -> list[Any]:
        step_digits = 2 * self.digits + 6 + self.spread  # A term in the step's square root must vanish too.
        try:
            near, nearer = self._run(directions, step_digits, capped), self._run(directions, 2 * step_digits, capped)
        except (ComputeError, UsageError):
            return [mp.nan] * sum(node.size * (1 + node.is_complex) for node in self.outputs)
        with mp.workdps(2 * self.digits):
            return [self._extrapolated(a, b) for a, b in zip(near, nearer)]

    def _extrapolated(self, near: Any, nearer: Any) -> Any:
        if agree(near, nearer, self.digits) or is_nan(nearer):
            return nearer
        if abs(nearer) < abs(near) * 1e-4:
            return mp.zero
        # A logarithm doubles when the step is squared, and any pole grows more. What stays modest only oscillates.
        return mp.sign(nearer) * mp.inf if abs(nearer) > max(1.5 * abs(near), 20) else None


def _infinities(value: Node) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.isinf(Plan([], [value])([])[0]) & value.is_float


def _direction(random: np.random.Generator, x: Node, mixed_signs: bool) -> np.ndarray:
    parts = random.uniform(0.5, 1.5, (2, *x.shape))
    if mixed_signs:
        parts *= random.choice([-1, 1], parts.shape)
    return np.asarray(parts[0] + 1j * parts[1] if x.is_complex else parts[0])


def _spread_of_constants(outputs: Sequence[Node]) -> int:
    """How many decimal places the graph's numbers lie from 1. A step must be small beside the least of them."""
    spread = 0.0
    for node in ordered(outputs):
        if node.op is CONSTANT and node.is_inexact:
            sizes = np.abs(np.asarray(node.params["literal"].value, complex))
            spread = max(spread, np.abs(np.log10(sizes[np.isfinite(sizes) & (sizes > 0)])).max(initial=0))
    return min(int(spread), _WIDEST_RANGE)
