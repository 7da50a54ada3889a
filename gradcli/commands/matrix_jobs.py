"""The jacobian and hessian commands: the part of the matrix that is wanted, and whether to find it dense or sparse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from gradcli import limits
from gradcli.backends.interface import Settings
from gradcli.commands.job import Meanings
from gradcli.commands.numeric import NumericJob
from gradcli.commands.request import Request
from gradcli.commands.selection import Selection
from gradcli.derive.transforms import Differentiable
from gradcli.errors import ComputeError
from gradcli.graph.node import Node, Shape
from gradcli.graph.walk import ordered
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_batch_axis, require_holomorphic, require_independent_rows, require_scalar
from gradcli.jacobians.methods import preferred_method
from gradcli.ops.shapes import reshape
from gradcli.results import EntryNames, Outcome, Sparse
from gradcli.screen.screened import Screened
from gradcli.simplify.cost import work

_SMALL_MATRIX = 1 << 14  # Up to this many entries, a dense matrix is the quickest to compute.
_FEW_PASSES = 4
_LONG_DIAGONAL, _BYTES_TRIED_PER_OPERATION = 4096, 1024
_ASK_FOR_LESS = "ask for less: --sparse, --index, --diagonal, or a product (jvp, vjp, hvp)"


class MatrixJob(NumericJob):
    name: str  # of the result
    skips_gradient = True

    def whole_shape(self) -> Shape:
        """The shape without --index and without the axis of --batched."""
        raise NotImplementedError

    def matrix(self, function: Differentiable, selection: Selection) -> Node:
        raise NotImplementedError

    def rows(self, outputs: list[Node], variables: list[Node]) -> list[Node]:
        """The nodes whose Jacobian the matrix is."""
        return outputs

    @property
    def settings(self) -> Settings:
        return super().settings._replace(exact=False)

    def meanings(self) -> Meanings:
        return super().meanings() | {
            self.name: ("diagonal" if self.request.diagonal else self.name, 0, self.request.order)
        }

    def selection(self) -> Selection:
        front = (require_batch_axis(self.outputs, self.variables),) if self.request.batched else ()
        return Selection(self.request.index, (*front, *self.whole_shape()), self.request.batched)

    def run(self, outcome: Outcome, on_examples: bool = False) -> None:
        super().run(outcome, on_examples)
        if self.name in outcome.results and not self.request.out_axis:
            selection, batched = self.selection(), self.request.batched
            variables = {name: x.shape[batched:] for name, x in zip(self.wrt, self.variables)}
            arrays = [*[{}] * batched, self.row_shapes() or variables, *[variables] * self.order]
            outcome.axis_names[self.name] = [
                EntryNames(arrays[axis], selection.ranges[axis]) if arrays[axis] else None for axis in selection.axes
            ]

    def row_shapes(self) -> dict[str, Shape] | None:
        """The arrays whose elements the rows stand for, unless they are the variables."""
        return None

    def picked(self) -> Sequence[range]:
        return self.selection().ranges

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        selection, outputs, variables = self.selection(), function.outputs, function.variables
        matrix = self.matrix(function, selection)
        if self.request.batched:
            matrix = require_independent_rows(matrix, outputs, variables)
        return {self.name: function.finish(reshape(require_holomorphic(matrix, outputs, variables), selection.shape))}

    def compiled(self, wanted: Sequence[str], memory_hint: str | None = _ASK_FOR_LESS) -> Screened:
        if self.name in wanted:
            self._require_room(memory_hint)
        return super().compiled(wanted, memory_hint)

    def _require_room(self, hint: str | None) -> None:
        shape = self.selection().shape
        size = dense.matrix_dtype(self.outputs, self.variables).itemsize * prod(shape)
        limits.require_memory(size, f"a {self.name} of shape {shape}", hint)

    def compute_in_floats(self, wanted: Sequence[str], outcome: Outcome) -> None:
        request = self.request
        if not (request.sparse and self.name in wanted):
            return super().compute_in_floats(wanted, outcome)
        selection = self.selection()
        shape = selection.shape
        plain = not (request.batched or request.diagonal or request.vmap or request.order > 1) and len(shape) == 2
        if plain and all(shape) and (preferred_method() or (min(shape) > _FEW_PASSES and prod(shape) > _SMALL_MATRIX)):
            return self.compute_sparse(wanted, selection.picks, outcome)
        self._require_room(
            "--sparse saves nothing with --batched, --diagonal, --order or --vmap: leave those out, or use --index"
        )
        super().compute_in_floats(wanted, outcome)
        array = np.asarray(outcome.results[self.name])
        if array.ndim == 2:
            rows, columns = np.nonzero(array)
            outcome.results[self.name] = Sparse((array.shape[0], array.shape[1]), rows, columns, array[rows, columns])
        else:
            outcome.remarks.append(f"--sparse stores matrices, so this {self.name} of shape {array.shape} is dense")

    def compute_sparse(self, wanted: Sequence[str], picks: Sequence[range], outcome: Outcome) -> None:
        from gradcli.jacobians.sparse import SparseMatrix

        def compiled_probe(vectors: Node, images: Node) -> Callable[[np.ndarray, bool], np.ndarray]:
            probe = Screened([*self.leaves.values(), vectors], {self.name: images}, self.settings._replace(repeats=16))
            probe.packed = [self.name]

            def apply(array: np.ndarray, explain: bool) -> np.ndarray:
                (products,), warnings = probe([*self.arrays, array], explain)
                # Many probes may meet one cause, which is reported once.
                known = {(w.code, w.span) for w in outcome.warnings if not w.cause or self.name in w.cause.reached}
                outcome.warnings += [warning for warning in warnings if (warning.code, warning.span) not in known]
                if explain and probe.coverage.extent != "all" and outcome.screened != "none":
                    outcome.screened = probe.coverage.extent
                outcome.notes += [note for note in probe.coverage.notes if note not in outcome.notes]
                return products

            return apply

        with self.space:
            function = Differentiable(self.outputs, self.variables)
            matrix = SparseMatrix(function, self.rows(function.outputs, function.variables), picks, self.indices_of)
            graph = dict(zip(self.value_names, function.outputs)) | {self.name: matrix.entries}
            self.run_once({name: graph[name] for name in wanted}, outcome, [self.name])
            outcome.results[self.name] = matrix.assembled(np.asarray(outcome.results[self.name]), compiled_probe)


class JacobianJob(MatrixJob):
    name = "jacobian"

    def row_shapes(self) -> dict[str, Shape]:
        return {name: y.shape[self.request.batched :] for name, y in zip(self.value_names, self.outputs)}

    def whole_shape(self) -> Shape:
        batched = self.request.batched
        return dense.width(self.outputs, batched), *[dense.width(self.variables, batched)] * self.order

    def matrix(self, function: Differentiable, selection: Selection) -> Node:
        return dense.derivative_tensor(
            function.outputs, function.variables, selection.picks, selection.batched, selection.cases
        )


class HessianJob(MatrixJob):
    name = "hessian"
    order = 2

    @classmethod
    def needs_scalar(cls, request: Request) -> bool:
        return True

    def whole_shape(self) -> Shape:
        require_scalar(self.outputs, self.request.batched, "sum it, or use jacobian --order 2")
        return (dense.width(self.variables, self.request.batched),) * (1 if self.request.diagonal else 2)

    def matrix(self, function: Differentiable, selection: Selection) -> Node:
        (y,), variables, picks = function.outputs, function.variables, selection.picks
        if self.request.diagonal:
            return dense.hessian_diagonal(y, variables, picks[0], selection.batched, selection.cases)
        return dense.hessian(y, variables, picks[0], picks[1], selection.batched, selection.cases)

    def rows(self, outputs: list[Node], variables: list[Node]) -> list[Node]:
        return dense.gradient_parts(outputs[0], variables)

    def compute_in_floats(self, wanted: Sequence[str], outcome: Outcome) -> None:
        dense_diagonal = self.request.diagonal and not self.request.sparse and self.name in wanted
        if not (dense_diagonal and self._read_diagonal_off_sparse(wanted, outcome)):
            super().compute_in_floats(wanted, outcome)

    def _read_diagonal_off_sparse(self, wanted: Sequence[str], outcome: Outcome) -> bool:
        """A long diagonal may take a pass for each entry. Try the sparse Hessian then, and say whether it served."""
        picks = self.selection().picks[0]
        if len(picks) <= _LONG_DIAGONAL or self.request.batched or self.request.vmap:
            return False
        one_pass = work(ordered(self.outputs))
        if work(ordered(list(self.graph(wanted).values()))) <= len(picks) * one_pass:
            return False
        trial, room = Outcome(outcome.command), max(256 << 20, one_pass * _BYTES_TRIED_PER_OPERATION)
        with suppress(ComputeError), limits.memory_limited(min(room, limits.memory_budget())):
            self.compute_sparse(wanted, [picks, picks], trial)
        # A NaN may lie off the diagonal, where it deserves no warning.
        if not isinstance(matrix := trial.results.get(self.name), Sparse) or not np.isfinite(matrix.data).all():
            return False
        diagonal, own = np.zeros(len(picks), matrix.dtype), matrix.row == matrix.col
        diagonal[matrix.row[own]] = matrix.data[own]
        trial.results[self.name] = diagonal
        outcome.adopt(trial)
        return True
