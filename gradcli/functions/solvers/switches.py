"""The places in a body where it changes from one smooth piece to another.

A method must not step over one. And where the body jumps at a place that moves with a variable, its derivative holds
an impulse that no rule sees, so the result is warned. So is one whose body sits on a kink.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gradcli.derive.batching import batch
from gradcli.derive.kinks import made_from
from gradcli.dtypes import FLOAT, INT
from gradcli.functions.elementwise import ANGLE, FLOOR_DIVIDE, MOD
from gradcli.functions.transcendental import ARCTAN2
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive
from gradcli.graph.walk import OutOfReach, dependents, keeping_origin, ordered, ordered_from
from gradcli.ops.arithmetic import equal, imag, isinf, isnan, real
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import HELD, KINK, KinkKind, Marker, met_kink
from gradcli.ops.reductions import SUM, all_axes
from gradcli.ops.shapes import filled, joined

MOVING_JUMP = KinkKind(
    "has a derivative that leaves out a jump, whose place moves with a variable",
    hint="split the range where the function, or a lower derivative of it, jumps",
)
GENERIC = 0.3819660112501051  # No program switches at just this fraction of a range.
# These jump, though they have a slope. Each has a function of its operands that tells its pieces apart.
_PIECES: dict[Primitive, Callable[..., Node]] = {
    MOD: FLOOR_DIVIDE,
    ARCTAN2: lambda y, x: y < 0,
    ANGLE: lambda z: imag(z) < 0,
}
_NO_PIECES = (equal, isnan, isinf, HELD)  # The tests hold at single points, and the last is smooth.


class Switch(NamedTuple):
    piece: Node  # It is constant on each piece.
    causes: tuple[Node, ...]  # These decide where it changes.
    may_jump: bool  # If not, the body only bends there.


def switches(outputs: Sequence[Node], sources: Sequence[Node]) -> list[Switch]:
    """Those that can change as the sources do."""
    nodes = made_from(outputs, OutOfReach(sources, set(sources)))
    varying, found = dependents(nodes, sources), []
    for node in nodes:
        op, causes = node.op, tuple(arg for arg in node.args if arg.is_inexact)
        if op is KINK:
            at = node.args[1].args[0] if node.args[1].op.repeats else node.args[1]
            if node in varying and node.is_float and at.op is equal and at.args[0].is_float:
                found.append(Switch(at.args[0] < at.args[1], at.args, False))
        elif varying.isdisjoint(causes) or op in _NO_PIECES or isinstance(op, Marker):
            continue
        elif op in _PIECES:
            found.append(Switch(_PIECES[op](*node.args), causes, True))
        elif op.is_stepwise(node):
            found.append(Switch(node, causes, True))
    return found


def with_kinks_of(output: Node, points: Mapping[Node, Node], result: Node) -> Node:
    """A solver's result, marked with each kink that its body's `output` meets at any of some points.

    `points` has a stack of values for each of the body's placeholders. A kink that a path only crosses is harmless, so
    the points are generic ones (see `GENERIC`), which meet only a kink that it stays on.
    """
    varying = dependents(nodes := made_from([output], OutOfReach(points, set(points))), points)
    marks = [x for x in nodes if x.op is KINK and x in varying and x.params["kind"].phrase]
    count = next(iter(points.values())).shape[0]
    with keeping_origin() as space:
        for mark, at in zip(marks, batch([mark.args[1] for mark in marks], points, count)):
            space.span, ties = mark.span, SUM(cast(at, INT), axes=all_axes(at))
            result = KINK(result, ties > 0, ties, kind=mark.params["kind"], active=mark.params["active"])
    return result


def as_vector(parts: Sequence[Node]) -> Node:
    """Any number of arrays, of any real dtypes, as one vector of float64."""
    return joined([cast(x, FLOAT) for x in parts if x.size] or [filled(0, (0,), FLOAT)])


def differ(before: Any, after: Any) -> Any:
    """Whether vectors of pieces differ, along the last axis. A NaN tells nothing."""
    return ((before < after) | (before > after)).any(-1)


def is_jump(values: Any) -> bool:
    """From a function's values a little before a switch, at its two sides, and a little after, along the first axis."""
    across, around = abs(values[2] - values[1]), abs(values[3] - values[0])
    return bool(((across > 0.1 * around) & (across > 1e-12 * np.fmax(abs(values[0]), abs(values[3])))).any())


def _hides_a_switch(node: Node) -> bool:
    """Whether it is a loop in which the program compares or rounds. A method cannot see where that happens."""
    if not isinstance(node.op, HigherOrder) or node.op.trip_count(node) is None:
        return False
    marks = [x for body in node.op.bodies(node) for x in everything_under(body.outputs) if x.op is KINK]
    return any(x.is_bool or not x.params["kind"].continuous for x in marks if x.params["kind"].phrase)


def warned_of_jumps(
    results: Sequence[Node | None],
    like: Sequence[Node],
    outputs: Sequence[Node],
    sources: Sequence[Node],
    tangents: Mapping[Node, Any],
    given: Sequence[tuple[Node, Node | None]],
    watch: Callable[[list[Node]], Node],
) -> list[Node | None]:
    """The tangents of a solver's results, with a warning if its body jumps at a switch that has a tangent.

    The body's `outputs` vary with the `sources`. `tangents` has those of its nodes, and `given` pairs each of the
    solver's arguments with its own. `watch(pieces)` solves again, and tells whether it jumped where a piece changed.
    """
    moving = [s for s in switches(outputs, sources) if s.may_jump and any(map(tangents.get, s.causes))]
    varying = dependents(nodes := ordered_from(sources, outputs), sources)
    hidden = [x for x in nodes if x in varying and any(map(tangents.get, x.args)) and _hides_a_switch(x)]
    inner = [y for x in nodes if x in varying and x.parts is not None for y in tangents.get(x) or () if y]
    if any(x.op is KINK and x.params["kind"] is MOVING_JUMP for x in dependents(ordered_from(sources, inner), sources)):
        hidden += outputs  # A solver inside this one would warn, but nothing reads its warnings.
    if not moving and not hidden:
        return list(results)
    jumped = filled(True, (), np.dtype(bool)) if hidden else watch([switch.piece for switch in moving])
    # The warning rides on a term of 0 that is linear in the tangents, and so reaches the results in either mode.
    causes = set(ordered([x for s in moving for x in s.causes] + hidden, dict(given)))
    by_state = not causes.isdisjoint(x for x in sources if tangents.get(x))
    moved = [tangent for x, tangent in given if tangent and (by_state or x in causes)]
    total = reduce(add, [SUM(cast(real(x), FLOAT), axes=all_axes(x)) for x in moved])
    zero = met_kink(filled(0, (), FLOAT), jumped, MOVING_JUMP) * total
    return [result + zero if result else zero + filled(0, x.shape, FLOAT) for result, x in zip(results, like)]
