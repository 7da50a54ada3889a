"""What a back end is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

# What a run reports. A bit may be set needlessly, which costs a slower run, but must never be missing.
MET_NONFINITE = 1  # A NaN or infinity arose, and may have decided something, such as a comparison.
MAY_HIDE_OVERFLOW = 2  # An overflow, of floats or integers, may have turned into a finite result.
NONFINITE_RESULT = 4


class Settings(NamedTuple):
    backend: str = "auto"
    mode: str = "graph"  # "eager" runs operation by operation, unfused
    threads: int | None = None
    repeats: int = 1  # how often the graph is expected to run, for deciding whether compiling pays
    exact: bool = True  # on `numpy`, use only rewrites that keep every bit
    screen: bool = False  # look for digits lost to rounding (see `gradcli.screen`)


class Runner(Protocol):
    name: str
    fallback: set[str]  # the operations that it has left to the host's NumPy kernels
    peak_bytes: int  # what a run allocates at most, results included

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        """The outputs, which may be views of the inputs, and the report bits."""
        ...
