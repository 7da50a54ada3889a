"""Which elements of its arguments each element of a node reads."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import NamedTuple

from gradcli.backends.fusion.indices import Affine, Index, broadcast_index, clamped, flattened, is_inside, looked_up
from gradcli.functions.running import CUMPROD, RECURRENCE
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Primitive, Type
from gradcli.ops.constants import CONSTANT, IOTA, VOID
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.reductions import ALL, ANY, CUMSUM, MAX, MIN, SUM
from gradcli.ops.shapes import BROADCAST, CONCATENATE, EMBED, RESHAPE, SLICE, TRANSPOSE

SHORT_AXIS = 4  # Beside a longer axis, one this short is unrolled: it gets code for each element, not a loop.
MOST_UNROLLED = 16
_MANY_ROWS = 2048  # A reduction over this many rows unrolls rows of up to MOST_UNROLLED.
_MOST_PARTS = 8  # A fused concatenation computes every part for each element, so it may have only so many.


class Copy(Primitive):
    """Its argument, in a buffer of its own for each `number`."""

    def infer(self, x: Node, number: int) -> Type:
        return x.shape, x.dtype

    def kernel(self, node: Node) -> Kernel:
        return lambda x: x.copy()


COPY = Copy("copy")

# What a kernel can hold besides elementwise operations. COMBINING gives the scalar operation that joins two terms.
VIEWS = frozenset[Primitive]([RESHAPE, TRANSPOSE, BROADCAST, SLICE])
PIECED = frozenset[Primitive]([EMBED, CONCATENATE])
MOVING = VIEWS | PIECED | {GATHER, IOTA, COPY}
COMBINING = {SUM: "add", MAX: "maximum", MIN: "minimum", ANY: "or", ALL: "and", SCATTER: "add"}
RUNNING: dict[Primitive, str] = {CUMSUM: "add", CUMPROD: "mul", RECURRENCE: "linear"}
Element = tuple[Node, Index]


class Piece(NamedTuple):
    """Part of an embedding or a concatenation, which holds where each (place, size) of `tests` is in range."""

    element: Element
    tests: list[tuple[Affine, int]]


def is_scalar_constant(node: Node) -> bool:
    return not node.shape and node.op in (CONSTANT, VOID)


def function_name(node: Node) -> str:
    """An elementwise primitive's name, with its parameters: "polygamma_2"."""
    return "_".join([node.op.name, *map(str, node.params.values())])


def has_plain_layout(node: Node) -> bool:
    """Whether a kernel can address its elements, whatever the back end."""
    if not node.size or not all(arg.size for arg in node.args):
        return False
    if node.op is RESHAPE:
        return _split_axes(node) is not None
    if node.op in RUNNING:
        return node.params["axis"] == node.ndim - 1 and node.shape[-1] > 1
    if node.op is EMBED:
        return all(abs(along.step) == 1 or len(along) == 1 for along in node.params["ranges"])
    return node.op is not CONCATENATE or len(node.args) <= _MOST_PARTS


def _split_axes(node: Node) -> list[tuple[int, int]] | None:
    """For a reshape that merges no axes: the result's axes that make up each of its argument's."""
    spans, start = [], 0
    for size in node.args[0].shape:
        stop = start
        while prod(node.shape[start:stop]) < size:
            stop += 1
        if prod(node.shape[start:stop]) != size:
            return None
        spans.append((start, stop))
        start = stop
    return spans


def reduced_axes(node: Node) -> tuple[int, ...]:
    """The axes of its argument that a reduction removes. Any other node has none."""
    return node.params["axes"] if node.op in COMBINING and node.op is not SCATTER else ()


def short_row(node: Node) -> int | None:
    """For a reduction along many short rows, their length. Those go faster side by side than one after another."""
    if node.size < _MANY_ROWS or reduced_axes(node) != (node.ndim,):
        return None
    return node.args[0].shape[-1] if node.args[0].shape[-1] <= MOST_UNROLLED else None


def is_unrolled(node: Node) -> bool:
    """Whether a reduction is written out term by term, like an elementwise operation."""
    if not reduced_axes(node):
        return False
    if short_row(node):
        return True
    reduced = [node.args[0].shape[axis] for axis in node.params["axes"]]
    short = max(reduced) <= SHORT_AXIS and prod(reduced) <= MOST_UNROLLED
    return short and (prod(reduced) == 1 or max(node.shape, default=0) > SHORT_AXIS)


def is_combining(node: Node) -> bool:
    """Whether a node needs loops over its argument."""
    return node.op in COMBINING and not is_unrolled(node)


def pieces(node: Node, index: Index) -> list[Piece]:
    """The arguments that this element of an embedding or a concatenation may come from."""
    if node.op is EMBED:
        ranges = node.params["ranges"]
        steps = [along.step if len(along) > 1 else 1 for along in ranges]
        shifted = [[part.scaled(step, -along.start * step) for part, along, step in zip(index, ranges, steps)]]
    else:
        axis, start, shifted = node.params["axis"], 0, []
        for arg in node.args:
            shifted.append([*index[:axis], index[axis].scaled(1, -start), *index[axis + 1 :]])
            start += arg.shape[axis]
    found = []
    for arg, places in zip(node.args, shifted):
        verdicts = list(map(is_inside, places, arg.shape))
        if False not in verdicts:
            tests = [(place, size) for place, size, sure in zip(places, arg.shape, verdicts) if not sure]
            found.append(Piece((arg, tuple(map(clamped, places, arg.shape))), tests))
    return found


def operands(node: Node, index: Index) -> list[Element]:
    """The elements that this one is computed from. The node is not a combining one."""
    if not node.args:
        return []
    x = node.args[0]
    if node.op in PIECED:
        return [piece.element for piece in pieces(node, index)]
    if node.op is GATHER:
        source, read = looked_up(node.args[1:], index, x.shape)
        return [(x, source), *read]
    if node.op is RESHAPE:
        return [(x, tuple(flattened(index[a:b], node.shape[a:b]) for a, b in _split_axes(node) or ()))]
    if node.op is TRANSPOSE:
        return [(x, tuple(index[node.params["order"].index(axis)] for axis in range(x.ndim)))]
    if node.op is SLICE:
        ranges = node.params["ranges"]
        return [(x, tuple(part.scaled(along.step, along.start) for part, along in zip(index, ranges)))]
    if node.op in COMBINING:
        kept = iter(index)
        axes = node.params["axes"]
        choices = [map(Affine, range(size)) if axis in axes else [next(kept)] for axis, size in enumerate(x.shape)]
        return [(x, term) for term in product(*choices)]
    return [(arg, index if arg.shape == node.shape else broadcast_index(index, arg.shape)) for arg in node.args]


def target_of(node: Node, index: Index) -> tuple[Index, list[Element]]:
    """For a combining node: where this element of its argument goes, and the positions read to find that."""
    if node.op is SCATTER:
        return looked_up(node.args[1:], index, node.shape)
    return tuple(part for axis, part in enumerate(index) if axis not in node.params["axes"]), []
