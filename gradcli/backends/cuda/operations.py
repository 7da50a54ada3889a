"""Each scalar operation as a C++ expression, for each kind of operand. The helpers are in the .cuh files."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite, isnan
from typing import Any

import numpy as np

from gradcli.backends.fusion.access import COMBINING, MOVING, is_scalar_constant
from gradcli.backends.fusion.ir import Value, identity, number
from gradcli.dtypes import holds, kind
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import where
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS

# {0} and {1} are the operands, and {T} their type.
_ANY = {"equal": "{0} == {1}", "isnan": "is_nan({0})", "isinf": "is_inf({0})"}
_ORDERED = {"less": "{0} < {1}", "less_equal": "{0} <= {1}", "maximum": "larger({0}, {1})"}
_ORDERED |= {"minimum": "smaller({0}, {1})", **_ANY}
_BITWISE = {"and": "{0} & {1}", "or": "{0} | {1}"}
_RING = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
_ELEMENTARY = [
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
]
# In double precision whatever the dtype, as SciPy's are. CUDA's j0 and j1 lose digits beyond 8, so they are left out.
SPECIAL = {
    **{name: name for name in ("erf", "erfc", "erfinv", "log_ndtr")},
    **{"ndtr": "normcdf", "gamma": "tgamma", "gammaln": "lgamma", "i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1"},
}

_BOOLEAN = {**_ORDERED, **_BITWISE, "add": "{0} | {1}", "mul": "{0} & {1}", "not": "!{0}", "abs": "{0}"}
_INTEGER = {
    **_ORDERED,
    **_BITWISE,
    **{
        name: f"wrapped<{{T}}>(flags, {form.format('u8({0})', 'u8({1})')}, {form.format('f8({0})', 'f8({1})')})"
        for name, form in _RING.items()
    },
    "not": "~{0}",
    "abs": "wrapped<{T}>(flags, {0} < 0 ? -u8({0}) : u8({0}), fabs(f8({0})))",
    "sign": "sign_of({0})",
    "pow": "whole_power(flags, {0}, {1})",
    "floor_divide": "whole_quotient(flags, {0}, {1})",
    "mod": "whole_mod(flags, {0}, {1})",
}
_REAL = {
    **_ORDERED,
    **_RING,
    **{name: name.replace("arc", "a") + "({0})" for name in [*_ELEMENTARY, "cbrt", "floor", "ceil", "rint", "trunc"]},
    **{name: function + "(f8({0}))" for name, function in SPECIAL.items()},
    "i0": "(is_inf({0}) ? fabs(f8({0})) : cyl_bessel_i0(f8({0})))",
    "i1": "(is_inf({0}) ? f8({0}) : cyl_bessel_i1(f8({0})))",
    "div": "{0} / {1}",
    "abs": "fabs({0})",
    "sign": "sign_of({0})",
    "pow": "pow({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "arctan2": "atan2({0}, {1})",
    "lorentzian": "1 / (1 + {0} * {0})",
    "floor_divide": "floor_quotient({0}, {1})",
    "mod": "floor_mod({0}, {1})",
}
_COMPLEX = {
    **_ANY,
    **_RING,
    **{
        name: f"finite_or_host(flags, complex_{name}(c16({{0}})), {{0}})"
        for name in [*_ELEMENTARY, "sign", "lorentzian"]
    },
    "pow": "finite_or_host(flags, complex_pow(c16({0}), c16({1})), {0}, {1})",
    "div": "divide(flags, {0}, {1})",
    "abs": "hypot({0}.re, {0}.im)",
    "angle": "atan2({0}.im, {0}.re)",
    "real": "{0}.re",
    "imag": "{0}.im",
    "conj": "{T}({0}.re, -{0}.im)",
    "times_i": "{T}(0 - {0}.im, {0}.re)",
}
_SHARED = {
    "loop": "n{attr}",
    "part": "part",
    "clamp": "clamped({0}, {1})",
    "inside": "u8({0}) < u8({1})",
    "where": "{0} ? {1} : {2}",
}
FORMS = {"b": _BOOLEAN, "i": _INTEGER, "u": _INTEGER, "f": _REAL, "c": _COMPLEX}
STRUCTURAL = frozenset([*MOVING, *COMBINING, where, CAST])  # These are printed in every dtype.


def can_print(node: Node) -> bool:
    """Whether a kernel can hold a node, once `rewrites` has been over it."""
    if node.op is POSITIONS:
        return node.params["size"] > 0
    if node.op in STRUCTURAL or is_scalar_constant(node):
        return True
    return node.op.elementwise and node.op.name in FORMS[kind(node.args[0].dtype)]


def stored_type(dtype: str) -> str:
    return "u2" if dtype == "f2" else dtype


def literal(value: Any, dtype: str) -> str:
    if dtype[0] == "c":
        return f"{dtype}({literal(value.real, 'f8')}, {literal(value.imag, 'f8')})"
    if dtype[0] != "f":
        return f"{dtype}({value})" if abs(value) < 1 << 31 else f"{dtype}({value % (1 << 64)}ULL)"
    text = repr(float(value)) if isfinite(value) else "NOT_A_NUMBER" if isnan(value) else "-" * (value < 0) + "INF"
    return f"{dtype}({text})"


def start_of(how: str, dtype: str) -> str:
    """Where combining starts."""
    if how in ("maximum", "minimum") and dtype[0] != "f":
        low, high = (0, 1) if dtype == "b1" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return literal(low if how == "maximum" else high, dtype)
    return literal(identity(how, dtype), dtype)


def _cast(x: str, source: str, target: str) -> str:
    if target == "b1":
        return f"!({x} == {source}(0))"
    if source[0] == "c" and target[0] != "c":
        x = f"{x}.re"
    if target[0] in "fc" or holds(np.dtype(target), np.dtype(source)):
        return f"f8({x})" if target == "f2" and source[0] in "biu" else x
    if source[0] in "iu":
        return f"wrapped<{target}>(flags, u8({x}), f8({x}))"
    return f"truncated<{target}>(flags, {x}, {np.iinfo(target).min - 1.0}, {np.iinfo(target).max + 1.0})"


def expression(value: Value, args: Sequence[str], source: str) -> str:
    """A value of the IR that is not a `reduce`, from the names of its operands. The first has the dtype `source`."""
    op, dtype = value.op, value.dtype
    if op == "const":
        return literal(number(value), dtype)
    if op == "load":
        return f"unpack_half(p{value.attr}[{args[0]}])" if dtype == "f2" else f"p{value.attr}[{args[0]}]"
    if op == "index":
        return " + ".join([args[0], *map("{} * {}".format, args[1::2], args[2::2])])
    if op == "position":
        return f"position(flags, {args[0]}, {args[1]}, {str(value.attr).lower()})"
    if op in _SHARED:
        return _SHARED[op].format(*args, attr=value.attr)
    text = _cast(args[0], source, dtype) if op == "cast" else FORMS[source[0]][op].format(*args, T=source)
    return f"round_half({text})" if dtype == "f2" else f"{dtype}({text})"
