"""Mapping a graph over its cases a chunk at a time, once all of them at once have proved too large.

A loop over chunks hides the cases from fusion and from the algebra of Jacobians. So it is only a second attempt, made
after the memory budget has refused the first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeVar

from gradcli import limits
from gradcli.derive.batching import batch
from gradcli.graph.higher_order import bodies_of, everything_under
from gradcli.graph.node import Node, workspace
from gradcli.graph.walk import dependents, ordered
from gradcli.ops.arithmetic import minimum
from gradcli.ops.constants import iota
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import broadcast, reshape, slice_axis

T = TypeVar("T")
# A chunk's arrays get this part of the free memory. What composites, derivatives and masks add is not known yet.
_SHARES = (1 / 4, 1 / 64)


class _Attempt:
    share: float | None = None  # None is all the cases at once.
    could_chunk: bool = False


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def retried_in_chunks(run: Callable[[], T]) -> T:
    """Call `run`, which builds and runs a graph. If that is over budget and maps anything, call it again."""
    if _attempt.get():
        return run()
    shares = iter(_SHARES)
    token = _attempt.set(attempt := _Attempt())
    try:
        while True:
            try:
                return run()
            except limits.OverBudget:
                attempt.share = next(shares, None)
                if not (attempt.could_chunk and attempt.share):
                    raise
    finally:
        _attempt.reset(token)


def is_retrying() -> bool:
    return bool((attempt := _attempt.get()) and attempt.share)


def batch_within_budget(outputs: Sequence[Node], stacked: Mapping[Node, Node], size: int) -> list[Node]:
    """As `batch`, but in chunks when `retried_in_chunks` asks."""
    attempt = _attempt.get()
    if attempt is None or size < 2:
        return batch(outputs, stacked, size)
    attempt.could_chunk = True
    if attempt.share is None:
        return batch(outputs, stacked, size)
    varying = dependents(ordered(outputs), stacked)
    mapped = [y for y in dict.fromkeys(outputs) if y in varying]
    inside = [x for node in varying for body in bodies_of(node) for x in everything_under(body.outputs)]
    each = sum(node.nbytes for node in (*varying, *inside) if not node.op.is_view)
    free = limits.memory_budget() - sum(x.nbytes for x in workspace().values) - size * sum(y.nbytes for y in mapped)
    most = max(1, int(free * attempt.share) // max(1, each))
    if most >= size or free <= 0 or not mapped:
        return batch(outputs, stacked, size)
    most = -(-size // -(-size // most))
    message = f"to fit in memory, the {size:,} cases ran {most:,} at a time: element i in step s is case {most}*s + i"
    workspace().note("chunked", message)

    def cases(positions: Node) -> list[Node]:
        return batch(mapped, {case: GATHER(stack, positions) for case, stack in stacked.items()}, positions.size)

    stacks = dict(zip(mapped, over_chunks(cases, range(size), most)))
    return [stacks.get(y) or broadcast(y, (size, *y.shape)) for y in outputs]


def over_chunks(rows_for: Callable[[Node], Sequence[Node]], picks: range, most: int) -> list[Node]:
    """`rows_for(positions)`, whose results have a row for each position, for `most` of the picks at a time."""
    from gradcli.control.scan import scan

    chunks = -(-len(picks) // most)
    size = -(-len(picks) // chunks)
    padded = picks.start + picks.step * minimum(iota(chunks * size), len(picks) - 1)  # The last pick fills the end.
    stacks = scan(lambda _, rows: ([], rows_for(rows[0])), [], [reshape(padded, (chunks, size))], chunks)[1]
    return [slice_axis(reshape(stack, (chunks * size, *stack.shape[2:])), 0, 0, len(picks)) for stack in stacks]
