"""--expect: putting a result before `gradcli.expect`, with its graph if it has one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gradcli import dtypes
from gradcli.commands.inputs import BINDING, Reader
from gradcli.commands.job import Job
from gradcli.commands.numeric import NumericJob
from gradcli.errors import Error, Note, UsageError, did_you_mean
from gradcli.expect.causes import Variant
from gradcli.expect.verdict import RoundingModel, compare, judged_dtype, wide
from gradcli.results import Outcome, is_derivative

if TYPE_CHECKING:
    from gradcli.expect.rounding import Rounding

_VARIANTS_BUDGET = 1 << 30  # The search for a dropped term may touch this many elements.


def judge_expectations(job: Job, reader: Reader, outcome: Outcome) -> None:
    request, listed = job.request, ", ".join(outcome.results)
    reports: dict[str, dict[str, Any]] = {}
    for word in request.expect:
        if not (match := BINDING.fullmatch(word)):
            raise UsageError(f"--expect takes NAME=VALUE, not {word!r}", hint=f"NAME is one of {listed}")
        name = match[1]
        result: Any = outcome.results.get(name)
        if result is None:
            hint = (
                "add it to --only" if request.only and name in job.meanings() else did_you_mean(name, outcome.results)
            )
            raise UsageError(f"--expect names {name}, but the results are {listed}", hint=hint)
        yours = reader.value(match[2], f"--expect {name}", job.given).array
        dtype, known = judged_dtype(result, yours), dict[str, Any]()
        if isinstance(job, NumericJob) and name in job.meanings():
            subject = _Subject(job, outcome, name, dtype)
            known = {"model": subject.model, "variants": subject.variants, "is_inaccurate": subject.is_inaccurate}
        comparison = compare(name, result, yours, request.rtol, request.atol, **known)
        if reports.get(name, {}).get("status") != "failed":
            reports[name] = comparison.details
        if comparison.matches:
            outcome.remarks.append(comparison.message)
        else:
            outcome.fail(3, f"--expect failed: {comparison.message}")
        if comparison.is_empty:
            message = f"rounding in {dtype} can hide all of {name} at these inputs, so zeros would match as well"
            outcome.notes.append(Note("inconclusive", message))
    outcome.extra["expect"] = reports


class _Subject:
    """A result that one run of a graph gives, as a kernel in `dtype` would compute it."""

    def __init__(self, job: NumericJob, outcome: Outcome, name: str, dtype: np.dtype) -> None:
        self.job, self.outcome, self.name, self.dtype = job, outcome, name, dtype
        self.result: Any = outcome.results[name]
        self.is_inaccurate = dtype == dtypes.FLOAT and name in outcome.inaccurate

    def _rounding(self, job: NumericJob) -> Rounding:
        from gradcli.expect.rounding import Rounding

        output = job.graph([self.name])[self.name]
        with job.space:
            return Rounding(dict(zip(job.leaves.values(), job.arrays)), output, self.dtype, job.outputs)

    @cached_property
    def rounding(self) -> Rounding:
        return self._rounding(self.job)

    def model(self) -> RoundingModel | None:
        """None if the graph cannot be run that way, as when it takes too much memory."""
        try:
            if (true := self._precise_result()) is not None:
                # The formula's own rounding is no excuse once the true value is known, except around an exact zero.
                start, zeros = self.rounding.reference(), true == 0

                def draw() -> np.ndarray | None:
                    noisy = self.rounding.draw() if zeros.any() else start
                    return None if noisy is None else np.where(zeros, noisy, start)

                return RoundingModel([true], start, draw, self.rounding.cost, is_derivative(self.name))
            rounding = self.rounding
            exact = rounding.reference()
            others = [rounding.reference(arrays) for arrays in self._other_inputs()]
            first = wide(self.result) if self.dtype == dtypes.FLOAT else exact
            return RoundingModel([first, *others], exact, rounding.draw, rounding.cost, is_derivative(self.name))
        except Error as error:
            message = f"the rounding of {self.name} could not be measured, so its tolerance is coarse: {error.message}"
            self.outcome.notes.append(Note("inconclusive", message))
            return None

    def _precise_result(self) -> np.ndarray | None:
        job = self.job
        if job.request.is_precise:
            return wide(self.result) if self.dtype == dtypes.FLOAT else None
        if self.is_inaccurate or (self.dtype == dtypes.FLOAT and job.request.no_screen):
            with suppress(Error):
                precise = copy(job)
                precise.request = job.request.replace(precise=True)
                return wide(precise.computed([self.name])[self.name])
        return None

    def _other_inputs(self) -> Iterator[list[np.ndarray]]:
        """Yours may come from the inputs as they were before --dtype, or from those rounded to its own dtype."""
        arrays = self.job.arrays
        given = [*[self.job.given[name].array for name in self.job.inputs], *arrays[len(self.job.inputs) :]]
        given = [x if dtypes.is_inexact(x.dtype) and dtypes.is_inexact(y.dtype) else y for x, y in zip(given, arrays)]
        kept = [name in self.job.indices for name in self.job.leaves]
        with np.errstate(all="ignore"):
            rounded = [
                x if keep or not dtypes.is_float(x.dtype) or x.itemsize <= self.dtype.itemsize else x.astype(self.dtype)
                for x, keep in zip(arrays, kept)
            ]
        for others in (given, rounded):
            if not all(x is y or np.array_equal(x, y, equal_nan=True) for x, y in zip(others, arrays)):
                yield others

    def variants(self) -> Iterator[Variant]:
        """The result with each part of the program held constant in turn, as far as the budget goes."""
        from gradcli.expect.held import ways_to_hold

        if not is_derivative(self.name):
            return
        job = self.job
        with suppress(Error):
            with job.space:
                named = [x for name, x in zip(job.wrt, job.variables) if self.name.partition("_")[2] == name]
                ways = ways_to_hold(job.outputs, named or job.variables)
            for way in ways[: max(4, _VARIANTS_BUDGET // self.rounding.cost)]:
                variant = copy(job)
                with job.space:
                    variant.outputs = way.applied(job.outputs)
                yield Variant(self._rounding(variant).reference(), way.words, way.span)
