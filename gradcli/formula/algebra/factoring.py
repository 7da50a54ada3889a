"""Putting a sum into its shortest form: common factors out, a common denominator, brackets opened where that helps."""

from __future__ import annotations

from fractions import Fraction
from math import comb, gcd, lcm, prod
from operator import itemgetter

from gradcli.formula.algebra.sums import (
    Atom,
    Factor,
    Labels,
    Product,
    Rational,
    Sum,
    applied,
    grouped,
    has_delta,
    has_mask,
    inside,
    magnitude,
    minus,
    scaled,
    term,
    times,
    total,
    weight,
)

_MOST_PRODUCTS, _HIGHEST_OPENED = 1000, 30  # in multiplying out one sum
_LONGEST_DIVIDEND = 60
_ROUNDS = 4  # of opening brackets
_BIAS_TO_BRACKETS = 1.25  # they show where a formula came from, so opening them must gain more than a little
_LARGEST_CONTENT = 12  # a larger denominator is a decimal's, as in 0.3*x + 0.25


def tidied(terms: Sum) -> Sum:
    """The same sum, shorter. Terms with different masks or deltas stay apart."""
    kinds: dict[Product, Sum] = {}
    for factors, coefficient in total(map(_signs_merged, terms, terms.values())).items():
        support = tuple(factor for factor in factors if factor[0].is_mask or factor[0].kind == "delta")
        kinds.setdefault(support, {})[factors] = coefficient
    return in_reading_order(total(map(_shortest, kinds.values())))


def as_one_term(terms: Sum) -> Sum:
    terms = tidied(terms)
    return _bracketed(terms) if len(terms) > 1 else terms


def _reading_rank(factors: Product) -> tuple[bool, float, int, list[Product]]:
    spelling = [next(iter(factor[0].parts[0])) if factor[0].kind == "contraction" else (factor,) for factor in factors]
    length = sum(atom.weight * magnitude(power) for atom, _, power in factors)
    return not has_delta(factors), -length, -len(factors), spelling


def in_reading_order(terms: Sum) -> Sum:
    """Long terms and high powers first, but a positive term before all."""
    order = sorted(terms, key=_reading_rank)
    first = next((factors for factors in order if terms[factors] > 0), None)
    return {factors: terms[factors] for factors in ([] if first is None else [first]) + order}


def _signs_merged(factors: Product, coefficient: Rational) -> Sum:
    """A term, with abs(x)*sign(x) as x."""
    for atom, labels, power in factors:
        if atom.name == "sign" and power == 1:
            x = inside(atom, labels)
            [[size]] = applied("abs", x, is_complex=False)
            if any(factor[:2] == size[:2] and factor[2] > 0 for factor in factors):
                return times(term([*factors, (atom, labels, -1), (*size[:2], -1)], coefficient), grouped(x))
    return {factors: coefficient}


def _common(terms: Sum, denominators: bool) -> list[Factor]:
    """The factors that all terms have; with `denominators`, also what any term is divided by."""
    found: dict[tuple[Atom, Labels], list[Rational]] = {}
    for factors in terms:
        for atom, labels, power in factors:
            found.setdefault((atom, labels), []).append(power)
    common: list[Factor] = []
    for key, powers in found.items():
        if denominators and min(powers) < 0:
            common.append((*key, min(powers)))
        elif len(powers) == len(terms) and min(powers) * max(powers) > 0:
            common.append((*key, min(powers, key=magnitude)))
    return common


def _without(terms: Sum, common: list[Factor]) -> Sum:
    if not common:
        return terms
    gone = {factor for factor in common if factor[0].is_mask or factor[0].kind == "delta"}
    inverse = [(atom, labels, -power) for atom, labels, power in common if (atom, labels, power) not in gone]
    return total(term([f for f in factors if f not in gone] + inverse, c) for factors, c in terms.items())


def multiplied_out(terms: Sum) -> Sum | None:
    """The sum with its brackets opened one level; None if that is too much work."""
    sums = {factors: [factor for factor in factors if _can_open(factor)] for factors in terms}
    if (
        sum(prod(comb(len(a.parts[0]) + int(p) - 1, int(p)) for a, _, p in own) for own in sums.values())
        > _MOST_PRODUCTS
    ):
        return None
    return total(
        times(
            {tuple(factor for factor in factors if factor not in own): terms[factors]},
            *[inside(atom, labels) for atom, labels, power in own for _ in range(int(power))],
        )
        for factors, own in sums.items()
    )


def _can_open(factor: Factor) -> bool:
    atom, _, power = factor
    return atom.kind == "group" and len(atom.parts[0]) > 1 and 0 < power <= _HIGHEST_OPENED and power % 1 == 0


def _bracketed(terms: Sum) -> Sum:
    """A sum as a number times a group whose coefficients are small and mostly positive."""
    if len(terms) <= 1:
        return terms
    ratios = list(map(Fraction, terms.values()))
    content = Fraction(gcd(*(r.numerator for r in ratios)), lcm(*(r.denominator for r in ratios)))
    if len(set(map(magnitude, ratios))) > 1 and max(r.denominator for r in ratios) > _LARGEST_CONTENT:
        content = Fraction(1)
    is_polynomial = len(terms) > 2 and len({factor[:2] for factors in terms for factor in factors}) == 1
    if max(ratios) < 0 or (is_polynomial and terms[min(terms, key=_reading_rank)] < 0):
        content = -content
    return scaled(grouped(in_reading_order(scaled(terms, 1 / content))), content)


def _quotient(terms: Sum, divisor: Sum) -> Sum | None:
    """Long division of polynomials, if it leaves nothing over."""
    variables = sorted({factor[:2] for factors in (*terms, *divisor) for factor in factors})

    def degrees(factors: Product) -> list[Rational]:
        powers = {factor[:2]: factor[2] for factor in factors}
        return [powers.get(variable, 0) for variable in variables]

    lead, quotient = max(divisor, key=degrees), []
    for _ in range(2 * len(terms)):
        top = max(terms, key=degrees)
        if any(have < need for have, need in zip(degrees(top), degrees(lead))):
            return None
        quotient.append(term([*top, *((a, k, -p) for a, k, p in lead)], Fraction(terms[top]) / divisor[lead]))
        if not (terms := minus(terms, times(quotient[-1], divisor))):
            return total(quotient)
    return None


def _cancelled(common: list[Factor], rest: Sum) -> tuple[list[Factor], Sum]:
    """A fraction without the sums in its denominator that divide its numerator."""
    for atom, labels, power in common:
        if power < 0 and atom.kind == "group" and len(rest) <= _LONGEST_DIVIDEND:
            divisor = inside(atom, labels)
            plain = not any(has_mask(factors) or has_delta(factors) for factors in (*rest, *divisor))
            while plain and len(rest) >= len(divisor) > 1 and (quotient := _quotient(rest, divisor)):
                common, rest = [*common, (atom, labels, 1)], quotient
    return common, rest


def _shortest(terms: Sum) -> Sum:
    if len(terms) == 1:
        return terms
    choices = []
    for denominators in (False, True):
        common: list[Factor] = []
        rest, bias = terms, 1.0
        for _ in range(_ROUNDS):
            more = _common(rest, denominators)
            common, rest = common + more, _without(rest, more)
            common, rest = _cancelled(common, rest)
            nested = any(power < 0 for *_, power in common) and sum(any(f[2] < 0 for f in factors) for factors in rest)
            choices.append((bias * weight(rest) + weight(term(common)) + 2 * nested, common, rest))
            opened, bias = multiplied_out(rest), _BIAS_TO_BRACKETS
            if opened is None or opened == rest:
                break
            rest = opened
        if not any(power < 0 for _, common, rest in choices for factors in rest for _, _, power in factors):
            break
    _, common, rest = min(choices, key=itemgetter(0))
    scales = set(map(magnitude, rest.values()))
    if common or (len(scales) == 1 and scales != {1}):
        return times(term(common), _bracketed(rest))
    return rest
