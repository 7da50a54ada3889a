"""Cutting a graph down to what some entries of its outputs need.

A block is the entries at some positions along each axis, as `array[np.ix_(...)]` takes them. An operation that keeps
the positions along an axis apart needs only the same positions of its arguments, so the block moves up the graph
until it meets an operation that mixes them. That one is computed whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import MIXED, Primitive
from gradcli.graph.walk import keeping_origin, ordered
from gradcli.ops.arithmetic import keep
from gradcli.ops.constants import constant
from gradcli.ops.contraction import Contract, InverseProduct
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.indexing import GATHER
from gradcli.ops.reductions import AlongAxis, Reduction
from gradcli.ops.shapes import (
    BROADCAST,
    CONCATENATE,
    EMBED,
    RESHAPE,
    SLICE,
    TRANSPOSE,
    broadcast,
    concatenate,
    move_axis,
    reshape,
    sliced,
)

Positions: TypeAlias = tuple[int, ...]
Block: TypeAlias = tuple[Positions | None, ...]  # None takes an axis whole.
_MOST_BLOCKS = 12  # A node of which more are needed is computed whole.


class Recipe(NamedTuple):
    """How to make a block of a node: `build` takes the `needs` of its arguments. `rest` is then taken of the result."""

    needs: Sequence[Block]
    build: Callable[..., Node]
    rest: Block


def whole(node: Node) -> Block:
    return (None,) * node.ndim


def block_of(array: Any, block: Block) -> Any:
    for axis, positions in enumerate(block):
        array = array if positions is None else array.take(positions, axis)
    return array


def taken(node: Node, block: Block) -> Node:
    for axis, positions in enumerate(block):
        if positions is not None:
            node = move_axis(GATHER(move_axis(node, axis, 0), constant(np.array(positions, np.int64))), 0, axis)
    return node


def _shape(shape: Shape, block: Block) -> Shape:
    return tuple(size if positions is None else len(positions) for size, positions in zip(shape, block))


def _along_kept_axes(node: Node, block: Block) -> Recipe:
    needs, rest = [], list(block)
    for place, arg in enumerate(node.args):
        own = place % 2 if isinstance(node.op, Contract) else place  # Masks come after the operands that they are of.
        after = [node.op.axis_after(node, own, axis) for axis in range(arg.ndim)]
        after = [to if to != MIXED and node.shape[to] == size > 1 else MIXED for to, size in zip(after, arg.shape)]
        needs.append(tuple(None if to == MIXED else block[to] for to in after))
        rest = [None if axis in after else positions for axis, positions in enumerate(rest)]
    return Recipe(needs, lambda *args: node.with_args(args), tuple(rest))


def _reshaped(node: Node, block: Block) -> Recipe:
    needs, _, rest = _along_kept_axes(node, block)
    passed = tuple(positions if left is None else None for positions, left in zip(block, rest))
    return Recipe(needs, lambda x: reshape(x, _shape(node.shape, passed)), rest)


def _broadcast(node: Node, block: Block) -> Recipe:
    return Recipe(_along_kept_axes(node, block).needs, lambda x: broadcast(x, _shape(node.shape, block)), whole(node))


def _sliced(node: Node, block: Block) -> Recipe:
    ranges = node.params["ranges"]
    need = tuple(positions and tuple(along[at] for at in positions) for along, positions in zip(ranges, block))
    left = [along if positions is None else range(len(positions)) for along, positions in zip(ranges, block)]
    return Recipe([need], lambda x: sliced(x, left), whole(node))


def _embedded(node: Node, block: Block) -> Recipe:
    ranges = node.params["ranges"]
    need = tuple(
        positions and tuple(along.index(at) if at in along else 0 for at in positions)
        for along, positions in zip(ranges, block)
    )

    def build(x: Node) -> Node:
        for axis, (along, positions) in enumerate(zip(ranges, block)):
            if positions and not (inside := np.array([at in along for at in positions])).all():
                x = keep(constant(inside.reshape(-1, *(1,) * (x.ndim - axis - 1))), x)
        left = tuple(along if positions is None else range(len(positions)) for along, positions in zip(ranges, block))
        return EMBED(x, ranges=left, shape=_shape(node.shape, block))

    return Recipe([need], build, whole(node))


def _concatenated(node: Node, block: Block) -> Recipe:
    axis = node.params["axis"]
    if (positions := block[axis]) is None:
        return _along_kept_axes(node, block)
    needs, start, order = [], 0, list[int]()
    for part in node.args:
        own = [at for at in positions if start <= at < start + part.shape[axis]] or [start]
        needs.append((*block[:axis], tuple(at - start for at in own), *block[axis + 1 :]))
        order += own if own[0] in positions else [-1]
        start += part.shape[axis]
    found = {at: place for place, at in enumerate(order)}
    rest = (*(None,) * axis, tuple(found[at] for at in positions), *(None,) * (node.ndim - axis - 1))
    return Recipe(needs, lambda *parts: concatenate(parts, axis), rest)


def _gathered(node: Node, block: Block) -> Recipe:
    table, *indices = node.args
    front = node.ndim - table.ndim + len(indices)
    shape = node.shape[:front]
    needs = [(None,) * len(indices) + block[front:], *map(whole, indices)]
    return Recipe(
        needs, lambda x, *at: GATHER(x, *[taken(broadcast(i, shape), block[:front]) for i in at]), whole(node)
    )


_RULES: dict[Primitive | type, Callable[[Node, Block], Recipe]] = {
    **dict.fromkeys((Elementwise, Reduction, AlongAxis, Contract, InverseProduct, TRANSPOSE), _along_kept_axes),
    RESHAPE: _reshaped,
    BROADCAST: _broadcast,
    SLICE: _sliced,
    EMBED: _embedded,
    CONCATENATE: _concatenated,
    GATHER: _gathered,
}


def restricted(outputs: Sequence[Node], blocks: Sequence[Block]) -> list[Node]:
    """A node for each output's block. No block is empty."""
    nodes = ordered(outputs)
    wanted: dict[Node, dict[Block, Recipe | None]] = {node: {} for node in nodes}
    for output, block in zip(outputs, blocks):
        wanted[output][block] = None
    for node in reversed(nodes):
        rule, own = node.op.entry_in(_RULES), wanted[node]
        if rule is None or whole(node) in own or len(own) > _MOST_BLOCKS or not all(arg.size for arg in node.args):
            for arg in node.args:
                wanted[arg][whole(arg)] = None
            continue
        for block in own:
            own[block] = recipe = rule(node, block)
            for arg, need in zip(node.args, recipe.needs):
                wanted[arg][need] = None
    made: dict[tuple[Node, Block], Node] = {}
    with keeping_origin() as space:
        for node in nodes:
            space.span, space.derived = node.span, node.derived
            for block, how in wanted[node].items():
                if how is None:
                    made[node, block] = taken(node, block)
                else:
                    made[node, block] = taken(how.build(*map(made.__getitem__, zip(node.args, how.needs))), how.rest)
    return [made[pair] for pair in zip(outputs, blocks)]
