"""Opening an input, and reading it within the memory budget."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from gradcli import limits
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.naming import STANDARD_STREAM, Location

_CHUNK = 1 << 24
_MEMORY_PER_BYTE = 3  # at the least: the chunks, their join, and what is made of it
AS_NPY_HINT = "save it as .npy, which takes less memory to read, or raise --max-memory"


@contextmanager
def reading(location: Location) -> Iterator[BinaryIO]:
    try:
        if location.path != STANDARD_STREAM:
            with open(location.path, "rb") as stream:
                yield stream
        elif sys.stdin is None:
            raise UsageError("cannot read standard input: it is closed")
        else:
            yield sys.stdin.buffer
    except OSError as error:
        hint = _neighbour(location.path) if isinstance(error, FileNotFoundError) else None
        raise UsageError(f"cannot read {location.label}: {error.strerror or error}", hint=hint) from None


def _neighbour(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        return did_you_mean(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return None


def rest_of(stream: BinaryIO, start: bytes, label: str, is_text: bool) -> bytes:
    """`start` and all that follows it. An endless stream is refused as soon as it is too long, or plainly not text."""
    chunks, size = [start], len(start)
    while True:
        if is_text and b"\0" in chunks[-1]:
            raise UsageError(f"{label} is neither UTF-8 text nor a NumPy file", hint="save it as CSV in UTF-8, or .npy")
        limits.require_memory(size * _MEMORY_PER_BYTE, f"reading {label}", AS_NPY_HINT)
        if not (chunk := stream.read(_CHUNK)):
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
