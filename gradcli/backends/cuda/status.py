"""What `gradcli info` says of this back end."""

from __future__ import annotations

from gradcli.backends.cuda.device import cupy
from gradcli.backends.cuda.library import LIBRARY, PORTABLE
from gradcli.backends.cuda.matrices import MATRICES
from gradcli.backends.cuda.operations import FORMS, STRUCTURAL
from gradcli.backends.cuda.rewrites import REWRITTEN_AWAY
from gradcli.errors import ComputeError
from gradcli.functions.registry import load_all
from gradcli.graph.node import PRIMITIVES
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.markers import Marker

_COMPUTE_NOTHING = frozenset(["leaf", "pack", "constant", "void", "epsilon", "scan", "positions"])


def obstacle() -> str | None:
    """Why this back end cannot run here, if it cannot."""
    try:
        cupy()
    except ComputeError as error:
        return error.message
    return None


def host_primitives() -> list[str]:
    """The primitives that always run on the host; "complex erf" for one that does so only on such numbers."""
    load_all()
    elsewhere = _COMPUTE_NOTHING.union(STRUCTURAL, PORTABLE, MATRICES, REWRITTEN_AWAY)
    found = []
    for name, op in sorted(PRIMITIVES.items()):
        of_a_back_end = type(op).__module__.startswith("gradcli.backends.")
        if op.composite or isinstance(op, Marker) or of_a_back_end or name in elsewhere:
            continue
        kinds = {kind for kind, forms in FORMS.items() if name in forms}.union(LIBRARY.get(name, ("",))[0])
        if not kinds:
            found.append(name)
        elif isinstance(op, Elementwise) and op.gives == "same" and "f" in kinds and "c" in set(op.takes) - kinds:
            found.append(f"complex {name}")
    return [*found, "integer contract", "integer cumprod", "integer prod"]
