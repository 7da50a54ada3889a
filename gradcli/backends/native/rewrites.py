"""Rewrites into what the native back end has code for: routines, and simpler operations that kernels can hold."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from gradcli.backends.fusion.access import COPY, RUNNING, SHORT_AXIS, VIEWS
from gradcli.backends.fusion.expansions import whole_positions
from gradcli.backends.fusion.ir import CODES
from gradcli.backends.fusion.prepare import is_sum_of_products
from gradcli.backends.native.in_loops import is_count, without_host
from gradcli.backends.native.jit import Machine
from gradcli.backends.native.matrices import METHODS, Matrices
from gradcli.backends.native.products import Axis, plan_product
from gradcli.backends.native.routines import ROUTINE, Routine
from gradcli.backends.native.updates import LOOPS
from gradcli.control.scan import SCAN, close_scan
from gradcli.dtypes import BOOL, FLOAT, SINGLE, accumulator, real_dtype
from gradcli.functions.running import CUMPROD
from gradcli.graph.higher_order import close
from gradcli.graph.node import Node
from gradcli.graph.primitive import PACK, items, placeholder
from gradcli.graph.walk import ordered, rebuild
from gradcli.ops.arithmetic import where
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.elementwise import CAST, cast
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.reductions import CUMSUM
from gradcli.ops.shapes import RESHAPE, TRANSPOSE, filled, move_axis, reshape, transpose
from gradcli.simplify.exact import fold_scalars

_LARGEST_ELIMINATION = 1 << 17  # multiplications for one matrix, past which LAPACK is quicker
_SMALL_PRODUCT = 128  # In a loop, a contraction of this few terms is fused with its neighbours.
_SMALL_BYTES = 1 << 10
# BLAS is quicker for matrices this large every way, and for narrower ones in a single long product outside loops.
_LARGE_SIDE, _NARROW_SIDE, _LONG_PRODUCT = 256, 16, 1 << 22


def densely(x: Node) -> Node:
    """The same elements in C order, in a buffer that a kernel writes if need be."""
    if x.op is RESHAPE:
        return x.with_args([densely(x.args[0])])
    return COPY(x, number=0) if x.op in VIEWS and x.size else x


def _strides(x: Node) -> list[int]:
    """Of an array in C order, or of a transpose of one."""
    if x.op is TRANSPOSE:
        return [prod(x.args[0].shape[axis + 1 :]) for axis in x.params["order"]]
    return [prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]


def _by_routine(node: Node, routine: Routine, transposed: Sequence[bool]) -> Node:
    """The routine is given what lies under each `transposed` argument."""
    bases = [densely(arg.args[0] if flag else arg) for arg, flag in zip(node.args, transposed)]
    params = [placeholder(base.shape, base.dtype) for base in bases]
    meaning = node.with_args(arg.with_args([p]) if flag else p for arg, p, flag in zip(node.args, params, transposed))
    body = close(params, [meaning] if node.parts is None else items(meaning))
    results = items(ROUTINE(*bases, routine=routine, meaning=body))
    return results[0] if node.parts is None else PACK(*results)


def _product(node: Node, machine: Machine, in_loop: bool) -> Node:
    (a, b), (left, right, out) = node.args, node.params["labels"]
    if out and out[-1] in left and out[-1] in right and (own := [x for x in out if (x in left) != (x in right)]):
        order = tuple(sorted(out, key=own.__contains__))  # The stack's axes go first.
        moved = _product(CONTRACT(a, b, labels=(left, right, order)), machine, in_loop)
        return transpose(moved, [order.index(label) for label in out])
    strides = [dict(zip(labels, _strides(x))) for labels, x in zip((left, right, out), (a, b, node))]
    sizes = dict(zip(left + right, a.shape + b.shape))
    axes = [Axis(size, *[table.get(label, 0) for table in strides]) for label, size in sizes.items()]
    plan = plan_product(axes, CODES[node.dtype], machine)
    if plan is None:
        return node
    is_single = not (in_loop or plan.stacked) and plan.terms > _LONG_PRODUCT and plan.inner.size >= 4 * _NARROW_SIDE
    if not plan.summed and min(plan.rows, plan.columns, plan.inner).size >= (
        _NARROW_SIDE if is_single else _LARGE_SIDE
    ):
        return node
    return _by_routine(node, plan, [arg.op is TRANSPOSE for arg in node.args])


def _small_matrices(node: Node, machine: Machine) -> Node:
    a, n = node.args[0], node.args[0].shape[-1]
    swap = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    transposed = tuple(arg.op is TRANSPOSE and arg.params["order"] == swap for arg in node.args)
    count, sides = a.size // n**2, node.args[1].shape[-1] if node.args[1:] else 0
    lanes = machine.vector_bytes // 8 if count > 2 else 1
    plan = Matrices(node.op.name, CODES[a.dtype], count, n, sides, transposed, node.params.get("lower", False), lanes)
    return _by_routine(node, plan, transposed) if plan.multiplications <= _LARGEST_ELIMINATION else node


def _running(node: Node) -> Node:
    """A kernel runs along the last axis, in double precision as the host does. Along another, a loop takes its rows."""
    axis, wide = node.params["axis"], accumulator(node.dtype)
    if node.shape[axis] == 1:
        return node.args[-1]
    args = [cast(arg, wide) for arg in node.args]
    lead, trailing = prod(node.shape[:axis]), prod(node.shape[axis + 1 :])
    if trailing <= SHORT_AXIS and (node.op is CUMSUM or not node.is_complex):
        along_last = node.op(*[move_axis(arg, axis, -1) for arg in args], axis=node.ndim - 1)
        return move_axis(cast(along_last, node.dtype), -1, axis)
    # The state is a row and whether it is still the start, since a recurrence's first factor has no part in it.
    rows = {arg: placeholder((lead, trailing), wide) for arg in args}
    total, is_start = placeholder((lead, trailing), wide), placeholder((), BOOL)
    first, last = rows[args[0]], rows[args[-1]]
    product = total * where(is_start, 1, first)
    after = where(
        is_start, last, total + last if node.op is CUMSUM else product if node.op is CUMPROD else product + last
    )
    stacked = {move_axis(reshape(arg, (lead, node.shape[axis], trailing)), 1, 0): row for arg, row in rows.items()}
    carry, init = [total, is_start], [filled(0, total.shape, wide), filled(True, (), BOOL)]
    next_carry, row = [after, filled(False, (), BOOL)], cast(after, node.dtype)
    (result,) = close_scan(carry, next_carry, init, stacked, [row], node.shape[axis], False, history=False)[1]
    return reshape(move_axis(result, 0, 1), node.shape)


def for_machine(outputs: Sequence[Node], machine: Machine, in_loop: bool) -> list[Node]:
    def rewrite(node: Node) -> Node:
        if not node.args or not all(x.size for x in (node, *node.args)):
            return node
        if node.op is POSITIONS:
            return whole_positions(node)
        if node.op is CAST:  # The rewrites for loops cast constants too.
            return fold_scalars(node) or node
        dtype = node.args[0].dtype
        if real_dtype(dtype) not in (SINGLE, FLOAT):
            return node
        if node.op is CONTRACT and not node.is_complex and not is_sum_of_products(node, _SMALL_PRODUCT * in_loop):
            return _product(node, machine, in_loop)
        if node.op in RUNNING:
            return _running(node)
        return _small_matrices(node, machine) if node.op.name in METHODS else node

    return rebuild(rebuild(outputs, lambda node: without_host(node) if in_loop or is_count(node) else node), rewrite)


def as_one_loop(inputs: Sequence[Node], outputs: Sequence[Node]) -> Sequence[Node]:
    """Small arrays around several loops become one step of a loop, since a call from Python costs more than they do."""
    nodes = ordered(outputs)
    if sum(node.op in LOOPS for node in nodes) < 2 or max(node.nbytes for node in nodes) > _SMALL_BYTES:
        return outputs
    stacks = items(SCAN(*inputs, body=close(inputs, outputs), sizes=(len(inputs), 0), length=1, reverse=False))
    return [reshape(stack, stack.shape[1:]) for stack in stacks]
