"""Written expressions, in no notation yet. Equal ones are one object, which is how shared parts are found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# This table makes equal expressions, and equal atoms of the algebra, one object.
_table: ContextVar[dict[Any, Any]] = ContextVar("formula table")
table = _table.get


class Expr:
    """The functions below show what `value` holds for each `kind`. One `in_loop` reads a loop step's parameter."""

    __slots__ = ("kind", "value", "args", "in_loop")

    def __init__(self, kind: str, value: Any, args: tuple[Expr, ...]) -> None:
        self.kind, self.value, self.args = kind, value, args
        self.in_loop: bool = kind == "parameter" or (kind != "step" and any(arg.in_loop for arg in args))


_EVERYTHING = Expr("slice", None, (Expr("constant", "None", ()),) * 3)


def make(kind: str, value: Any = None, *args: Expr) -> Expr:
    key = (kind, value, args)
    return table().get(key) or table().setdefault(key, Expr(kind, value, args))


def name(text: str) -> Expr:
    return make("name", text)


def number(text: str) -> Expr:
    """A number without a sign."""
    return make("number", text)


def plain(value: Any) -> Expr:
    """A Python integer, string, flag or None, or a tuple of those and of expressions."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return make(type(value).__name__, None, *map(plain, value))
    if isinstance(value, str):
        return make("string", value)
    if value is None or isinstance(value, bool):
        return make("constant", str(value))
    return signed([(value < 0, number(str(abs(value))))])


def signed(terms: Sequence[tuple[bool, Expr]]) -> Expr:
    """A sum of (is it subtracted, term)."""
    if len(terms) == 1 and not terms[0][0]:
        return terms[0][1]
    return make("sum", tuple(minus for minus, _ in terms), *[term for _, term in terms])


def product(above: Sequence[tuple[Expr, int]], below: Sequence[tuple[Expr, int]] = ()) -> Expr:
    """A quotient of products of (factor, its rank). Its value is the number of factors above, and all the ranks."""
    above = above or [(number("1"), 0)]
    if len(above) == 1 and not below:
        return above[0][0]
    factors = [*above, *below]
    return make("product", (len(above), tuple(rank for _, rank in factors)), *[factor for factor, _ in factors])


def power(base: Expr, exponent: Expr, rank: int) -> Expr:
    return make("power", rank, base, exponent)


def matmul(left: Expr, right: Expr, ranks: tuple[int, int]) -> Expr:
    """Products of matrices, and those that end in a number, are grouped from the left, which needs no brackets."""
    if ranks == (2, 2) and right.kind == "matmul" and right.value == ranks:
        return make("matmul", ranks, matmul(left, right.args[0], ranks), right.args[1])
    if ranks == (1, 1) and left.kind == "matmul" and left.value == (2, 1):
        return make("matmul", ranks, make("matmul", (1, 2), left.args[1], transposed(left.args[0])), right)
    return make("matmul", ranks, left, right)


def operator(symbol: str, *operands: Expr) -> Expr:
    return make("operator", symbol, *operands)


def call(function: str, *args: Any, **keywords: Any) -> Expr:
    named = [make("keyword", key, plain(value)) for key, value in keywords.items()]
    return make("call", function, *map(plain, args), *named)


def attribute(base: Expr, field: str) -> Expr:
    return make("attribute", field, base)


def transposed(matrix: Expr) -> Expr:
    return matrix.args[0] if matrix.kind == "attribute" and matrix.value == "T" else attribute(matrix, "T")


def permuted(array: Expr, order: Sequence[int]) -> Expr:
    axes = list(range(len(order)))
    if list(order) == axes:
        return array
    if len(order) == 2:
        return transposed(array)
    if list(order) == [*axes[:-2], axes[-1], axes[-2]]:
        return attribute(array, "mT")
    return call("transpose", array, tuple(order))


def span(start: Expr | None = None, stop: Expr | None = None, step: Expr | None = None) -> Expr:
    """A slice."""
    if not (start or stop or step):
        return _EVERYTHING
    return make("slice", None, plain(start), plain(stop), plain(step))


def key_of(parts: Sequence[Any]) -> list[Expr]:
    """The parts of an index, less the `:` at its end."""
    keys = list(map(plain, parts))
    while keys and keys[-1] is span():
        keys.pop()
    return keys


def index(base: Expr, *parts: Any) -> Expr:
    keys = key_of(parts)
    return make("index", None, base, *keys) if keys else base


def add_at(base: Expr, parts: Sequence[Any], values: Expr) -> Expr:
    """`base.at[parts].add(values)`."""
    return make("add_at", None, base, values, *(key_of(parts) or [span()]))


def whole(value: Expr) -> Expr:
    """A whole number as an index or a size: NumPy wants it converted."""
    return value if value.kind in ("number", "whole") else make("whole", None, value)


@contextmanager
def fresh_table() -> Iterator[None]:
    """Terms are ordered by when their atoms were made, so each formula starts with none."""
    token = _table.set({})
    try:
        yield
    finally:
        _table.reset(token)
