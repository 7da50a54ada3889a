"""Comparing a result with the user's own version of it, and guessing why they differ."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.check.problem import Numeric, label, stored
from gradcli.results import Sparse

_PERMUTED_AXES = 4
_DENSE_LIMIT = 1 << 27  # A result with more elements is not made dense to explain a wrong shape.
_FEW = 4  # Up to this many differing rows or columns are listed.


class Comparison(NamedTuple):
    """`details` goes under `_meta.expect`."""

    matches: bool
    message: str
    details: dict[str, Any]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(dtypes.at_least_double(array.dtype), copy=False)


class _Closeness(NamedTuple):
    """Closeness to a result. Equal infinities are close; NaN is close to nothing."""

    result: np.ndarray
    rtol: float
    atol: float

    def close(self, other: np.ndarray) -> np.ndarray:
        near = abs(other - self.result) <= self.atol + self.rtol * abs(self.result)
        return (other == self.result) | (near & np.isfinite(self.result))

    def fits(self, other: np.ndarray) -> bool:
        return other.shape == self.result.shape and bool(self.close(other).all())


def compare(name: str, result: Numeric, expected: np.ndarray, rtol: float | None, atol: float | None) -> Comparison:
    numbers = stored(result)[0]
    if rtol is None:
        inexact = filter(dtypes.is_inexact, (result.dtype, expected.dtype))
        rtol = max(map(dtypes.eps, inexact)) ** 0.5 if dtypes.is_inexact(result.dtype) else 0.0
    with np.errstate(all="ignore"):
        sizes = abs(_wide(numbers))
        atol = rtol * float(sizes[np.isfinite(sizes)].max(initial=0)) if atol is None else atol
        details: dict[str, Any] = {"status": "failed", "rtol": rtol, "atol": atol}
        if _squeezed(expected.shape) != _squeezed(result.shape):
            cause = _shape_cause(result, _wide(expected), rtol, atol)
            message = f"{name} has shape {result.shape}, but yours has shape {expected.shape}"
            return _mismatch(message, cause, details)
        test = _Closeness(_dense(result), rtol, atol)
        if dtypes.is_integer(numbers.dtype) and dtypes.is_integer(expected.dtype) and not rtol + atol:
            differs = numbers.reshape(result.shape) != expected.reshape(result.shape)  # This is exact past 2**53.
        else:
            differs = ~test.close(_wide(expected).reshape(result.shape))
        return _judged(name, test, _wide(expected).reshape(result.shape), np.asarray(differs), details)


def _dense(result: Numeric) -> np.ndarray:
    return _wide(result.dense() if isinstance(result, Sparse) else stored(result)[0].reshape(result.shape))


def _mismatch(message: str, cause: str | None, details: dict[str, Any]) -> Comparison:
    return Comparison(False, message + (f". Likely cause: {cause}" if cause else ""), details | {"cause": cause})


def _judged(name: str, test: _Closeness, yours: np.ndarray, differs: np.ndarray, details: dict[str, Any]) -> Comparison:
    result, count = test.result, int(differs.sum())
    gaps = np.where(yours == result, 0, abs(yours - result))
    largest = float(gaps[np.isfinite(gaps)].max(initial=0))
    details |= {"entries": result.size, "differing": count, "max_error": largest}
    tolerances = f"rtol {test.rtol:.2g}, atol {test.atol:.2g}"
    if not count:
        message = f"{name} matches yours (largest difference {largest:.2g}; {tolerances})"
        return Comparison(True, message, details | {"status": "passed"})
    worst = int(np.argmax(np.where(differs, np.nan_to_num(gaps, nan=np.inf), -1)))
    details["worst"] = [int(n) for n in np.unravel_index(worst, result.shape)]
    place = label(name, result.shape, worst)
    message = f"{place} is {result.flat[worst].item()}, but yours is {yours.flat[worst].item()}"
    if result.size > 1:
        message = f"{count:,} of {result.size:,} elements of {name} differ ({tolerances}); at worst, {message}"
    return _mismatch(message, next(_causes(test, yours, differs), None), details)


def _shape_cause(result: Numeric, yours: np.ndarray, rtol: float, atol: float) -> str | None:
    shape, yours = _squeezed(result.shape), yours.squeeze()
    if prod(shape) > _DENSE_LIMIT:
        return None
    test = _Closeness(_dense(result).reshape(shape), rtol, atol)
    if cause := next(_rearrangements(test, yours), None):
        return cause
    if yours.shape[::-1] == shape:
        return "yours has the transposed shape, and other values too"
    for axis in range(yours.ndim):
        if test.fits(yours.sum(axis)):
            return f"yours still needs summing over its axis {axis}, which was broadcast"
    for axis in range(len(shape)):
        if _Closeness(test.result.sum(axis), rtol, atol).fits(yours):
            return f"yours is summed over axis {axis}, which should stay"
    if yours.size == 1:
        return "an expected value never broadcasts; multiply it by ones_like of the variable"
    return None


def _rearrangements(test: _Closeness, yours: np.ndarray) -> Iterator[str]:
    """The ways in which the right values can be in the wrong places."""
    if yours.size != test.result.size:
        return
    orders = permutations(range(yours.ndim)) if yours.ndim <= _PERMUTED_AXES else [tuple(range(yours.ndim))[::-1]]
    for order in orders:
        how = "" if yours.ndim == 2 else f" (it needs the axis order {order})"
        for candidate, also in ((yours, ""), (yours.conj(), "conjugated and ")):
            if list(order) != sorted(order) and test.fits(candidate.transpose(order)):
                yield f"yours is {also}transposed{how}"
    if test.fits(yours.reshape(test.result.shape)):
        yield "yours has the right elements in the right order, but needs reshaping"
    if test.result.ndim > 1 and test.fits(yours.reshape(test.result.shape[::-1]).T):
        yield "yours is laid out in column-major order, as if transposed"


def _causes(test: _Closeness, yours: np.ndarray, differs: np.ndarray) -> Iterator[str]:
    """Explanations that fit, the most telling first."""
    result = test.result
    if np.isnan(result).any():
        both = bool((np.isnan(result) & np.isnan(yours))[differs].all())
        yield "both hold NaN there, which confirms nothing" if both else "the result itself holds NaN; see the warnings"
    if (broken := int((~np.isfinite(yours) & differs).sum())) == differs.sum():
        yield f"yours is NaN or infinite in {broken:,} place{'s' * (broken > 1)}, and right elsewhere"
    if dtypes.is_complex(result.dtype) and test.fits(yours.conj()):
        yield "yours is conjugated (the gradient here is dL/dRe z + i dL/dIm z)"
    if test.fits(-yours):
        yield "the sign is flipped"
    if dtypes.is_complex(result.dtype) and test.fits(-yours.conj()):
        yield "yours is conjugated, and its sign is flipped"
    yield from _rearrangements(test, yours)
    if not yours.any():
        yield "yours is all zeros"
    scale = float(abs(result).max())
    if 0 < scale < np.inf and abs(yours - result).max() <= 1e-2 * scale:
        yield from _precision(yours, float(abs(yours - result).max()) / scale)
    yield from _factors(test, yours)
    offset = np.mean(yours - result)
    if result.size > 2 and scale and test.fits(yours - offset):
        yield f"yours is off by a constant offset of {offset:.6g}"
    yield from _structure(test, yours, differs)
    if scale and abs(yours - result).max() <= 1e-2 * scale:
        yield "the differences are small, so perhaps rounding or an approximation; --rtol sets the tolerance"


def _precision(yours: np.ndarray, error: float) -> Iterator[str]:
    for dtype in filter(dtypes.is_float, map(dtypes.named, dtypes.NAMES)):
        if dtype != dtypes.FLOAT and error <= 4 * dtypes.eps(dtype) and (yours.real.astype(dtype) == yours.real).all():
            yield f"yours has been through {dtype}; --rtol sets the tolerance"


def _factors(test: _Closeness, yours: np.ndarray) -> Iterator[str]:
    result = test.result
    place = np.argmax(abs(result))
    candidates = [(yours, ""), (yours.conj(), "conjugated and "), (yours.T, "transposed and ")]
    for candidate, also in candidates[: 1 if result.size == 1 else None]:
        factor = candidate.flat[place] / result.flat[place]
        factor = factor.real if abs(factor.imag) <= test.rtol * abs(factor) else factor
        if np.isfinite(factor) and factor and test.fits(candidate / factor):
            inverse = f" (1/{1 / factor:.6g})" if factor.imag == 0 and abs(factor) < 1 else ""
            ratios = [abs(factor), 1 / abs(factor)]
            sizes = [n for n in (*result.shape, result.size) if n > 2 and np.isclose(n, ratios).any()]
            hint = f"; {sizes[0]} is a size here, so is a mean taken for a sum, or a sum for a mean?" if sizes else ""
            alone = ", though one element cannot show that it is constant" if result.size == 1 else ""
            yield f"yours is {also}off by a constant factor of {factor:.6g}{inverse}{alone}{hint}"


def _structure(test: _Closeness, yours: np.ndarray, differs: np.ndarray) -> Iterator[str]:
    """Faults of indexing: parts that are left out, shifted or reversed."""
    result = test.result
    if result.ndim == 2 and result.shape[0] == result.shape[1] > 1:
        if test.fits((yours + yours.conj().T) / 2):
            yield "yours needs symmetrising: (G + G.T)/2"
        if not differs[~np.eye(len(result), dtype=bool)].any():
            yield "only the diagonal differs"
        for part, side in ((np.triu, "upper"), (np.tril, "lower")):
            if (part(differs, 1 if side == "upper" else -1) == differs).all() and differs.sum() > 2:
                yield f"only the {side} triangle differs"
    for axis, size in enumerate(result.shape):
        along = f" along axis {axis}" * (result.ndim > 1)
        if size > 1 and test.fits(np.flip(yours, axis)):
            yield f"yours is reversed{along}"
        for shift in (1, -1) if size > 3 else ():
            inner = np.arange(size - 1) + (shift < 0)
            if test._replace(result=result.take(inner, axis)).fits(yours.take(inner + shift, axis)):
                yield f"yours is shifted by one{along}"
    zeros = ", where yours is 0" if not yours[differs].any() else ""
    for axis, size in enumerate(result.shape):
        lines = np.flatnonzero(differs.any(tuple(other for other in range(result.ndim) if other != axis)))
        is_run = lines[-1] - lines[0] + 1 == lines.size
        if lines.size <= size / 2 and (lines.size <= _FEW or is_run):
            noun = f"axis {axis}'s position"
            if result.ndim <= 2:
                noun = "element" if result.ndim == 1 else ("row", "column")[axis]
            which = ", ".join(map(str, lines)) if lines.size <= _FEW else f"{lines[0]} to {lines[-1]}"
            edge = "; check the loop's bounds" if is_run and lines[-1] == size - 1 else ""
            yield f"the differences are all in {noun}{'s' * (lines.size > 1)} {which}{zeros}{edge}"
    if zeros:
        yield "wherever they differ yours is 0, as if those elements were never written"
    if test.fits(np.where(differs, -yours, yours)):
        yield "the sign is flipped in those elements"
    if not dtypes.is_complex(result.dtype) and test._replace(result=np.sort(result, None)).fits(np.sort(yours, None)):
        yield "yours holds the right values in another order"
