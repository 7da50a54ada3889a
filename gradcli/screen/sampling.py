"""Choosing the entries of a large job that are screened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcli.dtypes import is_inexact
from gradcli.graph.node import Node, Workspace
from gradcli.graph.walk import ordered
from gradcli.screen.noise import pattern
from gradcli.screen.restriction import Block, block_of, restricted, whole
from gradcli.screen.seconds import FLOAT64, seconds

_SECONDS_FOR_A_SAMPLE = 0.004
_FEWEST, _MOST = 8, 4096  # positions along the axis that is sampled
_MANY = 16
_SECONDS_TO_CUT = 5e-5  # for each node. A long graph of small arrays is run whole sooner than a sample is cut from it.


def sampled(
    outputs: Sequence[Node], results: Sequence[Any], arrays: Sequence[Any]
) -> tuple[list[Node], list[Block], list[Any]] | None:
    """Nodes for a block of each output, those blocks, and their results. None if that would save little work."""
    long = {y: result for y, result in zip(outputs, results) if max(y.shape, default=0) // 2 > _FEWEST}
    if not long or len(ordered(outputs)) * _SECONDS_TO_CUT > seconds(outputs, FLOAT64):
        return None
    # Choosing a block walks the graph, so when outputs are many, those of one shape share a choice.
    groups: dict[Any, dict[Node, Any]] = {}
    for y, result in long.items():
        groups.setdefault(y.shape if len(long) > _MANY else y, {})[y] = result
    with Workspace():
        chosen: dict[Node, Block] = {}
        for group in groups.values():
            chosen |= dict.fromkeys(group, _cheapest_block(group, arrays))
        blocks = [chosen.get(y) or whole(y) for y in outputs]
        nodes = restricted(outputs, blocks)
    if seconds(nodes, FLOAT64) > seconds(outputs, FLOAT64) / 2:
        return None
    return nodes, blocks, list(map(block_of, results, blocks))


def _cheapest_block(results: Mapping[Node, Any], arrays: Sequence[Any]) -> Block:
    """For outputs of one shape, some positions along the axis that saves the most work."""
    outputs = list(results)
    output, share = outputs[0], _SECONDS_FOR_A_SAMPLE / seconds(outputs, FLOAT64)
    # What is all error is often huge, or exactly 0.
    places = [at for y in results.values() for at in (abs(y).argmax(), (y == 0).argmax())]
    places += [at for x in arrays if x.shape == output.shape and is_inexact(x.dtype) for at in _extremes(x)]
    extremes = [np.unravel_index(at, output.shape) for at in places]
    blocks = [whole(output)]
    for axis, size in enumerate(output.shape):
        if (count := max(_FEWEST, min(_MOST, int(share * size)))) < size // 2:
            positions = {*_spread_over(size, count), *(int(index[axis]) for index in extremes)}
            blocks.append((*blocks[0][:axis], tuple(sorted(positions)), *blocks[0][axis + 1 :]))
    return min(blocks, key=lambda block: seconds(restricted(outputs, [block] * len(outputs)), FLOAT64))


def _spread_over(size: int, count: int) -> list[int]:
    """Both ends, and a position in each of `count` equal stretches."""
    inside = (np.arange(count) + 0.5 + pattern((count,), 0, 0) / 2) * (size - 1) / count
    return sorted({0, size - 1, *inside.astype(int).tolist()})


def _extremes(array: Any) -> list[int]:
    """Where an array is least and greatest in size. Formulas cancel, and underflow, at the ends of their range."""
    sizes = np.abs(array).ravel()
    least = int(sizes.argmin())
    if not sizes[least]:
        least = int(np.where(sizes > 0, sizes, np.inf).argmin())
    return [least, int(sizes.argmax())]
