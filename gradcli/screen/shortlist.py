"""From the many suspects of a large result to the few that are worth computing in higher precision.

The run with noise is repeated with the inputs moved. In float64 a suspect's gap is the effect of noise that is many
times too loud, so the moves are as much too large. In a narrower dtype a gap is the error itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error
from gradcli.screen.input_moves import EXPLAINS, move_size, moved, random_direction
from gradcli.screen.seconds import SECONDS_FOR_LARGE
from gradcli.screen.suspicion import Part, Suspects

_SHORTLIST = 24
_DRAWS = 4
_CLEARLY_EXPLAINED = 1 / 2  # Where the error is only estimated, the estimate must be this small a share of a move.
# Where every run counts, the steepest move of so many inputs is taken to do this many times what a random one does.
_SECONDS_FOR_HUGE, _STEEPEST_PER_RANDOM = 0.1, 20
_LARGEST_MOVE = 1e-3


def shortlists(
    suspects: Sequence[Suspects], part: Part, arrays: Sequence[Any]
) -> Iterator[tuple[str, list[tuple[int, ...]]]]:
    """For each result, the indices of the entries that a move of the inputs explains least, the worst first."""
    precisions = part.shadow.precisions
    for precision in dict.fromkeys(precisions[own.name] for own in suspects):
        alike = [own for own in suspects if precisions[own.name] == precision]
        for own, spreads, left in zip(alike, *_unexplained(alike, part, arrays, precision)):
            excused = np.maximum(spreads, dtypes.eps(precision) ** 0.5 * abs(own.seen))
            excess = np.log(own.gaps) - np.log(excused + dtypes.finfo(dtypes.FLOAT).tiny)
            left = left[np.argsort(-excess[left], kind="stable")]
            if len(left) > _SHORTLIST:
                # Noise around exact zeros tops the list, and may hide a true loss. So the rest of it is examined too.
                top = _SHORTLIST // 3
                left = left[[*range(top), *np.linspace(top, len(left) - 1, _SHORTLIST - top).astype(int)]]
            if len(left):
                yield own.name, part.indices(own.output, own.places[left])


def _unexplained(
    suspects: Sequence[Suspects], part: Part, arrays: Sequence[Any], precision: np.dtype
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each result, how far the moves took each suspect, and which suspects that leaves."""
    shadow, is_narrow = part.shadow, precision != dtypes.FLOAT
    sizes = [move_size(own, precision) for own in shadow.input_errors]
    sizes = sizes if is_narrow else [min(size * part.gain, max(size, _LARGEST_MOVE)) for size in sizes]
    share = EXPLAINS if is_narrow else _CLEARLY_EXPLAINED
    share *= _STEEPEST_PER_RANDOM if shadow.seconds > _SECONDS_FOR_HUGE and not part.blocks else 1
    few = 0 if is_narrow or shadow.seconds > SECONDS_FOR_LARGE else _SHORTLIST
    spreads, left = [np.zeros(len(own.places)) for own in suspects], [np.arange(len(own.places)) for own in suspects]
    for draw in range(_DRAWS if any(sizes) else 0):
        if max(map(len, left)) <= few:
            break
        point = [
            moved(x, size, random_direction(x, key, draw), keeps_whole=draw == 1) if size else x
            for key, (x, size) in enumerate(zip(arrays, sizes))
        ]
        with suppress(Error):
            values = part.run(part.gain, point)
            changes = [abs(np.ravel(values[own.output])[own.places] - own.disturbed) for own in suspects]
            spreads = list(map(np.fmax, spreads, changes))
            left = [np.flatnonzero(~(own.gaps < share * spread)) for own, spread in zip(suspects, spreads)]
    return spreads, left
