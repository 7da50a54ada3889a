"""What a translation computes with, and the tables that hold translations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from gradcli import dtypes
from gradcli.errors import UsageError

Translation: TypeAlias = Callable[..., Any]  # It takes the host, and then the library's own arguments.


class Host:
    """The language, as the engine or the check runs it. `host.NAME` is our function of that name.

    `operand` makes a value an array, with `shape`, `ndim` and `+ - * / < >`. `known` makes an axis, a size or a flag
    plain Python. `binary` applies the operator with a symbol, and `dtype` gives a dtype's name. `precision` makes that
    name exact, where the host knows only an array's kind of number.
    """

    def __init__(
        self,
        functions: Mapping[str, Callable[..., Any]],
        operand: Callable[[Any], Any],
        known: Callable[[Any], Any],
        binary: Callable[[str, Any, Any], Any],
        index: Callable[[Any, Any], Any],
        dtype: Callable[[Any], str],
        precision: Callable[[str], str] = str,
    ) -> None:
        self.functions, self.operand, self.known = functions, operand, known
        self.binary, self.index, self.dtype, self.precision = binary, index, dtype, precision

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self.functions[name]

    def whole(self, value: Any, what: str) -> int:
        number = self.known(value)
        if not isinstance(number, int | float) or number % 1:
            raise UsageError(f"{what} must be one whole number")
        return int(number)

    def wholes(self, values: Any, what: str) -> tuple[int, ...]:
        """Numbers that are given as a sequence, as one number, or spread over the arguments."""
        numbers = self.known(values)
        while isinstance(numbers, list | tuple) and len(numbers) == 1 and isinstance(numbers[0], list | tuple):
            numbers = numbers[0]
        return tuple(self.whole(n, what) for n in (numbers if isinstance(numbers, list | tuple) else [numbers]))

    def axis(self, x: Any, dim: Any) -> int:
        """An axis of `x`, from 0. A scalar has one too."""
        axis, ndim = self.whole(dim, "dim"), max(1, self.operand(x).ndim)
        if not -ndim <= axis < ndim:
            raise UsageError(f"dim {axis} is out of range for an array of shape {self.operand(x).shape}")
        return axis % ndim


class Table(dict[str, Any]):
    """A module of a library. It holds translations, constants and other tables."""

    def enter(self, translation: Translation) -> Translation:
        """A decorator that enters a function under its own name, less a trailing `_`."""
        self[translation.__name__.rstrip("_")] = translation
        return translation

    def same(self, names: str, make: Callable[[str], Translation]) -> None:
        """Enter `make(ours)` for each word, which is a shared name or `theirs=ours`."""
        for word in names.split():
            self[word.partition("=")[0]] = make(word.rpartition("=")[2])


def as_is(name: str) -> Translation:
    """For a function that has the same arguments as ours."""
    return lambda host, /, *args, **keywords: host.functions[name](*args, **keywords)


def unary(name: str) -> Translation:
    return lambda host, input: host.functions[name](input)


def binary(name: str) -> Translation:
    return lambda host, input, other: host.functions[name](input, other)


def operator(symbol: str) -> Translation:
    return lambda host, input, other: host.binary(symbol, input, other)


class FloatLimits(NamedTuple):
    min: float
    max: float
    eps: float
    tiny: float
    smallest_normal: float


def finfo(host: Host, dtype: Any) -> FloatLimits:
    if not isinstance(dtype, str) or dtype not in dtypes.NAMES or not dtypes.is_inexact(dtypes.named(dtype)):
        raise UsageError("finfo takes a float dtype", hint="write finfo(x.dtype), for an array of floats")
    limits = dtypes.finfo(dtypes.named(host.precision(dtype)))
    return FloatLimits(*(float(getattr(limits, name)) for name in FloatLimits._fields))


def refuse(what: str, equivalent: str) -> Any:
    raise UsageError(f"{what} is not supported here", hint=f"write {equivalent}")
