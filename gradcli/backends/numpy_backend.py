"""The back end that runs everything, one NumPy call at a time, with no compile step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcli.backends.interface import MAY_HIDE_OVERFLOW, MET_NONFINITE, NONFINITE_RESULT
from gradcli.graph.node import Node
from gradcli.graph.plan import Plan


def reporting(run: Callable[[], list[Any]]) -> tuple[list[Any], int]:
    """Run NumPy kernels, and read the report bits off the processor's own floating-point flags."""
    report = 0

    def note(kind: str, _: int) -> None:
        nonlocal report
        report |= MET_NONFINITE | (MAY_HIDE_OVERFLOW if kind == "overflow" else 0)

    with np.errstate(all="call", under="ignore", call=note):
        results = run()
    return results, report


def all_finite(array: Any) -> bool:
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())


class NumpyRunner:
    name = "numpy"

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], threads: int | None = None) -> None:
        self.plan, self.threads = Plan(inputs, outputs), threads
        self.peak_bytes = self.plan.peak_bytes

    def __call__(self, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        if self.threads is None:
            results, report = reporting(lambda: self.plan(arrays))
        else:
            from gradcli.backends.threads import blas_limited

            with blas_limited(self.threads):
                results, report = reporting(lambda: self.plan(arrays))
        return results, report if all(map(all_finite, results)) else report | NONFINITE_RESULT
