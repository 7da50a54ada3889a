"""A graph as a function of its variables, and the record of a search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.backends.cuda import device
from gradcli.backends.interface import Settings
from gradcli.derive.transforms import Differentiable
from gradcli.errors import ComputeError, Notice
from gradcli.graph.node import Node, Workspace
from gradcli.ops.shapes import reshape
from gradcli.progress import Report
from gradcli.runtime.executable import Executable

Point: TypeAlias = Sequence[Any]  # an array for each variable


class Model(NamedTuple):
    """What is fitted: a graph, the arrays for its leaves, and the names of the leaves that may change."""

    space: Workspace
    leaves: Mapping[str, Node]
    arrays: list[np.ndarray]
    outputs: Sequence[Node]
    wrt: Sequence[str]
    rebuilt_at: Callable[[Point], Model]  # It is called at a point where a size or a mask in the graph has changed.

    @property
    def variables(self) -> list[Node]:
        return [self.leaves[name] for name in self.wrt]

    @property
    def places(self) -> list[int]:
        """Where the variables stand among the leaves."""
        return list(map(list(self.leaves).index, self.wrt))

    @property
    def start(self) -> list[np.ndarray]:
        return [self.arrays[place] for place in self.places]

    @property
    def eps(self) -> float:
        """The rounding error of the narrowest float that is computed or varied."""
        return max(dtypes.eps(node.dtype) for node in (*self.outputs, *self.variables) if node.is_inexact)


class FitSettings(NamedTuple):
    method: str = "lbfgs"
    steps: int | None = None  # Each method has its own default, as it has for `lr`.
    lr: float | None = None
    sparse: bool = False
    running: Settings = Settings()


def loss(model: Model) -> dict[str, Node]:
    return {"value": reshape(model.outputs[0], ())}


def loss_and_gradients(model: Model) -> dict[str, Node]:
    function = Differentiable(model.outputs, model.variables)
    gradients = {f"the gradient of {name}": gradient for name, gradient in zip(model.wrt, function.vjp())}
    return {"value": reshape(function.outputs[0], ()), **gradients}


def to_host(array: Any) -> np.ndarray:
    return np.asarray(device.to_host(array))


class Objective:
    """`graph(model)` at any point. It is compiled once, unless a size or a mask changes with the point."""

    def __init__(self, search: Search, graph: Callable[[Model], dict[str, Node]], repeats: int) -> None:
        self.model, self.graph, self.places = search.model, graph, search.model.places
        self.settings = search.settings.running._replace(repeats=repeats)
        self.executable = self._compiled(self.model)
        self.arrays = self.model.arrays
        if self.settings.backend == "cuda":
            self.arrays = list(map(device.to_device, self.arrays))

    def _compiled(self, model: Model) -> Executable:
        with model.space:
            return Executable(list(model.leaves.values()), self.graph(model), self.settings)

    def __call__(self, point: Point, explain: bool = False) -> tuple[list[Any], list[Notice]]:
        arrays = self.arrays.copy()
        for place, array in zip(self.places, point):
            arrays[place] = array
        if self.executable.guards and not self.executable.fits(list(map(to_host, arrays))):
            self.settings = self.settings._replace(repeats=1)  # The next point may need yet another graph.
            self.executable = self._compiled(self.model.rebuilt_at(list(map(to_host, point))))
        return self.executable(arrays, explain)

    def trial(self, point: Point) -> list[Any]:
        """The results at a point that a solver tries. A singular matrix there is NaN, from which it backs away."""
        try:
            return self(point)[0]
        except ComputeError:
            return [np.full(y.shape, np.nan, y.dtype) for y in self.executable.outputs.values()]


class Packing:
    """The variables as one float64 vector, which is how SciPy takes them. A complex number fills two places."""

    def __init__(self, like: Point) -> None:
        self.like = like
        self.wide = [dtypes.at_least_double(x.dtype) for x in like]
        self.ends = np.cumsum([x.size * wide.itemsize // 8 for x, wide in zip(like, self.wide)]).tolist()

    def vector(self, point: Point) -> np.ndarray:
        parts = [to_host(x).astype(wide).ravel().view(np.float64) for x, wide in zip(point, self.wide)]
        return np.concatenate(parts)

    def point(self, vector: np.ndarray) -> list[np.ndarray]:
        pieces = zip(self.like, self.wide, [0, *self.ends], self.ends)
        return [vector[start:end].view(wide).astype(x.dtype).reshape(x.shape) for x, wide, start, end in pieces]


class Search:
    """What a method has found so far. It is whole at every moment, so that Ctrl-C loses nothing."""

    default_steps: int
    takes_every_step = False  # It follows a learning rate and never stops early. Other methods stop at a minimum.
    fits_residuals = False  # It minimises the sum of the outputs' squares, and can give standard errors.

    def __init__(self, model: Model, settings: FitSettings) -> None:
        self.model, self.settings = model, settings
        self.steps = self.default_steps if settings.steps is None else settings.steps
        self.report: Report = lambda done, remark: None
        self.interrupted = False
        self.errors: Point = []  # the variables' standard errors, once they are estimated
        self.history: list[float] = []
        self.best: tuple[float, Point] | None = None  # the value, and where
        self.failure: str | None = None
        self.warnings: list[Notice] = []
        self.notes: list[str] = []
        self.backend = "numpy"

    def stepped_from(self, value: float) -> None:
        self.history.append(value)
        self.report(len(self.history), f"loss {value:.6g}")

    def run(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Make `best` final, after Ctrl-C."""
        self.interrupted = True

    def estimate_errors(self) -> None:
        raise NotImplementedError
