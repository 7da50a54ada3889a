"""Derivatives as expressions. `x` holds variables: lowering has made each named one a node of its own."""

from __future__ import annotations

from typing import Any

from gradcli.derive.reach import note_idle_variables
from gradcli.derive.transforms import Differentiable, as_seed
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, leaves_of, map_tree, shaped_like
from gradcli.functions.registry import function
from gradcli.graph.node import Node, workspace
from gradcli.jacobians import dense
from gradcli.jacobians.checks import require_holomorphic
from gradcli.ops.markers import STOP_GRADIENT
from gradcli.ops.shapes import reshape


def _differentiable(y: Any, x: Any) -> Differentiable:
    outputs, variables = list(map(as_array, leaves_of(y))), list(map(as_array, leaves_of(x)))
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


@function("derivatives", "grad(sin(x*y), x)", "h = x*x; grad(h**3 + x, h)")
def grad(y: Any, x: Any) -> Any:
    """The gradient of the sum of y with respect to the name x. Both may be tuples."""
    return shaped_like(x, _differentiable(y, x).vjp())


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


def _single(y: Any, x: Any, name: str) -> Differentiable:
    if isinstance(y, tuple) or isinstance(x, tuple):
        raise UsageError(f"{name} takes one array and one name, not tuples", hint="join them with concatenate or stack")
    return _differentiable(y, x)


def _finished(matrix: Node, function: Differentiable, shape: tuple[int, ...]) -> Node:
    return function.finish(require_holomorphic(reshape(matrix, shape), function.outputs, function.variables))


@function("derivatives", "jacobian(R@sin(x), x)")
def jacobian(y: Any, x: Any) -> Node:
    """The Jacobian, of shape y.shape + x.shape."""
    function = _single(y, x, "jacobian")
    shape = function.outputs[0].shape + function.variables[0].shape
    return _finished(dense.jacobian(function.outputs, function.variables), function, shape)


@function("derivatives", "hessian(logsumexp(R@x), x)")
def hessian(y: Any, x: Any) -> Node:
    """The Hessian of a y with one element, of shape x.shape + x.shape."""
    function = _single(y, x, "hessian")
    if function.outputs[0].size != 1:
        raise UsageError(f"a Hessian needs a scalar, but y has shape {function.outputs[0].shape}", hint="sum it first")
    return _finished(dense.hessian(function.outputs[0], function.variables), function, function.variables[0].shape * 2)


@function("derivatives", "x*stop_gradient(y)")
def stop_gradient(y: Any) -> Any:
    """y, as a constant to every derivative."""
    return map_tree(lambda part: STOP_GRADIENT(as_array(part)), y)
