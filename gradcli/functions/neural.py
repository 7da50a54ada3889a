"""Activations and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.derive.transforms import squeezed
from gradcli.dtypes import FLOAT
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_axes,
    as_inexact,
    as_int,
    as_operand,
    as_positions,
    as_real,
    as_real_float,
    widened,
)
from gradcli.functions.elementwise import unsmooth
from gradcli.functions.reduce import count_of, kept
from gradcli.functions.registry import function, pointwise
from gradcli.functions.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX, weighted_logsumexp
from gradcli.functions.transcendental import exp, expm1, log1p, sigmoid
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.ops.arithmetic import absolute, discard, equal, isinf, maximum, minimum, where
from gradcli.ops.constants import iota
from gradcli.ops.elementwise import Elementwise, cast, promoted
from gradcli.ops.indexing import GATHER, gather_along
from gradcli.ops.markers import AT_KINK, kinked_by_rule, met_kink
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import broadcast, broadcast_shapes, filled, reshape

RELU = Elementwise("relu", None, lambda t, y, x: discard(x <= 0, t), takes="iuf", expand=lambda x: maximum(x, 0))
# With alpha = 1, elu has a kink only in its slope.
UNIT_ELU = Elementwise(
    "elu", None, lambda t, y, x: t * ELU_SLOPE(x), expand=lambda x: where(x > 0, x, expm1(minimum(x, 0)))
)
ELU_SLOPE: Elementwise = Elementwise(
    "elu_slope",
    None,
    lambda t, y, x: discard(x > 0, t * met_kink(y, equal(x, 0), AT_KINK)),
    expand=lambda x: exp(minimum(x, 0)),
)

softplus = pointwise(
    "softplus",
    None,
    lambda t, y, x: t * sigmoid(x),
    takes="f",
    expand=lambda x: maximum(x, 0) + log1p(exp(-absolute(x))),
    family="neural",
    summary="log(1 + exp(x)), without overflow.",
)


@function("neural", "log_sigmoid(x)", aliases=("log_expit",))
def log_sigmoid(x: Any) -> Node:
    """log(sigmoid(x)), without underflow."""
    return -softplus(-as_real_float(x, "log_sigmoid"))


@function("neural", "relu(x)*x")
def relu(x: Any) -> Node:
    """x where it is positive, else 0. Its derivative at 0 is 0."""
    x = as_array(x)
    return unsmooth(RELU(x), equal(x, 0), AT_KINK)


@function("neural", "leaky_relu(x)*x", "leaky_relu(x, negative_slope=a)")
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Node:
    """x where it is positive, else negative_slope*x."""
    x = as_real(x, "leaky_relu")
    return unsmooth(where(x > 0, x, x * as_operand(negative_slope)), equal(x, 0), AT_KINK)


@function("neural", "elu(x)", "elu(x, alpha=a)")
def elu(x: Any, alpha: Any = 1) -> Node:
    """x where it is positive, else alpha*expm1(x)."""
    x = as_real_float(x, "elu")
    if isinstance(alpha, int | float) and alpha == 1:
        return kinked_by_rule(UNIT_ELU(x))
    below = expm1(where(x > 0, 0, x)) * as_operand(alpha)
    return unsmooth(where(x > 0, x, below), equal(x, 0), AT_KINK)


@function("neural", "silu(x)")
@widened
def silu(x: Any) -> Node:
    """x*sigmoid(x)."""
    x = as_array(x)
    return x * sigmoid(x)


def _normalised(op: Primitive, x: Any, axis: Any) -> Node:
    x = as_inexact(x)
    return op(x, axes=as_axes(axis, x.ndim)) if x.size else x


@function("neural", "softmax(x)", "softmax(4*T, axis=1)")
@widened
def softmax(x: Any, axis: Any = -1) -> Node:
    """exp(x), scaled to sum to 1 along an axis."""
    return _normalised(SOFTMAX, x, axis)


@function("neural", "log_softmax(x)", "log_softmax(4*T, axis=(0, 2))")
@widened
def log_softmax(x: Any, axis: Any = -1) -> Node:
    """log(softmax(x)), without underflow."""
    return _normalised(LOG_SOFTMAX, x, axis)


@function("neural", "logsumexp(x)", "logsumexp(4*T, axis=1, keepdims=True)", "logsumexp(R, 1, b=p)")
@widened
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Node:
    """log(sum(exp(a))), or log(sum(b*exp(a))), without overflow. Its gradient is 0 where every term is -inf."""
    x, weights = as_inexact(a), None if b is None else as_array(b)
    if weights:
        x, weights = (broadcast(part, broadcast_shapes(x.shape, weights.shape)) for part in promoted(x, weights))
    axes = as_axes(axis, x.ndim)
    if count_of(x, axes) == 0:
        return kept(filled(-np.inf, SUM(x, axes=axes).shape, x.dtype), x, axes, keepdims)
    return kept(weighted_logsumexp(x, weights, axes) if weights else LOGSUMEXP(x, axes=axes), x, axes, keepdims)


@function("neural", "one_hot(i, 4)*x")
def one_hot(ids: Any, n: Any) -> Node:
    """A float64 row of n for each id: 1 at the id, 0 elsewhere."""
    n = as_int(n, "n", least=0)
    positions = as_positions(ids, n, negative=False)
    return cast(equal(reshape(positions, (*positions.shape, 1)), iota(n)), FLOAT)


@function("neural", "embedding(R, i)**2")
def embedding(table: Any, ids: Any) -> Node:
    """The rows of a table that the ids name."""
    table = as_array(table)
    if not table.ndim:
        raise UsageError("the table of an embedding must be an array of rows, not a scalar")
    return GATHER(table, as_positions(ids, table.shape[0], negative=False))


def _is_class(labels: Node, number: int) -> Node:
    """Not by `equal`, which formulas would take for a guard, and leave out."""
    wide = cast(as_real(labels, "a class number"), FLOAT)
    return (wide >= number) & (wide <= number)


@function("neural", "cross_entropy(R, i)", "cross_entropy(x, p)", "cross_entropy(R, i, ignore_index=0)")
@widened
def cross_entropy(logits: Any, labels: Any, *, ignore_index: Any = None) -> Node:
    """One loss for each row, classes on the last axis. Labels are class numbers, or probabilities shaped as logits.
    A row whose class number is ignore_index has the loss 0."""
    logits, labels = as_real(as_inexact(logits), "cross_entropy"), as_array(labels)
    if not logits.ndim:
        raise UsageError("the logits must have an axis of classes")
    rows, last = logits.shape[:-1], logits.ndim - 1
    logs = _normalised(LOG_SOFTMAX, logits, -1)
    given = squeezed(labels.shape)
    if labels.shape != logits.shape and given == squeezed(rows):
        ignored = None if ignore_index is None else _is_class(labels, as_int(ignore_index, "ignore_index"))
        classes = as_positions(where(ignored, 0, labels) if ignored else labels, logits.shape[-1], negative=False)
        losses = -reshape(gather_along(logs, reshape(classes, (*rows, 1)), last), rows)
        return where(reshape(ignored, rows), 0, losses) if ignored else losses
    if ignore_index is not None and as_int(ignore_index, "ignore_index") >= 0:
        raise UsageError("ignore_index needs labels that are class numbers, not probabilities")
    if given != squeezed(logits.shape):
        raise UsageError(
            f"labels of shape {labels.shape} do not fit logits of shape {logits.shape}",
            hint=f"give class numbers of shape {rows}, or probabilities of shape {logits.shape}",
        )
    weights = reshape(labels if labels.is_inexact else cast(labels, logs.dtype), logits.shape)
    return -SUM(weights * where(equal(weights, 0) & isinf(logs), 0, logs), axes=(last,))


@function("neural", "inv_grad(x, y)")
def inv_grad(y: Any, dy: Any) -> Node:
    """-dy*y*y in its inputs' dtype: the backward pass of y = 1/x."""
    y, dy = promoted(as_operand(y), as_operand(dy))
    return -dy * y * y
