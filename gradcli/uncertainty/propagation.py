"""Standard errors to first order, as graphs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gradcli import dtypes
from gradcli.derive.independence import rows_independent
from gradcli.derive.reverse import pull_back
from gradcli.errors import UsageError
from gradcli.functions.lengths import EUCLIDEAN
from gradcli.functions.products import matmul
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.jacobians import dense
from gradcli.jacobians.columns import apply_to_basis
from gradcli.ops.arithmetic import maximum, nonzero_or_one
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import concatenate, filled, reshape, slice_axis

_DENSE_ENTRIES, _FEW_PASSES = 1 << 20, 16


def _length(x: Node) -> Node:
    """Along the last axis. The squares of errors such as 1e-30 would underflow in float32."""
    return EUCLIDEAN(x, axes=(x.ndim - 1,)) if x.shape[-1] else SUM(x, axes=(x.ndim - 1,))


def _due_to(y: Node, x: Node, errors: Node) -> Node:
    """The standard error that the independent entries of `x` give each entry of `y`, flattened."""
    if y.size * x.size <= _DENSE_ENTRIES or x.size <= _FEW_PASSES:
        return _length(dense.jacobian([y], [x]) * reshape(errors, (x.size,)))
    if y.shape[0] == x.shape[0] and rows_independent([y], [x]):
        scaled = dense.jacobian([y], [x], batched=True) * reshape(errors, (x.shape[0], 1, x.size // x.shape[0]))
        return reshape(_length(scaled), (y.size,))
    # The matrix would be too large to hold, so each chunk of its rows is reduced at once.
    seed = placeholder(y.shape, y.dtype)
    if (row := pull_back([y], [x], [seed])[0]) is None:
        return filled(0, (y.size,), y.dtype)
    return apply_to_basis(reshape(row * errors, (x.size,)), seed, range(y.size), False, lambda rows, _: _length(rows))


def independent(y: Node, variables: Sequence[Node], errors: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The standard error of `y`, and each variable's share of its variance. With no variance, the shares are 0."""
    if y.size <= _FEW_PASSES:  # Then a few reverse passes serve all the variables.
        slopes, ends = dense.jacobian([y], variables), accumulate(x.size for x in variables)
        blocks = [slice_axis(slopes, 1, end - x.size, end) for x, end in zip(variables, ends)]
        parts = [_length(block * reshape(own, (own.size,))) for block, own in zip(blocks, errors)]
    else:
        parts = [_due_to(y, x, own) for x, own in zip(variables, errors)]
    parts = [reshape(cast(part, y.dtype), y.shape) for part in parts]
    total = _length(concatenate([reshape(part, (*y.shape, 1)) for part in parts], y.ndim))
    ratios = [part / nonzero_or_one(total) for part in parts]
    return total, [ratio * ratio for ratio in ratios]


def correlated(y: Node, variables: Sequence[Node], covariance: Node) -> Node:
    """The standard error of `y`. The covariance is over the variables, flattened and joined."""
    slopes = dense.jacobian([y], variables)
    variance = SUM(matmul(slopes, covariance) * slopes, axes=(1,))
    return reshape(cast(sqrt(maximum(variance, 0)), y.dtype), y.shape)


def square_root(covariance: np.ndarray, size: int) -> np.ndarray:
    """A matrix `L` with `L @ L.T` equal to the covariance, which is first tested for being one."""
    if dtypes.kind(covariance.dtype) in "bc" or (
        covariance.shape != (size, size) and (size, covariance.size) != (1, 1)
    ):
        wanted = f"a real matrix of shape {(size, size)}, over the variables flattened and joined"
        raise UsageError(f"--covariance takes {wanted}, not {covariance.dtype} of shape {covariance.shape}")
    matrix = covariance.astype(float).reshape(size, size)
    if not np.isfinite(matrix).all():
        raise UsageError("--covariance is not finite", hint="a fit gives that for a parameter that it cannot determine")
    # Scaling to correlations judges parameters of any size alike. The slack allows for a matrix typed to few digits.
    scales = np.sqrt(np.abs(np.diag(matrix)))
    scales[scales == 0] = 1
    correlation = matrix / scales / scales[:, None]
    values, vectors = np.linalg.eigh(correlation)
    if not np.allclose(correlation, correlation.T, 0, 1e-5):
        raise UsageError("--covariance is not symmetric")
    if values.min(initial=0) < -1e-5 * size:
        raise UsageError("--covariance is not positive semidefinite, so some variance would be negative")
    return scales[:, None] * vectors * np.sqrt(values.clip(0))
