"""Loops, as `scan` and `iterate` of a step function; and the results of operations that have several."""

from __future__ import annotations

from collections.abc import Sequence

from gradcli import dtypes
from gradcli.control.scan import SCAN, sections
from gradcli.formula import expression as write
from gradcli.formula.algebra.booleans import truth
from gradcli.formula.algebra.sums import Operand, Sizes, Sum, opaque
from gradcli.formula.expression import Expr
from gradcli.formula.rules.translator import Translator, dtype_flags, rule
from gradcli.formula.sizes.zipped import ZippedGraph, ZippedNode
from gradcli.graph.primitive import ITEM


@rule(ITEM)
def _item(t: Translator, node: ZippedNode) -> Sum:
    return t.raw[node.args[0]][node["index"]](node)


def part_of(whole: Sum, *path: int) -> object:
    """For a rule of an operation with several results: the one at this path of indices, given its node."""

    def spelled(results: Expr) -> Expr:
        for place in path:
            results = write.index(results, place)
        return results

    return lambda item: opaque(("item", path), spelled, [Operand(whole, ())], item.shape, **dtype_flags(item))


def _parameter(role: str, place: int, count: int, like: ZippedNode, shape: Sizes) -> Sum:
    def spelled() -> Expr:
        parameter = write.make("parameter", role)
        return parameter if count == 1 else write.index(parameter, place)

    kind = dtypes.kind(like.first.dtype)
    terms = opaque((role, place, count, kind), spelled, [], shape, in_loop=True, **dtype_flags(like))
    return truth(terms) if like.first.is_bool else terms


def _bundle(parts: Sequence[Expr]) -> Expr:
    return parts[0] if len(parts) == 1 else write.plain(tuple(parts) or None)


@rule(SCAN)
def _scan(t: Translator, node: ZippedNode) -> list[object]:
    bodies, (_, count), reverse = node.each("body"), node["sizes"], node["reverse"]
    constants, init, xs = sections(node.first, node.args)
    # A step sees only what is defined outside every loop, so what an enclosing step computed is carried along.
    passed = [x for x in dict.fromkeys(constants) if any(a.in_loop for factors in t[x] for a, _, _ in factors)]
    carried = [*init, *passed]
    carry = [_parameter("carry", place, len(carried), x, x.shape) for place, x in enumerate(carried)]
    rows = [_parameter("row", place, len(xs), x, x.shape[1:]) for place, x in enumerate(xs)]
    fixed = [carry[count + passed.index(x)] if x in passed else t[x] for x in constants]

    graph = ZippedGraph([[*body.params, *body.outputs] for body in bodies])
    given = dict(zip(graph.roots, [*fixed, *carry[:count], *rows]))
    step = Translator(graph, t.renderer, t.first_order, given)
    outputs = list(map(step.operand, graph.roots[len(bodies[0].params) :]))
    outputs[count:count] = [Operand(terms, x.shape) for terms, x in zip(carry[count:], passed)]
    stacks = len(outputs) - len(carried)
    length = None if xs else t.renderer.size(node.each("length"))

    def spelled(*parts: Expr) -> Expr:
        after, ys = _bundle(parts[: len(carried)]), _bundle(parts[len(carried) : len(outputs)])
        start, read = parts[len(outputs) : len(parts) - len(xs)], parts[len(parts) - len(xs) :]
        if not xs and not stacks:
            return write.call("iterate", write.make("step", ("carry",), after), _bundle(start), length)
        function = write.make("step", ("carry", "row"), write.plain((after if carried else write.plain(0), ys)))
        keywords = ({} if xs else {"length": length}) | ({"reverse": True} if reverse else {})
        return write.call("scan", function, _bundle(start) if carried else 0, _bundle(read), **keywords)

    outside = list(map(t.operand, [*carried, *xs]))
    local = any(atom.in_loop for operand in outside for factors in operand.terms for atom, _, _ in factors)
    whole = opaque(("scan", len(carried), len(xs), length, reverse), spelled, outputs + outside, (), in_loop=local)
    first = (0,) if xs or stacks else ()
    return [part_of(whole, *first, *[place][: len(carried) > 1]) for place in range(count)] + [
        part_of(whole, 1, *[place][: stacks > 1]) for place in range(stacks)
    ]
