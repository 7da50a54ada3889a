"""Forward mode that collects like terms, for high orders.

Differentiating a product again and again makes each term many times over. Collected, they are Leibniz's rule, and
order K takes about K*K operations. Coefficients are whole numbers, so they stay exact at any precision.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from gradcli.derive.forward import Tangents
from gradcli.graph.node import Node
from gradcli.graph.walk import keeping_origin, ordered
from gradcli.ops.arithmetic import add, mul, neg, sub
from gradcli.ops.constants import scalar, uniform_value
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import broadcast

Combination: TypeAlias = dict[Node, int]
_LARGEST_FACTOR = 1 << 10  # of those that are moved out of a product: together they must not overflow a float16


def _whole(node: Node) -> int:
    """The small whole number that fills a node, or 0."""
    value = uniform_value(node)
    return int(value) if type(value) in (int, float) and abs(value) <= _LARGEST_FACTOR and value % 1 == 0 else 0


def _multiple(node: Node) -> tuple[int, Node]:
    """A node as a whole multiple of one that broadcasts to it."""
    if node.op is neg:
        return -1, node.args[0]
    if node.op is mul:
        for factor, rest in (node.args, node.args[::-1]):
            if times := _whole(factor):
                return times, rest
    return (times, scalar(1, node.dtype)) if (times := _whole(node)) else (1, node)


def _product(like: Node, a: Node, b: Node) -> tuple[int, Node]:
    (m, a_rest), (n, b_rest) = _multiple(a), _multiple(b)
    if like.op is CONTRACT:
        return m * n, like.with_args([broadcast(a_rest, a.shape), broadcast(b_rest, b.shape)])
    return m * n, a_rest * b_rest if a_rest.serial < b_rest.serial else b_rest * a_rest


def written(combination: Combination) -> Node:
    """The sum. A term that cancelled stays, times 0, since it may be NaN."""
    total = None
    for term, times in combination.items():
        part = term if abs(times) == 1 else cast(abs(times), term.dtype) * term
        total = (add if times >= 0 else sub).make(total, part) if total else part if times >= 0 else -part
    assert total is not None
    return total


class CollectedTangents(Tangents):
    def of(self, outputs: Sequence[Node]) -> list[Node | None]:
        known = self.known
        nodes = [node for node in ordered(outputs, known) if node not in known]
        summands = {node: parts for node in nodes if node.is_inexact and (parts := self._summands(node))}
        uses = Counter(arg for node in nodes for arg in node.args)
        needed = {*outputs, *self.seeds, *(arg for node in nodes if node not in summands for arg in node.args)}
        open_sums: dict[Node, Combination] = {}  # tangents that only go into other sums are never written out
        with keeping_origin() as space:
            space.derived = True
            for node in nodes:
                space.span = node.span
                if node in summands:
                    combination = self._sum(summands[node], open_sums, uses)
                elif node.op in (mul, CONTRACT) and node.is_inexact and node not in self.seeds:
                    combination = self._leibniz(node)
                else:
                    known[node] = self.tangent(node)
                    continue
                if node in needed or (uses[node] > 1 and len(combination) > 2):
                    known[node] = broadcast(written(combination), node.shape) if combination else None
                else:
                    open_sums[node] = combination
        return [known[output] for output in outputs]

    def _summands(self, node: Node) -> list[tuple[int, Node]]:
        if node in self.seeds:
            return []
        if node.op is add or node.op is sub:
            return [(1, node.args[0]), (1 if node.op is add else -1, node.args[1])]
        if node.op is mul:  # by a whole number of any size, as `written` makes them
            value = uniform_value(node.args[0])
            if type(value) in (int, float) and value and value % 1 == 0 and abs(value) < 1 << 100:
                return [(int(value), node.args[1])]
        return [(-1, node.args[0])] if node.op is neg else []

    def _sum(self, parts: list[tuple[int, Node]], open_sums: dict[Node, Combination], uses: Counter) -> Combination:
        total: Combination = {}
        for times, part in parts:
            if part in open_sums and times == 1 and not total and uses[part] == 1:
                total = open_sums.pop(part)  # a long sum grows in place
                continue
            tangent = self.known.get(part)
            for term, count in [_multiple(tangent)[::-1]] if tangent else open_sums.get(part, {}).items():
                total[term] = total.get(term, 0) + times * count
        return total

    def _leibniz(self, node: Node) -> Combination:
        a, b = node.args
        total: Combination = {}
        for left, right in ((self.known[a], b), (a, self.known[b])):
            if left and right:
                times, term = _product(node, left, right)
                total[term] = total.get(term, 0) + times
        return total
