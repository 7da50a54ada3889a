"""A body that moves a state on, as a loop's step or a rate equation does: closing it, and adding its tangents."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from gradcli.derive.batching import batch
from gradcli.derive.forward import Tangents
from gradcli.graph.higher_order import Body, close
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF, Maybe, placeholder
from gradcli.graph.walk import dependents, ordered_from
from gradcli.ops.shapes import voids_like

Slopes: TypeAlias = tuple[tuple[int, int], ...]  # In each pair of places in a state, the second is the first's tangent.
_DEEPEST_INSIDE = 16


def like(x: Node) -> Node:
    return placeholder(x.shape, x.dtype, x.weak)


def closed(
    varying: Sequence[Node], outputs: Sequence[Node], stays_inside: Callable[[Node], bool] = lambda node: False
) -> tuple[list[Node], Body]:
    """What the outputs read that does not vary, and the body `[constants | varying] -> outputs`."""
    nodes = ordered_from(varying, outputs)
    reached = dependents(nodes, varying)
    read = dict.fromkeys([*(arg for node in nodes if node in reached for arg in node.args), *outputs])
    constants = [node for node in read if node not in reached]
    for _ in range(_DEEPEST_INSIDE):
        if not any(map(stays_inside, constants)):
            break
        constants = list(dict.fromkeys(arg for x in constants for arg in (x.args if stays_inside(x) else [x])))
    constants = [node for node in constants if node.args or node.shape or node.op is LEAF]
    return constants, close([*constants, *varying], outputs)


def pushed(outputs: Sequence[Node], given: Mapping[Node, Node | None]) -> Tangents:
    """The tangents of everything between the given nodes and the outputs."""
    tangents = Tangents({})
    tangents.known.update(given)
    tangents.of(outputs)
    return tangents


def mapped_body(body: Body, mapped: Sequence[bool], size: int) -> tuple[Body, list[bool]]:
    """A body whose flagged parameters have a first axis of cases, and flags for the outputs that then have it too."""
    stacked = {p: placeholder((size, *p.shape), p.dtype) for p, flag in zip(body.params, mapped) if flag}
    varying = dependents(ordered_from(stacked, body.outputs), stacked)
    outputs = [y if one in varying else one for y, one in zip(batch(body.outputs, stacked, size), body.outputs)]
    return Body(tuple(stacked.get(p, p) for p in body.params), tuple(outputs)), [y in varying for y in body.outputs]


def spread(places: Iterable[int], further: Callable[[set[int]], Iterable[int]]) -> list[int]:
    """These places in a state, and all that they lead to, step after step."""
    found = set(places)
    while more := set(further(found)) - found:
        found |= more
    return sorted(found)


def reached_by(state: Sequence[Node], outputs: Sequence[Node], sources: Sequence[Node]) -> list[int]:
    """The places in a state that come to depend on the sources, some of which may be in it."""
    nodes = ordered_from([*sources, *state], outputs)

    def further(places: set[int]) -> list[int]:
        reached = dependents(nodes, [*sources, *(state[place] for place in places)])
        return [place for place, output in enumerate(outputs[: len(state)]) if output in reached]

    return spread([place for place, x in enumerate(state) if x in sources], further)


class System(NamedTuple):
    """A state of placeholders, what the body gives for each part, and where each starts."""

    state: list[Node]
    outputs: list[Node]
    starts: list[Node]
    slopes: Slopes = ()

    def with_tangents(self, fixed: Mapping[Node, Node | None], d_starts: Maybe) -> tuple[System, Tangents]:
        """The system with a part for each tangent that can be nonzero. `fixed` has those of all else that it reads.

        Differentiated again along the same direction, it already holds most of its own tangents. Those are found by
        `slopes`, and used again, so that the state grows by one part for each order and does not double.
        """
        state, outputs, starts = self.state, self.outputs, self.starts
        d_starts = list(d_starts)
        same_starts = all((d_starts[i] or voids_like(starts[i])) is starts[j] for i, j in self.slopes)
        shared = dict(self.slopes) if same_starts else {}
        seeds = {i: state[j] for i, j in shared.items()}
        fresh = [i for i, start in enumerate(d_starts) if start and i not in seeds]
        while True:
            seeds.update({i: placeholder(state[i].shape, state[i].dtype) for i in fresh})
            tangents = pushed(outputs, {**fixed, **{x: seeds.get(i) for i, x in enumerate(state)}})
            found = tangents.of(outputs)
            if not (fresh := [i for i, tangent in enumerate(found) if tangent and i not in seeds]):
                break
        if any((found[i] or voids_like(outputs[i])) is not outputs[j] for i, j in shared.items()):
            return self._replace(slopes=()).with_tangents(fixed, d_starts)
        new = sorted(seeds.keys() - shared.keys())
        return System(
            state + [seeds[i] for i in new],
            outputs + [found[i] or voids_like(outputs[i]) for i in new],
            starts + [d_starts[i] or voids_like(starts[i]) for i in new],
            (*shared.items(), *((i, j) for j, i in enumerate(new, len(state)))),
        ), tangents
