"""Rewrites that keep every bit."""

from __future__ import annotations

import numpy as np

from gradcli.errors import Error
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import Node, workspace
from gradcli.ops.arithmetic import (
    CONJ,
    IMAG,
    REAL,
    absolute,
    add,
    div,
    logical_and,
    logical_not,
    logical_or,
    mul,
    neg,
    sub,
    where,
)
from gradcli.ops.constants import CONSTANT, VOID, scalar, uniform_value, void
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.elementwise import CAST, Elementwise
from gradcli.ops.indexing import SCATTER
from gradcli.ops.reductions import CUMSUM, SUM
from gradcli.ops.shapes import BROADCAST, EMBED, RESHAPE, TRANSPOSE, Move, reshape, transpose
from gradcli.simplify.rewriter import rule


def is_void(node: Node) -> bool:
    return (node.args[0] if node.op is BROADCAST else node).op is VOID


@rule(mul, CONTRACT, exact=True)
def void_factor(node: Node) -> Node | None:
    return void(node.dtype) if is_void(node.args[0]) or is_void(node.args[1]) else None


@rule(div, neg, CAST, CONJ, REAL, IMAG, SUM, CUMSUM, EMBED, SCATTER, exact=True)
def void_operand(node: Node) -> Node | None:
    return void(node.dtype) if is_void(node.args[0]) else None


@rule(add, sub, exact=True)
def void_term(node: Node) -> Node | None:
    a, b = node.args
    if is_void(b):
        return a
    return (b if node.op is add else neg.make(b)) if is_void(a) else None


@rule(add, sub, exact=True)
def negated_term(node: Node) -> Node | None:
    a, b = node.args
    if b.op is neg:
        return (sub if node.op is add else add).make(a, b.args[0])
    return sub.make(b, a.args[0]) if a.op is neg and node.op is add else None


@rule(neg, logical_not, CONJ, exact=True)
def undone(node: Node) -> Node | None:
    return node.args[0].args[0] if node.args[0].op is node.op else None


@rule(mul, div, exact=True)
def unit_factor(node: Node) -> Node | None:
    for other, unit in [node.args] if node.op is div else [node.args, node.args[::-1]]:
        if uniform_value(unit) in (1, -1):
            return other if uniform_value(unit) == 1 else neg.make(other)
    return None


@rule(CAST, exact=True)
def idle_cast(node: Node) -> Node | None:
    return node.args[0] if node.args[0].dtype == node.dtype else None


@rule(where, exact=True)
def decided_choice(node: Node) -> Node | None:
    condition, a, b = node.args
    if a is b:
        return a
    if condition.op is logical_not:
        return node.with_args([condition.args[0], b, a])
    decided = uniform_value(condition)
    return None if decided is None else a if decided else b


@rule(logical_and, logical_or, exact=True)
def decided_logic(node: Node) -> Node | None:
    for known, other in (node.args, node.args[::-1]):
        if node.is_bool and (value := uniform_value(known)) is not None:
            return other if value == (node.op is logical_and) else known
    return None


@rule(Elementwise, exact=True)
def broadcast_last(node: Node) -> Node | None:
    """Compute on the small arrays, and broadcast the result."""
    if all(arg.op is not BROADCAST for arg in node.args) or node.size == 0:
        return None
    return node.with_args(arg.args[0] if arg.op is BROADCAST else arg for arg in node.args)


@rule(Elementwise, exact=True)
def fold_scalars(node: Node) -> Node | None:
    if node.shape or any(arg.op is not CONSTANT for arg in node.args):
        return None
    try:
        with np.errstate(all="raise"):  # what would warn is left for the run to report
            value = host_kernel(node)(*[host_kernel(arg)() for arg in node.args])
    except (FloatingPointError, Error):
        return None
    return scalar(np.asarray(value).item(), node.dtype)


@rule(Move, exact=True)
def moved_scalar(node: Node) -> Node | None:
    """Rearranging copies of one number changes nothing."""
    source = node.args[0]
    if node.op.is_view and source.op is BROADCAST:
        inner = source.args[0]
        return inner if not inner.shape or node.op is BROADCAST else None
    return source if node.op is RESHAPE and not source.shape and uniform_value(source) is not None else None


@rule(RESHAPE, TRANSPOSE, exact=True)
def merged_moves(node: Node) -> Node | None:
    inner = node.args[0]
    if inner.op is not node.op:
        return None
    return reshape(inner.args[0], node.shape) if node.op is RESHAPE else transpose(inner, node.params["order"])


@rule(add, mul, exact=True)
def known_the_other_way(node: Node) -> Node | None:
    """b*a is a*b, if that exists. NumPy's complex product fuses one multiplication, so it is not symmetric."""
    other = workspace().table.get((node.op, node.args[::-1]))
    return other if other and other.serial < node.serial and not node.is_complex else None


@rule(mul, div, absolute, exact=True)
def signs_cancel(node: Node) -> Node | None:
    if node.is_float and all(arg.op is neg for arg in node.args):
        return node.with_args(arg.args[0] for arg in node.args)
    return None
