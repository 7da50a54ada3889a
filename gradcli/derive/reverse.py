"""Reverse mode: forward mode, transposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcli.derive.forward import push_forward
from gradcli.graph.node import Node
from gradcli.graph.primitive import ITEM, Maybe, placeholder
from gradcli.graph.walk import dependents, keeping_origin, ordered_from


def linearize(outputs: Sequence[Node], variables: Sequence[Node]) -> tuple[list[Node], list[Node | None]]:
    """A placeholder tangent for each variable, and the outputs' tangents as a linear graph of them."""
    seeds = {x: placeholder(x.shape, x.dtype) for x in variables}
    return [seeds[x] for x in variables], push_forward(outputs, seeds)


def transpose_linear(outputs: Maybe, inputs: Sequence[Node], cotangents: Maybe) -> list[Node | None]:
    """Apply the adjoint of the linear graph from `inputs` to `outputs`. None stands for zero."""
    pairs = [(output, cotangent) for output, cotangent in zip(outputs, cotangents) if output and cotangent]
    nodes = ordered_from(inputs, [output for output, _ in pairs])
    linear = dependents(nodes, inputs)
    totals: dict[Node, Any] = {}

    def accumulate(node: Node, share: Node) -> None:
        totals[node] = totals[node] + share if node in totals else share

    with keeping_origin() as space:
        space.derived = True
        for output, cotangent in pairs:
            if output in linear:
                accumulate(output, cotangent)
        for node in reversed(nodes):
            if node not in totals or not node.args:
                continue
            space.span = node.span
            if node.op is ITEM:
                whole = node.args[0]
                totals.setdefault(whole, [None] * len(whole.parts or ()))[node.params["index"]] = totals[node]
                continue
            flags = [arg in linear for arg in node.args]
            for arg, flag, share in zip(node.args, flags, node.op.transpose(node, totals[node], flags)):
                if flag and share:
                    accumulate(arg, share)
    return [totals.get(node) for node in inputs]


def pull_back(outputs: Sequence[Node], variables: Sequence[Node], cotangents: Maybe) -> list[Node | None]:
    inputs, tangents = linearize(outputs, variables)
    return transpose_linear(tangents, inputs, cotangents)
