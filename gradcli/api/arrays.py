"""Arrays and warnings, as they pass between a caller and the engine."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from gradcli.backends.buffers import Lease
from gradcli.dtypes import from_torch, is_supported, python_dtype
from gradcli.errors import Notice, UsageError, describe
from gradcli.functions.arguments import NUMBERS


class NumericalWarning(RuntimeWarning):
    """A result met a NaN, an overflow or a kink. `code` says which, as on the command line."""

    code = ""


def warn(notices: Iterable[Notice]) -> None:
    """Raise each notice as a warning at the caller's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gradcli."):
        level, frame = level + 1, frame.f_back
    for notice in notices:
        span = notice.span if notice.span and notice.span.text != notice.span.source else None
        warning = NumericalWarning(describe(f"{notice.code}: {notice.message}", span, None))
        warning.code = str(notice.code)
        warnings.warn(warning, stacklevel=level)


def require_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise UsageError(f"{name} must be True or False, not {flag!r}")


def is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)  # A type, such as `float`, names a dtype.


def is_python_number(value: Any) -> bool:
    return isinstance(value, NUMBERS) and not isinstance(value, np.generic)


@cache
def is_usable(dtype: np.dtype) -> bool:
    """Whether the engine can take an array of this dtype as it is."""
    return dtype.isnative and is_supported(dtype)


def is_torch_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def host_array(value: Any, what: str) -> np.ndarray:
    """`value` as an ndarray of a supported dtype, copied only if it must be."""
    if type(value) is np.ndarray and is_usable(value.dtype):
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise UsageError(f"{what} is a masked array, whose mask would be ignored", hint="pass its .filled(...)")
    try:
        value = from_torch(value) if is_torch_tensor(value) else value
        array = np.asarray(value, python_dtype(value) if is_python_number(value) else None)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise UsageError(f"{what} is not an array: {error}") from None
    dtype = array.dtype.newbyteorder("=")
    if not is_supported(dtype):
        found = f"dtype {array.dtype}" if isinstance(value, np.ndarray | np.generic) else type(value).__name__
        raise UsageError(f"{what} must hold numbers of a supported dtype, not {found}")
    return array.astype(dtype, copy=False)


def _references(results: list[Any], place: int) -> tuple[int, int]:
    result = results[place]
    return sys.getrefcount(result), 0 if result.base is None else sys.getrefcount(result.base)


_ALONE, _BASE_ALONE = _references([np.empty(1)[:]], 0)


def unshared(results: list[Any]) -> list[Any]:
    """A run's results as writable arrays that share memory with nothing else. The list must be their only holder.

    Whatever could alias a result (an input, a constant, a buffer kept for the next run, another result) holds a
    reference to it or to its base, so one that nothing else refers to is passed on without a copy.
    """
    for place in range(len(results)):
        if isinstance(results[place], np.generic):
            results[place] = np.array(results[place])
            continue
        own, base = _references(results, place)
        if own > _ALONE or base > _BASE_ALONE or not _fills_its_memory(results[place]):
            results[place] = results[place].copy(order="K")
    return results


def _fills_its_memory(array: Any) -> bool:
    flags, base = array.flags, array.base
    if not (flags.c_contiguous or flags.f_contiguous) or not getattr(flags, "writeable", True):
        return False
    owner = base if type(base) is type(array) else array
    return (owner.base is None or type(owner.base) is Lease) and 2 * array.nbytes >= owner.nbytes
