"""Preparing a graph for translation.

The engine's derivative rules go a long way round to hold at zeros and ties, so `with_textbook_rules` swaps them before
a program is differentiated. Afterwards `cleaned` takes out what only guards accuracy or informs the engine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from gradcli.control.scan import SCAN, with_body
from gradcli.control.scan_pruning import prune_loops
from gradcli.formula.rules.translator import RULES
from gradcli.formula.sizes.zipped import primitive_of
from gradcli.functions.linalg.decompositions import EIGH, SVD
from gradcli.functions.linalg.determinants import COFACTORS, DET
from gradcli.functions.linalg.expm import EXPM, EXPM_DERIVATIVE
from gradcli.functions.linalg.stacks import (
    OnMatrices,
    adjoint,
    as_column,
    as_row,
    last_two,
    on_diagonal,
    per_matrix,
    transposed,
)
from gradcli.functions.linalg.systems import INVERSE, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.products import matmul
from gradcli.functions.ranking import ARGSORT, SORT
from gradcli.functions.registry import FUNCTIONS
from gradcli.functions.running import CUMPROD, PROD
from gradcli.functions.softmax import DOMINANT
from gradcli.graph.higher_order import everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive, items
from gradcli.graph.walk import rebuild
from gradcli.ops import arithmetic
from gradcli.ops.arithmetic import conj, discard, maximum, minimum, real, where
from gradcli.ops.constants import scalar, uniform_value, void
from gradcli.ops.indexing import gather_along
from gradcli.ops.markers import HELD, REQUIRE, UNDEFINED, Marker
from gradcli.ops.reductions import CUMSUM, MAX, MIN, SUM
from gradcli.ops.shapes import (
    BROADCAST,
    RESHAPE,
    broadcast,
    concatenate,
    slice_axis,
    voids_like,
)


def cleaned(outputs: Sequence[Node], can_call: Callable[[Primitive], bool]) -> list[Node]:
    """The graph without guards and markers, and in the functions that the notation `can_call`."""
    # Markers go last: a comparison that the user wrote is told from a rule's by the kink marker around it.
    unguarded = rewritten(outputs, _unguarded)
    while (defined := rewritten(unguarded, partial(_defined, can_call))) != unguarded:
        unguarded = rewritten(defined, _unguarded)
    return prune_loops(rewritten(unguarded, _unmarked))


def rewritten(outputs: Sequence[Node], rewrite: Callable[[Node], Node]) -> list[Node]:
    def visit(node: Node) -> Node:
        return with_body(node, rewritten(node.params["body"].outputs, rewrite)) if node.op is SCAN else rewrite(node)

    return rebuild(outputs, visit)


def _is_exceptional(condition: Node) -> bool:
    """Whether a rule tests for a special point, such as the 0 of a norm."""
    op, args = condition.op, condition.args
    if op is arithmetic.equal:
        return args[0].is_inexact and any(uniform_value(arg) is not None for arg in args)
    if op is arithmetic.logical_and:
        return any(map(_is_exceptional, args)) or [arg.op for arg in args] == [arithmetic.equal, arithmetic.isinf]
    if op is arithmetic.logical_or:
        return any(map(_is_exceptional, args)) and all(
            _is_exceptional(arg) or arg.op is arithmetic.isinf for arg in args
        )
    return op is DOMINANT or (op in (RESHAPE, BROADCAST) and _is_exceptional(args[0]))


def _unguarded(node: Node) -> Node:
    if node.op is UNDEFINED:
        return broadcast(node.args[1], node.shape)
    if node.op is arithmetic.where and _is_exceptional(node.args[0]):
        return broadcast(node.args[2], node.shape)
    return node


def _unmarked(node: Node) -> Node:
    return node.args[0] if isinstance(node.op, Marker) or node.op is REQUIRE else node


def _defined(can_call: Callable[[Primitive], bool], node: Node) -> Node:
    """An operation that the notation has no function for is replaced by its definition."""
    op = primitive_of(node)
    if op is COFACTORS:
        return per_matrix(DET(*node.args)) * transposed(INVERSE(*node.args, strict=True))
    if op is EXPM_DERIVATIVE:
        return _exponential_corner(*node.args)
    if op.composite and op not in RULES and (node.params or not (op.name in FUNCTIONS and can_call(op))):
        return node.op.expand(node)
    return node


def _exponential_corner(a: Node, *directions: Node) -> Node:
    """The derivative of expm(a) along e is the upper right block of expm([[a, e], [0, a]])."""
    if not directions:
        return EXPM(a)

    def blocks(diagonal: Node, corner: Node) -> Node:
        return concatenate([concatenate([diagonal, corner], -1), concatenate([voids_like(a), diagonal], -1)], -2)

    whole = _exponential_corner(blocks(a, directions[0]), *[blocks(e, voids_like(a)) for e in directions[1:]])
    return slice_axis(slice_axis(whole, -2, 0, a.shape[-1]), -1, a.shape[-1], None)


_CAVEATS = {
    DET: "the determinant's derivative is written with the inverse, so it needs a matrix that is not singular",
    **dict.fromkeys((PROD, CUMPROD), "a product's derivative is written with a division, so no factor may be 0"),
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
    return where(a > b if primitive_of(node) is maximum else a < b, da, db or void(node.dtype))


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


def _copy_with(op: Primitive, **rules: Any) -> Primitive:
    changed = copy(op)
    vars(changed).update(rules)
    return changed


_RULES = {DET: _det, PROD: _prod, CUMPROD: _cumprod, SORT: _sort, EIGH: _eigh, SVD: _svd}
_TEXTBOOK = {op: _copy_with(op, jvp=jvp) for op, jvp in (_RULES | {maximum: _extremum, minimum: _extremum}).items()}
# Their own batching packs the right-hand sides into columns, which would hide the axes.
_TEXTBOOK |= {op: _copy_with(op, batch=OnMatrices.batch.__get__(op)) for op in (SOLVE, SOLVE_TRIANGULAR)}


def _textbook(node: Node) -> Node:
    if node.op in _TEXTBOOK and node.args[0].size:
        return _TEXTBOOK[node.op].make(*node.args, **node.params)
    if node.op is HELD and node.args[0].op in (MAX, MIN):
        return broadcast(scalar(1, node.dtype), node.shape)  # a scale against overflow
    return node


def with_textbook_rules(outputs: Sequence[Node]) -> list[Node]:
    return rewritten(outputs, _textbook)


def caveats(outputs: Sequence[Node]) -> list[str]:
    """Where the textbook rules of these outputs' operations fail."""
    ops = {node.op for node in everything_under(outputs)}
    return list(dict.fromkeys(text for op, text in _CAVEATS.items() if op in ops))
