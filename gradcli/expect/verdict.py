"""The verdict on a user's array, and the words for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.check.problem import Numeric, label, stored
from gradcli.derive.transforms import squeezed
from gradcli.errors import describe
from gradcli.expect.causes import Diagnosis, Variants, cause_of, shape_cause
from gradcli.expect.structure import Flaw
from gradcli.expect.tolerance import Scatter, Tolerance
from gradcli.results import Sparse

_DENSE_LIMIT = 1 << 27  # A result with more elements is not made dense to explain a wrong shape.
_RUNS = (4, 8, 16, 32, 64, 128)
_CHEAP, _DEAR = 1 << 25, 1 << 29  # Runs that touch so many elements in all take a part of a second, and several.
_BIAS = 2  # A bias under this many eps is no bug.
_LEAST_BIAS = 16 * dtypes.eps(dtypes.SINGLE)  # The fast functions of a float32 kernel may lean this far.
_SAMPLED = 64


class Comparison(NamedTuple):
    """`details` goes under `_meta.expect`. A match `is_empty` if an array of zeros would have matched as well."""

    matches: bool
    message: str
    details: dict[str, Any]
    is_empty: bool = False


class RoundingModel(NamedTuple):
    """What is known of a result's rounding.

    Yours may follow any of the `references`, which differ in how the inputs were rounded. `draw` gives the `exact`
    result again with other roundings, or None, at a `cost` in elements touched.
    """

    references: Sequence[np.ndarray]
    exact: np.ndarray
    draw: Callable[[], np.ndarray | None]
    cost: int
    is_derivative: bool


def wide(result: Numeric) -> np.ndarray:
    array = result.dense() if isinstance(result, Sparse) else stored(result)[0].reshape(result.shape)
    return array.astype(dtypes.at_least_double(array.dtype), copy=False)


def judged_dtype(result: Numeric, expected: np.ndarray) -> np.dtype:
    """The least precise real type of the two. It is float64 if the result is not inexact."""
    return dtypes.least_precise(result.dtype, expected.dtype) if dtypes.is_inexact(result.dtype) else dtypes.FLOAT


def _largest(array: np.ndarray) -> float:
    return float(abs(array[np.isfinite(array)]).max(initial=0))


def compare(
    name: str,
    result: Numeric,
    expected: np.ndarray,
    rtol: float | None = None,
    atol: float | None = None,
    model: Callable[[], RoundingModel | None] = lambda: None,
    variants: Variants = tuple,
    is_inaccurate: bool = False,
) -> Comparison:
    """With `rtol` or `atol`, one rule holds for all entries. Otherwise each has its own, from the `model`.

    A float64 result is its own reference, unless it `is_inaccurate` by rounding.
    """
    dtype = judged_dtype(result, expected)
    is_uniform = rtol is not None or atol is not None or not dtypes.is_inexact(result.dtype)
    rtol = dtypes.eps(dtype) ** 0.5 * dtypes.is_inexact(result.dtype) if rtol is None else rtol
    numbers, fits_shape = stored(result)[0], squeezed(expected.shape) == squeezed(result.shape)
    with np.errstate(all="ignore"):
        atol = rtol * _largest(wide(numbers)) if atol is None else atol
        if not fits_shape:
            is_small = prod(result.shape) <= _DENSE_LIMIT
            text = shape_cause(Tolerance(wide(result), rtol, atol), wide(expected)) if is_small else None
            message = f"{name} has shape {result.shape}, but yours has shape {expected.shape}"
            details = {"status": "failed", "rtol": rtol, "atol": atol}
            return _mismatch(message, Diagnosis(text) if text else None, details)
        yours, test = wide(expected).reshape(result.shape), Tolerance(wide(result), rtol, atol)
        if dtypes.is_integer(numbers.dtype) and dtypes.is_integer(expected.dtype) and not rtol + atol:
            differs = np.asarray(numbers.reshape(result.shape) != expected.reshape(result.shape))  # exact past 2**53
            return _reported(name, _Trial(test, differs, None), yours, dtype, variants)
        if is_uniform:
            trial = _tried(test, yours)
        elif dtype == dtypes.FLOAT and not is_inaccurate and test._replace(floor=0.0).fits(yours):
            trial = _tried(test._replace(floor=0.0), yours)
        elif known := model():
            trial = _settled(known, yours, dtype, is_written=expected.dtype.itemsize > result.dtype.itemsize)
        else:  # A solver's answer is as good as its own tolerance, which is not relative where the answer is near 0.
            floor = np.minimum(atol, rtol + 1e-3 * abs(test.reference))
            trial = _tried(test._replace(floor=floor), yours)
        return _reported(name, trial, yours, dtype, variants)


class _Trial(NamedTuple):
    test: Tolerance
    differs: np.ndarray
    flaw: Flaw | None

    @property
    def faults(self) -> float:
        return int(self.differs.sum()) or 0.5 * bool(self.flaw)


def _tried(test: Tolerance, yours: np.ndarray) -> _Trial:
    differs = ~test.close(yours)
    return _Trial(test, np.asarray(differs), None if differs.any() else test.flaw(yours))


def _settled(model: RoundingModel, yours: np.ndarray, dtype: np.dtype, is_written: bool) -> _Trial:
    """Run with rounding until yours fits, or until more runs no longer help it.

    Few runs underestimate the rounding of some entries among many, and miss a comparison that seldom flips.
    """
    is_double, limits = dtype == dtypes.FLOAT, dtypes.finfo(dtype)
    half_digits = dtypes.eps(dtype) ** 0.5
    rtol = half_digits if is_double else max(_BIAS * dtypes.eps(dtype), _LEAST_BIAS)
    if is_written and not is_double:
        rtol += min(half_digits, _last_digit(yours))
    # A GPU may flush what is subnormal to 0, except in float16.
    floor = min(float(limits.tiny), 1e-30) if limits.maxexp > 16 else 2 * float(limits.smallest_subnormal)
    tests = [Tolerance(reference, rtol, floor, 0.0, float(limits.max)) for reference in model.references]

    def best(tests: Sequence[Tolerance]) -> _Trial:
        return min((_tried(test, yours) for test in tests), key=lambda trial: trial.faults)

    trial = best(tests)
    if not trial.faults:
        return trial
    scatter, done = Scatter(model.exact), 0
    for runs in _RUNS:
        for run in (model.draw() for _ in range(runs - done)):
            if run is not None:
                scatter.add(run)
        done, before = runs, trial.faults
        tests = [test._replace(reach=scatter.reach) for test in tests]
        if not is_double:
            tests = [test._replace(sigma=scatter.sigma, deviations=scatter.kept) for test in tests]
        trial = best([_with_differences(test, yours) for test in tests] if is_double and model.is_derivative else tests)
        if not trial.faults or (runs >= 8 and _is_settled(trial, before, yours, runs, model.cost, is_double)):
            break
    return trial


def _is_settled(trial: _Trial, before: float, yours: np.ndarray, runs: int, cost: int, is_double: bool) -> bool:
    """Whether to stop at a mismatch. While runs are cheap they go on, since they sharpen its diagnosis too."""
    if 2 * runs * cost <= _CHEAP and not is_double:
        return False
    if runs >= 16 and 2 * runs * cost > _DEAR:
        return True
    excess = np.nan_to_num(np.asarray(abs(yours - trial.test.reference) / trial.test.limit)[trial.differs], nan=np.inf)
    is_gross = trial.faults > 0.01 * yours.size and len(excess) > 0 and np.median(excess) > 4
    return trial.faults > 0.9 * before and bool(is_gross or (runs >= 32 and not 1 <= trial.faults <= 32))


def _significant_digits(number: complex) -> int:
    return max(len(f"{part!r}".partition("e")[0].strip("-0.").replace(".", "")) for part in (number.real, number.imag))


def _last_digit(yours: np.ndarray) -> float:
    """The relative error of numbers that were written out in decimals, to judge by a few of them."""
    numbers = yours[np.isfinite(yours) & (yours != 0)]
    sample = numbers[:: max(numbers.size // _SAMPLED, 1)].tolist()
    return 5 * 10.0 ** -max(map(_significant_digits, sample), default=17)


def _with_differences(test: Tolerance, yours: np.ndarray) -> Tolerance:
    """Allow for finite differences, whose noise is as large in a small entry as in a large one.

    That noise shows in the entries that are close. If those are right to the last digit, or to the last that was
    written, yours came from a formula, and its small entries must be right as well.
    """
    reference = test.reference
    errors = np.where(test.close(yours), abs(yours - reference) - test.reach - 1e-14 * abs(reference), 0).reshape(-1)
    noisiest = np.argsort(-np.nan_to_num(errors))[:_SAMPLED]
    shown = [errors[at] for at in noisiest if _significant_digits(yours.flat[at].item()) > 12 and errors[at] > 0]
    noise = np.where(abs(reference) <= test.reach, 1e-8, 0) + 1e4 * max(shown, default=0)
    return test._replace(floor=test.floor + np.minimum(noise, test.rtol * _largest(reference)))


def _mismatch(message: str, cause: Diagnosis | None, details: dict[str, Any]) -> Comparison:
    message = describe(f"{message}. Likely cause: {cause.text}", cause.span, None) if cause else message
    return Comparison(False, message, details | {"cause": cause and cause.text})


def _reported(name: str, trial: _Trial, yours: np.ndarray, dtype: np.dtype, variants: Variants) -> Comparison:
    test, differs, flaw = trial
    reference, count = test.reference, int(differs.sum())
    gaps = np.asarray(np.where(yours == reference, 0, abs(yours - reference)))
    largest, atol = _largest(gaps), _largest(test.atol)
    atol = atol if test.largest == np.inf or atol > 1e-30 else 0.0  # Underflow is no tolerance.
    details = {"status": "failed", "rtol": test.rtol, "atol": atol}
    details |= {"entries": reference.size, "differing": count, "max_error": largest}
    tolerances = f"rtol {test.rtol:.2g}, atol {'up to ' * bool(atol and np.ndim(test.floor + test.reach))}{atol:.2g}"
    if not trial.faults:
        is_empty = test.sigma is not None and bool(reference.any()) and test.fits(np.zeros(reference.shape))
        message = f"{name} matches yours (largest difference {largest:.2g}; {tolerances})"
        return Comparison(True, message, details | {"status": "passed"}, is_empty)
    flagged = flaw.entries if flaw else differs
    worst = int(np.argmax(np.where(flagged, np.nan_to_num(gaps, nan=np.inf), -1)))
    details["worst"] = [int(n) for n in np.unravel_index(worst, reference.shape)]
    ours, theirs = (_shown(array.flat[worst].item(), dtype) for array in (reference, yours))
    message = f"{label(name, reference.shape, worst)} is {ours}, but yours is {theirs}"
    if flaw:
        message = f"each element of {name} is within {dtype}'s rounding, but yours is {flaw.phrase}; {message}"
    elif reference.size > 1:
        message = f"{count:,} of {reference.size:,} elements of {name} differ ({tolerances}); at worst, {message}"
    cause = cause_of(test, yours, differs, flagged, dtype, variants)
    if not cause and gaps.max() <= 1e-3 * _largest(reference):
        message += ". If yours is an approximation, --rtol sets the tolerance"
    return _mismatch(message, cause, details)


def _shown(number: complex, dtype: np.dtype) -> str:
    return str(number) if dtype == dtypes.FLOAT else f"{number:.{dtypes.finfo(dtype).precision + 3}g}"
