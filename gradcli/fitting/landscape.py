"""What is minimised, as a function of one float64 vector, with its exact derivatives. Each is compiled on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import FLOAT
from gradcli.errors import Code, Error, Notice
from gradcli.fitting.objective import FitSettings, Model, Objective, Packing, loss, loss_and_gradients, to_host
from gradcli.fitting.region import Region
from gradcli.functions.products import dot
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import leaf
from gradcli.jacobians import dense
from gradcli.ops.arithmetic import imag, real
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import concatenate, reshape

TINY = float(dtypes.finfo(FLOAT).tiny)
_FEW_CALLS = 10  # how often a graph that only the verification runs is expected to run


class Sample(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all() and np.isfinite(self.x).all())

    @property
    def steepness(self) -> float:
        return np.abs(self.gradient).max(initial=0)


def scattered(size: int, number: int) -> np.ndarray:
    """The `number`th of a fixed series of vectors whose entries, of size 1/2 to 1, follow no pattern."""
    wave = np.random.default_rng(number).uniform(-1, 1, size)
    return (wave + np.copysign(1, wave)) / 2


def joined(nodes: Sequence[Node]) -> Node:
    """The nodes as one real vector."""
    parts = [part for y in nodes for part in ([real(y), imag(y)] if y.is_complex else [y])]
    return concatenate([reshape(cast(part, FLOAT), (part.size,)) for part in parts], 0)


def _jacobian(outputs: Sequence[Node], model: Model) -> Node:
    function = Differentiable([joined(outputs)], model.variables)
    return function.finish(cast(dense.jacobian(function.outputs, function.variables), FLOAT))


def _multipliers(model: Model) -> Node:
    return leaf("the multipliers", (sum(constraint.slack.size for constraint in model.constraints),), FLOAT)


def _tangents(model: Model) -> list[Node]:
    return [leaf(f"the tangent of {name}", x.shape, x.dtype) for name, x in zip(model.wrt, model.variables)]


class Landscape:
    """A program with one number as its output. Where it cannot be computed, its value is NaN."""

    expected_calls = 200

    def __init__(self, model: Model, settings: FitSettings, steps: int) -> None:
        self.model, self.settings, self.repeats = model, settings, min(steps, self.expected_calls)
        self.packing, self.eps = Packing(model.start, model.wrt), model.eps
        self.region = Region(model, self.packing, self._slacks, self._normals)
        self.start = self.region.start
        self.sizes, self.place = self.region.sizes, self.region.place
        self._compiled: dict[str, Objective] = {}
        self._last: Sample | None = None
        self.has_second_order = True

    def _run(
        self, name: str, graph: Callable[[Model], dict[str, Node]], x: np.ndarray, repeats: int = _FEW_CALLS
    ) -> list[np.ndarray]:
        if name not in self._compiled:
            self._compiled[name] = Objective(self.model, self.settings, graph, repeats)
        return [np.array(to_host(result)) for result in self._compiled[name].trial(self.packing.point(x))]

    def _slacks(self, x: np.ndarray) -> np.ndarray:
        return self._run("slacks", lambda model: {"the constraints": joined(model.slacks)}, x)[0]

    def _normals(self, x: np.ndarray) -> np.ndarray:
        return self._run("normals", lambda model: {"the constraints' Jacobian": _jacobian(model.slacks, model)}, x)[0]

    def height(self, model: Model) -> Node:
        return loss(model)["value"]

    def value(self, x: np.ndarray) -> float:
        return float(self._run("value", loss, x)[0])

    def sample(self, x: np.ndarray) -> Sample:
        if self._last is None or not np.array_equal(x, self._last.x):
            self._last = Sample(x.copy(), *self._value_and_gradient(x))
        return self._last

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, *gradients = self._run("gradient", loss_and_gradients, x, self.repeats)
        return float(value), self.packing.vector(gradients)

    @property
    def backend(self) -> str:
        return self._compiled["gradient"].executable.backend

    def warnings(self, x: np.ndarray, failed: bool) -> list[Notice]:
        """Those of a run at this point, which raises what a trial would hide. A minimum may well lie at a kink."""
        found = self._compiled["gradient"](self.packing.point(x), explain=True)[1]
        return [warning for warning in found if failed or warning.code != Code.KINK]

    def noise(self, x: np.ndarray, value: float) -> float:
        """A change of the value that rounding cannot explain, measured by moving x in its last digits."""

        def change(relative: float, number: int) -> float:
            near = self.place(x * (1 + relative * scattered(x.size, number)))
            return np.nan if near is None else self.value(near) - value

        # Longer moves stir the rounding of large sums too. A third difference takes out their slope and curvature.
        behind, ahead, further = (change(steps * self.eps**0.75, 1) for steps in (-1, 1, 2))
        changes = np.abs([change(2 * self.eps, 0), (further - 3 * ahead - behind) / 3])
        return 8 * (changes[np.isfinite(changes)].max(initial=0) + self.eps * abs(value)) + TINY

    def noise_at(self, at: Sample) -> float:
        """The same, with the rounding of a term that such moves leave unchanged, as they do log(1 - p) for a tiny p.

        The value then runs straight, but not along the gradient, until the moves are long enough to stir that term.
        """
        noise = self.noise(at.x, at.value)

        def excess(relative: float) -> float:
            near = self.place(at.x * (1 + relative * scattered(at.x.size, 1)))
            return np.nan if near is None else self.value(near) - at.value - at.gradient @ (near - at.x)

        relative = self.eps**0.75
        ahead = excess(relative)
        if not (abs(ahead) > noise and abs(ahead + excess(-relative)) <= noise):
            return noise
        slope, misses, agreements = abs(ahead) / relative, [noise], 0
        while (relative := 4 * relative) < 0.2 and agreements < 2:
            misses += [excess(relative), excess(-relative)]
            agreements = (agreements + 1) * (abs(misses[-2] - misses[-1]) < slope * relative / 2)
        return 4 * float(np.nanmax(np.abs(misses))) if agreements == 2 else noise

    def _lagrangian(self, model: Model) -> Differentiable:
        height = self.height(model)
        if model.constraints:
            height = height - dot(_multipliers(model), joined(model.slacks))
        return Differentiable([height], model.variables)

    @cached_property
    def _hessian(self) -> Objective | None:
        def graph(model: Model) -> dict[str, Node]:
            function = self._lagrangian(model)
            return {"the Hessian": dense.hessian(function.outputs[0], function.variables)}

        if not any(x.is_complex for x in self.model.variables):
            with suppress(Error):  # It may need too much memory, which its columns one by one do not.
                return Objective(self.model, self.settings, graph, _FEW_CALLS, lambda model: [_multipliers(model)])
        return None

    @cached_property
    def _hvp(self) -> Objective | None:
        def graph(model: Model) -> dict[str, Node]:
            products = self._lagrangian(model).hvp(_tangents(model))
            return {f"the curvature along {name}": product for name, product in zip(model.wrt, products)}

        with suppress(Error):  # A function's second derivative may not be built.
            return Objective(
                self.model, self.settings, graph, _FEW_CALLS, lambda model: [_multipliers(model), *_tangents(model)]
            )
        return None

    def hessian(self, x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """That of the Lagrangian: the value, less the constraints times their multipliers."""
        if self._hessian:
            matrix = to_host(self._hessian.trial(self.packing.point(x), [multipliers])[0]).astype(FLOAT)
        else:
            matrix = np.array([self.hvp(x, multipliers, axis) for axis in np.eye(x.size)]).reshape(x.size, x.size)
        return matrix / 2 + matrix.T / 2

    def hvp(self, x: np.ndarray, multipliers: np.ndarray, direction: np.ndarray) -> np.ndarray:
        if self._hvp:
            seeds = [multipliers, *self.packing.point(direction)]
            return self.packing.vector(self._hvp.trial(self.packing.point(x), seeds))
        self.has_second_order = False
        length = self.eps ** (1 / 3) / (np.abs(direction / self.sizes(x)).max() + TINY)
        ahead, behind = (
            self.sample(near).gradient - multipliers @ self.region.normals(near)
            for near in (x + length * direction, x - length * direction)
        )
        return (ahead - behind) / (2 * length)

    def underflows(self, x: np.ndarray) -> bool:
        """Whether some step of computing the value here gives a number too small for its dtype."""
        model, seen = self.model.rebuilt_at(self.packing.point(x)), []
        with model.space, np.errstate(under="call", call=lambda *_: seen.append(True)), suppress(Error):
            Plan(list(model.leaves.values()), model.outputs)(model.arrays)
        return bool(seen)


class SumOfSquares(Landscape):
    """A program whose outputs are residuals."""

    expected_calls = 50

    def __init__(self, model: Model, settings: FitSettings, steps: int) -> None:
        super().__init__(model, settings, steps)
        self.count = sum(y.size * (1 + y.is_complex) for y in model.outputs)
        self._latest: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def _remembered(self, name: str, node: Callable[[Model], Node], x: np.ndarray) -> np.ndarray:
        if name not in self._latest or not np.array_equal(self._latest[name][0], x):
            self._latest[name] = x.copy(), self._run(name, lambda model: {name: node(model)}, x, self.repeats)[0]
        found = self._latest[name][1]
        # If a mask has changed the number of residuals, their sums cannot be compared.
        return found.copy() if len(found) == self.count else np.full((self.count, *found.shape[1:]), np.nan)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        return self._remembered("the residuals", lambda model: joined(model.outputs), x)

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self._remembered("the Jacobian", lambda model: _jacobian(model.outputs, model), x)

    def height(self, model: Model) -> Node:
        return dot(joined(model.outputs), joined(model.outputs))

    def value(self, x: np.ndarray) -> float:
        residuals = self.residuals(x)
        return float(residuals @ residuals)

    def _value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self.value(x), 2 * self.residuals(x) @ self.jacobian(x)

    @property
    def backend(self) -> str:
        return self._compiled["the Jacobian"].executable.backend

    def warnings(self, x: np.ndarray, failed: bool) -> list[Notice]:
        found = (self._compiled[name](self.packing.point(x), explain=True)[1] for name in self._latest)
        return next(filter(None, found), [])
