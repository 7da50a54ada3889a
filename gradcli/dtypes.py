"""Every question about dtypes: which there are, their kinds and limits, and how they combine.

Ask here rather than NumPy. A dtype from another package has no kind that NumPy knows, and NumPy neither describes nor
promotes it.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np


class _Definition(NamedTuple):
    kind: str  # "b" for boolean, "i" or "u" for a signed or unsigned integer, "f" for a real float, "c" for complex
    package: str = "numpy"  # It defines the type under this name, and has a `finfo` that describes it.


_DEFINITIONS = {
    **dict.fromkeys(("float16", "float32", "float64"), _Definition("f")),
    "bfloat16": _Definition("f", "ml_dtypes"),
    **dict.fromkeys(("complex64", "complex128"), _Definition("c")),
    **dict.fromkeys(("int8", "int16", "int32", "int64"), _Definition("i")),
    **dict.fromkeys(("uint8", "uint16", "uint32", "uint64"), _Definition("u")),
    "bool": _Definition("b"),
}
NAMES = tuple(_DEFINITIONS)
BOOL, INT, SINGLE, FLOAT, COMPLEX = map(np.dtype, (bool, np.int64, np.float32, np.float64, np.complex128))
_PYTHON_ZEROS = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


@cache
def named(name: str) -> np.dtype:
    """The dtype with one of the `NAMES`."""
    return np.dtype(getattr(import_module(_DEFINITIONS[name].package), name))


@cache
def name_of(dtype: np.dtype) -> str:
    """NumPy works a name out anew each time, which a small batch job feels."""
    return dtype.name


def is_supported(dtype: np.dtype) -> bool:
    return name_of(dtype) in _DEFINITIONS


def is_foreign(dtype: np.dtype) -> bool:
    """Whether it comes from another package than NumPy."""
    return is_supported(dtype) and _DEFINITIONS[name_of(dtype)].package != "numpy"


@cache
def kind(dtype: np.dtype) -> str:
    """A letter of "biufc". What no array of ours may hold, such as text, has NumPy's own letter."""
    return _DEFINITIONS[dtype.name].kind if is_supported(dtype) else dtype.kind


def is_bool(dtype: np.dtype) -> bool:
    return kind(dtype) == "b"


def is_integer(dtype: np.dtype) -> bool:
    return kind(dtype) in "iu"


def is_float(dtype: np.dtype) -> bool:
    """Whether it is a real float."""
    return kind(dtype) == "f"


def is_complex(dtype: np.dtype) -> bool:
    return kind(dtype) == "c"


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it is a float, real or complex. Only these have derivatives."""
    return kind(dtype) in "fc"


def is_half(dtype: np.dtype) -> bool:
    """Whether it is a float narrower than float32. These are stored, but long computations widen them."""
    return is_float(dtype) and dtype.itemsize < 4


@cache
def finfo(dtype: np.dtype) -> np.finfo:
    """The limits of an inexact dtype, or of its real part."""
    return import_module(_DEFINITIONS[dtype.name].package).finfo(dtype)


def eps(dtype: np.dtype) -> float:
    """The spacing of an inexact dtype's numbers at 1."""
    return float(finfo(dtype).eps)


def python_dtype(value: Any) -> np.dtype:
    """The dtype of a Python number."""
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, int):
        return INT if -(1 << 63) <= value < 1 << 63 else FLOAT
    return FLOAT if isinstance(value, float) else COMPLEX


@cache
def promote(*dtypes: np.dtype, weak: tuple[np.dtype, ...] = ()) -> np.dtype:
    """The dtype in which these combine. Those that are `weak` count only by kind, as Python's numbers do.

    The rules are NumPy's. It has none for bfloat16, so that follows PyTorch and JAX: integers do not widen it.
    """
    if any(map(is_foreign, dtypes)):
        inexact = set(filter(is_inexact, dtypes))
        if len(inexact) == 1 and not any(map(is_complex, weak)):
            return inexact.pop()
        dtypes = tuple(map(portable, inexact))
    return np.result_type(*dtypes, *[_PYTHON_ZEROS[kind(dtype)] for dtype in weak])


def holds(dtype: np.dtype, other: np.dtype) -> bool:
    """Whether `other` converts to `dtype` safely, in NumPy's sense."""
    return np.can_cast(other, dtype)


def keeps_kind(dtype: np.dtype, target: np.dtype) -> bool:
    """Whether converting to `target` may round, but drops no sign, fraction or imaginary part."""
    return "buifc".index(kind(dtype)) <= "buifc".index(kind(target))


def inexact_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of a function such as `sin` of this dtype."""
    return dtype if is_inexact(dtype) else promote(dtype, named("float16"))


def real_dtype(dtype: np.dtype) -> np.dtype:
    return finfo(dtype).dtype if is_complex(dtype) else dtype


def complex_dtype(dtype: np.dtype) -> np.dtype:
    return promote(dtype, named("complex64"))


def least_precise(*dtypes: np.dtype) -> np.dtype:
    """The real dtype with the fewest digits, among the inexact ones. With none of those, float64."""
    return max(map(real_dtype, filter(is_inexact, dtypes)), key=eps, default=FLOAT)


def at_least_single(dtype: np.dtype) -> np.dtype:
    return promote(dtype, SINGLE)


def at_least_double(dtype: np.dtype) -> np.dtype:
    return promote(dtype, FLOAT)


def portable(dtype: np.dtype) -> np.dtype:
    """A dtype of NumPy's own that holds it. NumPy can neither print nor save one from another package."""
    return SINGLE if is_foreign(dtype) else dtype


def accumulator(dtype: np.dtype) -> np.dtype:
    """The dtype in which a long sum of this dtype keeps its digits."""
    return at_least_double(dtype) if is_inexact(dtype) else dtype


def is_whole(array: np.ndarray) -> bool:
    """Whether a real array holds only whole numbers. Its first few numbers usually tell."""
    return all((part % 1 == 0).all() for part in (array.flat[:16], array))


def cast_with_losses(array: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The array in this dtype, and which elements it cannot hold. A float's rounding is no loss."""
    with np.errstate(all="ignore"):
        new = array.astype(dtype, copy=False)
        return new, np.isfinite(array) & ~np.isfinite(new) if is_inexact(dtype) else new != array


def from_torch(tensor: Any) -> np.ndarray:
    """PyTorch gives NumPy no bfloat16, so that crosses as its bits."""
    torch = import_module("torch")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy(force=True).view(named("bfloat16"))
    return tensor.numpy(force=True)
