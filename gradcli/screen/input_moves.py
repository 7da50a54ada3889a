"""Moving the inputs by a few eps. What such a move can do to a result, rounding may do too without blame."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.graph.node import Node
from gradcli.ops.constants import CONSTANT
from gradcli.screen.noise import PERIOD, pattern

MOVE = 4  # times eps
EXPLAINS = 2  # A move explains an error of up to this many times the change that it makes.


def move_size(error: float, precision: np.dtype) -> float:
    """The relative move of an input with this error (0 if it is exact), in a computation that rounds to `precision`."""
    return error and MOVE * max(error, dtypes.eps(precision))


def random_direction(array: Any, key: int, draw: int) -> Any:
    """From 0.6 to 1 in size. The parts of a complex number move each by itself."""
    direction = pattern((min(array.size, PERIOD),), key, 2 * draw + 1)
    direction = np.resize(np.copysign(0.5, direction) + direction / 2, array.shape)
    return direction + 1j * pattern(array.shape, key, 2 * draw + 2) if np.iscomplexobj(array) else direction


def moved(array: Any, size: float, direction: Any, keeps_whole: bool = False) -> Any:
    """A whole number may serve as an exponent or a label, and lose that meaning by moving: hence `keeps_whole`."""
    result = array.real * (1 + size * direction.real)
    if np.iscomplexobj(array):
        result = np.where(np.isfinite(array), result + 1j * (array.imag * (1 + size * direction.imag)), array)[()]
    return np.where(array == np.rint(array), array, result)[()] if keeps_whole else result


def approximate_elements(node: Node, precision: np.dtype) -> Any:
    """Which elements of a constant stand for a number, such as 0.1 or pi, that `precision` only approximates."""
    if node.op is not CONSTANT or not node.is_inexact:
        return np.False_
    literal = node.params["literal"]
    if node.shape and literal.written is None:
        return np.isfinite(literal.value) & (literal.value != np.rint(literal.value))

    def is_approximate(number: Any) -> bool:
        if isinstance(number, complex):
            return is_approximate(number.real) or is_approximate(number.imag)
        text, held = getattr(number, "text", repr(number)), float(np.array(number, float).astype(precision))
        return bool(np.isfinite(held) and held and (text.lstrip("-").isalpha() or Decimal(text) != Decimal(held)))

    return np.reshape([is_approximate(number) for number in literal.written or [literal.value]], node.shape)
