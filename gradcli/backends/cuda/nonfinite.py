"""Where a kernel looks for NaN and infinity, since a GPU has no floating-point flags.

A quick kernel tests only where such a value would otherwise vanish, and reports SUSPECT. The runner then turns to exact
kernels, which test every operation, and so tell a fresh overflow from an infinity that an input held.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcli.backends.cuda.operations import SPECIAL
from gradcli.backends.fusion.ir import Value
from gradcli.dtypes import holds

# fmt: off
_QUIET = frozenset([  # Finite operands give a finite result, and others raise no flag.
    "const", "load", "where", "neg", "sign", "maximum", "minimum", "floor", "ceil", "rint", "trunc", "real", "imag",
    "conj", "times_i", "angle", "arctan2", "cbrt",
])
_PASSING = frozenset([  # The result is finite only if every operand is.
    "add", "sub", "mul", "neg", "abs", "conj", "times_i", "hypot", "sqrt", "cbrt", "log", "log2", "log10", "log1p",
    "sin", "cos", "tan", "sinh", "cosh",
])
_AT_POLE = {  # Under these conditions an infinite result is a pole, not an overflow.
    "div": "{1} == 0", "floor_divide": "{1} == 0", "pow": "{0} == 0",
    **dict.fromkeys(["log", "log2", "log10", "log1p", "arctanh"], "true"),
}
# fmt: on


def _operation(value: Value) -> str:
    return value.attr if value.op == "reduce" else value.op


def can_raise(value: Value, source: str) -> bool:
    """Whether a NaN or an infinity can arise here. The first operand has the dtype `source`."""
    if value.dtype[0] not in "fc" or _operation(value) in _QUIET:
        return False
    if value.op == "cast":
        return not holds(np.dtype(value.dtype), np.dtype(source))
    return source[0] == "c" or value.op not in ("abs", "tanh", "arctan", "lorentzian")


def _passed_on(value: Value, source: str) -> tuple[int, ...]:
    if value.dtype[0] not in "fc":
        return ()
    if value.op == "cast":
        return value.args if source[0] != "c" or value.dtype[0] == "c" else ()
    return value.args[:1] if value.op == "div" else value.args if _operation(value) in _PASSING else ()


def source_of(value: Value, values: Sequence[Value]) -> str:
    return values[value.args[0]].dtype if value.args else value.dtype


def values_to_test(values: Sequence[Value]) -> set[int]:
    """The values that a quick kernel tests: whatever arises anywhere reaches one of them."""
    suspects: set[int] = set()
    passed: set[int] = set()
    for place, value in enumerate(values):
        source = source_of(value, values)
        operands = _passed_on(value, source)
        passed.update(operands)
        if can_raise(value, source) or not suspects.isdisjoint(operands):
            suspects.add(place)
    return suspects - passed


def exact_bits(value: Value, result: str, args: Sequence[str], source: str) -> str:
    """The report bits, as an expression, for a `result` that is not finite."""
    if source[0] == "c" or value.dtype[0] == "c" or value.op in SPECIAL:
        return "ALARM"
    return f"arose({result}, {_AT_POLE.get(value.op, 'false').format(*args)}, {', '.join(args)})"
