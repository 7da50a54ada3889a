"""Finding roots, and verifying them.

Damped Newton steps solve all the rows of `Blocks` at once. SciPy's methods take the brackets, and the rows that Newton
leaves. Whatever a method returns is a root only if the residual is within the rounding error of computing it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.errors import ComputeError, UsageError
from gradcli.functions.linalg.systems import solve_or_nan
from gradcli.functions.solvers.rounding_error import MARGIN, RoundingError
from gradcli.functions.solvers.solver import EPS, Runnable, block_jacobians, element
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node

_NEWTON_STEPS, _HALVINGS = 200, 30
_FEWEST_DRAWS, _MOST_DRAWS = 2, 8
_NEARBY = 0.01  # At this relative distance from a root, the function is neither 0 nor much smaller.
_OUTWARD = 0.01 * 1.5 ** np.arange(60)  # the relative distances at which a change of sign is looked for


def _divided(matrices: Any, vectors: Any) -> Any:
    if vectors.shape[-1] == 1:
        return vectors / matrices[..., 0]
    return solve_or_nan(np.nan_to_num(matrices, posinf=0, neginf=0), vectors[..., None])[..., 0]


def _size(vectors: Any) -> Any:
    return abs(vectors).max(-1, keepdims=True)


class RootFinder:
    def __init__(self, node: Node) -> None:
        body = node.params["body"]
        self.node, self.count, x = node, len(body.params) - 1, body.params[-1]
        limits.require_memory(4 * x.nbytes * x.shape[-1], "the Jacobian of root's equations")
        self.residual = Runnable(lambda: body)
        self.jacobian = Runnable(lambda: Body(body.params, (block_jacobians(body.outputs[0], x),)))
        self.rounding = RoundingError(body, -1)

    def __call__(self, *arrays: Any) -> list[Any]:
        constants, starts = arrays[: self.count], arrays[self.count :]
        excused = any(np.isnan(array).any() for array in arrays)
        search = _Search(self, constants, starts, excused)
        x = search.between(*starts) if len(starts) == 2 else search.near(*starts)
        return [x, search.is_multiple(x)[..., 0], search.is_flat[..., 0]]


class _Search:
    """One call. Flags have the shape (..., 1), with an element for each row of x."""

    def __init__(self, finder: RootFinder, constants: Sequence[Any], starts: Sequence[Any], excused: bool) -> None:
        self.finder, self.constants, self.excused = finder, constants, excused
        reach = abs(starts[0]) if len(starts) == 1 else abs(starts[1] - starts[0])
        self.unit = np.where(reach > 0, np.minimum(reach, 1), 1)  # what counts as small, for an x near 0
        self.is_scalar = starts[0].shape[-1] == 1
        self.noise = np.zeros(starts[0].shape)
        self.is_flat = np.zeros((*starts[0].shape[:-1], 1), bool)

    def f(self, x: Any) -> Any:
        return self.finder.residual(*self.constants, x)[0]

    def tried(self, x: Any) -> Any:
        """`f` at a point of the method's own choice, where a solver inside it may fail."""
        with suppress(ComputeError):
            return self.f(x)
        return np.full(x.shape, np.nan)

    def slope(self, x: Any) -> Any:
        return self.finder.jacobian(*self.constants, x)[0]

    def near(self, x0: Any) -> Any:
        first = self.f(x0)
        undefined = np.isnan(first).any(-1, keepdims=True)
        x = self.newton(x0, first)
        found = self.verified(x) | (undefined & self.excused)
        if not found.all():
            other = self.outward(x0, first, ~found) if self.is_scalar else self.by_minpack(x0, ~found)
            x = np.where(found | ~self.verified(other), x, other)
            found |= self.verified(x)
        if found.all() and not self.is_flat.any():
            return np.where(undefined & self.excused, np.nan, x)
        place, words = element((~found | self.is_flat)[..., 0])
        last, residual = _shown(x[place]), _shown(self.f(x)[place])
        cause = f"the search ended at {last}, where the function is {residual}"
        if undefined[place].any() or self.is_flat[place].any():
            cause = "the function is NaN at x0" if undefined[place].any() else f"it only levels off at 0, near {last}"
        hint = "there may be none; otherwise start closer" + ", or give a bracket" * self.is_scalar
        raise ComputeError(f"no root was found{words}: {cause}", hint=hint)

    def newton(self, x: Any, residual: Any) -> Any:
        """Each step is halved until it brings the next one down, a test that no scaling of the equations affects."""
        going, radius = np.isfinite(residual).all(-1, keepdims=True), np.maximum(abs(x), 1)
        for _ in range(_NEWTON_STEPS):
            if not (going := going & residual.any(-1, keepdims=True)).any():
                break
            matrices = self.slope(x)
            step = _divided(matrices, residual)
            length = _size(step / radius)
            trying, going = going & np.isfinite(length), np.zeros_like(going)
            move = step / np.maximum(length, 1)  # A bounded step keeps the search near its start.
            for _ in range(_HALVINGS):
                if not trying.any():
                    break
                trial = np.where(trying, x - move, x)
                after = self.tried(trial)
                left = _size(_divided(matrices, after) / radius)
                better = trying & ((left < length) | ((left == length) & (length > 1)))
                x, residual, going = np.where(better, trial, x), np.where(better, after, residual), going | better
                trying, move = trying & ~better & (abs(move) > 1e-9 * abs(x)).any(-1, keepdims=True), move / 2
            radius = np.where(length > 1, 3 * radius, radius)
        return x

    def outward(self, x0: Any, first: Any, wanted: Any) -> Any:
        """The root in the nearest change of sign to either side."""
        a, b, seeking = x0, x0, wanted
        last = dict.fromkeys((1, -1), (x0, first))
        for distance, side in ((distance, side) for distance in _OUTWARD for side in last):
            x = np.where(seeking, x0 + side * distance * np.maximum(abs(x0), self.unit), x0)
            (before, was), now = last[side], self.tried(x)
            changed = seeking & (np.sign(was) * np.sign(now) < 0)
            a, b, seeking = np.where(changed, before, a), np.where(changed, x, b), seeking & ~changed
            last[side] = np.where(now == 0, before, x), np.where(now == 0, was, now)
            if not seeking.any():
                break
        return self.bisected(a, b, wanted & ~seeking)

    def by_minpack(self, x0: Any, wanted: Any) -> Any:
        from scipy.optimize import root

        x = np.array(x0)

        def in_row(function: Any, place: Any) -> Any:
            def run(row: Any) -> Any:
                x[place] = row
                return function(x)[place].copy()

            return run

        for place in map(tuple, np.argwhere(wanted[..., 0])):
            for method in ("hybr", "lm"):
                with suppress(ComputeError, ValueError):
                    x[place] = root(in_row(self.f, place), x0[place], jac=in_row(self.slope, place), method=method).x
                    x[place] = self.newton(x, self.f(x))[place]
                    if self.verified(x)[place].all():
                        break
                x[place] = x0[place]
            else:
                break  # One row without a root is enough to fail.
        return x

    def between(self, a: Any, b: Any) -> Any:
        if np.isinf([a, b]).any():
            raise UsageError("the ends of a bracket must be finite", hint="give x0 in its place")
        at_a, at_b = self.f(a), self.f(b)
        changes = np.sign(at_a) * np.sign(at_b) <= 0
        skipped = np.isnan(at_a + 0 * np.sign(at_b)) & self.excused
        if not (changes | skipped).all():
            place, words = element(~(changes | skipped)[..., 0])
            ends = " and ".join(f"{_shown(y[place])} at {_shown(x[place])}" for x, y in ((a, at_a), (b, at_b)))
            message = f"the function does not change sign in the bracket{words}: it is {ends}"
            raise ComputeError(message, hint="there may be no root; otherwise move the bracket")
        x = self.bisected(a, b, changes)
        if self.finder.node.params["assumed"]:
            self.verified(x)
            self.require_elementwise(x)
        if not (found := self.verified(x) | skipped).all():
            place, words = element(~found[..., 0])
            cause = f"at {_shown(x[place])} the function changes sign without passing 0, by a pole or a jump"
            if np.isnan(self.f(x)[place]).any():
                cause = "the function is NaN in part of it"
            raise ComputeError(f"the bracket holds no root{words}: {cause}", hint="narrow the bracket")
        return np.where(skipped, np.nan, x)

    def bisected(self, a: Any, b: Any, wanted: Any) -> Any:
        """By Chandrupatla's method, where the function changes sign from a to b. Elsewhere it gives a."""
        x = np.array(a, order="C")
        if not (places := np.flatnonzero(wanted)).size:
            return x
        from scipy.optimize.elementwise import find_root

        def at(values: Any, which: Any) -> Any:  # SciPy passes only the elements that are not done.
            x.flat[which := which.astype(int)] = values
            return np.clip(self.f(x).flat[which], -1e300, 1e300)

        x.flat[places] = find_root(at, (a.flat[places], b.flat[places]), args=(places,)).x
        return x

    def verified(self, x: Any) -> Any:
        """Which rows are roots. It also sets `noise` and `is_flat`."""
        residual, random = abs(self.tried(x)), np.random.default_rng(0)
        if not np.isfinite(residual).any():
            return np.zeros_like(self.is_flat)
        self.noise = np.zeros(x.shape)
        for count in range(1, _MOST_DRAWS + 1):
            # A root at 0 is only ever approached, so the later draws allow for that.
            move = EPS * random.standard_normal(x.shape) * (abs(x) + self.unit * (count > _FEWEST_DRAWS))
            self.noise = np.maximum(self.noise, self.finder.rounding(random, *self.constants, x, move))
            found = (residual <= MARGIN * self.noise).all(-1, keepdims=True)
            if count >= _FEWEST_DRAWS and found.all():
                break
        if not self.is_scalar:  # An unknown at 0 is left with the rounding of the others.
            step = _divided(self.slope(x), self.tried(x))
            return found | (abs(step) <= MARGIN * EPS * (abs(x) + np.minimum(_size(x), self.unit))).all(
                -1, keepdims=True
            )
        reach = _NEARBY * np.maximum(abs(x), self.unit)
        below, above = abs(self.tried(x - reach)), abs(self.tried(x + reach))
        found &= ~((residual > 100 * np.fmax(below, above)) & (np.fmax(below, above) > 0))  # That is a pole.
        self.is_flat = found & (np.fmin(below, above) <= MARGIN * self.noise)
        return found

    def is_multiple(self, x: Any) -> Any:
        """Whether the slope changes within the error of x."""
        matrices = self.slope(x)
        error = abs(_divided(matrices, 4 * (self.noise + abs(self.f(x))))) + 4 * EPS * (abs(x) + EPS * self.unit)
        usable = np.isfinite(error).all(-1, keepdims=True)
        steady = usable
        for move in np.where(usable, [error, -error], 0):
            change = ((self.slope(x + move) - matrices) @ error[..., None])[..., 0]
            steady = steady & (_size(_divided(matrices, change)) <= 1e-3 * _size(error))
        return ~steady & ~np.isnan(x).any(-1, keepdims=True)

    def require_elementwise(self, x: Any) -> None:
        """Move half of the elements, and see that the others' residuals stay."""
        random, before = np.random.default_rng(0), self.f(x)
        for _ in range(3):
            half = random.permutation(x.size).reshape(x.shape) < x.size // 2
            for moved in (half, ~half):
                after = self.tried(np.where(moved, x + 1e-3 * np.maximum(abs(x), self.unit), x))
                if (~moved & (abs(after - before) > MARGIN * self.noise)).any():
                    hint = "solve a system with root(f, x0)"
                    raise UsageError("with a bracket, each element of the function must read only its own x", hint=hint)


def _shown(row: Any) -> str:
    numbers = ", ".join(f"{number:.6g}" for number in row[:6]) + ", ..." * (len(row) > 6)
    return numbers if len(row) == 1 else f"[{numbers}]"
