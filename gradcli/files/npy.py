"""NumPy's .npy and .npz, in files or pipes. Nothing is unpickled, and no header is trusted."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from functools import partial
from io import BytesIO
from math import prod
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gradcli import dtypes
from gradcli.errors import Note, UsageError
from gradcli.files.input_file import NPY_MAGIC, InputFile, Members, reading
from gradcli.files.text_output import Array, arrays_of, binary_array, note_rounding, sole_array
from gradcli.files.validation import from_coordinates, require_room, supported
from gradcli.results import Outcome, Sparse

_NAME_MEMBER = "_name"  # We add the result's name to SciPy's members of a sparse .npz.
_SPARSE_MEMBERS = {"format", "shape", "data", "indptr", "indices", "row", "col", "coords", "offsets", "_is_array"}
_LONGEST_HEADER = 10_000
_CHUNK = 1 << 24


def _bytes_left(stream: IO[bytes]) -> int | None:
    """None for a pipe, whose length is unknown."""
    try:
        status = os.fstat(stream.fileno())
        return status.st_size - stream.tell() if stat.S_ISREG(status.st_mode) else None
    except OSError:
        return None


def _header(stream: IO[bytes], magic: bytes, where: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    if not magic.startswith(NPY_MAGIC) or len(magic) < npy.MAGIC_LEN:
        raise UsageError(f"{where} is not a NumPy array file", hint="write it with numpy.save; name a text table .txt")
    version = magic[-2]
    length = stream.read(2 if version == 1 else 4)
    if version not in (1, 2, 3) or int.from_bytes(length, "little") > _LONGEST_HEADER:
        raise UsageError(f"{where} has a damaged or oversized header")
    header = BytesIO(length + stream.read(int.from_bytes(length, "little")))
    try:
        return (npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0)(header)
    except Exception:  # NumPy lets through whatever Python's own parser makes of the text
        raise UsageError(f"{where} has a damaged or truncated header") from None


def _read_array(stream: Any, magic: bytes, where: str, most: int | None, numbers: bool = True) -> np.ndarray:
    """`magic` is already read from `stream`, which holds at most `most` more bytes."""
    shape, fortran_order, dtype = _header(stream, magic, where)
    native = supported(dtype, where) if numbers or dtypes.kind(dtype) not in "SU" else dtype
    size = prod(shape) * dtype.itemsize
    truncated = UsageError(f"{where} is truncated: its header promises {size:,} bytes, for the shape {shape}")
    if most is not None and size > most:
        raise truncated
    require_room(shape, dtype, where)
    raw = np.empty(size, np.uint8)
    filled = 0
    while filled < size:
        if not (count := stream.readinto(raw[filled : filled + _CHUNK].data)):
            raise truncated
        filled += count
    if stream.read(npy.MAGIC_LEN).startswith(NPY_MAGIC):
        raise UsageError(f"{where} holds several arrays, one after another", hint="save them with numpy.savez")
    array = (raw != 0 if dtypes.is_bool(dtype) else raw.view(dtype)).reshape(shape, order="F" if fortran_order else "C")
    return array.astype(native, order="C", copy=False)


def read_npy(file: InputFile) -> Members:
    load = partial(_read_array, file.stream, file.start, file.where, _bytes_left(file.stream))
    return Members(file, {file.stem: load})


def read_npz(file: InputFile) -> Members:
    """The arrays by name. The members that make up one of SciPy's sparse matrices count as one array."""
    import zipfile

    where, stream = file.where, file.seekable
    with reading(where, ".npz"):
        archive = zipfile.ZipFile(stream)
    entries = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if not entries and any(name.endswith("/data.pkl") for name in archive.namelist()):
        from gradcli.files.pytorch import read_pytorch

        return read_pytorch(file)
    if not entries:
        raise UsageError(f"{where} holds no NumPy arrays", hint="a workbook's name must end in .xlsx")

    def load(name: str, numbers: bool = True) -> np.ndarray:
        with reading(where, ".npz"), archive.open(entries[name]) as member:
            return _read_array(member, member.read(npy.MAGIC_LEN), f"{where}:{name}", entries[name].file_size, numbers)

    loaders = {name: partial(load, name) for name in entries}
    layout = load("format", False) if {"format", "shape", "data"} <= entries.keys() else None
    if layout is None or dtypes.kind(layout.dtype) not in "SU":
        return Members(file, loaders)
    with reading(where, ".npz"):
        name = str(load(_NAME_MEMBER, False)) if _NAME_MEMBER in entries else file.stem
    others = {key: loader for key, loader in loaders.items() if key not in (*_SPARSE_MEMBERS, _NAME_MEMBER)}
    return Members(file, {**others, name: partial(_sparse_matrix, layout, "coords" in entries, load, where)}, name)


def _sparse_matrix(layout: np.ndarray, has_coords: bool, load: Callable[[str], np.ndarray], where: str) -> np.ndarray:
    with reading(where, ".npz"):
        kind, data = str(layout.astype(str)), load("data")
        if kind == "coo":  # SciPy uses `row` and `col` only for two axes.
            places = list(load("coords")) if has_coords else [load("row"), load("col")]
        elif kind in ("csr", "csc"):
            starts, minor = load("indptr"), load("indices")
            major = np.searchsorted(starts, np.arange(minor.size), side="right") - 1
            places = [minor] if load("shape").size == 1 else [major, minor] if kind == "csr" else [minor, major]
        else:
            raise UsageError(f"{where} holds a sparse matrix in the {kind} layout", hint="save its .tocsr()")
        return from_coordinates(load("shape").tolist(), places, data, where)


def _write_array(sink: Any, name: str, result: Array) -> None:
    array = binary_array(name, result)
    array = array.astype(dtypes.portable(array.dtype), copy=False)
    npy.write_array_header_1_0(sink, npy.header_data_from_array_1_0(array))
    sink.write(array.reshape(-1).view(np.uint8).data)


def _note_changes(outcome: Outcome, form: str, written: list[str]) -> None:
    note_rounding(outcome, form)
    if widened := [name for name in written if dtypes.is_foreign(arrays_of(outcome)[name].dtype)]:
        message = f"{form} has no bfloat16, so it holds {', '.join(widened)} as float32; .safetensors keeps the dtype"
        outcome.notes.append(Note("widened", message))


def write_npy(sink: Any, outcome: Outcome) -> None:
    name, result = sole_array(outcome, "npy holds one array")
    _write_array(sink, name, result)
    _note_changes(outcome, "npy", [name])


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
        "data": matrix.data.astype(np.float32) if dtypes.is_half(matrix.dtype) else matrix.data,  # SciPy needs this.
        "_is_array": np.array(True),
        _NAME_MEMBER: np.array(name),
    }


def write_npz(sink: Any, outcome: Outcome) -> None:
    import zipfile

    results = arrays_of(outcome)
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
                _write_array(member, name, result)
    _note_changes(outcome, "npz", list(results))
