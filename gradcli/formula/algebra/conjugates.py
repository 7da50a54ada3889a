"""Conjugates, and real and imaginary parts, in index notation."""

from __future__ import annotations

from typing import Any

from gradcli.formula.algebra.sums import (
    Atom,
    Sum,
    applied,
    atom_of,
    constant,
    grouped,
    inside,
    raised,
    relabelled,
    scaled,
    single,
    term,
    times,
    total,
)


def conjugate(terms: Sum) -> Sum:
    return total(times({(): c}, *[_conjugate(*factor) for factor in factors]) for factors, c in terms.items())


def _conjugate(atom: Atom, labels: tuple[int, ...], power: Any) -> Sum:
    if not atom.is_complex:
        return term([(atom, labels, power)])
    if atom.name == "1j":
        result = scaled(single(atom), -1)
    elif atom.name == "conj":
        result = inside(atom, labels)
    elif atom.kind in ("group", "contraction") and _holds_conjugate(atom):
        inner = conjugate(atom.parts[0])
        if atom.kind == "group":
            result = relabelled(grouped(inner), labels)
        else:
            [(factors, sign)] = inner.items()
            result = scaled(single(atom_of("contraction", None, [{factors: 1}], atom.shape), labels), sign)
    else:
        result = applied("conj", single(atom, labels))
    if power % 1:  # on the cut, the root of the conjugate is not the conjugate of the root
        return applied("conj", term([(atom, labels, power)]))
    return raised(result, power)


def _holds_conjugate(atom: Atom, depth: int = 3) -> bool:
    nested = (inner for inner in atom.inner() if inner.kind in ("group", "contraction") and depth)
    return any(inner.name == "conj" for inner in atom.inner()) or any(_holds_conjugate(a, depth - 1) for a in nested)


def part(name: str, terms: Sum) -> Sum:
    """The real or imaginary part, with real factors left outside."""
    parts = []
    for factors, coefficient in terms.items():
        unit = any(atom.name == "1j" and power == 1 for atom, _, power in factors)
        rest = tuple(f for f in factors if f[0].is_complex and not (unit and f[0].name == "1j"))
        outside = {
            tuple(f for f in factors if not f[0].is_complex): -coefficient if unit and name == "real" else coefficient
        }
        which = {"real": "imag", "imag": "real"}[name] if unit else name
        inner = applied(which, {rest: 1}, is_complex=False) if rest else constant(int(which == "real"))
        parts.append(times(outside, inner))
    return total(parts)
