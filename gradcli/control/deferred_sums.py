"""Sums over a loop's steps that are cheaper taken after it.

A weight's gradient gets an outer product from each step, and a table's a scatter. Stacking the small operands, and
taking one matrix product or one scatter at the end, saves touching the whole array at every step.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from gradcli import limits
from gradcli.graph.node import Node
from gradcli.graph.primitive import total
from gradcli.graph.walk import substitute
from gradcli.ops.arithmetic import add, neg
from gradcli.ops.contraction import CONTRACT, contract
from gradcli.ops.indexing import SCATTER
from gradcli.ops.shapes import EMBED, RESHAPE, TRANSPOSE, align_batch, all_batched

_MOST_TERMS = 64
_OUTSIDE = (RESHAPE, TRANSPOSE, neg, EMBED)  # These linear operations may follow the product.


def spare_bytes() -> int:
    """What a loop may spend on keeping the values of all its steps, only to be quicker."""
    return min(256 << 20, limits.memory_budget() // 16)


def _core(term: Node) -> Node:
    while term.op in _OUTSIDE:
        term = term.args[0]
    return term


def split_share(share: Node, varying: Container[Node], room: int) -> tuple[Node | None, list[Node]]:
    """What one step adds to a total, as the part to add at once and the terms to defer, each within `room` bytes."""
    pending, terms = [share], list[Node]()
    while pending and len(terms) + len(pending) < _MOST_TERMS:
        node = pending.pop()
        if node.op is add and node.args[0].shape == node.args[1].shape:
            pending += node.args[::-1]
        else:
            terms.append(node)

    def can_wait(term: Node) -> bool:
        core = _core(term)
        operands = core.args if core.op is CONTRACT else core.args[:1] if core.op is SCATTER else ()
        small = sum(arg.nbytes for arg in operands) <= min(core.nbytes, room)
        return bool(operands) and small and (core.op is SCATTER or all(arg in varying for arg in operands))

    deferred = list(filter(can_wait, terms))
    if not deferred:
        return share, []
    rest = [term for term in terms + pending if term not in deferred]
    return total(rest), deferred


def operands_to_stack(deferred: Sequence[Node], varying: Container[Node]) -> list[Node]:
    return [arg for term in deferred for arg in _core(term).args if arg in varying]


def over_all_steps(term: Node, stacks: dict[Node, Node], length: int) -> Node:
    """A deferred term's sum over the loop, from the stacks of its operands."""
    core = _core(term)
    args = all_batched([stacks.get(arg, arg) for arg in core.args], [arg in stacks for arg in core.args], length)
    if core.op is CONTRACT:
        left, right, out = core.params["labels"]
        total = contract(args[0], args[1], (-1, *left), (-1, *right), out)
    else:
        lookups = max(index.ndim for index in core.args[1:])
        total = core.with_args([args[0], *[align_batch(index, lookups) for index in args[1:]]])
    return substitute([term], {core: total})[0]
