"""From a command's graph to the one that is written out: guarded, simplified, and in operations that have a rule."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

import gradcli.simplify.pipeline  # noqa: F401  (It registers the rules that `apply_rules` uses.)
from gradcli.control.scan_pruning import merge_loops, prune_loops
from gradcli.derive.masks import masked
from gradcli.errors import UsageError
from gradcli.functions.linalg.determinants import COFACTORS, COFACTORS_DERIVATIVE, DET
from gradcli.graph.higher_order import rebuild_everywhere
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import equal, keep, where
from gradcli.ops.constants import constant
from gradcli.ops.indexing import GATHER, axis_positions
from gradcli.ops.markers import Marker
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import move_axis, reshape
from gradcli.simplify.rewriter import apply_rules, expand_composites

_LARGEST_COFACTORS = 16  # Their work grows as the fifth power of the size.


def prepared(outputs: Sequence[Node]) -> list[Node]:
    """The numeric commands add masks only after a run has met a NaN. Here they are always in, and mostly fold away."""
    plain = expand_composites(rebuild_everywhere(outputs, _by_minors))
    bare = rebuild_everywhere(masked(plain)[0], lambda node: node.args[0] if isinstance(node.op, Marker) else node)
    return prune_loops(merge_loops(prune_loops(apply_rules(bare, rounding=False))))


def _by_minors(node: Node) -> Node:
    """Cofactors as determinants of minors, which hold at singular matrices too.

    A determinant is linear in each row. So its derivative along some matrices is a sum, over the ways of giving each of
    them a row of its own, of the determinant with those rows put in.
    """
    if node.op not in (COFACTORS, COFACTORS_DERIVATIVE):
        return node
    n, stack, count = node.shape[-1], node.shape[:-2], len(node.args) - 1
    if n > _LARGEST_COFACTORS:
        message = f"generated code has the derivative of det only up to {_LARGEST_COFACTORS} rows, not {n}"
        raise UsageError(message, node.span, "use slogdet")
    others = np.array([np.delete(np.arange(n), i) for i in range(n)], int).reshape(n, max(n - 1, 0))
    shape = (*stack, n, n, *[n - 1] * count, n - 1, n - 1)  # The axes in the middle say which row each direction gets.

    def minors(x: Node) -> Node:
        rows, columns = constant(others[:, None, :, None]), constant(others[None, :, None, :])
        picked = GATHER(move_axis(reshape(x, (x.size // max(n * n, 1), n, n)), 0, -1), rows, columns)
        return reshape(move_axis(picked, -1, 0), (*stack, n, n, *[1] * count, n - 1, n - 1))

    if not node.size:
        return node.args[0]
    matrices = minors(node.args[0])
    for place, direction in enumerate(node.args[1:]):
        taken = equal(axis_positions(shape, place - count - 2), axis_positions(shape, -2))
        matrices = where(taken, minors(direction), matrices)
    terms, axes = DET(matrices), range(len(stack) + 2, len(shape) - 2)
    apart = [
        ~equal(axis_positions(terms.shape, i), axis_positions(terms.shape, j)) for i in axes for j in axes if i < j
    ]
    total = SUM(keep(reduce(and_, apart), terms) if apart else terms, axes=tuple(axes))
    return total * constant((-1.0) ** np.add.outer(np.arange(n), np.arange(n)).astype(node.dtype))
