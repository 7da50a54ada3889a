"""A linear graph's matrix or its diagonal: by algebra or from basis vectors, whichever costs less."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Literal

from gradcli import limits
from gradcli.derive.independence import rows_independent
from gradcli.dtypes import is_half
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import dependents, ordered, substitute
from gradcli.jacobians.columns import CHUNK_BYTES, apply_to_basis
from gradcli.ops.constants import void
from gradcli.ops.indexing import gather_along
from gradcli.ops.shapes import BROADCAST, broadcast, concatenate, embed, flattened, joined, move_axis, reshape, sliced
from gradcli.simplify.cost import work

_ALGEBRA_PER_NODE = 1 << 13  # below this much work for each node, basis vectors are done before the algebra is

_preferred: ContextVar[str | None] = ContextVar("preferred method", default=None)
preferred_method = _preferred.get


@contextmanager
def preferring(method: Literal["algebra", "basis"]) -> Iterator[None]:
    """Use one method wherever it applies, whatever it costs.

    Formulas ask for "algebra", so that they do not depend on the sizes. "basis" is the tests' reference.
    """
    token = _preferred.set(method)
    try:
        yield
    finally:
        _preferred.reset(token)


def restricted(images: Sequence[Node], source: Node, picks: range, batched: bool) -> tuple[list[Node], Node]:
    """The images as functions of the source's picked elements alone, and the source that holds those."""
    front, size = source.shape[:batched], prod(source.shape[batched:])
    if picks == range(size):
        return list(images), source
    part = placeholder((*front, len(picks)), source.dtype)
    whole = reshape(embed(part, [*map(range, front), picks], (*front, size)), source.shape)
    return substitute(images, {source: whole}), part


def _if_cheaper(images: Sequence[Node], source: Node, passes: int, by_algebra: Callable[[], Node]) -> Node | None:
    """What the algebra gives, unless it costs more than this many passes through the linear graph."""
    known, preferred = ordered(images), preferred_method()
    linear = dependents(known, [source])
    by_basis = passes * (work(linear, linear) + source.size)
    too_narrow = any(is_half(node.dtype) for node in linear)  # Reordered products of these overflow.
    too_small = passes == 1 or by_basis < _ALGEBRA_PER_NODE * len(linear)
    if preferred == "basis" or (not preferred and (too_narrow or too_small)):
        return None
    from gradcli.jacobians.algebra import Unsuited

    try:
        result = by_algebra()
    except Unsuited:
        return None
    made = set(ordered([result])).difference(known)
    room = max(CHUNK_BYTES, limits.memory_budget() // 16, result.nbytes, *(node.nbytes for node in known))
    fits = all(node.nbytes <= room for node in made if node.op is not BROADCAST)
    if not (preferred or (fits and work(made) <= by_basis + result.size)):
        return None
    workspace().work_reordered += by_basis
    return result


def matrix_of(images: Sequence[Node], source: Node, picks: range, batched: bool, transposed: bool) -> Node:
    """The images, which are linear in `source`, flattened and joined, with a column for each picked element."""
    front = images[0].shape[:batched]

    def by_algebra() -> Node:
        from gradcli.jacobians.algebra import Algebra
        from gradcli.jacobians.terms import written_out

        narrowed, part = restricted(images, source, picks, batched)
        algebra, blocks = Algebra(part, batched), []
        for image in narrowed:
            terms, sides = algebra.of(image), [image.shape[batched:], part.shape[batched:]]
            if transposed:
                terms = [t._replace(rows=t.rows[:batched] + t.columns, columns=t.rows[batched:]) for t in terms]
                sides.reverse()
            shape = (*front, *map(prod, sides))
            block = terms and written_out(terms, front + sides[0] + sides[1])
            blocks.append(reshape(block, shape) if block else broadcast(void(image.dtype), shape))
        return concatenate(blocks, -1 if transposed else -2)

    return _if_cheaper(images, source, len(picks), by_algebra) or move_axis(
        apply_to_basis(joined(images, batched), source, picks, batched), 0, -2 if transposed else -1
    )


def diagonal_of(image: Node, source: Node, picks: range, batched: bool) -> Node:
    """The picked diagonal entries of the matrix of an image that is shaped like its source."""

    def picked(diagonal: Node) -> Node:
        return sliced(flattened(diagonal, batched), [*map(range, image.shape[:batched]), picks])

    def by_algebra() -> Node:
        from gradcli.jacobians.algebra import Algebra, diagonal_terms
        from gradcli.jacobians.terms import written_out

        terms = diagonal_terms(Algebra(source, batched).of(image), source.shape[batched:])
        return picked(written_out(terms, image.shape) if terms else broadcast(void(image.dtype), image.shape))

    def own_element(images: Node, positions: Node) -> Node:
        column = reshape(positions, (positions.size, *(1,) * (images.ndim - 1)))
        return reshape(gather_along(images, column, images.ndim - 1), images.shape[:-1])

    row = range(prod(source.shape[1:]))
    if not batched and len(row) < len(picks) and rows_independent([image], [source]):
        return picked(diagonal_of(image, source, row, batched=True))
    return _if_cheaper([image], source, len(picks), by_algebra) or move_axis(
        apply_to_basis(flattened(image, batched), source, picks, batched, own_element), 0, -1
    )
