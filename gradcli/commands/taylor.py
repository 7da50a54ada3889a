"""The `taylor` command: a series in one scalar variable."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from gradcli.commands.job import Meanings
from gradcli.commands.numeric import NumericJob
from gradcli.derive.transforms import Differentiable
from gradcli.errors import UsageError
from gradcli.graph.node import Node
from gradcli.jacobians.checks import require_holomorphic
from gradcli.results import Digits, Outcome

_DEFAULT_ORDER = 6
_SIMPLE_FRACTION = 10**9  # With its numerator times its denominator below this, a fraction hardly fits by chance.


class TaylorJob(NumericJob):
    @cached_property
    def order(self) -> int:
        return vars(self.request).get("order", _DEFAULT_ORDER)

    @property
    def series_names(self) -> list[str]:
        return [name.replace("value", "coefficients") for name in self.value_names]

    def meanings(self) -> Meanings:
        if len(self.wrt) > 1:
            raise UsageError("a Taylor series is in one variable", hint=f"choose it, as in --wrt {self.wrt[0]}")
        if self.variables[0].size != 1:
            hint = f"expand along a direction v: write {self.wrt[0]} + t*v, and give t=0 --wrt t"
            raise UsageError(
                f"a Taylor series is in a scalar, but {self.wrt[0]} has shape {self.variables[0].shape}", hint=hint
            )
        return super().meanings() | {
            name: ("taylor", place, self.order) for place, name in enumerate(self.series_names)
        }

    def derivatives(self, function: Differentiable, wanted: Sequence[str]) -> dict[str, Node]:
        return {
            name: require_holomorphic(series, [y], function.variables)
            for name, y, series in zip(self.series_names, function.outputs, function.taylor(self.order))
        }

    def compute(self, wanted: Sequence[str], outcome: Outcome) -> None:
        super().compute(wanted, outcome)
        series: Any = outcome.results.get("coefficients")
        if series is not None and len(series.shape) == 1:
            numbers, point = series.rounded if isinstance(series, Digits) else series, self.inputs[self.wrt[0]]
            outcome.headline = polynomial(numbers, self.wrt[0], point.array.item())


def _parts(number: Any) -> tuple[bool, str, int]:
    """Whether a coefficient is negative, its numerator as text, and its denominator."""
    if number.imag:
        return False, f"({number:.6g})", 1
    size = abs(number.real)
    if isfinite(size):
        fraction = Fraction(size).limit_denominator(int((_SIMPLE_FRACTION / size) ** 0.5 + 1) if size > 1e-9 else 1)
        if size < _SIMPLE_FRACTION and abs(fraction - size) < 1e-14 * size:
            return number.real < 0, str(fraction.numerator), fraction.denominator
    return number.real < 0, f"{size:.6g}", 1


def polynomial(coefficients: np.ndarray, name: str, point: complex) -> str:
    """A series as a person writes it: `1 + x + x**2/2 + O(x**3)`."""
    offset = f"- {point:.15g}" if not point.imag and point.real > 0 else f"+ {-point:.15g}"
    base = f"({name} {offset})" if point else name
    text = ""
    for power, number in enumerate(coefficients.astype(complex).tolist()):
        if number:
            negative, numerator, denominator = _parts(number)
            factors = [numerator] * (numerator != "1" or not power) + [base + f"**{power}" * (power > 1)] * (power > 0)
            text += f"{' - ' if negative else ' + '}{'*'.join(factors)}{f'/{denominator}' * (denominator > 1)}"
    text += f" + O({base}**{len(coefficients)})"
    return "-" * text.startswith(" -") + text[3:]
