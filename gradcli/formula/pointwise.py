"""Inputs, constants and elementwise operations in index notation."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from gradcli.errors import UsageError
from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    ONE,
    Operand,
    Sum,
    applied,
    constant,
    delta,
    grouped,
    has_delta,
    has_mask,
    is_complex,
    lone_factor,
    minus,
    number_in,
    plus,
    raised,
    relabelled,
    scaled,
    single,
    sizes_in,
    symbol,
    times,
    written,
)
from gradcli.formula.conjugates import part
from gradcli.formula.expression import Expr
from gradcli.formula.factoring import as_one_term, multiplied_out, tidied
from gradcli.formula.joint import Irregular, Joint, agreed
from gradcli.formula.masks import compared, mask, negated
from gradcli.formula.picking import aligned
from gradcli.formula.translate import ANY_ELEMENTWISE, Translator, kind_flags, refuse, rule
from gradcli.functions.registry import FUNCTIONS
from gradcli.ops.constants import Exact

LARGEST_CONSTANT = 10_000
_MOST_PRODUCTS = 400
_RENAMED = {"rint": "round", "floor_divide": "//", "mod": "%"}
_AT_ZERO = {"exp": 1, "cos": 1, "cosh": 1, "sin": 0, "tan": 0, "sinh": 0, "tanh": 0, "abs": 0, "sign": 0}


def values(t: Translator, joint: Joint) -> list[Sum]:
    return [aligned(t[arg], arg.shape, joint.shape) for arg in joint.args]


def arguments(t: Translator, joint: Joint) -> list[Sum]:
    """The operands, to go inside a function. One that is complex only by its dtype says so."""
    found = [aligned(t.settled(arg), arg.shape, joint.shape) for arg in joint.args]
    if joint.args[0].node.is_complex and not any(map(is_complex, found)):
        found[0] = applied("complex128", found[0], is_complex=True)
    return found


@rule("leaf")
def _input(t: Translator, joint: Joint) -> Sum:
    name = joint["name"]
    flags = {"maybe_integer": False, "is_mask": joint.node.dtype.kind == "b"} | kind_flags(joint)
    return written(("input", name), lambda: write.name(name), [], joint.shape, **flags)


def number(value: Any) -> Sum:
    if isinstance(value, complex):
        return plus(number(value.real), times(number(value.imag), symbol("1j")))
    text = value.text if isinstance(value, Exact) and math.isfinite(value) and value else repr(value + 0)
    if text.lstrip("-") in ("pi", "e", "inf", "nan"):
        return scaled(symbol(text.lstrip("-")), -1 if text[0] == "-" else 1)
    return constant(Fraction(text))


@rule("constant")
def _constant(t: Translator, joint: Joint) -> Sum:
    literals = joint.each("literal")
    if joint.shape:
        return _constant_array(t, joint, [literal.value for literal in literals])
    if len({literal.key for literal in literals}) == 1:
        return number(
            literals[0].value if isinstance(literals[0].value, Exact) else np.asarray(literals[0].value).item()
        )
    each = [complex(literal.value).real for literal in literals]
    for exponent in (1, -1, 2, -2):  # such as n - 1, 1/n or sqrt(n)
        whole = [abs(x) ** exponent * math.copysign(1, x) if x else 0.0 for x in each]
        if all(math.isfinite(x) and abs(x - round(x)) <= 1e-14 * abs(x) for x in whole):
            if exponent != 1 and min(whole) <= 0:
                break
            return raised(t.sizing.number(tuple(map(round, whole))), Fraction(1, exponent))
    raise Irregular


def _constant_array(t: Translator, joint: Joint, arrays: list[np.ndarray]) -> Sum:
    key = agreed((array.shape, array.tobytes()) for array in arrays)
    if arrays[0].size > LARGEST_CONSTANT:
        message = f"a constant of {arrays[0].size:,} elements is past a formula's limit of {LARGEST_CONSTANT:,}"
        raise UsageError(message, joint.node.span, "make it an input")
    if not arrays[0].size:
        return {}

    def listed(row: Any) -> Expr:
        if isinstance(row, list):
            return write.plain(list(map(listed, row)))
        return t.renderer.array(number(row), [], decimals=True)

    def spelled() -> Expr:
        return write.call("array", listed(arrays[0].tolist()))

    return written(("array", key), spelled, [], joint.shape, **kind_flags(joint))


@rule("void")
def _void(t: Translator, joint: Joint) -> Sum:
    return {}


@rule("epsilon")
def _epsilon(t: Translator, joint: Joint) -> Sum:
    return number(float(np.finfo(joint.node.dtype).eps))


@rule("iota")
def _iota(t: Translator, joint: Joint) -> Sum:
    return t.counter(joint.shape[0])


@rule("add", "sub")
def _sum(t: Translator, joint: Joint) -> Sum:
    def addend(arg: Joint) -> Sum:
        continued = arg.name in ("add", "sub") and t.graph.uses[arg] == 1 and not joint.node.derived
        return aligned(t.raw[arg] if continued else t[arg], arg.shape, joint.shape)

    return (plus if joint.name == "add" else minus)(*map(addend, joint.args))


@rule("neg")
def _negative(t: Translator, joint: Joint) -> Sum:
    return scaled(t[joint.args[0]], -1)


def _as_factor(terms: Sum) -> Sum:
    """A sum such as 2*x + 1 stays whole in a product. Others are multiplied out, so that like terms meet."""
    stays = () in terms and len(terms) > 1 and not any(has_mask(factors) or has_delta(factors) for factors in terms)
    return as_one_term(terms) if stays else terms


def multiplied(a: Sum, b: Sum) -> Sum:
    if number_in(a) is None and number_in(b) is None:
        a, b = _as_factor(a), _as_factor(b)
    if len(a) * len(b) > _MOST_PRODUCTS:
        a, b = (x if any(map(has_delta, x)) else as_one_term(x) for x in (a, b))
    return times(a, b)


@rule("mul")
def _product(t: Translator, joint: Joint) -> Sum:
    return multiplied(*values(t, joint))


@rule("div")
def _quotient(t: Translator, joint: Joint) -> Sum:
    top, bottom = values(t, joint)
    return multiplied(top, raised(as_one_term(bottom), -1))


@rule("whole_power")
def _whole_power(t: Translator, joint: Joint) -> Sum:
    each = joint.each("n")
    if len(set(each)) > 1:
        return applied("pow", t.settled(joint.args[0]), t.sizing.number(each))
    return raised(as_one_term(t[joint.args[0]]), each[0])


@rule("sqrt")
def _root(t: Translator, joint: Joint) -> Sum:
    return _to_the(arguments(t, joint)[0], constant(Fraction(1, 2)))


def _to_the(base: Sum, exponent: Sum) -> Sum:
    if (k := number_in(exponent)) is not None:
        if (x := number_in(base)) is not None and x >= 0 and Fraction(k).denominator == 2:
            root = Fraction(math.isqrt(Fraction(x).numerator), math.isqrt(Fraction(x).denominator))
            if root * root == x:
                return raised(constant(root), 2 * k)
        return raised(base, k)
    if base == symbol("e"):
        return applied("exp", exponent)
    # As x**k/x, x**(k - 1) is a like term to x**k. `render` puts it together again.
    base, shift = grouped(base), exponent.get((), 0)
    if shift and shift % 1 == 0 and lone_factor(base) and sizes_in(exponent).keys() <= sizes_in(base).keys():
        return times(applied("pow", base, minus(exponent, constant(shift))), raised(base, shift))
    return applied("pow", base, exponent)


@rule("pow", "power_log")
def _power(t: Translator, joint: Joint) -> Sum:
    base, exponent = arguments(t, joint)
    logs = raised(function("log", base), joint["logs"]) if joint.name == "power_log" else ONE
    # NumPy refuses an integer to a negative integer power.
    if joint.node.is_inexact and number_in(exponent) is None and _maybe_integer(base) and _maybe_integer(exponent):
        base = applied("float64", base, maybe_integer=False)
    return times(_to_the(base, exponent), logs)


def _maybe_integer(terms: Sum) -> bool:
    return all(c % 1 == 0 and all(a.maybe_integer and p > 0 for a, _, p in factors) for factors, c in terms.items())


def function(name: str, *args: Sum, **flags: Any) -> Sum:
    if not args[0] and name in _AT_ZERO:
        return constant(_AT_ZERO[name])
    if name == "log" and args[0] in (ONE, symbol("e")):
        return constant(int(args[0] != ONE))
    return applied(name, *args, **flags)


@rule(ANY_ELEMENTWISE)
def _named_function(t: Translator, joint: Joint) -> Sum:
    name = _RENAMED.get(joint.name, joint.name)
    if joint.node.params or (joint.name not in _RENAMED and name not in FUNCTIONS):
        return refuse(t, joint)
    if joint.node.dtype.kind == "b" and joint.args[0].node.dtype.kind != "b":
        [x] = arguments(t, joint)
        return mask(name, x) if number_in(x) is None else {}  # isnan and isinf
    return function(name, *arguments(t, joint), **kind_flags(joint))


@rule("cast")
def _cast(t: Translator, joint: Joint) -> Sum:
    [arg], kind = joint.args, joint.node.dtype.kind
    if arg.name == "equal" and kind == "f" and (hot := one_hot(t, *values(t, arg))):
        return hot
    terms = part("real", t[arg]) if arg.node.is_complex and kind not in "cb" else t[arg]
    if kind in "iu" and arg.node.is_inexact:
        return applied("int64", tidied(terms), maybe_integer=True)
    return terms


def one_hot(t: Translator, ids: Sum, places: Sum) -> Sum | None:
    """`ids == places` as numbers, if the ids are known to be in range and the places count along another axis."""
    chosen, counter = lone_factor(ids), lone_factor(places)
    if not (chosen and counter and chosen[0].name == "class" and counter[0].name == "iota"):
        return None
    (atom, labels), size = chosen, counter[0].shape[0]
    if counter[1][0] in labels or atom.parts[1] != t.sizing.number(size):
        return None

    def spelled(classes: Expr) -> Expr:
        return write.call("one_hot", classes, t.renderer.size(size))

    hot = written(("one_hot", len(labels)), spelled, [Operand(single(atom), atom.shape)], (*atom.shape, size))
    return relabelled(hot, labels + counter[1])


@rule("positions")
def _positions(t: Translator, joint: Joint) -> Sum:
    name = "position" if joint["negative"] else "class"
    return applied(name, t.settled(joint.args[0]), t.sizing.number(joint.each("size")), maybe_integer=True)


@rule("less", "less_equal", "equal")
def _comparison(t: Translator, joint: Joint) -> Sum:
    a, b = (aligned(t.settled(arg), arg.shape, joint.shape) for arg in joint.args)
    left, right = lone_factor(a), lone_factor(b)
    if joint.name == "equal" and left and right and left[0] is right[0] and left[0].name == "iota":
        return ONE if left == right else delta(left[1][0], right[1][0], left[0].shape[0])
    return compared({"less": "<", "less_equal": "<=", "equal": "=="}[joint.name], a, b)


@rule("and", "or", "not")
def _logic(t: Translator, joint: Joint) -> Sum:
    operands = values(t, joint)
    if joint.node.dtype.kind != "b":
        return applied({"and": "&", "or": "|", "not": "~"}[joint.name], *operands)
    if joint.name == "or":
        return ONE if ONE in operands else mask("or", *operands) if all(operands) else plus(*operands)
    return negated(operands[0]) if joint.name == "not" else times(*operands)


@rule("where")
def _choice(t: Translator, joint: Joint) -> Sum:
    holds, a, b = values(t, joint)
    if a == b:
        return a
    if not joint.node.derived and a and b and holds not in ({}, ONE) and joint.node.dtype.kind != "b":
        return applied("where", holds, a, b)
    return plus(times(holds, a), times(negated(holds), b) if b else {})


@rule("maximum", "minimum")
def _extremum(t: Translator, joint: Joint) -> Sum:
    a, b = arguments(t, joint)
    for larger, smaller in ((a, b), (b, a)):
        if _never_negative(minus(larger, smaller)):
            return larger if joint.name == "maximum" else smaller
    return applied(joint.name, a, b)


def _never_negative(terms: Sum) -> bool:
    """Whether a sum is a number, or grows with sizes, and is not negative where those are 1."""
    opened = multiplied_out(terms) or terms
    grows = all(c > 0 and all(a.name == "size" and p > 0 for a, _, p in f) for f, c in opened.items() if f)
    return grows and sum(opened.values()) >= 0
