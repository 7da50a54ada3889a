"""Sums, contractions and the other operations along axes, in index notation."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from gradcli.formula.algebra import ONE, Operand, Sum, applied, grouped, minus, raised, relabelled, times
from gradcli.formula.arrays import linear
from gradcli.formula.factoring import multiplied_out
from gradcli.formula.joint import Joint
from gradcli.formula.summation import ready_to_sum, summed
from gradcli.formula.translate import Translator, rule


def _added_up(t: Translator, terms: Sum, joint: Joint) -> Sum:
    shape, axes = joint.args[0].shape, joint["axes"]
    over = {axis: shape[axis] for axis in axes}
    result = summed(ready_to_sum(terms), over, t.sizing.number)
    if joint.node.derived and (opened := multiplied_out(terms)) and len(opened) < 8:
        # Term by term it may come to a number, as the deviations from a mean do.
        apart = summed(opened, over, t.sizing.number)
        result = apart if len(apart) <= (len(opened) > 1) * len(result) else result
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    return relabelled(result, {old: new for new, old in enumerate(kept)})


@rule("sum")
def _sum(t: Translator, joint: Joint) -> Sum:
    return _added_up(t, t[joint.args[0]], joint)


@rule("contract")
def _contract(t: Translator, joint: Joint) -> Sum:
    *operands, out = joint["labels"]
    new = {label: place for place, label in enumerate(dict.fromkeys([*out, *operands[0]]))}
    sums = [relabelled(ready_to_sum(t[arg]), [new[k] for k in labels]) for arg, labels in zip(joint.args, operands)]
    over = {new[label]: size for label, size in zip(operands[0], joint.args[0].shape) if label not in out}
    return summed(times(*sums), over, t.sizing.number)


def axis_keyword(axes: tuple[int, ...], rank: int) -> dict[str, Any]:
    """How a reduction names these axes."""
    return {} if len(axes) == rank else {"axis": axes[0] if len(axes) == 1 else axes}


@rule("max", "min", "prod", "logsumexp", "any", "all")
def _reduction(t: Translator, joint: Joint) -> Sum:
    [arg], axes = joint.args, joint["axes"]
    if not axes:
        return t[arg]
    operand = t.operand(arg, "condition" if joint.name in ("any", "all") else "full")
    return t.called(joint, joint.name, operand, **axis_keyword(axes, len(arg.shape)))


@rule("norm")
def _norm(t: Translator, joint: Joint) -> Sum:
    [arg], axes = joint.args, joint["axes"]
    size = applied("abs", t.settled(arg), is_complex=False)
    if not axes:
        return size
    if 2 < len(axes) < len(arg.shape):
        return raised(_added_up(t, raised(size, 2), joint), Fraction(1, 2))
    return t.called(joint, "norm", t.operand(arg), **axis_keyword(axes, len(arg.shape)))


@rule("softmax", "log_softmax")
def _normalised(t: Translator, joint: Joint) -> Sum:
    [arg], axes = joint.args, joint["axes"]
    if not axes:
        return ONE if joint.name == "softmax" else {}
    axis = axes[0] if len(axes) == 1 else axes
    return t.called(joint, joint.name, t.operand(arg), **({} if len(arg.shape) == 1 else {"axis": axis}))


@rule("cumsum")
def _cumsum(t: Translator, joint: Joint) -> Sum:
    [arg], axis = joint.args, joint["axis"]

    def running(operand: Operand, labels: list[int]) -> Sum:
        keywords = axis_keyword((labels.index(axis),), len(labels))
        return relabelled(t.called(joint, "cumsum", operand, shape=operand.shape, **keywords), labels)

    return linear(t[arg], arg.shape, [axis], running)


@rule("fft")
def _fourier(t: Translator, joint: Joint) -> Sum:
    [arg], axis, inverse = joint.args, joint["axis"], joint["inverse"]

    def transformed(operand: Operand, labels: list[int]) -> Sum:
        keywords = {} if labels[-1] == axis else {"axis": labels.index(axis)}
        return relabelled(
            t.called(joint, "ifft" if inverse else "fft", operand, shape=operand.shape, **keywords), labels
        )

    result = linear(t[arg], arg.shape, [axis], transformed)
    return times(result, grouped(t.sizing.number(arg.shape[axis]))) if inverse else result  # the primitive never scales


@rule("cumprod", "sort", "argsort", "argmax", "argmin")
def _along_axis(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    return t.called(joint, joint.name, t.operand(arg), **axis_keyword((joint["axis"],), len(arg.shape)))


@rule("centred")
def _centred(t: Translator, joint: Joint) -> Sum:
    [arg] = joint.args
    sizes = {axis: arg.shape[axis] for axis in joint["axes"]}
    shares = [raised(t.sizing.number(size), -1) for size in sizes.values()]
    return minus(t[arg], times(summed(ready_to_sum(t[arg]), sizes, t.sizing.number), *shares))
