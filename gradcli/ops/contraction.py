"""The product of two arrays summed over shared axes: every matmul, dot and einsum."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradcli.dtypes import SINGLE, is_half
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, Type, total
from gradcli.ops.arithmetic import conj
from gradcli.ops.elementwise import cast
from gradcli.ops.integers import watching_overflow
from gradcli.ops.shapes import full_mask

Labels = tuple[Shape, Shape, Shape]
PRODUCTS_PER_ELEMENT = 16  # BLAS does this many multiplications while memory delivers one element.


def matmul_kernel(a_shape: Shape, b_shape: Shape, labels: Labels) -> Kernel:
    """A contraction as one (stacked) matrix product. A third argument is an array to write the result into."""
    left, right, out = labels
    size = dict(zip(left + right, a_shape + b_shape))
    stack = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    inner = [label for label in left if label not in out]
    if rows and columns and out.index(columns[0]) < out.index(rows[0]):
        swapped = matmul_kernel(b_shape, a_shape, (right, left, out))  # so that the result needs no transposing
        return lambda a, b, into=None: swapped(b, a, into)

    def extent(*groups: list[int]) -> Shape:
        return (*(size[label] for label in stack), *(prod(size[label] for label in group) for group in groups))

    a_order, a_matrix = [left.index(label) for label in stack + rows + inner], extent(rows, inner)
    b_order, b_matrix = [right.index(label) for label in stack + inner + columns], extent(inner, columns)
    made = stack + rows + columns
    shape, order = [size[label] for label in made], [made.index(label) for label in out]
    product = np.matmul if a_matrix[-1] != 1 else np.multiply

    def run(a: Any, b: Any, into: Any = None) -> Any:
        a, b = a.transpose(a_order).reshape(a_matrix), b.transpose(b_order).reshape(b_matrix)
        if product is np.matmul:  # BLAS takes no broadcast views
            a, b = (a.copy() if 0 in a.strides[-2:] else a), (b.copy() if 0 in b.strides[-2:] else b)
        if into is None:
            return product(a, b).reshape(shape).transpose(order)
        if made == list(out) and len(rows) == len(columns) == 1:
            return product(a, b, out=into)
        into[...] = product(a, b).reshape(shape).transpose(order)
        return into

    return run


def _largest_onto(array: Any, labels: Shape, target: Shape) -> Any:
    """The maximum over the labels that `target` lacks, shaped to broadcast against an array with its labels."""
    shared = [labels.index(label) for label in target if label in labels]
    others = [axis for axis in range(len(labels)) if axis not in shared]
    largest = array.transpose(others + shared).max(tuple(range(len(others))), initial=0)
    return largest.reshape([array.shape[labels.index(label)] if label in labels else 1 for label in target])


class Contract(Primitive):
    """`labels` name the axes of the two operands and the result. Each is in two or three of them, once."""

    wraps = True

    def infer(self, a: Node, b: Node, *masks: Node, labels: Labels) -> Type:
        size = dict(zip(labels[0] + labels[1], a.shape + b.shape))
        return tuple(size[label] for label in labels[2]), a.dtype

    def kernel(self, node: Node) -> Kernel:
        run = matmul_kernel(node.args[0].shape, node.args[1].shape, node.params["labels"])
        if is_half(node.dtype):
            return lambda a, b: run(a.astype(SINGLE), b.astype(SINGLE)).astype(node.dtype)
        return watching_overflow(node, run)

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        a, b = node.args
        da, db = tangents[:2]
        return total([da and node.with_args([da, b]), db and node.with_args([a, db])])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        (a, b), (left, right, out) = node.args, node.params["labels"]
        if linear[0]:
            return [contract(cotangent, conj(b), out, right, left), None]
        return [None, contract(conj(a), cotangent, left, out, right)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        left, right, out = node.params["labels"]
        return contract(args[0], args[1], (-1,) * mapped[0] + left, (-1,) * mapped[1] + right, (-1, *out))

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        if not any(masks):
            return node, None
        written = list(map(full_mask, masks, node.args))
        terms = node.with_args(cast(mask, SINGLE) for mask in written)
        return LIVE_CONTRACT(*node.args, *written, **node.params), terms > 0

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        *operands, out = node.params["labels"]
        return np.maximum(*[_largest_onto(mark, labels, out) for mark, labels in zip(marks, operands)])

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        label, out = node.params["labels"][place][axis], node.params["labels"][2]
        return out.index(label) if label in out else MIXED

    def cost(self, node: Node) -> int:
        return term_count(node) // PRODUCTS_PER_ELEMENT


class InverseProduct(Primitive):
    """The product of the inverses of a stack of matrices with a stack of right sides, in which it is linear."""

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return axis if axis < node.ndim - 2 or (place, axis) == (1, node.ndim - 1) else MIXED


class LiveContract(Contract):
    """A contraction that skips each term with a discarded factor, however infinite the other is."""

    def kernel(self, node: Node) -> Kernel:
        product = super().kernel(node)
        count = matmul_kernel(node.args[0].shape, node.args[1].shape, node.params["labels"])

        def terms(a: Any, b: Any) -> Any:
            return count(a.astype(np.float64), b.astype(np.float64))

        def run(a: Any, b: Any, a_live: Any, b_live: Any) -> Any:
            a_finite, b_finite = np.isfinite(a), np.isfinite(b)
            if a_finite.all() and b_finite.all():
                return product(a, b)
            result = product(np.where(a_finite, a, 0), np.where(b_finite, b, 0))
            broken = terms(~a_finite, b_live) + terms(a_live, ~b_finite)
            if node.is_complex:
                return np.where(broken > 0, np.nan, result)
            # The sum is infinite only if every broken term is an infinity of one sign.
            a_sign, b_sign = (np.sign(np.where(np.isnan(x), 0, x)) for x in (a, b))
            signed = terms(a_sign * ~a_finite, b_sign) + terms(a_sign, b_sign * ~b_finite)
            limit = np.where(abs(signed) == broken, np.copysign(np.inf, signed), np.nan)
            return np.where(broken > 0, limit.astype(result.dtype), result)

        return run

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        left, right, _ = node.params["labels"]
        heeded = [marks[0] * _largest_onto(values[3], right, left), marks[1] * _largest_onto(values[2], left, right)]
        return super().influence(node, heeded, values)


CONTRACT, LIVE_CONTRACT = Contract("contract"), LiveContract("live_contract")


def term_count(node: Node) -> int:
    """How many products a contraction adds up in all."""
    left, right, _ = node.params["labels"]
    return prod(dict(zip(left + right, node.args[0].shape + node.args[1].shape)).values())


def contract(a: Node, b: Node, left: Sequence[Any], right: Sequence[Any], out: Sequence[Any]) -> Node:
    """Contract operands of one dtype. Labels may be anything hashable; equal labels must have equal sizes."""
    number = {label: index for index, label in enumerate(dict.fromkeys([*left, *right]))}
    return CONTRACT(a, b, labels=tuple(tuple(number[label] for label in group) for group in (left, right, out)))
