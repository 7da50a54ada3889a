"""Results found from sparsity: matrices by their nonzero entries, and tables' gradients by their touched rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.commands import numeric
from gradcli.commands.derivatives import matrix_selection, numbered, result_graph
from gradcli.commands.job import Job
from gradcli.derive.batching import batch
from gradcli.derive.forward import push_forward
from gradcli.derive.reverse import transpose_linear
from gradcli.derive.transforms import Differentiable
from gradcli.dtypes import real_dtype
from gradcli.errors import ComputeError, Notice
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_holomorphic
from gradcli.jacobians.columns import chunk_size
from gradcli.jacobians.entries import coalesced, direct_entries
from gradcli.jacobians.methods import joined, preferred_method
from gradcli.jacobians.probing import Operator, nonzero_entries
from gradcli.jacobians.rows import split_rows
from gradcli.ops.arithmetic import imag, real
from gradcli.ops.constants import void
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import SEED
from gradcli.ops.shapes import broadcast, concatenate, embed, reshape, slice_axis, voids_like
from gradcli.results import Outcome, Sparse, is_derivative
from gradcli.runtime.executable import Executable
from gradcli.simplify.cost import work

_SMALL_MATRIX = 1 << 14  # entries, which it is quickest to compute dense
_FEW_PASSES = 4
_LONG_DIAGONAL, _BYTES_TRIED_PER_OPERATION = 4096, 1024
_MOST_PROBES_AT_ONCE = 32


def compute(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    request = job.request
    if request.command == "grad":
        _gradients(job, wanted, outcome)
    elif request.command not in wanted:
        numeric.compute(job, wanted, outcome)
    elif request.diagonal and not request.sparse:
        _diagonal(job, wanted, outcome)
    else:
        selection = matrix_selection(job)
        shape = selection.shape
        plain = not (request.batched or request.diagonal or request.vmap or request.order > 1) and len(shape) == 2
        if plain and all(shape) and (preferred_method() or (min(shape) > _FEW_PASSES and prod(shape) > _SMALL_MATRIX)):
            _Matrix(job, outcome, selection.picks).compute(wanted)
        else:
            _by_way_of_dense(job, wanted, outcome, shape)


def _diagonal(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    """A long diagonal that would take a pass for each entry is read off the sparse Hessian, if that is small."""
    picks = matrix_selection(job).picks[0]
    if len(picks) > _LONG_DIAGONAL and not (job.request.batched or job.request.vmap):
        one_pass = work(ordered(job.outputs))
        if work(ordered(list(result_graph(job, wanted).values()))) > len(picks) * one_pass:
            trial, room = Outcome(outcome.command), max(256 << 20, one_pass * _BYTES_TRIED_PER_OPERATION)
            with suppress(ComputeError), limits.memory_limited(min(room, limits.memory_budget())):
                _Matrix(job, trial, [picks, picks]).compute(wanted)
            # A NaN may lie off the diagonal, where it deserves no warning.
            if isinstance(matrix := trial.results.get("hessian"), Sparse) and np.isfinite(matrix.data).all():
                diagonal, own = np.zeros(len(picks), matrix.dtype), matrix.row == matrix.col
                diagonal[matrix.row[own]] = matrix.data[own]
                outcome.results |= trial.results | {"hessian": diagonal}
                outcome.warnings += trial.warnings
                outcome.backend = trial.backend
                return
    numeric.compute(job, wanted, outcome)


def _by_way_of_dense(job: Job, wanted: Sequence[str], outcome: Outcome, shape: tuple[int, ...]) -> None:
    name = job.request.command
    size = dense.matrix_dtype(job.outputs, job.variables).itemsize * prod(shape)
    hint = "--sparse saves nothing with --batched, --diagonal, --order or --vmap: leave those out, or use --index"
    limits.require_memory(size, f"a {name} of shape {shape}", hint)
    numeric.compute(job, wanted, outcome)
    array = np.asarray(outcome.results[name])
    if array.ndim == 2:
        rows, columns = np.nonzero(array)
        outcome.results[name] = Sparse((array.shape[0], array.shape[1]), rows, columns, array[rows, columns])
    else:
        outcome.notes.append(f"--sparse stores matrices, so this {name} of shape {array.shape} is dense")


def _evaluate(job: Job, node: Node) -> np.ndarray:
    """Indices, which are needed before the run."""
    with np.errstate(all="ignore"):
        return Plan(list(job.leaves.values()), [node])(job.arrays)[0]


def _run(job: Job, graph: Mapping[str, Node], outcome: Outcome) -> None:
    numeric.record_run(Executable(list(job.leaves.values()), graph, job.request.settings), job, outcome)


def _gradients(job: Job, wanted: Sequence[str], outcome: Outcome) -> None:
    graph, touched = result_graph(job, wanted), {}
    with job.space:
        for name, gradient in graph.items():
            rows, values, rest = split_rows(gradient) if is_derivative(name) and gradient.ndim == 2 else (None,) * 3
            if rows and values and not rest:
                numbers, graph[name] = coalesced(_evaluate(job, rows), values)
                touched[name] = numbers, gradient.shape
        _run(job, graph, outcome)
    for name, (numbers, (height, width)) in touched.items():
        columns, data = np.tile(np.arange(width), len(numbers)), np.ravel(np.asarray(outcome.results[name]))
        outcome.results[name] = Sparse((height, width), np.repeat(numbers, width), columns, data)
    if not touched and any(map(is_derivative, wanted)):
        outcome.notes.append("--sparse found no variable that is a table and only looked up, so all results are dense")


class _Matrix:
    """A Jacobian or Hessian: read off the algebra's terms where that is possible, else probed."""

    def __init__(self, job: Job, outcome: Outcome, picks: Sequence[range]) -> None:
        self.job, self.outcome, self.name, self.picks = job, outcome, job.request.command, picks
        with job.space:
            self.function = Differentiable(job.outputs, job.variables)
            self.outputs, self.variables = self.function.outputs, self.function.variables
            self.dtype = dense.matrix_dtype(self.outputs, self.variables)
            if self.name == "hessian":
                self.outputs = dense.gradient_parts(self.outputs[0], self.variables)
        self.shape = (len(self.picks[0]), len(self.picks[1]))

    def compute(self, wanted: Sequence[str]) -> None:
        job, function, found = self.job, self.function, None
        with job.space:
            if preferred_method() != "basis" and self.dtype.itemsize > 2:
                found = direct_entries(
                    self.outputs, self.variables, self.picks, self.dtype, lambda x: _evaluate(job, x)
                )
            # With nothing found, a stand-in brings the kinks' warnings and the refusal of what is not holomorphic.
            values = require_holomorphic(found[1] if found else void(self.dtype), function.outputs, self.variables)
            graph = dict(zip(numbered("value", len(job.outputs)), function.outputs))
            graph[self.name] = function.finish(values)
            _run(job, {name: graph[name] for name in wanted}, self.outcome)
            keys, data = (found[0], np.asarray(self.outcome.results[self.name])) if found else self._probed()
        if not (stored := data != 0).all():
            keys, data = keys[stored], data[stored]
        rows = keys // self.shape[1]
        self.outcome.results[self.name] = Sparse(self.shape, rows, keys - rows * self.shape[1], data)

    def _linear_graph(self) -> tuple[Node, Node]:
        """A real vector for the picked columns, and its image; imaginary parts follow the real ones."""
        source, seeds, start = placeholder(self.shape[1:], real_dtype(self.dtype)), dict[Node, Node](), 0
        for x, local in dense.blocks(self.variables, False, self.picks[1]):
            own = cast(slice_axis(source, 0, start, start := start + len(local)), x.dtype)
            seed = reshape(embed(own, [local], (x.size,)), x.shape)
            seeds[x] = seeds[x] + seed if x in seeds else seed
        tangents = push_forward(self.outputs, seeds)
        images = [t or broadcast(void(self.dtype), y.shape) for t, y in zip(tangents, self.outputs)]
        image = joined(dense.pieces(images, self.dtype, False, self.picks[0]), False)
        return source, concatenate([real(image), imag(image)], 0) if image.is_complex else image

    def _operator(self, source: Node, image: Node) -> Operator:
        job, chunk = (
            self.job,
            min(_MOST_PROBES_AT_ONCE, source.size, chunk_size(dependents(ordered([image]), [source]))),
        )
        vectors = placeholder((chunk, source.size), source.dtype)
        graph = {self.name: batch([image], {source: SEED(vectors)}, chunk)[0]}
        executable = Executable([*job.leaves.values(), vectors], graph, job.request.settings._replace(repeats=16))

        def apply(array: np.ndarray, explain: bool) -> Any:
            (products,), warnings = executable([*job.arrays, array], explain)
            self._warn(warnings)
            return products

        return Operator(image.size, source.size, chunk, source.dtype, apply)

    def _warn(self, warnings: Sequence[Notice]) -> None:
        """Each cause once, however many probes meet it."""
        known = {(warning.code, warning.span) for warning in self.outcome.warnings}
        self.outcome.warnings += [warning for warning in warnings if (warning.code, warning.span) not in known]

    def _probed(self) -> tuple[np.ndarray, np.ndarray]:
        source, image = self._linear_graph()

        def transposed() -> Operator:
            seed = placeholder(image.shape, image.dtype)
            return self._operator(seed, transpose_linear([image], [source], [seed])[0] or voids_like(source))

        rows, columns, values = nonzero_entries(self._operator(source, image), np.arange(source.size), transposed)
        parts, rows = np.divmod(rows, self.shape[0])
        keys, places = np.unique(rows * self.shape[1] + columns, return_inverse=True)
        data = np.zeros(len(keys), self.dtype)
        data.view(values.dtype).reshape(len(keys), 1 + (self.dtype.kind == "c"))[places, parts] = values
        return keys, data
