"""The beta function, and the gamma, beta and t distributions, with their derivatives by shape.

Such a derivative is that of the smaller tail. The tail is a density times a continued fraction, which is evaluated on
Taylor series in the shapes. The fractions are Legendre's, and that of DiDonato and Morris (ACM TOMS 18, 1992).
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial, pi, prod
from typing import Any

import numpy as np

from gradcli.functions.jets import Jet
from gradcli.functions.special_kernels import any_polygamma, on_vectors, polygamma_rise, stirling_remainder

_LARGE = 10  # From here on, gammaln is Stirling's series.
_MOST_STEPS = 20_000  # These serve shapes up to about 1e10. A fraction that needs more is NaN.
_TOLERANCE = 1e-16


def _log_gamma_rise(x: Any, step: Any) -> Any:
    """gammaln(x + step) - gammaln(x), where both are large and positive."""
    remainders = stirling_remainder(x + step) - stirling_remainder(x)
    return remainders + (x - 0.5) * np.log1p(step / x) + step * (np.log(x + step) - 1)


def _log_sine(turns: Any) -> Any:
    return np.log(abs(np.sin(pi * (turns - np.rint(turns)))))


@on_vectors
def betaln(a: Any, b: Any) -> Any:
    """SciPy's subtracts logarithms of the gamma function, which cancel when an argument is large."""
    from scipy import special

    result, (high, low) = special.betaln(a, b), np.where(abs(a) > abs(b), [a, b], [b, a])
    if (right := (np.minimum(high, high + low) > _LARGE) & (high < np.inf)).any():
        x, step = high[right], low[right]
        both = np.log(2 * pi / step) / 2 - (x - 0.5) * np.log1p(step / x) - step * np.log1p(x / step)
        both += stirling_remainder(x) + stirling_remainder(step) - stirling_remainder(x + step)
        result[right] = np.where(step > _LARGE, both, special.gammaln(step) - _log_gamma_rise(x, step))
    if (left := (np.maximum(high, high + low) < -_LARGE) & (high % 1 > 0)).any():
        x, step = high[left], low[left]
        sines = _log_sine(x - np.rint(x) + (step - np.rint(step))) - _log_sine(x)
        result[left] = special.gammaln(step) + _log_gamma_rise(1 - x, -step) + sines
    return result


@on_vectors
def beta(a: Any, b: Any) -> Any:
    from scipy import special

    result = special.beta(a, b)
    if (large := np.maximum(abs(a), abs(b)) > 100).any():
        a, b = a[large], b[large]
        signs = special.gammasgn(a) * special.gammasgn(b) * special.gammasgn(a + b)
        result[large] = np.where(abs(signs) == 1, signs * np.exp(betaln(a, b)), result[large])
    return result


@on_vectors
def gamma_density(a: Any, x: Any) -> Any:
    """x**(a - 1)*exp(-x)/gamma(a), for x > 0. For a large shape the logarithm is measured from its peak."""
    from scipy.special import gammaln

    offset = (x - a) / a
    series = np.polyval(1 / np.arange(19.0, 1, -1), -offset) * offset * offset
    fall = np.where(abs(offset) < 0.1, series, offset - np.log(x / a))  # offset - log1p(offset)
    peaked = np.log(a / (2 * pi)) / 2 - np.log(x) - a * fall - stirling_remainder(a)
    return np.where(x == np.inf, 0, np.exp(np.where(a > _LARGE, peaked, (a - 1) * np.log(x) - x - gammaln(a))))


def _beta_density(a: Any, b: Any, x: Any, y: Any) -> Any:
    n = a + b
    return gamma_density(a, n * x) * (n / gamma_density(n, n)) * gamma_density(b, n * y)


@on_vectors
def beta_density(a: Any, b: Any, x: Any) -> Any:
    return _beta_density(a, b, x, 1 - x)


def _fraction(terms: Callable[..., tuple[Jet, Jet]], *args: Jet) -> Jet:
    """p1/(q1 + p2/(q2 + ...)), where (pm, qm) = terms(m, *args), by Steed's method."""
    result, open_places = np.full_like(args[0].terms, np.nan), np.arange(len(args[0].value))
    top, bottom = terms(1, *args)
    ratio = 1 / bottom
    total = change = top * ratio
    for m in range(2, _MOST_STEPS):
        top, bottom = terms(m, *args)
        carried = top * ratio
        ratio = 1 / (bottom + carried)
        change = -(carried * ratio * change)
        total = total + change
        if m % 4 == 0:
            going = (abs(change.terms) > _TOLERANCE * abs(total.terms)).any((0, 1))
            result[..., open_places[~going]] = total.terms[..., ~going]
            if not going.any():
                break
            ratio, change, total = ratio[going], change[going], total[going]
            open_places, args = open_places[going], tuple(x[going] for x in args)
    return Jet(result)


def _lower_terms(m: int, a: Jet, x: Jet, bx: Jet, excess: Jet) -> tuple[Jet, Jet]:
    """The beta distribution's, where excess = a*(1 - x) - b*x + 1. With x = 0 they are the gamma distribution's."""
    below, inner = a + (2 * m - 1), m * (bx - m * x)
    top = inner / below * (((a + (m - 1)) * x + bx) / below)
    bottom = m + inner / below + (a + m) / (a + (2 * m + 1)) * (excess + m * (2 - x))
    return top * (a + (m - 1)) if m > 1 else top, bottom


def _lower_divisor(a: Jet, x: Jet, bx: Jet, excess: Jet) -> Jet:
    return excess / (a + 1) + _fraction(_lower_terms, a, x, bx, excess)


def _gamma_tail(a: Any, x: Any, order: int, lower: bool) -> Any:
    """A derivative by a of the lower tail (for x < a + 1) or the upper one."""
    shape, point = Jet.of(a, (order, 0), 0), Jet.of(x, (order, 0))
    log_gamma = shape.composed(lambda k: any_polygamma(a + 1, k - 1) / factorial(k) if k else 0)
    power = (shape * np.log(x) - log_gamma).relative_exp()  # x**a/gamma(a + 1), over its value
    if lower:
        tail = power / _lower_divisor(shape, 0 * point, point, shape - x + 1)
    else:
        rest = _fraction(lambda m, a, x: (m * (a - m), x - a + (2 * m + 1)), shape, point)
        tail = power * shape / (point - shape + 1 + rest)
    return tail.highest_derivative() * gamma_density(a + 1, x)


def _gamma_tails(a: Any, x: Any, order: int, wanted: Any) -> tuple[Any, Any]:
    """A derivative of the smaller tail, where `wanted`, and whether that is the lower one."""
    result, is_lower = np.zeros_like(a), x < a + 1
    for lower in (True, False):
        if (here := wanted & (is_lower == lower) & (x > 0) & (x < np.inf)).any():
            result[here] = _gamma_tail(a[here], x[here], order, lower)
    return result, is_lower


@on_vectors
def gammainc(a: Any, x: Any, upper: bool) -> Any:
    from scipy import special

    result = (special.gammaincc if upper else special.gammainc)(a, x)
    # Past 4.5 standard deviations SciPy sums a series, and stops too early if the shape is large.
    if (far := (a > 1000) & (abs(x - a) > 4 * np.sqrt(a)) & (a < np.inf)).any():
        tail, is_lower = _gamma_tails(a, x, 0, far)
        result = np.where(far & (x >= 0), np.where(is_lower == upper, 1 - tail, tail), result)
    return result


@on_vectors
def gammainc_by_shape(a: Any, x: Any, orders: tuple[int]) -> Any:
    valid = (a > 0) & (a < np.inf) & (x >= 0)
    tail, is_lower = _gamma_tails(a, x, orders[0], valid)
    return np.where(valid, np.where(is_lower, tail, -tail), np.nan)


def _beta_normaliser(a: Jet, b: Jet) -> tuple[Jet, Jet]:
    """1/(a*beta(a, b)) over its value, as a factor and a logarithm. Neither has a pole where one shape is 0."""
    terms = np.zeros_like(a.terms)
    for i, j in list(np.ndindex(terms.shape[:2]))[1:]:
        if i and j:
            derivative = any_polygamma(a.value + b.value + 1, i + j - 1)
        else:
            own, other = (a, b) if i else (b, a)
            derivative = polygamma_rise(own.value + 1, other.value, n=i + j - 1)
        terms[i, j] = derivative / float(factorial(i) * factorial(j))
    share = Jet(np.where(a.value < b.value, (1 - a / (a + b)).terms, (b / (a + b)).terms))
    return share / share.value, Jet(terms)


def _beta_series(a: Jet, b: Jet, x: Jet) -> Jet:
    """The lower tail over x**a/(a*beta(a, b)), where b*x < 2 and x < 0.6."""
    term = (1 - b) * x
    total = term / (a + 1)
    for n in range(2, 80):
        term = term * ((n - b) * x) / n
        total = total + term / (a + n)
    return 1 + a * total


def _beta_tail(a: Jet, b: Jet, x: Jet, y: Jet, log_x: Jet, log_y: Jet, scale: Any) -> Any:
    """The highest derivative of the lower tail. y is 1 - x, and scale is x**a * y**b/beta(a, b)."""
    share, logarithm = _beta_normaliser(a, b)
    logarithm = logarithm + a * log_x
    tail = (logarithm + b * log_y).relative_exp() / _lower_divisor(a, x, b * x, a * y - b * x + 1)
    # For a small a the tail is nearly 1, and the fraction's dependence on b would cancel against that of y**b.
    if (small := a.value < 0.1).any():
        series = logarithm[small].relative_exp() * _beta_series(a[small], b[small], x[small])
        tail.terms[..., small] = series.terms * np.exp(-b.value * log_y.value)[small]
    return (share * tail).highest_derivative() * (scale / a.value)


def _beta_derivative(a: Jet, b: Jet, x: Jet, y: Jet, log_x: Jet, log_y: Jet, scale: Any, valid: Any) -> Any:
    result, is_lower = np.where(valid, 0, np.nan), x.value * (b.value + 1) < y.value * (a.value + 1)
    if (here := valid & (scale > 0) & is_lower).any():
        result[here] = _beta_tail(*[part[here] for part in (a, b, x, y, log_x, log_y, scale)])
    if (here := valid & (scale > 0) & ~is_lower).any():
        mirrored: list[Any] = [part[here].swapped() for part in (b, a, y, x, log_y, log_x)]
        result[here] = -_beta_tail(*[*mirrored, scale[here]])
    return result


@on_vectors
def betainc_by_shape(a: Any, b: Any, x: Any, orders: tuple[int, int]) -> Any:
    y = 1 - x
    jets: list[Any] = [Jet.of(a, orders, 0), Jet.of(b, orders, 1)]
    jets += [Jet.of(value, orders) for value in (x, y, np.log(x), np.log1p(-x))]
    valid = (a > 0) & (b > 0) & (a + b < np.inf) & (x >= 0) & (x <= 1)
    return _beta_derivative(*[*jets, _beta_density(a, b, x, y) * x * y, valid])


@on_vectors
def stdtr(df: Any, t: Any) -> Any:
    """SciPy's loses t near 0."""
    from scipy import special

    result = special.stdtr(df, t)
    if (near := (abs(t) < 0.1) & (t * t < df) & (df < np.inf)).any():
        df, t = df[near], t[near]
        result[near] = 0.5 + np.sign(t) / 2 * special.betainc(0.5, df / 2, t * t / (df + t * t))
    return result


def _fisher_derivative(df: Any, t: Any, order: int) -> Any:
    """From Fisher's expansion of the t distribution in powers of 1/df."""
    polynomials = (4, [1, 1]), (96, [3, -7, -5, -3]), (384, [1, -11, 14, 6, -3, -15])
    terms = [
        np.polyval(coefficients, t * t) / divisor * float(prod(range(k, k + order))) * df ** -(k + order)
        for k, (divisor, coefficients) in enumerate(polynomials, 1)
    ]
    return -((-1) ** order) * t * np.exp(-t * t / 2) / np.sqrt(2 * pi) * sum(terms)


@on_vectors
def stdtr_by_shape(df: Any, t: Any, orders: tuple[int]) -> Any:
    """The tail beyond t is betainc(df/2, 1/2, x)/2, with x = df/(df + t*t)."""
    shape, ratio = (orders[0], 0), t / np.sqrt(df)
    length = np.hypot(1, ratio)
    x, y = (1 / length) ** 2, (ratio / length) ** 2
    log_x = np.where(abs(ratio) < 1, -np.log1p(ratio * ratio), -2 * np.log(length))
    a = Jet.of(df / 2, shape, 0)
    growth = (a - a.value) / a.value
    spread = 1 + x * growth
    scale = np.exp(a.value * log_x - betaln(a.value, np.array(0.5))) * (abs(ratio) / length)
    logs = (y * growth / spread).log1p() + log_x, np.log(y) - (x * growth).log1p()
    nearly_normal = df > 1e4 * (1 + t**4)  # Here the terms of the derivative would cancel.
    valid = (df > 0) & ~np.isnan(t) & ~nearly_normal
    tail = _beta_derivative(a, 0 * a + 0.5, x * (1 + growth) / spread, y / spread, *logs, scale, valid)
    return np.where(nearly_normal, _fisher_derivative(df, t, orders[0]), -np.sign(t) * tail / 2 ** (orders[0] + 1))


def precise_gammainc(mp: Any, a: Any, x: Any, orders: tuple[int] = (0,), upper: bool = False) -> Any:
    if a <= 0 or x < 0:
        return mp.nan
    is_lower = x < a + 1

    def tail(a: Any) -> Any:
        if is_lower:
            return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        return mp.gammainc(a, x, regularized=True)

    return _from_tail(mp, tail, (a,), orders, is_lower != upper)


def _precise_beta_tail(mp: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
    return x**a * y**b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def precise_betainc(mp: Any, a: Any, b: Any, x: Any, orders: tuple[int, int] = (0, 0)) -> Any:
    if a <= 0 or b <= 0 or not 0 <= x <= 1:
        return mp.nan
    y = mp.fsub(1, x, exact=True)
    if x * (b + 1) < y * (a + 1):
        return _from_tail(mp, lambda a, b: _precise_beta_tail(mp, a, b, x, y), (a, b), orders, True)
    return _from_tail(mp, lambda a, b: _precise_beta_tail(mp, b, a, y, x), (a, b), orders, False)


def precise_stdtr(mp: Any, df: Any, t: Any, orders: tuple[int] = (0,)) -> Any:
    def tail(df: Any) -> Any:
        x, y = df / (df + t * t), t * t / (df + t * t)
        if t * t > 3:
            return _precise_beta_tail(mp, df / 2, 0.5, x, y) / 2
        return (1 - _precise_beta_tail(mp, 0.5, df / 2, y, x)) / 2

    return _from_tail(mp, tail, (df,), orders, t < 0) if df > 0 else mp.nan


def _from_tail(mp: Any, tail: Any, shapes: tuple[Any, ...], orders: tuple[int, ...], is_wanted: bool) -> Any:
    """A derivative of `tail` if that `is_wanted`, and otherwise of 1 - tail."""
    found = mp.diff(tail, shapes, orders) if any(orders) else tail(*shapes)
    return found if is_wanted else (not any(orders)) - found
