"""`lbfgs` and `newton`: which solver goes down, at each attempt."""

from __future__ import annotations

from gradcli.derive.kinks import has_kinks
from gradcli.fitting.converging import Converging
from gradcli.fitting.solvers import by_lbfgs, by_slsqp, by_trust_region

_FULL_MEMORY_SIZE = 200


class Lbfgs(Converging):
    default_steps = 15_000
    strategies = 3

    def descend(self, attempt: int) -> bool:
        has_stopped = by_lbfgs(self, attempt)
        if attempt and self.steps_left > 0 and self.here.x.size <= _FULL_MEMORY_SIZE and has_kinks(self.model.outputs):
            # A limited memory forgets the kinks that it has met. SLSQP keeps a whole matrix, and so follows them.
            has_stopped = by_slsqp(self, self.here, attempt - 1)[1]
        return has_stopped


class Newton(Lbfgs):
    """Where second order leads nowhere, as at a kink, every other attempt is that of `lbfgs`."""

    strategies = 6

    def descend(self, attempt: int) -> bool:
        if attempt % 2:
            return super().descend(attempt // 2)
        if self.land.region.is_bounded:
            return self.take_newton_steps(50)
        return by_trust_region(self, attempt // 2)
