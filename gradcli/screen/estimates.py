"""The last resort, for suspects that are too costly to settle in higher precision: what float64 shows by itself.

A move of the inputs rounds everything anew, so beside its own effect it shows a fresh error of the usual size. What is
rounded away whatever the inputs, as in `1 - cos(1e-9)`, shows only under noise, which overstates and so counts little.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from gradcli import dtypes
from gradcli.screen.cone import Cone
from gradcli.screen.findings import Finding, Index, Verdict
from gradcli.screen.noise import GAIN, Floats
from gradcli.screen.trial import Trial, is_zero_everywhere, sizes_of

_QUIET_GAIN = 4.0
_OVERSTATED = 300  # Quiet noise is at most this many times the real error, but for an exact computation.
_PROBABLY_EXPLAINED, _SURELY_UNEXPLAINED = 100, 3000  # An error is this many times the effect of a random move.
_MOVE_GAIN = 16384.0  # A move is magnified, so that the rounding of the moved run is far below the sure ratio.


def estimated(name: str, indices: Sequence[Index], cone_of: Callable[..., Cone], result: np.ndarray) -> Verdict:
    cone = cone_of(indices)
    trial, is_narrow = Trial(cone, Floats()), cone.precision != dtypes.FLOAT
    seen = np.array([result[index] for index in indices]).astype(cone.entries.dtype)
    sizes, gaps = sizes_of(trial.values), sizes_of(trial.values - seen)
    allowed = dtypes.eps(cone.precision) ** 0.5 * (sizes + float(dtypes.finfo(result.dtype).tiny))
    quiet, loud = trial.by_noise(_QUIET_GAIN), trial.by_noise(GAIN, draw=2)
    noise = np.maximum(quiet, np.where(np.isinf(loud), 0, loud) * (_QUIET_GAIN / GAIN))
    is_open = gaps + noise > allowed
    if cone.shadow.has_kinks:  # What does not grow with the noise is the jump at a tie.
        is_open &= (loud > 8 * quiet) | (gaps > noise)
    fresh = spreads = np.zeros(len(indices))
    for draw in range(2 if cone.sizes else 0):
        if is_open.any():
            spreads = np.fmax(spreads, trial.by_random_move(draw, 1 if is_narrow else _MOVE_GAIN))
            is_open &= gaps + noise > _PROBABLY_EXPLAINED * spreads
    if is_open.any() and cone.sizes and not is_narrow:
        fresh = np.nan_to_num(trial.by_random_move(draw=1), posinf=0)
        is_open &= ~((loud < 30 * fresh) & (fresh > 0.01 * sizes))  # In chaos, any move does all that noise can.
    errors = np.max([gaps, fresh, np.where(np.isinf(noise), 0, noise) / _OVERSTATED], 0)
    is_lost = is_open & (errors > 4 * allowed) & (gaps + noise > _SURELY_UNEXPLAINED * spreads)
    if (may_be_zero := is_open & (sizes < 4 * noise)).any():
        zeros = is_zero_everywhere(cone, Floats())
        is_lost &= ~may_be_zero | (zeros is not None and ~zeros)
        is_open &= ~(may_be_zero & (zeros is not None and zeros))
    if not is_lost.any():
        is_open &= errors > _PROBABLY_EXPLAINED * spreads
        return Verdict(is_undecided=bool((is_open & (gaps + fresh + noise / 30 > allowed)).any()))
    worst = int(np.argmax(np.where(is_lost, errors / allowed, 0)))
    error = errors[worst] / sizes[worst] if sizes[worst] else 1.0
    return Verdict(Finding(name, indices[worst], cone_of([indices[worst]]), None, error, is_lost.sum() > 1))
