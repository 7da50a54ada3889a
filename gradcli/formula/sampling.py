"""Choosing other sizes to lower a program at: which axes must stay equal, and which cannot change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple, TypeAlias

from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered

Axis: TypeAlias = tuple[str, int | None]  # an input's axis; None for the value of an input that is a size
Layout: TypeAlias = dict[Axis, int]
_MOST_TRIALS = 64  # for the axes of one size
_KEEPING_SHAPE = ("variable", "kink", "inv", "expm", "cholesky", "softmax", "log_softmax", "cumsum", "sort")
_SAMPLES = 4  # enough to meet every remainder of a division by 2, 3 or 4


class Freedom(NamedTuple):
    """Axes that grow together. If not `any_size`, they only take multiples of their given size."""

    axes: list[Axis]
    any_size: bool


def _tied_axes(node: Node) -> Iterator[list[tuple[Node, int]]]:
    """Axes that an operation needs equal. It need not find all: lowering has the last word."""
    name = node.op.name
    if node.op.elementwise or name in _KEEPING_SHAPE:
        parts = [node, *(node.args if node.op.elementwise else node.args[:1])]
        yield from ([(x, x.ndim - k) for x in parts if x.ndim >= k] for k in range(1, node.ndim + 1))
    elif name == "solve":
        yield from ([(node, axis), (node.args[1], axis)] for axis in range(node.ndim))
    elif name == "transpose":
        yield from ([(node, new), (node.args[0], old)] for new, old in enumerate(node.params["order"]))
    elif name == "gather" and len(node.args) == 3 and node.args[1] is node.args[2]:
        yield [(node.args[0], 0), (node.args[0], 1)]  # a square matrix whose diagonal is read is meant to be square
    elif name == "contract":
        named = list(zip([*node.args, node], node.params["labels"]))
        for label in {label for _, labels in named for label in labels}:
            yield [(x, labels.index(label)) for x, labels in named if label in labels]


def _known_ties(outputs: Sequence[Node], given: Layout) -> list[list[Axis]]:
    leaders: dict[Any, Any] = {}

    def leader(place: Any) -> Any:
        while (above := leaders.get(place, place)) != place:
            leaders[place] = place = leaders.get(above, above)
        return place

    for node in ordered(outputs):
        for tied in _tied_axes(node):
            places = [(x.params["name"] if x.op is LEAF else x, axis) for x, axis in tied if x.shape[axis] != 1]
            leaders.update({leader(place): leader(places[0]) for place in places[1:]})
    classes: dict[Any, list[Axis]] = {}
    for axis, size in given.items():
        classes.setdefault((leader(axis), size), []).append(axis)
    return list(classes.values())


def freedoms(outputs: Sequence[Node], given: Layout, fits: Callable[[Layout], bool]) -> list[Freedom]:
    """The smallest sets of axes that can grow while the program still `fits`."""

    def freedom(classes: Sequence[list[Axis]]) -> Freedom | None:
        axes = [axis for axis in given if any(axis in members for members in classes)]
        if fits(given | {axis: given[axis] + 1 for axis in axes}):
            return Freedom(axes, True)
        return Freedom(axes, False) if fits(given | {axis: given[axis] * 2 for axis in axes}) else None

    def parted(classes: list[list[Axis]]) -> list[list[Axis]]:
        """Add what freedoms these classes have; gives those left over."""
        subsets = (subset for count in range(1, len(classes)) for subset in combinations(classes, count))
        for subset in (*islice(subsets, _MOST_TRIALS), classes):
            if subset and (new := freedom(subset)):
                found.append(new)
                return parted([members for members in classes if members not in subset])
        return classes

    found: list[Freedom] = []
    classes = _known_ties(outputs, given)
    stuck = []
    for size in dict.fromkeys(given.values()):
        stuck += parted([members for members in classes if given[members[0]] == size])
    if len({given[members[0]] for members in stuck}) > 1:
        parted(stuck)  # sizes that differ, yet go together, as in x[1:]*y
    return found


def unlike(given: Layout, free: Sequence[Freedom], above: int) -> list[Layout]:
    """Layouts whose sizes pass `above`, come in either order and with each remainder, and are otherwise unrelated."""
    layouts = []
    for sample in range(_SAMPLES):
        layout = dict(given)
        for place, (axes, any_size) in enumerate(free):
            rank = place if sample % 2 else len(free) - 1 - place
            size = above + 12 * (rank * (rank + sample) + sample * (sample + 1) // 2) + 5 + sample + place % 4
            least = min(given[axis] for axis in axes)
            for axis in axes:
                layout[axis] = given[axis] - least + size if any_size else given[axis] * size
        layouts.append(layout)
    return layouts


def alike(given: Layout, free: Sequence[Freedom]) -> list[Layout]:
    """Larger layouts in which the sizes keep their order, their equalities and their remainders."""
    ranks = {size: rank for rank, size in enumerate(sorted({given[axes[0]] for axes, _ in free}), 1)}
    return [
        given
        | {
            axis: given[axis] + 12 * (sample + ranks[given[axes[0]]] ** 2 * sample**2 // 2)
            if any_size
            else given[axis] * (1 + 2 * sample)
            for axes, any_size in free
            for axis in axes
        }
        for sample in range(1, _SAMPLES)
    ]
