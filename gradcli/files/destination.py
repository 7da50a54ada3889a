"""Where output goes: standard output, a pipe or device, or a file that is replaced whole or not at all."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gradcli.errors import ComputeError, UsageError

_DESCRIPTORS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


class Sink:
    """A binary stream that takes text too, and never writes only a part, as an unbuffered stream may."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        rest = memoryview(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        size = rest.nbytes
        while rest.nbytes:
            rest = rest[self._stream.write(rest) :]
        return size

    def flush(self) -> None:
        self._stream.flush()


def _descriptor(path: str) -> int | None:
    """The open descriptor that a path such as /dev/stdout names. Whatever file is behind it must not be replaced."""
    folder, name = os.path.split(_DESCRIPTORS.get(path, path))
    return int(name) if folder in ("/dev/fd", "/proc/self/fd") and name.isdecimal() and len(name) < 9 else None


def is_stream(path: str) -> bool:
    """Whether a path is a pipe or a device, which is written directly."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def require_writable(path: str) -> None:
    if os.path.isdir(path) or not os.path.basename(path):
        raise UsageError(f"cannot write {path!r}: it is a folder", hint="give -o the name of a file")
    if is_stream(path):
        return
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise UsageError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK) or (os.path.lexists(target) and not os.access(target, os.W_OK)):
        raise UsageError(f"cannot write {path}: permission denied")


@contextmanager
def opened(path: str | None) -> Iterator[Sink]:
    """A sink for a path, or for standard output. A closed pipe raises BrokenPipeError; other failures are ours."""
    try:
        if path is None:
            if sys.stdout is None:
                raise ComputeError("cannot write the results: standard output is closed")
            yield Sink(sys.stdout.buffer)
            sys.stdout.buffer.flush()
        elif is_stream(path):
            descriptor = _descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                yield Sink(stream)
        else:
            yield from _replacing(os.path.realpath(path))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ComputeError(f"cannot write {path or 'to standard output'}: {error.strerror or error}") from None


def _replacing(target: str) -> Iterator[Sink]:
    draft = os.path.join(os.path.dirname(target), f".gradcli-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            with suppress(FileNotFoundError, PermissionError):
                old = os.stat(target)
                os.chmod(draft, stat.S_IMODE(old.st_mode))
                if hasattr(os, "chown"):
                    os.chown(draft, old.st_uid, old.st_gid)
            yield Sink(stream)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
