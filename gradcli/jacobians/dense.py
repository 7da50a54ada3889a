"""Dense Jacobians and Hessians, whole or in part.

Outputs are flattened and joined into rows, variables into columns. With `batched`, axis 0 of each is a batch and stays
in front, cut down to the `cases` if they are given. Complex variables get the complex derivative.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from gradcli.derive.forward import push_forward
from gradcli.derive.reverse import pull_back
from gradcli.dtypes import FLOAT, complex_dtype, is_complex, promote
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.jacobians.methods import diagonal_of, matrix_of
from gradcli.ops.arithmetic import conj
from gradcli.ops.constants import void
from gradcli.ops.elementwise import cast
from gradcli.ops.shapes import (
    broadcast,
    concatenate,
    filled,
    flattened,
    joined,
    reshape,
    sliced,
    split_into,
    voids_like,
)


def width(nodes: Sequence[Node], batched: bool) -> int:
    return sum(prod(node.shape[batched:]) for node in nodes)


def matrix_dtype(outputs: Sequence[Node], variables: Sequence[Node]) -> np.dtype:
    dtypes = [x.dtype for x in variables if not x.weak] or [y.dtype for y in outputs if y.is_inexact] or [FLOAT]
    dtype = promote(*dtypes)
    return complex_dtype(dtype) if any(node.is_complex for node in [*outputs, *variables]) else dtype


def pieces(
    nodes: Sequence[Node], dtype: np.dtype, batched: bool, picks: range | None, cases: range | None = None
) -> list[Node]:
    """What is picked of each node. One that is picked whole keeps its shape, and with it its structure."""
    parts = []
    for node, local in blocks(nodes, batched, picks):
        part = cast(node, dtype) if cases is None else sliced(cast(node, dtype), [cases, *map(range, node.shape[1:])])
        if local != range(width([node], batched)):
            part = sliced(flattened(part, batched), [*map(range, part.shape[:batched]), local])
        parts.append(part)
    return parts


def blocks(nodes: Sequence[Node], batched: bool, picks: range | None) -> Iterator[tuple[Node, range]]:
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
    cases: range | None = None,
) -> Node:
    """The picked rows and columns, by whichever mode needs fewer passes."""
    dtype = matrix_dtype(outputs, variables)
    height = width(outputs, batched) if rows is None else len(rows)
    across = width(variables, batched) if columns is None else len(columns)
    front = outputs[0].shape[:batched] if cases is None else (len(cases),)
    if not height or not across or 0 in front:
        return broadcast(void(dtype), (*front, height, across))
    # A real variable's cotangent has no room for the imaginary part of a complex output's derivative.
    reverse_loses = is_complex(dtype) and not all(x.is_complex for x in variables)
    reverse = height < across and not reverse_loses
    parts = []
    for node, picks in blocks(outputs, batched, rows) if reverse else blocks(variables, batched, columns):
        single = width([node], batched) == 1
        seed = filled(1, node.shape, node.dtype) if single else placeholder(node.shape, node.dtype)
        if reverse:
            shares = [conj(share or voids_like(x)) for share, x in zip(pull_back([node], variables, [seed]), variables)]
            images = pieces(shares, dtype, batched, columns, cases)
        else:
            images = pieces(tangents_of(outputs, node, seed), dtype, batched, rows, cases)
        if single:
            parts.append(reshape(joined(images, batched), (*front, 1, across) if reverse else (*front, height, 1)))
        else:
            parts.append(matrix_of(images, seed, picks, batched, transposed=reverse))
    return concatenate(parts, -2 if reverse else -1)


def tangents_of(outputs: Sequence[Node], x: Node, seed: Node) -> list[Node]:
    return [t or broadcast(void(x.dtype), y.shape) for t, y in zip(push_forward(outputs, {x: seed}), outputs)]


def derivative_tensor(
    outputs: Sequence[Node],
    variables: Sequence[Node],
    picks: Sequence[range | None],
    batched: bool = False,
    cases: range | None = None,
) -> Node:
    """The Jacobian of the Jacobian...: `picks` has an entry for the outputs, and one for each order."""
    result = jacobian(outputs, variables, picks[0], picks[1], batched, cases if len(picks) == 2 else None)
    for order, columns in enumerate(picks[2:], 3):
        higher = jacobian([result], variables, None, columns, batched, cases if len(picks) == order else None)
        result = reshape(higher, (*higher.shape[:batched], *result.shape[batched:], higher.shape[-1]))
    return result


def gradient_parts(y: Node, variables: Sequence[Node], batched: bool = False) -> list[Node]:
    """The derivative of an output with one element (in each row), shaped like each variable."""
    if y.is_complex and not all(x.is_complex for x in variables):
        return [reshape(jacobian([y], [x], batched=batched), x.shape) for x in variables]
    shares = pull_back([y], variables, [filled(1, y.shape, y.dtype)])
    return [conj(share or voids_like(x)) for share, x in zip(shares, variables)]


def hessian(
    y: Node,
    variables: Sequence[Node],
    rows: range | None = None,
    columns: range | None = None,
    batched: bool = False,
    cases: range | None = None,
) -> Node:
    matrix = jacobian(gradient_parts(y, variables, batched), variables, rows, columns, batched, cases)
    return cast(matrix, matrix_dtype([y], variables))


def hessian_diagonal(
    y: Node, variables: Sequence[Node], picks: range | None = None, batched: bool = False, cases: range | None = None
) -> Node:
    gradients = dict(zip(variables, gradient_parts(y, variables, batched)))
    return _diagonal(gradients, variables, matrix_dtype([y], variables), picks, batched, cases)


def jacobian_diagonal(outputs: Sequence[Node], variables: Sequence[Node]) -> Node:
    """For outputs with as many elements as the variables."""
    dtype = matrix_dtype(outputs, variables)
    parts = split_into(joined([cast(y, dtype) for y in outputs]), [x.shape for x in variables])
    return concatenate([_diagonal({x: part}, [x], dtype) for x, part in zip(variables, parts)], 0)


def _diagonal(
    gradients: dict[Node, Node],
    variables: Sequence[Node],
    dtype: np.dtype,
    picks: range | None = None,
    batched: bool = False,
    cases: range | None = None,
) -> Node:
    """The derivative of each element of each variable's array in `gradients` by its own element of that variable."""
    parts = []
    for x, local in blocks(variables, batched, picks):
        seed = placeholder(x.shape, x.dtype)
        image = pieces(tangents_of([gradients[x]], x, seed), dtype, batched, None, cases)[0]
        if image.size and local:
            parts.append(diagonal_of(image, seed, local, batched))
        else:
            parts.append(broadcast(void(dtype), (*image.shape[:batched], len(local))))
    return concatenate(parts, -1)
