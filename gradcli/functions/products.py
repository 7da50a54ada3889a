"""Products of arrays, all by way of `einsum`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import Any

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_arrays, as_axis, as_axis_list, as_int, as_operand, known_value
from gradcli.functions.reduce import sum_
from gradcli.functions.registry import function
from gradcli.functions.shape import diagonal
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import conj
from gradcli.ops.contraction import contract
from gradcli.ops.elementwise import promoted
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import broadcast_shapes, concatenate, move_axis, reshape, slice_axis, transpose

Term = tuple[Node, list[Any]]


def _own_axes(x: Node, labels: list[Any], sizes: dict[Any, int]) -> Term:
    """Take the diagonal over repeated labels, and drop axes that only broadcast."""
    while (label := next((label for label in labels if labels.count(label) > 1), None)) is not None:
        first = labels.index(label)
        second = labels.index(label, first + 1)
        if x.shape[first] != x.shape[second]:
            raise UsageError(f"einsum: the axes named {label} have different sizes in shape {x.shape}")
        x = diagonal(x, 0, first, second)
        labels = [name for axis, name in enumerate(labels) if axis not in (first, second)] + [label]
    labels = [label for label, size in zip(labels, x.shape) if size == sizes[label]]
    return reshape(x, [sizes[label] for label in labels]), labels


def _summed(term: Term, needed: set[Any]) -> Term:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return SUM(x, axes=axes), [label for label in labels if label in needed]


def contract_all(operands: Sequence[Node], inputs: Sequence[Sequence[Any]], output: Sequence[Any]) -> Node:
    """A sum of products of operands of one dtype, over any labels, taking the cheapest pair first."""
    sizes: dict[Any, int] = {}
    for x, labels in zip(operands, inputs):
        for label, size in zip(labels, x.shape):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shapes = " and ".join(str(x.shape) for x in operands)
                raise UsageError(f"shapes {shapes} do not fit: one axis has sizes {sizes[label]} and {size}")
    terms = [_own_axes(x, list(labels), sizes) for x, labels in zip(operands, inputs)]

    def needed(*leaving: int) -> set[Any]:
        return set(output).union(*(labels for place, (_, labels) in enumerate(terms) if place not in leaving))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        touched = {*terms[pair[0]][1], *terms[pair[1]][1]}
        return prod(sizes[label] for label in touched & needed(*pair)), prod(sizes[label] for label in touched)

    terms = [_summed(term, needed(place)) for place, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(combinations(range(len(terms)), 2), key=cost)
        (a, left), (b, right), keep = terms[first], terms[second], needed(first, second)
        out = list(output) if len(terms) == 2 else [label for label in dict.fromkeys(left + right) if label in keep]
        terms[first] = contract(a, b, left, right, out), out
        del terms[second]
    x, labels = terms[0]
    return transpose(x, [labels.index(label) for label in output])


def _labels(text: str, ndim: int | None, spare: int = 0) -> list[Any]:
    """One operand's labels. The axes under `...` are numbered from the last."""
    before, dots, after = text.partition("...")
    count = spare if ndim is None else ndim - len(before + after)
    if ndim is not None and (count < 0 or (count and not dots)):
        raise UsageError(f"einsum: '{text}' does not fit an array with {ndim} axes")
    return [*before, *range(-count * bool(dots), 0), *after]


@function("linear algebra", "einsum('ij,jk,k->i', A, R, x)", "einsum('ii', A)", "einsum('...j,j', T, x)")
def einsum(subscripts: Any, *operands: Any, optimize: Any = True) -> Node:
    """A sum of products in Einstein's notation. The order of contraction is always optimised."""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    if not isinstance(subscripts, str) or not re.fullmatch(
        rf"{term}(,{term})*(->{term})?", text := subscripts.replace(" ", "")
    ):
        raise UsageError("einsum needs subscripts such as 'ij,jk->ik' first")
    left, arrow, right = text.partition("->")
    if left.count(",") + 1 != len(operands):
        raise UsageError(f"einsum: '{subscripts}' names {left.count(',') + 1} operands, but {len(operands)} were given")
    arrays = as_arrays(operands)
    inputs = [_labels(part, x.ndim) for part, x in zip(left.split(","), arrays)]
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str)))
    output = _labels(right, None, sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise UsageError(f"einsum: each label of the output '{right}' must appear once there, and in an operand")
    return contract_all(arrays, inputs, output)


def _require_inner_match(a: Node, b: Node, name: str) -> None:
    inner = b.shape[-2:][0]
    if a.shape[-1] != inner:
        hint = "is one of them transposed?" if a.shape[-1] == b.shape[-1] or inner in a.shape[-2:] else None
        raise UsageError(f"shapes {a.shape} and {b.shape} do not fit {name}: {a.shape[-1]} is not {inner}", hint=hint)


@function("linear algebra", "matmul(A, R)", "T@x", "v@T", "x@y")
def matmul(x1: Any, x2: Any) -> Node:
    """The matrix product, over stacks that broadcast; also written `@`."""
    a, b = promoted(as_array(x1), as_array(x2))
    if not a.ndim or not b.ndim:
        raise UsageError(f"@ needs arrays, but the shapes are {a.shape} and {b.shape}", hint="scale with *")
    _require_inner_match(a, b, "a matrix product")
    try:
        stack = len(broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    except UsageError:
        raise UsageError(f"the stacks of shapes {a.shape} and {b.shape} do not broadcast together") from None
    row, column = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    left, right = [*range(2 - a.ndim, 0), *row, "inner"], [*range(2 - b.ndim, 0), "inner", *column]
    return contract_all([a, b], [left, right], [*range(-stack, 0), *row, *column])


@function("linear algebra", "dot(x, y)", "dot(A, T)")
def dot(a: Any, b: Any) -> Node:
    """The sum of products over a's last axis and b's last but one."""
    a, b = promoted(as_operand(a), as_operand(b))
    if not a.ndim or not b.ndim:
        return a * b
    _require_inner_match(a, b, "dot")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    right[max(b.ndim - 2, 0)] = left[-1]
    return contract_all([a, b], [left, right], [label for label in left + right if label != left[-1]])


@function("linear algebra", "vdot(z, z*x)", "vdot(R, R.T)")
def vdot(a: Any, b: Any) -> Node:
    """The sum of conj(a)*b over both arrays flattened."""
    a, b = as_array(a), as_array(b)
    return dot(conj(reshape(a, (a.size,))), reshape(b, (b.size,)))


@function("linear algebra", "outer(x, v)", "outer(A, x)")
def outer(a: Any, b: Any) -> Node:
    """Each element of a times each element of b, as a matrix."""
    a, b = promoted(as_array(a), as_array(b))
    return reshape(a, (a.size, 1)) * reshape(b, (b.size,))


@function("linear algebra", "kron(A, R)", "kron(x, T)")
def kron(a: Any, b: Any) -> Node:
    """The Kronecker product: a block for each element of a, holding that element times b."""
    a, b = promoted(as_array(a), as_array(b))
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape))
    coarse = reshape(a, [size for blocks, _ in pairs for size in (blocks, 1)])
    fine = reshape(b, [size for _, within in pairs for size in (1, within)])
    return reshape(coarse * fine, [blocks * within for blocks, within in pairs])


@function("linear algebra", "cross(v, A)", "cross(R, R*R, axis=0)")
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Node:
    """The cross product of vectors of 3 elements; of 2, the one component that it has."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = promoted(as_array(a), as_array(b))
    a, b = move_axis(a, as_axis(axisa, a.ndim), -1), move_axis(b, as_axis(axisb, b.ndim), -1)
    if a.shape[-1] != b.shape[-1] or a.shape[-1] not in (2, 3):
        raise UsageError(f"cross needs vectors that both have 3 or 2 elements, not {a.shape[-1]} and {b.shape[-1]}")

    def minor(i: int, j: int) -> Node:
        ai, aj, bi, bj = (slice_axis(x, -1, k, k + 1) for x in (a, b) for k in (i, j))
        return ai * bj - aj * bi

    if a.shape[-1] == 2:
        return reshape(minor(0, 1), minor(0, 1).shape[:-1])
    product = concatenate([minor(1, 2), minor(2, 0), minor(0, 1)], -1)
    return move_axis(product, -1, as_axis(axisc, product.ndim))


@function("linear algebra", "tensordot(T, R)", "tensordot(x, v, 0)", "tensordot(T, T, axes=([0, 2], [0, 2]))")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    """The sum of products over a's last and b's first so many axes, or over two lists of axes."""
    a, b = promoted(as_array(a), as_array(b))
    pair = known_value(axes, "axes")
    if not isinstance(pair, list):
        count = as_int(pair, "axes", least=0)
        if count > min(a.ndim, b.ndim):
            raise UsageError(f"tensordot: shapes {a.shape} and {b.shape} do not have {count} axes to sum over")
        pair = [list(range(-count, 0)), list(range(count))]
    if len(pair) != 2:
        raise UsageError("the axes of tensordot must be a number, or two lists of axes")
    of_a, of_b = as_axis_list(pair[0], a.ndim), as_axis_list(pair[1], b.ndim)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise UsageError(f"tensordot: axes {of_a} of shape {a.shape} do not fit axes {of_b} of shape {b.shape}")
    left, shared = list(range(a.ndim)), dict(zip(of_b, of_a))
    right = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract_all([a, b], [left, right], [label for label in left + right if label not in of_a])


@function("linear algebra", "trace(A@A)", "trace(T, 1, 1, 2)")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Node:
    """The sum of a diagonal."""
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)
