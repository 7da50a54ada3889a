"""Operations that pass their first argument through, and tell the engine something about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradcli.errors import Code, Error, Note
from gradcli.graph.node import Node, serials, workspace
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, Type
from gradcli.ops.arithmetic import equal, where
from gradcli.ops.constants import scalar
from gradcli.ops.elementwise import Elementwise
from gradcli.ops.shapes import all_batched


class KinkKind(NamedTuple):
    """A way in which a function is not smooth."""

    phrase: str  # It completes "<expression> ...".
    code: Code = Code.KINK
    continuous: bool = False  # Only the slope is in doubt, not the value.
    hint: str | None = None  # With one, the phrase is the whole message.

    @property
    def may_last(self) -> bool:
        """Whether it is harmless where nearby inputs meet it too, as a point's distance to itself is."""
        return self.code == Code.KINK and not self.hint


AT_KINK, AT_TIE = KinkKind("is at a kink", continuous=True), KinkKind("is at a tie", continuous=True)
AT_JUMP = KinkKind("is at a jump")


class Marker(Primitive):
    rounds = False

    def infer(self, x: Node, *others: Node, **params: Any) -> Type:
        return x.shape, x.dtype

    def is_weak(self, node: Node) -> bool:
        return node.args[0].weak

    def kernel(self, node: Node) -> Kernel:
        return lambda x, *others: x

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return tangents[0]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(all_batched(args, mapped, size))

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0]

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return marks[0]


class StopGradient(Marker):
    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return None


class Seed(Marker):
    """A tangent or cotangent from the user, whose zeros count as discarded."""

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, ~equal(node.args[0], 0)


class Watching(Marker):
    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0] and node.with_args([masks[0], *node.args[1:]])


class Kink(Marker):
    """`kink(value, at, *context)`. On a tangent, the parameter `harm` tells from the cotangent where it matters."""

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        harmed = node.params["harm"](cotangent, *node.args[1:])
        return [met_kink(cotangent, harmed, node.params["kind"]), *[None] * (len(linear) - 1)]

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return MIXED if place else axis


class Require(Primitive):
    """`require(x, holds)` is `x`, or an error unless the boolean `holds` is true throughout."""

    rounds = False
    infer, is_weak, jvp = Marker.infer, Marker.is_weak, Marker.jvp
    batch, masked, influence = Marker.batch, Marker.masked, Marker.influence

    def kernel(self, node: Node) -> Kernel:
        kind, message, hint = node.params["error"]

        def run(x: Any, holds: Any) -> Any:
            if not holds.all():
                raise kind(message, hint=hint)
            return x

        return run


VARIABLE = Marker("variable")  # keeps a name distinct from equal values, which interning would merge
STOP_GRADIENT = StopGradient("stop_gradient")
SEED = Seed("seed")
KINK = Kink("kink")
WATCHING = Watching("watching")  # watching(derivative, *values): holds on to the kinks of what was differentiated
PROBE = Marker("probe")  # a differentiated value, which diagnosis moves a little to see whether a tie persists
KEPT = Marker("kept")  # a number that a formula leaves as the name which the program gave it
NOTED = Marker("noted")
REQUIRE = Require("require")

# The rule of `log` divides by `undefined_where(x < 0, x)`. A `where` would discard the tangent, and lose the NaN.
UNDEFINED = Elementwise(
    "undefined", None, None, lambda t, y, outside, x: t, expand=lambda outside, x: where(outside, np.nan, x)
)
HELD = Elementwise("held", None, None, expand=lambda x: x)


def variable(x: Node) -> Node:
    return VARIABLE(x, identity=next(serials))


def noted(value: Node, at: Node, code: str, message: str) -> Node:
    """`value`, with a note for a command to give if the boolean `at` holds anywhere."""
    workspace().has_noted = True
    return NOTED(value, at, note=Note(code, message, workspace().span))


def kink(value: Node, at: Node, kind: KinkKind, *ties: Node) -> Node:
    """Mark `value` as not smooth where the boolean `at` holds. It warns only if something differentiates through it.

    `at` has the shape of `value` or of its leading axes. Where more than two values can tie, `ties` counts them, so
    that a tie which lasts at nearby inputs does not hide another beside it.
    """
    return KINK(value, at, *ties, kind=kind, active=False)


def met_kink(factor: Node, at: Node, kind: KinkKind) -> Node:
    """`kink`, for a factor that a rule puts into a derivative: it warns only at the orders that hold that factor."""
    return KINK(factor, at, kind=kind, active=True)


def kinked_by_rule(value: Node) -> Node:
    """For a value whose rules use `met_kink` with `Code.KINK`. Only a marked program is probed for lasting ties."""
    return kink(value, scalar(False), KinkKind(""))


def tangent_kink(tangent: Node, at: Node, kind: KinkKind, harm: Callable[..., Node], *context: Node) -> Node:
    """`met_kink`, for a tangent. Reverse mode warns only where `harm(cotangent, at, *context)` holds."""
    return KINK(tangent, at, *context, kind=kind, active=True, harm=harm)


def held(x: Node) -> Node:
    """`x` as a constant, for a scale or shift that the result does not depend on. Hessians stay symmetric."""
    return HELD.make(x)


def require(x: Node, holds: Node, kind: type[Error], message: str, hint: str | None = None) -> Node:
    return REQUIRE(x, holds, error=(kind, message, hint))


def undefined_where(outside: Node, x: Node) -> Node:
    """`x`, but NaN at every order where `outside` holds."""
    return UNDEFINED.make(outside, x)
