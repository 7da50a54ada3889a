"""A job's graph as a function of its variables, and the record of a search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradcli.backends.cuda import device
from gradcli.commands.job import Job
from gradcli.derive.transforms import Differentiable
from gradcli.errors import ComputeError, Notice
from gradcli.graph.node import Node
from gradcli.ops.shapes import reshape
from gradcli.progress import Report
from gradcli.runtime.executable import Executable

Point: TypeAlias = Sequence[Any]  # an array for each variable
Graph: TypeAlias = Callable[[Job], dict[str, Node]]


def loss(job: Job) -> dict[str, Node]:
    return {"value": reshape(job.outputs[0], ())}


def loss_and_gradients(job: Job) -> dict[str, Node]:
    function = Differentiable(job.outputs, job.variables)
    gradients = {f"the gradient of {name}": gradient for name, gradient in zip(job.wrt, function.vjp())}
    return {"value": reshape(function.outputs[0], ()), **gradients}


def start_of(job: Job) -> list[np.ndarray]:
    return [job.inputs[name].array for name in job.wrt]


def to_host(array: Any) -> np.ndarray:
    return np.asarray(device.to_host(array))


class Objective:
    """`graph(job)` at any point. It is compiled once, unless a size or a mask changes with the point."""

    def __init__(self, job: Job, graph: Graph, repeats: int) -> None:
        self.job, self.graph = job, graph
        self.settings = job.request.settings._replace(repeats=repeats)
        self.executable = self._compiled(job)
        self.places = [list(job.leaves).index(name) for name in job.wrt]
        self.arrays = list(map(device.to_device, job.arrays)) if self.settings.backend == "cuda" else job.arrays

    def _compiled(self, job: Job) -> Executable:
        with job.space:
            return Executable(list(job.leaves.values()), self.graph(job), self.settings)

    def __call__(self, point: Point, explain: bool = False) -> tuple[list[Any], list[Notice]]:
        arrays = self.arrays.copy()
        for place, array in zip(self.places, point):
            arrays[place] = array
        if self.executable.guards and not self.executable.fits(list(map(to_host, arrays))):
            job = self.job
            moved = {name: job.inputs[name]._replace(array=to_host(array)) for name, array in zip(job.wrt, point)}
            self.settings = self.settings._replace(repeats=1)  # the next point may need yet another graph
            self.executable = self._compiled(Job(job.request, job.source, job.given | moved, {}, job.seed))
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
        self.wide = [np.dtype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in like]
        self.ends = np.cumsum([x.size * wide.itemsize // 8 for x, wide in zip(like, self.wide)]).tolist()

    def vector(self, point: Point) -> np.ndarray:
        parts = [to_host(x).astype(wide).ravel().view(np.float64) for x, wide in zip(point, self.wide)]
        return np.concatenate(parts)

    def point(self, vector: np.ndarray) -> list[np.ndarray]:
        pieces = zip(self.like, self.wide, [0, *self.ends], self.ends)
        return [vector[start:end].view(wide).astype(x.dtype).reshape(x.shape) for x, wide, start, end in pieces]


class Search:
    """What a method has found so far. It is whole at every moment, so that Ctrl-C loses nothing."""

    def __init__(self, job: Job, report: Report) -> None:
        self.job, self.report = job, report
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

    def interrupted(self) -> None:
        """Make `best` final, after Ctrl-C."""

    def further_results(self, wanted: Sequence[str]) -> dict[str, np.ndarray]:
        return {}
