"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import at_least_single
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_flag, as_inexact, as_number, as_real
from gradcli.functions.neural import softmax
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node
from gradcli.ops.arithmetic import equal, where
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.indexing import axis_positions
from gradcli.ops.reductions import ALL, reduce_keeping
from gradcli.ops.shapes import broadcast, move_axis, reshape

_NAME = "scaled_dot_product_attention"
_SHAPES = "the query is (..., heads, L, E), the key (..., heads, S, E), and the value (..., heads, S, Ev)"


def _shared(x: Node, query: Node) -> Node:
    """Each head of a key or value, repeated for the neighbouring heads of the query that share it."""
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        message = f"enable_gqa: the heads of shape {x.shape} do not divide those of the query, of shape {query.shape}"
        raise UsageError(message, hint=_SHAPES)
    (*front, heads, length, width), wanted = x.shape, query.shape[-3]
    repeated = broadcast(reshape(x, (*front, heads, 1, length, width)), (*front, heads, wanted // heads, length, width))
    return reshape(repeated, (*front, wanted, length, width))


def _masked(scores: Node, attn_mask: Any) -> Node:
    mask = as_real(attn_mask, "attn_mask")
    if mask.is_integer:
        raise UsageError("attn_mask must hold booleans, or floats to add", hint="for ones and zeros, write mask == 1")
    broadcast(mask, scores.shape)  # This refuses a mask that would enlarge the scores.
    return where(mask, scores, -np.inf) if mask.is_bool else scores + cast(mask, scores.dtype)


@function(
    "layers",
    "scaled_dot_product_attention(T, R, A, is_causal=True)",
    "scaled_dot_product_attention(R, R, A, A, scale=a)",
    "scaled_dot_product_attention(T, R[None], A[None], A > 1, enable_gqa=True)",
)
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Node:
    """softmax(query @ key.mT * scale + attn_mask) @ value; the scale defaults to 1/sqrt(query.shape[-1]). A boolean
    mask is true where a query may look, and a query that may look nowhere gives 0. dropout_p must be 0."""
    if as_number(dropout_p, "dropout_p"):
        hint = "set it to 0, or write the attention out, and multiply its weights by your own mask/(1 - p)"
        raise UsageError(f"{_NAME} cannot repeat another library's random dropout", hint=hint)
    given = promoted(*[as_real(as_inexact(x), _NAME) for x in (query, key, value)])
    q, k, v = (cast(x, at_least_single(x.dtype)) for x in given)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise UsageError(f"{_NAME}: the shapes {q.shape}, {k.shape} and {v.shape} do not fit", hint=_SHAPES)
    if as_flag(enable_gqa, "enable_gqa"):
        k, v = _shared(k, q), _shared(v, q)
    elif min(q.ndim, k.ndim) > 2 and q.shape[-3] != k.shape[-3] and 1 not in (q.shape[-3], k.shape[-3]):
        hint = "for grouped-query attention, add enable_gqa=True"
        raise UsageError(f"{_NAME}: the query has {q.shape[-3]} heads, and the key {k.shape[-3]}", hint=hint)
    if scale is None:
        q = q / sqrt(cast(max(1, q.shape[-1]), q.dtype))
    elif (factor := as_real(scale, "scale")).shape:
        raise UsageError(f"scale must be one number, not an array of shape {factor.shape}")
    else:
        q = q * cast(factor, q.dtype)
    scores = matmul(q, move_axis(k, -1, -2))
    if as_flag(is_causal, "is_causal"):
        scores = where(axis_positions(scores.shape, -1) <= axis_positions(scores.shape, -2), scores, -np.inf)
    if attn_mask is None:
        return cast(matmul(softmax(scores), v), given[0].dtype)
    scores = _masked(scores, attn_mask)
    blind = reduce_keeping(ALL, equal(scores, -np.inf), (scores.ndim - 1,))
    return cast(where(blind, 0, matmul(softmax(where(blind, 0, scores)), v)), given[0].dtype)
