"""Translating a graph to index notation. The table of rules is here, and the other modules of this package fill it."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar

from gradcli.errors import UsageError
from gradcli.formula import expression as write
from gradcli.formula.algebra.booleans import truth
from gradcli.formula.algebra.factoring import as_one_term, tidied
from gradcli.formula.algebra.sums import (
    Operand,
    Size,
    Sizes,
    Sum,
    enclosed,
    grouped,
    has_delta,
    has_mask,
    lone_factor,
    opaque,
)
from gradcli.formula.expression import Expr
from gradcli.formula.renderer import Renderer
from gradcli.formula.sizes.zipped import ZippedGraph, ZippedNode
from gradcli.functions.registry import FUNCTIONS, as_written
from gradcli.graph.node import Node
from gradcli.graph.primitive import Primitive

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[Primitive | None, Callable[..., Any]] = {}
LIBRARY_FUNCTION = None  # This key holds the rule that writes an elementwise function of the library by its name.

# Past these, brackets are put round what there is, so that the work stays linear in the graph.
_MOST_TERMS, _MOST_FACTORS = 200, 40


def rule(*operations: Primitive | None) -> Callable[[Rule], Rule]:
    """Register how to translate these operations: (translator, node) to a sum, or to a list for several results."""

    def register(translate: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, translate))
        return translate

    return register


def is_library_function(op: Primitive) -> bool:
    return op.elementwise and op.name in FUNCTIONS


class Translator:
    """Holds each node of a graph as a sum. In a loop's body, `given` has the sums for the parameters.

    The algebra does not look into the nodes that are `kept`, so each stays in one piece.
    """

    def __init__(
        self,
        graph: ZippedGraph,
        renderer: Renderer,
        first_order: bool,
        given: Mapping[ZippedNode, Sum] | None = None,
        kept: Container[Node] = (),
    ) -> None:
        self.graph, self.renderer, self.sizes, self.first_order = graph, renderer, renderer.sizes, first_order
        self.raw: dict[ZippedNode, Any] = dict(given or {})
        self.sigmoids: dict[object, Sum] = {}  # It maps x/2 to sigmoid(x), once the slope of that has been met.
        for node in graph.order:
            if node not in self.raw:
                terms = self.raw[node] = self._translated(node)
                if node.first in kept and not (node.first.is_bool or lone_factor(terms)):
                    self.raw[node] = opaque(
                        ("whole part",), lambda x: x, [self.operand(node)], node.shape, **dtype_flags(node)
                    )

    def _translated(self, node: ZippedNode) -> Any:
        first = node.first
        if node.op not in RULES and (first.params or not is_library_function(node.op)):
            hint = "grad and hessian give its derivatives as numbers"
            raise UsageError(f"{as_written(first)} cannot be written as a formula", first.span, hint)
        terms = RULES.get(node.op, RULES[LIBRARY_FUNCTION])(self, node)
        if first.parts is not None:
            return terms
        if first.is_bool:
            return truth(terms)
        # The first order has few like terms to collect, so a sum that is used twice stays whole. One with masks
        # waits longer, since a mask guards only the factors of its own term.
        shared = self.first_order and self.graph.uses[node] > 1 and first.derived
        if len(terms) > _MOST_TERMS or (shared and len(terms) > 1 + 2 * any(map(has_mask, terms))):
            terms = as_one_term(terms) if first.derived else grouped(terms)
        if max(map(len, terms), default=0) > _MOST_FACTORS and not any(map(has_delta, terms)):
            return enclosed(as_one_term(terms) if first.derived else terms)
        return terms

    def __getitem__(self, node: ZippedNode) -> Sum:
        """A node's value. The program's own sums keep their brackets."""
        return self.raw[node] if node.first.derived else grouped(self.raw[node])

    def final(self, node: ZippedNode) -> Sum:
        """A node's value in its final form, to stand as a result or an argument."""
        return tidied(self.raw[node]) if node.first.derived else self.raw[node]

    def operand(self, node: ZippedNode, form: str = "full") -> Operand:
        return Operand(self.final(node), node.shape, form)

    def arange(self, size: Size) -> Sum:
        """0, 1, ... size - 1."""
        return opaque(("iota",), lambda: write.call("arange", self.renderer.size(size)), [], (size,))

    def called(self, node: ZippedNode, function: str, *args: Any, shape: Sizes | None = None, **keywords: Any) -> Sum:
        """A node's value as a call. Arguments are operands, or what `expression.plain` takes."""
        operands = [arg for arg in args if isinstance(arg, Operand)]
        others = tuple(None if isinstance(arg, Operand) else write.plain(arg) for arg in args)

        def spelled(*rendered: Expr) -> Expr:
            remaining = iter(rendered)
            return write.call(function, *[other or next(remaining) for other in others], **keywords)

        detail = (function, keywords.get("axis"), others, *keywords.items())
        # Booleans that went in as numbers come out as numbers, which would not serve as a mask in an index.
        flags = dtype_flags(node) | {"is_mask": node.first.is_bool and all(x.form == "condition" for x in operands)}
        return opaque(detail, spelled, operands, node.shape if shape is None else shape, **flags)


def dtype_flags(node: ZippedNode) -> dict[str, bool]:
    """What an atom that stands for this node should know of its dtype."""
    return {"is_complex": node.first.is_complex} | ({} if node.first.is_inexact else {"maybe_integer": True})
