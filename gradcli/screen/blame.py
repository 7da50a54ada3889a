"""Finding the sub-expression that lost an entry's digits.

Halving the set of marks that are disturbed finds the one rounding that matters most. That rounding is seldom at fault
itself: in `1 - cos(x)` it is the cosine's, and the subtraction magnifies it. So its effect is followed downstream.
"""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradcli.errors import Error, Span
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.contraction import InverseProduct
from gradcli.screen.cone import Cone
from gradcli.screen.noise import GAIN, Floats, Noise
from gradcli.screen.shadow import ROUNDED

_SECONDS = 3.0
_MAGNIFIES = 8  # An operation is named from this growth of the relative error.


class Culprit(NamedTuple):
    span: Span
    phrase: str  # It completes "because ...", and calls the span "this".


class _Recording(Floats):
    """It keeps each node's value; in a loop, that of the last step."""

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(dtype)
        self.values: dict[Node, Any] = {}

    def _recorded(self, node: Node, run: Kernel) -> Kernel:
        def record(*arrays: Any) -> Any:
            self.values[node] = result = run(*arrays)
            return result

        return record

    def kernel(self, node: Node) -> Kernel:
        return self._recorded(node, super().kernel(node))

    def disturbance(self, mark: Node, noise: Noise) -> Kernel:
        return self._recorded(mark, super().disturbance(mark, noise))


def culprit_of(cone: Cone) -> Culprit | None:
    """None if it would take too long to find, or the program has no text."""
    graph = cone.graph
    nodes = list(dict.fromkeys(everything_under(graph.outputs)))
    marks = [node for node in nodes if node.op is ROUNDED]
    runs = 2 * len(marks).bit_length() + 2
    if not any(node.span for node in marks) or runs * graph.seconds(Floats()) > _SECONDS:
        return None
    floats = Floats(cone.precision)
    gain = GAIN if floats.limits.bits == 64 else 1.0
    (value,) = graph(floats, cone.point)

    def effect(some: list[Node]) -> float:
        try:
            change = abs(graph(floats, cone.point, Noise(1, gain, set(some)))[0] - value).item()
        except Error:
            return np.inf
        return np.inf if np.isnan(change) else change

    while len(marks) > 1:
        early, late = marks[: len(marks) // 2], marks[len(marks) // 2 :]
        marks = early if 2 * effect(early) >= effect(late) else late  # The earlier is nearer to what was written.
    (source,) = marks
    calm, disturbed = _Recording(cone.precision), _Recording(cone.precision)
    try:
        graph(calm, cone.point, Noise(1, 1e-300, {source}))
        graph(disturbed, cone.point, Noise(1, gain, {source}))
    except Error:
        pass
    return _described(source, nodes, calm, disturbed)


def _described(source: Node, nodes: list[Node], calm: _Recording, disturbed: _Recording) -> Culprit | None:
    errors: dict[Node, float] = {}  # relative, and the largest among each node's elements
    growths: dict[Node, float] = {}
    for node in nodes:
        inherited = max((errors[arg] for arg in node.args), default=0.0)
        errors[node] = inherited
        if node.is_inexact and node in disturbed.values:
            before, after = calm.values[node], disturbed.values[node]
            errors[node] = np.fmin(np.where(before == after, 0, abs(after - before) / abs(before)), 1e3).max(initial=0)
            if node.span and node.op.rounds and node is not source:
                growths[node] = errors[node] / max(inherited, float(calm.limits.eps))
    if errors[source] > 2 * GAIN * calm.limits.eps or (errors[source] > 2 * calm.limits.eps and calm.limits.bits < 64):
        return _culprit(source.args[0], "underflows")
    written = [node for node in growths if not node.derived and growths[node] > _MAGNIFIES]
    worst = max(written or growths, key=growths.__getitem__, default=None)
    if worst is None or growths[worst] <= _MAGNIFIES:
        in_loop = any(isinstance(node.op, HigherOrder) for node in nodes)
        return _culprit(source.args[0], "rounds at every step" if in_loop else "rounds, and its error grows")
    adds = worst.op.wraps and worst.op.states("transpose") and not isinstance(worst.op, InverseProduct)
    return _culprit(worst, "cancels" if adds else "magnifies the rounding errors before it")


def _culprit(node: Node, verb: str) -> Culprit | None:
    if node.span is None or not node.derived:
        return node.span and Culprit(node.span, f"this {verb}")
    operands = [arg.args[0] if arg.op is ROUNDED else arg for arg in node.args]
    return Culprit(
        _hull(node.span, [x.span for x in operands if x.span and x.derived]), f"the derivative of this {verb}"
    )


def _hull(span: Span, others: list[Span]) -> Span:
    """The stretch that also covers the others, since a derivative adds up shares from all over an expression."""
    source, spans = span.source, [span, *(other for other in others if other.source is span.source)]
    start, end = min(own.start for own in spans), max(own.end for own in spans)
    if re.search(r"[;\n]", source[start:end]):
        return span
    depths = list(accumulate((char in "([") - (char in ")]") for char in source[start:end]))
    unopened = max(0, -min(depths))
    unclosed = depths[-1] + unopened
    while unopened and start:
        start -= 1
        unopened += (source[start] in ")]") - (source[start] in "([")
    while start and (source[start - 1].isalnum() or source[start - 1] in "_."):
        start -= 1
    while unclosed and end < len(source):
        unclosed += (source[end] in "([") - (source[end] in ")]")
        end += 1
    return Span(source, start, end)
