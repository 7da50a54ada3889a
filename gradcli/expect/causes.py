"""Why a user's array differs. A cause is given only if undoing it makes the array fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import permutations
from typing import NamedTuple, TypeAlias

import numpy as np

from gradcli import dtypes
from gradcli.errors import Span
from gradcli.expect.places import place_of
from gradcli.expect.tolerance import Tolerance

_PERMUTED_AXES = 4
_LEAST_LONE_FACTOR = 0.01  # Any small error in a single number is a factor this near to 1, so that tells nothing.


class Variant(NamedTuple):
    """The result with a part of the program held constant. `words` name that part, which lies at `span`."""

    array: np.ndarray
    words: str
    span: Span | None


Variants: TypeAlias = Callable[[], Iterable[Variant]]


class Diagnosis(NamedTuple):
    text: str
    span: Span | None = None


def shape_cause(test: Tolerance, yours: np.ndarray) -> str | None:
    test, yours = test.mapped(np.squeeze), yours.squeeze()
    shape = test.reference.shape
    if cause := next(_rearrangements(test, yours), None):
        return cause
    if yours.shape[::-1] == shape:
        return "yours has the transposed shape, and other values too"
    for axis in range(yours.ndim):
        if test.fits(yours.sum(axis)):
            return f"yours still needs summing over its axis {axis}, which was broadcast"
    for axis in range(len(shape)):
        if test.mapped(partial(np.sum, axis=axis)).fits(yours):
            return f"yours is summed over axis {axis}, which should stay"
    if yours.size == 1:
        return "an expected value never broadcasts; multiply it by ones_like of the variable"
    return None


def _rearrangements(test: Tolerance, yours: np.ndarray) -> Iterator[str]:
    """The ways in which the right values can be in the wrong places."""
    shape = test.reference.shape
    if yours.size != test.reference.size:
        return
    orders = permutations(range(yours.ndim)) if yours.ndim <= _PERMUTED_AXES else [tuple(range(yours.ndim))[::-1]]
    for order in orders:
        how = "" if yours.ndim == 2 else f" (it needs the axis order {order})"
        for candidate, also in _with_conjugate(yours):
            if list(order) != sorted(order) and test.fits(candidate.transpose(order)):
                yield f"yours is {also}transposed{how}"
    if yours.shape != shape and test.fits(yours.reshape(shape)):
        yield "yours has the right elements in the right order, but needs reshaping"
    if len(shape) > 1 and test.fits(yours.reshape(shape[::-1]).T):
        yield "yours is laid out in column-major order, as if transposed"


def _with_conjugate(yours: np.ndarray) -> list[tuple[np.ndarray, str]]:
    return [(yours, ""), *([(yours.conj(), "conjugated and ")] if dtypes.is_complex(yours.dtype) else [])]


def cause_of(
    test: Tolerance, yours: np.ndarray, differs: np.ndarray, flagged: np.ndarray, dtype: np.dtype, variants: Variants
) -> Diagnosis | None:
    """The most telling explanation that fits. `dtype` is the one by which `yours` was judged."""
    place = place_of(test, yours, differs, flagged)
    if text := next(_plain_causes(test, yours, differs, dtype), None):
        return Diagnosis(text)
    # Yours has the errors of the variant, so what is left after taking that away must be the reference's own.
    for variant in variants():
        change = variant.array - test.reference
        allowed = test._replace(floor=test.floor + 2 * test.rtol * abs(np.nan_to_num(change)))
        if change.any() and allowed.fits(yours - change):
            return Diagnosis(f"a term is dropped: yours equals ours with {variant.words} held constant", variant.span)
    if place:
        how = _fault_within(test, yours, place.entries)
        bounds = "; check the loop's bounds" * (place.is_at_end and not np.nan_to_num(yours[place.entries]).any())
        unwritten = "; those elements look never written" * (not yours[place.entries].any())
        return Diagnosis(f"{place.words}{how and f', where {how}'}{bounds}{unwritten}")
    text = next(_other_causes(test, yours, differs), None)
    return Diagnosis(text) if text else None


def _plain_causes(test: Tolerance, yours: np.ndarray, differs: np.ndarray, dtype: np.dtype) -> Iterator[str]:
    reference = test.reference
    if np.isnan(reference).any():
        both = bool((np.isnan(reference) & np.isnan(yours))[differs].all())
        yield "both hold NaN there, which confirms nothing" if both else "the result itself holds NaN; see the warnings"
    if dtypes.is_complex(reference.dtype) and test.fits(yours.conj()):
        yield "yours is conjugated (the gradient here is dL/dRe z + i dL/dIm z)"
    if test.fits(-yours):
        yield "the sign is flipped"
    if dtypes.is_complex(reference.dtype) and test.fits(-yours.conj()):
        yield "yours is conjugated, and its sign is flipped"
    yield from _rearrangements(test, yours)
    if not yours.any():
        yield "yours is all zeros"
    if reference.size > 1:
        yield from _factors(test, yours)
    yield from _precision(reference, yours, dtype)
    if reference.ndim == 2 and len(reference) == len(reference.T) > 1 and test.fits((yours + yours.conj().T) / 2):
        yield "yours needs symmetrising: (G + G.T)/2"
    for axis, size in enumerate(reference.shape):
        along = f" along axis {axis}" * (reference.ndim > 1)
        if size > 1 and test.fits(np.flip(yours, axis)):
            yield f"yours is reversed{along}"
        for shift in (1, -1) if size > 3 else ():
            inner = np.arange(size - 1) + (shift < 0)
            rest = test.mapped(partial(np.take, indices=inner, axis=axis))
            if rest.fits(yours.take(inner + shift, axis)) and not rest.fits(yours.take(inner, axis)):
                yield f"yours is shifted by one{along}"


def _other_causes(test: Tolerance, yours: np.ndarray, differs: np.ndarray) -> Iterator[str]:
    reference = test.reference
    if reference.size == 1:
        yield from _factors(test, yours)
    if (broken := int((~np.isfinite(yours) & differs).sum())) and test.fits(
        np.where(np.isfinite(yours), yours, reference)
    ):
        yield f"yours is NaN or infinite in {broken:,} place{'s' * (broken > 1)}" + ", and right elsewhere" * (
            broken < yours.size
        )
    offset = _fitted(yours - reference, np.ones(reference.shape), test.unit)
    if reference.size > 2 and reference.any() and test.fits(yours - offset):
        yield f"yours is off by a constant offset of {offset:.{_digits(test)}g}"
    if not yours[differs].any() and test.fits(np.where(yours == 0, reference, yours)):
        yield "wherever they differ yours is 0, as if those elements were never written"
    if test.fits(np.where(differs, -yours, yours)):
        yield "the sign is flipped in those elements"
    if reference.size > 1 and not dtypes.is_complex(reference.dtype):
        order = np.argsort(reference, None)
        ranked = test.mapped(lambda array: array.reshape(-1)[order])
        # Sorted numbers that lie closer together than their tolerance would fit any others of their kind.
        if (np.diff(ranked.reference) > 4 * ranked.limit[1:]).mean() > 0.5 and ranked.fits(np.sort(yours, None)):
            yield "yours holds the right values in another order"


def _precision(reference: np.ndarray, yours: np.ndarray, judged: np.dtype) -> Iterator[str]:
    error = abs(yours - reference).max() / abs(reference).max()
    kinds = sorted(filter(dtypes.is_float, map(dtypes.named, dtypes.NAMES)), key=dtypes.eps, reverse=True)
    for dtype in kinds:
        is_held = dtypes.eps(dtype) > dtypes.eps(judged) and (yours.real.astype(dtype) == yours.real).all()
        if is_held and (yours.real * 16 % 1).any() and error <= 4 * dtypes.eps(dtype):  # Any dtype holds short numbers.
            yield f"yours has been through {dtype}; --dtype {dtype} judges it as such"


def _fitted(values: np.ndarray, pattern: np.ndarray, unit: np.ndarray) -> complex:
    """The multiple of the pattern that is nearest to the values, with each entry weighted by its rounding."""
    usable = np.isfinite(values) & np.isfinite(pattern) & (pattern != 0)
    weights = abs(pattern[usable]) / np.maximum(unit[usable], 1e-16 * abs(pattern[usable]))
    weights = (weights / weights.max(initial=1e-300)) ** 2
    multiple = np.sum(weights * values[usable] / pattern[usable]) / weights.sum()
    return multiple.real if abs(multiple.imag) <= 1e-6 * abs(multiple) else multiple


def _digits(test: Tolerance, factor: complex = 0) -> int:
    """As many as the tolerance can vouch for, and enough to tell a factor from 1."""
    return int(max(np.clip(1 - np.log10(test.rtol or 1e-16), 3, 6), 2 - np.log10(abs(factor - 1) + 1e-15)))


def _factors(test: Tolerance, yours: np.ndarray) -> Iterator[str]:
    reference = test.reference
    candidates = [*_with_conjugate(yours), (yours.T, "transposed and ")]
    for candidate, also in candidates[: 1 if reference.size == 1 else None]:
        factor = _fitted(candidate, reference, test.unit) if candidate.shape == reference.shape else 0
        if reference.size == 1 and abs(factor - 1) < _LEAST_LONE_FACTOR:
            continue
        if np.isfinite(factor) and factor and test.fits(candidate / factor):
            digits = _digits(test, factor)
            inverse = f" (1/{1 / factor:.{digits}g})" if factor.imag == 0 and abs(factor) < 1 else ""
            ratios = [abs(factor), 1 / abs(factor)]
            near = partial(np.isclose, b=ratios, rtol=max(test.rtol / 4, 1e-5))
            sizes = [n for n in (*reference.shape, reference.size) if n > 2 and near(n).any()]
            hint = f"; {sizes[0]} is a size here, so is a mean taken for a sum, or a sum for a mean?" if sizes else ""
            alone = ", though one element cannot show that it is constant" if reference.size == 1 else ""
            yield f"yours is {also}off by a constant factor of {factor:.{digits}g}{inverse}{alone}{hint}"


def _fault_within(test: Tolerance, yours: np.ndarray, entries: np.ndarray) -> str:
    """What is wrong in the only entries that are, or nothing."""
    inside = yours[entries]
    if not np.isfinite(inside).any():
        return f"yours is NaN or infinite in {inside.size:,} place{'s' * (inside.size > 1)}"
    if not inside.any():
        return "yours is 0"
    if not test.reference[entries].any():
        return "ours is 0"
    if test.fits(np.where(entries, -yours, yours)):
        return "the sign is flipped"
    factor = _fitted(inside, test.reference[entries], test.unit[entries])
    if np.count_nonzero(inside) > 1 and factor and test.fits(np.where(entries, yours / factor, yours)):
        return f"yours is {factor:.{_digits(test, factor)}g} times ours"
    return ""
