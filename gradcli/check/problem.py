"""What is to be checked, in plain values, and how to read a result's entries by their flat positions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli.results import Digits, Sparse
from gradcli.syntax import tree

Numeric: TypeAlias = np.ndarray | Sparse | Digits


class Value(NamedTuple):
    """An input, tangent or cotangent. With `typed`, the expression is what counts, and the array only rounds it."""

    array: np.ndarray
    typed: tree.Program | None = None


class Claim(NamedTuple):
    """What a result says that it is.

    `form` is value, jvp or taylor (`of` numbers the output), grad, vjp or hvp (`of` numbers the variable), jacobian,
    hessian, diagonal (of a Hessian), squares (the sum of the squared outputs), or stderr (of a variable fitted by
    least squares). A result that `vanishes` is a gradient at a minimum, of which only noise is left.
    For inputs with errors, propagated is an output's standard error, and share is the part of its variance that is due
    to one variable, which `order` then numbers.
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
    errors: Mapping[str, Value] = {}  # the standard errors of independent variables
    covariance: Value | None = None  # or else that of the variables, flattened and joined
    seed: Any = 0
    batched: bool = False
    picked: Sequence[range] = ()  # The positions that --index keeps, along each axis of a matrix.
    vmap: Mapping[str, int] = {}
    out_axis: int = 0
    takes_limits: bool = False
    digits: int | None = None  # With --digits, the results are decimals, and so are the program's numbers.


def stored(result: Numeric) -> tuple[np.ndarray, np.ndarray | None]:
    """The numbers that are kept, and their positions if those are not all."""
    if isinstance(result, Sparse):
        return result.data, result.row.astype(np.int64) * result.shape[1] + result.col
    return (result.rounded if isinstance(result, Digits) else np.asarray(result)).reshape(-1), None


def entries_of(result: Numeric, entries: np.ndarray) -> np.ndarray:
    numbers, places = stored(result)
    if places is None:
        return numbers[entries]
    found = np.searchsorted(places, entries)
    return np.append(numbers, numbers.dtype.type(0))[np.where(np.append(places, -1)[found] == entries, found, -1)]


def label(name: str, shape: tuple[int, ...], entry: int) -> str:
    return f"{name}{[int(n) for n in np.unravel_index(entry, shape)]}" if shape else name
