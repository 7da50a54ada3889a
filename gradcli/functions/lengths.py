"""Norms of vectors, which neither overflow nor underflow before their result does."""

from __future__ import annotations

from typing import Any

from gradcli.dtypes import finfo, real_dtype
from gradcli.functions.elementwise import abs_
from gradcli.functions.powers import power
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Type
from gradcli.ops.arithmetic import absolute, conj, discard, equal, imag, isinf, nonzero_or_one, real, sign, where
from gradcli.ops.elementwise import Elementwise, cast
from gradcli.ops.markers import AT_KINK, held, kink, met_kink
from gradcli.ops.reductions import MAX, MIN, SUM, Reduction, keepdims
from gradcli.ops.shapes import filled


class Euclidean(Reduction):
    composite = True

    def infer(self, x: Node, axes: Shape) -> Type:
        return super().infer(x, axes)[0], real_dtype(x.dtype)

    def expand(self, node: Node) -> Node:
        size, axes = absolute(node.args[0]), node.params["axes"]
        if not size.size:
            return SUM(size, axes=axes)
        # Scaling by a power of two is exact, so ordinary values get the plain formula's bits.
        reach = finfo(node.dtype).maxexp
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


def _size_power(x: Node, p: float, signed: bool) -> Node:
    if signed and p <= 0:
        return sign(x) * power(absolute(nonzero_or_one(x)), p)
    return sign(x) * power(absolute(x), p) if signed else power(absolute(x), p)


def _size_power_tangent(t: Node, y: Node, x: Node, p: float, signed: bool) -> Node | None:
    if p == 0:
        return t * met_kink(filled(0, x.shape, x.dtype), equal(x, 0), AT_KINK) if signed else None
    slope = p * SIZE_POWER(x, p=p - 1, signed=not signed)
    return t * (met_kink(slope, equal(x, 0), AT_KINK) if p <= 1 and not signed else slope)


EUCLIDEAN = Euclidean("norm")
# abs(x)**p, times sign(x) if `signed`. It reports a kink at 0 only from the order of derivative that has one.
SIZE_POWER: Elementwise = Elementwise("size_power", None, _size_power_tangent, takes="f", expand=_size_power)


def squared_size(x: Node) -> Node:
    return real(x) * real(x) + imag(x) * imag(x) if x.is_complex else power(x, 2)


def euclidean(x: Node, axes: Shape) -> Node:
    length = EUCLIDEAN(x, axes=axes)
    return kink(length, equal(length, 0), AT_KINK) if x.size else length


def p_norm(x: Node, p: float | Node, axes: Shape, positive: bool) -> Node:
    """sum(abs(x)**p)**(1/p), for a finite p that is not 0 and an array that is not empty."""
    ruling = held((MAX if positive else MIN)(absolute(x), axes=axes))
    vanishes = equal(ruling, 0)
    unit = where(vanishes | isinf(ruling), 1, ruling)
    ratios = where(keepdims(vanishes, x, axes), 1, x) / keepdims(unit, x, axes)
    general = isinstance(p, Node) or x.is_complex
    terms = power(abs_(ratios), p) if general else SIZE_POWER(ratios, p=p, signed=False)
    length = unit * power(SUM(terms, axes=axes), 1 / (p if isinstance(p, Node) else cast(p, unit.dtype)))
    return kink(where(vanishes, 0, length), vanishes, AT_KINK)
