"""A few entries of a result with all that they depend on, ready to run in any arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.derive.reverse import pull_back
from gradcli.dtypes import eps
from gradcli.graph.higher_order import everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered, substitute
from gradcli.ops.constants import constant
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import filled, reshape, voids_like
from gradcli.screen.input_moves import approximate_elements, move_size, moved, random_direction
from gradcli.screen.noise import Floats, Noise
from gradcli.screen.restriction import restricted
from gradcli.screen.shadow import Shadow, plain

Point = Mapping[Node, Any]  # float64 values for the inputs, and for the constants that can move
_SECONDS_TO_BIND = 1e-5  # a node to its kernel
_WORTH_CUTTING = 64  # elements of an input


class Graph:
    """Nodes of a shadow, as a function of `inputs`."""

    def __init__(self, shadow: Shadow, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.shadow, self.inputs, self.outputs = shadow, inputs, shadow.marked(outputs)
        self.binding_seconds = len(ordered(self.outputs)) * _SECONDS_TO_BIND
        self.plan: Plan | None = None
        self._seconds: dict[Any, float] = {}
        self.is_compiled, self.bytes = shadow.is_compiled(self.outputs), shadow.bytes_to_run(self.outputs)

    def seconds(self, arithmetic: Floats) -> float:
        lifting = sum(x.size for x in self.inputs if x.is_inexact) * arithmetic.rates.element / 3
        if (kind := (type(arithmetic), arithmetic.rates)) not in self._seconds:
            self._seconds[kind] = arithmetic.seconds(self.outputs)
        return self.binding_seconds + lifting + self._seconds[kind]

    def __call__(self, arithmetic: Floats, point: Point, noise: Noise | None = None) -> Sequence[Any]:
        arrays = [arithmetic.lifted(point[x]) for x in self.inputs]
        if self.is_compiled and type(arithmetic) is Floats:
            from gradcli.screen.on_backend import compiled

            return compiled(self.inputs, self.outputs, self.shadow.settings, noise, point)(arrays)
        limits.require_memory(self.bytes * (1 if type(arithmetic) is Floats else 2), "that")
        bind = arithmetic.binding(noise, point)
        self.plan = self.plan.rebound(bind) if self.plan else Plan(self.inputs, self.outputs, bind)
        return arithmetic.run(self.plan, arrays)


class Cone:
    """`graph` gives a vector of the entries at `indices`, and `point` is where the job was run."""

    def __init__(self, shadow: Shadow, name: str, indices: Sequence[tuple[int, ...]], arrays: Sequence[Any]) -> None:
        self.shadow, self.precision = shadow, shadow.precisions[name]
        axes = [np.unique(positions, return_inverse=True) for positions in zip(*indices)]
        (block,) = restricted([shadow.outputs[name]], [tuple(tuple(kept.tolist()) for kept, _ in axes)])
        self.entries = GATHER(block, *[constant(at) for _, at in axes]) if axes else reshape(block, (1,))
        self.point = dict(zip(shadow.inputs, arrays))
        given = dict(zip(shadow.inputs, shadow.input_errors))
        given |= {part: given[whole] for part, whole in self._cut_inputs().items()}
        self.inputs = [node for node in ordered([self.entries]) if node in given]
        self.graph = Graph(shadow, self.inputs, [self.entries])
        # How far each input and each inexact decimal may move, relative to its size.
        self.sizes: dict[Node, Any] = {x: move_size(given[x], self.precision) for x in self.inputs if x.is_inexact}
        for node in everything_under([self.entries]):
            if (approximate := approximate_elements(node, self.precision)).any():
                self.point[node] = node.op.kernel(node)()
                self.sizes[node] = approximate * move_size(eps(self.precision), self.precision)

    def _cut_inputs(self) -> dict[Node, Node]:
        """Put just the elements that are read in place of a large input. Gives the input that each new one is from."""
        nodes, floats = ordered([self.entries]), [x for x in self.point if x.is_inexact]
        computed = dependents(nodes, floats)
        origins = {x: x for x in floats if x.size > _WORTH_CUTTING}
        for node in nodes:
            picks = node.op is GATHER or (node.op.moves_data and node.op.is_view and not node.op.repeats)
            if picks and node.args[0] in origins and computed.isdisjoint(node.args[1:]):
                origins[node] = origins[node.args[0]]
        reads = [node for node in ordered([self.entries], origins) if node in origins]
        parts, replaced = {}, dict[Node, Node]()
        for whole in dict.fromkeys(map(origins.__getitem__, reads)):
            own = [node for node in reads if origins[node] is whole]
            if sum(node.size for node in own) <= whole.size // 2:
                numbered = self.point | {whole: np.arange(whole.size).reshape(whole.shape)}
                places = Plan(list(numbered), own)(list(numbered.values()))
                kept = np.unique(np.concatenate(places, None))
                part = placeholder(kept.shape, whole.dtype)
                parts[part], self.point[part] = whole, self.point[whole].flat[kept]
                replaced |= {node: GATHER(part, constant(np.searchsorted(kept, at))) for node, at in zip(own, places)}
        (self.entries,) = substitute([self.entries], replaced)
        return parts

    def moved(self, directions: Mapping[Node, Any], keeps_whole: bool) -> Point:
        point = self.point
        return point | {x: moved(point[x], 1, self.sizes[x] * d, keeps_whole) for x, d in directions.items()}

    def random_directions(self, draw: int) -> dict[Node, Any]:
        return {x: random_direction(self.point[x], key, draw) for key, x in enumerate(self.sizes)}

    def gradient(self) -> Graph:
        """That of the sum of the entries' real parts, by everything in `sizes`."""
        movable = list(self.sizes)
        shares = pull_back([self.entries], movable, [filled(1, self.entries.shape, self.entries.dtype)])
        return Graph(self.shadow, self.inputs, plain([share or voids_like(x) for share, x in zip(shares, movable)]))
