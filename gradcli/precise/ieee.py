"""mpmath's numbers, made to behave like IEEE's: poles give infinities, and a real function never turns complex."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mpmath import mp
from mpmath.libmp import NoConvergence

from gradcli.errors import ComputeError
from gradcli.functions.powers import POW
from gradcli.functions.transcendental import log, log1p, sqrt
from gradcli.graph.primitive import Primitive
from gradcli.ops import arithmetic
from gradcli.ops.constants import Exact

_WIDEST_ARGUMENT = 100_000  # An argument past 2 to this power counts as infinite, or exp would not end.
_SLOWLY_GROWING = (log, log1p, sqrt)  # These are quick to compute at any magnitude.
_NOISE_BITS = 8


def number(value: Any, decimals: bool = False) -> Any:
    """A Python or NumPy number, exactly. With `decimals`, one that was typed is read from its text."""
    if isinstance(value, Exact):
        name = value.text.lstrip("-")
        if name in ("pi", "e"):
            return getattr(mp, name) * (1 if name == value.text else -1)
        if decimals:
            return mp.mpf(value.text)
    if isinstance(value, complex) and decimals:
        return mp.mpc(repr(value.real), repr(value.imag))
    return mp.convert(value.item() if isinstance(value, np.generic) else value)


def each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """A function of numbers over arrays that broadcast, as an object array."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def is_nan(x: Any) -> bool:
    return x != x


def divide(a: Any, b: Any) -> Any:
    return a / b if b else mp.sign(a) * mp.inf


def extremum(pick: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: mp.nan if is_nan(a) or is_nan(b) else pick(a, b)


class Adder:
    """Adds, and makes a sum that is only rounding noise exactly 0, so that `3*0.1 - 0.3` is a tie.

    `cancelled` tells that a higher precision might have found something there.
    """

    def __init__(self) -> None:
        self.cancelled = False

    def add(self, a: Any, b: Any) -> Any:
        return self.unless_noise(a + b, a) if b else a + b

    def unless_noise(self, result: Any, operand: Any) -> Any:
        """`result`, or 0 if it is no more than the rounding of `operand`."""
        if (
            operand
            and mp.isfinite(operand)
            and mp.isfinite(result)
            and mp.mag(result) < mp.mag(operand) - mp.prec + _NOISE_BITS
        ):
            self.cancelled = True
            return mp.zero
        return result

    def sub(self, a: Any, b: Any) -> Any:
        return a - b if a is b else self.add(a, -b)


ARITHMETIC: dict[Primitive, Callable[..., Any]] = {
    arithmetic.mul: operator.mul,
    arithmetic.div: divide,
    arithmetic.neg: operator.neg,
    arithmetic.absolute: abs,
    arithmetic.sign: mp.sign,
    arithmetic.CONJ: mp.conj,
    arithmetic.REAL: mp.re,
    arithmetic.IMAG: mp.im,
    arithmetic.TIMES_I: lambda z: mp.mpc(-mp.im(z), mp.re(z)),
    arithmetic.maximum: extremum(max),
    arithmetic.minimum: extremum(min),
    arithmetic.less: operator.lt,
    arithmetic.less_equal: operator.le,
    arithmetic.equal: operator.eq,
    arithmetic.isnan: is_nan,
    arithmetic.isinf: mp.isinf,
}


def is_too_wide(op: Primitive, args: Sequence[Any]) -> bool:
    """A power costs what its exponent does, whatever its base."""
    return op not in _SLOWLY_GROWING and any(mp.mag(x) > _WIDEST_ARGUMENT for x in args[op is POW :])


def total_function(op: Primitive, function: Callable[..., Any], real: bool, in_floats: Callable[..., Any]) -> Any:
    """`function`, with an answer everywhere. At poles and infinities the float kernel, `in_floats`, knows it."""

    def by_floats(*args: Any) -> Any:
        floats = [np.asarray(complex(x) if mp.im(x) or not real else float(mp.re(x))) for x in args]
        with np.errstate(all="ignore"):
            return number(np.asarray(in_floats(*floats))[()])

    def total(*args: Any) -> Any:
        args = tuple(map(mp.convert, args))
        if any(not mp.isfinite(x) for x in args):
            limit = by_floats(*args)
            if not mp.isfinite(limit) or limit == mp.floor(mp.re(limit)):
                return limit
        elif is_too_wide(op, args):
            return by_floats(*args)
        try:
            result = function(*args)
        except (ZeroDivisionError, ValueError, OverflowError):
            return by_floats(*args)
        except NoConvergence:
            raise ComputeError(f"{op.name} could not be evaluated in arbitrary precision here") from None
        return result if not real else mp.nan if mp.im(result) else mp.re(result)

    return total
