"""Norms, which neither overflow nor underflow before their result does."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_axes, as_inexact, widened
from gradcli.functions.elementwise import AT_KINK
from gradcli.functions.reduce import kept
from gradcli.functions.registry import function
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Type
from gradcli.ops.arithmetic import absolute, conj, discard, equal, nonzero_or_one, real, where
from gradcli.ops.elementwise import cast, real_dtype
from gradcli.ops.markers import kink
from gradcli.ops.reductions import MAX, SUM, Reduction, keepdims


class Euclidean(Reduction):
    composite = True

    def infer(self, x: Node, axes: Shape) -> Type:
        return super().infer(x, axes)[0], real_dtype(x.dtype)

    def expand(self, node: Node) -> Node:
        size, axes = absolute(node.args[0]), node.params["axes"]
        if not size.size:
            return SUM(size, axes=axes)
        # Scaling by a power of two is exact, so ordinary values get the plain formula's bits.
        reach = np.finfo(node.dtype).maxexp
        edge, step = 2.0 ** (reach // 3), cast(2.0 ** (reach * 2 // 3), node.dtype)
        largest = MAX(size, axes=axes)
        scale = where(largest > edge, 1 / step, where(largest < 1 / edge, step, 1))
        scaled = size * keepdims(scale, size, axes)
        return sqrt(SUM(scaled * scaled, axes=axes)) / scale

    def jvp(self, node: Node, tangents: Any) -> Node:
        x, axes = node.args[0], node.params["axes"]
        length = keepdims(node, x, axes)
        direction = discard(equal(length, 0), x / nonzero_or_one(length))
        return SUM(real(conj(direction) * tangents[0]), axes=axes)


EUCLIDEAN = Euclidean("norm")


def euclidean(x: Node, axes: Shape) -> Node:
    length = EUCLIDEAN(x, axes=axes)
    return kink(length, equal(length, 0), AT_KINK) if x.size else length


@function("linear algebra", "norm(x)", "norm(T, axis=1)")
@widened
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Node:
    """The Euclidean norm."""
    x = as_inexact(x)
    if ord is not None:
        raise UsageError("norm does not support the argument ord")
    axes = as_axes(axis, x.ndim)
    return kept(euclidean(x, axes), x, axes, keepdims)
