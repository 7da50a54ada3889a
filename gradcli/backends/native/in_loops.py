"""Small operations that NumPy does well enough once, rewritten so that a compiled loop need not call it each step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gradcli.backends.fusion.expansions import first_extreme, last_product
from gradcli.backends.fusion.prepare import as_sum, is_sum_of_products
from gradcli.backends.native.updates import AFTER
from gradcli.dtypes import FLOAT, INT, SINGLE, holds
from gradcli.functions.elementwise import FLOOR_DIVIDE, MOD
from gradcli.functions.ranking import ARGMAX, ARGMIN, ARGSORT
from gradcli.functions.running import PROD
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.ops.arithmetic import absolute, add, equal, isnan, maximum, mul, neg, sign, sub, where
from gradcli.ops.constants import iota, uniform_value
from gradcli.ops.contraction import LIVE_CONTRACT
from gradcli.ops.elementwise import CAST, cast
from gradcli.ops.indexing import POSITIONS, SCATTER, axis_positions, scatter_along
from gradcli.ops.markers import REQUIRE
from gradcli.ops.reductions import ALL, CUMSUM, MAX, MIN, SUM, Reduction, all_axes
from gradcli.ops.shapes import broadcast, move_axis, reshape

MOST_TERMS = 4096  # Past this much work, a call to NumPy costs little beside it.


def _through_floats(node: Node) -> Node:
    """Integers are combined exactly as float64. If one is too large for that, the cast back asks the host."""
    if not node.is_integer:
        return node
    x = cast(node.args[0], FLOAT)
    exact = x if is_count(node) else where(absolute(x) < 2.0**53 / x.size, x, np.nan)
    return cast(node.with_args([exact, *node.args[1:]]), node.dtype)


def _as_int64(form: Callable[..., Node], node: Node) -> Node:
    if not node.is_integer or not holds(INT, node.dtype):
        return node
    return cast(form(*[cast(arg, INT) for arg in node.args]), node.dtype)


def _by_comparing(node: Node) -> Node:
    """argsort: each element goes to the place that the number of those before it gives."""
    axis, n = node.params["axis"], node.shape[node.params["axis"]]
    if node.size * n > MOST_TERMS or node.args[0].dtype not in (SINGLE, FLOAT):
        return node
    x = move_axis(node.args[0], axis, -1)
    own, other = reshape(x, (*x.shape, 1)), reshape(x, (*x.shape[:-1], 1, n))
    ties = equal(own, other) | (isnan(own) & isnan(other))
    before = where(ties, iota(n) < reshape(iota(n), (n, 1)), (other < own) | isnan(own))
    ranks = cast(SUM(cast(before, FLOAT), axes=(x.ndim,)), INT)
    sources = broadcast(cast(axis_positions(x.shape, -1), FLOAT), x.shape)
    return move_axis(cast(scatter_along(sources, ranks, x.ndim - 1), INT), -1, axis)


def _winner(extreme: Reduction, node: Node) -> Node:
    return _through_floats(first_extreme(extreme, node)) if node.args[0].dtype in (SINGLE, FLOAT) else node


def _as_bad_index(node: Node) -> Node:
    """A requirement that fails is reported as a bad index is. The host then raises the true error."""
    x, holds = node.args
    return AFTER(x, POSITIONS(cast(~ALL(holds, axes=all_axes(holds)), INT), size=1, negative=False))


RULES: dict[Primitive, Callable[[Node], Node]] = {
    **dict.fromkeys([SUM, MAX, MIN, CUMSUM, SCATTER], _through_floats),
    **{op: partial(_as_int64, op) for op in (add, sub, mul, MOD, FLOOR_DIVIDE)},
    neg: partial(_as_int64, lambda x: 0 - x),
    absolute: partial(_as_int64, lambda x: maximum(x, 0 - x)),
    sign: partial(_as_int64, lambda x: cast(x > 0, INT) - cast(x < 0, INT)),
    ARGMAX: partial(_winner, MAX),
    ARGMIN: partial(_winner, MIN),
    ARGSORT: _by_comparing,
    PROD: last_product,
    LIVE_CONTRACT: lambda node: as_sum(node) if is_sum_of_products(node, MOST_TERMS) else node,
    REQUIRE: _as_bad_index,
}


def is_count(node: Node) -> bool:
    """Whether it adds up booleans or ones. That is worth fusing outside loops too, being sure to stay exact."""
    if node.op not in (SUM, CUMSUM, SCATTER) or not node.is_integer:
        return False
    x = node.args[0]
    return (x.op is CAST and x.args[0].is_bool) or uniform_value(x) == 1


def without_host(node: Node) -> Node:
    rule = RULES.get(node.op)
    return rule(node) if rule and all(x.size for x in (node, *node.args)) else node
