"""The derivatives that users ask for: zeros written out, and kinks watched."""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial
from weakref import WeakKeyDictionary

from gradcli.derive.forward import push_forward
from gradcli.derive.high_order import CollectedTangents
from gradcli.derive.kinks import activate, has_kinks, watching
from gradcli.derive.reverse import pull_back
from gradcli.dtypes import FLOAT
from gradcli.errors import UsageError
from gradcli.graph.node import Node, Shape, Workspace, workspace
from gradcli.graph.primitive import LEAF, Maybe
from gradcli.graph.walk import keeping_origin, ordered, substitute
from gradcli.graph.widening import in_double
from gradcli.ops.constants import scalar
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import SEED
from gradcli.ops.reductions import SUM
from gradcli.ops.shapes import concatenate, filled, reshape, voids_like


def ones_like(x: Node) -> Node:
    return filled(1, x.shape, x.dtype)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def as_seed(given: Node, like: Node, what: str) -> Node:
    """A user's tangent or cotangent, in the type of what it belongs to. It never broadcasts."""
    if squeezed(given.shape) != squeezed(like.shape):
        raise UsageError(f"the {what} has shape {given.shape}, but it must have shape {like.shape}")
    if given.is_complex and not like.is_complex:
        raise UsageError(f"the {what} is complex, but it belongs to a real array")
    return SEED(cast(reshape(given, like.shape), like.dtype if like.is_inexact else FLOAT))


def _computed_in_double(nodes: Sequence[Node]) -> list[Node]:
    """The same functions of the same leaves, which are widened first."""
    leaves = [node for node in ordered(nodes) if node.op is LEAF]
    wide = in_double([*leaves, *nodes])
    return substitute(wide[len(leaves) :], {new: cast(old, new.dtype) for old, new in zip(leaves, wide)})


class _Towers:
    """The gradients taken so far, so that `grad(grad(y, x), x)` costs what a second order does."""

    def __init__(self) -> None:
        self.gradients: set[tuple[Node, Node]] = set()
        self.along_ones: dict[Node, CollectedTangents] = {}

    def next_order(self, gradient: Node, x: Node) -> Node | None:
        """The gradient of a gradient's sum.

        The Hessian is symmetric, so that is the gradient's derivative along ones, whose cost grows only polynomially.
        What is under a stop_gradient is a constant at every order, and changes nothing.
        """
        return self.along_ones.setdefault(x, CollectedTangents({x: ones_like(x)})).of([gradient])[0]

    def continued(self, outputs: Sequence[Node], variables: Sequence[Node]) -> list[Node] | None:
        if len(outputs) != 1 or len(variables) != 1:
            return None
        y, x = outputs[0].args[0] if outputs[0].op is SUM else outputs[0], variables[0]
        return [self.next_order(y, x) or voids_like(x)] if (y, x) in self.gradients else None


_TOWERS: WeakKeyDictionary[Workspace, _Towers] = WeakKeyDictionary()


class Differentiable:
    """Outputs as functions of variables. Use its `outputs` and `variables`, whose kinks are active."""

    def __init__(self, outputs: Sequence[Node], variables: Sequence[Node]) -> None:
        self.outputs, self.variables = list(outputs), list(variables)
        self.kinked = has_kinks(outputs, variables)
        if self.kinked:
            self.outputs, self.variables = activate(outputs, variables)

    def finish(self, derivative: Node | None, like: Node | None = None) -> Node:
        """A derivative as it is handed out; None becomes zeros like `like`."""
        if derivative is None:
            assert like is not None
            derivative = voids_like(like if like.is_inexact else cast(like, FLOAT))
        return watching(derivative, self.outputs) if self.kinked else derivative

    def jvp(self, tangents: Maybe) -> list[Node]:
        return list(map(self.finish, push_forward(self.outputs, self._seeds(tangents)), self.outputs))

    def vjp(self, cotangents: Maybe | None = None) -> list[Node]:
        """The cotangents default to ones."""
        if cotangents is not None:
            return list(map(self.finish, pull_back(self.outputs, self.variables, cotangents), self.variables))
        towers = _TOWERS.setdefault(workspace(), _Towers())
        gradients = towers.continued(self.outputs, self.variables) or self.vjp(list(map(ones_like, self.outputs)))
        if not self.kinked:  # else the next derivative gets variables of its own
            towers.gradients.update(zip(gradients, self.variables))
        return gradients

    def hvp(self, tangents: Maybe) -> list[Node]:
        """The derivative along `tangents` of the gradient of the outputs' sum."""
        return list(map(self.finish, push_forward(self.vjp(), self._seeds(tangents)), self.variables))

    def gradients(self, orders: Sequence[int]) -> list[list[Node]]:
        """For each variable, its gradients up to its own order: each is the gradient of the sum of the last."""
        towers = [[first] for first in self.vjp()]
        for x, tower, order in zip(self.variables, towers, orders):
            while len(tower) < order:
                tower.append(self.finish(_TOWERS[workspace()].next_order(tower[-1], x), x))
        return towers

    def taylor(self, order: int) -> list[Node]:
        """Each output's coefficients in the one variable, from the constant up, along a first axis.

        A derivative is its coefficient times a factorial, which may overflow. So the derivatives are taken in float64,
        and along a step whose powers offset the factorials. The step is a power of 2, and changes no digit.
        """
        values = [y if y.is_inexact else cast(y, FLOAT) for y in self.outputs]
        x, *derivatives = _computed_in_double([self.variables[0], *values])
        step = 0.5 ** (factorial(order).bit_length() // (order + 1))
        tangents, series = CollectedTangents({x: filled(step, x.shape, x.dtype)}), []
        for y, derivative in zip(values, derivatives):
            terms = [y]
            with keeping_origin() as space:
                space.derived = True
                for power in range(1, order + 1):
                    derivative = tangents.of([derivative])[0] or voids_like(derivative)
                    terms.append(cast(derivative / (scalar(factorial(power), FLOAT) * step**power), y.dtype))
            series.append(self.finish(concatenate([reshape(term, (1, *y.shape)) for term in terms], 0)))
        return series

    def _seeds(self, tangents: Maybe) -> dict[Node, Node]:
        seeds: dict[Node, Node] = {}
        for x, tangent in zip(self.variables, tangents):
            if tangent:
                seeds[x] = seeds[x] + tangent if x in seeds else tangent
        return seeds
