"""Booleans, as products of masks."""

from __future__ import annotations

import operator

from gradcli.formula.algebra.sums import ONE, Sum, applied, constant, inside, lone_factor, number_in

COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_OPPOSITES = {"<": "<=", "<=": "<", "==": "!=", "!=": "=="}


def mask(function: str, *args: Sum) -> Sum:
    return applied(function, *args, is_mask=True, is_complex=False, maybe_integer=True)


def is_mask(terms: Sum) -> bool:
    """Whether a sum is 0, 1 or a product of masks."""
    return len(terms) <= 1 and all(c == 1 and all(a.is_mask for a, _, _ in factors) for factors, c in terms.items())


def compared(symbol: str, a: Sum, b: Sum) -> Sum:
    left, right = (0, 0) if a == b else (number_in(a), number_in(b))
    if left is None or right is None:
        return mask(symbol, a, b)
    return constant(int(COMPARISONS[symbol](left, right)))


def truth(terms: Sum) -> Sum:
    """1 where the sum is not 0."""
    found = lone_factor(terms)
    return terms if is_mask(terms) or (found and found[0].kind == "delta") else compared("!=", terms, {})


def negated(holds: Sum) -> Sum:
    if holds in ({}, ONE):
        return constant(int(not holds))
    if not is_mask(holds):
        return compared("==", holds, {})
    if not (found := lone_factor(holds)):
        return mask("not", holds)
    atom, labels = found
    if atom.name == "not":
        return inside(atom, labels)
    if atom.name in _OPPOSITES:
        a, b = inside(atom, labels), inside(atom, labels, 1)
        result = mask(_OPPOSITES[atom.name], *((b, a) if "<" in atom.name else (a, b)))
    else:
        result = mask("not", holds)
    [[(opposite, own_labels, _)]] = result
    if own_labels == labels:
        atom.opposite, opposite.opposite = opposite, atom
    return result
