"""Products of arrays, all by way of `einsum`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import Any

from gradcli.errors import UsageError
from gradcli.functions import norms  # noqa: F401  (the rest of the family)
from gradcli.functions.arguments import as_array, as_arrays, as_operand
from gradcli.functions.reduce import sum_
from gradcli.functions.registry import function
from gradcli.functions.shape import diagonal
from gradcli.graph.node import Node
from gradcli.ops.contraction import contract
from gradcli.ops.elementwise import promoted
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import broadcast_shapes, reshape, transpose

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


@function("linear algebra", "trace(A@A)", "trace(T, 1, 1, 2)")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Node:
    """The sum of a diagonal."""
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)
