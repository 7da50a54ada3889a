"""The datasets of an HDF5 file, through h5py. A key is a dataset's path, then `.FIELD` for a field of its records."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import numpy as np

from gradcli.errors import UsageError
from gradcli.files.input_file import Column, InputFile, Members, reading
from gradcli.files.validation import require_room, supported

_COMPLEX_FIELDS = ("real", "imag")  # MATLAB stores complex numbers so.


def datasets(file: InputFile, ending: str = "HDF5") -> dict[str, Callable[[], np.ndarray]]:
    """Links to other places are not followed."""

    def load(dataset: Any, field: str | None, where: str) -> np.ndarray:
        with reading(file.where, ending):
            if dataset.shape is None or dataset.attrs.get("MATLAB_empty"):
                return np.empty(0)
            kind = dataset.attrs.get("MATLAB_class", b"")
            if kind and (kind in (b"char", b"cell") or "MATLAB_object_decode" in dataset.attrs):
                raise UsageError(f"{where} is of the class {kind.decode()}, not an array of numbers")
            require_room(dataset.shape, dataset.dtype, where)
            if dataset.dtype.hasobject:
                raise UsageError(f"{where} holds text or references, not numbers")
            array = np.asarray(dataset[field] if field else dataset[()])
        if array.dtype.names == _COMPLEX_FIELDS:
            array = np.asarray(array["real"] + 1j * array["imag"])
        return array.astype(bool if kind == b"logical" else supported(array.dtype, where), order="C", copy=False)

    def visit(path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not path.startswith("#") and "MATLAB_sparse" not in item.parent.attrs:
            for field in (item.dtype.names != _COMPLEX_FIELDS and item.dtype.names) or [None]:
                key = f"{path}.{field}" if field else path
                loaders[key] = partial(load, item, field, f"{file.where}:{key}")

    loaders: dict[str, Callable[[], np.ndarray]] = {}
    with reading(file.where, ending):
        h5py.File(file.seekable, "r").visititems(visit)
    return loaders


class Hdf5(Members):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file, datasets(file))

    def one(self, key: str | None) -> Column:
        return super().one(key and key.removeprefix("/"))
