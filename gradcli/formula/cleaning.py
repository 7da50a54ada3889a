"""Taking out of a graph what only guards accuracy, or single points, and what only informs the engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gradcli.control.scan import SCAN, with_body
from gradcli.control.scan_pruning import prune_loops
from gradcli.formula.translate import RULES
from gradcli.functions.linalg.determinants import DET
from gradcli.functions.linalg.expm import EXPM
from gradcli.functions.linalg.stacks import per_matrix, transposed
from gradcli.functions.linalg.systems import INVERSE
from gradcli.graph.node import Node
from gradcli.graph.walk import rebuild
from gradcli.ops.constants import uniform_value
from gradcli.ops.markers import REQUIRE, UNDEFINED, Marker
from gradcli.ops.shapes import broadcast, concatenate, slice_axis, voids_like


def cleaned(outputs: Sequence[Node], can_call: Callable[[str], bool]) -> list[Node]:
    """`can_call` tells the functions that the notation has."""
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
    name, args = condition.op.name, condition.args
    if name == "equal":
        return args[0].is_inexact and any(uniform_value(arg) is not None for arg in args)
    if name == "and":
        return any(map(_is_exceptional, args)) or [arg.op.name for arg in args] == ["equal", "isinf"]
    if name == "or":
        return any(map(_is_exceptional, args)) and all(_is_exceptional(arg) or arg.op.name == "isinf" for arg in args)
    return name == "dominant" or (name in ("reshape", "broadcast") and _is_exceptional(args[0]))


def _unguarded(node: Node) -> Node:
    if node.op is UNDEFINED:
        return broadcast(node.args[1], node.shape)
    if node.op.name == "where" and _is_exceptional(node.args[0]):
        return broadcast(node.args[2], node.shape)
    return node


def _unmarked(node: Node) -> Node:
    return node.args[0] if isinstance(node.op, Marker) or node.op is REQUIRE else node


def _defined(can_call: Callable[[str], bool], node: Node) -> Node:
    """A step that the notation has no word for, as its definition."""
    name = node.op.name
    if name == "cofactors":
        return per_matrix(DET(*node.args)) * transposed(INVERSE(*node.args, strict=True))
    if name == "expm_derivative":
        return _exponential_corner(*node.args)
    if node.op.composite and name not in RULES and (node.params or not can_call(name)):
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
