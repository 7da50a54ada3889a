"""A graph as a function of its variables, and the record of a search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.backends.cuda import device
from gradcli.backends.interface import Settings
from gradcli.derive.transforms import Differentiable
from gradcli.errors import Error, Note, Notice, in_words
from gradcli.graph.node import Node, Workspace
from gradcli.ops.shapes import reshape
from gradcli.progress import Report
from gradcli.results import EntryNames, Fit, entry_name
from gradcli.runtime.executable import Executable

Point: TypeAlias = Sequence[Any]  # an array for each variable
_MOST_NAMES = 6


class Constraint(NamedTuple):
    text: str  # as it was typed
    slack: Node  # Each element must be zero if it `is_equality`, and otherwise zero or more.
    is_equality: bool


class Model(NamedTuple):
    """What is fitted: a graph, the arrays for its leaves, and the names of the leaves that may change."""

    space: Workspace
    leaves: Mapping[str, Node]
    arrays: list[np.ndarray]
    outputs: Sequence[Node]
    wrt: Sequence[str]
    rebuilt_at: Callable[[Point], Model]  # It is called at a point where a size or a mask in the graph has changed.
    bounds: tuple[Point, Point] | None = None  # the lower and the upper, in the variables' shapes and dtypes
    constraints: Sequence[Constraint] = ()

    @property
    def slacks(self) -> list[Node]:
        return [constraint.slack for constraint in self.constraints]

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
    absolute_sigma: bool = False  # The residuals are in units of their true standard deviations.
    fallback: set[str] | None = None  # This collects the operations that run outside the back end.


def loss(model: Model) -> dict[str, Node]:
    return {"value": reshape(model.outputs[0], ())}


def loss_and_gradients(model: Model) -> dict[str, Node]:
    function = Differentiable(model.outputs, model.variables)
    gradients = {f"the gradient of {name}": gradient for name, gradient in zip(model.wrt, function.vjp())}
    return {"value": reshape(function.outputs[0], ()), **gradients}


def to_host(array: Any) -> np.ndarray:
    return np.asarray(device.to_host(array))


class Objective:
    """`graph(model)` at any point. It is compiled once, unless a size or a mask changes with the point.

    The graph may also read the leaves `seeds(model)`, such as tangents, whose arrays come with each call.
    """

    def __init__(
        self,
        model: Model,
        settings: FitSettings,
        graph: Callable[[Model], dict[str, Node]],
        repeats: int,
        seeds: Callable[[Model], list[Node]] = lambda model: [],
    ) -> None:
        self.model, self.graph, self.seeds, self.places = model, graph, seeds, model.places
        self.settings, self.fallback = settings.running._replace(repeats=repeats), settings.fallback
        self.executable = self._compiled(model)
        self.arrays = model.arrays
        if self.settings.backend == "cuda":
            self.arrays = list(map(device.to_device, self.arrays))

    def _compiled(self, model: Model) -> Executable:
        with model.space:
            return Executable([*model.leaves.values(), *self.seeds(model)], self.graph(model), self.settings)

    def __call__(self, point: Point, explain: bool = False, seeds: Point = ()) -> tuple[list[Any], list[Notice]]:
        arrays = [*self.arrays, *seeds]
        for place, array in zip(self.places, point):
            arrays[place] = array
        if self.executable.guards and not self.executable.fits(list(map(to_host, arrays))):
            self.settings = self.settings._replace(repeats=1)  # The next point may need yet another graph.
            self.executable = self._compiled(self.model.rebuilt_at(list(map(to_host, point))))
        results = self.executable(arrays, explain)
        if self.fallback is not None:
            self.fallback |= self.executable.fallback
        return results

    def trial(self, point: Point, seeds: Point = ()) -> list[Any]:
        """The results at a point that a solver tries. A singular matrix there is NaN, from which it backs away."""
        try:
            return self(point, seeds=seeds)[0]
        except Error:
            return [np.full(y.shape, np.nan, y.dtype) for y in self.executable.outputs.values()]


class Packing:
    """The variables as one float64 vector, which is how SciPy takes them. A complex number fills two places."""

    def __init__(self, like: Point, names: Sequence[str]) -> None:
        self.like, self.names = like, names
        self.wide = [dtypes.at_least_double(x.dtype) for x in like]
        self.ends = np.cumsum([x.size * wide.itemsize // 8 for x, wide in zip(like, self.wide)]).tolist()
        self.is_exact = all(x.dtype == wide for x, wide in zip(like, self.wide))  # It holds every such vector.

    def listed(self, chosen: np.ndarray) -> str:
        """The names of the chosen places, such as "a, b[1] and c". A variable that is chosen whole has its own name."""
        names: list[str] = []
        for name, part in zip(self.names, self.point(chosen.astype(float))):
            places = np.flatnonzero(part)
            whole = part.size and len(places) == part.size
            names += [name] if whole else [entry_name(name, part.shape, place) for place in places[: _MOST_NAMES + 1]]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES - 1 :] = ["others"]
        return in_words(names)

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
        self.fallback: set[str] = set()
        self.model, self.settings = model, settings._replace(fallback=self.fallback)
        self.steps = self.default_steps if settings.steps is None else settings.steps
        self.report: Report = lambda done, remark: None
        self.interrupted = False
        self.errors: Point = []  # the variables' standard errors, once they are estimated
        self.covariance: np.ndarray | None = None
        self.is_verified = False
        self.history: list[float] = []
        self.best: tuple[float, Point] | None = None  # the value, and where
        self.failure: str | None = None
        self.warnings: list[Notice] = []
        self.notes: list[Note] = []
        self.remarks: list[str] = []
        self.backend = "numpy"

    def stepped_from(self, value: float) -> None:
        self.history.append(value)
        self.report(len(self.history), f"loss {value:.6g}")

    def run(self) -> None:
        raise NotImplementedError

    def interrupt(self) -> None:
        """Make `best` final, after Ctrl-C."""
        self.interrupted = True

    def summary(self) -> Fit:
        shapes = {name: x.shape for name, x in zip(self.model.wrt, self.model.start)}
        sides = {name: np.broadcast_to(0, shape) for name, shape in shapes.items()}
        method, absolute = self.settings.method, self.settings.absolute_sigma
        return Fit(method, EntryNames(shapes), self.is_verified, sides, [], None, absolute, self.covariance)

    def estimate_errors(self) -> None:
        raise NotImplementedError
