"""Rewrites that may change the last bits.

None drops a factor or a term, so a NaN still arrives, and none multiplies later what was scaled down first. None
multiplies out a sum either: A@(B@x) would lose what cancels exactly in (A@B)@x.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from gradcli.dtypes import FLOAT, finfo, is_half
from gradcli.graph.node import Node, workspace
from gradcli.graph.walk import ordered
from gradcli.ops.arithmetic import absolute, add, mul, neg, sub
from gradcli.ops.constants import CONSTANT, scalar
from gradcli.ops.contraction import CONTRACT, contract, term_count
from gradcli.ops.indexing import SCATTER
from gradcli.ops.reductions import SUM, all_axes
from gradcli.ops.shapes import BROADCAST, EMBED, concatenate, reshape, slice_axis, transpose
from gradcli.simplify.cost import work
from gradcli.simplify.factors import Factor, Label, labels_of, new_label, product, spread, volume
from gradcli.simplify.rewriter import rule

_WORTH_REORDERING = 1 << 14  # elements of work
_LARGE_SIDE, _STRIPS = 256, 4
_GAIN = 2  # asked of a new order, since the old operands may be needed anyway


def _multiple(node: Node) -> tuple[float, Node]:
    """A real node as a constant multiple of another."""
    if node.op is neg:
        return -1.0, node.args[0]
    if node.op is mul:
        a, b = node.args
        if (b.op is CONSTANT and not b.shape) or (a.op is CONSTANT and not a.shape):
            constant, rest = (a, b) if a.op is CONSTANT and not a.shape else (b, a)
            return constant.params["literal"].value, rest
    return 1.0, node


def _scaled(factor: float, node: Node) -> Node | None:
    """`factor*node`, if the factor is an ordinary number of the node's dtype."""
    if not node.is_float or not finfo(node.dtype).tiny <= np.float64(abs(factor)) <= finfo(node.dtype).max:
        return None
    return mul.make(scalar(factor, node.dtype), node)


@rule(mul, neg, exact=False)
def constant_factors(node: Node) -> Node | None:
    """2*(3*x) is 6*x."""
    outer, rest = _multiple(node)
    inner, core = _multiple(rest)
    return _scaled(outer * inner, core) if rest is not node and core is not rest else None


@rule(absolute, exact=False)
def constant_out_of_abs(node: Node) -> Node | None:
    factor, core = _multiple(node.args[0])
    return _scaled(abs(factor), absolute.make(core)) if core is not node.args[0] and core.is_float else None


@rule(add, sub, exact=False)
def like_terms(node: Node) -> Node | None:
    """2*x + 3*x is 5*x. With opposite signs the terms stay, as an infinite x makes them NaN."""
    (first, a), (second, b) = _multiple(node.args[0]), _multiple(node.args[1])
    if a is not b or not node.is_float:
        return None
    second = second if node.op is add else -second
    return _scaled(first + second, a) if first * second > 0 else None


@rule(add, sub, exact=False)
def scatters_alike(node: Node) -> Node | None:
    a, b = node.args
    if a.op is b.op is SCATTER and a.args[1:] == b.args[1:] and a.shape == b.shape and a.is_inexact:
        return a.with_args([node.with_args([a.args[0], b.args[0]]), *a.args[1:]])
    return None


@rule(SUM, exact=False)
def total_of_placed(node: Node) -> Node | None:
    (x,) = node.args
    return SUM(x.args[0], axes=all_axes(x.args[0])) if x.op in (EMBED, SCATTER) and not node.shape else None


@rule(SUM, exact=False)
def multiple_of_known_sum(node: Node) -> Node | None:
    """sum(c*y) is c*sum(y), where that sum is taken anyway, as under a softmax that is written out."""
    (x,), axes = node.args, node.params["axes"]
    product = x.args[0] if x.op is neg else x
    for factor, terms in (product.args, product.args[::-1]) if product.op is mul and _may_reorder(node) else ():
        shape = (1,) * (x.ndim - factor.ndim) + factor.shape
        total = workspace().table.get((SUM, (terms,), ("axes", axes)))
        if total and total.serial < node.serial and terms.shape == x.shape and all(shape[axis] == 1 for axis in axes):
            result = reshape(factor, [size for axis, size in enumerate(shape) if axis not in axes]) * total
            return -result if x.op is neg else result
    return None


def _factor(node: Node, labels: Sequence[Label]) -> Factor:
    """An operand, which broadcasts to these labels, without the axes along which it only repeats."""
    node = node.args[0] if node.op is BROADCAST else node
    own = tuple(label for label, size in zip(labels[len(labels) - node.ndim :], node.shape) if size != 1)
    return Factor(reshape(node, [label.size for label in own]), own)


def _operands(node: Node, out: Sequence[Label]) -> tuple[list[Factor], list[Label]]:
    """The factors of a sum, contraction or product whose axes have these labels, and the labels that it sums over."""
    if node.op is mul:
        return [_factor(arg, out) for arg in node.args], []
    if node.op is SUM:
        kept = [axis for axis in all_axes(node.args[0]) if axis not in node.params["axes"]]
        groups, named = [all_axes(node.args[0])], dict(zip(kept, out))
    else:
        groups, named = node.params["labels"][:2], dict(zip(node.params["labels"][2], out))
    sizes = {name: size for group, arg in zip(groups, node.args) for name, size in zip(group, arg.shape)}
    summed = {name: new_label(size) for name, size in sizes.items() if name not in named}
    named |= summed
    return [_factor(arg, [named[name] for name in group]) for arg, group in zip(node.args, groups)], [*summed.values()]


def _summed_product(factors: list[Factor], summed: Sequence[Label], out: Sequence[Label]) -> Node:
    if (repeats := volume(set(summed).difference(labels_of(factors)))) != 1:
        factors = [Factor(scalar(repeats, factors[0].node.dtype), ()), *factors]
    return spread(product(factors, out), out)


def _may_reorder(node: Node) -> bool:
    return node.is_inexact and not is_half(node.dtype) and all(arg.size for arg in node.args)


@rule(SUM, CONTRACT, exact=False)
def repeated_operand(node: Node) -> Node | None:
    """ones@A is a sum of A's rows, and a sum of copies is a multiple."""
    if all(arg.op is not BROADCAST or arg.size == arg.args[0].size for arg in node.args) or not _may_reorder(node):
        return None
    out = list(map(new_label, node.shape))
    return _summed_product(*_operands(node, out), out)


@rule(SUM, CONTRACT, exact=False)
def cheaper_order(node: Node) -> Node | None:
    """outer(u, v)@x is u*(v@x), and a sum over a product of broadcast arrays is a contraction."""
    for inner in node.args:
        # A sum of narrower floats is taken in float64, which a contraction is not.
        is_outer = inner.op is CONTRACT and term_count(inner) == inner.size
        if not (is_outer or (inner.op is mul and node.dtype == FLOAT)) or 1 in inner.shape:
            continue
        if (before := work([inner, node])) < _WORTH_REORDERING or not _may_reorder(node):
            continue
        if inner.op is mul and prod(inner.shape) < _GAIN * max(arg.size for arg in inner.args):
            continue
        out = list(map(new_label, node.shape))
        factors, summed = _operands(node, out)
        more, also_summed = _operands(inner, factors.pop(node.args.index(inner)).labels)
        result = _summed_product(factors + more, summed + also_summed, out)
        given = {*node.args, *inner.args} - {inner}
        if _GAIN * work(made for made in ordered([result], given) if made not in given) <= before:
            return result
    return None


@rule(CONTRACT, exact=False)
def symmetric_product(node: Node) -> Node | None:
    """X.T@(d[:, None]*X) is symmetric: strips of its upper triangle are computed, and mirrored."""
    if node.ndim != 2 or any(arg.ndim != 2 or min(arg.shape) < _LARGE_SIDE for arg in node.args):
        return None
    left, right, out = node.params["labels"]
    free = int(left[1] in out)
    if left[free] == right[free] or left[1 - free] != right[1 - free] or left[1 - free] in out:
        return None

    def weighted(a: Node, b: Node) -> bool:
        pairs = (a.args, a.args[::-1]) if a.op is mul else ()
        return a.shape == b.shape and any(x is b and ((1, 1) + d.shape)[free - 2] == 1 for x, d in pairs)

    if not weighted(*node.args) and not weighted(*node.args[::-1]):
        return None
    edges = [node.shape[0] * k // _STRIPS for k in range(_STRIPS + 1)]
    strips: list[Node] = []
    for low, high in zip(edges, edges[1:]):
        a, b = slice_axis(node.args[0], free, low, high), slice_axis(node.args[1], free, low, None)
        mirrored = [transpose(slice_axis(strip, 1, low, high), (1, 0)) for strip in strips]
        strips.append(concatenate([*mirrored, contract(a, b, left, right, (left[free], right[free]))], 1))
    return concatenate(strips, 0)
