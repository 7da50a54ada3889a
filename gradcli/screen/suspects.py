"""From the many suspects of a large result to the few that are worth computing in higher precision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error
from gradcli.screen.blocks import Block
from gradcli.screen.moves import EXPLAINS, move_size, moved, random_direction
from gradcli.screen.noise import Run
from gradcli.screen.shadow import Shadow

_SHORTLIST = 24
_DRAWS = 4
_CLEARLY_EXPLAINED = 1 / 2  # Where the error is only estimated, the estimate must be this small a share of a move.


class Suspects(NamedTuple):
    """Flat `places` in a block of a result. `seen` is that block from the job, and `disturbed` from the shadow."""

    name: str
    places: np.ndarray
    seen: Any
    disturbed: Any
    opposite: Any  # the same with the noise reversed, if that was run
    block: Block | None

    def at_places(self, array: Any) -> np.ndarray:
        return np.ravel(array)[self.places].astype(self.disturbed.dtype)

    def gaps(self) -> np.ndarray:
        seen = self.at_places(self.seen)
        gaps = np.maximum(abs(self.at_places(self.disturbed) - seen), abs(self.at_places(self.opposite) - seen))
        return np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)

    def in_result(self, chosen: np.ndarray) -> list[tuple[int, ...]]:
        """The indices, in the whole result, of some of the places."""
        if not self.seen.ndim:
            return [()] * len(chosen)
        indices = np.unravel_index(self.places[chosen], self.seen.shape)
        block = self.block or (None,) * len(indices)
        return list(zip(*[(at if along is None else np.take(along, at)).tolist() for at, along in zip(indices, block)]))


def shortlists(
    suspects: Mapping[int, Suspects], shadow: Shadow, arrays: Sequence[Any], run: Run, gain: float, is_large: bool
) -> Iterator[tuple[str, list[tuple[int, ...]]]]:
    """For each result, the indices of the entries that a move of the inputs explains least, the worst first.

    `suspects` are keyed by their place among the outputs of `run`. In float64 a gap is the effect of noise that is
    `gain` times too large, so the moves are too. In a narrower dtype a gap is the error itself.
    Unless the job `is_large`, a short list is confirmed as it stands.
    """
    gaps = {key: s.gaps() for key, s in suspects.items()}
    spreads = {key: np.zeros(len(s.places)) for key, s in suspects.items()}
    precisions = {key: shadow.precisions[s.name] for key, s in suspects.items()}

    def unexplained(key: int) -> np.ndarray:
        share = _CLEARLY_EXPLAINED if precisions[key] == dtypes.FLOAT else EXPLAINS
        return np.flatnonzero(~(gaps[key] <= share * spreads[key]) | np.isinf(gaps[key]))

    for precision in dict.fromkeys(precisions.values()):
        keys, is_narrow = [key for key in suspects if precisions[key] == precision], precision != dtypes.FLOAT
        sizes = [move_size(own, precision) for own in shadow.input_dtypes]
        sizes = [size if is_narrow else min(size * gain, 1e-3) for size in sizes]
        few = 0 if is_narrow or is_large else _SHORTLIST
        for draw in range(_DRAWS):
            if not any(sizes) or all(len(unexplained(key)) <= few for key in keys):
                break
            pairs = enumerate(zip(arrays, sizes))
            try:
                values = run([moved(x, size, random_direction(x, key, draw), draw == 1) for key, (x, size) in pairs])
            except Error:
                continue
            for key in keys:
                own = suspects[key]
                spreads[key] = np.fmax(spreads[key], abs(own.at_places(values[key]) - own.at_places(own.disturbed)))

    for key, own in suspects.items():
        left, tolerance = unexplained(key), dtypes.eps(precisions[key]) ** 0.5
        sizes_seen = abs(own.at_places(own.seen))
        excess = gaps[key] / (np.maximum(spreads[key], tolerance * sizes_seen) + dtypes.finfo(dtypes.FLOAT).tiny)
        left = left[np.argsort(-excess[left], kind="stable")]
        if len(left) > _SHORTLIST:
            # Noise around exact zeros tops the list, and may hide a true loss. So the rest of the list is heard too.
            top = _SHORTLIST // 3
            left = left[[*range(top), *np.linspace(top, len(left) - 1, _SHORTLIST - top).astype(int)]]
        if len(left):
            yield own.name, own.in_result(left)
