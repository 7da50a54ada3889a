"""Finding the sub-expression that lost an entry's digits.

Halving the set of marks that are disturbed finds the one rounding that matters most. That rounding is seldom at fault
itself: in `1 - cos(x)` it is the cosine's, and the subtraction magnifies it. So its effect is followed downstream.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradcli import dtypes
from gradcli.errors import Error, Span
from gradcli.graph.higher_order import Body, HigherOrder, everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.graph.walk import ordered
from gradcli.screen.cone import Cone
from gradcli.screen.noise import GAIN, Floats, Noise, Run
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
        self.met_underflow = False

    def _recorded(self, node: Node, run: Kernel) -> Kernel:
        def record(*arrays: Any) -> Any:
            self.values[node] = result = run(*arrays)
            return result

        return record

    def body(self, plan: Plan, body: Body) -> Run:
        def record(arrays: Sequence[Any]) -> Sequence[Any]:
            self.values.update(zip(body.params, arrays))
            return plan(arrays)

        return record

    def kernel(self, node: Node) -> Kernel:
        return self._recorded(node, super().kernel(node))

    def disturbance(self, mark: Node, noise: Noise) -> Kernel:
        disturb, most = super().disturbance(mark, noise), 4 * abs(noise.gain) * float(self.limits.eps)

        def watched(x: Any) -> Any:
            y = disturb(x)
            self.met_underflow |= bool(np.any(abs(y - x) > most * abs(x)))
            return y

        return self._recorded(mark, watched)


def culprit_of(cone: Cone) -> Culprit | None:
    """None if it would take too long to find, or the program has no text."""
    graph, floats = cone.graph, _Recording(cone.precision)
    nodes = list(dict.fromkeys(everything_under(graph.outputs)))
    marks = [node for node in nodes if node.op is ROUNDED]
    if not any(node.span for node in marks):
        return None
    if (2 * len(marks).bit_length() + 3) * graph.seconds(floats) > _SECONDS:
        loop = next((node for node in nodes if node.span and isinstance(node.op, HigherOrder)), None)
        return _culprit(loop, "rounds at every step") if loop else None
    gain = GAIN if cone.precision == dtypes.FLOAT else 1.0

    def run(some: list[Node], gain: float) -> tuple[Any, dict[Node, Any]]:
        floats.values, floats.met_underflow = {}, False
        try:
            return graph(floats, cone.point, Noise(1, gain, set(some)))[0], floats.values
        except Error:
            return np.inf, floats.values

    def effect(some: list[Node]) -> float:
        changes = [abs(run(some, gain * sign)[0] - value).item() for sign in (1, -1)[: 1 + cone.shadow.has_kinks]]
        return max(np.inf if np.isnan(change) else change for change in changes)

    value, calm = run([], gain)
    while len(marks) > 1:
        early, late = marks[: len(marks) // 2], marks[len(marks) // 2 :]
        marks = early if 2 * effect(early) >= effect(late) else late  # The earlier is nearer to what was written.
    (source,) = marks
    growths = _followed(nodes, calm, run(marks, gain)[1], dtypes.eps(cone.precision))
    if floats.met_underflow:
        return _culprit(source.args[0], "underflows")
    growths.pop(source, None)
    written = [node for node in growths if not node.derived and growths[node] > _MAGNIFIES]
    worst = max(written or growths, key=growths.__getitem__, default=None)
    if worst is None or growths[worst] <= _MAGNIFIES:
        in_loop = source not in ordered(graph.outputs)
        return _culprit(source.args[0], "rounds at every step" if in_loop else "rounds, and its error grows")
    if worst.op.wraps and worst.op.states("transpose"):  # It adds.
        return _culprit(worst, "cancels")
    is_named = source.span and not source.derived and source.span != worst.span
    return _culprit(
        worst, f"magnifies the rounding of {source.span.text if source.span and is_named else 'its operands'}"
    )


def _followed(nodes: list[Node], calm: dict[Node, Any], disturbed: dict[Node, Any], eps: float) -> dict[Node, float]:
    """For each operation, how many times the largest relative change of its operands that of its result is."""
    errors: dict[Node, float] = {}
    growths: dict[Node, float] = {}
    for node in nodes:
        errors[node] = inherited = max((errors[arg] for arg in node.args), default=0.0)
        before, after = calm.get(node, calm.get(node.args[0]) if node.op is ROUNDED else None), disturbed.get(node)
        if node.is_inexact and before is not None and after is not None:
            changes = np.where(before == after, 0, abs(after - before) / abs(before))
            errors[node] = np.fmin(changes, 1e3).max(initial=0)
            if node.span and node.args and node.op.rounds:
                growths[node] = errors[node] / max(inherited, eps)
    return growths


def _culprit(node: Node, verb: str) -> Culprit | None:
    if node.span is None or not node.derived:
        return node.span and Culprit(node.span, f"this {verb}")
    # A derivative adds up shares from all over an expression. Those that cancel are what just one operand holds.
    operands = [set(ordered([arg])) for arg in node.args]
    apart = operands[0] ^ operands[1] if len(operands) == 2 and verb == "cancels" else set()
    return Culprit(_hull(node.span, [x.span for x in apart if x.span and x.derived]), f"the derivative of this {verb}")


def _hull(span: Span, others: list[Span]) -> Span:
    """The stretch that also covers those others that are in the same statement, with its brackets whole."""
    source = span.source
    spans = [span] + [
        other
        for other in others
        if other.source == source
        and not re.search(r"[;\n]", source[min(span.start, other.start) : max(span.end, other.end)])
    ]
    start, end = min(own.start for own in spans), max(own.end for own in spans)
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
