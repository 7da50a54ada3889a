"""How long writing and compiling a function takes, in seconds. The figures were fitted on the benchmarks' kernels."""

from __future__ import annotations

from gradcli.backends.fusion.costs import cost_of
from gradcli.backends.fusion.ir import Code, placement
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.nest import count_apart, vector_widths

KERNEL, ROUTINE, LOOP = 0.008, 0.025, 0.045  # for a function of each kind, besides its nests
_NEST, _VALUE, _ARITHMETIC, _LANE = 0.003, 8e-5, 5e-5, 3e-4


def of_nest(code: Code, machine: Machine, extent: int | None, is_brief: bool = False) -> float:
    """Arithmetic is written once for each register, and an address that no stride foresees once for each lane."""
    wide, narrow = (1, 1) if is_brief else vector_widths(code, machine, extent)
    has_edge = wide > 1 and not (extent and (extent <= wide or extent % wide == 0))
    arithmetic = sum(cost_of(value.op) for value in code.values) * (max(1, wide * 8 // machine.vector_bytes) + has_edge)
    by_lane = (count_apart(code, placement(code)[0]) + len(code.places("clamp", "position"))) * (wide > 1)
    lanes = by_lane * (wide + narrow * has_edge)
    return _NEST + _VALUE * len(code.values) * (1 + has_edge) + _ARITHMETIC * arithmetic + _LANE * lanes
