"""Arrays in index notation: sums of coefficients times products of powers of atoms.

Axis k of an array has the label k. A factor is an atom with a label for each of its own axes, so transposing only
renames labels, and a term is constant along any axis whose label it lacks. Like terms collect by themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from gradcli.formula.expression import Expr, make, table

Size: TypeAlias = tuple[int, ...]  # an axis's length in each trial (see `formula.sizes`)
Sizes: TypeAlias = tuple[Size, ...]
Labels: TypeAlias = tuple[int, ...]
Rational: TypeAlias = int | Fraction
Factor: TypeAlias = tuple["Atom", Labels, Rational]
Product: TypeAlias = tuple[Factor, ...]
Sum: TypeAlias = dict[Product, Rational]

ONE: Sum = {(): 1}
_LARGEST_FOLDED_BITS = 2000
_HEAVIEST = 12.0


class Operand(NamedTuple):
    """An opaque atom's argument. `form` is "full", "broadcast" (may lack axes) or "condition" (full, as booleans)."""

    terms: Sum
    shape: Sizes
    form: str = "full"


class Atom:
    """What the algebra does not look into. By `kind`:

    - "group": the sum `parts[0]` in brackets. "radicand": the same, under a root.
    - "call": the elementwise function or operator `detail` of `parts`.
    - "contraction": the one product in `parts[0]`, summed over its labels from `len(shape)` on.
    - "delta": the identity matrix.
    - "opaque": `write(*operands)`. `detail` is a name, then whatever else tells it from others.

    A mask is 0 or 1, and its 0 discards the other factors of a term, even NaN.
    """

    __slots__ = (
        *("kind", "detail", "parts", "shape", "operands", "write"),
        *("serial", "depth", "weight", "is_complex", "is_mask", "maybe_integer", "in_loop", "opposite", "symmetric"),
    )
    operands: Sequence[Operand]
    write: Callable[..., Expr]

    def __init__(self, kind: str, detail: Any, parts: Sequence[Sum], shape: Sizes) -> None:
        self.kind, self.detail, self.parts, self.shape = kind, detail, parts, shape
        inner = self.inner()
        self.serial, self.is_mask, self.symmetric = len(table()), False, False
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        self.is_complex: bool = any(atom.is_complex for atom in inner)
        self.maybe_integer: bool = all(atom.maybe_integer for atom in inner)
        self.opposite: Atom | None = None  # the mask that holds just where this one does not
        self.in_loop: bool = any(atom.in_loop for atom in inner)  # reads a loop step's parameter
        self.weight: float = min(weight(parts[0]), _HEAVIEST) if kind == "group" else 1.0

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def ordered(self, labels: Iterable[int]) -> Labels:
        return tuple(sorted(labels) if self.symmetric else labels)

    def inner(self) -> list[Atom]:
        return [atom for part in self.parts for factors in part for atom, _, _ in factors]

    @property
    def name(self) -> str | None:
        return self.detail[0] if self.kind == "opaque" else self.detail


def is_unit(size: Size) -> bool:
    return all(length == 1 for length in size)


def weight(terms: Sum) -> float:
    """Roughly, how long a sum is to read."""
    return sum(1 + sum(atom.weight + (power != 1) / 2 for atom, _, power in factors) for factors in terms)


def atom_of(kind: str, detail: Any, parts: Sequence[Sum], shape: Sizes, **flags: Any) -> Atom:
    key = (Atom, kind, detail, shape, *(frozenset(part.items()) for part in parts))
    if key not in table():
        table()[key] = atom = Atom(kind, detail, parts, shape)
        for flag, value in flags.items():
            setattr(atom, flag, value)
    return table()[key]


def single(atom: Atom, labels: Iterable[int] | None = None) -> Sum:
    return {((atom, tuple(range(len(atom.shape)) if labels is None else labels), 1),): 1}


def lone_factor(terms: Sum) -> tuple[Atom, Labels] | None:
    """The atom that a sum is, if it is nothing more."""
    if len(terms) == 1:
        [(factors, coefficient)] = terms.items()
        if coefficient == 1 and len(factors) == 1 and factors[0][2] == 1:
            return factors[0][:2]
    return None


def constant(value: Rational) -> Sum:
    return {(): _plainest(value)} if value else {}


def magnitude(value: Rational) -> Rational:
    return -value if value < 0 else value


def _plainest(value: Rational) -> Rational:
    """Integers are many times quicker than fractions."""
    return value.numerator if value.denominator == 1 else value


def number_in(terms: Sum) -> Rational | None:
    return terms.get((), 0) if len(terms) == (() in terms) else None


def opaque(
    detail: tuple[Any, ...], write: Callable[..., Expr], operands: Sequence[Operand], shape: Sizes, **flags: Any
) -> Sum:
    detail = (*detail, *(operand[1:] for operand in operands))
    parts = [operand.terms for operand in operands]
    return single(atom_of("opaque", detail, parts, shape, write=write, operands=operands, **flags))


def symbol(text: str) -> Sum:
    """pi, e, inf, nan or 1j."""
    kind = "number" if text == "1j" else "constant"
    return opaque((text,), lambda: make(kind, text), [], (), is_complex=text == "1j", maybe_integer=False)


def delta(first: int, second: int, size: Size) -> Sum:
    return single(atom_of("delta", None, [], (size, size)), sorted((first, second)))


def has_delta(factors: Product) -> bool:
    return any(atom.kind == "delta" for atom, _, _ in factors)


def has_mask(factors: Product) -> bool:
    return any(atom.is_mask for atom, _, _ in factors)


def sizes_in(*sums: Iterable[Product]) -> dict[int, Size]:
    """The size of each label that is used."""
    return {
        label: size
        for terms in sums
        for factors in terms
        for atom, labels, _ in factors
        for label, size in zip(labels, atom.shape)
    }


def is_complex(terms: Iterable[Product]) -> bool:
    return any(atom.is_complex for factors in terms for atom, _, _ in factors)


def total(sums: Iterable[Sum]) -> Sum:
    result: Sum = {}
    for terms in sums:
        if not result:
            result = dict(terms)
            continue
        for factors, coefficient in terms.items():
            if value := result.get(factors, 0) + coefficient:
                result[factors] = value
            else:
                del result[factors]
    return result


def plus(*sums: Sum) -> Sum:
    return total(sums)


def minus(a: Sum, b: Sum) -> Sum:
    return plus(a, scaled(b, -1))


def scaled(terms: Sum, by: Rational) -> Sum:
    return {factors: _plainest(coefficient * by) for factors, coefficient in terms.items()} if by else {}


def times(a: Sum, *others: Sum) -> Sum:
    """The product, multiplied out."""
    for b in others:
        a = total(term(f + g, c * d) for f, c in a.items() for g, d in b.items())
    return a


def term(factors: Sequence[Factor], coefficient: Rational = 1) -> Sum:
    """A product in its normal form."""
    if any(atom.kind == "delta" for atom, _, _ in factors):
        factors = _along_diagonals(factors)
    powers: dict[tuple[Atom, Labels], Rational] = {}
    for atom, labels, power in factors:
        key = atom, atom.ordered(labels)
        powers[key] = 1 if atom.is_mask else powers.get(key, 0) + power
    kept, opened = [], []
    for (atom, labels), power in powers.items():
        if atom.opposite and (atom.opposite, labels) in powers:
            return {}
        if atom.kind == "radicand" and power % 1 == 0:
            opened.append(raised(inside(atom, labels), int(power)))
            continue
        if atom.is_complex and atom.name == "1j" and power % 1 == 0:
            coefficient, power = -coefficient if power % 4 >= 2 else coefficient, power % 2
        if power:
            kept.append((atom, labels, power))
    return times({tuple(sorted(kept)): _plainest(coefficient)}, *opened)


def _along_diagonals(factors: Sequence[Factor]) -> list[Factor]:
    """Labels that deltas tie together are equal wherever the term is not 0, so the other factors use the least."""
    least: dict[int, int] = {}
    deltas = {}
    for atom, labels, _ in factors:
        if atom.kind == "delta":
            low, high = sorted(least.get(label, label) for label in labels)
            least = {label: low if to == high else to for label, to in least.items()} | {high: low}
            deltas.update(dict.fromkeys(labels, atom))
    ties: list[Factor] = [(deltas[label], (to, label), 1) for label, to in least.items() if label != to]
    return ties + [(a, tuple(least.get(k, k) for k in labels), p) for a, labels, p in factors if a.kind != "delta"]


def relabelled(terms: Sum, new: Mapping[int, int] | Sequence[int]) -> Sum:
    return total(
        term([(atom, tuple(new[label] for label in labels), power) for atom, labels, power in factors], coefficient)
        for factors, coefficient in terms.items()
    )


def renumbered(terms: Sum, labels: Iterable[int]) -> Sum:
    """The sum with these labels renamed to 0, 1, 2 and so on."""
    return relabelled(terms, {label: place for place, label in enumerate(labels)})


def inside(atom: Atom, labels: Labels, place: int = 0) -> Sum:
    """What a group holds, or a call's argument, in the labels of the term that it is in."""
    return relabelled(atom.parts[place], labels)


def _from_zero(parts: Sequence[Sum]) -> tuple[list[Sum], Labels, Sizes]:
    """The parts with their labels numbered from 0; the old labels; and their sizes."""
    sizes = sizes_in(*parts)
    labels = tuple(sorted(sizes))
    if labels != tuple(range(len(labels))):
        parts = [renumbered(part, labels) for part in parts]
    return list(parts), labels, tuple(sizes[label] for label in labels)


def applied(function: str, *args: Sum, **flags: Any) -> Sum:
    parts, labels, shape = _from_zero(args)
    return single(atom_of("call", function, parts, shape, **flags), labels)


def enclosed(terms: Sum, kind: str = "group") -> Sum:
    """A sum as one factor, whatever it is."""
    parts, labels, shape = _from_zero([terms])
    return single(atom_of(kind, None, parts, shape), labels)


def grouped(terms: Sum) -> Sum:
    """A sum as one term. A multiple of an earlier group is written with that group, so that the two can merge."""
    if len(terms) <= 1:
        return terms
    [part], labels, shape = _from_zero([terms])
    lead = Fraction(part[min(part)])
    key = ("multiples of", frozenset(scaled(part, 1 / lead).items()))
    if key not in table():
        symmetric = len(shape) == 2 and relabelled(part, (1, 0)) == part
        table()[key] = atom_of("group", None, [part], shape, symmetric=symmetric), lead
    atom, first_lead = table()[key]
    return scaled(single(atom, labels), lead / first_lead)


def raised(terms: Sum, exponent: Rational) -> Sum:
    if exponent == 0 or terms == ONE:
        return ONE
    if exponent == 1:
        return terms
    if not terms:
        return {} if exponent > 0 else symbol("inf")
    [(factors, coefficient)] = grouped(terms).items()
    ratio = Fraction(coefficient)
    bits = (abs(ratio.numerator) * ratio.denominator - 1).bit_length() * magnitude(exponent)
    if has_mask(factors) or has_delta(factors) or bits > _LARGEST_FOLDED_BITS:
        [factors] = enclosed(terms)
    elif exponent % 1 == 0:
        return term([(atom, labels, power * exponent) for atom, labels, power in factors], ratio ** int(exponent))
    elif not lone_factor({factors: coefficient}):  # the root of a product is not the product of the roots
        [factors] = enclosed(terms, "radicand")
    return term([(*factors[0][:2], exponent)])
