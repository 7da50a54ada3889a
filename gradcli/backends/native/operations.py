"""The elementwise operations of a kernel, on scalars and vectors alike, with the same bits at any width."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf

from gradcli.backends.fusion.access import COMBINING, MOVING, function_name, is_scalar_constant
from gradcli.backends.fusion.ir import ARITHMETIC, BASIC, CODES, WRAPPING, Value
from gradcli.backends.native import elementary, special_functions  # noqa: F401  (register their functions)
from gradcli.backends.native.builder import Term
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.vector_math import INLINE, LIBRARY, library_call
from gradcli.dtypes import FLOAT, INT, SINGLE, holds
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import where
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.integers import can_wrap
from gradcli.ops.reductions import ALL, ANY


def _extremum(a: Term, b: Term, best: Term) -> Term:
    """`best` is `b` wherever either is NaN."""
    return a.test("uno", 0.0).choose(a, best) if a.is_float else best


def _sign(x: Term) -> Term:
    return (x > 0).choose(1, (x < 0).choose(-1, abs(x)))


BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "add": operator.add,
    "maximum": lambda a, b: _extremum(a, b, b.at_least(a)),
    "minimum": lambda a, b: _extremum(a, b, b.at_most(a)),
    "and": operator.and_,
    "or": operator.or_,
}
INSTRUCTIONS: dict[str, Callable[..., Term]] = {
    **BINARY,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "not": operator.invert,
    "abs": abs,
    "sign": _sign,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": lambda a, b: a.test("eq", b),
    "isnan": lambda x: x.test("uno", 0.0),
    "isinf": lambda x: abs(x).test("eq", inf),
    "where": Term.choose,
    "clamp": lambda index, size: index.at_most(size - 1).at_least(0),
    "inside": lambda index, size: index.bits < size.bits,
    **{name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
}


def can_compile(machine: Machine, node: Node) -> bool:
    """Whether a kernel can hold a node. Any other runs its NumPy kernel."""
    op = node.op
    if not all(x.dtype in CODES and (x.dtype in (SINGLE, FLOAT) or not x.is_inexact) for x in (node, *node.args)):
        return False
    if op in COMBINING:
        return node.is_bool if op in (ANY, ALL) else node.is_float
    if op in MOVING or is_scalar_constant(node):
        return True
    if not op.elementwise or all(map(is_scalar_constant, node.args)):
        return False  # An operation on constants is left in a graph only if it warns, and a compiler would fold it.
    name, x = function_name(node), node.args[0]
    if can_wrap(node):
        return node.dtype == INT and name in WRAPPING
    if op is POSITIONS:
        return x.is_integer and holds(INT, x.dtype) and node.params["size"] > 0
    if op in (where, CAST) or (name in BASIC and name not in ARITHMETIC):
        return True
    return x.is_float and (name in INSTRUCTIONS or name in LIBRARY or (name in INLINE and machine.has_fma))


def wrapped(op: str, a: Term, b: Term, result: Term) -> Term:
    """Whether an operation on int64 has wrapped around; for a product, whether it comes near."""
    if op == "mul":
        return abs(a.cast("f8") * b.cast("f8")) > 9e18
    return (a ^ result) & (b ^ result if op == "add" else a ^ b) < 0


def apply(value: Value, args: Sequence[Term], machine: Machine) -> Term:
    if value.op == "cast":
        return args[0].cast(value.dtype)
    if value.op == "index":
        total = args[0]
        for atom, factor in zip(args[1::2], args[2::2]):
            total = total + atom * factor
        return total
    if value.op in INSTRUCTIONS:
        return INSTRUCTIONS[value.op](*args)
    if value.op in INLINE and machine.has_fma:
        return INLINE[value.op](*args)
    return library_call(value.op, args)
