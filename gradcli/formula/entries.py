"""A small matrix as a scalar for each entry, so that it can be written as a person would list it."""

from __future__ import annotations

from functools import cache, reduce
from operator import add

import numpy as np

from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import dependents, keeping_origin, ordered
from gradcli.ops.constants import CONSTANT, IOTA, scalar, void
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.indexing import GATHER, SCATTER
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import CONCATENATE, EMBED, reshape, sliced

_LARGEST = 4096  # A larger array is not taken apart.


class _StaysWhole(Exception):
    """The derivative goes through an operation that cannot be taken apart, such as a loop or a solve."""


def entries_of(matrix: Node) -> list[Node]:
    """The entries in row-major order, or none if the matrix is better left whole."""
    nodes = ordered([matrix])
    varying = dependents(nodes, [node for node in nodes if node.op is LEAF])
    # These are built from elements that the program or a rule lists. A sum over any other array stays a sum.
    listed = dependents(nodes, [x for x in nodes if x.shape and x.op in (CONCATENATE, EMBED, CONSTANT, IOTA)])

    def numbered(x: Node, first: int = 0) -> np.ndarray:
        return np.arange(first, first + x.size).reshape(x.shape)

    def total(node: Node, terms: list[Node]) -> Node:
        space.derived = node.derived
        return reduce(add, terms) if terms else void(node.dtype)

    @cache
    def element(node: Node, index: tuple[int, ...]) -> Node:
        op, args = node.op, node.args
        if not args:
            if op is CONSTANT and node.shape:
                literal, place = node.params["literal"], int(np.ravel_multi_index(index, node.shape))
                return scalar(literal.written[place] if literal.written else literal.value[index].item(), node.dtype)
            if op is not LEAF or not node.shape:
                return scalar(index[0]) if op is IOTA else node
        elif op.elementwise:
            own = [tuple(i * (n > 1) for i, n in zip(index[node.ndim - x.ndim :], x.shape)) for x in args]
            operands = list(map(element, args, own))
            space.derived = node.derived
            return node.with_args(operands)
        elif max(x.size for x in (node, *args)) > _LARGEST or (op in (GATHER, SCATTER) and varying & {*args[1:]}):
            pass
        elif op is GATHER:
            source = numbered(args[0])[tuple(Plan([], args[1:])([]))][index]
            return element(args[0], tuple(map(int, np.unravel_index(source, args[0].shape))))
        elif op is SCATTER:
            targets = numbered(node)[tuple(Plan([], args[1:])([]))]
            hits = [at for at in np.ndindex(targets.shape) if targets[at] == numbered(node)[index]]
            return total(node, [element(args[0], at) for at in hits])
        elif op.moves_data:
            # The kernel moves the elements' numbers, which start from 1 so that a 0 is one that it put in.
            firsts = np.cumsum([1, *(x.size for x in args)]).tolist()
            if not (source := op.kernel(node)(*map(numbered, args, firsts))[index]):
                return void(node.dtype)
            x, first = [(x, first) for x, first in zip(args, firsts) if first <= source][-1]
            return element(x, tuple(map(int, np.unravel_index(source - first, x.shape))))
        elif op is SUM and node in listed:
            axes = node.params["axes"]
            kept = (
                at for at in np.ndindex(args[0].shape) if index == tuple(i for k, i in enumerate(at) if k not in axes)
            )
            return total(node, [element(args[0], at) for at in kept])
        elif op is CONTRACT and node in listed:
            *labels, out = node.params["labels"]
            inner = {label: size for label, size in zip(labels[0], args[0].shape) if label not in out}
            places = [dict(zip([*out, *inner], index + at)) for at in np.ndindex(*inner.values())]
            pairs = [[element(x, tuple(map(at.get, own))) for x, own in zip(args, labels)] for at in places]
            space.derived = node.derived
            return total(node, [a * b for a, b in pairs])
        if node.derived and node in listed:
            raise _StaysWhole
        space.derived = node.derived
        return reshape(sliced(node, [range(i, i + 1) for i in index]), ())

    with keeping_origin() as space:
        try:
            return [element(matrix, index) for index in np.ndindex(matrix.shape)]
        except (_StaysWhole, RecursionError):
            return []
