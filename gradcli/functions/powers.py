"""Powers, with the right derivatives at a base of 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import is_bool, is_half, is_integer
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_inexact, as_operand
from gradcli.functions.registry import across_cut, function
from gradcli.functions.transcendental import left_of, log, sqrt
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.ops.arithmetic import discard, equal, real, where
from gradcli.ops.constants import is_as_typed, uniform_value
from gradcli.ops.elementwise import Elementwise, cast, common_dtype
from gradcli.ops.shapes import filled

_LONGEST_PRODUCT = 16  # repeated squaring loses about an ulp for each factor


def _whole_power(x: Node, n: int) -> Node:
    if n == 0:
        return filled(1, x.shape, x.dtype) if x.shape or not x.weak else cast(1, x.dtype)
    return x if n == 1 else WHOLE_POWER(x, n=n)


def _repeated_product(x: Node, n: int) -> Node:
    if abs(n) > _LONGEST_PRODUCT or (is_half(x.dtype) and n != 2) or (n < -1 and x.weak):
        return POW(x, n)
    if n < 0:
        x, n = 1 / x, -n
    if n == 1:
        return x
    half = _repeated_product(x, n // 2)
    return half * half * x if n % 2 else half * half


def _power_times_log(x: Node, k: Node, logs: int) -> Node:
    safe = where(equal(x, 0) & (real(k) > 0), 1, x)
    return POW(x, k) * _whole_power(log(safe), logs)


def _lowered(x: Node, k: Node, logs: int) -> Node:
    """The derivative of x**k * log(x)**logs in x."""
    slope = discard(equal(k, 0) & equal(x, 0), k) * _with_logs(x, k - 1, logs)
    return slope + logs * _with_logs(x, k - 1, logs - 1) if logs else slope


def _with_logs(x: Node, k: Node, logs: int) -> Node:
    return POWER_LOG(x, k, logs=logs) if logs else POW(x, k)


def _is_whole(k: Node) -> Node:
    return equal(PRIMITIVES["floor"](real(k)), k)


def _numpy_power(x: Any, k: Any) -> Any:
    if is_integer(x.dtype) and (k < 0).any():
        raise UsageError("an integer cannot be raised to a negative integer power", hint="make one of them a float")
    return np.power(x, k)


WHOLE_POWER = Elementwise(
    "whole_power", None, lambda t, y, x, n: t * (n * _whole_power(x, n - 1)), takes="iufc", expand=_repeated_product
)
POW = Elementwise(
    "pow",
    _numpy_power,
    lambda t, y, x, k: t * _lowered(x, k, 0),
    lambda t, y, x, k: t * _with_logs(x, k, 1),
    takes="iufc",
    precise="power",
    hides=(0,),
    poles=lambda x, k: x == 0,
    wraps=True,
    numpy_name="np.power",
)
# x**k * log(x)**logs, which is 0 at x = 0 for k > 0
POWER_LOG = Elementwise(
    "power_log",
    None,
    lambda t, y, x, k, logs: t * _lowered(x, k, logs),
    lambda t, y, x, k, logs: t * _with_logs(x, k, logs + 1),
    expand=_power_times_log,
)


@function("elementwise", "power(p, y)", "x**3", "p**-1.5", "2**x", "z**a", aliases=("pow",))
def power(x1: Any, x2: Any) -> Node:
    """x1 to the power x2; also written `**` or `^`."""
    base, exponent = as_operand(x1), as_operand(x2)
    k = exponent if not isinstance(exponent, Node) else uniform_value(exponent) if exponent.weak else None
    if isinstance(k, int | float) and abs(k) < 1 << 31 and (k % 1 == 0 or k == 0.5) and is_as_typed(k):
        dtype = common_dtype([base, exponent])
        x = cast(base, np.dtype(np.int8) if is_bool(dtype) else dtype)
        if k == 0.5:
            return across_cut(sqrt(x), x, left_of(0))
        return _whole_power(as_inexact(x) if k < 0 else x, int(k))
    y = POW(base, exponent)
    return across_cut(y, y.args[0], lambda re, im: left_of(0)(re, im) & ~_is_whole(y.args[1]))


@function("elementwise", "square(x)")
def square(x: Any) -> Node:
    """x*x."""
    return power(as_array(x), 2)


@function("elementwise", "reciprocal(x)")
def reciprocal(x: Any) -> Node:
    """1/x, as a float even for integers."""
    return 1 / as_array(x)


@function("elementwise", "rsqrt(p)")
def rsqrt(x: Any) -> Node:
    """1/sqrt(x)."""
    root = sqrt(as_operand(x))
    return across_cut(1 / root, root.args[0], left_of(0))
