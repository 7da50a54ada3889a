"""Scalar functions. SymPy differentiates them, and its answer is read back as more arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Overflow, getcontext
from functools import cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy

from gradcli.check.decimals import from_mpmath
from gradcli.check.evaluation import ELEMENT_WORK, FUNCTION_WORK, Evaluation, active
from gradcli.check.lazy import Array, Detached, Gather, Leaf, Product, combined, widest

U, V = SYMBOLS = sympy.symbols("u v")
# The formulas of these functions' derivatives go on past the end of the real domain, where we want NaN.
_BOUNDED = {"log", "log1p", "atanh", "acosh"}
_SLOWLY_GROWING = {"log", "log1p", "asinh", "acosh", "atan", "atan2"}
_HUGE = 2500  # On a number of more bits than this, mpmath would spend minutes in the other functions.
_SLOWEST = {"polygamma", "erfinv"}


def _polygamma(n: int, x: Any) -> Any:
    """Far to the left mpmath would not finish, so there it is reflected."""
    if mpmath.re(x) > -100:
        return mpmath.psi(n, x)
    periodic = mpmath.diff(lambda t: mpmath.pi * mpmath.cospi(t) / mpmath.sinpi(t), x - mpmath.nint(mpmath.re(x)), n)
    return mpmath.nan if mpmath.isint(x) else (-1) ** n * mpmath.psi(n, 1 - x) - periodic


# These are the functions that mpmath and SciPy name otherwise than SymPy does.
_MPMATH = {"Pow": mpmath.power, "polygamma": _polygamma, "hyper": mpmath.hyp0f1}
_SCIPY = {"besseli": "iv", "besselj": "jv", "hyper": "hyp0f1"}


def _in_floats(name: str) -> Callable[..., Any]:
    if hasattr(np, name.lower()):
        return getattr(np, name.lower())
    from scipy import special

    return getattr(special, _SCIPY.get(name, name))


class Scalar:
    """A SymPy function of u, or of u and v, with its other arguments fixed."""

    def __init__(self, expression: Any) -> None:
        self.expression, self.name = expression, type(expression).__name__
        fixed = expression.bq if self.name == "hyper" else [arg for arg in expression.args if arg.is_number]
        self.fixed = [int(arg) if arg.is_Integer else float(arg) for arg in fixed]
        self.is_division, self.is_root = expression == U / V, expression == sympy.sqrt(U)
        slowness = 1 if hasattr(np, self.name.lower()) else 25 if self.name in _SLOWEST else 8
        self.work = ELEMENT_WORK * 2 if self.is_division else FUNCTION_WORK * slowness
        self.derivative = cache(lambda place: sympy.powsimp(sympy.diff(expression, SYMBOLS[place])))

    def run(self, evaluation: Evaluation, kind: str, args: list[np.ndarray]) -> np.ndarray:
        if self.is_division:
            return args[0] / args[1]
        if self.is_root:
            return evaluation.apply(mpmath.sqrt, np.sqrt, kind, *args) if kind == "c" else evaluation.sqrt(*args)
        return evaluation.apply(self._precise, lambda *xs: _in_floats(self.name)(*self.fixed, *xs), kind, *args)

    def _precise(self, *xs: Any) -> Any:
        if self.name not in _SLOWLY_GROWING and mpmath.mag(xs[-1]) > _HUGE and mpmath.isfinite(xs[-1]):
            getcontext().flags[Overflow] = True
            raise OverflowError
        return (_MPMATH.get(self.name) or getattr(mpmath, self.name))(*self.fixed, *xs)

    def __call__(self, *args: Array) -> Array:
        """Applications are shared, so that sin, cos, sin... close into a cycle, and high orders stay cheap."""
        memo, key = active().memo, (self, *args)
        if key not in memo:
            memo[key] = Function(self, *args)
        return memo[key]


scalar = cache(Scalar)
DIVIDE, SQRT, POWER = scalar(U / V), scalar(sympy.sqrt(U)), scalar(U**V)


class Function(Array):
    """A scalar function of arrays of one shape."""

    __slots__ = ("function",)

    def __init__(self, function: Scalar, *args: Array) -> None:
        self.function = function
        super().__init__(args[0].shape, widest("f", *[arg.kind for arg in args]), *args)

    def work(self, at: Any, evaluation: Evaluation) -> float:
        each = 2 * ELEMENT_WORK if evaluation.in_floats else self.function.work * (3 if self.kind == "c" else 1)
        return self.count(at) * each * evaluation.price

    def compute(self, at: Any, evaluation: Evaluation) -> np.ndarray:
        args = [evaluation.plain(arg.values[at]) for arg in self.args]
        return evaluation.perturbed(self.function.run(evaluation, self.kind, args), self.kind)

    def partial(self, place: int) -> Array:
        memo, key = active().memo, (self, place)
        if key not in memo:
            slope = _reader(self.function.derivative(place))(self.args)
            if self.function.name in _BOUNDED:
                slope = Product(slope, Detached(lambda _, y: np.where(y != y, np.nan, 1.0), "f", self))
            memo[key] = slope
        return memo[key]


def constant(number: Any, shape: tuple[int, ...] = ()) -> Array:
    """An exact number of Python's or SymPy's, at the working precision."""
    memo, key = active().memo, ("constant", type(number), number, shape)
    if key not in memo:
        if shape:
            memo[key] = Gather(constant(number), np.broadcast_to(0, shape))
        elif isinstance(number, sympy.Basic):
            value = mpmath.mpmathify(number.evalf(active().digits + 5))
            memo[key] = Leaf(np.array(from_mpmath(value, False)), "f")
        else:
            memo[key] = Leaf(float(number) if isinstance(number, int) and abs(number) >> 63 else number)
    return memo[key]


def whole_power(x: Array, n: int) -> Array:
    if n == 0:
        return constant(1 if x.kind in "bi" else 1.0, x.shape)
    if n < 0:
        return whole_power(DIVIDE(constant(1, x.shape), x), -n)
    if n == 1:
        return x
    half = whole_power(x, n // 2)
    return Product(Product(half, half), x) if n % 2 else Product(half, half)


@cache
def _reader(expression: Any) -> Callable[[Sequence[Array]], Array]:
    """A function that builds this expression in u and v from their arrays."""
    if expression.is_Symbol:
        return lambda args: args[SYMBOLS.index(expression)]
    if expression.is_number:
        return lambda args: constant(expression, args[0].shape)
    if expression.is_Pow and expression.exp.is_Rational and expression.exp.q <= 2:
        base, power, is_root = _reader(expression.base), expression.exp.p, expression.exp.q == 2
        return lambda args: whole_power(SQRT(base(args)) if is_root else base(args), power)
    if expression.is_Add or expression.is_Mul or expression.is_Pow:
        parts = [_reader(arg) for arg in expression.args]
        if expression.is_Add:
            return lambda args: combined([(1, part(args)) for part in parts])
        join = Product if expression.is_Mul else POWER
        return lambda args: reduce(join, [part(args) for part in parts])
    function, inner = scalar(expression.func(*expression.args[:-1], U)), _reader(expression.args[-1])
    return lambda args: function(inner(args))
