"""Textbook derivative rules, for operations whose own rules go a long way round to hold at zeros and ties.

Each is a copy of a primitive, under the same name, that only formulas see.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

from gradcli.formula.cleaning import rewritten
from gradcli.functions.linalg.decompositions import EIGH, SVD
from gradcli.functions.linalg.determinants import DET
from gradcli.functions.linalg.stacks import OnMatrices, adjoint, as_column, as_row, last_two, on_diagonal, transposed
from gradcli.functions.linalg.systems import INVERSE, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.products import matmul
from gradcli.functions.ranking import ARGSORT, SORT
from gradcli.functions.running import CUMPROD, PROD
from gradcli.graph.higher_order import everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive, items
from gradcli.ops.arithmetic import conj, discard, maximum, minimum, real, where
from gradcli.ops.constants import scalar, void
from gradcli.ops.indexing import gather_along
from gradcli.ops.reductions import CUMSUM, SUM
from gradcli.ops.shapes import broadcast, slice_axis

CAVEATS = {
    "det": "the determinant's derivative is written with the inverse, so it needs a matrix that is not singular",
    **dict.fromkeys(("prod", "cumprod"), "a product's derivative is written with a division, so no factor may be 0"),
}


def _det(node: Node, tangents: Any) -> Node:
    (a,) = node.args
    return node * SUM(transposed(INVERSE(a, strict=True)) * tangents[0], axes=last_two(a))


def _prod(node: Node, tangents: Any) -> Node:
    return node * SUM(tangents[0] / node.args[0], **node.params)


def _cumprod(node: Node, tangents: Any) -> Node:
    return node * CUMSUM(tangents[0] / node.args[0], **node.params)


def _sort(node: Node, tangents: Any) -> Node:
    return gather_along(tangents[0], ARGSORT(*node.args, **node.params), **node.params)


def _extremum(node: Node, tangents: Any) -> Node:
    """A tie goes to one side, and to a constant if there is one."""
    (a, da), (b, db) = sorted(zip(node.args, tangents), key=lambda pair: pair[1] is None)
    return where(a > b if node.op.name == "maximum" else a < b, da, db or void(node.dtype))


def _value_tangents(left: Node, change: Node, right: Node) -> Node:
    return SUM(real(conj(left) * matmul(change, right)), axes=(left.ndim - 2,))


def _eigh(node: Node, tangents: Any) -> list[Node]:
    values, vectors = items(node)
    gaps = as_row(values) - as_column(values)
    turn = discard(on_diagonal(gaps), matmul(adjoint(vectors), matmul(tangents[0], vectors)) / gaps)
    moved = EIGH.jvp(node, tangents)[1] if vectors.is_complex else matmul(vectors, turn)
    return [_value_tangents(vectors, tangents[0], vectors), moved]


def _svd(node: Node, tangents: Any) -> list[Node]:
    (u, s, vh), (du, _, dvh) = items(node), SVD.jvp(node, tangents)
    left, right = (slice_axis(basis, u.ndim - 1, 0, s.shape[-1]) for basis in (u, adjoint(vh)))
    return [du, _value_tangents(left, tangents[0], right), dvh]


def _twin(op: Primitive, **rules: Any) -> Primitive:
    twin = copy(op)
    vars(twin).update(rules)
    return twin


_RULES = {DET: _det, PROD: _prod, CUMPROD: _cumprod, SORT: _sort, EIGH: _eigh, SVD: _svd}
_TWINS = {op: _twin(op, jvp=jvp) for op, jvp in (_RULES | {maximum: _extremum, minimum: _extremum}).items()}
# Their own batching packs the right-hand sides into columns, which would hide the axes.
_TWINS |= {op: _twin(op, batch=OnMatrices.batch.__get__(op)) for op in (SOLVE, SOLVE_TRIANGULAR)}


def _restated(node: Node) -> Node:
    if node.op in _TWINS and node.args[0].size:
        return _TWINS[node.op].make(*node.args, **node.params)
    if node.op.name == "held" and node.args[0].op.name in ("max", "min"):
        return broadcast(scalar(1, node.dtype), node.shape)  # a scale against overflow
    return node


def restated(outputs: Sequence[Node]) -> list[Node]:
    return rewritten(outputs, _restated)


def caveats(outputs: Sequence[Node]) -> list[str]:
    """Where the textbook rules of these outputs' operations fail."""
    names = {node.op.name for node in everything_under(outputs)}
    return list(dict.fromkeys(text for name, text in CAVEATS.items() if name in names))
