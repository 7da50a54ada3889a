"""The commands whose results come from one run of a graph: eval, grad, vjp, jvp and hvp."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from gradcli import limits
from gradcli.backends.interface import Settings
from gradcli.commands.job import Job, Meanings
from gradcli.derive.transforms import Differentiable, as_seed, ones_like, squeezed
from gradcli.errors import ComputeError, Error, Notice, UsageError
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.ops.shapes import reshape
from gradcli.results import Outcome, is_derivative
from gradcli.screen.screened import Screened

_MOST_WORK_REDONE = 10**10  # elements; about half a minute


def _per_output(form: str, count: int) -> Meanings:
    return {form if count == 1 else f"{form}_{place}": (form, place, 1) for place in range(count)}


def _gradient_name(order: int, variable: str) -> str:
    return f"grad{order if order > 1 else ''}_{variable}"


class NumericJob(Job):
    """A subclass names its derivatives in `meanings`, and builds them in `derivatives`."""

    reusable = True
    skips_gradient = False  # It gives derivatives above the first, but not the first.

    @property
    def settings(self) -> Settings:
        return super().settings._replace(screen=not (self.request.no_screen or self.request.is_precise))

    def meanings(self) -> Meanings:
        return _per_output("value", len(self.outputs))

    @property
    def value_names(self) -> list[str]:
        return list(_per_output("value", len(self.outputs)))

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        """At least the wanted derivatives, for one case of --vmap."""
        return {}

    def graph(self, wanted: Sequence[str]) -> dict[str, Node]:
        """The wanted results, over all cases."""
        with self.space:
            results = dict(zip(self.value_names, self.outputs))
            if not set(wanted) <= results.keys():
                function = Differentiable(self.outputs, self.variables)
                results = dict(zip(results, function.outputs)) | self.derivatives(function, wanted)
            return self.mapped({name: results[name] for name in wanted})

    def compiled(self, wanted: Sequence[str], memory_hint: str | None = None) -> Screened:
        graph = self.graph(wanted)
        with self.space:
            return Screened(list(self.leaves.values()), graph, self.settings, memory_hint)

    def compute(self, wanted: Sequence[str], outcome: Outcome) -> None:
        if self.request.is_precise:
            return self._compute_precisely(wanted, outcome)
        earlier = len(outcome.warnings)
        self.compute_in_floats(wanted, outcome)
        if 0 < self.space.work_reordered < _MOST_WORK_REDONE and outcome.inaccurate:
            self._redo_without_algebra(wanted, outcome, earlier)

    def _redo_without_algebra(self, wanted: Sequence[str], outcome: Outcome, earlier: int) -> None:
        """The algebra takes a matrix's products in its own order. If that is what lost digits, take the written one."""
        from gradcli.jacobians.methods import preferring

        second = Outcome(outcome.command)
        with preferring("basis"), suppress(ComputeError):
            type(self)(self.request, self.source, self.given, self.seeds, self.seed).compute_in_floats(wanted, second)
            if second.inaccurate < outcome.inaccurate and second.screened != "none":
                del outcome.warnings[earlier:]
                outcome.adopt(second)

    def compute_in_floats(self, wanted: Sequence[str], outcome: Outcome) -> None:
        executable = self.executable = self.executable or self.compiled(wanted)
        self._record_run(executable, outcome)

    def run_once(self, graph: Mapping[str, Node], outcome: Outcome, packed: Collection[str] = ()) -> None:
        """Run a graph that holds only for these inputs' values. The `packed` results are entries of sparse ones."""
        executable = Screened(list(self.leaves.values()), graph, self.settings)
        executable.packed = packed
        self._record_run(executable, outcome)

    def _record_run(self, executable: Screened, outcome: Outcome) -> None:
        arrays, warnings = executable(self.arrays)
        outcome.results.update(zip(executable.outputs, map(np.asarray, arrays)))
        outcome.warnings += warnings
        outcome.backend, outcome.fallback = executable.backend, executable.fallback
        outcome.screened = executable.coverage.extent
        outcome.notes += executable.coverage.notes

    def indices_of(self, node: Node) -> np.ndarray:
        """The value of a node of indices, which a sparse result needs before its graph can be built."""
        with np.errstate(all="ignore"):
            return Plan(list(self.leaves.values()), [node])(self.arrays)[0]

    def _compute_precisely(self, wanted: Sequence[str], outcome: Outcome) -> None:
        from gradcli.precise.evaluate import PreciseProblem, exact_input, precise_results
        from gradcli.precise.work import require_small

        request = self.request
        if request.sparse:
            raise UsageError("arbitrary precision is for small, dense results: it cannot go with --sparse")
        if request.backend != "auto":
            outcome.remarks.append(f"arbitrary precision runs on mpmath, so --backend {request.backend} is not used")
        if (request.digits or 0) > limits.DIGITS:
            raise UsageError(f"--digits {request.digits} is past the limit of {limits.DIGITS:,}")
        with self.space:
            require_small(self.outputs)
            floats = [name for name, x in self.cases.items() if x.is_inexact and name not in self.indices]
            nodes = self._with_lower_orders(wanted, self.wrt or floats)
            definitions = {
                self.leaves[name]: exact_input(given.array, None if request.dtype else given.text)
                for name, given in (self.inputs | self.seeds).items()
            }
            problem = PreciseProblem(nodes, self.value_names, definitions, self.order, request.digits)
            variables, others = ([self.leaves[name] for name in names] for names in (self.wrt, floats))
            results, warnings = precise_results(problem, wanted, variables, others, self._float_warnings)
        outcome.results |= results
        outcome.warnings += warnings
        outcome.backend = "mpmath"

    def _with_lower_orders(self, wanted: Sequence[str], moving: Sequence[str]) -> dict[str, Node]:
        """The wanted results and those of lower order, since a derivative exists only where those have no jump."""
        names = self.names()
        nodes = self.graph(names[: max(map(names.index, wanted), default=0) + 1])
        function = Differentiable(self.outputs, [self.cases[name] for name in moving])
        lower = dict(zip(self.value_names, function.outputs))
        if self.skips_gradient and self.order > 1:
            lower |= {f"the gradient by {name}": node for name, node in zip(moving, function.vjp())}
        lower = self.mapped(lower)
        return lower | {name: node for name, node in nodes.items() if name not in lower}

    def _float_warnings(self) -> list[Notice]:
        with suppress(Error):
            return self.compiled(self.names())(self.arrays)[1]
        return []

    def per_variable(self, form: str) -> Meanings:
        return {f"{form}_{name}": (form, place, 1) for place, name in enumerate(self.wrt)}

    def seed_for(self, key: str, owner: Node, axis: int | None, what: str) -> Node:
        """A given tangent or cotangent, shaped like `owner`. Under --vmap, it is for each case or for all at once."""
        given = self.leaves[key]
        if self.size is not None and axis is not None and squeezed(given.shape) != squeezed(owner.shape):
            # With an owner of shape (3, 4) and axis=1, a seed for each case has shape (3, size, 4).
            shape = list(owner.shape)
            shape.insert(axis % (owner.ndim + 1), self.size)
            if squeezed(given.shape) == squeezed(tuple(shape)):
                given = self.one_case(reshape(given, shape), axis)
        return as_seed(given, owner, what)

    def require_cotangents(self) -> None:
        if (count := len(self.request.cotangent)) not in (0, len(self.outputs)):
            raise UsageError(f"the program has {len(self.outputs)} outputs, but {count} --cotangent came")

    def tangents(self) -> list[Node | None]:
        if not self.seeds:
            return list(map(ones_like, self.variables))
        for name in {key.partition(" ")[2] for key in self.seeds} - set(self.wrt):
            raise UsageError(f"--tangent names {name}, which is not a variable", hint=f"they are {', '.join(self.wrt)}")
        axes = dict(self.request.vmap)
        return [
            self.seed_for(key, x, axes.get(name), f"tangent of {name}")
            if (key := f"tangent {name}") in self.seeds
            else None
            for name, x in zip(self.wrt, self.variables)
        ]


class EvalJob(NumericJob):
    has_variables = False


class GradJob(NumericJob):
    def meanings(self) -> Meanings:
        return super().meanings() | {
            _gradient_name(order, name): ("grad", place, order)
            for order in range(1, self.order + 1)
            for place, name in enumerate(self.wrt)
        }

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        orders, asked = range(1, self.order + 1), set(wanted)
        highest = [max((k for k in orders if _gradient_name(k, name) in asked), default=0) for name in self.wrt]
        return {
            _gradient_name(order, name): gradient
            for name, gradients in zip(self.wrt, function.gradients(highest))
            for order, gradient in enumerate(gradients, 1)
        }

    def compute_in_floats(self, wanted: Sequence[str], outcome: Outcome) -> None:
        if not self.request.sparse:
            return super().compute_in_floats(wanted, outcome)
        from gradcli.jacobians.sparse import matrix_of_rows, touched_rows

        graph, tables = self.graph(wanted), {}
        with self.space:
            for name, gradient in graph.items():
                if is_derivative(name) and (touched := touched_rows(gradient, self.indices_of)):
                    rows, graph[name] = touched
                    tables[name] = rows, gradient.shape
            self.run_once(graph, outcome, tables)
        for name, (rows, shape) in tables.items():
            outcome.results[name] = matrix_of_rows(shape, rows, np.asarray(outcome.results[name]))
        if not tables and any(map(is_derivative, wanted)):
            outcome.remarks.append(
                "--sparse found no variable that is a table and only looked up, so all results are dense"
            )


class VjpJob(NumericJob):
    def meanings(self) -> Meanings:
        return super().meanings() | self.per_variable("vjp")

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        self.require_cotangents()
        axis = self.request.out_axis or 0
        cotangents = [self.seed_for(key, y, axis, "cotangent") for key, y in zip(self.seeds, self.outputs)]
        return dict(zip(self.per_variable("vjp"), function.vjp(cotangents or None)))


class JvpJob(NumericJob):
    def meanings(self) -> Meanings:
        return super().meanings() | _per_output("jvp", len(self.outputs))

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        return dict(zip(_per_output("jvp", len(self.outputs)), function.jvp(self.tangents())))


class HvpJob(NumericJob):
    order = 2
    skips_gradient = True

    def meanings(self) -> Meanings:
        return super().meanings() | self.per_variable("hvp")

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        return dict(zip(self.per_variable("hvp"), function.hvp(self.tangents())))
