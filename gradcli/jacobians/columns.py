"""A linear graph's matrix by evaluation: one basis vector for each column, in chunks of bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import prod

from gradcli import limits
from gradcli.control.chunks import over_chunks
from gradcli.derive.batching import batch
from gradcli.graph.node import Node
from gradcli.graph.walk import dependents, ordered
from gradcli.ops.arithmetic import equal, keep
from gradcli.ops.constants import iota, scalar
from gradcli.ops.shapes import broadcast, reshape, sliced

CHUNK_BYTES = 32 << 20  # for a chunk's largest intermediate: enough for BLAS, and far below most budgets


def basis(source: Node, positions: Node, batched: bool) -> Node:
    """Unit vectors shaped like `source`, one for each flat position. With `batched`, each is in every row."""
    own = source.shape[batched:]
    hits = equal(reshape(positions, (positions.size, 1)), iota(prod(own)))
    vectors = keep(hits, scalar(1, source.dtype))
    return broadcast(reshape(vectors, (positions.size, *(1,) * batched, *own)), (positions.size, *source.shape))


def apply_to_basis(
    image: Node, source: Node, picks: range, batched: bool, select: Callable[[Node, Node], Node] | None = None
) -> Node:
    """`image`, which is linear in `source`, at each picked basis vector; stacked along a first axis.

    `select(images, positions)` cuts each chunk down before it is kept.
    """

    def images(positions: Node) -> Node:
        stacked = batch([image], {source: basis(source, positions, batched)}, positions.size)[0]
        return select(stacked, positions) if select else stacked

    return in_chunks(images, picks, chunk_size(dependents(ordered([image]), [source])))


def chunk_size(linear: Iterable[Node]) -> int:
    """How many vectors to send through these nodes at once."""
    widest = max(node.nbytes for node in linear)
    return max(1, min(CHUNK_BYTES, limits.memory_budget() // 32) // max(widest, 1))


def in_chunks(images: Callable[[Node], Node], picks: range, most: int) -> Node:
    """`images(positions)`, which has a row for each position, for `most` of the picks at a time."""
    if len(picks) <= most:
        return images(sliced(iota(max(picks[0], picks[-1]) + 1 if picks else 0), [picks]))
    return over_chunks(lambda positions: [images(positions)], picks, most)[0]
