"""The special functions."""

from __future__ import annotations

from typing import Any

import mpmath
import sympy

from gradcli.check.basics import array_of, broadcast, equal, static, where
from gradcli.check.differenced import differenced
from gradcli.check.lazy import Array, StrongZeros, detach
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import abs_, by_sympy, floor, isnan, log, log1p, pi, sign, sin, sqrt
from gradcli.check.scalar import U, scalar

erfc = by_sympy("erfc", sympy.erfc(U))
by_sympy("erf", sympy.erf(U))
by_sympy("erfinv", sympy.erfinv(U))
gamma = by_sympy("gamma", sympy.gamma(U))
by_sympy("digamma psi", sympy.polygamma(0, U))
for _order in (0, 1):
    by_sympy(f"i{_order}", sympy.besseli(_order, U))
    by_sympy(f"j{_order}", sympy.besselj(_order, U))
_LOG_GAMMA = scalar(sympy.loggamma(U))

ndtr = define("ndtr", lambda x: erfc(-array_of(x) / sqrt(2)) / 2)
define("factorial", lambda n: gamma(array_of(n) + 1))
define("logit", lambda x: log(x) - log1p(-array_of(x)))
define("polygamma", lambda n, x: scalar(sympy.polygamma(static(n), U))(array_of(x)))


@defines()
def log_ndtr(x: Any) -> Array:
    x = array_of(x)
    return where(x > 0, log1p(-ndtr(-x)), log(ndtr(x)))


@defines("lgamma")
def gammaln(x: Any) -> Array:
    """log|gamma(x)|, by reflection to the left of 0."""
    x = array_of(x)
    left = x < 0
    right = _LOG_GAMMA(where(left, 1 - x, x))
    return where(left, log(pi() / sin(pi() * (x - floor(x)))) - right, right)


def _times_log(x: Any, logarithm: Array, y: Any) -> Array:
    """Where x is 0 the value is 0, whatever the logarithm of a number is."""
    return where(isnan(y), logarithm * x, StrongZeros(array_of(x)) * logarithm)


define("xlogy", lambda x1, x2: _times_log(x1, log(x2), x2))
define("xlog1py", lambda x1, x2: _times_log(x1, log1p(x2), x2))


@differenced
def _erfcinv(x: Any) -> Any:
    with mpmath.extraprec(max(0, -mpmath.mag(x)) if x else 0):
        return mpmath.erfinv(1 - x)


@differenced
def _erfcx(x: Any) -> Any:
    if mpmath.re(x) > 1e6:
        return mpmath.hyperu(0.5, 0.5, x * x) / mpmath.sqrt(mpmath.pi)
    return mpmath.exp(x * x) * mpmath.erfc(x)


@differenced
def _scaled_bessel(n: Any, x: Any) -> Any:
    return mpmath.besseli(n, x) * mpmath.exp(-x)


def _bessel(compute: Any) -> Any:
    def whole_orders_mirrored(v: Any, x: Any) -> Any:  # mpmath's I does not converge at a negative whole order.
        return compute(abs(v.real) if compute is mpmath.besseli and mpmath.isint(v) else v.real, x)

    function = differenced(whole_orders_mirrored)
    return lambda v, z: function(detach(array_of(v)), z)


def _of_one(compute: Any) -> Any:
    function = differenced(compute)
    return lambda x: function(x)


define("expi", _of_one(mpmath.ei))
define("erfcx", lambda x: _erfcx(x))
define("erfcinv", lambda x: _erfcinv(x))
define("ndtri", lambda x: -sqrt(2) * _erfcinv(2 * array_of(x)))
for _name in ("ellipk", "ellipe", "lambertw"):
    define(_name, _of_one(getattr(mpmath, _name)))
for _kind in "jyik":
    define(f"{_kind}v", _bessel(getattr(mpmath, f"bessel{_kind}")))
define("i0e", lambda x: _scaled_bessel(0, abs_(x)))
define("i1e", lambda x: where(equal(x, 0), array_of(x) / 2, sign(x) * _scaled_bessel(1, abs_(x))))

_BETA = differenced(mpmath.beta)
_BETALN = differenced(lambda a, b: mpmath.log(abs(mpmath.beta(a, b))))
define("beta", lambda a, b: _BETA(a, b))
define("betaln", lambda a, b: _BETALN(a, b))

# Each distribution is defined by its smaller tail, since differences of the larger would cancel.
_LOWER_GAMMA = differenced(lambda a, x: mpmath.gammainc(a, 0, x, regularized=True) if a > 0 <= x else mpmath.nan)
_UPPER_GAMMA = differenced(lambda a, x: mpmath.gammainc(a, x, regularized=True) if a > 0 <= x else mpmath.nan)


@differenced
def _lower_beta(a: Any, b: Any, x: Any) -> Any:
    if not (a > 0 and b > 0 and 0 <= x < 1):
        return mpmath.nan
    return x**a * (1 - x) ** b * mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**5) / (a * mpmath.beta(a, b))


@differenced
def _centre_of_t(df: Any, t: Any) -> Any:
    """The probability between 0 and t."""
    return t * mpmath.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / (mpmath.sqrt(df) * mpmath.beta(df / 2, 0.5))


define("gammainc", lambda a, x: where(array_of(x) < a, _LOWER_GAMMA(a, x), 1 - _UPPER_GAMMA(a, x)))
define("gammaincc", lambda a, x: where(array_of(x) < a, 1 - _LOWER_GAMMA(a, x), _UPPER_GAMMA(a, x)))


@defines()
def betainc(a: Any, b: Any, x: Any) -> Array:
    a, b, x = broadcast(a, b, x)
    mirrored = x * (a + b) > a
    tail = _lower_beta(where(mirrored, b, a), where(mirrored, a, b), where(mirrored, 1 - x, x))
    return where(mirrored, 1 - tail, tail)


@defines()
def stdtr(df: Any, t: Any) -> Array:
    df, t = broadcast(df, t)
    near = abs_(t) < 2
    tail = _lower_beta(df / 2, 0.5, where(near, 0.25, df / (df + t * t))) / 2
    return where(near, 0.5 + _centre_of_t(df, where(near, t, 0)), where(t < 0, tail, 1 - tail))
