"""The error function, the gamma function and their relatives, without calls or tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import comb, factorial, log, pi, sqrt

from gradcli.backends.native.builder import Term
from gradcli.backends.native.elementary import exact_product, exp, is_moderate, log1p, log_, pow_, tan, unguarded_log
from gradcli.backends.native.vector_math import (
    INLINE,
    Form,
    format_of,
    horner,
    inline,
    inline_where,
    polynomial,
    unless,
    with_sign_of,
)

_ERFCX_CENTRE = 4.0
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)
_ASYMPTOTIC = 8  # from here on, the gamma family has series in 1/x
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_POLYGAMMA_ORDERS = range(1, 5)


def _in_float64(form: Form) -> Form:
    return lambda x: form(x.cast("f8")).cast(x.dtype)


def _erfcx(x: Term) -> Term:
    """exp(x*x)*erfc(x), for x >= 0. Times x + 1/2, it is nearly constant."""
    x = x.at_most(format_of(x).huge)
    return (polynomial("erfcx", (x - _ERFCX_CENTRE) / (x + _ERFCX_CENTRE)) + 0.5) / (x + 0.5)


def _times_gaussian(factor: Term, x: Term, scale: float) -> Term:
    """factor*exp(-scale*x*x). The exponential is the one that a derivative needs too; the factor makes up for the
    rounding of its square."""
    size = abs(x).at_most(64.0)
    lost = exact_product(size, size)[1]
    return factor.fma(lost * -scale, factor) * exp(-(x * x) if scale == 1 else -scale * (x * x))


def _erfc_of_size(x: Term) -> Term:
    return _times_gaussian(_erfcx(abs(x)), x, 1.0)


@inline
def erfc(x: Term) -> Term:
    return (x < 0.0).choose(2.0 - _erfc_of_size(x), _erfc_of_size(x))


@inline
def erf(x: Term) -> Term:
    near = abs(x).at_most(1.0)
    size = (abs(x) < 1.0).choose(polynomial("erf", near * near).fma(near, near), 1.0 - _erfc_of_size(x))
    return with_sign_of(size, x)


def _tail_ratio(x: Term) -> Term:
    """ndtr(-abs(x))*exp(x*x/2)."""
    return 0.5 * _erfcx(abs(x) * sqrt(0.5))


@inline
def ndtr(x: Term) -> Term:
    tail = _times_gaussian(_tail_ratio(x), x, 0.5)
    return (x > 0.0).choose(1.0 - tail, tail)


@inline
def log_ndtr(x: Term) -> Term:
    left = x.at_most(0.0)
    tail = _times_gaussian(_tail_ratio(x), x, 0.5)
    return (x > 0.0).choose(log1p(-tail), left.fma(left * -0.5, log_(_tail_ratio(x))))


@inline
def log_ndtr_derivative_1(x: Term) -> Term:
    peak = x.like(1 / sqrt(2 * pi))
    slope = (x > 0.0).choose(_times_gaussian(peak, x, 0.5), peak) / (x > 0.0).choose(ndtr(x), _tail_ratio(x))
    return (x < -1e20).choose(-x, slope)


@inline
def erfinv(x: Term) -> Term:
    """Over x, it is smooth in w = -log(1 - x*x), and in the tails in the root of that."""
    inside = abs(x) < 1.0
    size = inside.choose(abs(x), 0.0)
    w = -unguarded_log((1.0 - size) * (1.0 + size))
    central = polynomial("erfinv", w.at_most(6.25) - 3.125) * x

    def anywhere() -> Term:
        root = w.at_least(6.25).intrinsic("sqrt")
        tail = polynomial("erfinv_tail", root - 4.25) * root * x
        beyond = x / inside.choose(1.0, 1.0 - abs(x)).intrinsic("sqrt")  # It is infinite or NaN, and raises the flag.
        return inside.choose((w < 6.25).choose(central, tail), beyond)

    return unless(inside & (w < 6.25), central, anywhere)


def _shifted_to_two(x: Term) -> tuple[Term, Term, Term]:
    """(t, factors, below): gamma(x) is gamma(2 + t) times the factors, or over them where `below`. abs(t) <= 1/2."""
    near = x.at_most(_ASYMPTOTIC)
    whole = near.intrinsic("rint")
    factors = (whole > 2.5).choose(near - 1.0, 1.0)
    for k in range(2, _ASYMPTOTIC - 1):
        factors = factors * (whole > k + 1.5).choose(near - k, 1.0)
    below = whole < 1.5
    return near - whole, (whole < 0.5).choose(near.fma(near, near), below.choose(near, factors)), below


def _stirling(x: Term) -> Term:
    """What Stirling's formula lacks of gammaln."""
    inverse = 1.0 / x.at_least(_ASYMPTOTIC)
    return inverse * polynomial("stirling", inverse * inverse)


@inline_where(lambda x: is_moderate(x) & (x < 1e300))
def gammaln(x: Term) -> Term:
    (t, factors, below), is_far = _shifted_to_two(x), x > _ASYMPTOTIC
    logarithm = unguarded_log(is_far.choose(x, factors))
    close = t.fma(polynomial("gammaln", t), below.choose(-logarithm, logarithm))
    return is_far.choose((x - 0.5).fma(logarithm - 1.0, _stirling(x) + (log(2 * pi) - 1) / 2), close)


# The C library's factorials are exact.
@inline_where(lambda x: is_moderate(x) & (x < 171.0) & x.test("ne", x.intrinsic("rint")))
def gamma(x: Term) -> Term:
    (t, factors, below), is_far = _shifted_to_two(x), x > _ASYMPTOTIC
    smooth = exp(is_far.choose(_stirling(x), t * polynomial("gammaln", t)))
    root = pow_(x, x.fma(0.5, -0.25))
    far = root * exp(-x) * root * sqrt(2 * pi)
    return smooth * is_far.choose(far, below.choose(1.0 / factors, factors))


def _cotangent(x: Term) -> Term:
    """cot(pi*x), and 1 at a whole number."""
    offset = x - x.intrinsic("rint")
    offset = offset.test("eq", 0.0).choose(0.25, offset)
    near_pole = abs(offset) < 0.25
    tangent = tan(near_pole.choose(offset, with_sign_of(x.like(0.5), offset) - offset) * pi)
    return near_pole.choose(1.0 / near_pole.choose(tangent, 1.0), tangent)


def _reflected(x: Term, n: int, positive: Callable[[Term], Term]) -> Term:
    """The n-th derivative of digamma, from its form for x >= 0."""
    left = x < 0.0
    usual = positive(left.choose(1.0 - x, x))

    def everywhere() -> Term:
        z = left.choose(x, -0.5)
        # Each derivative of cot(pi*z) is a polynomial in it; these are its coefficients, from the constant up.
        coefficients = [0.0, pi]
        for _ in range(n):
            slopes = [-pi * power * c for power, c in enumerate(coefficients)][1:]
            coefficients = [a + b for a, b in zip([*slopes, 0.0, 0.0], [0.0, 0.0, *slopes])]
        total = horner(coefficients, _cotangent(z))
        at_pole = z.test("eq", z.intrinsic("rint"))
        away = at_pole.choose(0.0, z)
        pole = (1.0 if n % 2 else away) / abs(away)  # Dividing by zero raises the flag.
        return left.choose(at_pole.choose(pole, (-usual if n % 2 else usual) - total), usual)

    return unless(~left, usual, everywhere)


def _positive_digamma(x: Term) -> Term:
    # digamma(x) is its value between 1 and 2, plus a few reciprocals, which are summed as one fraction.
    near, below, is_far = x.at_most(_ASYMPTOTIC), x < 1.0, x > _ASYMPTOTIC
    top, bottom = below.choose(x.like(-1.0), 0.0), below.choose(near, 1.0)
    for k in range(1, _ASYMPTOTIC):
        used = near >= k + 1.0
        top, bottom = used.choose(top.fma(near - k, bottom), top), used.choose(bottom * (near - k), bottom)
    fraction = near - near.intrinsic("floor")
    from_root = (fraction - (_DIGAMMA_ROOT[0] - 1)) - _DIGAMMA_ROOT[1]
    ratio = is_far.choose(1.0, top) / is_far.choose(x, bottom)
    inverse = is_far.choose(ratio, 0.0)
    series = inverse * inverse.fma(polynomial("digamma_far", inverse * inverse), -0.5)
    far = log_(x.at_least(_ASYMPTOTIC)) + series
    return is_far.choose(far, from_root.fma(polynomial("digamma", fraction - 0.5), ratio))


def _power(x: Term, n: int) -> Term:
    return x if n == 1 else _power(x, n // 2) * _power(x, n - n // 2)


def _polygamma(x: Term, n: int) -> Term:
    def positive(x: Term) -> Term:
        """Hurwitz's zeta function, by Euler and Maclaurin."""
        direct = _ASYMPTOTIC + n
        step = 1.0 / (x + direct)
        series = x.like(0.0)
        for j, bernoulli in reversed(list(enumerate(_BERNOULLI, 1))):
            series = series.fma(step * step, bernoulli * comb(2 * j + n - 1, n) / (2 * j))
        total = series.fma(step, 0.5).fma(step, 1 / n) * _power(step, n)
        for k in reversed(range(direct)):
            total = total + _power(1.0 / (x + k), n + 1)
        return total * ((-1) ** (n + 1) * factorial(n))

    return _reflected(x, n, positive)


def _modified_bessel(x: Term, order: int) -> Term:
    near, far = abs(x).at_most(8.0), abs(x).at_least(8.0).at_most(800.0)  # It has overflowed by then.
    close = polynomial(f"i{order}", near * near)
    root = exp(0.5 * far)  # in two factors, so that nothing overflows before the result does
    distant = polynomial(f"i{order}_far", 16.0 / far - 1.0) / far.intrinsic("sqrt") * root * root
    size = (abs(x) < 8.0).choose(close * near if order else close, distant)
    return with_sign_of(size, x) if order else size


# These are computed in float64, whatever the dtype.
_WIDENED: dict[str, Form] = {"gammaln": gammaln, "gamma": gamma}
_WIDENED["digamma"] = partial(_reflected, n=0, positive=_positive_digamma)
_WIDENED |= {f"polygamma_{n}": partial(_polygamma, n=n) for n in _POLYGAMMA_ORDERS}
_WIDENED |= {f"i{order}": partial(_modified_bessel, order=order) for order in (0, 1)}
INLINE.update({name: _in_float64(form) for name, form in _WIDENED.items()})
