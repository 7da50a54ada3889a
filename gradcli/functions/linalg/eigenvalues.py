"""The eigenvalues and eigenvectors of any square matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradcli.dtypes import complex_dtype
from gradcli.functions.arguments import widened
from gradcli.functions.linalg import degeneracy
from gradcli.functions.linalg.decompositions import REPEATED_EIGENVALUES, Factorisation
from gradcli.functions.linalg.stacks import as_column, as_matrices, as_row, main_diagonal, on_diagonal, transposed
from gradcli.functions.linalg.systems import INVERSE
from gradcli.functions.products import matmul
from gradcli.functions.ranking import ARGMAX
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Type, items
from gradcli.ops.arithmetic import absolute, conj, equal, imag, real, times_i
from gradcli.ops.indexing import gather_along
from gradcli.ops.markers import KinkKind, kink, tangent_kink
from gradcli.ops.reductions import ANY, SUM, reduce_keeping

_SAME_REAL_PART = 64  # Real parts count as equal within this many eps of the largest eigenvalue.
_PARALLEL = 1e3  # Eigenvectors count as parallel where their inverse has an element this large.


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def ascending(real_parts: Any, imaginary_parts: Any, noise: Any) -> Any:
    """The order by real and then by imaginary part, along the last axis. Real parts within `noise` are equal."""
    order = np.argsort(real_parts, -1, kind="stable")
    steps = np.diff(np.take_along_axis(real_parts, order, -1), prepend=real_parts.min(-1, keepdims=True)) > noise
    keys = np.take_along_axis(imaginary_parts, order, -1), np.cumsum(steps, -1)
    return np.take_along_axis(order, np.lexsort(keys), -1)


def _weighted_unequally(cotangent: Node, at: Node, close: Node) -> Node:
    differences = as_row(cotangent) - as_column(cotangent)
    return ANY(close & degeneracy.matters(differences, as_row(cotangent)), axes=(close.ndim - 1,))


class Eig(Factorisation):
    """The eigenvalues, and as columns the eigenvectors. Each has length 1, and its largest element is real."""

    def infer(self, a: Node) -> list[Type]:
        return [(a.shape[:-1], complex_dtype(a.dtype)), (a.shape, complex_dtype(a.dtype))]

    def compute(self, *arrays: Any, **params: Any) -> Any:
        values, vectors = np.linalg.eig(*arrays)
        noise = _SAME_REAL_PART * params["eps"] * abs(values).max(-1, keepdims=True)
        order = ascending(values.real, values.imag, noise)
        return np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)

    def jvp(self, node: Node, tangents: Any) -> list[Any]:
        if not node.args[0].size:
            return [None, None]
        values, vectors = items(node)
        left, rows = INVERSE(vectors, strict=False), vectors.ndim - 2
        moved = matmul(tangents[0], vectors)
        # Rounding the matrix moves each eigenvalue by eps times this. It is large near a defective matrix.
        spread = main_diagonal(matmul(absolute(left), matmul(absolute(node.args[0]), absolute(vectors))))
        gaps, reach = as_row(values) - as_column(values), as_row(spread) + as_column(spread)
        close = degeneracy.too_small(absolute(gaps), reach) & ~on_diagonal(gaps)
        d_values = SUM(transposed(left) * moved, axes=(rows,))
        at = ANY(close, axes=(close.ndim - 1,))
        d_values = tangent_kink(d_values, at, REPEATED_EIGENVALUES, _weighted_unequally, close)
        # Where their vectors meet as well, not even a symmetric function of them is differentiated rightly.
        defective = at & ANY(absolute(left) > _PARALLEL, axes=(left.ndim - 1,))
        d_values = tangent_kink(d_values, defective, degeneracy.degenerate("is nearly defective"), degeneracy.used)

        weights = degeneracy.guarded_reciprocal(gaps, equal(gaps, 0), close, REPEATED_EIGENVALUES)
        turn = matmul(vectors, weights * matmul(left, moved))
        # Take out what would change a vector's length, or the phase of its largest element.
        pivot = as_row(ARGMAX(absolute(real(vectors)), axis=rows))
        phase = imag(gather_along(turn, pivot, rows)) / real(gather_along(vectors, pivot, rows))
        growth = reduce_keeping(SUM, real(conj(vectors) * turn), (rows,))
        return [d_values, turn - vectors * (growth + times_i(phase))]


EIG = Eig("eig")


def _order_jumps(x: Node, values: Node) -> Node:
    """Where the least change of the matrix could exchange two eigenvalues. A conjugate pair keeps its order."""
    noise = as_row(_SAME_REAL_PART / 16 * degeneracy.rounding(real(values)) * degeneracy.largest(values))
    gaps = as_row(values) - as_column(values)
    tied = (absolute(real(gaps)) <= noise) & (absolute(imag(gaps)) > noise)
    if not x.is_complex:
        tied = tied & ~equal(as_row(values), conj(as_column(values)))
    return ANY(tied, axes=(tied.ndim - 1,))


@function("linear algebra", "w, V = eig(A); (w, V/V[0], abs(V))", "abs(eig(T[:, :2, :2]).eigenvectors)")
@widened
def eig(a: Any) -> EigResult:
    """(eigenvalues, eigenvectors), always complex, in order of real and then imaginary part. The vectors are columns
    of length 1, whose largest element is real."""
    x = as_matrices(a, "eig")
    values, vectors = items(EIG(x))
    if x.shape[-1] < 2:
        return EigResult(values, vectors)
    at, kind = _order_jumps(x, values), KinkKind("has eigenvalues of equal real part, whose order jumps")
    return EigResult(kink(values, at, kind), transposed(kink(transposed(vectors), at, kind)))


@function("linear algebra", "eigvals(A)", "eigvals(T[:, 1:, 2:])")
def eigvals(a: Any) -> Node:
    """The eigenvalues, always complex, in order of real and then imaginary part."""
    return eig(as_matrices(a, "eigvals")).eigenvalues
