"""What is to be checked, in plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.syntax import tree


class Value(NamedTuple):
    """An input, tangent or cotangent. With `typed`, the expression is what counts, and the array only rounds it."""

    array: np.ndarray
    typed: tree.Program | None = None


class Claim(NamedTuple):
    """What a result says that it is.

    `form` is value or jvp (`of` numbers the output), grad, vjp or hvp (`of` numbers the variable), jacobian,
    hessian, diagonal (of a Hessian), squares (the sum of the squared outputs), or stderr (of a variable fitted by
    least squares). A result that `vanishes` is a gradient at a minimum, of which only noise is left.
    """

    form: str
    of: int = 0
    order: int = 1
    vanishes: bool = False


class Problem(NamedTuple):
    program: tree.Program
    inputs: Mapping[str, Value]
    claims: Mapping[str, Claim]
    wrt: Sequence[str] = ()
    indices: frozenset[str] = frozenset()  # inputs that serve only as indices or sizes
    tangents: Mapping[str, Value] = {}
    cotangents: Sequence[Value] = ()
    seed: Any = 0
    batched: bool = False
    picked: Sequence[range] = ()  # of a Jacobian or Hessian, along each axis
    vmap: Mapping[str, int] = {}
    out_axis: int = 0
    takes_limits: bool = False
    digits: int | None = None  # of the results, if they are decimals; then decimals in the program are exact too
