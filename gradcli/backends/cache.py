"""Compiled code on disk. The cache only ever saves time: whatever goes wrong with it counts as a miss."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from hashlib import sha256
from threading import get_ident

LIMIT_BYTES = 256 << 20
_SUFFIX = ".kernel"
_DIGEST = sha256().digest_size
_BLOCK = 4096
_SWEEP_ONE_IN = 16  # One write in this many trims the cache.


def directory() -> str:
    if chosen := os.environ.get("GRADCLI_CACHE_DIR"):
        return chosen
    if sys.platform == "win32":
        root = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    else:
        root = os.environ.get("XDG_CACHE_HOME", "")
        if not os.path.isabs(root):  # The XDG specification says to ignore a relative one.
            root = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.path.expanduser(root), "gradcli")


def key_of(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:40]


def _path(key: str) -> str:
    return os.path.join(directory(), key + _SUFFIX)


def holds(key: str) -> bool:
    return os.path.exists(_path(key))


def read(key: str) -> bytes | None:
    try:
        with open(_path(key), "rb") as file:
            digest, content = file.read(_DIGEST), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(_path(key))  # The entries used longest ago are removed first.
    return content if sha256(key.encode() + content).digest() == digest else None


def write(key: str, content: bytes) -> None:
    """An entry appears whole or not at all, so other runs need no lock."""
    partial = _path(f"{key}.{os.getpid()}.{get_ident()}")
    with suppress(OSError):
        os.makedirs(directory(), mode=0o700, exist_ok=True)
        with open(partial, "wb") as file:
            file.write(sha256(key.encode() + content).digest() + content)
        os.replace(partial, _path(key))
    if int(key, 16) % _SWEEP_ONE_IN == 0:
        sweep()


def entries() -> list[tuple[float, int, str]]:
    """The time of last use, the size on disk and the path of each entry, oldest first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as listing:
        for entry in listing:
            if entry.name.endswith(_SUFFIX):
                with suppress(OSError):
                    status = entry.stat()
                    found.append((status.st_mtime, -(-status.st_size // _BLOCK) * _BLOCK, entry.path))
    return sorted(found)


def sweep() -> None:
    """Trim the cache to well under its limit, which leaves room for the writes before the next sweep."""
    found = entries()
    excess = sum(size for _, size, _ in found) - LIMIT_BYTES * 3 // 4
    for _, size, path in found:
        if excess <= 0:
            break
        with suppress(OSError):
            os.remove(path)
        excess -= size
