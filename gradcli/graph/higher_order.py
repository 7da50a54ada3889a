"""Operations with bodies, such as loops: the base class through which every pass enters them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradcli.graph.node import Node
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, leaf
from gradcli.graph.walk import ordered, rebuild, substitute

BodyFunction: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


class Body(NamedTuple):
    """A function of `params` alone. Parameters are named by position, so equal bodies compare equal."""

    params: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def __call__(self, args: Sequence[Node]) -> list[Node]:
        """The outputs, written out for these arguments."""
        return substitute(self.outputs, dict(zip(self.params, args)))


def close(params: Sequence[Node], outputs: Sequence[Node]) -> Body:
    named = tuple(leaf(("param", index), node.shape, node.dtype, node.weak) for index, node in enumerate(params))
    return Body(named, tuple(substitute(outputs, dict(zip(params, named)))))


class HigherOrder(Primitive, ABC):
    """An operation with several results, which calls the `Body` values among its parameters.

    The parameters of each body are in step with the node's arguments: the i-th stands for the i-th argument, for a row
    of it, or for a value that starts from it.
    """

    rules_if_linear = ("masked",)
    screenable = False  # What steps until it meets a tolerance may never meet it, once the screen adds noise.

    def bodies(self, node: Node) -> list[Body]:
        return [value for value in node.params.values() if isinstance(value, Body)]

    def with_bodies(self, node: Node, bodies: Sequence[Body]) -> Node:
        new = iter(bodies)
        return self.make(*node.args, **{k: next(new) if isinstance(v, Body) else v for k, v in node.params.items()})

    def map_bodies(self, node: Node, rewrite: Callable[[Sequence[Node]], Sequence[Node]]) -> Node:
        """The same operation, with the outputs of each body rewritten."""
        return self.with_bodies(node, [Body(body.params, tuple(rewrite(body.outputs))) for body in self.bodies(node)])

    @abstractmethod
    def trip_count(self, node: Node) -> int | None:
        """How often it calls each body, or None if only a run can tell."""

    def expected_trips(self, node: Node) -> int:
        """The same, or a guess, for estimates of cost."""
        return 100 if (count := self.trip_count(node)) is None else count

    def bounded(self, node: Node, most_steps: int) -> Node:
        """The same, but an error past so many steps, if only a run can tell its length."""
        return node

    @abstractmethod
    def interpret(self, node: Node, functions: Sequence[BodyFunction], empty: Any = np.empty) -> Kernel:
        """Its kernel, given a function for each body. `empty(shape, dtype)` makes an array of the caller's kind."""

    @abstractmethod
    def carried(self, node: Node) -> list[tuple[Node, Node]]:
        """Pairs of a parameter and a node of a body, where later values of the parameter depend on that node."""

    @abstractmethod
    def reporting(self, node: Node, flags: Maybe) -> tuple[list[Node], Node]:
        """The results, and booleans that hold a true one if a flag was raised. Each body has a scalar flag, or None."""

    def axes_after(self, node: Node, axes: Sequence[int | None]) -> list[int | None] | int:
        """`axis_after` for all the results at once, from an axis or None for each argument."""
        return MIXED


def bodies_of(node: Node) -> list[Body]:
    return node.op.bodies(node) if node.parts is not None and isinstance(node.op, HigherOrder) else []


def held_bodies(node: Node) -> list[Body]:
    """The bodies that a node calls, for a pass that only reads them: a solver's too, which none may rewrite."""
    return [value for value in node.params.values() if isinstance(value, Body)]


def everything_under(roots: Sequence[Node]) -> Iterator[Node]:
    """Every node under `roots`, those inside bodies included."""
    for node in ordered(roots):
        yield node
        for body in bodies_of(node):
            yield from everything_under(body.outputs)


def rebuild_everywhere(roots: Sequence[Node], rewrite: Callable[[Node], Node]) -> list[Node]:
    """`walk.rebuild`, inside bodies too."""

    def visit(node: Node) -> Node:
        if isinstance(node.op, HigherOrder):
            return node.op.map_bodies(node, lambda outputs: rebuild(outputs, visit))
        return rewrite(node)

    return rebuild(roots, visit)
