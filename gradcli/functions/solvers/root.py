"""Roots: the function, and its rules.

    node:  [constants | x0] or [constants | a, b] -> [x, is_multiple, is_flat]
    body:  [constants | x] -> [f(x)]

`x` is laid out in `Blocks`, and each flag has an element for each of its rows. A root's tangent is a linear solve.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradcli.control.states import closed, mapped_body
from gradcli.dtypes import BOOL, FLOAT
from gradcli.errors import Code, UsageError
from gradcli.functions.arguments import as_array, as_real, describe_value
from gradcli.functions.control import as_function
from gradcli.functions.indexing import index
from gradcli.functions.linalg.systems import SOLVE
from gradcli.functions.registry import function
from gradcli.functions.solvers.solver import (
    Blocks,
    Solver,
    block_jacobians,
    independent_axes,
    result_dtype,
    shaped,
    tangent_at,
    traced,
    traced_from,
)
from gradcli.functions.solvers.switches import with_kinks_of
from gradcli.graph.higher_order import Body, close
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Maybe, Type, items, placeholder
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import KinkKind, met_kink
from gradcli.ops.shapes import all_batched, broadcast, broadcast_shapes, reshape

_MULTIPLE = KinkKind(
    "is a multiple root, or at a kink of its function, and so may have no derivative",
    Code.DEGENERATE,
    hint="the function's slope there is 0, infinite or in doubt",
)
_FLAT = KinkKind(
    "is not determined, since its function is 0 to rounding over a whole range",
    Code.DEGENERATE,
    hint="write the equation so that it does not level off there",
)


class Root(Solver):
    """`assumed` says that the body is taken to be elementwise, and that the method must test it."""

    def infer(self, *args: Node, body: Body, assumed: bool) -> list[Type]:
        shape = body.params[-1].shape
        return [(shape, FLOAT), (shape[:-1], BOOL), (shape[:-1], BOOL)]

    def method(self, node: Node) -> Kernel:
        from gradcli.functions.solvers.root_finding import RootFinder

        return RootFinder(node)

    def jvp(self, node: Node, tangents: Maybe) -> list[Node | None]:
        # f(x) stays 0, so  J dx = -(the change of f at a fixed x).
        body, (solution, is_multiple, _) = node.params["body"], items(node)
        *fixed, x = body.params
        args = [*node.args[: len(fixed)], solution]
        if not (change := tangent_at(body, args, [*tangents[: len(fixed)], None])):
            return [None] * 3
        (matrix,) = Body(body.params, (block_jacobians(body.outputs[0], x),))(args)
        matrix = met_kink(matrix, is_multiple, _MULTIPLE)
        if x.shape[-1] == 1:
            return [-change / reshape(matrix, x.shape), None, None]
        step = SOLVE(matrix, reshape(-change, (*x.shape, 1)), strict=False)
        return [reshape(step, x.shape), None, None]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        count = len(node.params["body"].params) - 1
        (params, (residual,)), _ = mapped_body(node.params["body"], [*mapped[:count], True], size)
        body = close(params, [broadcast(residual, params[-1].shape)])
        return self(*args[:count], *all_batched(args[count:], mapped[count:], size), **{**node.params, "body": body})


ROOT = Root("root")


def _solved(x: Node, residual: Node, blocks: Blocks, starts: Sequence[Node], assumed: bool = False) -> Node:
    constants, body = closed([x], [residual])
    dtype = result_dtype([*constants, *starts], x.is_complex)
    if not x.size:
        return cast(broadcast(starts[0], x.shape), dtype)
    unknown = placeholder(blocks.shape, FLOAT)
    constants, body = closed([unknown], [blocks.packed(body([*constants, blocks.unpacked(unknown)])[0])])
    ends = [blocks.packed(broadcast(start, x.shape)) for start in starts]
    solution, _, is_flat = items(ROOT(*constants, *ends, body=body, assumed=assumed))
    found = blocks.unpacked(met_kink(solution, is_flat, _FLAT) if len(ends) == 2 else solution)
    return cast(with_kinks_of(residual, {x: reshape(found, (1, *x.shape))}, found), dtype)


def _near(f: Any, x0: Node) -> Node:
    x, residual = traced_from("root", f, x0, {})
    if residual.size != x.size or residual.is_bool or (x.is_complex and not residual.is_complex):
        hint = "give x0 a start for each equation, as in full(n, 0.5), or give a bracket"
        if residual.size == x.size:
            hint = "write the equation a == b as a - b" if residual.is_bool else "start from a real x0"
        raise UsageError(
            f"the function given to root gives {residual.dtype} of shape {residual.shape}, for {x.dtype} of shape "
            f"{x.shape}: it must give a number of the same kind, real or complex, for each unknown",
            hint=hint,
        )
    residual = shaped(residual, x, "root", "x0")
    return _solved(x, residual, Blocks(x, residual), [x0])


def _between(f: Any, bracket: Any) -> Node:
    if isinstance(bracket, Node) and bracket.shape[:1] == (2,):
        bracket = index(bracket, 0), index(bracket, 1)
    if not isinstance(bracket, tuple | list) or len(bracket) != 2:
        raise UsageError(f"bracket must be a pair (a, b), not {describe_value(bracket)}")
    ends = [as_real(end, "a bracket") for end in bracket]
    x = placeholder(broadcast_shapes(ends[0].shape, ends[1].shape), FLOAT)
    residual = traced("root", f, {x: ends})
    if (shape := broadcast_shapes(x.shape, residual.shape)) != x.shape:
        x = placeholder(shape, FLOAT)
        residual = traced("root", f, {x: ends})
    if residual.shape != x.shape or residual.is_bool or residual.is_complex:
        raise UsageError(
            f"with a bracket, the function must give a real number for each element, but for shape {x.shape} it gives "
            f"{residual.dtype} of shape {residual.shape}",
            hint="solve a system with root(f, x0), or one equation in arrays of data with vmap",
        )
    residual = cast(residual, FLOAT)
    assumed = len(independent_axes(x, residual)) < x.ndim
    return _solved(x, residual, Blocks(x, residual, range(x.ndim)), ends, assumed)


@function(
    "solvers",
    "root(lambda u: u*u - p, p)",
    "root(lambda u: S@(exp(u) - p[:3]), 0*v)",
    "root(lambda u: exp(u) - p, bracket=(-9, 0))",
)
def root(f: Any, x0: Any = None, bracket: Any = None) -> Node:
    """An x with f(x) = 0, to rounding: near x0 and of its shape, or for an elementwise f in the bracket (a, b)."""
    f = as_function(f, "root")
    if (x0 is None) == (bracket is None):
        raise UsageError("root needs either x0 or a bracket", hint="write root(f, 1) or root(f, bracket=(0, 2))")
    if isinstance(x0, tuple):
        raise UsageError("x0 is one array, not a tuple", hint="write [a, b] for two unknowns, or bracket=(a, b)")
    return _between(f, bracket) if x0 is None else _near(f, as_array(x0))
