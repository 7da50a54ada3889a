"""Reading .npy and .npz, from files or pipes. Nothing is unpickled, and no header is trusted."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from math import prod
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gradcli.errors import Error, UsageError
from gradcli.files.arrays import from_coordinates, require_room, supported

MAGIC_LENGTH = npy.MAGIC_LEN
NPY_MAGIC, ZIP_MAGIC = npy.MAGIC_PREFIX, (b"PK\x03\x04", b"PK\x05\x06")
SPARSE_NAME_MEMBER = "_name"  # beside SciPy's members of a sparse .npz: the result's name
_SPARSE_MEMBERS = {"format", "shape", "data", "indptr", "indices", "row", "col", "coords", "offsets", "_is_array"}
_LONGEST_HEADER = 10_000
_CHUNK = 1 << 24


def bytes_left(stream: IO[bytes]) -> int | None:
    """None for a pipe, whose length is unknown."""
    try:
        status = os.fstat(stream.fileno())
        return status.st_size - stream.tell() if stat.S_ISREG(status.st_mode) else None
    except OSError:
        return None


def _header(stream: IO[bytes], magic: bytes, where: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    if not magic.startswith(NPY_MAGIC) or len(magic) < MAGIC_LENGTH:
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


def read_npy(stream: Any, magic: bytes, where: str, most: int | None, numbers: bool = True) -> np.ndarray:
    """`magic` is already read from `stream`, which holds at most `most` more bytes."""
    shape, fortran_order, dtype = _header(stream, magic, where)
    native = supported(dtype, where) if numbers or dtype.kind not in "SU" else dtype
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
    if stream.read(MAGIC_LENGTH).startswith(NPY_MAGIC):
        raise UsageError(f"{where} holds several arrays, one after another", hint="save them with numpy.savez")
    array = (raw != 0 if dtype.kind == "b" else raw.view(dtype)).reshape(shape, order="F" if fortran_order else "C")
    return array.astype(native, order="C", copy=False)


@contextmanager
def _unzipping(where: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # zipfile and its decompressors share no base class
        raise UsageError(f"{where} is a damaged or truncated .npz file ({error})") from None


def npz_members(stream: IO[bytes], where: str, stem: str) -> tuple[dict[str, Callable[[], np.ndarray]], str | None]:
    """A loader for each array by name, and the name of the sparse matrix if the file is one of SciPy's."""
    import zipfile

    with _unzipping(where):
        archive = zipfile.ZipFile(stream)
    entries = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
    if not entries:
        raise UsageError(f"{where} holds no NumPy arrays", hint="save a spreadsheet as CSV")

    def load(name: str, numbers: bool = True) -> np.ndarray:
        with _unzipping(where), archive.open(entries[name]) as member:
            return read_npy(member, member.read(MAGIC_LENGTH), f"{where}:{name}", entries[name].file_size, numbers)

    loaders: dict[str, Callable[[], np.ndarray]] = {name: partial(load, name) for name in entries}
    if not {"format", "shape", "data"} <= entries.keys() or (layout := load("format", False)).dtype.kind not in "SU":
        return loaders, None
    with _unzipping(where):
        name = str(load(SPARSE_NAME_MEMBER, False)) if SPARSE_NAME_MEMBER in entries else stem
    others = {key: loader for key, loader in loaders.items() if key not in (*_SPARSE_MEMBERS, SPARSE_NAME_MEMBER)}
    return {**others, name: partial(_sparse_matrix, layout, load, where)}, name


def _sparse_matrix(layout: np.ndarray, load: Callable[[str], np.ndarray], where: str) -> np.ndarray:
    with _unzipping(where):
        kind, data = str(layout.astype(str)), load("data")
        if kind == "coo":
            row, col = load("row"), load("col")
        elif kind in ("csr", "csc"):
            starts, minor = load("indptr"), load("indices")
            major = np.searchsorted(starts, np.arange(minor.size), side="right") - 1
            row, col = (major, minor) if kind == "csr" else (minor, major)
        else:
            raise UsageError(f"{where} holds a sparse matrix in the {kind} layout", hint="save its .tocsr()")
        return from_coordinates(load("shape").tolist(), row, col, data, where)
