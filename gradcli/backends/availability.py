"""What `gradcli info` says of the back ends. Nothing is compiled to find it out."""

from __future__ import annotations

from typing import Any

from gradcli.backends import cache
from gradcli.backends.choice import native_obstacle
from gradcli.backends.cuda import device, placement
from gradcli.backends.threads import default_threads


def describe() -> dict[str, Any]:
    obstacles = {"numpy": None, "native": native_obstacle(), "cuda": device.obstacle()}
    states = {name: f"not available: {obstacle}" if obstacle else "available" for name, obstacle in obstacles.items()}
    entries = cache.entries()
    return {
        "backends": {**states, "cuda_on_host": ", ".join(placement.host_primitives()), "threads": default_threads()},
        "cache": {
            "directory": cache.directory(),
            "entries": len(entries),
            "bytes": sum(size for _, size, _ in entries),
            "limit_bytes": cache.LIMIT_BYTES,
        },
    }
