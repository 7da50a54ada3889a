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
from gradcli.graph.primitive import Maybe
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
        """Each output's coefficients in the one variable, from the constant up, along a first axis."""
        tangents = CollectedTangents({self.variables[0]: ones_like(self.variables[0])})
        series = []
        for y in self.outputs:
            terms = [y if y.is_inexact else cast(y, FLOAT)]
            while len(terms) <= order:
                terms.append(tangents.of(terms[-1:])[0] or voids_like(terms[0]))
            terms = [term / factorial(power) if power > 1 else term for power, term in enumerate(terms)]
            series.append(self.finish(concatenate([reshape(term, (1, *y.shape)) for term in terms], 0)))
        return series

    def _seeds(self, tangents: Maybe) -> dict[Node, Node]:
        seeds: dict[Node, Node] = {}
        for x, tangent in zip(self.variables, tangents):
            if tangent:
                seeds[x] = seeds[x] + tangent if x in seeds else tangent
        return seeds
