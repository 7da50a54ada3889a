"""The elementwise family."""

from __future__ import annotations

from collections.abc import Callable
from operator import gt, lt
from typing import Any

import numpy as np
import sympy
from sympy.codegen import cfunctions

from gradcli import dtypes
from gradcli.check import lazy
from gradcli.check.basics import array_of, at_least, broadcast, equal, imag, static, stepwise, where
from gradcli.check.evaluation import active
from gradcli.check.lazy import Array, Detached, Identity, Leaf, WeightedSum, kind_of
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.definitions import LIBRARY, define, defines
from gradcli.check.scalar import POWER, U, V, constant, scalar, whole_power

_LONGEST_PRODUCT = 1 << 20


def by_sympy(names: str, expression: Any) -> Callable[[Any], Array]:
    function = scalar(expression)
    return define(names, lambda x: function(array_of(x)))


exp, expm1 = by_sympy("exp", sympy.exp(U)), by_sympy("expm1", cfunctions.expm1(U))
log1p = by_sympy("log1p", cfunctions.log1p(U))
sqrt, sin, cos = by_sympy("sqrt", sympy.sqrt(U)), by_sympy("sin", sympy.sin(U)), by_sympy("cos", sympy.cos(U))
for _name in ("tan", "sinh", "cosh", "tanh"):
    by_sympy(_name, getattr(sympy, _name)(U))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    by_sympy(f"arc{_name} a{_name}", getattr(sympy, f"a{_name}")(U))
for _name, _inverse in (("sec", "cos"), ("csc", "sin"), ("cot", "tan")):
    for _suffix in ("", "h"):
        define(_name + _suffix, lambda x, inverse=LIBRARY[_inverse + _suffix]: 1 / inverse(x))
_LOG = scalar(sympy.log(U))
_ATAN2 = scalar(sympy.atan2(U, V))
_SINC = scalar(sympy.hyper([], [sympy.Rational(3, 2)], U))  # sin(t)/t at u = -t*t/4, and smooth through 0


def pi() -> Array:
    return constant(sympy.pi)


@defines("ln")
def log(x: Any, base: Any = None) -> Array:
    return _LOG(array_of(x)) if base is None else _LOG(array_of(x)) / log(base)


define("exp2", lambda x: exp(log(2) * x))
define("log2", lambda x: log(x) / log(2))
define("log10", lambda x: log(x) / log(10))
define("square", lambda x: power(x, 2))
define("reciprocal", lambda x: 1 / array_of(x))
define("rsqrt", lambda x: 1 / sqrt(x))
define("sinc", lambda x: _SINC(power(pi() * x, 2) * -0.25))
define("deg2rad radians", lambda x: pi() * x / 180)
rad2deg = define("rad2deg degrees", lambda x: array_of(x) * 180 / pi())
real = define("real", lambda x: lazy.real(array_of(x)))
conj = define("conj conjugate", lambda x: lazy.conj(array_of(x)))
define("imag", imag)
define("hypot", lambda x1, x2: root_of_squares(power(x1, 2) + power(x2, 2)))
arctan2 = define("arctan2 atan2", lambda x1, x2: _ATAN2(*broadcast(x1, x2)))
ceil = define("ceil", lambda x: -floor(-array_of(x)))
trunc = define("trunc", lambda x: where(array_of(x) < 0, ceil(x), floor(x)))
maximum = define("maximum", lambda x1, x2: _extremum(gt, *broadcast(x1, x2)))
minimum = define("minimum", lambda x1, x2: _extremum(lt, *broadcast(x1, x2)))
isnan = define("isnan", lambda x: _of_either_part(lambda values: values != values, x))
isinf = define("isinf", lambda x: _of_either_part(lambda values: abs(values) == np.inf, x))
define("isfinite", lambda x: equal(isnan(x) + isinf(x), 0))
define("where", lambda condition, x, y: where(condition, x, y))


def _typed_exponent(exponent: Any) -> Any:
    """The exponent, if it is a real literal, with or without a sign. A variable is never a bare `Leaf`."""
    if not isinstance(exponent, Array):
        return exponent if isinstance(exponent, int) else None
    literal = exponent.args[0] if isinstance(exponent, WeightedSum) and len(exponent.args) == 1 else exponent
    is_typed = isinstance(literal, Leaf) and not literal.shape and literal.kind != "c" and not literal.change
    return values_of(exponent).item() if is_typed else None


@defines("pow")
def power(x1: Any, x2: Any) -> Array:
    x, k = broadcast(x1, x2)
    typed = _typed_exponent(x2)
    if typed is not None and typed % 1 == 0 and abs(typed) < _LONGEST_PRODUCT:
        return whole_power(at_least(k.kind, at_least("i", x)), int(typed))
    if typed == 0.5:
        return sqrt(x)
    result = POWER(x, k)
    return stepwise(lambda _, values: values, "i", result) if {x.kind, k.kind} <= set("bi") else result


@defines()
def heaviside(x1: Any, x2: Any = 0.5) -> Array:
    return where(equal(x1, 0), x2, (sign(x1) + 1) / 2)


@defines()
def polyval(p: Any, x: Any) -> Array:
    p, x = array_of(p), array_of(x)
    return sum((p[-1 - k] * whole_power(x, k) for k in range(p.shape[0])), constant(0, x.shape))


@defines()
def cbrt(x: Any) -> Array:
    side = where(array_of(x) < 0, -1, 1)
    return side * power(side * x, constant(sympy.Rational(1, 3)))


def squared_modulus(x: Array) -> Array:
    return real(x * conj(x))


def root_of_squares(squares: Array) -> Array:
    """A length, whose derivative at 0 is 0."""
    return where(equal(squares, 0), 0.0, sqrt(squares))


@defines("absolute")
def abs_(x: Any) -> Array:
    x = array_of(x)
    return root_of_squares(squared_modulus(x)) if x.kind == "c" else where(equal(x, 0), 0, sign(x) * x)


@defines()
def sign(x: Any) -> Array:
    x = array_of(x)
    if x.kind == "c":
        return where(equal(x, 0), 0.0, x / abs_(x))
    return stepwise(lambda _, v: np.where(v != v, np.nan, (v > 0) * 1.0 - (v < 0)), x.kind, x)


@defines()
def angle(z: Any, deg: Any = False) -> Array:
    radians = where(equal(z, 0), 0.0, arctan2(imag(z), real(z)))
    return rad2deg(radians) if static(deg) else radians


@defines()
def logaddexp(x1: Any, x2: Any) -> Array:
    a, b = broadcast(x1, x2)
    high, low = where(a < b, b, a), where(a < b, a, b)
    unbounded = where(high < 0, -np.inf, maximum(a, b))
    return where(isinf(high), unbounded, high + log1p(exp(low - high)))


@defines()
def floor(x: Any) -> Array:
    x = array_of(x)
    return stepwise(lambda evaluation, values: evaluation.floor(values), x.kind, x)


@defines()
def round_(x: Any, decimals: Any = 0) -> Array:
    x = array_of(x)
    if x.kind == "c":
        return round_(real(x), decimals) + round_(imag(x), decimals) * 1j
    scale = whole_power(constant(10.0), static(decimals))
    raised = x * scale + 0.5
    up = floor(raised)
    return Identity(where(equal(up, raised), 2 * floor(up / 2), up) / scale, kind=x.kind)


@defines()
def floor_divide(x1: Any, x2: Any) -> Array:
    a, b = broadcast(x1, x2)
    quotient = floor(a / b)
    return quotient if "f" in (a.kind, b.kind) else Identity(where(equal(b, 0), 0, quotient), kind="i")


@defines("remainder")
def mod(x1: Any, x2: Any) -> Array:
    a, b = broadcast(x1, x2)
    turns = floor_divide(a, b)
    rest = where(equal(turns, 0), a, a - turns * b)
    return rest if rest.kind == "f" else where(equal(b, 0), 0, rest)


def _extremum(beats: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    tied = (a + b) / where(equal(a, b), 2, 1) if {a.kind, b.kind} & set("fc") else a
    return where(beats(a, b), a, where(beats(b, a), b, tied))


@defines("clamp")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Array:
    x = array_of(a)
    for bound, limit in ((a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)):
        x = x if bound is None else limit(x, bound)
    return x


def _of_either_part(test: Callable[[Any], Any], x: Any) -> Array:
    x = array_of(x)
    if x.kind == "c":
        return Detached(lambda evaluation, v: test(evaluation.plain(v).astype(complex)), "b", x)
    return stepwise(lambda _, values: test(values), "b", x)


def dtype_of(name: str) -> np.dtype:
    return dtypes.named(name) if name in dtypes.NAMES else np.dtype(name)  # NumPy reads Python's "float" and "int".


def converted(value: Any, dtype: Any) -> Array:
    """A value as `astype` or a `dtype=` argument asks. A narrow float type rounds it, and passes derivatives on."""
    x = array_of(value)
    if dtype is None:
        return x
    kind = kind_of(dtype := dtype_of(dtype))
    if kind == "b":
        return equal(equal(x, 0), 0)
    x = x if kind == "c" else real(x)
    if kind == "i":
        return stepwise(lambda _, values: values.astype(np.int64).astype(dtype), "i", trunc(x))
    x, evaluation = at_least(kind, x), active()
    if dtype == (wide := dtypes.at_least_double(dtype)):
        return x
    evaluation.eps = max(evaluation.eps, dtypes.eps(dtype))

    def rounding(evaluation: Any, values: np.ndarray) -> np.ndarray:
        values = evaluation.plain(values)
        error = evaluation.convert(values.astype(wide).astype(dtype)) - values
        return np.where(abs(values) < np.inf, error, evaluation.zero)

    return x + Detached(rounding, x.kind, x)
