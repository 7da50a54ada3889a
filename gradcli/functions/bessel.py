"""Bessel functions."""

from __future__ import annotations

from functools import partial
from typing import Any

from gradcli.errors import UsageError
from gradcli.functions import bessel_kernels as kernels
from gradcli.functions.arguments import as_inexact, as_real, widened
from gradcli.functions.elementwise import FLOOR
from gradcli.functions.registry import Function, across_cut, function, register
from gradcli.functions.special import from_scipy, real_floats, scipy_kernel
from gradcli.functions.transcendental import left_of
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import absolute, add, equal, sign
from gradcli.ops.constants import uniform_value
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.markers import AT_KINK, kink, kinked_by_rule, met_kink

# Twice a function's slope is its neighbours of the order below and the order above, with these signs. Unlike the forms
# that divide by x, that is as accurate at 0 as anywhere.
_SIGNS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}


def _of_whole_order(kind: str, x: Node, n: int) -> Node:
    return _WHOLE[kind][n](x) if n < 2 else _WHOLE[kind][2](x, n=n)


def _whole_order_tangent(kind: str, t: Node, y: Node, x: Node, n: int) -> Node:
    above = _of_whole_order(kind, x, n + 1) if kind == "i" else -_of_whole_order(kind, x, n + 1)
    return t * (0.5 * _of_whole_order(kind, x, n - 1) + 0.5 * above if n else above)


def _whole_orders(kind: str, adjective: str) -> tuple[Elementwise, ...]:
    """The primitives of orders 0 and 1, and the one that takes a higher order as a parameter."""

    def precise(mp: Any, x: Any, n: int) -> Any:
        return kernels.precise_bessel(kind, mp, n, x)

    def named(n: int) -> Elementwise:
        summary = f"The {adjective}Bessel function of the first kind, of order {n}."
        run, rule = partial(kernels.of_low_order, kind=kind, n=n), partial(_whole_order_tangent, kind, n=n)
        return from_scipy(f"{kind}{n}", rule, summary, run, takes="f", precise=partial(precise, n=n))

    higher = Elementwise(
        f"bessel_{kind}",
        lambda x, n: kernels.bessel(float(n), x, kind=kind),
        partial(_whole_order_tangent, kind),
        takes="f",
        precise=precise,
        signals=False,
    )
    return named(0), named(1), higher


_WHOLE = {"i": _whole_orders("i", "modified "), "j": _whole_orders("j", "")}
BESSEL_I, BESSEL_J = _WHOLE["i"][2], _WHOLE["j"][2]


def _shifted(v: Node, step: int) -> Node:
    """v + step, such that a step down and a step up lead back to one node. That keeps high orders cheap."""
    if v.op is add and not v.args[1].shape and (earlier := uniform_value(v.args[1])) is not None and not earlier.imag:
        v, step = (v.args[0], step + int(earlier.real)) if earlier.real % 1 == 0 else (v, step)
    return v + step if step else v


def _of_any_order(kind: str, summary: str) -> None:
    name, (below, above) = f"{kind}v", _SIGNS[kind]

    def by_order(t: Node, y: Node, v: Node, x: Node) -> Node:
        hint = "type the order into the program, leave it out of --wrt, or use stop_gradient"
        raise UsageError(f"the derivative of {name} by its order is not supported", y.span, hint)

    def by_argument(t: Node, y: Node, v: Node, x: Node) -> Node:
        return t * (below / 2 * op(_shifted(v, -1), x) + above / 2 * op(_shifted(v, 1), x))

    @widened
    def build(v: Any, z: Any) -> Node:
        order = as_real(as_inexact(v), f"the order of {name}")
        y = op(order, as_inexact(z))
        has_cut = kind in "yk" or ~equal(order, FLOOR(order))
        return across_cut(y, y.args[1], lambda re, im: left_of(0)(re, im) & has_cut)

    op = Elementwise(
        name,
        partial(kernels.bessel, kind=kind),
        by_order,
        by_argument,
        precise=partial(kernels.precise_bessel, kind),
        signals=False,
        poles=lambda v, x: x == 0,
        numpy_name=f"scipy.special.{name}",
    )
    examples = f"{name}(1.3, 5*p)", f"{name}(arange(4) - {1 if kind in 'ji' else 0.5}, p)"
    register(Function(name, "special", build, f"{summary}, of real order v. It has no derivative by v.", examples))


_of_any_order("j", "The Bessel function of the first kind")
_of_any_order("y", "The Bessel function of the second kind")
_of_any_order("i", "The modified Bessel function of the first kind")
_of_any_order("k", "The modified Bessel function of the second kind")


def _scaled_tangent(t: Node, y: Node, x: Node, n: int, order: int = 0) -> Node:
    slope = SCALED_DERIVATIVE(x, n=n, order=order + 1)
    # i0e has a kink at 0, and so has the slope of i1e.
    return t * (met_kink(slope, equal(x, 0), AT_KINK._replace(continuous=False)) if n and order else slope)


def _scaled_closed_form(x: Node, n: int, order: int) -> Node:
    """From the differential equation of i0e on the right of 0, where i1e = i0e + i0e'."""
    size = absolute(x)
    slopes = [I0E(x), sign(x) * I1E(x) - I0E(x)]
    for k in range(order + n - 1):
        slopes.append(-((k + 1 + 2 * size) * slopes[-1] + (2 * k + 1) * slopes[-2]) / size)
    right = slopes[order] + slopes[order + 1] if n else slopes[order]
    return sign(x) * right if (n + order) % 2 else right


def _scaled(n: int) -> Elementwise:
    return Elementwise(
        f"i{n}e",
        scipy_kernel(f"i{n}e"),
        partial(_scaled_tangent, n=n),
        takes="f",
        precise=partial(kernels.precise_scaled, n=n, order=0),
        signals=False,
        numpy_name=f"scipy.special.i{n}e",
    )


I0E, I1E = _scaled(0), _scaled(1)
SCALED_DERIVATIVE = Elementwise(
    "scaled_bessel_derivative",
    kernels.scaled_derivative,
    _scaled_tangent,
    takes="f",
    precise=kernels.precise_scaled,
    signals=False,
    closed_form=_scaled_closed_form,
)


@function("special", "i0e(5*x)")
def i0e(x: Any) -> Node:
    """exp(-abs(x))*i0(x), without overflow. Its derivative at 0 is 0."""
    (x,) = real_floats("i0e", x)
    return kink(I0E(x), equal(x, 0), AT_KINK)


@function("special", "i1e(5*x)")
def i1e(x: Any) -> Node:
    """exp(-abs(x))*i1(x), without overflow."""
    return kinked_by_rule(I1E(*real_floats("i1e", x)))
