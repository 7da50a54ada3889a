"""A request's program, lowered on its inputs, with its variables chosen."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from gradcli.commands.inputs import Input, converted, leaves_for
from gradcli.commands.request import Request
from gradcli.derive.batching import batch
from gradcli.dtypes import FLOAT
from gradcli.errors import Notice, UsageError, did_you_mean
from gradcli.functions.arguments import DTYPES, as_axis
from gradcli.functions.control import common_length
from gradcli.graph.node import Node, Workspace
from gradcli.graph.primitive import placeholder
from gradcli.lower.program import Source
from gradcli.lower.roles import index_only
from gradcli.ops.shapes import move_axis
from gradcli.runtime.executable import Executable


class Job:
    """`inputs` are as the graph takes them, and `leaves` stand for them. Work on its nodes inside `with job.space:`.

    Under --vmap, `outputs` and `variables` are those of one case, and `mapped` turns such a node into all cases.
    `seeds` are the tangents ("tangent x") and cotangents ("cotangent 0") that were given; they are inputs too.
    """

    def __init__(
        self, request: Request, source: Source, inputs: Mapping[str, Input], seeds: Mapping[str, Input], seed: Any = 0
    ) -> None:
        self.request, self.source, self.given, self.seeds, self.seed = request, source, dict(inputs), dict(seeds), seed
        self.warnings: list[Notice] = []
        self._compiled: list[Executable] = []  # shared with the copies that `on` makes
        source.require_inputs(inputs)
        for flag, names in (("--wrt", request.wrt or ()), ("--vmap", dict(request.vmap))):
            for name in names:
                if name not in inputs:
                    hint = did_you_mean(name, inputs) or f"the inputs are {', '.join(inputs) or 'none'}"
                    raise UsageError(f"{flag} names {name}, which is not an input", hint=hint)
        self.wrt = self._candidates()
        self.indices: set[str] = set()  # inputs that serve only as indices or sizes
        self.inputs = self.typed(inputs, cast=False)
        self._lower()
        with self.space:
            indexing = index_only(self.outputs)
        self.indices = {name for name, node in self.cases.items() if node in indexing}
        if request.wrt is None:
            self.wrt = [name for name in self.wrt if name not in self.indices]
        final = self.typed(inputs)
        changed = any(
            (x.array.dtype, x.weak) != (y.array.dtype, y.weak) for x, y in zip(final.values(), self.inputs.values())
        )
        self.inputs = final
        if changed:
            self._lower()
        if request.command != "eval" and not self.wrt:
            raise UsageError("there is nothing to differentiate by: the program has no numeric input", hint="use eval")
        self.variables = [self.cases[name] for name in self.wrt]

    def on(self, request: Request, inputs: Mapping[str, Input], seeds: Mapping[str, Input], seed: Any) -> Job:
        """The same graph, on other inputs of the same types."""
        job = object.__new__(Job)
        vars(job).update(vars(self))
        job.request, job.given, job.seeds, job.seed, job.warnings = request, dict(inputs), dict(seeds), seed, []
        job.inputs = job.typed(inputs)
        return job

    @property
    def executable(self) -> Executable | None:
        """What computes the request's results, once it has been built."""
        return self._compiled[0] if self._compiled else None

    @executable.setter
    def executable(self, built: Executable) -> None:
        self._compiled[:] = [built]

    def _candidates(self) -> list[str]:
        if self.request.command == "eval":
            return []
        booleans = [
            name for name, given in self.given.items() if given.array.dtype.kind == "b" or self.request.dtype == "bool"
        ]
        for name in set(booleans).intersection(self.request.wrt or ()):
            raise UsageError(f"{name} is boolean, so nothing can be differentiated by it")
        return list(self.request.wrt or [name for name in self.given if name not in booleans])

    def typed(self, inputs: Mapping[str, Input], cast: bool = True) -> dict[str, Input]:
        """Inputs in the dtypes that the graph takes: as --dtype asks, and with integer variables as floats."""
        typed = dict(inputs)
        for name, given in inputs.items():
            if cast and self.request.dtype and given.array.dtype.kind != "b" and name not in self.indices:
                typed[name] = given = converted(name, given, DTYPES[self.request.dtype], self.warnings)
            if name in self.wrt and given.array.dtype.kind in "iu":
                typed[name] = given._replace(array=given.array.astype(FLOAT))
        return typed

    def _lower(self) -> None:
        self.space = Workspace(deepcopy(self.seed))
        with self.space:
            self.leaves = leaves_for({**self.inputs, **self.seeds})
            self.stacked: dict[Node, Node] = {}
            self.cases = {name: self.leaves[name] for name in self.inputs}
            for name, axis in self.request.vmap:
                self.cases[name] = self.one_case(self.leaves[name], axis)
            self.size = common_length(list(self.stacked.values()), "the --vmap axes") if self.stacked else None
            self.outputs = self.source.lower(self.cases)

    def one_case(self, whole: Node, axis: int) -> Node:
        """A placeholder for one slice of `whole` along a mapped axis."""
        stack = move_axis(whole, as_axis(axis, whole.ndim), 0)
        case = placeholder(stack.shape[1:], stack.dtype)
        self.stacked[case] = stack
        return case

    def mapped(self, results: Mapping[str, Node]) -> dict[str, Node]:
        if self.size is None:
            return dict(results)
        stacks = batch(list(results.values()), self.stacked, self.size)
        return {name: move_axis(y, 0, as_axis(self.request.out_axis or 0, y.ndim)) for name, y in zip(results, stacks)}

    @property
    def arrays(self) -> list[Any]:
        """The value of each of `leaves`."""
        return [given.array for given in (*self.inputs.values(), *self.seeds.values())]
