"""Rewrites into the operations and dtypes that the device does well.

CuPy's own kernels flush float32's subnormals, and its solvers refuse float16. So every conversion is made by a kernel
of ours, and CuPy gets double precision wherever the host would use it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gradcli.backends.fusion.access import is_unrolled
from gradcli.backends.fusion.expansions import first_extreme, last_product, whole_positions
from gradcli.dtypes import FLOAT, INT, SINGLE, accumulator, is_half, real_dtype
from gradcli.functions.linalg.stacks import OnMatrices
from gradcli.functions.ranking import ARGMAX, ARGMIN, ARGSORT
from gradcli.functions.running import CUMPROD, PROD
from gradcli.functions.special import POLYGAMMA, digamma
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, Primitive, items
from gradcli.graph.walk import rebuild
from gradcli.ops.arithmetic import isnan, where
from gradcli.ops.contraction import CONTRACT, LIVE_CONTRACT
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import POSITIONS, SCATTER
from gradcli.ops.reductions import CUMSUM, MAX, MIN, SUM


def for_device(outputs: Sequence[Node]) -> list[Node]:
    return rebuild(outputs, _rewrite)


def _rewrite(node: Node) -> Node:
    if not node.size or not all(arg.size for arg in node.args):
        return node
    rule = node.op.entry_in(RULES)
    return rule(node) if rule else node


def _with_types(node: Node, dtypes: Sequence[np.dtype]) -> Node:
    """The node, computed with its first arguments in these dtypes."""
    wide = node.with_args([*map(cast, node.args, dtypes), *node.args[len(dtypes) :]])
    if wide is node or node.parts is None:
        return cast(wide, node.dtype)
    return PACK(*[cast(part, dtype) for part, (_, dtype) in zip(items(wide), node.parts)])


def _in_double(node: Node) -> Node:
    return _with_types(node, [accumulator(arg.dtype) for arg in node.args])


def _sum(node: Node) -> Node:
    return node if real_dtype(node.dtype) == SINGLE and is_unrolled(node) else _in_double(node)


def _scatter(node: Node) -> Node:
    """Atomic addition exists for 8-byte numbers on every device."""
    return _with_types(node, [accumulator(node.dtype) if node.is_inexact or node.dtype.itemsize == 8 else INT])


def _contraction(node: Node) -> Node:
    return _with_types(node, [SINGLE] * 2) if is_half(node.dtype) else node


def _argsort(node: Node) -> Node:
    """A radix sort would order the two zeros, and NaNs by their bits."""
    (x,) = node.args
    if not x.is_inexact:
        return node.with_args([x if x.dtype.itemsize == 8 else cast(x, INT)])
    return node.with_args([where(isnan(x), np.nan, cast(x, FLOAT) + 0.0)])


RULES: dict[Primitive | type, Callable[[Node], Node]] = {
    **dict.fromkeys([OnMatrices, CUMSUM, CUMPROD, digamma, POLYGAMMA], _in_double),
    **dict.fromkeys([CONTRACT, LIVE_CONTRACT], _contraction),
    ARGMAX: partial(first_extreme, MAX),
    ARGMIN: partial(first_extreme, MIN),
    SUM: _sum,
    SCATTER: _scatter,
    PROD: last_product,
    ARGSORT: _argsort,
    POSITIONS: whole_positions,
}
REWRITTEN_AWAY = frozenset([ARGMAX, ARGMIN, PROD])
