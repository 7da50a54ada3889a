"""Linear algebra in index notation."""

from __future__ import annotations

from typing import Any

from gradcli.formula.algebra.factoring import tidied
from gradcli.formula.algebra.summation import summed
from gradcli.formula.algebra.sums import Operand, Sum, has_delta, lone_factor, relabelled, renumbered, sizes_in, times
from gradcli.formula.rules.loops import part_of
from gradcli.formula.rules.reshaping import linear
from gradcli.formula.rules.translator import Translator, rule
from gradcli.formula.sizes.zipped import ZippedNode
from gradcli.functions.linalg.decompositions import EIGH, QR, SVD
from gradcli.functions.linalg.determinants import DET, SLOGDET
from gradcli.functions.linalg.expm import EXPM
from gradcli.functions.linalg.least_squares import PINV
from gradcli.functions.linalg.sqrtm_logm import LOGM, SQRTM
from gradcli.functions.linalg.sylvester import SYLVESTER
from gradcli.functions.linalg.systems import CHOLESKY, INVERSE, SOLVE, SOLVE_TRIANGULAR


def _matrices(t: Translator, node: ZippedNode) -> Sum:
    """The argument, with the Hermitian part that some functions take of it as (A + A.T)/2."""
    terms = t.final(node.args[0])
    return tidied(terms) if node.op in (EIGH, CHOLESKY) else terms


def _on_matrices(t: Translator, node: ZippedNode, function: str, **keywords: Any) -> Sum:
    """A function of each matrix of a stack, taken once along the axes where the stack is constant."""
    arg = node.args[0]
    terms, stack = _matrices(t, node), len(arg.shape) - 2
    varying = [label for label in sorted(sizes_in(terms)) if label < stack]
    labels, result = [*varying, stack, stack + 1], [*varying, *range(stack, len(node.shape))]
    lone = lone_factor(terms)
    if lone and lone[1][-2:] == (stack + 1, stack) and node.op in (INVERSE, DET, EXPM):  # these commute with .T
        labels[-2:] = stack + 1, stack
        result[len(varying) :] = result[len(varying) :][::-1]
    operand = Operand(renumbered(terms, labels), tuple(arg.shape[k] for k in labels))
    shape = tuple(node.shape[label] for label in result)
    return relabelled(t.called(node, function, operand, shape=shape, **keywords), result)


@rule(INVERSE, DET, CHOLESKY, EXPM, SQRTM, LOGM)
def _function(t: Translator, node: ZippedNode) -> Sum:
    return _on_matrices(t, node, node.op.name)


@rule(PINV)
def _pseudo_inverse(t: Translator, node: ZippedNode) -> Sum:
    cutoff = {} if node["cutoff"] is None else {"rtol": t.renderer.decimal(node["cutoff"])}
    return _on_matrices(t, node, "pinv", **cutoff)


@rule(SLOGDET, EIGH, SVD, QR)
def _factorisation(t: Translator, node: ZippedNode) -> list[object]:
    keywords: dict[str, Any] = {}
    if node.op is SVD and not node["full"]:
        keywords["full_matrices"] = False
    elif node.op is QR and node["full"]:
        keywords["mode"] = "complete"
    whole = t.called(node, node.op.name, Operand(_matrices(t, node), node.args[0].shape), **keywords)
    return [part_of(whole, place) for place in range(len(node.first.parts or ()))]


@rule(SYLVESTER)
def _sylvester(t: Translator, node: ZippedNode) -> Sum:
    return t.called(node, node.op.name, *map(t.operand, node.args))


@rule(SOLVE, SOLVE_TRIANGULAR)
def _solve(t: Translator, node: ZippedNode) -> Sum:
    a, b = node.args
    row, past = len(a.shape) - 2, len(a.shape)
    matrix = t.final(a)
    if any(label < row for label in sizes_in(matrix)):
        return t.called(node, "solve", t.operand(a), t.operand(b))
    square = Operand(relabelled(matrix, {row: 0, row + 1: 1}), a.shape[row:])
    keywords = {"lower": True} if node.op is SOLVE_TRIANGULAR and node["lower"] else {}

    def solved(right: Operand, labels: list[int]) -> Sum:
        if len(labels) > 2 or any(map(has_delta, right.terms)):
            inverse = relabelled(_inverse(t, node, square), [row, past])
            terms = relabelled(right.terms, [past if label == row else label for label in labels])
            return summed(times(inverse, terms), {past: a.shape[row]}, t.sizes.formula)
        order = sorted(labels, key=lambda label: label != row)
        right = Operand(relabelled(right.terms, list(map(order.index, labels))), tuple(b.shape[k] for k in order))
        return relabelled(t.called(node, node.op.name, square, right, shape=right.shape, **keywords), order)

    return linear(t[b], b.shape, [row], solved)


def _inverse(t: Translator, node: ZippedNode, square: Operand) -> Sum:
    lone = lone_factor(square.terms)
    if lone and lone[1] == (1, 0):
        return relabelled(_inverse(t, node, Operand(relabelled(square.terms, (1, 0)), square.shape)), (1, 0))
    return t.called(node, "inv", square, shape=square.shape)
