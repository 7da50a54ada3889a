"""The language's operators, on nodes and plain values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from gradcli.dtypes import FLOAT, INT, is_inexact, is_integer, python_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import NUMBERS, as_array, as_operand
from gradcli.functions.elementwise import floor_divide, mod, unsmooth
from gradcli.functions.powers import power
from gradcli.functions.products import matmul
from gradcli.graph.node import Node
from gradcli.lower.text_columns import comparable
from gradcli.ops import arithmetic
from gradcli.ops.elementwise import Elementwise, cast, common_dtype, promoted
from gradcli.ops.markers import AT_TIE
from gradcli.syntax.tree import COMPARISONS

Binary = Callable[[Any, Any], Any]


def _plain(op: Elementwise) -> Binary:
    return lambda a, b: op(as_operand(a), as_operand(b))


def _divide(a: Any, b: Any) -> Node:
    operands = [as_operand(a), as_operand(b)]
    if not is_inexact(common_dtype(operands)):
        operands = [cast(operand, FLOAT) for operand in operands]
    return arithmetic.div(*operands)


def _comparison(op: Elementwise, swapped: bool = False, negated: bool = False) -> Binary:
    def compare(a: Any, b: Any) -> Node:
        operands = [as_operand(a), as_operand(b)]
        if is_integer(common_dtype(operands)) and not all(isinstance(x, Node) for x in operands):
            operands = [cast(x, INT) if isinstance(x, Node) and x.dtype.itemsize < 8 else x for x in operands]
        a, b = promoted(*operands)
        holds = op(b, a) if swapped else op(a, b)
        holds = ~holds if negated else holds
        if not a.is_inexact:
            return holds
        return unsmooth(holds, arithmetic.equal(a, b) & ~arithmetic.isinf(b), AT_TIE)

    return compare


def _logical(op: Elementwise, symbol: str) -> Binary:
    def combine(a: Any, b: Any) -> Node:
        a, b = as_operand(a), as_operand(b)
        if is_inexact(common_dtype([a, b])):
            hint = f"it binds more tightly than a comparison: write (x > 0) {symbol} (y > 0)"
            raise UsageError(f"{symbol} needs booleans or integers", hint=hint)
        return op(a, b)

    return combine


def _pasted_product(a: Any, b: Any) -> Node:
    if as_array(a).ndim and as_array(b).ndim:
        hint = "write a*b (element by element), a@b (dot or matrix product) or cross(a, b)"
        raise UsageError("× and · are ambiguous between two arrays", hint=hint)
    return BINARY["*"](a, b)


BINARY: dict[str, Binary] = {
    "+": _plain(arithmetic.add),
    "-": _plain(arithmetic.sub),
    "*": _plain(arithmetic.mul),
    "×": _pasted_product,
    "/": _divide,
    "//": floor_divide,
    "%": mod,
    "**": power,
    "@": matmul,
    "&": _logical(arithmetic.logical_and, "&"),
    "|": _logical(arithmetic.logical_or, "|"),
    "<": _comparison(arithmetic.less),
    "<=": _comparison(arithmetic.less_equal),
    ">": _comparison(arithmetic.less, swapped=True),
    ">=": _comparison(arithmetic.less_equal, swapped=True),
    "==": _comparison(arithmetic.equal),
    "!=": _comparison(arithmetic.equal, negated=True),
}
_ON_INTEGERS: dict[str, Binary] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}


def binary(symbol: str, a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int and symbol in _ON_INTEGERS:
        return _between_integers(symbol, a, b)
    if symbol in COMPARISONS:
        a, b = comparable(symbol, a, b)
    if isinstance(a, tuple) or isinstance(b, tuple):
        if (
            symbol == "+"
            and type(a) is type(b)
            and all(isinstance(size, int) or getattr(size, "weak", 0) for size in a + b)
        ):
            return a + b  # shapes
        raise UsageError(f"{symbol} does not apply to a tuple", hint="write an array in square brackets, as [1, 2]")
    return BINARY[symbol](a, b)


def _between_integers(symbol: str, a: int, b: int) -> Any:
    """Sizes stay exact Python integers. What leaves the range of int64 is computed in floats."""
    impossible = (symbol in ("//", "%") and b == 0) or (symbol == "**" and (b < 0 or (abs(a) > 1 and b > 63)))
    if not impossible and python_dtype(result := _ON_INTEGERS[symbol](a, b)) == INT:
        return result
    return BINARY[symbol](cast(a, FLOAT), cast(b, FLOAT))


def unary(symbol: str, x: Any) -> Any:
    if symbol == "-" and isinstance(x, NUMBERS):
        return 0 - x if isinstance(x, complex) else -x
    x = as_array(x)
    return -x if symbol == "-" else ~x if symbol == "~" else x
