"""What the inline mathematical functions share: the formats of floats, polynomials, and the C library as a fallback.

A function must raise a floating-point flag only where its result is NaN or infinite, so it makes its argument harmless
before it computes a case that it will not select.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import NamedTuple

from gradcli.backends.native.builder import Term, Variable
from gradcli.backends.native.polynomials import POLYNOMIALS

Form = Callable[..., Term]
INLINE: dict[str, Form] = {}  # by the name of the primitive
LIBRARY = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p pow cbrt hypot erf erfc".split()},  # noqa: SIM905
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"arc" + name: "a" + name for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "gammaln": "lgamma",
    "gamma": "tgamma",
}


class Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds to a whole number, and leaves that in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def tiny(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def huge(self) -> float:
        """Large, but with room for a few additions."""
        return 2.0 ** (self.bias - 4)


def format_of(x: Term) -> Format:
    return Format(52, 1023) if x.dtype == "f8" else Format(23, 127)


def inline(form: Form) -> Form:
    """Register the form of the primitive of this name (less a trailing `_`)."""
    INLINE[form.__name__.rstrip("_")] = form
    return form


def polynomial(name: str, x: Term) -> Term:
    """Horner's rule; a long one runs as two halves in x*x, which halves the latency."""
    first, *rest = POLYNOMIALS[name, x.dtype]
    if len(rest) < 7:
        return horner([first, *rest], x)
    square = x * x
    return horner(rest[1::2], square).fma(x, horner(rest[::2], square)).fma(x, first)


def horner(coefficients: Sequence[float], x: Term) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.fma(x, coefficient)
    return total


def with_sign_of(size: Term, x: Term) -> Term:
    return size.intrinsic("copysign", x)


def library_call(name: str, args: Sequence[Term], skipping: Term | None = None, others: Term | None = None) -> Term:
    """The C library's function in each lane, except that where `skipping` holds the result is `others`."""
    builder, dtype, width = args[0].builder, args[0].dtype, args[0].width
    flags = skipping.cast("u1") if skipping else builder.constant(0, "u1", width)
    slots = []
    for term in (flags, others or args[0], *args):
        slots.append(builder.allocate(term.type))
        slots[-1].store(term)
    with builder.counting(builder.constant(0), width) as lane:

        def call() -> None:
            # In double precision, which every C library has, and which rounds to a better float.
            wide = [slot.element(dtype, lane).load(dtype).cast("f8") for slot in slots[2:]]
            slots[1].element(dtype, lane).store(builder.call(LIBRARY.get(name, name), "f8", 1, wide).cast(dtype))

        builder.branch(~slots[0].element("b1", lane).load("b1"), call, lambda: None)
    return slots[1].load(dtype, width)


def inline_where(is_ordinary: Form, harmless: float = 1.0) -> Callable[[Form], Form]:
    """As `inline`, for a form that holds only for ordinary arguments. Other lanes call the C library's function."""

    def register(form: Form) -> Form:
        @wraps(form)
        def guarded(*args: Term) -> Term:
            ordinary = is_ordinary(*args)
            usual = form(*[ordinary.choose(arg, harmless) for arg in args])
            return unless(ordinary, usual, lambda: library_call(form.__name__.rstrip("_"), args, ordinary, usual))

        return inline(guarded)

    return register


def unless(ordinary: Term, usual: Term, otherwise: Callable[[], Term]) -> Term:
    """`usual` if every lane is `ordinary`. If not, `otherwise` is computed, and must agree in the lanes that are."""
    result = Variable(usual)
    ordinary.builder.branch(ordinary.everywhere(), lambda: None, lambda: result.set(otherwise()))
    return result.get()
