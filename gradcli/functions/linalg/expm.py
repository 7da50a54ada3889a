"""The matrix exponential."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.functions.arguments import widened
from gradcli.functions.linalg.stacks import Directional, OnMatrices, adjoint, as_matrices, last_two
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.graph.primitive import Maybe, Type
from gradcli.ops.arithmetic import absolute, discard, equal, nonzero_or_one
from gradcli.ops.constants import constant
from gradcli.ops.contraction import contract
from gradcli.ops.reductions import MAX, reduce_keeping
from gradcli.ops.shapes import concatenate, reshape, slice_axis


class Exponential(OnMatrices):
    def infer(self, a: Node) -> Type:
        return a.shape, a.dtype

    def compute(self, *arrays: Any, **params: Any) -> Any:
        from scipy.linalg import expm

        return expm(*arrays)

    def jvp(self, node: Node, tangents: Any) -> Node | None:
        return EXPM_DERIVATIVE.along(node.args[0], tangents)


class BlockDerivative(Directional):
    """A derivative of a matrix function: a corner of that function of a block matrix.

    A direction given k times makes that k + 1 times as wide, not 2**k times, which keeps high orders cheap.
    """

    def __init__(self, function: OnMatrices) -> None:
        super().__init__(f"{function.name}_derivative")
        self.function = function

    def expand(self, node: Node) -> Node:
        a, *directions = node.args
        if not a.size:
            return a
        counts = Counter(directions)
        widths = [count + 1 for count in counts.values()]
        blocks, n, stack = prod(widths), a.shape[-1], a.shape[:-2]
        # Scaled, since the size of a direction should not decide how the function is computed.
        sizes = [reduce_keeping(MAX, absolute(x), last_two(a)) for x in counts]
        matrices = [a, *[x / nonzero_or_one(size) for x, size in zip(counts, sizes)]]
        patterns = [np.eye(blocks)]
        for place, width in enumerate(widths):
            step = np.diag(np.arange(1.0, width), 1)
            patterns.append(np.kron(np.kron(np.eye(prod(widths[:place])), step), np.eye(prod(widths[place + 1 :]))))
        joined = concatenate([reshape(x, (1, prod(stack), n, n)) for x in matrices], 0)
        big = contract(constant(np.array(patterns, a.dtype)), joined, "kpq", "ksij", "spiqj")
        whole = self.function(reshape(big, (*stack, blocks * n, blocks * n)))
        corner = slice_axis(slice_axis(whole, a.ndim - 2, 0, n), a.ndim - 1, -n, None)
        for size, count in zip(sizes, counts.values()):
            for _ in range(count):
                corner = corner * discard(equal(size, 0), size)
        return corner

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        a, *others = (adjoint(arg) for arg, flag in zip(node.args, linear) if not flag)
        return [self.along(a, [*others, cotangent]) if flag else None for flag in linear]


EXPM = Exponential("expm")
EXPM_DERIVATIVE = BlockDerivative(EXPM)


@function("linear algebra", "expm(A)", "expm(3*T[:, :2, :2]**2)")
@widened
def expm(A: Any) -> Node:
    """The matrix exponential."""
    return EXPM(as_matrices(A, "expm"))
