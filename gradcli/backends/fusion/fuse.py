"""The fused graph: an ordinary graph, which a `Plan` runs, in which each kernel is one node.

A FUSED node's arguments are the buffers that its `kernel` (see `ir`) reads, and its parts those that it writes. Every
other node is as it was: a view, a contraction, a loop, or whatever else no kernel can hold. A back end binds those as
it likes; it may call `fuse` on a loop's body. Their results, and the inputs, may need making contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradcli import limits
from gradcli.backends.fusion.grouping import Grouping
from gradcli.backends.fusion.ir import Kernel
from gradcli.backends.fusion.lowering import lower
from gradcli.backends.fusion.prepare import prepare
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive, Type, items
from gradcli.graph.walk import keeping_origin
from gradcli.ops.shapes import BROADCAST, RESHAPE, TRANSPOSE

Accepts = Callable[[Node], bool]


class Fused(Primitive):
    def infer(self, *args: Node, kernel: Kernel, types: tuple[Type, ...]) -> list[Type]:
        return list(types)


FUSED = Fused("fused")


class Fusion(NamedTuple):
    outputs: list[Node]
    unchecked: list[int]  # the outputs that no kernel tests for NaN and infinity


def fuse(
    outputs: Sequence[Node],
    accepts: Accepts,
    separate: bool = False,
    check: bool = True,
    small_product: int = 0,
    dense: bool = False,
) -> Fusion:
    """`accepts` says whether the back end can compile a node that `access.has_plain_layout`.

    With `separate`, each operation is a kernel of its own. With `check`, kernels test the outputs that they store.
    Contractions of up to `small_product` terms are fused as sums of products. With `dense`, the only views left
    outside kernels are reshapes, so every array is in C order.
    """
    if not outputs:
        return Fusion([], [])
    outputs = list(outputs) if separate else prepare(outputs, small_product)
    sources = [_source(node) for node in outputs]
    wanted = set(sources) if check else set()
    checked: set[Node] = set()
    new: dict[Node, Node] = {}
    with keeping_origin() as space, limits.room_to_nest():
        for step in Grouping(outputs, accepts, separate, dense).schedule():
            node = step.node
            space.span, space.derived = node.span, node.derived
            if step.loops is None:
                new[node] = node.with_args([new[arg] for arg in node.args])
                continue
            kernel, reads = lower(step, wanted)
            types = tuple((stored.shape, stored.dtype) for stored in step.stored)
            new.update(zip(step.stored, items(FUSED(*[new[read] for read in reads], kernel=kernel, types=types))))
            checked.update(step.stored[store.buffer - len(reads)] for store in kernel.code.stores if store.checked)
    unchecked = [number for number, source in enumerate(sources) if source.is_inexact and source not in checked]
    return Fusion([new[node] for node in outputs], unchecked)


def _source(node: Node) -> Node:
    """The node with the same elements, under any views."""
    while node.op in (RESHAPE, TRANSPOSE, BROADCAST) and node.size:
        node = node.args[0]
    return node
