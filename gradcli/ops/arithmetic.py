"""Arithmetic, selection, comparison and the parts of a complex number."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli.dtypes import BOOL, FLOAT, complex_dtype
from gradcli.errors import UsageError
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Maybe
from gradcli.ops.constants import is_as_typed, scalar, uniform_value, void
from gradcli.ops.elementwise import Elementwise, cast, promoted
from gradcli.ops.shapes import unbroadcast

ANY, ORDERED = "biufc", "biuf"


class Additive(Elementwise):
    """Linear in all its operands at once. `adjoints` map the cotangent to each operand's."""

    def __init__(self, name: str, run: Any, *adjoints: Any, takes: str = ANY, **facts: Any) -> None:
        super().__init__(name, run, takes=takes, **facts)
        self.adjoints = adjoints

    def accepted_dtype(self, dtype: np.dtype) -> np.dtype:
        raise UsageError("booleans cannot be subtracted or negated", hint="use ~ or !=, or multiply by 1 first")

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        if all(tangents):
            return node.with_args(tangents)
        return tangents[0] or self.adjoints[1](tangents[1])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [
            adjoint(unbroadcast(cotangent, arg.shape)) if wanted else None
            for adjoint, arg, wanted in zip(self.adjoints, node.args, linear)
        ]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        first, last = masks[0], masks[-1]
        return node, first and last and (first if first is last else first | last)


def _kept_at_zero(node: Node, mask: Node | None) -> tuple[Node, Node | None]:
    return (where(mask, node, 0) if mask else node), mask


class Multiply(Elementwise):
    def __call__(self, *operands: Any, **params: Any) -> Node:
        a, b = promoted(*operands)
        # Dropping unit factors at once keeps tangents along ones from piling up at high orders.
        for one, other in ((a, b), (b, a)):
            is_one = (value := uniform_value(one)) == 1 and is_as_typed(value)
            if is_one and one.shape in ((), other.shape) and (one.weak or not other.weak):
                return other
        return self.make(a, b)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        a, b = node.args
        if linear[0]:
            return [unbroadcast(cotangent * conj(b), a.shape), None]
        return [None, unbroadcast(conj(a) * cotangent, b.shape)]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        a, b = masks
        return _kept_at_zero(node, a & b if a and b else a or b)


class Divide(Elementwise):
    def accepted_dtype(self, dtype: np.dtype) -> np.dtype:
        return FLOAT

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        # Written with the quotient, so that no square of the divisor can overflow.
        top, bottom = tangents
        if bottom:
            top = top - node * bottom if top else -(node * bottom)
        return top and top / node.args[1]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [unbroadcast(cotangent / conj(node.args[1]), node.args[0].shape), None]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return _kept_at_zero(node, masks[0])


class Where(Elementwise):
    def __call__(self, *operands: Any, **params: Any) -> Node:
        return self.make(cast(operands[0], BOOL), *promoted(*operands[1:]))

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return self.make(node.args[0], tangents[1] or void(node.dtype), tangents[2] or void(node.dtype))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        condition, a, b = node.args
        return [
            None,
            unbroadcast(keep(condition, cotangent), a.shape) if linear[1] else None,
            unbroadcast(discard(condition, cotangent), b.shape) if linear[2] else None,
        ]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        _, a, b = masks
        return node, (a or b) and where(node.args[0], a or True, b or True)

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return np.maximum(marks[0], np.where(values[0], marks[1], marks[2]))


class Extremum(Elementwise):
    """The larger or smaller operand. A tie shares the tangent equally."""

    def __init__(self, name: str, run: Any, loses: Any) -> None:
        def share(tangent: Node, y: Node, own: Node, other: Node) -> Node:
            weight = PRIMITIVES["undefined"].make(isnan(y), where(equal(own, other), cast(0.5, own.dtype), 1))
            return discard(loses(own, other), tangent * weight)

        super().__init__(name, run, share, lambda t, y, a, b: share(t, y, b, a), takes=ORDERED, rounds=False)
        self.loses = loses

    def textbook_jvp(self, node: Node, tangents: Any) -> Node:
        """A tie goes to one side, and to a constant if there is one."""
        (a, da), (b, db) = sorted(zip(node.args, tangents), key=lambda pair: pair[1] is None)
        return where(self.loses(b, a), da, db or void(node.dtype))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        a, b = values
        return np.maximum(np.where(self.loses(a, b), 0, marks[0]), np.where(self.loses(b, a), 0, marks[1]))


class Comparison(Elementwise):
    """It reads its operands' values, and is blind to their slopes."""


def _same(x: Node) -> Node:
    return x


def _imaginary(x: Any) -> Any:
    result = np.zeros_like(x, complex_dtype(x.dtype))
    result.imag = x
    return result


add = Additive("add", operator.add, _same, _same, wraps=True)
sub = Additive("sub", operator.sub, _same, operator.neg, takes="iufc", wraps=True)
neg = Additive("neg", operator.neg, operator.neg, takes="iufc", wraps=True, rounds=False)
mul = Multiply("mul", operator.mul, lambda t, y, a, b: t * b, lambda t, y, a, b: a * t, takes=ANY, wraps=True)
div = Divide("div", operator.truediv, hides=(1,), poles=lambda a, b: b == 0)
where = Where("where", np.where, rounds=False)
maximum = Extremum("maximum", np.maximum, operator.lt)
minimum = Extremum("minimum", np.minimum, operator.gt)

CONJ = Additive("conj", np.conjugate, lambda c: conj(c), rounds=False)
REAL = Additive("real", np.real, lambda c: cast(c, complex_dtype(c.dtype)), gives="real", rounds=False)
IMAG = Additive("imag", np.imag, lambda c: times_i(c), gives="real", rounds=False)
# Multiplying by 1j would make the real part of an infinite operand NaN.
TIMES_I = Additive("times_i", lambda z: _imaginary(z.real) - z.imag, lambda c: -times_i(c), rounds=False)

less = Comparison("less", operator.lt, takes=ORDERED, gives="bool")
less_equal = Comparison("less_equal", operator.le, takes=ORDERED, gives="bool")
equal = Comparison("equal", operator.eq, takes=ANY, gives="bool")
isnan = Elementwise("isnan", np.isnan, takes=ANY, gives="bool")
isinf = Elementwise("isinf", np.isinf, takes=ANY, gives="bool")
logical_and = Elementwise("and", operator.and_, takes="biu")
logical_or = Elementwise("or", operator.or_, takes="biu")
logical_not = Elementwise("not", operator.invert, takes="biu")


class Sign(Elementwise):
    def is_stepwise(self, node: Node) -> bool:
        return not node.is_complex


def _sign_tangent(t: Node, y: Node, z: Node) -> Node | None:
    if not z.is_complex:
        return None
    return discard(equal(z, 0), times_i(y * (imag(conj(y) * t) / nonzero_or_one(absolute(z)))))


absolute = Elementwise("abs", np.abs, lambda t, y, x: real(conj(sign(x)) * t), takes=ANY, gives="real", wraps=True)
sign: Elementwise = Sign("sign", np.sign, _sign_tangent, takes="iufc", saturates=True, rounds=False)


def conj(x: Node) -> Node:
    if not x.is_complex:
        return x
    return x.args[0] if x.op is CONJ else CONJ.make(x)


def real(x: Node) -> Node:
    return REAL.make(x) if x.is_complex else x


def imag(x: Node) -> Node:
    """The imaginary part of a complex node."""
    return IMAG.make(x)


def times_i(x: Node) -> Node:
    return TIMES_I.make(cast(x, complex_dtype(x.dtype)))


def keep(condition: Node, x: Node) -> Node:
    """`x` where the condition holds; elsewhere it is discarded."""
    return where(condition, x, void(x.dtype))


def discard(condition: Node, x: Node) -> Node:
    """`x`, discarded where the condition holds."""
    return where(condition, void(x.dtype), x)


def nonzero_or_one(x: Node) -> Node:
    return where(equal(x, 0), scalar(1, x.dtype), x)
