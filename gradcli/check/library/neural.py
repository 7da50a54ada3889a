"""Activations and losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.check.basics import array_of, broadcast, charge, equal, integers, static, where
from gradcli.check.lazy import Array, Leaf, StrongZeros, reshaped
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import exp, expm1, isinf, log, logaddexp, pi, real, sqrt
from gradcli.check.library.reduce import axes_of, extreme_value, reduced_shape, total
from gradcli.check.library.special import ndtr

define("softplus", lambda x: logaddexp(x, 0.0))
define("log_sigmoid log_expit", lambda x: -logaddexp(-array_of(x), 0.0))
define("silu", lambda x: sigmoid(x) * x)
define("relu", lambda x: where((array_of(x) < 0) + equal(x, 0), 0, x))
define("leaky_relu", lambda x, negative_slope=0.01: where(array_of(x) > 0, x, array_of(x) * negative_slope))
define("elu", lambda x, alpha=1: where(array_of(x) > 0, x, expm1(x) * alpha))
define("embedding", lambda table, ids: array_of(table)[integers(ids)])
define("inv_grad", lambda y, dy: -array_of(dy) * y * y)


@defines("expit")
def sigmoid(x: Any) -> Array:
    x = array_of(x)
    negative = real(x) < 0
    decay = exp(where(negative, x, -x))
    return where(negative, decay, 1) / (1 + decay)


@defines()
def gelu(x: Any, approximate: Any = "none") -> Array:
    x = array_of(x)
    if approximate == "tanh":
        return x * sigmoid(2 * sqrt(2 / pi()) * (x + x * x * x * 44715 / 1000000))
    return x * ndtr(x)


def _shifted(x: Array, axis: Any) -> tuple[Array, Array]:
    """x less a constant that keeps exp in range, and the constant."""
    if not x.size:
        return x, array_of(0.0)
    top = extreme_value(real(x), axes_of(x, axis), np.maximum)
    shift = where(isinf(top), 0.0, top)
    return x - shift, shift


@defines()
def softmax(x: Any, axis: Any = -1) -> Array:
    terms = exp(_shifted(array_of(x), axis)[0])
    return terms / total(terms, axis, True)


@defines()
def log_softmax(x: Any, axis: Any = -1) -> Array:
    low = _shifted(array_of(x), axis)[0]
    return low - log(total(exp(low), axis, True))


@defines()
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Array:
    x, weights = (array_of(a), None) if b is None else broadcast(a, b)
    low, shift = _shifted(x, axis)
    mass = total(StrongZeros(weights) * exp(low) if weights else exp(low), axis, True)
    result = where(equal(mass, 0), -np.inf, log(mass) + shift)
    return reshaped(result, reduced_shape(result, axes_of(result, axis), keepdims))


@defines()
def one_hot(ids: Any, n: Any) -> Array:
    charge(array_of(ids).size * static(n))
    return Leaf(integers(ids)[..., None] == np.arange(static(n)), "f")


@defines()
def cross_entropy(logits: Any, labels: Any, ignore_index: Any = None) -> Array:
    logs, labels = log_softmax(logits), array_of(labels)
    rows = logs.shape[:-1]
    if labels.shape != logs.shape and [n for n in labels.shape if n != 1] == [n for n in rows if n != 1]:
        classes = integers(labels).reshape(rows)
        counts = np.asarray(classes != static(ignore_index))
        return where(counts, -logs[(*np.indices(rows, sparse=True), np.asarray(classes * counts))], 0.0)
    weights = reshaped(labels, logs.shape)
    return -total(weights * where(equal(weights, 0) * isinf(logs), 0.0, logs), -1)
