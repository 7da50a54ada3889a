"""Closed graphs, as loops hold them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradcli.graph.node import Node
from gradcli.graph.primitive import leaf
from gradcli.graph.walk import ordered, substitute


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


def everything_under(roots: Sequence[Node]) -> Iterator[Node]:
    """Every node under `roots`, those inside loop bodies included."""
    for node in ordered(roots):
        yield node
        if "body" in node.params:
            yield from everything_under(node.params["body"].outputs)
