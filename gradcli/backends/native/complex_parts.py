"""A kernel on complex numbers as one on their real and imaginary parts.

Where a formula overflows before the true value does, the run reports it, and the host computes the result again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gradcli.backends.fusion.ir import Kernel, Value, number
from gradcli.backends.fusion.numbering import ValueList

_TESTS = frozenset(["less", "less_equal", "equal", "isnan", "isinf", "and", "or", "not"])
_REAL = {"c8": "f4", "c16": "f8"}


def _binary(op: str, reflected: bool = False) -> Callable[[Real, Any], Real]:
    return lambda self, other: self.like(other).to(op, self) if reflected else self.to(op, other)


class Real:
    """A value of a kernel, with Python's operators."""

    def __init__(self, values: ValueList, place: int) -> None:
        self.values, self.place, self.dtype = values, place, values.values[place].dtype

    def like(self, other: Any) -> Real:
        return other if isinstance(other, Real) else Real(self.values, self.values.constant(other, self.dtype))

    def to(self, op: str, *others: Any) -> Real:
        args = [self.place, *(self.like(other).place for other in others)]
        return Real(self.values, self.values.apply(op, "b1" if op in _TESTS else self.dtype, *args))

    def cast(self, dtype: str) -> Real:
        return self if dtype == self.dtype else Real(self.values, self.values.add("cast", dtype, self.place))

    def choose(self, a: Real, b: Any) -> Real:
        return Real(self.values, self.values.add("where", a.dtype, self.place, a.place, a.like(b).place))

    def or_one(self) -> Real:
        return self.to("equal", 0).choose(self.like(1), self)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __rtruediv__, __lt__, __gt__ = _binary("div", True), _binary("less"), _binary("less", True)
    __and__, __or__ = _binary("and"), _binary("or")

    def __neg__(self) -> Real:
        return self.to("neg")

    def __abs__(self) -> Real:
        return self.to("abs")


class Parts(NamedTuple):
    re: Real
    im: Real

    @property
    def size(self) -> Real:
        return self.re.to("hypot", self.im)


def _divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, as NumPy has it."""
    steep = abs(b.re) < abs(b.im)
    large, small = steep.choose(b.im, b.re), steep.choose(b.re, b.im)
    first, second = steep.choose(a.im, a.re), steep.choose(a.re, a.im)
    ratio = small / large.or_one()
    scale = 1 / large.to("equal", 0).choose(abs(large), large + small * ratio)
    return Parts((first + second * ratio) * scale, steep.choose(first * ratio - second, second - first * ratio) * scale)


def _logarithm(z: Parts) -> Parts:
    near = (z.size > 0.5) & (z.size < 2)  # Near the unit circle, the logarithm of the rounded size would lose digits.
    large, small = (near.choose(abs(z.re).to(op, abs(z.im)), 1) for op in ("maximum", "minimum"))
    close = ((large - 1) * (large + 1) + small * small).to("log1p") * 0.5
    return Parts(near.choose(close, z.size.to("log")), z.im.to("arctan2", z.re))


def _square_root(z: Parts) -> Parts:
    large = ((abs(z.re) + z.size) * 2).to("sqrt") * 0.5
    small, left = abs(z.im) / (large.or_one() * 2), z.re < 0
    return Parts(left.choose(small, large), left.choose(large, small).to("copysign", z.im))


FORMS: dict[str, Callable[..., Parts | Real]] = {
    "add": lambda a, b: Parts(a.re + b.re, a.im + b.im),
    "sub": lambda a, b: Parts(a.re - b.re, a.im - b.im),
    "neg": lambda z: Parts(-z.re, -z.im),
    "mul": lambda a, b: Parts(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re),
    "div": _divide,
    "conj": lambda z: Parts(z.re, -z.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "times_i": lambda z: Parts(z.im.like(0) - z.im, z.re),
    "abs": lambda z: z.size,
    "sign": lambda z: Parts(z.re / z.size.or_one(), z.im / z.size.or_one()),
    "angle": lambda z: z.im.to("arctan2", z.re),
    "where": lambda condition, a, b: Parts(*map(condition.choose, a, b)),
    "equal": lambda a, b: a.re.to("equal", b.re) & a.im.to("equal", b.im),
    "isnan": lambda z: z.re.to("isnan") | z.im.to("isnan"),
    "isinf": lambda z: z.re.to("isinf") | z.im.to("isinf"),
    "exp": lambda z: Parts(z.re.to("exp") * z.im.to("cos"), z.re.to("exp") * z.im.to("sin")),
    "log": _logarithm,
    "sqrt": _square_root,
    "sin": lambda z: Parts(z.re.to("sin") * z.im.to("cosh"), z.re.to("cos") * z.im.to("sinh")),
    "cos": lambda z: Parts(z.re.to("cos") * z.im.to("cosh"), -(z.re.to("sin") * z.im.to("sinh"))),
    "sinh": lambda z: Parts(z.re.to("sinh") * z.im.to("cos"), z.re.to("cosh") * z.im.to("sin")),
    "cosh": lambda z: Parts(z.re.to("cosh") * z.im.to("cos"), z.re.to("sinh") * z.im.to("sin")),
}


def _cast(x: Parts | Real, dtype: str) -> Parts | Real:
    if dtype in _REAL:
        re = (x.re if isinstance(x, Parts) else x).cast(_REAL[dtype])
        return Parts(re, x.im.cast(re.dtype) if isinstance(x, Parts) else re.like(0))
    assert isinstance(x, Parts)
    return x.re.cast(dtype) | x.im.cast(dtype) if dtype == "b1" else x.re.cast(dtype)


def in_real_parts(kernel: Kernel) -> Kernel:
    """A complex buffer is taken as a real one of twice the length."""
    code, values, new = kernel.code, ValueList(), list[Any]()
    if not any(value.dtype in _REAL for value in code.values):
        return kernel

    def addresses(address: Real) -> list[int]:
        return [
            values.add("index", "i8", address.like(part).place, address.place, address.like(2).place) for part in (0, 1)
        ]

    def translated(value: Value, args: list[Any]) -> Parts | Real:
        def copy(dtype: str, *places: int) -> Real:
            return Real(values, values.add(value.op, dtype, *places, attr=value.attr))

        if value.dtype not in _REAL and not any(isinstance(arg, Parts) for arg in args):
            return copy(value.dtype, *(arg.place for arg in args))
        real = _REAL.get(value.dtype, "")
        if value.op == "const":
            return Parts(*(Real(values, values.constant(x, real)) for x in (number(value).real, number(value).imag)))
        if value.op == "load":
            return Parts(*(copy(real, address) for address in addresses(args[0])))
        if value.op in ("reduce", "running"):  # These are sums.
            return Parts(*(copy(real, part.place) for part in args[0]))
        return _cast(args[0], value.dtype) if value.op == "cast" else FORMS[value.op](*args)

    for value in code.values:
        new.append(translated(value, [new[arg] for arg in value.args]))
    stores = []
    for store in code.stores:
        address, stored = new[store.address], new[store.value]
        pairs = zip(addresses(address), stored) if isinstance(stored, Parts) else [(address.place, stored)]
        stores += [store._replace(address=at, value=part.place) for at, part in pairs]
    buffers = tuple(_REAL.get(dtype, dtype) for dtype in code.buffers)
    return kernel._replace(code=code._replace(buffers=buffers, values=tuple(values.values), stores=tuple(stores)))
