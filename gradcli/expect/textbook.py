"""The forms in which kernels usually compute functions. Ours keep their digits in the tails, and these do not."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.functions.moments import CENTRED
from gradcli.functions.reduce import count_of
from gradcli.functions.softmax import DOMINANT, LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from gradcli.functions.special import ndtr
from gradcli.functions.transcendental import exp, expm1, log1p, sech_squared, sigmoid, sigmoid_slope
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import rebuild
from gradcli.ops.constants import scalar
from gradcli.ops.reductions import SUM, keepdims, reduce_keeping
from gradcli.ops.shapes import broadcast

# The textbook finds each of these as a difference of numbers of this size, as in (1 + erf)/2 and 1 - tanh**2.
_DIFFERENCES: dict[Primitive, float] = {
    ndtr: 0.5,
    PRIMITIVES["erfc"]: 1,
    sech_squared: 1,
    sigmoid_slope: 0.5,
    sigmoid: 0.25,
    expm1: -1,
    log1p: -1,
}
_NEVER_EXACT = 1.01  # A short number such as 0.5 counts as exact, and so would get no rounding.


def in_textbook_form(output: Node, values: Sequence[Node]) -> Node:
    """The same output, computed as a kernel may. `values` are those of the forward pass."""
    summed = {(*node.args, node.params["axes"]) for node in everything_under(values) if node.op is LOGSUMEXP}

    def rewrite(node: Node) -> Node:
        if isinstance(node.op, HigherOrder):
            return node.op.map_bodies(node, lambda body: rebuild(body, rewrite))
        if node.op in _DIFFERENCES:
            offset = _NEVER_EXACT * _DIFFERENCES[node.op]
            return (node - offset) + offset
        if node.op is CENTRED:
            (x,), axes = node.args, node.params["axes"]
            return x - reduce_keeping(SUM, x, axes) / count_of(x, axes)
        if node.op is DOMINANT:
            return broadcast(scalar(False), node.shape)
        if node.op is SOFTMAX and node.derived:  # A backward pass takes the weights from the saved logarithms.
            (x,), axes = node.args, node.params["axes"]
            if (x, axes) in summed:
                return exp(x - keepdims(LOGSUMEXP(x, axes=axes), x, axes))
            return exp(LOG_SOFTMAX(x, axes=axes))
        return node

    return rebuild([output], rewrite)[0]
