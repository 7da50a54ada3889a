"""The parts of a program that a hand-written backward pass may have taken for constants."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradcli.errors import Span
from gradcli.functions.moments import CENTRED
from gradcli.functions.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from gradcli.functions.transcendental import exp
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF, Primitive
from gradcli.graph.walk import dependents, keeping_origin, ordered, substitute, users_of
from gradcli.ops.elementwise import CAST
from gradcli.ops.markers import STOP_GRADIENT, Marker
from gradcli.ops.reductions import Reduction, keepdims


class Held(NamedTuple):
    """`node` is replaced by `new`, which has its value but lacks a part of its derivative."""

    node: Node
    new: Node
    words: str
    span: Span | None

    def applied(self, outputs: Sequence[Node]) -> list[Node]:
        return substitute(outputs, {self.node: self.new})


def ways_to_hold(outputs: Sequence[Node], variables: Sequence[Node]) -> list[Held]:
    """Each differs from the rest in the paths that it cuts. Those that kernels most often get wrong come first."""
    nodes = ordered(outputs)
    moving = {node for node in dependents(nodes, variables) if node.is_inexact and node.op is not STOP_GRADIENT}
    users = {node: [user for user in dict.fromkeys(own) if user in moving] for node, own in users_of(nodes).items()}
    program = _Program(moving, users)
    with keeping_origin():
        ways = [way for node in nodes if node in moving for way in program.ways(node)]
    return sorted(
        ways, key=lambda way: not (way.node.op in (SOFTMAX, LOG_SOFTMAX, CENTRED) or program.is_statistic(way.node))
    )


class _Program(NamedTuple):
    moving: set[Node]
    users: dict[Node, list[Node]]

    def ways(self, node: Node) -> Iterator[Held]:
        if node.op in (SOFTMAX, LOG_SOFTMAX) and node.span:
            (x,), axes = node.args, node.params["axes"]
            logs = x - STOP_GRADIENT(keepdims(LOGSUMEXP(x, axes=axes), x, axes))
            words = f"the softmax's denominator in `{node.span.text}`"
            yield Held(node, exp(logs) if node.op is SOFTMAX else logs, words, node.span)
        if node.op is CENTRED and node.span:
            (x,) = node.args
            yield Held(node, x - STOP_GRADIENT(x - node), f"the mean inside `{node.span.text}`", node.span)
        operands = self._operands(node)
        # A path can be cut anywhere between two meetings, to the same effect. So it is cut where it meets another.
        for place, arg in enumerate(node.args):
            if arg in operands and len(operands) > 1:
                args = [STOP_GRADIENT(arg) if at == place else other for at, other in enumerate(node.args)]
                words, span = self._name(arg, node)
                yield Held(node, node.with_args(args), words, span)
        if len(self.users[node]) > 1 and node.args:
            yield Held(node, STOP_GRADIENT(node), *self._name(node, None))

    def _operands(self, node: Node) -> list[Node]:
        return [arg for arg in dict.fromkeys(node.args) if arg in self.moving]

    def _chain(self, node: Node) -> list[Node]:
        """The node, and those before it through which nothing else passes."""
        chain = [node]
        while len(operands := self._operands(chain[-1])) == 1 and len(self.users[operands[0]]) == 1:
            chain += operands
        return chain

    def is_statistic(self, node: Node) -> bool:
        return any(isinstance(link.op, Reduction) for arg in self._operands(node) for link in self._chain(arg))

    def _name(self, node: Node, user: Node | None) -> tuple[str, Span | None]:
        """Words for a value, as it is used there. One that a library function made has no text of its own."""
        chain, inner = self._chain(node), node
        while inner.args and (inner.op is CAST or inner.op.is_view or isinstance(inner.op, Marker)):
            if user is None or inner.span != user.span:
                break
            inner = inner.args[0]
        is_shared = user is not None and any(len(self.users[link]) > 1 for link in (node, inner))
        within = f", where `{user.span.text}` uses it," if user and user.span and is_shared else ""
        if inner.op is LEAF:
            return f"`{inner.params['name']}`{within}", user.span if user else None
        if inner.span is None:
            return "a part of the program", None
        if all(other.span != inner.span for other in ([user] if user and inner is not node else self.users[node])):
            return f"`{inner.span.text}`{within}", inner.span
        steps = [link.op for link in chain if link.span == inner.span and link.op.rounds]
        return f"{_step_words(steps)} inside `{inner.span.text}`", inner.span


def _step_words(steps: list[Primitive]) -> str:
    """What a chain of operations, latest first, computes."""
    names = [op.name for op in steps if not op.states("transpose")]
    if any(isinstance(op, Reduction) for op in steps):
        return f"the {names[0]} of a mean or sum" if names and steps[0].elementwise else "a mean or sum"
    return f"the {names[0]}" if names else "a step"
