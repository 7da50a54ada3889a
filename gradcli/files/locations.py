"""How the words of a command line name files. This module loads without NumPy."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gradcli.files.formats import INPUT_ENDINGS

STANDARD_STREAM = "-"
_STANDARD_INPUT = (STANDARD_STREAM, "/dev/stdin", "/dev/fd/0")
_FILE = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, INPUT_ENDINGS))}))(?::(.*))?", re.IGNORECASE | re.DOTALL)


class Location(NamedTuple):
    """A file, and perhaps one array or column of it."""

    path: str
    key: str | None = None

    @property
    def is_standard_input(self) -> bool:
        return self.path in _STANDARD_INPUT

    @property
    def label(self) -> str:
        return "standard input" if self.path == STANDARD_STREAM else self.path


def ending_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def locate(text: str) -> Location | None:
    """Where a VALUE such as `t.csv:price`, `@PATH` or `-` points; None if it is an expression."""
    if text == STANDARD_STREAM or text.startswith(STANDARD_STREAM + ":"):
        return Location(STANDARD_STREAM, text[2:] or None)
    any_path = text.startswith("@")
    path = os.path.expanduser(text[any_path:])
    if any_path and os.path.exists(path):
        return Location(path)
    if match := _FILE.fullmatch(path):
        return Location(match[1], match[2])
    if any_path:
        before, _, key = path.rpartition(":")
        return Location(before, key) if before == STANDARD_STREAM or os.path.exists(before) else Location(path)
    return None
