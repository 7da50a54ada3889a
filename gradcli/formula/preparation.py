"""Preparing a graph for translation.

The engine's derivative rules go a long way round to hold at zeros and ties, so `with_textbook_rules` swaps them before
a program is differentiated. Afterwards `cleaned` takes out what only guards accuracy or informs the engine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cache, partial
from typing import Any

from gradcli.control.scan_pruning import prune_loops
from gradcli.formula.rules.translator import RULES
from gradcli.formula.sizes.zipped import primitive_of
from gradcli.functions.linalg.determinants import COFACTORS, DET
from gradcli.functions.linalg.expm import BlockDerivative
from gradcli.functions.linalg.stacks import (
    OnMatrices,
    per_matrix,
    transposed,
)
from gradcli.functions.linalg.systems import INVERSE, SOLVE, SOLVE_TRIANGULAR
from gradcli.functions.registry import FUNCTIONS
from gradcli.functions.softmax import DOMINANT
from gradcli.graph.higher_order import everything_under, rebuild_everywhere
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.ops import arithmetic
from gradcli.ops.constants import scalar, uniform_value
from gradcli.ops.markers import HELD, KEPT, REQUIRE, UNDEFINED, Marker
from gradcli.ops.reductions import MAX, MIN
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
    unguarded = rebuild_everywhere(outputs, _unguarded)
    while (defined := rebuild_everywhere(unguarded, partial(_defined, can_call))) != unguarded:
        unguarded = rebuild_everywhere(defined, _unguarded)
    return prune_loops(rebuild_everywhere(unguarded, _unmarked))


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
    return node.args[0] if (isinstance(node.op, Marker) and node.op is not KEPT) or node.op is REQUIRE else node


def _defined(can_call: Callable[[Primitive], bool], node: Node) -> Node:
    """An operation that the notation has no function for is replaced by its definition."""
    op = primitive_of(node)
    if op is COFACTORS:
        return per_matrix(DET(*node.args)) * transposed(INVERSE(*node.args, strict=True))
    if isinstance(op, BlockDerivative):
        return _corner(op.function, *node.args)
    if op.closed_form:
        return op.closed_form(*node.args, **node.params)
    if op.composite and op not in RULES and (node.params or not (op.name in FUNCTIONS and can_call(op))):
        return node.op.expand(node)
    return node


def _corner(function: Primitive, a: Node, *directions: Node) -> Node:
    """The derivative of a matrix function f(a) along e is the upper right block of f([[a, e], [0, a]])."""
    if not directions:
        return function(a)

    def blocks(diagonal: Node, corner: Node) -> Node:
        return concatenate([concatenate([diagonal, corner], -1), concatenate([voids_like(a), diagonal], -1)], -2)

    whole = _corner(function, blocks(a, directions[0]), *[blocks(e, voids_like(a)) for e in directions[1:]])
    return slice_axis(slice_axis(whole, -2, 0, a.shape[-1]), -1, a.shape[-1], None)


@cache
def _with_textbook_rule(op: Primitive) -> Primitive:
    changed: Any = copy(op)
    if op.textbook_jvp:
        changed.jvp = op.textbook_jvp
    else:  # A solve's own batching packs the right-hand sides into columns, which would hide the axes.
        changed.batch = partial(OnMatrices.batch, changed)
    return changed


def _textbook(node: Node) -> Node:
    if (node.op.textbook_jvp or node.op in (SOLVE, SOLVE_TRIANGULAR)) and node.args[0].size:
        return _with_textbook_rule(node.op).make(*node.args, **node.params)
    if node.op is HELD and node.args[0].op in (MAX, MIN):
        return broadcast(scalar(1, node.dtype), node.shape)  # a scale against overflow
    return node


def with_textbook_rules(outputs: Sequence[Node]) -> list[Node]:
    return rebuild_everywhere(outputs, _textbook)


def caveats(outputs: Sequence[Node]) -> list[str]:
    """Where the textbook rules of these outputs' operations fail."""
    return list(dict.fromkeys(filter(None, (node.op.textbook_caveat for node in everything_under(outputs)))))
