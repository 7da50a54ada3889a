"""Putting into words why a point is not a minimum, and which variables are at fault."""

from __future__ import annotations

import numpy as np

from gradcli.fitting.landscape import Landscape
from gradcli.fitting.verdict import Kind, Verdict

_RETRY = "start nearer to the answer, or hold the variable with --bounds"


def moved_by(land: Landscape, x: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Which variables a move changes much, for their size."""
    shares = np.abs(move) / land.sizes(x)
    return shares >= shares.max() / 20


def drift(land: Landscape, x: np.ndarray, move: np.ndarray) -> str:
    """A move in words, such as "a and b increase, and c decreases"."""
    moved, parts = moved_by(land, x, move), []
    for chosen, verb in ((moved & (move > 0), "increase"), (moved & (move < 0), "decrease")):
        if chosen.any():
            names = land.packing.listed(chosen)
            parts.append(f"{names} {verb}{'s' * (' and ' not in names)}")
    return ", and ".join(parts)


def explained(land: Landscape, x: np.ndarray, verdict: Verdict) -> tuple[str, str, np.ndarray]:
    """The cause, a hint, and the variables that have no best value."""
    going, none = drift(land, x, verdict.move), np.zeros(x.size, bool)
    match verdict.kind:
        case Kind.PLATEAU:
            hidden = verdict.move != 0
            cause = f"this is a plateau, where underflow hides the effect of {land.packing.listed(hidden)} on the value"
            return cause, "start nearer to the answer", hidden
        case Kind.ENDLESS | Kind.UNBOUNDED:
            hint = f"{_RETRY}; if classes separate perfectly, add a penalty"
            cause = f"the value keeps falling as {going}, so there may be no minimum"
            return cause, hint, moved_by(land, x, verdict.move)
        case Kind.BLURRED:
            hint = "the minimum may be on the bound: fit the model that the program tends to there"
            return f"rounding in the program hides the value as {going} toward a bound", hint, none
        case Kind.EDGE:
            hint = "keep the variables in the domain with --bounds; for log(sigmoid(z)), write -softplus(-z)"
            return f"the value is still falling where it turns to NaN, as {going}", hint, none
    return f"the value is still falling, as {going}", f"go on from here, or {_RETRY}", none
