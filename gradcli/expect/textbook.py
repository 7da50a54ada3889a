"""The forms in which kernels usually compute functions. Ours keep their digits in the tails, and these do not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcli import dtypes
from gradcli.functions.elementwise import clip
from gradcli.functions.moments import CENTRED
from gradcli.functions.neural import softplus
from gradcli.functions.reduce import count_of
from gradcli.functions.softmax import DOMINANT, LOG_SOFTMAX, LOGSUMEXP, SOFTMAX, less_largest
from gradcli.functions.special import ndtr
from gradcli.functions.transcendental import exp, expm1, log, log1p, logaddexp, sech_squared, sigmoid, sigmoid_slope
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import PRIMITIVES, Node, Shape
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import rebuild
from gradcli.ops.arithmetic import real, where
from gradcli.ops.constants import scalar
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM, keepdims, reduce_keeping
from gradcli.ops.shapes import broadcast, reshape

# The textbook finds each of these by way of numbers of this size, as in (1 + erf)/2, 1 - tanh**2 and log(1 + x).
_DIFFERENCES: dict[Primitive, float] = {
    ndtr: 0.5,
    PRIMITIVES["erfc"]: 1,
    sech_squared: 1,
    sigmoid_slope: 0.5,
    sigmoid: 0.25,
    expm1: -1,
    log1p: -1,
    logaddexp: -1,
    PRIMITIVES["log_ndtr"]: 1,
}
_NEVER_EXACT = 1.01  # A short number such as 0.5 counts as exact, and so would get no rounding.
_ABSORBED = 0.25  # A term too small to change 1 is lost if it is added after the 1, so a long sum leans low.
_TAIL = 20  # Further out, softplus(x) is lost whole in float32, so its error grows no more.


def _through(x: Node, size: Node | float) -> Node:
    """`x`, with the rounding of numbers of this size."""
    offset = _NEVER_EXACT * size
    return (x - offset) + offset


def _logsumexp(x: Node, axes: Shape) -> Node:
    """The largest term is 1, and the others lose their digits in its sum."""
    lowered, shift = less_largest(x, axes)
    terms = exp(lowered)
    terms = where(real(terms) < dtypes.eps(dtypes.SINGLE) / 2, (1 - _ABSORBED) * terms, terms)
    return shift + _through(log(reduce_keeping(SUM, terms, axes)), -1)


def in_textbook_form(output: Node, values: Sequence[Node], dtype: np.dtype) -> Node:
    """The same output, computed as a kernel in `dtype` may. `values` are those of the forward pass."""
    summed = {(*node.args, node.params["axes"]) for node in everything_under(values) if node.op is LOGSUMEXP}

    def rewrite(node: Node) -> Node:
        if isinstance(node.op, HigherOrder):
            return node.op.map_bodies(node, lambda body: rebuild(body, rewrite))
        if node.op in _DIFFERENCES:
            return _through(node, _DIFFERENCES[node.op])
        if node.op is softplus:  # It is log(1 + exp(x)), or x + softplus(-x) as in PyTorch's binary cross-entropy.
            return _through(node, clip(node.args[0], -_TAIL, 0) - 1)
        if node.op is LOGSUMEXP:
            return reshape(_logsumexp(node.args[0], node.params["axes"]), node.shape)
        if node.op is LOG_SOFTMAX:
            return node.args[0] - _logsumexp(node.args[0], node.params["axes"])
        if node.op is CENTRED:
            (x,), axes = node.args, node.params["axes"]
            return x - reduce_keeping(SUM, x, axes) / count_of(x, axes)
        if node.op is DOMINANT:
            return broadcast(scalar(False), node.shape)
        if node.op is SOFTMAX and node.derived:  # A backward pass takes the weights from the saved logarithms.
            (x,), axes = node.args, node.params["axes"]
            if (x, axes) in summed:
                return exp(x - keepdims(LOGSUMEXP(x, axes=axes), x, axes))
            return exp(LOG_SOFTMAX(x, axes=axes))
        if node.op is SOFTMAX and node.is_float and dtypes.finfo(dtype).maxexp < dtypes.finfo(node.dtype).maxexp:
            return cast(cast(node, dtype), node.dtype)  # The weights are saved in that dtype, and may underflow.
        return node

    return rebuild([output], rewrite)[0]
