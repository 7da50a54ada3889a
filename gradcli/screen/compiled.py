"""A shadow with its noise written into the graph, so that a compiling back end can run a long loop or a large job."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli import dtypes
from gradcli.backends.choice import runner_for
from gradcli.backends.interface import Runner, Settings
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.node import Node
from gradcli.graph.walk import rebuild
from gradcli.ops.arithmetic import absolute, where
from gradcli.ops.constants import constant
from gradcli.ops.elementwise import cast
from gradcli.screen.noise import Noise, pattern
from gradcli.screen.shadow import ROUNDED

_LIMITS = dtypes.finfo(dtypes.FLOAT)


def compiled_with_noise(inputs: Sequence[Node], outputs: Sequence[Node], noise: Noise, settings: Settings) -> Runner:
    def disturbed(node: Node) -> Node:
        if isinstance(node.op, HigherOrder):
            return node.op.map_bodies(node, lambda body: rebuild(body, disturbed))
        if node.op is not ROUNDED:
            return node
        # A kernel may never hold the whole array, so the pattern runs along its longest axis alone.
        (x,), longest = node.args, max(node.shape, default=1)
        shape = [1] * (node.ndim - node.shape.index(longest)) if longest > 1 else []
        shape[:1] = [longest] * bool(shape)
        sizes = noise.gain * pattern(tuple(shape), node.params["key"], noise.draw)
        y = x * cast(constant(1 + sizes * _LIMITS.eps), x.dtype)
        if x.is_complex or not node.params["is_result"]:
            return y
        # Compiled code tells nothing of underflow. But what shrinks step by step is subnormal before it is 0.
        size = absolute(x)
        return where((size > 0) & (size < float(_LIMITS.tiny) / 2**26), float(_LIMITS.tiny) / 2**26, y)

    return runner_for(inputs, rebuild(outputs, disturbed), settings)
