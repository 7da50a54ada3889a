"""The derivatives that users ask for: zeros written out, and kinks watched."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli.derive.collecting import CollectedTangents
from gradcli.derive.forward import push_forward
from gradcli.derive.kinks import activate, has_kinks, watching
from gradcli.derive.reverse import pull_back
from gradcli.errors import UsageError
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Maybe
from gradcli.ops.constants import FLOAT
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import SEED
from gradcli.ops.shapes import filled, reshape, voids_like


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


class Differentiable:
    """Outputs as functions of variables. Use its `outputs` and `variables`, whose kinks are active."""

    def __init__(self, outputs: Sequence[Node], variables: Sequence[Node]) -> None:
        self.outputs, self.variables = list(outputs), list(variables)
        self.kinked = has_kinks(outputs)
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
        cotangents = list(map(ones_like, self.outputs)) if cotangents is None else cotangents
        return list(map(self.finish, pull_back(self.outputs, self.variables, cotangents), self.variables))

    def hvp(self, tangents: Maybe) -> list[Node]:
        """The derivative along `tangents` of the gradient of the outputs' sum."""
        return list(map(self.finish, push_forward(self.vjp(), self._seeds(tangents)), self.variables))

    def gradients(self, orders: Sequence[int]) -> list[list[Node]]:
        """For each variable, its gradients up to its own order: each is the gradient of the sum of the last."""
        # The Hessian is symmetric, so that gradient is the last one's derivative along ones, whose cost grows only
        # polynomially. What is under a stop_gradient is a constant at every order, so it changes nothing.
        towers = []
        for x, first, order in zip(self.variables, self.vjp(), orders):
            tower, along_ones = [first], CollectedTangents({x: ones_like(x)})
            while len(tower) < order:
                tower.append(self.finish(along_ones.of(tower[-1:])[0], x))
            towers.append(tower)
        return towers

    def _seeds(self, tangents: Maybe) -> dict[Node, Node]:
        seeds: dict[Node, Node] = {}
        for x, tangent in zip(self.variables, tangents):
            if tangent:
                seeds[x] = seeds[x] + tangent if x in seeds else tangent
        return seeds
