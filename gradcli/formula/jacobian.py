"""Jacobians and Hessians as graphs on identity matrices, which the algebra turns into matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import mul

from gradcli.derive.batching import batch
from gradcli.derive.forward import push_forward
from gradcli.errors import UsageError
from gradcli.graph.node import Node
from gradcli.graph.primitive import placeholder
from gradcli.graph.walk import keeping_origin
from gradcli.jacobians.checks import require_holomorphic
from gradcli.jacobians.dense import gradient_parts
from gradcli.ops.arithmetic import equal
from gradcli.ops.constants import void
from gradcli.ops.elementwise import cast
from gradcli.ops.indexing import axis_positions
from gradcli.ops.shapes import broadcast, concatenate, filled, reshape, transpose


def _identity(x: Node) -> Node:
    """The derivative of x by itself."""
    shape = x.shape * 2
    ties = [equal(axis_positions(shape, k), axis_positions(shape, x.ndim + k)) for k in range(x.ndim)]
    return broadcast(reduce(mul, [cast(tie, x.dtype) for tie in ties], filled(1, (), x.dtype)), shape)


def _block(y: Node, x: Node) -> Node:
    seeds = [placeholder(x.shape[x.ndim - count :] + x.shape, x.dtype) for count in range(x.ndim)] + [_identity(x)]
    [image] = push_forward([y], {x: seeds[0]})
    if image is None:
        return broadcast(void(x.dtype), (y.size, x.size))
    for one, stack in zip(seeds, seeds[1:]):
        [image] = batch([image], {one: stack}, stack.shape[0])
    return reshape(transpose(image, [*range(x.ndim, image.ndim), *range(x.ndim)]), (y.size, x.size))


def derivative_matrix(outputs: Sequence[Node], variables: Sequence[Node], hessian: bool) -> Node:
    """The Jacobian of the outputs, or the Hessian of the one output. Rows and columns are flattened and joined."""
    rows = gradient_parts(outputs[0], variables) if hessian else outputs
    with keeping_origin() as space:
        space.derived = True  # so that its sums are not taken for the program's own
        matrix = concatenate([concatenate([_block(y, x) for x in variables], 1) for y in rows], 0)
    if require_holomorphic(matrix, outputs, variables) is not matrix:
        message = "a formula for a complex derivative needs a program without abs, conj, real or imag of its variable"
        raise UsageError(message, hint="use the gradient, or give the real and imaginary parts as two variables")
    return matrix
