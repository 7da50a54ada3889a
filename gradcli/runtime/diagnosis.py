"""Turning a suspect run into warnings that name the sub-expression and the element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gradcli import limits
from gradcli.backends.numpy_backend import all_finite
from gradcli.errors import Cause, Code, Error, Notice
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.marks import NONFINITE, OVERFLOW, Kink, Origin
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.runtime.tracing import Tracer

_MOST_ORIGINS = 3  # for each result and concern
_PRECISE_HINT = "on small inputs, --precise computes in arbitrary precision and takes the limit"


def diagnose(
    inputs: Sequence[Node], outputs: Mapping[str, Node], arrays: Sequence[Any], results: Sequence[Any], at_kink: bool
) -> tuple[list[Any], list[Notice]]:
    """The outputs computed as written, and the warnings.

    `outputs` are masked, and still hold their markers. `results` are what the back end computed.
    """
    nodes = list(outputs.values())
    prober = Tracer(nudge=True)
    tracer = Tracer(persistent=prober.persistent)
    plan = tracer.plan(inputs, nodes)
    if 4 * plan.peak_bytes > limits.memory_budget():
        code = NONFINITE if not all(map(all_finite, results)) else Code.KINK if at_kink else OVERFLOW
        message = "the run met a NaN, an overflow or a kink, but there is too little memory to find where"
        return list(results), [Notice(code, message)]
    if at_kink:
        if any(isinstance(x.op, HigherOrder) and x.op.trip_count(x) is None for x in everything_under(nodes)):
            # A loop that ends on an equality may never end beside the point.
            counter = Tracer()
            counter.run(counter.plan(inputs, nodes), inputs, arrays)
            prober.most_calls = 2 * counter.calls + 100
        with suppress(Error):  # beside the point the program may not run at all; then no tie counts as persistent
            prober.run(prober.plan(inputs, nodes), inputs, arrays)
    found: dict[Any, tuple[int, list[str]]] = {}
    values = tracer.run(plan, inputs, arrays)
    for name, traced in zip(outputs, values):
        for concern, marks in traced.marks.items():
            for mark in tracer.ledger.first_of_each_event(marks, _MOST_ORIGINS):
                node = tracer.ledger.origin(mark).node
                kind = concern._replace(continuous=False) if isinstance(concern, Kink) else concern
                key = (kind, node if node.op is LEAF else node.span)
                earliest, reached = found.get(key, (0, []))
                found[key] = max(earliest, mark), reached if name in reached else [*reached, name]
    notices = [
        _notice(concern, origin, reached)._replace(cause=Cause(origin.node.dtype, tuple(reached)))
        for (concern, _), (mark, reached) in sorted(found.items(), key=lambda item: -item[1][0])
        for origin in [tracer.ledger.origin(mark)]
    ]
    broken = [name for name, traced in zip(outputs, values) if not all_finite(traced.array)]
    if broken and all(notice.code != NONFINITE for notice in notices):
        notices.append(Notice(NONFINITE, f"NaN or infinity in {listed(broken)}"))
    return [traced.array for traced in values], notices


def listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"


def _notice(concern: Any, origin: Origin, reached: list[str]) -> Notice:
    node, element, step, value = origin
    text = f"the input {node.params['name']}" if node.op is LEAF else node.span.text if node.span else "the program"
    span = None if node.op is LEAF else node.span
    place = f" at element {list(element)}" * bool(element) + f" in step {step}" * (step is not None)
    if concern not in (NONFINITE, OVERFLOW):
        code, _, phrase, _, hint = concern
        if hint:
            return Notice(code, f"{text}{place} {phrase}", span, hint)
        verdict = "rests on a convention" if code == Code.KINK else "may not be defined"
        return Notice(code, f"{text} {phrase}{place}, so its derivative {verdict}", span, _PRECISE_HINT)
    subject = text if node.op is LEAF else f"the {'derivative' if node.derived else 'value'} of {text}"
    if concern == OVERFLOW:
        hint = _PRECISE_HINT if node.is_inexact else "use a wider dtype, such as --dtype float64"
        return Notice(OVERFLOW, f"{subject} overflows {node.dtype}{place}, which affects {listed(reached)}", span, hint)
    message = f"{subject} is {value}{place}, which reaches {listed(reached)}"
    return Notice(NONFINITE, message, span, _PRECISE_HINT if node.derived else None)
