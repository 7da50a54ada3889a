"""The rounding error of a body, by which a method tells a value from noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gradcli.derive.forward import Tangents
from gradcli.dtypes import eps
from gradcli.functions.solvers.solver import Runnable
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, placeholder
from gradcli.ops.shapes import filled

MARGIN = 32  # A value that is within this many times the estimate may be nothing but rounding error.


class _Rounding(Tangents):
    """The tangent that comes of moving each rounded value by its own error, times a weight that is drawn later."""

    def __init__(self, seeds: Mapping[Node, Node]) -> None:
        super().__init__(seeds)
        self.weights: list[Node] = []

    def tangent(self, node: Node) -> Any:
        tangent = super().tangent(node)
        if not (tangent and node.is_inexact and (node.op.rounds or node.op is ITEM) and node.args):
            return tangent
        error = eps(node.dtype)
        if node.op is ITEM:  # A loop or a solver has rounded many times.
            error = max(16 * error, node.args[0].op.accuracy(node.args[0]))
        self.weights.append(placeholder(node.shape, node.dtype))
        return tangent + self.weights[-1] * error * node


class RoundingError:
    """Draws from the error of a body's first output, as it depends on the parameter at `place`."""

    def __init__(self, body: Body, place: int) -> None:
        def build() -> Body:
            x, y = body.params[place], body.outputs[0]
            rounding = _Rounding({x: (move := placeholder(x.shape, x.dtype))})
            change = rounding.of([y])[0] or filled(0, y.shape, y.dtype)
            return Body((*body.params, move, *rounding.weights), (change,))

        self.change = Runnable(build)

    def __call__(self, random: np.random.Generator, *args: Any) -> Any:
        """`args` are the body's, and then the error of that parameter itself. What is not finite gives 0."""
        weights = [random.standard_normal(x.shape).astype(x.dtype) for x in self.change.body.params[len(args) :]]
        return np.nan_to_num(abs(self.change(*args, *weights)[0]), posinf=0)
