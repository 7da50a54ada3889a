"""A slow run that follows each suspect element to the results that it reaches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradcli.backends.choice import runner_for
from gradcli.backends.interface import Settings
from gradcli.control.scan import SCAN
from gradcli.control.scan_tracing import traced_scan
from gradcli.dtypes import eps, is_inexact
from gradcli.errors import ComputeError
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.interpreter import Plan, host_kernel
from gradcli.graph.marks import NONFINITE, OVERFLOW, Kink, Ledger, Traced, carried_value, earliest_marks, marked
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, Kernel
from gradcli.ops.arithmetic import Comparison, add, sub
from gradcli.ops.integers import Watched
from gradcli.ops.markers import KINK, PROBE, WATCHING

_NUDGE = 1e-3  # relative, or absolute at 0
_MOST_KINKS = 8  # each costs an array for each value


class Tracer:
    """With `nudge`, moves each differentiated value a little and only records which kinks are still met."""

    def __init__(self, nudge: bool = False, persistent: dict[Any, Any] | None = None) -> None:
        self.nudges = np.random.default_rng(0) if nudge else None
        self.persistent = {} if persistent is None else persistent
        self.ledger = Ledger()
        self.visits: Counter[Node] = Counter()
        self.kinks: set[Any] = set()
        self.calls, self.most_calls = 0, np.inf  # of the bodies of loops whose length only a run can tell
        self.planned = False
        self.moved: set[Node] = set()  # the nodes that a nudge may reach
        self.overflowed = False

    def plan(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Plan:
        if self.planned:  # These are a body's parameters, which any nudge may reach.
            self.moved.update(inputs)
        self.planned = True
        return Plan(inputs, outputs, self._bind)

    def run(self, plan: Plan, inputs: Sequence[Node], arrays: Sequence[Any]) -> list[Traced]:
        def note(kind: str, _: int) -> None:
            self.overflowed = True

        with np.errstate(all="ignore", over="call", call=note):
            return plan([self._settled(node, array, {}, False) for node, array in zip(inputs, arrays)])

    def _bind(self, node: Node) -> Kernel:
        if node.op is SCAN:
            return traced_scan(node, self.plan, self.ledger, partial(runner_for, settings=Settings()))
        if isinstance(node.op, HigherOrder):
            return self._bind_bodies(node.op, node)
        if node.op is ITEM:
            self.moved.add(node)
            return host_kernel(node)
        run = host_kernel(node)

        def traced(*args: Traced) -> Any:
            arrays = [arg.array for arg in args]
            self.overflowed = False
            result = run(*arrays)
            if self.nudges is not None:
                return self._nudged(node, result, arrays)
            if not node.args:
                return Traced(result, {})
            overflowed = self.overflowed and ~np.asarray(node.op.at_pole(arrays))
            marks = {concern: self._inherited(node, args, concern) for arg in args for concern in arg.marks}
            if node.op is WATCHING:  # a derivative jumps where its function bends
                marks = {
                    key._replace(continuous=False) if isinstance(key, Kink) else key: m for key, m in marks.items()
                }
            if node.parts is not None:
                return [self._settled(node, part, _padded(marks, part.ndim), overflowed) for part in result]
            self._add_own_marks(node, run, arrays, result, marks)
            return self._settled(node, result, marks, overflowed)

        return traced

    def _bind_bodies(self, op: HigherOrder, node: Node) -> Kernel:
        """Whatever reaches an argument or a body's output reaches every result."""
        found: dict[Any, int] = {}

        def call(body: Plan, arrays: Sequence[Any]) -> list[Any]:
            self.calls += 1
            if self.calls > self.most_calls:
                raise ComputeError("the loop does not end beside the point")
            outputs = body([carried_value(np.asarray(array)) for array in arrays])
            earliest_marks(outputs, found)
            return [output.array for output in outputs]

        run = op.interpret(node, [partial(call, self.plan(*body)) for body in op.bodies(node)])

        def traced(*args: Traced) -> list[Traced]:
            found.clear()
            results = run(*[arg.array for arg in args])
            return [marked(np.asarray(result), {}, earliest_marks(args, found)) for result in results]

        return traced

    def _inherited(self, node: Node, args: Sequence[Traced], concern: Any) -> Any:
        # An array may be empty only because a mask is at its edge. It keeps one mark, for all that is made from it.
        if isinstance(concern, Kink) and not all(x.size for x in (node, *node.args)):
            kept = max(np.max(arg.marks.get(concern, 0)) for arg in args if not np.size(arg.array) or not node.size)
            if kept or not node.size:
                return kept
        marks = [np.broadcast_to(arg.marks.get(concern, 0), np.shape(arg.array)) for arg in args]
        if isinstance(concern, Kink) and node.op is WATCHING:
            return max(mark.max(initial=0) for mark in marks)
        if isinstance(concern, Kink) and concern.continuous and isinstance(node.op, Comparison):
            return 0
        if concern == OVERFLOW and (node.op.saturates or node.is_bool):
            marks = [np.where(np.isinf(arg.array), 0, mark) for arg, mark in zip(args, marks)]
        return node.op.influence(node, marks, [arg.array for arg in args])

    def _add_own_marks(self, node: Node, run: Any, arrays: list[Any], result: Any, marks: dict[Any, Any]) -> None:
        if isinstance(run, Watched) and self.overflowed:
            own = self.ledger.new_marks(node, np.asarray(run.wrapped(arrays, result)))
            marks[OVERFLOW] = np.maximum(marks.get(OVERFLOW, 0), own)
        elif node.op is KINK and node.params["active"]:
            self.visits[node] += 1
            # A tie that survives a nudge, like a point's distance to itself, is no kink of the whole program.
            still_met, ties = self.persistent.get((node, self.visits[node]), (np.False_, 0))
            at = np.asarray(arrays[1] & ~(still_met & (ties == arrays[-1] if "harm" not in node.params else True)))
            kind = node.params["kind"]
            concern = Kink(kind.code, node.span, kind.phrase, kind.continuous and node.is_inexact, kind.hint)
            if at.any() and (concern in self.kinks or len(self.kinks) < _MOST_KINKS):
                self.kinks.add(concern)
                own = self.ledger.new_marks(node, at).reshape(at.shape + (1,) * (node.ndim - at.ndim))
                marks[concern] = np.maximum(marks.get(concern, 0), own)

    def _settled(self, node: Node, result: Any, marks: dict[Any, Any], overflowed: Any) -> Traced:
        """Blame this node for the non-finite elements that it did not inherit, and drop empty marks."""
        inherited = marks.pop(NONFINITE, 0)
        if is_inexact(result.dtype) and (broken := ~np.isfinite(result)).any():
            inherited = np.where(broken, inherited, 0)
            fresh = np.asarray(broken & (inherited == 0))
            own = self.ledger.new_marks(node, fresh, result) if fresh.any() else 0
            marks[NONFINITE] = np.maximum(inherited, own)
            if np.any(overflowed):
                marks[OVERFLOW] = np.maximum(marks.get(OVERFLOW, 0), np.where(np.isinf(result) & overflowed, own, 0))
        shape = result.shape if result.size else ()
        return Traced(
            result,
            {
                key: np.broadcast_to(mark if result.size else np.max(mark), shape)
                for key, mark in marks.items()
                if np.any(mark)
            },
        )

    def _nudged(self, node: Node, result: Any, arrays: list[Any]) -> Any:
        assert self.nudges is not None
        if node.op is PROBE or any(arg in self.moved for arg in node.args):
            self.moved.add(node)
        if node.op in (add, sub) and node.is_float and node in self.moved:
            result = _kept_moving(result, *arrays)
        elif node.op is PROBE:
            size = _nudge_size(node.dtype) * np.where(result == 0, 1, abs(result))
            moved = result + size * self.nudges.uniform(0.5, 1.5, node.shape) * (1 + 0.7j if node.is_complex else 1)
            result = np.where(np.isfinite(result), moved, result).astype(node.dtype)
        elif node.op is KINK and node.params["active"] and node.params["kind"].may_last:
            self.visits[node] += 1
            if arrays[1].any():
                self.persistent[node, self.visits[node]] = arrays[1], arrays[-1]
        return Traced(result, {}) if node.parts is None else [Traced(part, {}) for part in result]


def _nudge_size(dtype: np.dtype) -> float:
    return max(_NUDGE, 16 * eps(dtype))


def _kept_moving(total: Any, a: Any, b: Any) -> Any:
    """A sum, moved by some ulp where rounding would swallow the nudge of its smaller term, as in `x + 1e5` in float32.

    The move is a function of the terms, so that sums which tie at all inputs still do.
    """
    small, large, ulp = np.minimum(abs(a), abs(b)).astype(float), np.maximum(abs(a), abs(b)), eps(total.dtype)
    is_tail = (abs(total) == large) & (small < _NUDGE / 4)  # as in 1 + exp(-50), or a term of 0
    swallowed = (small * _nudge_size(total.dtype) < 2 * ulp * abs(total)) & ~is_tail
    steps = 2 + np.asarray(small).view(np.int64) % (1021 if ulp < 1e-5 else 13)
    return np.where(swallowed, total * (1 + steps * ulp), total).astype(total.dtype)


def _padded(marks: dict[Any, Any], ndim: int) -> dict[Any, Any]:
    """Marks for each matrix of a stack, shaped to broadcast against one of its results."""
    return {key: np.reshape(mark, np.shape(mark) + (1,) * (ndim - np.ndim(mark))) for key, mark in marks.items()}
