"""Inputs, constants and elementwise operations in index notation."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.formula import expression as write
from gradcli.formula.algebra.booleans import compared, mask, negated
from gradcli.formula.algebra.broadcasting import aligned
from gradcli.formula.algebra.conjugates import conjugate, part
from gradcli.formula.algebra.factoring import as_one_term, multiplied_out, tidied
from gradcli.formula.algebra.sums import (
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
    opaque,
    plus,
    raised,
    relabelled,
    scaled,
    single,
    sizes_in,
    symbol,
    times,
)
from gradcli.formula.expression import Expr
from gradcli.formula.rules.translator import LIBRARY_FUNCTION, Translator, dtype_flags, rule
from gradcli.formula.sizes.zipped import NoCommonFormula, ZippedNode, common_value
from gradcli.functions.elementwise import FLOOR_DIVIDE, MOD, RINT
from gradcli.functions.powers import POW, POWER_LOG, WHOLE_POWER
from gradcli.functions.transcendental import sqrt
from gradcli.graph.primitive import LEAF, Primitive
from gradcli.ops import arithmetic
from gradcli.ops.constants import CONSTANT, EPSILON, IOTA, VOID, Exact
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.markers import KEPT

LARGEST_CONSTANT = 10_000
_MOST_PRODUCTS = 400
_RENAMED: dict[Primitive, str] = {RINT: "round", FLOOR_DIVIDE: "//", MOD: "%"}
_COMPARISONS: dict[Primitive, str] = {arithmetic.less: "<", arithmetic.less_equal: "<=", arithmetic.equal: "=="}
_BITWISE: dict[Primitive, str] = {arithmetic.logical_and: "&", arithmetic.logical_or: "|", arithmetic.logical_not: "~"}
_AT_ZERO = {"exp": 1, "cos": 1, "cosh": 1, "sin": 0, "tan": 0, "sinh": 0, "tanh": 0, "abs": 0, "sign": 0}


def values(t: Translator, node: ZippedNode) -> list[Sum]:
    return [aligned(t[arg], arg.shape, node.shape) for arg in node.args]


def arguments(t: Translator, node: ZippedNode) -> list[Sum]:
    """The operands, to go inside a function. One that is complex only by its dtype says so."""
    found = [aligned(t.final(arg), arg.shape, node.shape) for arg in node.args]
    if node.args[0].first.is_complex and not any(map(is_complex, found)):
        found[0] = applied("complex128", found[0], is_complex=True)
    return found


@rule(LEAF)
def _input(t: Translator, node: ZippedNode) -> Sum:
    name = node["name"]
    flags = {"maybe_integer": False, "is_mask": node.first.is_bool} | dtype_flags(node)
    return opaque(("input", name), lambda: write.name(name), [], node.shape, **flags)


def number(value: Any) -> Sum:
    if isinstance(value, complex):
        return plus(number(value.real), times(number(value.imag), symbol("1j")))
    text = value.text if isinstance(value, Exact) and math.isfinite(value) and value else repr(value + 0)
    if text.lstrip("-") in ("pi", "e", "inf", "nan"):
        return scaled(symbol(text.lstrip("-")), -1 if text[0] == "-" else 1)
    return constant(Fraction(text))


@rule(CONSTANT)
def _constant(t: Translator, node: ZippedNode) -> Sum:
    literals = node.each("literal")
    if node.shape:
        return _constant_array(t, node, [literal.value for literal in literals])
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
            return raised(t.sizes.formula(tuple(map(round, whole))), Fraction(1, exponent))
    raise NoCommonFormula


def _constant_array(t: Translator, node: ZippedNode, arrays: list[np.ndarray]) -> Sum:
    key = common_value((array.shape, array.tobytes()) for array in arrays)
    if arrays[0].size > LARGEST_CONSTANT:
        message = f"a constant of {arrays[0].size:,} elements is past a formula's limit of {LARGEST_CONSTANT:,}"
        raise UsageError(message, node.first.span, "make it an input")
    if not arrays[0].size:
        return {}

    def listed(row: Any) -> Expr:
        if isinstance(row, list):
            return write.plain(list(map(listed, row)))
        return t.renderer.array(number(row), [], decimals=True)

    def spelled() -> Expr:
        return write.call("array", listed(arrays[0].tolist()))

    return opaque(("array", key), spelled, [], node.shape, **dtype_flags(node))


@rule(VOID)
def _void(t: Translator, node: ZippedNode) -> Sum:
    return {}


@rule(EPSILON)
def _epsilon(t: Translator, node: ZippedNode) -> Sum:
    return number(dtypes.eps(node.first.dtype))


@rule(IOTA)
def _iota(t: Translator, node: ZippedNode) -> Sum:
    return t.arange(node.shape[0])


@rule(arithmetic.add, arithmetic.sub)
def _sum(t: Translator, node: ZippedNode) -> Sum:
    def addend(arg: ZippedNode) -> Sum:
        continued = arg.op in (arithmetic.add, arithmetic.sub) and t.graph.uses[arg] == 1 and not node.first.derived
        return aligned(t.raw[arg] if continued else t[arg], arg.shape, node.shape)

    return (plus if node.op is arithmetic.add else minus)(*map(addend, node.args))


@rule(arithmetic.neg)
def _negative(t: Translator, node: ZippedNode) -> Sum:
    return scaled(t[node.args[0]], -1)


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


@rule(arithmetic.mul)
def _product(t: Translator, node: ZippedNode) -> Sum:
    return multiplied(*values(t, node))


@rule(arithmetic.div)
def _quotient(t: Translator, node: ZippedNode) -> Sum:
    top, bottom = values(t, node)
    return multiplied(top, raised(as_one_term(bottom), -1))


@rule(WHOLE_POWER)
def _whole_power(t: Translator, node: ZippedNode) -> Sum:
    each = node.each("n")
    if len(set(each)) > 1:
        return applied("pow", t.final(node.args[0]), t.sizes.formula(each))
    return raised(as_one_term(t[node.args[0]]), each[0])


@rule(sqrt)
def _root(t: Translator, node: ZippedNode) -> Sum:
    return _to_the(arguments(t, node)[0], constant(Fraction(1, 2)))


def _to_the(base: Sum, exponent: Sum) -> Sum:
    if (k := number_in(exponent)) is not None:
        if (x := number_in(base)) is not None and x >= 0 and Fraction(k).denominator == 2:
            root = Fraction(math.isqrt(Fraction(x).numerator), math.isqrt(Fraction(x).denominator))
            if root * root == x:
                return raised(constant(root), 2 * k)
        return raised(base, k)
    if base == symbol("e"):
        return applied("exp", exponent)
    # As x**k/x, x**(k - 1) is a like term to x**k. The renderer puts it together again.
    base, shift = grouped(base), exponent.get((), 0)
    if shift and shift % 1 == 0 and lone_factor(base) and sizes_in(exponent).keys() <= sizes_in(base).keys():
        return times(applied("pow", base, minus(exponent, constant(shift))), raised(base, shift))
    return applied("pow", base, exponent)


@rule(POW, POWER_LOG)
def _power(t: Translator, node: ZippedNode) -> Sum:
    base, exponent = arguments(t, node)
    logs = raised(function("log", base), node["logs"]) if node.op is POWER_LOG else ONE
    # NumPy refuses an integer to a negative integer power.
    if node.first.is_inexact and number_in(exponent) is None and _maybe_integer(base) and _maybe_integer(exponent):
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


@rule(*_RENAMED, LIBRARY_FUNCTION)
def _named_function(t: Translator, node: ZippedNode) -> Sum:
    name = _RENAMED.get(node.op, node.op.name)
    if node.first.is_bool and not node.args[0].first.is_bool:
        [x] = arguments(t, node)
        return mask(name, x) if number_in(x) is None else {}  # isnan and isinf
    return function(name, *arguments(t, node), **dtype_flags(node))


@rule(CAST)
def _cast(t: Translator, node: ZippedNode) -> Sum:
    [arg], result = node.args, node.first
    if arg.op is arithmetic.equal and result.is_float and (hot := one_hot(t, *values(t, arg))):
        return hot
    terms = part("real", t[arg]) if arg.first.is_complex and not (result.is_complex or result.is_bool) else t[arg]
    if result.is_integer and arg.first.is_inexact:
        return applied("int64", tidied(terms), maybe_integer=True)
    return terms


def one_hot(t: Translator, ids: Sum, places: Sum) -> Sum | None:
    """`ids == places` as numbers, if the ids are known to be in range and the places count along another axis."""
    chosen, counter = lone_factor(ids), lone_factor(places)
    if not (chosen and counter and chosen[0].name == "class" and counter[0].name == "iota"):
        return None
    (atom, labels), size = chosen, counter[0].shape[0]
    if counter[1][0] in labels or atom.parts[1] != t.sizes.formula(size):
        return None

    def spelled(classes: Expr) -> Expr:
        return write.call("one_hot", classes, t.renderer.size(size))

    hot = opaque(("one_hot", len(labels)), spelled, [Operand(single(atom), atom.shape)], (*atom.shape, size))
    return relabelled(hot, labels + counter[1])


@rule(POSITIONS)
def _positions(t: Translator, node: ZippedNode) -> Sum:
    name = "position" if node["negative"] else "class"
    return applied(name, t.final(node.args[0]), t.sizes.formula(node.each("size")), maybe_integer=True)


@rule(*_COMPARISONS)
def _comparison(t: Translator, node: ZippedNode) -> Sum:
    a, b = (aligned(t.final(arg), arg.shape, node.shape) for arg in node.args)
    left, right = lone_factor(a), lone_factor(b)
    if node.op is arithmetic.equal and left and right and left[0] is right[0] and left[0].name == "iota":
        return ONE if left == right else delta(left[1][0], right[1][0], left[0].shape[0])
    return compared(_COMPARISONS[node.op], a, b)


@rule(*_BITWISE)
def _logic(t: Translator, node: ZippedNode) -> Sum:
    operands = values(t, node)
    if not node.first.is_bool:
        return applied(_BITWISE[node.op], *operands)
    if node.op is arithmetic.logical_or:
        return ONE if ONE in operands else mask("or", *operands) if all(operands) else plus(*operands)
    return negated(operands[0]) if node.op is arithmetic.logical_not else times(*operands)


@rule(arithmetic.where)
def _choice(t: Translator, node: ZippedNode) -> Sum:
    holds, a, b = values(t, node)
    if a == b:
        return a
    if not node.first.derived and a and b and holds not in ({}, ONE) and not node.first.is_bool:
        return applied("where", holds, a, b)
    return plus(times(holds, a), times(negated(holds), b) if b else {})


@rule(arithmetic.maximum, arithmetic.minimum)
def _extremum(t: Translator, node: ZippedNode) -> Sum:
    a, b = arguments(t, node)
    for larger, smaller in ((a, b), (b, a)):
        if _never_negative(minus(larger, smaller)):
            return larger if node.op is arithmetic.maximum else smaller
    return applied(node.op.name, a, b)


def _never_negative(terms: Sum) -> bool:
    """Whether a sum is a number, or grows with sizes, and is not negative where those are 1."""
    opened = multiplied_out(terms) or terms
    grows = all(c > 0 and all(a.name == "size" and p > 0 for a, _, p in f) for f, c in opened.items() if f)
    return grows and sum(opened.values()) >= 0


@rule(arithmetic.CONJ, arithmetic.REAL, arithmetic.IMAG, arithmetic.TIMES_I)
def _complex(t: Translator, node: ZippedNode) -> Sum:
    terms = t[node.args[0]]
    if node.op is arithmetic.TIMES_I:
        return times(terms, symbol("1j"))
    return conjugate(terms) if node.op is arithmetic.CONJ else part(node.op.name, terms)


@rule(KEPT)
def _kept(t: Translator, node: ZippedNode) -> Sum:
    [arg], name = node.args, node["name"]
    return opaque(
        ("kept", name), lambda x: write.make("kept", name, x), [t.operand(arg)], node.shape, **dtype_flags(node)
    )
