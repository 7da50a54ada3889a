"""A long sum of small embedded pieces as one scatter.

That is the gradient of a program that reads x[0], x[1]... one by one. As written, each piece costs the whole array.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gradcli.dtypes import accumulator
from gradcli.graph.node import Node
from gradcli.graph.walk import keeping_origin
from gradcli.ops.arithmetic import add
from gradcli.ops.constants import constant
from gradcli.ops.indexing import SCATTER
from gradcli.ops.shapes import EMBED, concatenate, reshape

MANY_PIECES = 32
_SCATTER_COST = 8  # for an element, against a plain addition


def scatter_pieces(nodes: Sequence[Node], outputs: Sequence[Node], rounding: bool) -> list[Node]:
    """`nodes` are all under `outputs`, in order. A scatter adds in the same order, but narrow floats more widely."""
    uses = Counter([*outputs, *(arg for node in nodes for arg in node.args)])
    sums = {node for node in nodes if node.op is add and node.args[0].shape == node.args[1].shape and node.is_inexact}
    inner = {node.args[0] for node in sums if node.args[0] in sums and uses[node.args[0]] == 1}
    new: dict[Node, Node] = {}
    with keeping_origin() as space:
        for node in nodes:
            space.span, space.derived = node.span, node.derived
            new[node] = node.with_args([new[arg] for arg in node.args])
            if node in sums and node not in inner and (rounding or accumulator(node.dtype) == node.dtype):
                terms, rest = [node.args[1]], node.args[0]
                while rest in inner:
                    rest, last = rest.args
                    terms.append(last)
                new[node] = _scattered([new[term] for term in reversed([*terms, rest])]) or new[node]
    return [new[output] for output in outputs]


def _scattered(terms: Sequence[Node]) -> Node | None:
    whole, pieces = terms[0], [term.args[0] if term.op is EMBED else term for term in terms]
    if len(terms) < MANY_PIECES or _SCATTER_COST * sum(piece.size for piece in pieces) >= len(terms) * whole.size:
        return None
    numbers = np.arange(whole.size).reshape(whole.shape)
    places = [numbers[np.ix_(*term.params["ranges"])] if term.op is EMBED else numbers for term in terms]
    values = concatenate([reshape(piece, (piece.size,)) for piece in pieces], 0)
    return reshape(SCATTER(values, constant(np.concatenate(places, None)), shape=(whole.size,)), whole.shape)
