"""Linear algebra in index notation."""

from __future__ import annotations

from typing import Any

from gradcli.formula.algebra import Operand, Sum, has_delta, lone_factor, relabelled, sizes_in, times
from gradcli.formula.arrays import linear
from gradcli.formula.factoring import tidied
from gradcli.formula.joint import Joint
from gradcli.formula.loops import part_of
from gradcli.formula.summation import summed
from gradcli.formula.translate import Translator, rule


def _matrices(t: Translator, joint: Joint) -> Sum:
    """The argument, with the Hermitian part that some functions take of it as (A + A.T)/2."""
    terms = t.settled(joint.args[0])
    return tidied(terms) if joint.name in ("eigh", "cholesky") else terms


def _on_matrices(t: Translator, joint: Joint, function: str, **keywords: Any) -> Sum:
    """A function of each matrix of a stack, taken once along the axes where the stack is constant."""
    arg = joint.args[0]
    terms, stack = _matrices(t, joint), len(arg.shape) - 2
    varying = [label for label in sorted(sizes_in(terms)) if label < stack]
    labels, result = [*varying, stack, stack + 1], [*varying, *range(stack, len(joint.shape))]
    lone = lone_factor(terms)
    if lone and lone[1][-2:] == (stack + 1, stack) and function in ("inv", "det", "expm"):  # these commute with .T
        labels[-2:] = stack + 1, stack
        result[len(varying) :] = result[len(varying) :][::-1]
    operand = Operand(
        relabelled(terms, {old: new for new, old in enumerate(labels)}), tuple(arg.shape[k] for k in labels)
    )
    shape = tuple(joint.shape[label] for label in result)
    return relabelled(t.called(joint, function, operand, shape=shape, **keywords), result)


@rule("inv", "det", "cholesky", "expm")
def _function(t: Translator, joint: Joint) -> Sum:
    return _on_matrices(t, joint, joint.name)


@rule("pinv")
def _pseudo_inverse(t: Translator, joint: Joint) -> Sum:
    cutoff = {} if joint["cutoff"] is None else {"rtol": t.renderer.decimal(joint["cutoff"])}
    return _on_matrices(t, joint, "pinv", **cutoff)


@rule("slogdet", "eigh", "svd", "qr")
def _factorisation(t: Translator, joint: Joint) -> list[object]:
    keywords: dict[str, Any] = {}
    if joint.name == "svd" and not joint["full"]:
        keywords["full_matrices"] = False
    elif joint.name == "qr" and joint["full"]:
        keywords["mode"] = "complete"
    whole = t.called(joint, joint.name, Operand(_matrices(t, joint), joint.args[0].shape), **keywords)
    return [part_of(whole, place) for place in range(len(joint.node.parts or ()))]


@rule("solve", "solve_triangular")
def _solve(t: Translator, joint: Joint) -> Sum:
    a, b = joint.args
    row, past = len(a.shape) - 2, len(a.shape)
    matrix = t.settled(a)
    if any(label < row for label in sizes_in(matrix)):
        return t.called(joint, "solve", t.operand(a), t.operand(b))
    square = Operand(relabelled(matrix, {row: 0, row + 1: 1}), a.shape[row:])
    keywords = {"lower": True} if joint.name == "solve_triangular" and joint["lower"] else {}

    def solved(right: Operand, labels: list[int]) -> Sum:
        if len(labels) > 2 or any(map(has_delta, right.terms)):
            inverse = relabelled(_inverse(t, joint, square), [row, past])
            terms = relabelled(right.terms, [past if label == row else label for label in labels])
            return summed(times(inverse, terms), {past: a.shape[row]}, t.sizing.number)
        order = sorted(labels, key=lambda label: label != row)
        right = Operand(relabelled(right.terms, list(map(order.index, labels))), tuple(b.shape[k] for k in order))
        return relabelled(t.called(joint, joint.name, square, right, shape=right.shape, **keywords), order)

    return linear(t[b], b.shape, [row], solved)


def _inverse(t: Translator, joint: Joint, square: Operand) -> Sum:
    lone = lone_factor(square.terms)
    if lone and lone[1] == (1, 0):
        return relabelled(_inverse(t, joint, Operand(relabelled(square.terms, (1, 0)), square.shape)), (1, 0))
    return t.called(joint, "inv", square, shape=square.shape)
