"""Tensors by key in .safetensors files, through the format's own library."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
from safetensors import deserialize, safe_open
from safetensors.numpy import save

from gradcli import dtypes, limits
from gradcli.errors import UsageError
from gradcli.files.destination import Sink
from gradcli.files.input_file import InputFile, Members, reading
from gradcli.files.text_output import arrays_of, binary_array, note_rounding
from gradcli.files.validation import require_room
from gradcli.results import Outcome

_NAME_OF_CODE = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{"BF16": "bfloat16", "C64": "complex64", "BOOL": "bool"},
}


def _admitted(code: str, shape: list[int], where: str) -> np.dtype:
    """The dtype of a tensor that may be loaded."""
    if code not in _NAME_OF_CODE:
        raise UsageError(f"{where} has the dtype {code}, which is not supported", hint="save it as bfloat16 or float32")
    dtype = dtypes.named(_NAME_OF_CODE[code])
    require_room(shape, dtype, where)
    return dtype


def _canonical(array: np.ndarray) -> np.ndarray:
    """A file may hold any byte for true, which NumPy's kernels do not expect."""
    return np.asarray(array.view(np.uint8) != 0) if dtypes.is_bool(array.dtype) else array


def read_safetensors(file: InputFile) -> Members:
    """From a file, only the tensors that are asked for are read. A pipe is read whole."""
    where = file.where

    def from_file(key: str) -> np.ndarray:
        with reading(where, ".safetensors"):
            layout = handle.get_slice(key)
            _admitted(layout.get_dtype(), layout.get_shape(), f"{where}:{key}")
            return _canonical(handle.get_tensor(key))

    def from_bytes(key: str, entry: dict[str, Any]) -> np.ndarray:
        dtype = _admitted(entry["dtype"], entry["shape"], f"{where}:{key}")
        return _canonical(np.frombuffer(entry["data"], dtype).reshape(entry["shape"]))

    with reading(where, ".safetensors"):
        if os.path.isfile(file.path) and file.path != "-":
            handle = safe_open(file.path, "np")
            return Members(file, {key: partial(from_file, key) for key in handle.keys()})  # noqa: SIM118
        entries = dict(deserialize(file.read()))
        return Members(file, {key: partial(from_bytes, key, entries[key]) for key in sorted(entries)})


def write_safetensors(sink: Sink, outcome: Outcome) -> None:
    arrays = {name: binary_array(name, result) for name, result in arrays_of(outcome).items()}
    for name, array in arrays.items():
        if dtypes.name_of(array.dtype) not in _NAME_OF_CODE.values():
            hint = "write a .npz file, or add --dtype complex64"
            raise UsageError(f"{name} is {array.dtype}, which safetensors cannot hold", hint=hint)
    size = 2 * sum(array.nbytes for array in arrays.values())  # The library makes the whole file in memory.
    limits.require_memory(size, "writing safetensors", "write a .npz file, or raise --max-memory")
    sink.write(save(arrays))
    note_rounding(outcome, "safetensors")
