"""Choosing other sizes to lower a program at: which axes must stay equal, and which cannot change."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple, TypeAlias

from gradcli.functions.linalg.expm import EXPM
from gradcli.functions.linalg.sqrtm_logm import LOGM, SQRTM
from gradcli.functions.linalg.systems import CHOLESKY, INVERSE, SOLVE
from gradcli.functions.ranking import SORT
from gradcli.functions.softmax import LOG_SOFTMAX, SOFTMAX
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.indexing import GATHER
from gradcli.ops.markers import KINK, VARIABLE
from gradcli.ops.reductions import CUMSUM
from gradcli.ops.shapes import TRANSPOSE

Axis: TypeAlias = tuple[str, int | None]  # an input's axis; None for the value of an input that is a size
Trial: TypeAlias = dict[Axis, int]  # the sizes at which the program is traced once
_MOST_SUBSETS = 64  # This many sets of the axes of one size are tried.
_KEEPING_SHAPE = (VARIABLE, KINK, INVERSE, EXPM, SQRTM, LOGM, CHOLESKY, SOFTMAX, LOG_SOFTMAX, CUMSUM, SORT)
_TRIALS = 4  # enough to meet every remainder of a division by 2, 3 or 4


class FreeAxes(NamedTuple):
    """Axes that grow together. If not `any_size`, they only take multiples of their given size."""

    axes: list[Axis]
    any_size: bool


def _tied_axes(node: Node) -> Iterator[list[tuple[Node, int]]]:
    """Axes that an operation needs equal. It need not find all: lowering has the last word."""
    if node.op.elementwise or node.op in _KEEPING_SHAPE:
        parts = [node, *(node.args if node.op.elementwise else node.args[:1])]
        yield from ([(x, x.ndim - k) for x in parts if x.ndim >= k] for k in range(1, node.ndim + 1))
    elif node.op is SOLVE:
        yield from ([(node, axis), (node.args[1], axis)] for axis in range(node.ndim))
    elif node.op is TRANSPOSE:
        yield from ([(node, new), (node.args[0], old)] for new, old in enumerate(node.params["order"]))
    elif node.op is GATHER and len(node.args) == 3 and node.args[1] is node.args[2]:
        yield [(node.args[0], 0), (node.args[0], 1)]  # a square matrix whose diagonal is read is meant to be square
    elif node.op is CONTRACT:
        named = list(zip([*node.args, node], node.params["labels"]))
        for label in {label for _, labels in named for label in labels}:
            yield [(x, labels.index(label)) for x, labels in named if label in labels]


def _known_ties(outputs: Sequence[Node], given: Trial) -> list[list[Axis]]:
    """The inputs' axes in classes that must stay equal, by union-find."""
    parents: dict[Any, Any] = {}

    def root(place: Any) -> Any:
        while (above := parents.get(place, place)) != place:
            parents[place] = place = parents.get(above, above)
        return place

    for node in ordered(outputs):
        for tied in _tied_axes(node):
            places = [(x.params["name"] if x.op is LEAF else x, axis) for x, axis in tied if x.shape[axis] != 1]
            parents.update({root(place): root(places[0]) for place in places[1:]})
    classes: dict[Any, list[Axis]] = {}
    for axis, size in given.items():
        classes.setdefault((root(axis), size), []).append(axis)
    return list(classes.values())


def free_axes(outputs: Sequence[Node], given: Trial, fits: Callable[[Trial], bool]) -> list[FreeAxes]:
    """The smallest sets of axes that can grow while the program still `fits`."""

    def growing(classes: Sequence[list[Axis]]) -> FreeAxes | None:
        axes = [axis for axis in given if any(axis in members for members in classes)]
        if fits(given | {axis: given[axis] + 1 for axis in axes}):
            return FreeAxes(axes, True)
        return FreeAxes(axes, False) if fits(given | {axis: given[axis] * 2 for axis in axes}) else None

    def split(classes: list[list[Axis]]) -> list[list[Axis]]:
        """Add the sets of these classes that can grow to `found`, and return the classes that are left."""
        subsets = (subset for count in range(1, len(classes)) for subset in combinations(classes, count))
        for subset in (*islice(subsets, _MOST_SUBSETS), classes):
            if subset and (new := growing(subset)):
                found.append(new)
                return split([members for members in classes if members not in subset])
        return classes

    found: list[FreeAxes] = []
    classes = _known_ties(outputs, given)
    stuck = []
    for size in dict.fromkeys(given.values()):
        stuck += split([members for members in classes if given[members[0]] == size])
    if len({given[members[0]] for members in stuck}) > 1:
        split(stuck)  # sizes that differ, yet go together, as in x[1:]*y
    return found


def unrelated_trials(given: Trial, free: Sequence[FreeAxes], above: int) -> list[Trial]:
    """Trials whose sizes pass `above`, come in either order and with each remainder, and are otherwise unrelated."""
    trials = []
    for number in range(_TRIALS):
        trial = dict(given)
        for place, (axes, any_size) in enumerate(free):
            rank = place if number % 2 else len(free) - 1 - place
            size = above + 12 * (rank * (rank + number) + number * (number + 1) // 2) + 5 + number + place % 4
            least = min(given[axis] for axis in axes)
            for axis in axes:
                trial[axis] = given[axis] - least + size if any_size else given[axis] * size
        trials.append(trial)
    return trials


def similar_trials(given: Trial, free: Sequence[FreeAxes]) -> list[Trial]:
    """Larger trials in which the sizes keep their order, their equalities and their remainders."""
    ranks = {size: rank for rank, size in enumerate(sorted({given[axes[0]] for axes, _ in free}), 1)}
    return [
        given
        | {
            axis: given[axis] + 12 * (number + ranks[given[axes[0]]] ** 2 * number**2 // 2)
            if any_size
            else given[axis] * (1 + 2 * number)
            for axes, any_size in free
            for axis in axes
        }
        for number in range(1, _TRIALS)
    ]
