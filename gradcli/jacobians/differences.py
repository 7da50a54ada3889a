"""Finding where an element is subtracted from itself, as on the diagonal of `p[:, None] - p[None, :]`.

As two terms, the sides would cancel only after each had been weighted and summed. The weight there is often huge
(1/r at r = 0, softened), and would take the other digits with it. So the algebra subtracts those elements first.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from gradcli.graph.node import Node
from gradcli.graph.walk import substitute
from gradcli.ops.arithmetic import div, equal, mul, neg, sub
from gradcli.ops.constants import iota
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import BROADCAST, RESHAPE, SLICE, TRANSPOSE, broadcast, filled, reshape

_MOVES = {RESHAPE, SLICE, BROADCAST, TRANSPOSE, GATHER}
_SCALINGS = {neg, mul, div}
_LONGEST_TRAIL = 12


class Overlap(NamedTuple):
    """Where `same` holds, the difference is `weight` times `element`. No weight means exactly 0."""

    same: Node
    weight: Node | None
    element: Node


def _trail(node: Node, linear: Container[Node]) -> list[Node]:
    """A node, the one that it rearranges or scales, and so on."""
    trail = [node]
    while node.op in _MOVES | _SCALINGS and len(trail) < _LONGEST_TRAIL:
        trail.append(node := node.args[node.args[0] not in linear])
    return trail


def _unscaled(steps: list[Node], start: Node) -> Node:
    for step in reversed(steps):
        start = step.with_args([start, *step.args[1:]]) if step.op in _MOVES else broadcast(start, step.shape)
    return start


def self_overlap(node: Node, linear: Container[Node]) -> Overlap | None:
    """For an `add` or `sub` of two rearrangements of one array, with opposite signs. Plain shifts never overlap."""
    if not all(arg in linear for arg in node.args):
        return None
    trails = [_trail(arg, linear) for arg in node.args]
    origin = next((step for step in trails[0] if step in trails[1]), None)
    if origin is None:
        return None
    steps = [trail[: trail.index(origin)] for trail in trails]
    operations = [step.op for step in [node, *steps[0], *steps[1]]]
    moves = _MOVES.intersection(operations)
    shifted = moves <= {RESHAPE, SLICE} and node.args[0].shape == node.args[1].shape and node.size <= origin.size
    if shifted or not moves or (operations.count(neg) + operations.count(sub)) % 2 == 0:
        return None
    numbers = reshape(iota(origin.size), origin.shape)
    same = equal(_unscaled(steps[0], numbers), _unscaled(steps[1], numbers))
    scaled = mul in operations or div in operations
    weight = substitute([node], {origin: filled(1, origin.shape, origin.dtype)})[0] if scaled else None
    return Overlap(same, weight, broadcast(_unscaled(steps[0], origin), node.shape))


def is_outer_sum(node: Node) -> bool:
    """Whether an `add` or `sub` pairs each element of one operand with many of the other, and the reverse."""
    return all((arg.args[0] if arg.op is BROADCAST else arg).size < node.size for arg in node.args)
