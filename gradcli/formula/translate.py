"""A graph to index notation. The rules are in `pointwise`, `arrays`, `matrices` and `loops`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gradcli.errors import UsageError
from gradcli.formula import expression as write
from gradcli.formula.algebra import (
    Operand,
    Size,
    Sizes,
    Sum,
    enclosed,
    grouped,
    has_delta,
    has_mask,
    written,
)
from gradcli.formula.expression import Expr
from gradcli.formula.factoring import as_one_term, tidied
from gradcli.formula.joint import Joint, JointGraph
from gradcli.formula.masks import truth
from gradcli.formula.render import Renderer

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
ANY_ELEMENTWISE = "<elementwise>"

# Past these, brackets are put round what there is, so that the work stays linear in the graph.
_MOST_TERMS, _MOST_FACTORS = 200, 40


def rule(*operations: str) -> Callable[[Rule], Rule]:
    """Register how to translate these operations: (translator, joint) to a sum, or to a list for several results."""

    def register(translate: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, translate))
        return translate

    return register


class Translator:
    """The sums of one graph. `given` has those of a loop body's parameters."""

    def __init__(
        self, graph: JointGraph, renderer: Renderer, first_order: bool, given: Mapping[Joint, Sum] | None = None
    ) -> None:
        self.graph, self.renderer, self.sizing, self.first_order = graph, renderer, renderer.sizing, first_order
        self.raw: dict[Joint, Any] = dict(given or {})
        self.sigmoids: dict[object, Sum] = {}  # sigmoid(x) for x/2, once its slope was met
        for joint in graph.order:
            if joint not in self.raw:
                self.raw[joint] = self._translated(joint)

    def _translated(self, joint: Joint) -> Any:
        node = joint.node
        translate = RULES.get(joint.name) or (RULES[ANY_ELEMENTWISE] if node.op.elementwise else refuse)
        terms = translate(self, joint)
        if node.parts is not None:
            return terms
        if node.dtype.kind == "b":
            return truth(terms)
        # The first order has few like terms to collect, so a sum that is used twice stays whole. One with masks
        # waits longer, since a mask guards only the factors of its own term.
        shared = self.first_order and self.graph.uses[joint] > 1 and node.derived
        if len(terms) > _MOST_TERMS or (shared and len(terms) > 1 + 2 * any(map(has_mask, terms))):
            terms = as_one_term(terms) if node.derived else grouped(terms)
        if max(map(len, terms), default=0) > _MOST_FACTORS and not any(map(has_delta, terms)):
            return enclosed(as_one_term(terms) if node.derived else terms)
        return terms

    def __getitem__(self, joint: Joint) -> Sum:
        """A joint's value. The program's own sums keep their brackets."""
        return self.raw[joint] if joint.node.derived else grouped(self.raw[joint])

    def settled(self, joint: Joint) -> Sum:
        """A joint's value in its final form, to stand as a result or an argument."""
        return tidied(self.raw[joint]) if joint.node.derived else self.raw[joint]

    def operand(self, joint: Joint, form: str = "full") -> Operand:
        return Operand(self.settled(joint), joint.shape, form)

    def counter(self, size: Size) -> Sum:
        """0, 1, ... size - 1."""
        return written(("iota",), lambda: write.call("arange", self.renderer.size(size)), [], (size,))

    def called(self, joint: Joint, function: str, *args: Any, shape: Sizes | None = None, **keywords: Any) -> Sum:
        """A joint's value as a call. Arguments are operands, or what `expression.plain` takes."""
        operands = [arg for arg in args if isinstance(arg, Operand)]
        others = tuple(None if isinstance(arg, Operand) else write.plain(arg) for arg in args)

        def spelled(*rendered: Expr) -> Expr:
            remaining = iter(rendered)
            return write.call(function, *[other or next(remaining) for other in others], **keywords)

        detail = (function, keywords.get("axis"), others, *keywords.items())
        flags = kind_flags(joint) | {"is_mask": joint.node.dtype.kind == "b"}
        return written(detail, spelled, operands, joint.shape if shape is None else shape, **flags)


def kind_flags(joint: Joint) -> dict[str, bool]:
    """What an atom that stands for this joint should know of its dtype."""
    kind = joint.node.dtype.kind
    return {"is_complex": kind == "c"} | ({"maybe_integer": True} if kind in "biu" else {})


def refuse(_: Translator, joint: Joint) -> Sum:
    hint = "grad and hessian give its derivatives as numbers"
    raise UsageError(f"the operation {joint.name} cannot be written as a formula", joint.node.span, hint)
