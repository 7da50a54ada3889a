"""Elementwise functions with kinks, jumps or cases."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import BOOL
from gradcli.errors import UsageError
from gradcli.functions import powers, sinc  # noqa: F401  (the rest of the family)
from gradcli.functions.arguments import as_array, as_flag, as_int, as_operand, as_real, as_real_float, widened
from gradcli.functions.registry import function
from gradcli.functions.transcendental import ARCTAN2, HYPOT
from gradcli.graph.node import Node, workspace
from gradcli.ops import arithmetic
from gradcli.ops.arithmetic import absolute, discard, equal, nonzero_or_one, times_i
from gradcli.ops.constants import PI
from gradcli.ops.elementwise import Elementwise, cast, promoted
from gradcli.ops.markers import AT_JUMP, AT_KINK, AT_TIE, KinkKind, kink
from gradcli.ops.shapes import broadcast, filled


def unsmooth(value: Node, at: Node, kind: KinkKind) -> Node:
    return kink(value, broadcast(at, value.shape), kind)


def truth(x: Node) -> Node:
    """Whether each element is not 0. For a float that jumps at 0."""
    return unsmooth(cast(x, BOOL), equal(x, 0), AT_JUMP) if x.is_inexact else cast(x, BOOL)


def _step_function(name: str, run: Any, precise: Any) -> Elementwise:
    return Elementwise(name, run, None, takes="f", precise=precise, rounds=False)


FLOOR, CEIL = _step_function("floor", np.floor, "floor"), _step_function("ceil", np.ceil, "ceil")
RINT = _step_function("rint", np.rint, "nint")
TRUNC = _step_function("trunc", np.trunc, lambda mp, x: mp.sign(x) * mp.floor(abs(x)))
FLOOR_DIVIDE = Elementwise(
    "floor_divide",
    np.floor_divide,
    None,
    None,
    takes="iuf",
    precise=lambda mp, a, b: mp.floor(a / b),
    hides=(1,),
    poles=lambda a, b: b == 0,
    wraps=True,
    rounds=False,
)
MOD = Elementwise(
    "mod",
    np.mod,
    lambda t, y, a, b: t,
    lambda t, y, a, b: t * -FLOOR_DIVIDE(a, b),
    takes="iuf",
    precise=lambda mp, a, b: a - b * mp.floor(a / b),
    hides=(1,),
    wraps=True,
)
ANGLE = Elementwise(
    "angle",
    np.angle,
    lambda t, y, z: discard(equal(z, 0), arithmetic.imag(t / nonzero_or_one(z))),
    takes="c",
    gives="real",
    precise="arg",
)


@function("elementwise", "abs(x)", "abs(z)", aliases=("absolute",))
def abs_(x: Any) -> Node:
    """The absolute value. Its derivative at 0 is 0."""
    x = as_array(x)
    return unsmooth(absolute(x), equal(x, 0), AT_KINK)


@function("elementwise", "sign(x)*x", "sign(z)")
def sign(x: Any) -> Node:
    """-1, 0 or 1; x/abs(x) for complex x."""
    x = as_array(x)
    return unsmooth(arithmetic.sign(x), equal(x, 0), AT_JUMP)


def _rounded(op: Elementwise, x: Any) -> Node:
    x = as_real(x, op.name)
    if not x.is_inexact:
        return x
    y = op(x)
    return unsmooth(y, equal(x, y) & ~equal(x, 0) if op is TRUNC else equal(x, y), AT_JUMP)


@function("elementwise", "floor(3*x)*x")
def floor(x: Any) -> Node:
    """Round down."""
    return _rounded(FLOOR, x)


@function("elementwise", "ceil(3*x)*x")
def ceil(x: Any) -> Node:
    """Round up."""
    return _rounded(CEIL, x)


@function("elementwise", "trunc(3*x)*x")
def trunc(x: Any) -> Node:
    """Round toward zero."""
    return _rounded(TRUNC, x)


@function("elementwise", "round(3*x)*x", "round(1.1*x, 1)*x")
@widened
def round_(x: Any, decimals: Any = 0) -> Node:
    """Round to the nearest, halves to even."""
    x, decimals = as_array(x), as_int(decimals, "decimals")
    if x.is_complex:
        return round_(arithmetic.real(x), decimals) + times_i(round_(arithmetic.imag(x), decimals))
    if not x.is_inexact and decimals >= 0:
        return x
    if abs(decimals) > 308:
        raise UsageError(f"decimals must be within ±308, not {decimals}")
    scale = float(10 ** abs(decimals))
    scaled = x * scale if decimals >= 0 else x / scale
    whole = unsmooth(RINT(scaled), equal(absolute(scaled - RINT(scaled)), 0.5), AT_JUMP)
    return cast(whole / scale if decimals > 0 else whole * scale, x.dtype)


def _divided(op: Elementwise, x1: Any, x2: Any) -> Node:
    a, b = as_operand(x1), as_operand(x2)
    y = op(a, b)
    return unsmooth(y, equal(MOD(a, b), 0), AT_JUMP) if y.is_inexact else y


@function("elementwise", "mod(3*x, p + 0.07)", aliases=("remainder",))
def mod(x1: Any, x2: Any) -> Node:
    """The remainder, with the sign of x2; also written `%`."""
    return _divided(MOD, x1, x2)


@function("elementwise", "floor_divide(3*x, p + 0.07)*x")
def floor_divide(x1: Any, x2: Any) -> Node:
    """The quotient, rounded down; also written `//`."""
    return _divided(FLOOR_DIVIDE, x1, x2)


def _extremum(op: Elementwise, x1: Any, x2: Any) -> Node:
    a, b = promoted(as_operand(x1), as_operand(x2))
    return unsmooth(op(a, b), equal(a, b), AT_TIE)


@function("elementwise", "maximum(x, y)")
def maximum(x1: Any, x2: Any) -> Node:
    """The larger of two arrays, element by element. A tie shares the derivative equally."""
    return _extremum(arithmetic.maximum, x1, x2)


@function("elementwise", "minimum(x, y)")
def minimum(x1: Any, x2: Any) -> Node:
    """The smaller of two arrays, element by element. A tie shares the derivative equally."""
    return _extremum(arithmetic.minimum, x1, x2)


@function("elementwise", "clip(x, -0.5, 0.5)", "clip(x, y, None)", aliases=("clamp",))
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    """Limit to an interval; None leaves a side open."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise UsageError("clip was given a bound twice")
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    raised = as_array(a) if low is None else maximum(a, low)
    return raised if high is None else minimum(raised, high)


@function("elementwise", "where(x > 0, x*y, sin(y))")
def where(condition: Any, x: Any, y: Any) -> Node:
    """x where the condition holds, else y. The branch not taken never makes a NaN."""
    workspace().branches.append(workspace().span)
    return arithmetic.where(truth(as_array(condition)), as_operand(x), as_operand(y))


@function("elementwise", "hypot(x, y)")
def hypot(x1: Any, x2: Any) -> Node:
    """sqrt(x1**2 + x2**2), without overflow."""
    y = HYPOT(as_operand(x1), as_operand(x2))
    return unsmooth(y, equal(y, 0), AT_KINK)


@function("elementwise", "arctan2(x, y)", aliases=("atan2",))
def arctan2(x1: Any, x2: Any) -> Node:
    """The angle of the point (x2, x1)."""
    y = ARCTAN2(as_operand(x1), as_operand(x2))
    return unsmooth(y, equal(y.args[0], 0) & (y.args[1] <= 0), AT_JUMP)


@function("elementwise", "real(z*z)")
def real(x: Any) -> Node:
    """The real part."""
    return arithmetic.real(as_array(x))


@function("elementwise", "imag(z*z)")
def imag(x: Any) -> Node:
    """The imaginary part."""
    x = as_array(x)
    return arithmetic.imag(x) if x.is_complex else filled(0, x.shape, x.dtype)


@function("elementwise", "conj(z)*z*z", aliases=("conjugate",))
def conj(x: Any) -> Node:
    """The complex conjugate."""
    return arithmetic.conj(as_array(x))


@function("elementwise", "angle(z)", "angle(x)*x")
def angle(z: Any, deg: Any = False) -> Node:
    """The argument of a complex number."""
    z = as_array(z)
    if z.is_complex:
        y = unsmooth(ANGLE(z), equal(arithmetic.imag(z), 0) & (arithmetic.real(z) <= 0), AT_JUMP)
    else:
        z = as_real_float(z, "angle")
        y = unsmooth(arithmetic.where(z < 0, cast(PI, z.dtype), filled(0, (), z.dtype)), equal(z, 0), AT_JUMP)
    return rad2deg(y) if as_flag(deg, "deg") else y


@function("elementwise", "deg2rad(x)", aliases=("radians",))
def deg2rad(x: Any) -> Node:
    """Degrees to radians."""
    x = as_real_float(x, "deg2rad")
    return x * (as_array(PI) / 180)


@function("elementwise", "rad2deg(x)", aliases=("degrees",))
def rad2deg(x: Any) -> Node:
    """Radians to degrees."""
    x = as_real_float(x, "rad2deg")
    return x * (180 / as_array(PI))


@function("elementwise", "where(isnan(x), 0, x)")
def isnan(x: Any) -> Node:
    """Whether each element is NaN."""
    return arithmetic.isnan(as_array(x))


@function("elementwise", "where(isinf(x), 0, x)")
def isinf(x: Any) -> Node:
    """Whether each element is infinite."""
    return arithmetic.isinf(as_array(x))


@function("elementwise", "where(isfinite(x), x, 0)")
def isfinite(x: Any) -> Node:
    """Whether each element is neither infinite nor NaN."""
    return ~(isnan(x) | isinf(x))
