"""Dense Jacobians and Hessians, whole or in part.

Outputs are flattened and joined into rows, variables into columns. With `batched`, axis 0 of each is a batch and stays
in front. Complex variables get the complex derivative.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from gradcli.derive.forward import push_forward
from gradcli.derive.reverse import pull_back
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.jacobians.columns import apply_to_basis
from gradcli.ops.arithmetic import conj
from gradcli.ops.constants import FLOAT, void
from gradcli.ops.elementwise import cast, complex_dtype
from gradcli.ops.indexing import gather_along
from gradcli.ops.shapes import broadcast, concatenate, filled, move_axis, reshape, slice_axis, voids_like


def width(nodes: Sequence[Node], batched: bool) -> int:
    return sum(prod(node.shape[batched:]) for node in nodes)


def matrix_dtype(outputs: Sequence[Node], variables: Sequence[Node]) -> np.dtype:
    dtypes = [x.dtype for x in variables if not x.weak] or [y.dtype for y in outputs if y.is_inexact] or [FLOAT]
    dtype = np.result_type(*dtypes)
    return complex_dtype(dtype) if any(node.is_complex for node in [*outputs, *variables]) else dtype


def joined(nodes: Sequence[Node], dtype: np.dtype, batched: bool, picks: range | None = None) -> Node:
    """The nodes flattened and joined, at the picked positions."""
    parts = []
    for node, local in _blocks(nodes, batched, picks):
        flat = reshape(cast(node, dtype), (*node.shape[:batched], prod(node.shape[batched:])))
        parts.append(slice_axis(flat, -1, local.start, local.stop if local.stop >= 0 else None, local.step))
    return concatenate(parts, -1)


def _blocks(nodes: Sequence[Node], batched: bool, picks: range | None) -> Iterator[tuple[Node, range]]:
    """Each node that holds some of the picked positions, with those positions counted within it."""
    picks = range(width(nodes, batched)) if picks is None else picks
    rising = picks if picks.step > 0 else picks[::-1]
    found, start = [], 0
    for node in nodes:
        stop = start + prod(node.shape[batched:])
        first, last = (max(0, -((rising.start - edge) // rising.step)) for edge in (start, stop))
        if part := rising[first:last]:
            found.append((node, range(part[0] - start, part[-1] - start + 1, part.step)))
        start = stop
    found = found or [(nodes[0], range(0))]
    return iter(found if picks.step > 0 else [(node, local[::-1]) for node, local in reversed(found)])


def jacobian(
    outputs: Sequence[Node],
    variables: Sequence[Node],
    rows: range | None = None,
    columns: range | None = None,
    batched: bool = False,
) -> Node:
    """The picked rows and columns, by whichever mode needs fewer passes."""
    dtype = matrix_dtype(outputs, variables)
    height = width(outputs, batched) if rows is None else len(rows)
    across = width(variables, batched) if columns is None else len(columns)
    if not height or not across:
        return broadcast(void(dtype), (*outputs[0].shape[:batched], height, across))
    # A real variable's cotangent has no room for the imaginary part of a complex output's derivative.
    reverse_loses = dtype.kind == "c" and not all(x.is_complex for x in variables)
    if height < across and not reverse_loses:
        parts = [_rows(y, local, variables, columns, dtype, batched) for y, local in _blocks(outputs, batched, rows)]
        return concatenate(parts, -2)
    parts = [_columns(outputs, rows, x, local, dtype, batched) for x, local in _blocks(variables, batched, columns)]
    return concatenate(parts, -1)


def _columns(
    outputs: Sequence[Node], rows: range | None, x: Node, picks: range, dtype: np.dtype, batched: bool
) -> Node:
    single = width([x], batched) == 1
    seed = filled(1, x.shape, x.dtype) if single else placeholder(x.shape, x.dtype)
    tangents = [t or voids_like(cast(y, dtype)) for t, y in zip(push_forward(outputs, {x: seed}), outputs)]
    image = joined(tangents, dtype, batched, rows)
    return move_axis(
        reshape(image, (1, *image.shape)) if single else apply_to_basis(image, seed, picks, batched), 0, -1
    )


def _rows(
    y: Node, picks: range, variables: Sequence[Node], columns: range | None, dtype: np.dtype, batched: bool
) -> Node:
    single = width([y], batched) == 1
    seed = filled(1, y.shape, y.dtype) if single else placeholder(y.shape, y.dtype)
    shares = [share or voids_like(x) for share, x in zip(pull_back([y], variables, [seed]), variables)]
    image = conj(joined(shares, dtype, batched, columns))
    return move_axis(
        reshape(image, (1, *image.shape)) if single else apply_to_basis(image, seed, picks, batched), 0, -2
    )


def derivative_tensor(
    outputs: Sequence[Node], variables: Sequence[Node], picks: Sequence[range | None], batched: bool = False
) -> Node:
    """The Jacobian of the Jacobian...: `picks` has an entry for the outputs, and one for each order."""
    result = jacobian(outputs, variables, picks[0], picks[1], batched)
    for columns in picks[2:]:
        higher = jacobian([result], variables, None, columns, batched)
        result = reshape(higher, (*result.shape, higher.shape[-1]))
    return result


def gradient_parts(y: Node, variables: Sequence[Node], batched: bool = False) -> list[Node]:
    """The derivative of an output with one element (in each row), shaped like each variable."""
    if y.is_complex and not all(x.is_complex for x in variables):
        return [reshape(jacobian([y], [x], batched=batched), x.shape) for x in variables]
    shares = pull_back([y], variables, [filled(1, y.shape, y.dtype)])
    return [conj(share or voids_like(x)) for share, x in zip(shares, variables)]


def hessian(
    y: Node, variables: Sequence[Node], rows: range | None = None, columns: range | None = None, batched: bool = False
) -> Node:
    matrix = jacobian(gradient_parts(y, variables, batched), variables, rows, columns, batched)
    return cast(matrix, matrix_dtype([y], variables))


def hessian_diagonal(y: Node, variables: Sequence[Node], picks: range | None = None, batched: bool = False) -> Node:
    dtype = matrix_dtype([y], variables)
    gradients = dict(zip(variables, gradient_parts(y, variables, batched)))

    def own_element(images: Node, positions: Node) -> Node:
        column = reshape(positions, (positions.size, *(1,) * (images.ndim - 1)))
        return reshape(gather_along(images, column, images.ndim - 1), images.shape[:-1])

    parts = []
    for x, local in _blocks(variables, batched, picks):
        seed = placeholder(x.shape, x.dtype)
        image = joined([push_forward([gradients[x]], {x: seed})[0] or voids_like(x)], dtype, batched)
        parts.append(move_axis(apply_to_basis(image, seed, local, batched, own_element), 0, -1))
    return concatenate(parts, -1)
