"""The elementwise operations of a kernel, on scalars and vectors alike, with the same bits at any width."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf

from gradcli.backends.fusion.ir import Value
from gradcli.backends.native import elementary, special  # noqa: F401  (register their functions)
from gradcli.backends.native.builder import Term
from gradcli.backends.native.machine import Machine
from gradcli.backends.native.vector_math import INLINE, LIBRARY, library_call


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
_EXACT: dict[str, Callable[..., Term]] = {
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


def function_names(machine: Machine) -> frozenset[str]:
    """The primitives that a kernel can hold. The inline forms need fused multiply-add."""
    return frozenset([*_EXACT, *LIBRARY, *(INLINE if machine.has_fma else ())])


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
    if value.op in _EXACT:
        return _EXACT[value.op](*args)
    if value.op in INLINE and machine.has_fma:
        return INLINE[value.op](*args)
    return library_call(value.op, args)
