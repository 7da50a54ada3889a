"""Results as .npy, .npz and Matrix Market files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from gradcli.errors import UsageError
from gradcli.files.destination import Sink
from gradcli.files.npy import SPARSE_NAME_MEMBER
from gradcli.files.text_output import Array, densely, write_columns
from gradcli.results import Digits, Sparse


def write_npy(sink: Any, name: str, result: Array) -> None:
    dense = densely(name, result)
    array = np.asarray(dense.rounded if isinstance(dense, Digits) else dense, order="C")
    npy.write_array_header_1_0(sink, npy.header_data_from_array_1_0(array))
    sink.write(array.reshape(-1).view(np.uint8).data)


def _scipy_members(name: str, matrix: Sparse) -> dict[str, np.ndarray]:
    """What scipy.sparse.save_npz writes for a csr_array."""
    index = np.int32 if max(*matrix.shape, len(matrix.data)) < 2**31 else np.int64
    starts = np.zeros(matrix.shape[0] + 1, index)
    np.cumsum(np.bincount(matrix.row, minlength=matrix.shape[0]), out=starts[1:])
    return {
        "format": np.array(b"csr"),
        "shape": np.array(matrix.shape),
        "indptr": starts,
        "indices": matrix.col.astype(index, copy=False),
        "data": matrix.data.astype(np.float32) if matrix.dtype == np.float16 else matrix.data,  # SciPy has no float16
        "_is_array": np.array(True),
        SPARSE_NAME_MEMBER: np.array(name),
    }


def write_npz(sink: Any, results: Mapping[str, Array]) -> None:
    import zipfile

    sparse = {name: result for name, result in results.items() if isinstance(result, Sparse)}
    if len(sparse) > 1:
        hint = "choose one with --only, or write JSON"
        raise UsageError(f"npz holds one sparse matrix, and there are several: {', '.join(sparse)}", hint=hint)
    members = {name: result for name, result in results.items() if name not in sparse}
    for name, matrix in sparse.items():
        members |= _scipy_members(name, matrix)
    with zipfile.ZipFile(sink, "w") as archive:
        for name, result in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, name, result)


def write_mtx(sink: Sink, name: str, result: Array) -> None:
    if len(result.shape) > 2:
        raise UsageError(f"mtx holds a matrix, and {name} has shape {result.shape}", hint="write it as .npy")
    field = {"f": "real", "c": "complex"}.get(result.dtype.kind, "integer")
    sizes = [*result.shape, 1, 1][:2]
    places = []
    if isinstance(result, Digits):
        parts = [np.asarray(part, object) for part in (result.re, result.im) if part is not None]
    else:
        values = result.data if isinstance(result, Sparse) else result
        values = values.astype(np.result_type(values, np.float64)) if field != "integer" else values
        parts = [values.real, values.imag] if field == "complex" else [values]
    if isinstance(result, Sparse):
        sizes.append(len(result.data))
        places = [result.row + 1, result.col + 1]
    sink.write(f"%%MatrixMarket matrix {'coordinate' if places else 'array'} {field} general\n% {name}\n")
    sink.write(" ".join(map(str, sizes)) + "\n")
    write_columns(sink, [*places, *(part.ravel("F") for part in parts)], " ")
