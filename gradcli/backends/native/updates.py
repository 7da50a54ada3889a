"""Finding the indexed updates in a loop's body, so that each costs only the elements that it touches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from gradcli.backends.fusion.access import COPY, VIEWS
from gradcli.control import while_loop
from gradcli.control.scan import SCAN, sections
from gradcli.dtypes import FLOAT, SINGLE, real_dtype
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, LEAF, Primitive, Type
from gradcli.graph.walk import dependents, ordered, rebuild, substitute, users_of
from gradcli.ops.arithmetic import add, less, logical_or, neg, sub
from gradcli.ops.constants import iota, uniform_value
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.overwriting import PUT, writes_one_row
from gradcli.ops.shapes import EMBED, RESHAPE, TRANSPOSE, reshape, sliced, transpose

SMALL_ARRAY = 16  # An array of this few elements is as quickly written afresh.
_SHARE = 4  # A part of an array is small if it has at most one element in this many.
LOOPS: dict[Primitive, HigherOrder] = {op: op for op in (SCAN, while_loop.WHILE)}
_JOINING = (add, sub, logical_or)
T = TypeVar("T")
Change = tuple[Node, Node]  # values, and their places in the flattened array


class Changing(Primitive):
    def infer(self, x: Node, *others: Node, **params: Any) -> Type:
        return x.shape, x.dtype


UPDATE = Changing("update")  # update(x, values, places, how): the values assigned in order, or combined by `how`
AFTER = Changing("after")  # after(x, *reads): x itself, once these have been read from it


def loop_sections(loop: Node, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """Something for each argument of a loop, as those for its constants, carry and rows."""
    return sections(loop, values) if loop.op is SCAN else (*while_loop.sections(loop, values), [])


def _places(x: Node) -> Node:
    return reshape(iota(x.size), x.shape)


def _changes(term: Node, places: Node, negated: bool) -> list[Change] | None:
    """An array that is zero but for a few elements, as those. None if it is not of that form."""
    if term.op in _JOINING and (term.op is not logical_or or term.is_bool) and term.args[0].shape == term.args[1].shape:
        first = _changes(term.args[0], places, negated)
        second = first and _changes(term.args[1], places, negated != (term.op is sub))
        return first + second if first and second else None
    if term.op is less and uniform_value(term.args[0]) == 0 and (hits := term.args[1]).op is SCATTER:
        is_mask = hits.args[0].op is CAST and hits.args[0].args[0].is_bool  # This is the mask of a scatter.
        if not is_mask and uniform_value(hits.args[0]) != 1:
            return None
        return [(hits.args[0] > 0, GATHER(places, *hits.args[1:]))] if hits.args[0].size else None
    if term.op is neg:
        return _changes(term.args[0], places, not negated)
    if term.op is RESHAPE:
        return _changes(term.args[0], reshape(places, term.args[0].shape), negated)
    if term.op is TRANSPOSE:
        order = term.params["order"]
        return _changes(term.args[0], transpose(places, [order.index(axis) for axis in range(term.ndim)]), negated)
    if term.op not in (EMBED, SCATTER) or not (values := term.args[0]).size:
        return None
    places = sliced(places, term.params["ranges"]) if term.op is EMBED else GATHER(places, *term.args[1:])
    return _changes(values, places, negated) or [(-values if negated else values, places)]


def _unshaped(x: Node) -> Node:
    return x.args[0] if x.op is RESHAPE else x


def _as_update(node: Node) -> Node:
    if node.op is PUT:
        x, values, *indices = node.args
        if x.is_inexact and real_dtype(x.dtype) not in (SINGLE, FLOAT):
            return node
        if x.size <= SMALL_ARRAY and writes_one_row(node):
            return PUT.expand(node)
        return UPDATE(x, values, GATHER(_places(x), *indices), how=None)
    if node.op not in _JOINING or node.size <= SMALL_ARRAY or node.args[0].shape != node.args[1].shape:
        return node
    for x, term in [node.args, node.args[::-1]][: 1 + (node.op is not sub)]:
        changes = _unshaped(x).op in (LEAF, ITEM, UPDATE) and _changes(term, _places(x), node.op is sub)
        if not changes or _SHARE * sum(values.size for values, _ in changes) > x.size:
            continue
        if node.is_bool or real_dtype(node.dtype) in (SINGLE, FLOAT):
            for values, places in changes:
                x = UPDATE(x, values, places, how="or" if node.is_bool else "add")
            return x
        if node.is_integer and node.op is not logical_or and all(values.size == 1 for values, _ in changes):
            for values, places in changes:  # An addition of its own reports wrapping around.
                x = UPDATE(x, GATHER(reshape(x, (x.size,)), places) + values, places, how=None)
            return x
    return node


def _overwritten(node: Node) -> list[int]:
    """The places of the large arguments whose buffers a node can take over."""
    places = loop_sections(node, range(len(node.args)))[1] if node.op in LOOPS else [0] if node.op is UPDATE else []
    return [place for place in places if node.args[place].size > SMALL_ARRAY and node.args[place].op is not AFTER]


def _reading_first(outputs: Sequence[Node], nodes: list[Node], writer: Node, place: int) -> list[Node]:
    """Fusion would delay small reads of an array until they are used. Here they are made before it is overwritten."""
    x, users, later = writer.args[place], users_of(nodes), dependents(nodes, [writer])
    pending, reads = [_unshaped(x)], dict[Node, Node]()
    while pending:
        for user in users[pending.pop()]:
            if user in later:
                continue
            if user.parts is None and _SHARE * user.size <= x.size:
                reads[user] = user if user.op is COPY else COPY(user, number=0)
            elif user.op in VIEWS:
                pending.append(user)
    args = substitute(writer.args, reads)
    args[place] = AFTER(args[place], *reads.values())
    return substitute(outputs, reads | {writer: writer.with_args(args)})


def in_place(outputs: Sequence[Node]) -> list[Node]:
    """A body's outputs, with UPDATE for what changes a few elements of a large array."""
    outputs = rebuild(outputs, _as_update)
    while True:
        nodes = ordered(outputs)
        found = next(((node, place) for node in nodes for place in _overwritten(node)), None)
        if found is None:
            return outputs
        outputs = _reading_first(outputs, nodes, *found)
