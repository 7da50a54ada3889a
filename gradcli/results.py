"""What a command gives back: named results, and what is known about them."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli.dtypes import name_of
from gradcli.errors import Code, Note, Notice

FORMAT_VERSION = 1


class Sparse(NamedTuple):
    """A matrix as coordinates: sorted by row, then column, with none repeated."""

    shape: tuple[int, int]
    row: np.ndarray
    col: np.ndarray
    data: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def dense(self) -> np.ndarray:
        array = np.zeros(self.shape, self.dtype)
        array[self.row, self.col] = self.data
        return array


class Digits(NamedTuple):
    """An array to more digits than a float holds. `re` and `im` are object arrays of decimal strings."""

    rounded: np.ndarray
    re: np.ndarray
    im: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rounded.shape

    @property
    def dtype(self) -> np.dtype:
        return self.rounded.dtype


Result: TypeAlias = np.ndarray | Sparse | Digits | str


def is_derivative(name: str) -> bool:
    """Whether a derivative command's result is a derivative, and not a value or an example input."""
    return not (name == "value" or name.startswith(("value_", "input_")))


def entry_name(name: str, shape: tuple[int, ...], place: int) -> str:
    """An element of a flattened array, as a program would write it."""
    return f"{name}[{','.join(map(str, np.unravel_index(place, shape)))}]" if shape else name


class EntryNames(NamedTuple):
    """The names along an axis of a matrix: those of arrays' elements, flattened and joined, and then picked from."""

    arrays: dict[str, tuple[int, ...]]  # their shapes
    picks: range | None = None

    def at(self, position: int) -> str:
        place = position if self.picks is None else self.picks[position]
        for name, shape in self.arrays.items():
            if place < prod(shape):
                return entry_name(name, shape, place)
            place -= prod(shape)
        raise IndexError(position)


class FittedCurve(NamedTuple):
    """What a picture of a least-squares fit shows. Only the residuals are always known."""

    residuals: np.ndarray
    name: str = ""  # of the data
    data: np.ndarray | None = None
    model: np.ndarray | None = None
    errors: np.ndarray | None = None  # what the residuals were divided by
    between: tuple[np.ndarray, np.ndarray] | None = None  # the model at more places: where, and its values


class Fit(NamedTuple):
    """What a person is told of a fit, beyond its results."""

    method: str
    names: EntryNames  # of the variables
    is_verified: bool
    sides: dict[str, np.ndarray]  # For each variable, -1 where it is on its lower bound, and 1 on its upper.
    active: list[str]  # the constraints that are met with nothing to spare
    freedom: int | None  # the degrees of freedom, if residuals were fitted
    absolute_sigma: bool
    covariance: np.ndarray | None
    curve: FittedCurve | None = None


class Outcome:
    """A finished command."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.results: dict[str, Result] = {}
        self.backend = "numpy"
        self.fallback: set[str] = set()  # the operations that ran outside that back end
        self.screened = "none"  # Whether "all" entries were screened for rounding errors, or a "sample".
        self.status = 0
        self.wrt: list[str] = []
        self.fit: Fit | None = None
        self.axis_names: dict[str, list[EntryNames | None]] = {}  # for the last axes of some results
        self.against: str | None = None  # the input that is the horizontal axis of a picture
        self.log = ""  # the axes of a picture that are logarithmic
        self.inputs: dict[str, np.ndarray] = {}
        self.warnings: list[Notice] = []
        self.notes: list[Note] = []
        self.remarks: list[str] = []  # These tell of the run, not of its results, so only standard error shows them.
        self.failures: list[str] = []  # why the status is not 0
        self.formulas: dict[str, str] = {}  # shown beside the numbers of example runs
        self.headline = ""  # A terminal shows it above the results.
        self.document = ""  # all of `formula`'s results as one program, module or piece of LaTeX
        self.extra: dict[str, Any] = {}  # further keys of `_meta`, such as "check"

    def fail(self, status: int, reason: str) -> None:
        """Keep the results, but end with this exit status."""
        self.status = self.status or status
        self.failures.append(reason)

    def adopt(self, run: Outcome) -> None:
        """Take over the results of another run, with what is known about them."""
        self.results |= run.results
        self.warnings += run.warnings
        self.notes += [note for note in run.notes if note not in self.notes]
        self.backend, self.fallback, self.screened = run.backend, run.fallback, run.screened

    @property
    def inaccurate(self) -> set[str]:
        """The results that a warning says have lost their digits."""
        return {name for w in self.warnings if w.code == Code.INACCURATE and w.cause for name in w.cause.reached}

    def meta(self) -> dict[str, Any]:
        """The `_meta` object of JSON output."""
        arrays = {
            name: {"shape": list(result.shape), "dtype": name_of(result.dtype)}
            for name, result in self.results.items()
            if not isinstance(result, str)
        }
        return {
            "format": FORMAT_VERSION,
            "command": self.command,
            "backend": self.backend,
            "fallback": sorted(self.fallback),
            "screened": self.screened,
            "status": self.status,
            "wrt": self.wrt,
            "arrays": arrays,
            "warnings": [{"code": warning.code, "message": warning.message} for warning in self.warnings],
            "notes": [{"code": note.code, "message": note.message} for note in self.notes],
            **self.extra,
        }
