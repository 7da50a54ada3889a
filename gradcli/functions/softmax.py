"""softmax, log_softmax and logsumexp as primitives, accurate when one element takes nearly all the weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.functions.transcendental import exp, log, log1p
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Primitive, Type
from gradcli.ops.arithmetic import discard, equal, isinf, keep, real, where
from gradcli.ops.elementwise import Elementwise, cast
from gradcli.ops.markers import held
from gradcli.ops.reductions import MAX, SUM, Reduction, reduce_keeping
from gradcli.ops.shapes import reshape

# At most one weight is dominant. A primitive, so that `formula` can leave out what it guards.
DOMINANT = Elementwise("dominant", None, gives="bool", expand=lambda weight: real(weight) > 0.75)


def less_largest(x: Node, axes: Shape) -> tuple[Node, Node]:
    """`x` less its largest element where that is finite, and what was taken off."""
    top = reduce_keeping(MAX, real(x), axes)
    shift = where(isinf(top), 0, top)
    return x - shift, shift


def _log_total(shifted: Node, axes: Shape) -> Node:
    """log(sum(exp(shifted))). The terms that are 1 are counted apart, so that the small ones keep their digits."""
    is_top = equal(shifted, 0)
    rest = reduce_keeping(SUM, where(is_top, 0, exp(shifted)), axes)
    return log1p(rest + (reduce_keeping(SUM, cast(is_top, shifted.dtype), axes) - 1))


def weighted_logsumexp(x: Node, weights: Node, axes: Shape) -> Node:
    shift = held(less_largest(where(equal(weights, 0), -np.inf, x), axes)[1])
    total = SUM(weights * exp(x - shift), axes=axes)
    nothing = equal(total, 0) & equal(MAX(real(x), axes=axes), -np.inf)
    return where(nothing, -np.inf, log(where(nothing, 1, total)) + reshape(shift, total.shape))


def _centred(tangent: Node, weights: Node, axes: Shape) -> Node:
    """The tangent less its weighted mean. Measuring from the dominant element first keeps that from cancelling."""
    dominant = DOMINANT(weights)
    relative = discard(dominant, tangent - reduce_keeping(SUM, keep(dominant, tangent), axes))
    return relative - reduce_keeping(SUM, weights * relative, axes)


class Normalising(Primitive):
    composite = True

    def infer(self, x: Node, axes: Shape) -> Type:
        return x.shape, x.dtype

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return self(args[0], axes=tuple(axis + 1 for axis in node.params["axes"]))


class Softmax(Normalising):
    def expand(self, node: Node) -> Node:
        terms = exp(less_largest(node.args[0], **node.params)[0])
        return terms / reduce_keeping(SUM, terms, **node.params)

    def jvp(self, node: Node, tangents: Any) -> Node:
        return node * _centred(tangents[0], node, **node.params)


class LogSoftmax(Normalising):
    def expand(self, node: Node) -> Node:
        shifted = less_largest(node.args[0], **node.params)[0]
        return shifted - _log_total(shifted, **node.params)

    def jvp(self, node: Node, tangents: Any) -> Node:
        return _centred(tangents[0], SOFTMAX(*node.args, **node.params), **node.params)


class LogSumExp(Reduction):
    composite = True

    def expand(self, node: Node) -> Node:
        shifted, shift = less_largest(node.args[0], **node.params)
        return reshape(shift + _log_total(shifted, **node.params), node.shape)

    def jvp(self, node: Node, tangents: Any) -> Node:
        x, axes = node.args[0], node.params["axes"]
        all_masked = equal(reduce_keeping(MAX, real(x), axes), -np.inf)
        return SUM(discard(all_masked, SOFTMAX(x, axes=axes)) * tangents[0], axes=axes)


SOFTMAX, LOG_SOFTMAX, LOGSUMEXP = Softmax("softmax"), LogSoftmax("log_softmax"), LogSumExp("logsumexp")
