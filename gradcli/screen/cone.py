"""A few entries of a result with all that they depend on, ready to run in any arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcli.derive.reverse import pull_back
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.constants import constant
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import filled, reshape, voids_like
from gradcli.screen.blocks import restricted
from gradcli.screen.moves import approximate_elements, move_size, moved, random_direction
from gradcli.screen.noise import Floats, Noise
from gradcli.screen.shadow import Shadow, plain

Point = Mapping[Node, Any]  # float64 values for the inputs, and for the constants that can move


class Graph:
    """Nodes of a shadow. Only the elements that they pick from the inputs are converted to an arithmetic's numbers."""

    def __init__(self, shadow: Shadow, outputs: Sequence[Node]) -> None:
        self.outputs = shadow.marked(outputs)
        nodes = ordered(self.outputs)
        copies: set[Node] = set()
        for node in nodes:
            is_picked = node.op.moves_data and not node.op.repeats
            if node.op is LEAF or not (node.args or node.is_inexact) or (is_picked and copies.issuperset(node.args)):
                copies.add(node)
        self.sources = [node for node in ordered(self.outputs, copies) if node in copies]
        self.inputs, self.picking = shadow.inputs, Plan(shadow.inputs, self.sources)

    def seconds(self, arithmetic: Floats) -> float:
        lifting = sum(node.size for node in self.sources) * arithmetic.rates.element / 3
        return lifting + arithmetic.seconds(self.outputs)

    def __call__(self, arithmetic: Floats, point: Point, noise: Noise | None = None) -> Sequence[Any]:
        plan = Plan(self.sources, self.outputs, arithmetic.binding(noise, point))
        return arithmetic.run(plan, [arithmetic.lifted(x) for x in self.picking([point[x] for x in self.inputs])])


class Cone:
    """`graph` gives a vector of the entries at `indices`, and `point` is where the job was run."""

    def __init__(self, shadow: Shadow, name: str, indices: Sequence[tuple[int, ...]], arrays: Sequence[Any]) -> None:
        self.shadow, self.precision = shadow, shadow.precisions[name]
        axes = [np.unique(positions, return_inverse=True) for positions in zip(*indices)]
        (block,) = restricted([shadow.outputs[name]], [tuple(tuple(kept.tolist()) for kept, _ in axes)])
        self.entries = GATHER(block, *[constant(at) for _, at in axes]) if axes else reshape(block, (1,))
        self.graph = Graph(shadow, [self.entries])
        self.point = dict(zip(shadow.inputs, arrays))
        # How far each input and each inexact decimal may move, relative to its size.
        self.sizes: dict[Node, Any] = {}
        given = dict(zip(shadow.inputs, shadow.input_dtypes))
        for node in everything_under([self.entries]):
            if node in given and node.is_inexact:
                self.sizes[node] = move_size(given[node], self.precision)
            elif (approximate := approximate_elements(node, self.precision)).any():
                self.point[node] = node.op.kernel(node)()
                self.sizes[node] = approximate * move_size(self.precision, self.precision)

    def moved(self, directions: Mapping[Node, Any], keeps_whole: bool) -> Point:
        point = self.point
        return point | {x: moved(point[x], 1, self.sizes[x] * d, keeps_whole) for x, d in directions.items()}

    def random_directions(self, draw: int) -> dict[Node, Any]:
        return {x: random_direction(self.point[x], key, draw) for key, x in enumerate(self.sizes)}

    def gradient(self) -> Graph:
        """That of the first entry's real part, by everything in `sizes`."""
        movable = list(self.sizes)
        shares = pull_back([self.entries], movable, [filled(1, self.entries.shape, self.entries.dtype)])
        return Graph(self.shadow, plain([share or voids_like(x) for share, x in zip(shares, movable)]))
