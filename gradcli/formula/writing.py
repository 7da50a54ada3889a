"""From the samples' graphs to expressions, and from expressions to a notation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gradcli.formula import arrays, gathering, loops, matrices, pointwise, reductions, textbook  # noqa: F401  (their rules)
from gradcli.formula.cleaning import cleaned
from gradcli.formula.expression import Expr
from gradcli.formula.joint import JointGraph
from gradcli.formula.notations import NOTATIONS
from gradcli.formula.render import Renderer
from gradcli.formula.sizes import Sizing
from gradcli.formula.text import program
from gradcli.formula.translate import Translator
from gradcli.functions.registry import FUNCTIONS
from gradcli.graph.node import Node


def expressions(samples: Sequence[Mapping[str, Node]], sizing: Sizing, first_order: bool) -> dict[str, Expr]:
    """Each result of prepared graphs, for all their sizes at once; else `Irregular`."""
    graph = JointGraph([list(sample.values()) for sample in samples])
    renderer = Renderer(sizing)
    translator = Translator(graph, renderer, first_order)
    return {name: renderer.result(translator.settled(root), root.shape) for name, root in zip(samples[0], graph.roots)}


def prepared(outputs: Sequence[Node], notation: str) -> list[Node]:
    """A graph in the operations that a notation can say."""
    return cleaned(
        outputs,
        lambda name: name in FUNCTIONS and (notation != "numpy" or NOTATIONS[notation].printer().can_call(name)),
    )


def in_notation(results: Mapping[str, Expr], kinds: Mapping[str, str], notation: str) -> str:
    """`kinds` has each input's dtype kind."""
    if notation == "numpy":
        return NOTATIONS[notation].printer().module(results, kinds)
    if notation == "latex":
        return NOTATIONS[notation].printer().mathematics(results, list(kinds))
    return program(results, list(kinds))
