"""Derivatives as expressions. `x` holds variables: lowering has made each named one a node of its own."""

from __future__ import annotations

from typing import Any

from gradcli import limits
from gradcli.derive.reach import note_idle_variables
from gradcli.derive.transforms import Differentiable, as_seed
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_int, describe_value, leaves_of, map_tree, shaped_like
from gradcli.functions.registry import function
from gradcli.graph.node import Node, workspace
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_holomorphic
from gradcli.ops.markers import STOP_GRADIENT
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import reshape


def _differentiable(y: Any, x: Any) -> Differentiable:
    outputs, variables = list(map(as_array, leaves_of(y))), list(map(as_array, leaves_of(x)))
    if not outputs or not variables:
        raise UsageError("a derivative needs at least one output and one name")
    if not all(variable.is_inexact for variable in variables):
        raise UsageError("a derivative cannot be taken with respect to a boolean")
    space = workspace()
    for body in space.open_bodies:
        body.derivatives.append((outputs, variables, space.span))
    note_idle_variables(outputs, variables)
    return Differentiable(outputs, variables)


def _seeds(v: Any, owners: list[Node], what: str) -> list[Node]:
    given = [v] if len(owners) == 1 and len(leaves_of(v)) != 1 else leaves_of(v)
    if len(given) != len(owners):
        raise UsageError(f"{len(owners)} {what}s are needed, in a tuple, but {len(given)} came")
    return [as_seed(as_array(seed), owner, what) for seed, owner in zip(given, owners)]


@function("derivatives", "grad(sin(x*y), x)", "h = x*x; grad(h**3 + x, h)", "grad(exp(x*y), x, order=3)")
def grad(y: Any, x: Any, order: Any = 1) -> Any:
    """The gradient of the sum of y with respect to the name x. Both may be tuples. Each order is that of the last."""
    if (times := as_int(order, "order", least=1)) > limits.ORDER:
        raise UsageError(f"order {times} is past the limit of {limits.ORDER}")
    function = _differentiable(y, x)
    return shaped_like(x, [tower[-1] for tower in function.gradients([times] * len(function.variables))])


@function("derivatives", "vjp(R@sin(x), x, v)")
def vjp(y: Any, x: Any, v: Any) -> Any:
    """The cotangent v of y, pulled back to x."""
    function = _differentiable(y, x)
    return shaped_like(x, function.vjp(_seeds(v, function.outputs, "cotangent")))


@function("derivatives", "jvp(R@sin(x), x, y)")
def jvp(y: Any, x: Any, v: Any) -> Any:
    """The derivative of y as x moves along v."""
    function = _differentiable(y, x)
    return shaped_like(y, function.jvp(_seeds(v, function.variables, "tangent")))


def _scalar(y: Any, x: Any, what: str) -> Differentiable:
    function = _differentiable(y, x)
    if [output.size for output in function.outputs] != [1]:
        found = describe_value(y if isinstance(y, tuple) else function.outputs[0])
        raise UsageError(f"{what} needs a scalar, but y is {found}", hint="sum it first, or use vmap for each point")
    return function


def _finished(matrix: Node, function: Differentiable, shape: tuple[int, ...]) -> Node:
    return function.finish(require_holomorphic(reshape(matrix, shape), function.outputs, function.variables))


@function("derivatives", "jacobian(R@sin(x), x)", "jacobian(a*x, (a, x))")
def jacobian(y: Any, x: Any) -> Node:
    """The Jacobian, of shape y.shape + x.shape. If either is a tuple, both are flattened and joined into a matrix."""
    function = _differentiable(y, x)
    matrix = dense.jacobian(function.outputs, function.variables)
    is_flat = isinstance(y, tuple) or isinstance(x, tuple)
    return _finished(
        matrix, function, matrix.shape if is_flat else function.outputs[0].shape + function.variables[0].shape
    )


@function("derivatives", "hessian(logsumexp(R@x), x)", "hessian(a*(v@v), (a, v))")
def hessian(y: Any, x: Any) -> Node:
    """The Hessian of a y with one element, of shape x.shape + x.shape. A tuple of names is flattened and joined."""
    function = _scalar(y, x, "a Hessian")
    matrix = dense.hessian(function.outputs[0], function.variables)
    return _finished(matrix, function, matrix.shape if isinstance(x, tuple) else function.variables[0].shape * 2)


@function("derivatives", "laplacian(exp(a*(v@v)), v)")
def laplacian(y: Any, x: Any) -> Node:
    """The trace of the Hessian of a y with one element. x is a name, or a tuple of names."""
    function = _scalar(y, x, "a Laplacian")
    return _finished(SUM(dense.hessian_diagonal(function.outputs[0], function.variables), axes=(0,)), function, ())


@function("derivatives", "divergence(sin(A@v), v)")
def divergence(v: Any, x: Any) -> Node:
    """The trace of the Jacobian of a v with as many elements as x. Each is an array, or a tuple of them."""
    function = _differentiable(v, x)
    height, width = (dense.width(nodes, False) for nodes in (function.outputs, function.variables))
    if height != width:
        hint = "give all the coordinates, as in divergence([u, v], (x, y)), and use vmap for each point"
        raise UsageError(f"a divergence needs a component for each coordinate, not {height} for {width}", hint=hint)
    return _finished(SUM(dense.jacobian_diagonal(function.outputs, function.variables), axes=(0,)), function, ())


@function("derivatives", "x*stop_gradient(y)")
def stop_gradient(y: Any) -> Any:
    """y, as a constant to every derivative."""
    return map_tree(lambda part: STOP_GRADIENT(as_array(part)), y)
