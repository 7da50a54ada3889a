"""What `gradcli info` says of the back ends. Nothing is imported or compiled to find it out."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from gradcli.backends import cache
from gradcli.backends.choice import native_obstacle
from gradcli.backends.threads import default_threads


def describe() -> dict[str, Any]:
    obstacles = {
        "numpy": None,
        "native": native_obstacle(),
        "cuda": None if find_spec("cupy") else "CuPy is not installed",
    }
    entries = cache.entries()
    states = {name: f"not available: {obstacle}" if obstacle else "available" for name, obstacle in obstacles.items()}
    return {
        "backends": {**states, "threads": default_threads()},
        "cache": {
            "directory": cache.directory(),
            "entries": len(entries),
            "bytes": sum(size for _, size, _ in entries),
            "limit_bytes": cache.LIMIT_BYTES,
        },
    }
