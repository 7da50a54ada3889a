"""The variables of a .mat file, through SciPy or, from version 7.3, h5py. The key of a struct's field is `s.FIELD`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import io, sparse

from gradcli import dtypes
from gradcli.errors import UsageError
from gradcli.files.input_file import InputFile, Loader, Members, reading, require_reader
from gradcli.files.validation import require_room, supported


def _squeezed(array: np.ndarray) -> np.ndarray:
    """MATLAB has no vectors or scalars, only matrices of one row or column."""
    return np.array(array.squeeze() if array.ndim == 2 else array, order="C")


def _numbers(value: Any, kind: str, where: str) -> np.ndarray:
    if sparse.issparse(value):
        require_room(value.shape, value.dtype, where)
        value.check_format()
        value = value.toarray()
    if not dtypes.is_supported(value.dtype):
        raise UsageError(f"{where} is not an array of numbers")
    # MATLAB stores whole doubles as small integers, which would wrap around.
    is_packed = dtypes.is_integer(value.dtype) and "int" not in kind
    dtype = bool if kind == "logical" else float if is_packed else supported(value.dtype, where)
    return _squeezed(value.astype(dtype, copy=False))


def _fields(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{key}.{field}", value[field].item())
    else:
        yield key, value


def read_mat(file: InputFile) -> Members:
    def variable(name: str, shape: tuple[int, ...]) -> Any:
        require_room(shape, dtypes.FLOAT, f"{file.where}:{name}")
        return io.loadmat(file.seekable, variable_names=[name])[name]

    def load(key: str, kind: str, get: Any) -> np.ndarray:
        with reading(file.where, ".mat"):
            return _numbers(get(), kind, f"{file.where}:{key}")

    loaders: dict[str, Loader] = {}
    with reading(file.where, ".mat"):
        if io.matlab.matfile_version(file.seekable)[0] == 2:
            require_reader("h5py", file.where)
            from gradcli.files.hdf5 import datasets

            for path, stored in datasets(file, ".mat").items():  # The axes are stored in reverse.
                loaders[path.replace("/", ".")] = partial(lambda stored: _squeezed(stored().T), stored)
            return Members(file, loaders)
        for name, shape, kind in io.whosmat(file.seekable):
            if kind != "struct":
                loaders[name] = partial(load, name, kind, partial(variable, name, shape))
                continue
            for key, value in _fields(name, variable(name, shape)):
                loaders[key] = partial(load, key, kind, partial(lambda value: value, value))
    return Members(file, loaders)
