"""Sparse results: a matrix by its nonzero entries, and a table's gradient by the rows that were looked up.

Running a graph is left to the caller, who passes a function for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.derive.batching import batch
from gradcli.derive.forward import push_forward
from gradcli.derive.reverse import transpose_linear
from gradcli.derive.transforms import Differentiable
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_holomorphic
from gradcli.jacobians.columns import chunk_size
from gradcli.jacobians.entries import coalesced, direct_entries
from gradcli.jacobians.methods import preferred_method
from gradcli.jacobians.probing import Operator, nonzero_entries
from gradcli.jacobians.rows import split_rows
from gradcli.ops.arithmetic import imag, real
from gradcli.ops.constants import void
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import SEED
from gradcli.ops.shapes import broadcast, concatenate, embed, joined, reshape, slice_axis, voids_like
from gradcli.results import Sparse

_MOST_PROBES_AT_ONCE = 32

Evaluate: TypeAlias = Callable[[Node], np.ndarray]  # gives the value of a node of indices
# It takes a placeholder for vectors and the node of their images, and gives the `apply` of an `Operator`.
Compile: TypeAlias = Callable[[Node, Node], Callable[[np.ndarray, bool], np.ndarray]]


def touched_rows(gradient: Node, evaluate: Evaluate) -> tuple[np.ndarray, Node] | None:
    """The numbers of a gradient's nonzero rows and a node for those rows, if its table is only looked up."""
    rows, values, rest = split_rows(gradient) if gradient.ndim == 2 else (None, None, None)
    return coalesced(evaluate(rows), values) if rows and values and not rest else None


def matrix_of_rows(shape: Shape, numbers: np.ndarray, rows: np.ndarray) -> Sparse:
    height, width = shape
    return Sparse((height, width), np.repeat(numbers, width), np.tile(np.arange(width), len(numbers)), rows.ravel())


class SparseMatrix:
    """The picked rows and columns of the Jacobian of `outputs`, which are the function's own or its gradient.

    The entries are read off the algebra's terms where that is possible, and otherwise found by probing with vectors.
    Run the node `entries`, and pass its value to `assembled`. An entry's key is `row * width + column`.
    """

    def __init__(
        self, function: Differentiable, outputs: list[Node], picks: Sequence[range], evaluate: Evaluate
    ) -> None:
        self.outputs, self.variables, self.picks = outputs, function.variables, picks
        self.dtype = dense.matrix_dtype(function.outputs, self.variables)
        self.shape = (len(picks[0]), len(picks[1]))
        by_algebra = preferred_method() != "basis" and not dtypes.is_half(self.dtype)
        found = direct_entries(outputs, self.variables, picks, self.dtype, evaluate) if by_algebra else None
        # With nothing found, a stand-in still brings the kinks' warnings and the refusal of what is not holomorphic.
        self.keys, values = (found[0] if found else None), (found[1] if found else void(self.dtype))
        self.entries = function.finish(require_holomorphic(values, function.outputs, self.variables))

    def assembled(self, entries: np.ndarray, compile: Compile) -> Sparse:
        keys, data = self._probed(compile) if self.keys is None else (self.keys, entries)
        if not (stored := data != 0).all():
            keys, data = keys[stored], data[stored]
        rows = keys // self.shape[1]
        return Sparse(self.shape, rows, keys - rows * self.shape[1], data)

    def _linear_graph(self) -> tuple[Node, Node]:
        """A real vector with an element for each picked column, and its product with the matrix."""
        # source: [picked of x0 | picked of x1 | ...]    image: [real parts of the picked rows | their imaginary parts]
        source, seeds, start = placeholder(self.shape[1:], dtypes.real_dtype(self.dtype)), dict[Node, Node](), 0
        for x, local in dense.blocks(self.variables, False, self.picks[1]):
            own = cast(slice_axis(source, 0, start, start := start + len(local)), x.dtype)
            seed = reshape(embed(own, [local], (x.size,)), x.shape)
            seeds[x] = seeds[x] + seed if x in seeds else seed
        tangents = push_forward(self.outputs, seeds)
        images = [t or broadcast(void(self.dtype), y.shape) for t, y in zip(tangents, self.outputs)]
        image = joined(dense.pieces(images, self.dtype, False, self.picks[0]), False)
        return source, concatenate([real(image), imag(image)], 0) if image.is_complex else image

    def _probed(self, compile: Compile) -> tuple[np.ndarray, np.ndarray]:
        source, image = self._linear_graph()

        def transposed() -> Operator:
            seed = placeholder(image.shape, image.dtype)
            return _operator(seed, transpose_linear([image], [source], [seed])[0] or voids_like(source), compile)

        rows, columns, values = nonzero_entries(_operator(source, image, compile), np.arange(source.size), transposed)
        parts, rows = np.divmod(rows, self.shape[0])
        keys, places = np.unique(rows * self.shape[1] + columns, return_inverse=True)
        data = np.zeros(len(keys), self.dtype)
        data.view(values.dtype).reshape(len(keys), 1 + dtypes.is_complex(self.dtype))[places, parts] = values
        return keys, data


def _operator(source: Node, image: Node, compile: Compile) -> Operator:
    chunk = min(_MOST_PROBES_AT_ONCE, source.size, chunk_size(dependents(ordered([image]), [source])))
    vectors = placeholder((chunk, source.size), source.dtype)
    (images,) = batch([image], {source: SEED(vectors)}, chunk)
    return Operator(image.size, source.size, chunk, source.dtype, compile(vectors, images))
