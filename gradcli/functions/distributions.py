"""The beta function, and the distribution functions of gamma, beta and t variables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gradcli.derive.forward import Tangents
from gradcli.functions import distribution_kernels as kernels
from gradcli.functions.arguments import widened
from gradcli.functions.powers import POW
from gradcli.functions.registry import function
from gradcli.functions.special import digamma, gamma, gammaln, nth_polygamma, real_floats, scipy_kernel
from gradcli.functions.special_kernels import polygamma_rise, precise_polygamma
from gradcli.functions.transcendental import exp, log, log1p, sqrt
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, placeholder
from gradcli.graph.walk import substitute
from gradcli.ops.arithmetic import isinf, where
from gradcli.ops.elementwise import Elementwise, Partial
from gradcli.ops.markers import held, undefined_where
from gradcli.ops.shapes import filled


def _real(name: str, run: Kernel, *partials: Partial, **record: Any) -> Elementwise:
    return Elementwise(name, run, *partials, takes="f", signals=False, **record)


def _precisely(compute: Callable[..., Any]) -> Callable[..., Any]:
    """With the digits that adding the first two operands, or taking the logarithm of their gamma function, costs."""

    def run(mp: Any, a: Any, b: Any, *others: Any, **params: Any) -> Any:
        with mp.extraprec(20 + sum(abs(mp.mag(x)) for x in (a, b) if x and mp.isfinite(x))):
            return compute(mp, a, b, *others, **params)

    return run


def _beta_poles(a: Any, b: Any) -> Any:
    return ((a <= 0) & (a % 1 == 0)) | ((b <= 0) & (b % 1 == 0)) | ((a + b <= 0) & ((a + b) % 1 == 0))


# fmt: off
# polygamma(n, x + step) - polygamma(n, x), which would cancel for a short step
RISE: Elementwise = _real(
    "polygamma_rise", polygamma_rise, lambda t, y, x, step, n: t * RISE(x, step, n=n + 1),
    lambda t, y, x, step, n: t * nth_polygamma(x + step, n + 1), poles=_beta_poles,
    precise=_precisely(lambda mp, x, step, n: precise_polygamma(mp, x + step, n) - precise_polygamma(mp, x, n)),
    closed_form=lambda x, step, n: nth_polygamma(x + step, n) - nth_polygamma(x, n))
BETALN = _real(
    "betaln", kernels.betaln, lambda t, y, a, b: t * -RISE(a, b, n=0), lambda t, y, a, b: t * -RISE(b, a, n=0),
    precise=_precisely(lambda mp, a, b: mp.log(abs(mp.beta(a, b)))), poles=_beta_poles,
    numpy_name="scipy.special.betaln")
BETA = _real(
    "beta", kernels.beta, lambda t, y, a, b: t * -(y * RISE(a, b, n=0)), lambda t, y, a, b: t * -(y * RISE(b, a, n=0)),
    precise=_precisely(lambda mp, a, b: mp.beta(a, b)), poles=_beta_poles, numpy_name="scipy.special.beta")
# The densities keep their digits at large shapes, but their rules divide by x.
GAMMA_DENSITY = _real(
    "gamma_density", kernels.gamma_density, lambda t, y, a, x: t * (y * (log(x) - digamma(a))),
    lambda t, y, a, x: t * (y * ((a - 1 - x) / x)),
    precise=_precisely(lambda mp, a, x: x ** (a - 1) * mp.exp(-x) * mp.rgamma(a)),
    closed_form=lambda a, x: _textbook_gamma_density(a, x))
BETA_DENSITY = _real(
    "beta_density", kernels.beta_density, lambda t, y, a, b, x: t * (y * (log(x) + RISE(a, b, n=0))),
    lambda t, y, a, b, x: t * (y * (log1p(-x) + RISE(b, a, n=0))),
    lambda t, y, a, b, x: t * (y * ((a - 1) / x - (b - 1) / (1 - x))),
    precise=_precisely(lambda mp, a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)),
    closed_form=lambda a, b, x: _textbook_beta_density(a, b, x))
# fmt: on


def _textbook_gamma_density(a: Node, x: Node) -> Node:
    return POW(x, a - 1) * exp(-x) / gamma(a)


def _textbook_beta_density(a: Node, b: Node, x: Node) -> Node:
    return POW(x, a - 1) * POW(1 - x, b - 1) / BETA(a, b)


def _gamma_density(a: Node, x: Node) -> Node:
    """Near 0 it is a power times something smooth, so that its derivatives hold at 0 too."""
    near = x < 1
    small = where(near, x, 0.5)
    at_end = POW(small, a - 1) * (a * exp(-small - gammaln(a + 1)))
    inside = where(isinf(x), 0, GAMMA_DENSITY(a, where(near | isinf(x), 1, x)))
    return where(near, at_end, inside) * undefined_where((x < 0) | (a <= 0), filled(1, (), x.dtype))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    """As `_gamma_density`, from the nearer end. The scale keeps each factor in range."""
    scale, mirrored = held(a + b + 1), x > 0.5
    own, other, distance = where(mirrored, b, a), where(mirrored, a, b), where(mirrored, 1 - x, x)
    near = scale * distance < 1
    small = where(near, distance, 0.5 / scale)
    # With both shapes raised by 1 the beta function has no pole, whose derivatives would cancel.
    logarithm = (other - 1) * log1p(-small) - (own - 1) * log(scale) - BETALN(a + 1, b + 1)
    at_end = POW(scale * small, own - 1) * exp(logarithm) * (a / (a + b) * (b / (a + b + 1)))
    density = where(near, at_end, BETA_DENSITY(a, b, where(near, 0.5, x)))
    return density * undefined_where((distance < 0) | (a <= 0) | (b <= 0), filled(1, (), x.dtype))


def _t_density(df: Node, t: Node) -> Node:
    return exp(-(df + 1) / 2 * log1p(t * t / df) - BETALN(df / 2, 0.5)) / sqrt(df)


def _along_shapes(density: Callable[..., Node], operands: tuple[Node, ...], orders: tuple[int, ...]) -> Node:
    """A partial derivative of a density. It is taken on placeholders, since one operand may depend on another."""
    holders = [placeholder(x.shape, x.dtype, x.weak) for x in operands]
    result: Any = density(*holders)
    for holder, order in zip(holders, orders):
        tangents = Tangents({holder: filled(1, holder.shape, holder.dtype)})
        for _ in range(order):
            [result] = tangents.of([result])
    return substitute([result], dict(zip(holders, operands)))[0]


def _rules(
    by_shape: Callable[..., Node], density: Callable[..., Node], shapes: int, negated: bool = False
) -> list[Partial]:
    """The partials of a distribution function of shapes and a point, and of its derivatives by those shapes."""

    def rule(place: int, t: Node, y: Node, *operands: Node, orders: tuple[int, ...] = (0,) * shapes) -> Node:
        if place < shapes:
            slope = by_shape(*operands, orders=tuple(order + (k == place) for k, order in enumerate(orders)))
        else:
            slope = _along_shapes(density, operands, orders)
        return t * (-slope if negated else slope)

    return [partial(rule, place) for place in range(shapes + 1)]


def _by_shape(name: str, density: Callable[..., Node], shapes: int) -> Elementwise:
    rules = _rules(lambda *operands, orders: op(*operands, orders=orders), density, shapes)
    precise = _precisely(getattr(kernels, f"precise_{name}"))
    op: Elementwise = _real(f"{name}_by_shape", getattr(kernels, f"{name}_by_shape"), *rules, precise=precise)
    return op


def _incomplete_gamma(name: str, upper: bool) -> Elementwise:
    return _real(
        name,
        partial(kernels.gammainc, upper=upper),
        *_rules(_GAMMAINC_BY_SHAPE, _gamma_density, 1, upper),
        textbook=_rules(_GAMMAINC_BY_SHAPE, _textbook_gamma_density, 1, upper),
        precise=_precisely(partial(kernels.precise_gammainc, upper=upper)),
        numpy_name=f"scipy.special.{name}",
    )


_GAMMAINC_BY_SHAPE = _by_shape("gammainc", _gamma_density, 1)
_BETAINC_BY_SHAPE = _by_shape("betainc", _beta_density, 2)
GAMMAINC, GAMMAINCC = _incomplete_gamma("gammainc", False), _incomplete_gamma("gammaincc", True)
BETAINC = _real(
    "betainc",
    scipy_kernel("betainc"),
    *_rules(_BETAINC_BY_SHAPE, _beta_density, 2),
    textbook=_rules(_BETAINC_BY_SHAPE, _textbook_beta_density, 2),
    precise=_precisely(kernels.precise_betainc),
    numpy_name="scipy.special.betainc",
)
STDTR = _real(
    "stdtr",
    kernels.stdtr,
    *_rules(_by_shape("stdtr", _t_density, 1), _t_density, 1),
    precise=_precisely(kernels.precise_stdtr),
    numpy_name="scipy.special.stdtr",
)


@function("special", "beta(5*p, y + 0.07)")
@widened
def beta(a: Any, b: Any) -> Node:
    """gamma(a)*gamma(b)/gamma(a + b)."""
    return BETA(*real_floats("beta", a, b))


@function("special", "betaln(50*p, a)")
@widened
def betaln(a: Any, b: Any) -> Node:
    """log(abs(beta(a, b))), accurate for large arguments."""
    return BETALN(*real_floats("betaln", a, b))


@function("special", "gammainc(3*a, 5*p)", "gammainc(2, 5*p)")
@widened
def gammainc(a: Any, x: Any) -> Node:
    """The regularised lower incomplete gamma function: the distribution function of a gamma variable of shape a."""
    return GAMMAINC(*real_floats("gammainc", a, x))


@function("special", "gammaincc(a, 5*p)")
@widened
def gammaincc(a: Any, x: Any) -> Node:
    """1 - gammainc(a, x), accurate in the tail."""
    return GAMMAINCC(*real_floats("gammaincc", a, x))


@function("special", "betainc(3*a, x + 1, p)", "betainc(2, 0.5, p)")
@widened
def betainc(a: Any, b: Any, x: Any) -> Node:
    """The regularised incomplete beta function: the distribution function of a beta variable."""
    return BETAINC(*real_floats("betainc", a, b, x))


@function("special", "stdtr(5*a, 4*x)", "stdtr(3, x)")
@widened
def stdtr(df: Any, t: Any) -> Node:
    """The distribution function of Student's t, with df degrees of freedom."""
    return STDTR(*real_floats("stdtr", df, t))
