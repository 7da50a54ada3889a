"""Special functions. Their primitives have SciPy's names."""

from __future__ import annotations

from typing import Any

from gradcli.dtypes import real_dtype
from gradcli.errors import UsageError
from gradcli.functions import special_kernels as kernels
from gradcli.functions.arguments import as_choice, as_inexact, as_int, as_operand, as_real, as_real_float, widened
from gradcli.functions.powers import power
from gradcli.functions.registry import function, pointwise
from gradcli.functions.transcendental import exp, log, log1p, real_domain, sigmoid, sqrt
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.arithmetic import absolute, discard, equal, isnan, minimum, where
from gradcli.ops.constants import PI, Exact, scalar
from gradcli.ops.elementwise import Elementwise, Partial, cast, promoted
from gradcli.ops.markers import undefined_where

_HIGHEST_POLYGAMMA = 170  # the next factorial overflows


def scipy_kernel(name: str) -> Kernel:
    def run(*arrays: Any, **params: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*params.values(), *arrays)

    return run


def from_scipy(name: str, partial: Partial, summary: str, run: Kernel | None = None, **record: Any) -> Elementwise:
    """Define a function of one operand that scipy.special has. `run` replaces a kernel that loses digits."""
    record |= {"summary": summary, "family": "special", "signals": False}
    record.setdefault("numpy_name", f"scipy.special.{name}")
    return pointwise(name, run or scipy_kernel(name), partial, **record)


def real_floats(name: str, *values: Any) -> list[Node]:
    """The operands of a special function of real numbers. Integers become float64."""
    return promoted(*[as_real(as_inexact(value), name) for value in values])


def _gamma_poles(x: Any) -> Any:
    return (x == x.real // 1) & (x.real <= 0)


def _root_pi(like: Node, times: int = 1) -> Node:
    return sqrt(times * scalar(PI, real_dtype(like.dtype)))


def _erf_slope(x: Node) -> Node:
    return exp(-(x * x)) * (2 / _root_pi(x))


def _logit(p: Node) -> Node:
    size = log1p(absolute(1 - 2 * p) / minimum(p, 1 - p))
    return where(p < 0.5, -size, size)


def _times_log(name: str, logarithm: Elementwise, offset: int, summary: str) -> None:
    """Define x1*logarithm(x2), where the logarithm is that of offset + x2."""

    def value(a: Node, b: Node) -> Node:
        return a * logarithm(where(equal(a, 0) & ~isnan(b), 1, b))

    def through_logarithm(t: Node, y: Node, a: Node, b: Node) -> Node:
        inner = offset + b if offset else b
        idle = equal(a, 0) & equal(inner, 0)
        divisor = real_domain(where(idle, 1, inner), lambda: (inner < 0) & ~equal(a, 0))
        return t * (discard(idle, a) / divisor)

    rules = (lambda t, y, a, b: t * logarithm(b), through_logarithm)
    pointwise(
        name,
        None,
        *rules,
        expand=value,
        family="special",
        summary=summary,
        example="x, p",
        numpy_name=f"scipy.special.{name}",
    )


# fmt: off
POLYGAMMA: Elementwise = Elementwise(
    "polygamma", kernels.polygamma, lambda t, y, x, n: t * nth_polygamma(x, n + 1), signals=False,
    precise=kernels.precise_polygamma, poles=_gamma_poles)
LOG_NDTR_DERIVATIVE: Elementwise = Elementwise(
    "log_ndtr_derivative", kernels.log_ndtr_derivative,
    lambda t, y, x, order: t * LOG_NDTR_DERIVATIVE(x, order=order + 1),
    takes="f", precise=kernels.precise_log_ndtr_derivative, signals=False, saturates=True)
ERFCX_DERIVATIVE: Elementwise = Elementwise(
    "erfcx_derivative", kernels.erfcx_derivative, lambda t, y, x, order: t * ERFCX_DERIVATIVE(x, order=order + 1),
    precise=kernels.precise_erfcx, signals=False,
    closed_form=lambda x, order: kernels.erfcx_upward(x, erfcx(x), 2 / _root_pi(x), order))
# p*(1 - p), whose own rule does not cancel near 1/2
BERNOULLI_VARIANCE = Elementwise(
    "bernoulli_variance", None, lambda t, y, p: t * (1 - 2 * p), expand=lambda p: p * (1 - p))

from_scipy("erf", lambda t, y, x: t * _erf_slope(x), "The error function.", saturates=True)
from_scipy("erfc", lambda t, y, x: t * -_erf_slope(x), "1 - erf(x), accurate for large x.", saturates=True)
from_scipy("erfinv", lambda t, y, x: t * (exp(y * y) * (_root_pi(x) / 2)), "The inverse of erf.", takes="f",
           poles=lambda x: abs(x) == 1)
ndtr = from_scipy("ndtr", lambda t, y, x: t * (exp(-0.5 * (x * x)) / _root_pi(x, 2)),
                  "The standard normal distribution function.", saturates=True,
                  precise=lambda mp, x: mp.erfc(-x / mp.sqrt(2)) / 2)
from_scipy("log_ndtr", lambda t, y, x: t * LOG_NDTR_DERIVATIVE(x, order=1), "log(ndtr(x)), accurate in both tails.",
           takes="f", precise=kernels.precise_log_ndtr, example="5*x")
digamma = from_scipy("digamma", lambda t, y, x: t * POLYGAMMA(x, n=1), "The derivative of gammaln.", kernels.digamma,
                     aliases=("psi",), poles=_gamma_poles)
gamma = from_scipy("gamma", lambda t, y, x: t * (y * digamma(x)), "The gamma function.", poles=_gamma_poles)
gammaln = from_scipy("gammaln", lambda t, y, x: t * digamma(x), "log(abs(gamma(x))), without overflow.",
                     kernels.gammaln, takes="f", precise=lambda mp, x: mp.re(mp.loggamma(x)), aliases=("lgamma",),
                     poles=_gamma_poles)
erfcx: Elementwise = from_scipy(
    "erfcx", lambda t, y, x: t * ERFCX_DERIVATIVE(x, order=1), "exp(x*x)*erfc(x), without overflow or underflow.",
    example="3*x", precise=kernels.precise_erfcx)
from_scipy("erfcinv", lambda t, y, x: t * -(exp(y * y) * (_root_pi(x) / 2)), "The inverse of erfc.", takes="f",
           example="2*p", precise=kernels.precise_erfcinv, poles=lambda x: (x == 0) | (x == 2))
from_scipy("ndtri", lambda t, y, x: t * (exp(0.5 * (y * y)) * _root_pi(x, 2)), "The inverse of ndtr.", takes="f",
           example="p", precise=lambda mp, x: -mp.sqrt(2) * kernels.precise_erfcinv(mp, 2 * x),
           poles=lambda x: (x == 0) | (x == 1))
from_scipy("expi", lambda t, y, x: t * (exp(x) / x), "The exponential integral Ei.", takes="f", precise="ei",
           poles=lambda x: x == 0)
from_scipy("lambertw", lambda t, y, x: t * (exp(-y) / (1 + y)), "The real w above -1 with w*exp(w) = x, for x >= -1/e.",
           kernels.lambertw, takes="f", example="5*p - 0.8", precise=kernels.precise_lambertw)
pointwise("logit", None, lambda t, y, p: t / undefined_where((p < 0) | (p > 1), BERNOULLI_VARIANCE(p)), takes="f",
          expand=_logit, family="special", summary="log(x/(1 - x)), the inverse of sigmoid.", example="p",
          numpy_name="scipy.special.logit")
_times_log("xlogy", log, 0, "x1*log(x2), and 0 where x1 is 0.")
_times_log("xlog1py", log1p, 1, "x1*log1p(x2), and 0 where x1 is 0.")
# fmt: on


def nth_polygamma(x: Any, n: int) -> Node:
    if n > _HIGHEST_POLYGAMMA:
        raise UsageError(f"polygamma is supported up to order {_HIGHEST_POLYGAMMA}, not {n}")
    return POLYGAMMA(x, n=n) if n else digamma(x)


@function("special", "polygamma(1, x)", "polygamma(2, 5*x)", "polygamma(0, z)")
def polygamma(n: Any, x: Any) -> Node:
    """The n-th derivative of digamma, for one whole number n."""
    return nth_polygamma(as_operand(x), as_int(n, "the order n of polygamma", least=0))


@function("neural", "gelu(3*x)", "gelu(x, approximate='tanh')")
@widened
def gelu(x: Any, approximate: Any = "none") -> Node:
    """x*ndtr(x); with approximate='tanh', the usual stand-in for it."""
    x = as_real_float(x, "gelu")
    if as_choice(approximate, "approximate", ("none", "tanh")) == "none":
        return x * ndtr(x)
    cubic = x + Exact(0.044715, "0.044715") * power(x, 3)
    return x * sigmoid(sqrt(8 / cast(PI, x.dtype)) * cubic)
