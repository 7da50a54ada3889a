"""Variance and standard deviation."""

from __future__ import annotations

from typing import Any

from gradcli.dtypes import real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_axes, as_inexact, as_real, widened, with_dtype
from gradcli.functions.lengths import euclidean, squared_size
from gradcli.functions.reduce import count_of, kept
from gradcli.functions.registry import function
from gradcli.functions.softmax import Normalising
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node, Shape
from gradcli.ops.arithmetic import maximum
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import SUM, reduce_keeping


def _less_mean(x: Node, axes: Shape) -> Node:
    return x - reduce_keeping(SUM, x, axes) / max(count_of(x, axes), 1)


class Centred(Normalising):
    """An array less its mean. A second pass removes the mean's rounding error, so equal elements give exact zeros."""

    def expand(self, node: Node) -> Node:
        return _less_mean(_less_mean(node.args[0], **node.params), **node.params)

    def jvp(self, node: Node, tangents: Any) -> Node:
        return _less_mean(tangents[0], **node.params)


CENTRED = Centred("centred")


def _spread(root: bool, a: Any, axis: Any, dtype: Any, ddof: Any, correction: Any, keepdims: Any) -> Node:
    x = as_inexact(with_dtype(as_array(a), dtype))
    if correction is not None and ddof != 0:
        raise UsageError("give ddof or correction, not both")
    axes, lost = as_axes(axis, x.ndim), as_real(ddof if correction is None else correction, "ddof")
    if lost.shape:
        raise UsageError(f"ddof must be one number, not an array of shape {lost.shape}")
    deviations, freedom = CENTRED(x, axes=axes), maximum(count_of(x, axes) - cast(lost, real_dtype(x.dtype)), 0)
    if root and count_of(x, axes) > 1:
        length = euclidean(deviations, axes)
        return kept(length / sqrt(freedom), x, axes, keepdims)
    return kept(SUM(squared_size(deviations), axes=axes) / freedom, x, axes, keepdims)


@function("reduce", "var(x)", "var(T, axis=(0, 2), ddof=1, keepdims=True)")
@widened
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, correction: Any = None
) -> Node:
    """The variance: the sum of squared deviations, over their number less ddof."""
    return _spread(False, a, axis, dtype, ddof, correction, keepdims)


@function("reduce", "std(x)", "std(T, axis=1, ddof=1)")
@widened
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, correction: Any = None
) -> Node:
    """The standard deviation. Its derivative is 0 where all the elements are equal."""
    return _spread(True, a, axis, dtype, ddof, correction, keepdims)
