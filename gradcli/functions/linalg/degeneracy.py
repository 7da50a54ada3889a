"""Differentiating where eigenvalues or singular values meet, and warning just when the derivative asked for suffers.

Repeated values share their tangents equally, which is exact for any symmetric function of them. Their vectors have no
derivative within the shared subspace: that part is left out, under a mark that warns if it reaches a result.
"""

from __future__ import annotations

import numpy as np

from gradcli.dtypes import FLOAT
from gradcli.errors import Code
from gradcli.functions.linalg.stacks import as_column, as_row, on_diagonal
from gradcli.functions.ranking import beside, shared_among_ties
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import absolute, discard, equal, maximum, where
from gradcli.ops.constants import epsilon
from gradcli.ops.markers import KinkKind, met_kink, tangent_kink
from gradcli.ops.reductions import MAX, reduce_keeping
from gradcli.ops.shapes import broadcast, slice_axis


def degenerate(phrase: str) -> KinkKind:
    return KinkKind(phrase, Code.DEGENERATE)


def rounding(x: Node) -> Node:
    """The relative error that a factorisation leaves."""
    return 16 * epsilon(x.dtype)


def largest(values: Node) -> Node:
    return reduce_keeping(MAX, absolute(values), (values.ndim - 1,))


def too_small(gaps: Node, scale: Node) -> Node:
    """Where dividing by a gap would leave less than half of a double's digits, or none of a narrower number's."""
    return absolute(gaps) <= maximum(sqrt(epsilon(FLOAT)), rounding(gaps)) * scale


def _same(a: Node, b: Node) -> Node:
    return absolute(a - b) <= rounding(a) * absolute(a)


def _neighbours(values: Node) -> tuple[Node, Node]:
    return slice_axis(values, values.ndim - 1, 1, None), slice_axis(values, values.ndim - 1, None, -1)


def _either_side(pairs: Node) -> Node:
    before, after = beside(pairs, pairs.ndim - 1)
    return before | after


def matters(difference: Node, cotangent: Node) -> Node:
    return absolute(difference) > 100 * rounding(cotangent) * largest(cotangent)


def _weighted_unequally(cotangent: Node, at: Node, close_pairs: Node) -> Node:
    after, before = _neighbours(cotangent)
    return _either_side(close_pairs & matters(after - before, cotangent))


def weighted(cotangent: Node, at: Node) -> Node:
    return at & matters(cotangent, cotangent)


def used(cotangent: Node, at: Node) -> Node:
    return at & ~equal(cotangent, 0)


def shared_tangent(tangent: Node, values: Node, kind: KinkKind) -> Node:
    """The tangent of sorted values, from its diagonal form in one basis."""
    if values.shape[-1] < 2:
        return tangent
    after, before = _neighbours(values)
    close = too_small(after - before, largest(values))
    tangent = shared_among_ties(tangent, _same(after, before), values.ndim - 1)
    return tangent_kink(tangent, _either_side(close), kind, _weighted_unequally, close)


def guarded_reciprocal(divisors: Node, vanishing: Node, doubtful: Node, kind: KinkKind) -> Node:
    """1/divisors, but 0 where they are `vanishing`, and marked where they are `doubtful`."""
    # A marked zero must not be a discarded one, or its mark would be discarded with it.
    result = discard(vanishing & ~doubtful, 1 / where(vanishing, np.inf, divisors))
    return met_kink(result, broadcast(doubtful, result.shape), kind)


def inverse_gaps(values: Node, kind: KinkKind) -> Node:
    """1/(values[j] - values[i]) at [i, j], off the diagonal."""
    across, down = as_row(values), as_column(values)
    gaps = across - down
    doubtful = too_small(gaps, as_row(largest(values))) & ~on_diagonal(gaps)
    return guarded_reciprocal(gaps, _same(across, down), doubtful, kind)
