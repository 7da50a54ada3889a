"""The same graph in double precision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.graph.higher_order import Body
from gradcli.graph.node import Node
from gradcli.graph.walk import keeping_origin, ordered


def in_double(outputs: Sequence[Node]) -> list[Node]:
    """These nodes with float64 for each narrower float, in leaves, constants and casts alike."""
    new: dict[Node, Node] = {}
    with keeping_origin() as space:
        for node in ordered(outputs):
            space.span, space.derived = node.span, node.derived
            params = {key: _parameter(value) for key, value in node.params.items()}
            new[node] = node.op.make(*[new[arg] for arg in node.args], **params)
    return [new[output] for output in outputs]


def _parameter(value: Any) -> Any:
    if isinstance(value, Body):
        nodes = in_double([*value.params, *value.outputs])
        return Body(tuple(nodes[: len(value.params)]), tuple(nodes[len(value.params) :]))
    return dtypes.accumulator(value) if isinstance(value, np.dtype) else value
