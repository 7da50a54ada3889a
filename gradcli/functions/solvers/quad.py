"""Integrals: the function, and its rules.

    node:  [constants | a, b ] -> [integral]
    body:  [constants | t, dt] -> [f(t) dt, guide]

Under `vmap` the limits are arrays, and so are `t` and `dt`. Since the body holds the factor `dt`, its output may have
any shape, even a sum over the cases. In a derivative, the guide is the user's own integrand, which the method
resolves too: it shows a narrow peak that the derivative, being 0 at its top, may hide. Otherwise the guide is empty.

With `watched`, the body has that many more outputs, and the node only tells whether it jumps where one changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from math import inf
from operator import or_
from typing import Any

from gradcli.control.states import closed, like, mapped_body, pushed
from gradcli.derive.masks import masked
from gradcli.derive.reverse import transpose_linear
from gradcli.dtypes import BOOL, FLOAT, eps
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_real
from gradcli.functions.control import as_function
from gradcli.functions.registry import function
from gradcli.functions.solvers.solver import EPS, Solver, as_pairs, from_pairs, result_dtype, tangent_at, traced
from gradcli.functions.solvers.switches import GENERIC, switches, warned_of_jumps, with_kinks_of
from gradcli.graph.higher_order import Body, close
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, Kernel, Maybe, items, placeholder, total
from gradcli.graph.walk import depends_on
from gradcli.ops.arithmetic import discard, isinf, isnan, keep, nonzero_or_one, sign, where
from gradcli.ops.constants import iota, uniform_value
from gradcli.ops.elementwise import cast, strong
from gradcli.ops.reductions import ANY, all_axes
from gradcli.ops.shapes import all_batched, broadcast, filled, full_mask, voids_like
from gradcli.simplify.rewriter import expand_composites

_SAMPLES = 16


def _stays_inside(node: Node) -> bool:
    """Whether a constant is cheap enough to be computed in the body.

    Reverse mode takes an integral for each constant. If `a` and `cos(a)` were two, theirs could both diverge, where
    the sum does not.
    """
    is_plain = (node.op.elementwise or node.op.moves_data) and node.is_inexact
    is_wide = all(eps(x.dtype) <= EPS for x in (node, *node.args) if x.is_inexact)
    return is_plain and is_wide and all(arg.size <= max(node.size, 16) for arg in node.args)


def _integral(value: Node, guide: Node, t: Node, dt: Node, ends: Sequence[Node], watched: Sequence[Node] = ()) -> Node:
    constants, body = closed([t, dt], [value, guide, *watched], _stays_inside)
    return QUAD(*constants, *ends, body=body, watched=len(watched))


def _moving_ends(node: Node, d_ends: Maybe, t: Node, dt: Node) -> tuple[Node | None, list[Node | None]]:
    """What moving the limits adds to the integrand, and to the integral.

    Leibniz's rule adds f(b) db - f(a) da. Where f is singular at a moving end, as in the period of a pendulum, that
    term is infinite, and so is the integral beside it. Then every point moves with the ends, by a share of their moves.
    """
    body, (*constants, a, b) = node.params["body"], node.args
    still: list[Node | None] = [None] * len(constants)
    one, zero = (filled(value, a.shape, FLOAT) for value in (1, 0))
    is_open = isinf(a) | isinf(b)
    inside = where(is_open, where(isinf(a), where(isinf(b), 0, b + sign(a)), a + sign(b)), a / 2 + b / 2)
    points = [where(isinf(end), inside, end) for end in (a, b)]
    da, db = (move and discard(isinf(end), move) for end, move in zip((a, b), d_ends))
    transported = None
    # A jump in the integrand would have to move with the points.
    if not any(switch.may_jump for switch in switches(body.outputs[:1], body.params[-2:])):
        moving = [[*constants, point, one] for point, move in zip(points, d_ends) if move]
        values = [y for args in moving for y in (body(args)[0], tangent_at(body, args, [*still, one, None])) if y]
        singular = reduce(or_, [ANY(isnan(y) | isinf(y), axes=all_axes(y)) for y in values])
        first, last = da or voids_like(zero), db or voids_like(zero)
        stretch = discard(is_open, last - first) / nonzero_or_one(points[1] - points[0])
        moves = where(isinf(a), last, first) + stretch * (t - points[0]), stretch * dt
        transported = tangent_at(body, [*constants, t, dt], [*still, *(keep(singular, move) for move in moves)])
        points = [where(singular, inside, point) for point in points]
        da, db = (move and discard(singular, move) for move in (da, db))
    ends = [(point, move) for point, move in zip(points, (da and -da, db)) if move]
    return transported, [tangent_at(body, [*constants, point, one], [*still, None, move]) for point, move in ends]


def _samples(a: Node, b: Node) -> Node:
    """Points over the range, or over the near part of an infinite one."""
    a, b = (where(isinf(end), where(isinf(other), 0, other) + 4 * sign(end), end) for end, other in ((a, b), (b, a)))
    return a + (b - a) * (iota(_SAMPLES) + GENERIC) / _SAMPLES


class Quad(Solver):
    def infer(self, *args: Node, body: Body, watched: int) -> Any:
        return ((), BOOL) if watched else [(body.outputs[0].shape, FLOAT)]

    def method(self, node: Node) -> Kernel:
        from gradcli.functions.solvers.quadrature import Quadrature

        return Quadrature(node)

    def accuracy(self, node: Node) -> float:
        return 1e-12

    def jvp(self, node: Node, tangents: Maybe) -> list[Node | None]:
        body, constants, ends = node.params["body"], node.args[:-2], node.args[-2:]
        t, dt = map(like, body.params[-2:])
        value, guide = body([*constants, t, dt])
        given = list(zip(constants, tangents))
        inside = pushed([value], {**dict(given), t: None, dt: None}).known
        transported, terms = _moving_ends(node, tangents[-2:], t, dt) if any(tangents[-2:]) else (None, [])
        if integrand := total([inside[value], transported]):
            terms += items(_integral(integrand, guide if guide.size else value, t, dt, ends))
        watch = partial(_integral, value, guide, t, dt, ends)
        return warned_of_jumps([total(terms)], items(node), [value], [t], inside, given, watch)

    def transpose(self, node: Node, cotangent: Maybe, linear: Sequence[bool]) -> Maybe:
        body, seed = node.params["body"], cotangent[0]
        assert seed
        inputs, stand_in = [param for param, flag in zip(body.params, linear) if flag], like(seed)
        found = {x: share for x, share in zip(inputs, transpose_linear(body.outputs[:1], inputs, [stand_in])) if share}
        t, dt = map(like, body.params[-2:])
        *shares, guide = Body((*body.params, stand_in), (*found.values(), body.outputs[1]))(
            [*node.args[:-2], t, dt, seed]
        )
        totals = {
            x: from_pairs(
                items(_integral(as_pairs(share, x.is_complex), guide, t, dt, node.args[-2:]))[0], x.is_complex
            )
            for x, share in zip(found, shares)
        }
        return [cast(totals[param], param.dtype) if param in totals else None for param in body.params]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Any]:
        body = node.params["body"]
        given = {param: mask for param, mask in zip(body.params[:-2], masks) if mask}
        if not given:
            return node, None
        live = {param: like(mask) for param, mask in given.items()}
        outputs, (mask, *_) = masked(expand_composites(body.outputs), live)
        t, dt = map(like, body.params[-2:])
        whole = Body((*live.values(), *body.params), (*outputs, full_mask(mask, outputs[0])))
        value, guide, mask = whole([*given.values(), *node.args[:-2], t, dt])
        is_fixed = not depends_on([mask], [t, dt])
        return _integral(value, guide, t, dt, node.args[-2:]), [mask if is_fixed else None]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        apart = any(mapped[-2:])
        (params, (value, guide, *watched)), _ = mapped_body(node.params["body"], [*mapped[:-2], apart, apart], size)
        body = close(params, [broadcast(value, (size, *node.params["body"].outputs[0].shape)), guide, *watched])
        ends = all_batched(args[-2:], mapped[-2:], size) if apart else args[-2:]
        whole = self(*args[:-2], *ends, body=body, watched=len(watched))
        return broadcast(whole, (size,)) if watched else PACK(*items(whole))


QUAD = Quad("quad")


@function("solvers", "quad(lambda t: exp(x*t), 0, a)", "quad(lambda t: exp(-a*t*t), -inf, inf)")
def quad(f: Any, a: Any, b: Any) -> Node:
    """The integral of f from a to b, to 10 digits. f may give an array. An end may be infinite or singular."""
    f, ends = as_function(f, "quad"), [as_real(end, "a limit of quad") for end in (a, b)]
    if any(end.ndim for end in ends):
        hint = "for many ranges, write vmap(lambda b: quad(f, 0, b))(ends)"
        raise UsageError(
            f"each limit of quad is one number, not of shapes {ends[0].shape} and {ends[1].shape}", hint=hint
        )
    t, dt = placeholder((), FLOAT), placeholder((), FLOAT)
    value = traced("quad", f, {t: []})
    dtype = result_dtype([*closed([t], [value])[0], *ends], value.is_complex)
    if not value.size:
        return filled(0, value.shape, dtype)
    integrand, no_guide = as_pairs(value, value.is_complex) * dt, filled(0, (0,), FLOAT)
    # Points come close only to an end, and over the whole line the likeliest place for a narrow peak is 0.
    is_whole_line = set(map(uniform_value, ends)) == {-inf, inf}
    ends = [strong(end, FLOAT) for end in ends]
    edges = [ends[0], filled(0, (), FLOAT), ends[1]] if is_whole_line else ends
    integral = total(items(_integral(integrand, no_guide, t, dt, pair))[0] for pair in pairwise(edges))
    assert integral
    return cast(from_pairs(with_kinks_of(value, {t: _samples(*ends)}, integral), value.is_complex), dtype)
