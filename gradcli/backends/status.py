"""What `gradcli info` says of the back ends. Nothing is imported or compiled to find it out."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from gradcli.backends import cache
from gradcli.backends.choice import native_obstacle
from gradcli.backends.threads import default_threads


def describe() -> dict[str, Any]:
    """`unavailable` gives the reason for each back end that is missing from `backends`."""
    obstacles = {
        "numpy": None,
        "native": native_obstacle(),
        "cuda": None if find_spec("cupy") else "CuPy is not installed",
    }
    entries = cache.entries()
    return {
        "backends": [name for name, obstacle in obstacles.items() if not obstacle],
        "unavailable": {name: obstacle for name, obstacle in obstacles.items() if obstacle},
        "threads": default_threads(),
        "cache": {
            "directory": cache.directory(),
            "entries": len(entries),
            "bytes": sum(size for _, size, _ in entries),
            "limit_bytes": cache.LIMIT_BYTES,
        },
    }
