"""Making an array from what a file declares, none of which is trusted."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.errors import UsageError


def supported(dtype: np.dtype, where: str) -> np.dtype:
    """The dtype in this machine's byte order."""
    if dtype.hasobject:
        hint = "save an array of numbers"
        raise UsageError(f"{where} holds pickled Python objects, which are never loaded", hint=hint)
    if not dtypes.is_supported(dtype):
        hint = "save it as float16/32/64, complex64/128, integers or bool"
        raise UsageError(f"{where} has the dtype {dtype}, which is not supported", hint=hint)
    return dtypes.named(dtype.name)


def declared_dtype(name: Any, where: str) -> np.dtype:
    if name not in dtypes.NAMES:
        raise UsageError(f"{where} declares the dtype {name!r}, which is not supported")
    return dtypes.named(name)


def require_room(shape: Sequence[Any], dtype: np.dtype, where: str) -> None:
    """Refuse a declared shape that is nonsense, or too large, before anything is allocated."""
    if not all(type(size) is int and size >= 0 for size in shape) or prod(filter(None, shape)) >= 1 << 58:
        raise UsageError(f"{where} declares the impossible shape {tuple(shape)}")
    if len(shape) > limits.AXES:
        raise UsageError(f"{where} has {len(shape)} axes; the limit is {limits.AXES}")
    limits.require_memory(prod(shape) * dtype.itemsize, f"{where}, of shape {tuple(shape)},")


def from_coordinates(
    shape: Sequence[Any], coordinates: Sequence[np.ndarray], data: np.ndarray, where: str
) -> np.ndarray:
    """A sparse array as the dense array that programs take. Repeated entries add up, as in SciPy."""
    require_room(shape, data.dtype, f"the sparse matrix in {where}")
    if not 0 < len(shape) == len(coordinates) or data.ndim != 1 or any(x.shape != data.shape for x in coordinates):
        raise UsageError(f"{where} is not a sparse matrix: each entry needs a position along each axis")
    for places, size in zip(coordinates, shape):
        is_real = dtypes.is_integer(places.dtype) or dtypes.is_float(places.dtype)
        if not is_real or not np.all((places >= 0) & (places < size) & (places == places.round())):
            raise UsageError(f"{where} has an entry outside its shape {tuple(shape)}")
    dense = np.zeros(shape, data.dtype)
    np.add.at(dense, tuple(places.astype(np.intp) for places in coordinates), data)
    return dense


def as_declared(array: np.ndarray, shape: Sequence[Any] | None, dtype: np.dtype, where: str) -> np.ndarray:
    """Numbers read from our own text or JSON, with the dtype and shape written beside them."""
    if shape is not None:
        require_room(shape, dtype, where)
        if array.size != prod(shape) or (array.size and array.ndim > 1 and array.shape[-1:] != (1, *shape)[-1:]):
            raise UsageError(
                f"{where} declares the shape {tuple(shape)}, but holds {array.size:,} numbers {array.shape}"
            )
        array = array.reshape(shape)
    if dtypes.is_complex(array.dtype) and not dtypes.is_complex(dtype):
        raise UsageError(f"{where} declares the dtype {dtype}, but holds complex numbers")
    typed, lost = dtypes.cast_with_losses(array, dtype)
    if lost.any():
        raise UsageError(f"{where} declares the dtype {dtype}, which cannot hold its numbers")
    return typed
