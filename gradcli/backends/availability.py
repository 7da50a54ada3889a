"""What `gradcli info` says of the back ends. Nothing is compiled to find it out."""

from __future__ import annotations

from typing import Any

from gradcli.backends import cache
from gradcli.backends.choice import native_obstacle
from gradcli.backends.cuda import device
from gradcli.backends.cuda.operations import FORMS, STRUCTURAL
from gradcli.backends.cuda.rewrites import REWRITTEN_AWAY
from gradcli.backends.cuda.routines import PORTABLE, ROUTINES
from gradcli.backends.threads import default_threads
from gradcli.functions.registry import load_all
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import PRIMITIVES
from gradcli.graph.primitive import LEAF, PACK
from gradcli.ops.constants import CONSTANT, EPSILON, VOID
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.markers import Marker


def describe() -> dict[str, Any]:
    obstacles = {"numpy": None, "native": native_obstacle(), "cuda": device.obstacle()}
    states = {name: f"not available: {obstacle}" if obstacle else "available" for name, obstacle in obstacles.items()}
    entries = cache.entries()
    return {
        "backends": {**states, "cuda_on_host": ", ".join(host_primitives()), "threads": default_threads()},
        "cache": {
            "directory": cache.directory(),
            "entries": len(entries),
            "bytes": sum(size for _, size, _ in entries),
            "limit_bytes": cache.LIMIT_BYTES,
        },
    }


def host_primitives() -> list[str]:
    """The primitives that cuda leaves to the host; "complex erf" for one that does so only on such numbers."""
    load_all()
    placed = {LEAF, PACK, CONSTANT, VOID, EPSILON, POSITIONS, *STRUCTURAL, *PORTABLE, *REWRITTEN_AWAY}
    found = []
    for name, op in sorted(PRIMITIVES.items()):
        if (
            op.composite
            or isinstance(op, Marker | HigherOrder)
            or type(op).__module__.startswith("gradcli.backends.")
            or op in placed
        ):
            continue
        kinds = {kind for kind, forms in FORMS.items() if name in forms}
        kinds.update(ROUTINES[op].kinds if op in ROUTINES else "")
        if not kinds:
            found.append(name)
        elif isinstance(op, Elementwise) and op.gives == "same" and "f" in kinds and "c" in set(op.takes) - kinds:
            found.append(f"complex {name}")
    return [*found, "integer contract", "integer cumprod", "integer prod"]
