"""Going around what the screen cannot run, such as a solver: its results become inputs of the shadow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gradcli.derive.kinks import made_from
from gradcli.errors import Note
from gradcli.graph.higher_order import bodies_of, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM
from gradcli.graph.walk import ordered

_FAR_ABOVE = 1e6


def _obstacles_in(node: Node) -> list[Node]:
    inside = [x for body in bodies_of(node) for x in everything_under(body.outputs)]
    return [x for x in (node, *inside) if not x.op.screenable]


def unscreened_values(outputs: Sequence[Node]) -> dict[Node, Node]:
    """Each value that the outputs read from an obstacle, with that obstacle. A loop counts as its least accurate."""
    if all(node.op.screenable for node in everything_under(outputs)):
        return {}
    found = {}
    for node in ordered(outputs):
        if obstacles := _obstacles_in(node):
            found[node] = max(obstacles, key=lambda x: x.op.accuracy(x))
        elif node.op is ITEM and node.args[0] in found:
            found[node] = found[node.args[0]]
    return {node: found[node] for node in made_from(outputs, found) if node in found}


def notes_on(obstacles: Mapping[Node, Node], values: Sequence[Any]) -> list[Note]:
    """For the result of `unscreened_values`, given what a run found for each."""
    first = next(iter(obstacles.values()))
    message = f"rounding errors were not screened in {first.op.name}, nor in what goes into it"
    notes = [Note("unscreened", message, first.span)]
    for (node, obstacle), value in zip(obstacles.items(), values):
        floor = obstacle.op.absolute_tolerance(obstacle)
        if floor and node.args[0] is obstacle and not node.derived:
            sizes = abs(value)  # The first row is the start. A solution that is tiny throughout has its own tolerance.
            if ((sizes[1:] > 0) & (sizes[1:] < floor)).any() and sizes.max() > _FAR_ABOVE * floor:
                message = f"{obstacle.op.name} gave values below its atol of {floor:g}, which may have no correct digit"
                return [*notes, Note("atol", f"{message}; if they matter, lower atol", obstacle.span)]
    return notes
