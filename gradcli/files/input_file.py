"""An open input, as the reader of a format receives it. This module loads without NumPy."""

from __future__ import annotations

import os
from functools import cached_property
from typing import BinaryIO, NamedTuple

from gradcli import limits
from gradcli.errors import UsageError

NPY_MAGIC, ZIP_MAGIC = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
START_LENGTH = 8
AS_NPY_HINT = "save it as .npy, which takes less memory to read, or raise --max-memory"
_CHUNK = 1 << 24
_MEMORY_PER_BYTE = 3  # Reading holds at least the chunks, their join, and what is made of it.


class TableOptions(NamedTuple):
    skip_rows: int = 0
    delimiter: str | None = None
    decimal: str | None = None


class InputFile:
    """`where` names it in messages. The stream may be a pipe, and its first bytes have been taken into `start`."""

    def __init__(self, stream: BinaryIO, path: str, where: str, options: TableOptions) -> None:
        self.stream, self.where, self.options = stream, where, options
        self.stem, ending = os.path.splitext(os.path.basename(path))
        self.ending = ending.lower()
        self.start = stream.read(START_LENGTH)

    def read(self, is_text: bool = False) -> bytes:
        """All its bytes. An endless stream is refused as soon as it is too long, or plainly not text."""
        chunks, size = [self.start], len(self.start)
        while True:
            if is_text and b"\0" in chunks[-1]:
                hint = "save it as CSV in UTF-8, or .npy"
                raise UsageError(f"{self.where} is neither UTF-8 text nor a NumPy file", hint=hint)
            limits.require_memory(size * _MEMORY_PER_BYTE, f"reading {self.where}", AS_NPY_HINT)
            if not (chunk := self.stream.read(_CHUNK)):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)

    @cached_property
    def text(self) -> str:
        text = self.read(is_text=True).decode("utf-8-sig", errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
