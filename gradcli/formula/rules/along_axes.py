"""Sums, contractions and the other operations along axes, in index notation."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from gradcli.formula.algebra.factoring import multiplied_out
from gradcli.formula.algebra.summation import ready_to_sum, summed
from gradcli.formula.algebra.sums import (
    ONE,
    Operand,
    Sum,
    applied,
    grouped,
    minus,
    raised,
    relabelled,
    renumbered,
    times,
)
from gradcli.formula.rules.reshaping import linear
from gradcli.formula.rules.translator import Translator, rule
from gradcli.formula.sizes.zipped import ZippedNode
from gradcli.functions.lengths import EUCLIDEAN
from gradcli.functions.moments import CENTRED
from gradcli.functions.ranking import ARGMAX, ARGMIN, ARGSORT, SORT
from gradcli.functions.running import CUMPROD, PROD
from gradcli.functions.signal import FFT
from gradcli.functions.softmax import LOG_SOFTMAX, LOGSUMEXP, SOFTMAX
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.reductions import ALL, ANY, CUMSUM, MAX, MIN, SUM


def _added_up(t: Translator, terms: Sum, node: ZippedNode) -> Sum:
    shape, axes = node.args[0].shape, node["axes"]
    over = {axis: shape[axis] for axis in axes}
    result = summed(ready_to_sum(terms), over, t.sizes.formula)
    if node.first.derived and (opened := multiplied_out(terms)) and len(opened) < 8:
        # Term by term it may come to a number, as the deviations from a mean do.
        apart = summed(opened, over, t.sizes.formula)
        result = apart if len(apart) <= (len(opened) > 1) * len(result) else result
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    return renumbered(result, kept)


@rule(SUM)
def _sum(t: Translator, node: ZippedNode) -> Sum:
    return _added_up(t, t[node.args[0]], node)


@rule(CONTRACT)
def _contract(t: Translator, node: ZippedNode) -> Sum:
    *operands, out = node["labels"]
    new = {label: place for place, label in enumerate(dict.fromkeys([*out, *operands[0]]))}
    sums = [relabelled(ready_to_sum(t[arg]), [new[k] for k in labels]) for arg, labels in zip(node.args, operands)]
    over = {new[label]: size for label, size in zip(operands[0], node.args[0].shape) if label not in out}
    return summed(times(*sums), over, t.sizes.formula)


def axis_keyword(axes: tuple[int, ...], rank: int) -> dict[str, Any]:
    """How a reduction names these axes."""
    return {} if len(axes) == rank else {"axis": axes[0] if len(axes) == 1 else axes}


@rule(MAX, MIN, PROD, LOGSUMEXP, ANY, ALL)
def _reduction(t: Translator, node: ZippedNode) -> Sum:
    [arg], axes = node.args, node["axes"]
    if not axes:
        return t[arg]
    operand = t.operand(arg, "condition" if node.op in (ANY, ALL) else "full")
    return t.called(node, node.op.name, operand, **axis_keyword(axes, len(arg.shape)))


@rule(EUCLIDEAN)
def _norm(t: Translator, node: ZippedNode) -> Sum:
    [arg], axes = node.args, node["axes"]
    size = applied("abs", t.final(arg), is_complex=False)
    if not axes:
        return size
    if 2 < len(axes) < len(arg.shape):
        return raised(_added_up(t, raised(size, 2), node), Fraction(1, 2))
    return t.called(node, "norm", t.operand(arg), **axis_keyword(axes, len(arg.shape)))


@rule(SOFTMAX, LOG_SOFTMAX)
def _normalised(t: Translator, node: ZippedNode) -> Sum:
    [arg], axes = node.args, node["axes"]
    if not axes:
        return ONE if node.op is SOFTMAX else {}
    axis = axes[0] if len(axes) == 1 else axes
    return t.called(node, node.op.name, t.operand(arg), **({} if len(arg.shape) == 1 else {"axis": axis}))


@rule(CUMSUM)
def _cumsum(t: Translator, node: ZippedNode) -> Sum:
    [arg], axis = node.args, node["axis"]

    def running(operand: Operand, labels: list[int]) -> Sum:
        keywords = axis_keyword((labels.index(axis),), len(labels))
        return relabelled(t.called(node, "cumsum", operand, shape=operand.shape, **keywords), labels)

    return linear(t[arg], arg.shape, [axis], running)


@rule(FFT)
def _fourier(t: Translator, node: ZippedNode) -> Sum:
    [arg], axis, inverse = node.args, node["axis"], node["inverse"]

    def transformed(operand: Operand, labels: list[int]) -> Sum:
        keywords = {} if labels[-1] == axis else {"axis": labels.index(axis)}
        return relabelled(
            t.called(node, "ifft" if inverse else "fft", operand, shape=operand.shape, **keywords), labels
        )

    result = linear(t[arg], arg.shape, [axis], transformed)
    return times(result, grouped(t.sizes.formula(arg.shape[axis]))) if inverse else result  # the primitive never scales


@rule(CUMPROD, SORT, ARGSORT, ARGMAX, ARGMIN)
def _along_axis(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    return t.called(node, node.op.name, t.operand(arg), **axis_keyword((node["axis"],), len(arg.shape)))


@rule(CENTRED)
def _centred(t: Translator, node: ZippedNode) -> Sum:
    [arg] = node.args
    sizes = {axis: arg.shape[axis] for axis in node["axes"]}
    shares = [raised(t.sizes.formula(size), -1) for size in sizes.values()]
    return minus(t[arg], times(summed(ready_to_sum(t[arg]), sizes, t.sizes.formula), *shares))
