"""The special functions."""

from __future__ import annotations

from typing import Any

import sympy

from gradcli.check.basics import array_of, static, where
from gradcli.check.lazy import Array, StrongZeros
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import by_sympy, floor, isnan, log, log1p, pi, sin, sqrt
from gradcli.check.scalar import U, scalar

erfc = by_sympy("erfc", sympy.erfc(U))
by_sympy("erf", sympy.erf(U))
by_sympy("erfinv", sympy.erfinv(U))
by_sympy("gamma", sympy.gamma(U))
by_sympy("digamma psi", sympy.polygamma(0, U))
for _order in (0, 1):
    by_sympy(f"i{_order}", sympy.besseli(_order, U))
    by_sympy(f"j{_order}", sympy.besselj(_order, U))
_LOG_GAMMA = scalar(sympy.loggamma(U))

ndtr = define("ndtr", lambda x: erfc(-array_of(x) / sqrt(2)) / 2)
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
