"""A shadow with its noise written into the graph, so that a compiling back end can run a long loop or a large job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.backends.choice import runner_for
from gradcli.backends.interface import Settings
from gradcli.graph.higher_order import rebuild_everywhere
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import Additive, absolute, where
from gradcli.ops.constants import CONSTANT, constant
from gradcli.ops.elementwise import cast
from gradcli.screen.noise import Noise, Run, pattern
from gradcli.screen.shadow import ROUNDED

_LONGEST_PATTERN = 1 << 16
_LIMITS = dtypes.finfo(dtypes.FLOAT)
_HALF_GONE = float(_LIMITS.tiny) / 2**26  # A number this small has half of its digits.


def compiled(
    inputs: Sequence[Node],
    marked: Sequence[Node],
    settings: Settings,
    noise: Noise | None,
    constants: Mapping[Node, Any],
) -> Run:
    """`constants` replaces the values of some constants."""

    def rewritten(node: Node) -> Node:
        if node.op is CONSTANT and node in constants:
            return constant(constants[node])
        if node.op is not ROUNDED:
            return node
        return _disturbed(node, noise) if noise else node.args[0]

    runner = runner_for(inputs, rebuild_everywhere(marked, rewritten), settings)
    limits.require_memory(sum(x.nbytes for x in inputs) + runner.peak_bytes, "that")
    return lambda arrays: [np.array(result) for result in runner(arrays)[0]]  # A runner may reuse its buffers.


def _disturbed(mark: Node, noise: Noise) -> Node:
    # A kernel may never hold the whole array, so the pattern runs along one axis alone, if that is not too long.
    (x,), longest = mark.args, max((n for n in mark.shape if n <= _LONGEST_PATTERN), default=1)
    shape = (longest, *(1,) * (mark.ndim - mark.shape.index(longest) - 1)) if longest > 1 else ()
    y = x * cast(constant(1 + noise.gain * _LIMITS.eps * pattern(shape, mark.params["key"], noise.draw)), x.dtype)
    if x.is_complex or not mark.params["is_result"] or isinstance(x.op, Additive):
        return y
    # Compiled code tells nothing of underflow. But what shrinks step by step is subnormal before it is 0.
    size = absolute(x)
    return where((size > 0) & (size < _HALF_GONE), _HALF_GONE, y)
