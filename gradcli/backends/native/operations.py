"""The elementwise operations of a kernel, on scalars and vectors alike, with the same bits at any width."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from gradcli.backends.fusion.access import COMBINING, MOVING, RUNNING, function_name, is_scalar_constant
from gradcli.backends.fusion.ir import ARITHMETIC, BASIC, CODES, WRAPPING, Value
from gradcli.backends.native import complex_parts, elementary, special_functions  # noqa: F401  (register their functions)
from gradcli.backends.native.builder import Term
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.vector_math import INLINE, LIBRARY, library_call, with_sign_of
from gradcli.dtypes import COMPLEX, FLOAT, INT, SINGLE, holds, real_dtype
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import where
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.integers import can_wrap
from gradcli.ops.reductions import ALL, ANY, CUMSUM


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
    "copysign": with_sign_of,
    "clamp": lambda index, size: index.at_most(size - 1).at_least(0),
    "inside": lambda index, size: index.bits < size.bits,
    **{name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
}
DIVISIONS = ("floor_divide", "mod")


def can_compile(machine: Machine, node: Node) -> bool:
    """Whether a kernel can hold a node. Any other runs its NumPy kernel."""
    op, arrays = node.op, (node, *node.args)
    if not all(x.dtype in CODES and (real_dtype(x.dtype) in (SINGLE, FLOAT) or not x.is_inexact) for x in arrays):
        return False
    if op in COMBINING:
        return node.is_bool if op in (ANY, ALL) else node.is_inexact
    if op in RUNNING:
        return node.dtype == FLOAT or (node.dtype == COMPLEX and op is CUMSUM)
    if op in MOVING or is_scalar_constant(node):
        return True
    if not op.elementwise or all(map(is_scalar_constant, node.args)):
        return False  # An operation on constants is left in a graph only if it warns, and a compiler would fold it.
    name, x = function_name(node), node.args[0]
    if op is CAST:
        return not can_wrap(node) or (holds(INT, node.dtype) and (x.is_float or holds(INT, x.dtype)))
    if any(array.is_complex for array in arrays):
        return name in complex_parts.FORMS
    if name in DIVISIONS:
        return node.dtype in (INT, SINGLE, FLOAT)
    if can_wrap(node):
        return node.dtype == INT and name in WRAPPING
    if op is POSITIONS:
        return x.is_integer and holds(INT, x.dtype) and node.params["size"] > 0
    if op is where or (name in BASIC and name not in ARITHMETIC):
        return True
    return x.is_float and (name in INSTRUCTIONS or name in LIBRARY or (name in INLINE and machine.has_fma))


def _divided(a: Term, b: Term) -> tuple[Term, Term]:
    """The quotient rounded down, and the remainder, by NumPy's steps."""
    rest = library_call("fmod", [a, b]) if a.is_float else a % b
    quotient = (a - rest) / b if a.is_float else a // b
    past = rest.test("ne", 0) & ((b < 0) ^ (rest < 0))
    quotient, rest = past.choose(quotient - 1, quotient), past.choose(rest + b, rest)
    if not a.is_float:
        return quotient, rest
    whole = quotient.intrinsic("floor")
    whole = (quotient - whole > 0.5).choose(whole + 1, whole)
    return quotient.test("eq", 0).choose(with_sign_of(a.like(0), a / b), whole), with_sign_of(rest, b)


def guarded(value: Value, args: Sequence[Term]) -> tuple[Term, Term] | None:
    """For an operation that leaves some operands to the host: its result, and whether that is valid."""
    x = args[0]
    if value.op in DIVISIONS:
        valid = args[1].test("ne", 0) if x.is_float else args[1].test("ne", 0) & x.test("ne", -(1 << 63))
        return _divided(x, valid.choose(args[1], 1))[DIVISIONS.index(value.op)], valid
    if value.op != "cast" or value.dtype[0] not in "iu" or holds(np.dtype(value.dtype), np.dtype(x.dtype)):
        return None
    valid = abs(x) < 2.0**62 if x.is_float else x.builder.constant(1, "b1", x.width)
    wide = valid.choose(x, 0).convert("fptosi", "i8") if x.is_float else x.cast("i8")
    return wide.cast(value.dtype), valid & wide.cast(value.dtype).cast("i8").test("eq", wide)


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
