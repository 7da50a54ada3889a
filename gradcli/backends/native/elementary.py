"""Exponentials, logarithms, powers and the circular and hyperbolic functions, without calls or tables."""

from __future__ import annotations

import struct
from math import log, pi, sqrt

from gradcli.backends.native.builder import Term
from gradcli.backends.native.vector_math import (
    format_of,
    inline,
    inline_where,
    library_call,
    polynomial,
    unless,
    with_sign_of,
)

# Constants as sums of floats, each holding what the last left over.
_LN2 = {"f8": (0.6931471805599453, 2.3190468138462996e-17), "f4": (0.6931471824645996, -1.9046542121259336e-09)}
_HALF_PI = {
    "f8": (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
    "f4": (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
}
_HEADROOM = 64  # This many more bits of exponent keep a power of two normal where the result is subnormal.
_LOG10_E = (0.4342944819032518, 1.098319650216765e-17)
_TWO_THIRDS = (2 / 3, 3.700743415417188e-17)


def _exponential_parts(x: Term, correction: Term | None = None, binary: bool = False) -> tuple[Term, Term, Term]:
    """(p, s, t) with exp(x) = (1 + p)*s*t. Two powers of two reach both the subnormals and overflow."""
    form = format_of(x)
    unit = 1.0 if binary else log(2)
    decays = x.sign < 0  # If x is never positive, t can be a constant.
    x = x.at_least(-(form.bias + form.fraction_bits + 3) * unit)
    x = x if decays else x.at_most((form.bias + 2) * unit)
    rounder = form.rounder + form.bias + (_HEADROOM if decays else form.bias)
    shifted = x.fma(1 / unit, rounder)
    n = shifted - rounder
    high, low = _LN2[x.dtype]
    r = (x - n) * log(2) if binary else n.fma(-low, n.fma(-high, x))
    if correction is not None:
        r = r + correction
    p, whole = (r * r).fma(polynomial("exp", r), r), shifted.bits << form.fraction_bits
    if decays:
        return p, whole.as_float, x.like(2.0**-_HEADROOM)
    s = (shifted.bits >> 1) << form.fraction_bits
    return p, s.as_float, (whole - s).as_float


@inline
def exp(x: Term) -> Term:
    p, s, t = _exponential_parts(x)
    return p.fma(s, s) * t


@inline
def exp2(x: Term) -> Term:
    p, s, t = _exponential_parts(x, binary=True)
    return p.fma(s, s) * t


def _reciprocal_of_power(power: Term) -> Term:
    form = format_of(power)
    return ((2 * form.bias << form.fraction_bits) - power.bits).as_float


@inline
def expm1(x: Term) -> Term:
    p, s, t = _exponential_parts(x)
    return with_sign_of(p.fma(s, s - _reciprocal_of_power(t)) * t, x)


@inline
def tanh(x: Term) -> Term:
    # The same exponential as its derivative's, which a kernel then computes once.
    factor, base = x.builder.multiples.get(x.text, (1.0, x))
    p, s, t = _exponential_parts(-abs(base) if abs(factor) == 0.5 else -2.0 * abs(x))
    scale = s * t
    less_one = p.fma(scale, scale - 1.0)
    return with_sign_of(less_one / (less_one + 2.0), x)


def _short_of_overflow(x: Term) -> Term:
    return abs(x) < log(format_of(x).huge)


@inline_where(_short_of_overflow)
def sinh(x: Term) -> Term:
    m = expm1(abs(x))
    return with_sign_of(0.5 * (m + m / (m + 1.0)), x)


@inline_where(_short_of_overflow)
def cosh(x: Term) -> Term:
    return 0.5 * exp(abs(x)) + 0.5 / exp(abs(x))


def _nearest_power(x: Term) -> tuple[Term, Term]:
    """(k, 2**-k) with x*2**-k between sqrt(1/2) and sqrt(2)."""
    form = format_of(x)
    root = int.from_bytes(struct.pack(">d" if x.dtype == "f8" else ">f", sqrt(0.5)))
    exponent = (x.bits + ((form.bias << form.fraction_bits) - root)) >> form.fraction_bits
    k = (exponent | x.like(form.rounder).bits).as_float - (form.rounder + form.bias)
    return k, _reciprocal_of_power((exponent << form.fraction_bits).as_float)


def _log_near_one(f: Term) -> Term:
    """log(1 + f) = 2*atanh(s), arranged so that the rounding of s hardly matters."""
    s = f / (f + 2.0)
    z = s * s
    return s.fma(z.fma(polynomial("log", z), -f), f)


def _logarithm(k: Term, f: Term) -> Term:
    high, low = _LN2[f.dtype]
    return k.fma(high, k.fma(low, _log_near_one(f)))


def unguarded_log(x: Term) -> Term:
    """For `is_moderate` arguments."""
    k, scale = _nearest_power(x)
    return _logarithm(k, x.fma(scale, -1.0))


def unguarded_log1p(x: Term) -> Term:
    k, scale = _nearest_power(x + 1.0)
    return with_sign_of(_logarithm(k, x.fma(scale, scale - 1.0)), x)


def is_moderate(x: Term) -> Term:
    """Positive, and far from both ends of the range."""
    return (x >= format_of(x).tiny) & (x < format_of(x).huge)


@inline_where(is_moderate)
def log_(x: Term) -> Term:
    return unguarded_log(x)


@inline_where(is_moderate)
def log2(x: Term) -> Term:
    k, scale = _nearest_power(x)
    return _log_near_one(x.fma(scale, -1.0)).fma(1 / log(2), k)


@inline_where(lambda x: (x > -1.0) & (x < format_of(x).huge))
def log1p(x: Term) -> Term:
    return unguarded_log1p(x)


def _exact_sum(large: Term, small: Term) -> tuple[Term, Term]:
    total = large + small
    return total, (large - total) + small


def exact_product(a: Term, b: Term | float) -> tuple[Term, Term]:
    product = a * b
    return product, a.fma(b, -product)


def _long_logarithm(x: Term) -> tuple[Term, Term]:
    """log(x) as the sum of two float64, to about 64 bits, since a power multiplies its error by up to 700."""
    k, scale = _nearest_power(x)
    f = x.fma(scale, -1.0)
    divisor, divisor_low = _exact_sum(f.like(2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    s_low = (-s).fma(divisor_low, (-s).fma(divisor, f)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    cube_low = z_low.fma(s, (3.0 * z).fma(s_low, cube_low))
    third, third_low = exact_product(cube, _TWO_THIRDS[0])
    rest = cube.fma(z.fma(polynomial("long_log", z), _TWO_THIRDS[1]), cube_low.fma(_TWO_THIRDS[0], third_low))
    whole, whole_low = exact_product(k, _LN2["f8"][0])
    near, near_low = _exact_sum(2.0 * s, third)
    total, total_low = _exact_sum(whole, near)
    return _exact_sum(total, s_low.fma(2.0, rest) + k.fma(_LN2["f8"][1], whole_low) + near_low + total_low)


def logarithm_for_power(x: Term) -> tuple[Term, ...]:
    """The part of a power that depends on its base alone, so that it can be written ahead of a loop."""
    size = is_moderate(abs(x)).choose(abs(x), 1.0)
    return (unguarded_log(size.cast("f8")),) if x.dtype == "f4" else _long_logarithm(size)


@inline
def pow_(x: Term, y: Term) -> Term:
    """A negative base is ordinary if the exponent is whole."""
    is_whole = y.intrinsic("floor").test("eq", y)
    ordinary = is_moderate(abs(x)) & (abs(y) < 1e9) & ((x > 0.0) | is_whole)
    power = ordinary.choose(y, 0.0)
    if x.dtype == "f4":
        size = exp(power.cast("f8") * logarithm_for_power(x)[0]).cast("f4")
    else:
        high, low = logarithm_for_power(x)
        product, product_low = exact_product(power, high)
        p, s, t = _exponential_parts(product, power.fma(low, product_low))
        size = p.fma(s, s) * t
    is_odd = (power * 0.5).intrinsic("floor").test("ne", power * 0.5)
    usual = (is_odd & (x < 0.0)).choose(-size, size)
    return unless(ordinary, usual, lambda: library_call("pow", [x, y], ordinary, usual))


@inline_where(is_moderate)
def log10(x: Term) -> Term:
    """With digits to spare, so that powers of ten give whole numbers."""
    if x.dtype == "f4":
        return (unguarded_log(x.cast("f8")) * _LOG10_E[0]).cast("f4")
    high, low = _long_logarithm(x)
    return high.fma(_LOG10_E[0], high.fma(_LOG10_E[1], low * _LOG10_E[0]))


@inline_where(lambda x: is_moderate(abs(x)) & (abs(x) > format_of(x).tiny * 2.0**60))
def cbrt(x: Term) -> Term:
    guess = exp(unguarded_log(abs(x)) * (1 / 3))
    square, square_low = exact_product(guess, guess)
    excess = square_low.fma(guess, square.fma(guess, -abs(x)))
    return with_sign_of(guess - excess / (3.0 * square), x)


def _quadrant(x: Term) -> tuple[Term, Term, Term]:
    """The sine and cosine of what is left of abs(x) after whole quarter turns, and bits that end in their number."""
    rounder = format_of(x).rounder
    shifted = abs(x).fma(2 / pi, rounder)
    n, r = shifted - rounder, abs(x)
    for part in _HALF_PI[x.dtype]:
        r = n.fma(-part, r)
    z = r * r
    return (r * z).fma(polynomial("sin", z), r), z.fma(polynomial("cos", z), 1.0), shifted.bits


def _sign_bit(x: Term) -> Term:
    return x.bits & x.like(-0.0).bits


def _turned(x: Term, quarters: int) -> Term:
    """The bits of sin(abs(x) + quarters*pi/2)."""
    sine, cosine, turns = _quadrant(x)
    top = 8 * int(x.dtype[1]) - 1
    odd = (turns << top).cast("i" + x.dtype[1]) < 0
    value = odd.choose(sine, cosine) if quarters else odd.choose(cosine, sine)
    return value.bits ^ _sign_bit(((turns + quarters) << top - 1).as_float)


def _few_turns(x: Term) -> Term:
    return abs(x) < (2.0**30 if x.dtype == "f8" else 2.0**17)


@inline_where(_few_turns)
def sin(x: Term) -> Term:
    return (_turned(x, 0) ^ _sign_bit(x)).as_float


@inline_where(_few_turns)
def cos(x: Term) -> Term:
    return _turned(x, 1).as_float


@inline_where(_few_turns)
def tan(x: Term) -> Term:
    return (_turned(x, 0) ^ _sign_bit(x)).as_float / _turned(x, 1).as_float


def _angle(y: Term, x: Term) -> Term:
    """arctan2, for a point that is finite and not the origin."""
    steep = abs(y) > abs(x)
    small, large = steep.choose(abs(x), abs(y)), steep.choose(abs(y), abs(x))
    far = small > large * (sqrt(2) - 1)
    t = far.choose(small - large, small) / far.choose(small + large, large)
    # The angle is a whole number of eighths of a turn, plus or minus arctan(t).
    eighths = far.choose(t.like(1.0), 0.0)
    eighths, t = steep.choose(2.0 - eighths, eighths), steep.choose(-t, t)
    eighths, t = (x < 0.0).choose(4.0 - eighths, eighths), (x < 0.0).choose(-t, t)
    z = t * t
    high, low = _HALF_PI[x.dtype][:2]
    return with_sign_of(eighths.fma(high / 2, eighths.fma(low / 2, (t * z).fma(polynomial("arctan", z), t))), y)


@inline
def arctan(x: Term) -> Term:
    huge = format_of(x).huge
    return _angle(x.at_most(huge).at_least(-huge), x.like(1.0))


@inline_where(lambda y, x: is_moderate(abs(x).at_least(abs(y))) & (abs(y) < format_of(x).huge))
def arctan2(y: Term, x: Term) -> Term:
    return _angle(y, x)


@inline
def arcsin(x: Term) -> Term:
    return _angle(x, ((1.0 - x) * (1.0 + x)).intrinsic("sqrt"))


@inline
def arccos(x: Term) -> Term:
    return _angle(((1.0 - x) * (1.0 + x)).intrinsic("sqrt"), x)


def _can_square(x: Term) -> Term:
    return abs(x) < sqrt(format_of(x).huge)


@inline_where(_can_square)
def arcsinh(x: Term) -> Term:
    return with_sign_of(unguarded_log1p(abs(x) + x * x / (1.0 + x.fma(x, 1.0).intrinsic("sqrt"))), x)


@inline_where(lambda x: _can_square(x) & (x >= 1.0))
def arccosh(x: Term) -> Term:
    above = x - 1.0
    return unguarded_log1p(above + above.fma(above, above + above).intrinsic("sqrt"))


@inline_where(lambda x: abs(x) < 1.0, harmless=0.0)
def arctanh(x: Term) -> Term:
    return with_sign_of(0.5 * unguarded_log1p(2.0 * abs(x) / (1.0 - abs(x))), x)


def _squares_keep_digits(a: Term, b: Term) -> Term:
    larger = abs(a).at_least(abs(b))
    return _can_square(a) & _can_square(b) & ((larger > 2.0**20 / sqrt(format_of(a).huge)) | larger.test("eq", 0.0))


@inline_where(_squares_keep_digits)
def hypot(a: Term, b: Term) -> Term:
    return a.fma(a, b * b).intrinsic("sqrt")


@inline
def lorentzian(x: Term) -> Term:
    scale = _can_square(x).choose(x.like(1.0), 2.0 ** -(format_of(x).bias // 2 + 3))  # so that nothing overflows
    scaled = x * scale
    return scale / scaled.fma(scaled, scale * scale) * scale
