"""Which nodes a kernel can compute, and which elements of their arguments each element reads."""

from __future__ import annotations

from collections.abc import Callable, Container
from itertools import product
from math import prod
from typing import NamedTuple

from gradcli.backends.fusion.indices import (
    Affine,
    Index,
    Lookup,
    broadcast_index,
    clamped,
    flattened,
    is_inside,
    of_atom,
)
from gradcli.backends.fusion.ir import ARITHMETIC, BASIC, WRAPPING
from gradcli.dtypes import INT
from gradcli.graph.node import Node, Shape
from gradcli.ops.integers import can_wrap

SHORT_AXIS = 4  # an axis this short is written out, beside a longer one
MOST_UNROLLED = 16
_MANY_ROWS = 2048  # with this many, rows of up to MOST_UNROLLED are written out too
_MOST_PARTS = 8  # each element of a concatenation costs that of every part

VIEWS = frozenset(["reshape", "transpose", "broadcast", "slice"])
COMBINING = {"sum": "add", "max": "maximum", "min": "minimum", "any": "or", "all": "and", "scatter": "add"}
Element = tuple[Node, Index]
Functions = Container[str] | Callable[[Node], bool]


class Piece(NamedTuple):
    """Part of an embedding or a concatenation, which holds where each (place, size) of `tests` is in range."""

    element: Element
    tests: list[tuple[Affine, int]]


def is_scalar_constant(node: Node) -> bool:
    return not node.shape and node.op.name in ("constant", "void")


def function_name(node: Node) -> str:
    """An elementwise primitive's name, with its parameters: "polygamma_2"."""
    return "_".join([node.op.name, *map(str, node.params.values())])


def _has_machine_type(node: Node) -> bool:
    return node.dtype.isnative and (node.dtype.kind in "biu" or node.dtype.char in "fd")


def has_plain_layout(node: Node) -> bool:
    """Whether its indices are affine, whatever its dtype."""
    name = node.op.name
    if not node.size or not all(arg.size for arg in node.args):
        return False
    if name == "reshape":
        return _split_axes(node) is not None
    if name == "embed":
        return all(abs(along.step) == 1 or len(along) == 1 for along in node.params["ranges"])
    return name != "concatenate" or len(node.args) <= _MOST_PARTS


def can_compile(node: Node, functions: Functions) -> bool:
    name = node.op.name
    if not has_plain_layout(node):
        return False
    if callable(functions):
        return functions(node)
    if not _has_machine_type(node) or not all(map(_has_machine_type, node.args)):
        return False
    if name in COMBINING:
        return node.dtype.kind == ("b" if name in ("any", "all") else "f")
    if name in VIEWS or name in ("embed", "concatenate", "gather", "iota", "copy") or is_scalar_constant(node):
        return True
    if not node.op.elementwise or all(map(is_scalar_constant, node.args)):
        return False  # an operation on constants is left in a graph only if it warns, and a compiler would fold it
    if can_wrap(node):
        return node.dtype == INT and name in WRAPPING
    kind = node.args[0].dtype.kind
    if name == "positions":
        return kind in "iu" and node.args[0].dtype.char not in "LQ" and node.params["size"] > 0
    if name in ARITHMETIC or name not in BASIC | {"where", "cast"}:
        return kind == "f" and (name in ARITHMETIC or function_name(node) in functions)
    return True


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


def short_row(node: Node) -> int | None:
    """For a reduction along many short rows, their length. Those go faster side by side than one after another."""
    if node.op.name not in COMBINING or node.size < _MANY_ROWS or node.params.get("axes") != (node.ndim,):
        return None
    return node.args[0].shape[-1] if node.args[0].shape[-1] <= MOST_UNROLLED else None


def is_unrolled(node: Node) -> bool:
    """Whether a reduction is written out term by term, like an elementwise operation."""
    if "axes" not in node.params:
        return False
    if short_row(node):
        return True
    reduced = [node.args[0].shape[axis] for axis in node.params["axes"]]
    short = max(reduced) <= SHORT_AXIS and prod(reduced) <= MOST_UNROLLED
    return short and (prod(reduced) == 1 or max(node.shape, default=0) > SHORT_AXIS)


def is_combining(node: Node) -> bool:
    """Whether a node needs loops over its argument."""
    return node.op.name in COMBINING and not is_unrolled(node)


def pieces(node: Node, index: Index) -> list[Piece]:
    if node.op.name == "embed":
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


def looked_up(indices: tuple[Node, ...], index: Index, shape: Shape) -> tuple[Index, list[Element]]:
    """For a gather or scatter: the element of the array of this shape, and those of `indices` that name it."""
    ndim = len(index) - (len(shape) - len(indices))
    read = [(array, broadcast_index(index[:ndim], array.shape)) for array in indices]
    return (*(of_atom(Lookup(*element, size)) for element, size in zip(read, shape)), *index[ndim:]), read


def operands(node: Node, index: Index) -> list[Element]:
    """The elements that this one is computed from. The node is not a combining one."""
    name = node.op.name
    if not node.args:
        return []
    x = node.args[0]
    if name in ("embed", "concatenate"):
        return [piece.element for piece in pieces(node, index)]
    if name == "gather":
        source, read = looked_up(node.args[1:], index, x.shape)
        return [(x, source), *read]
    if name == "reshape":
        return [(x, tuple(flattened(index[a:b], node.shape[a:b]) for a, b in _split_axes(node) or ()))]
    if name == "transpose":
        return [(x, tuple(index[node.params["order"].index(axis)] for axis in range(x.ndim)))]
    if name == "slice":
        ranges = node.params["ranges"]
        return [(x, tuple(part.scaled(along.step, along.start) for part, along in zip(index, ranges)))]
    if name in COMBINING:
        kept = iter(index)
        axes = node.params["axes"]
        choices = [map(Affine, range(size)) if axis in axes else [next(kept)] for axis, size in enumerate(x.shape)]
        return [(x, term) for term in product(*choices)]
    return [(arg, index if arg.shape == node.shape else broadcast_index(index, arg.shape)) for arg in node.args]


def target_of(node: Node, index: Index) -> tuple[Index, list[Element]]:
    """For a combining node: where this element of its argument goes, and the positions read to find that."""
    if node.op.name == "scatter":
        return looked_up(node.args[1:], index, node.shape)
    return tuple(part for axis, part in enumerate(index) if axis not in node.params["axes"]), []
