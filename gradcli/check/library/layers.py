"""The layers of `torch.nn.functional`, from the formulas in its manual."""

from __future__ import annotations

from collections import namedtuple
from math import ceil, floor, prod
from typing import Any

import numpy as np

from gradcli import dtypes
from gradcli.check.basics import array_of, charge, equal, rearranged, static, where
from gradcli.check.evaluation import active
from gradcli.check.lazy import Array, Gather, Joined, Leaf, positions, reshaped
from gradcli.check.lazy_plan import values_of
from gradcli.check.library.definitions import define, defines
from gradcli.check.library.elementwise import isnan, sqrt
from gradcli.check.library.neural import softmax
from gradcli.check.library.reduce import SORTING_WORK, extreme_value, mean, total
from gradcli.check.matrix_steps import transposed

_TopK = namedtuple("_TopK", "values indices")


@defines()
def linear(input: Any, weight: Any, bias: Any = None) -> Array:
    y = array_of(input) @ rearranged(weight, np.transpose)
    return y if bias is None else y + bias


def _each(value: Any, axes: int = 2) -> list[int]:
    return np.broadcast_to(static(value), axes).tolist()


def _patches(x: Array, lines: list[np.ndarray]) -> np.ndarray:
    """The position in x under each tap of each window, as (..., *stops, taps), or -1 beside the image.

    `lines` holds, for each of the last axes, the coordinates as (stops, taps).
    """
    front, count = x.shape[: x.ndim - len(lines)], len(lines)
    charge(prod(front) * prod(line.size for line in lines))
    places, beside = positions(front).reshape(*front, *[1] * 2 * count), np.array(False)
    for axis, (line, length) in enumerate(zip(lines, x.shape[-count:])):
        along = np.expand_dims(line, [other for other in range(2 * count) if other % count != axis])
        places, beside = places * length + along, beside | (along < 0) | (along >= length)
    return np.where(beside, -1, places).reshape(*places.shape[:-count], prod(places.shape[-count:]))


def _read(x: Array, places: np.ndarray, beside: Any) -> Array:
    return Gather(Joined([array_of(beside), x]), places + 1)


def _convolution(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Array:
    x, w, groups = array_of(input), array_of(weight), static(groups)
    axes, lines = w.ndim - 2, []
    options = [_each(value, axes) for value in (stride, dilation, 0 if isinstance(padding, str) else padding)]
    for length, taps, step, gap, margin in zip(x.shape[-axes:], w.shape[2:], *options):
        added = gap * (taps - 1) if padding == "same" else 2 * margin
        starts = np.arange(0, length + added - gap * (taps - 1), step) - added // 2
        lines.append(np.add.outer(starts, gap * np.arange(taps)))
    batch, stops, terms = x.shape[: -axes - 1], tuple(map(len, lines)), prod(w.shape[1:])
    places = np.moveaxis(_patches(x, lines), -1, len(batch) + 1).reshape(*batch, groups, terms, prod(stops))
    y = reshaped(w, (groups, w.shape[0] // groups, terms)) @ _read(x, places, False)
    y = reshaped(y, (*batch, w.shape[0], *stops))
    return y if bias is None else y + array_of(bias)[(slice(None), *[None] * axes)]


define("conv1d conv2d", _convolution)


def _pooling_lines(x: Array, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> list[np.ndarray]:
    lines = []
    for length, taps, step, margin, gap in zip(
        x.shape[-2:], *map(_each, (size, static(stride) or size, padding, dilation))
    ):
        stops = (ceil if static(ceil_mode) else floor)((length + 2 * margin - gap * (taps - 1) - 1) / step + 1)
        starts = step * np.arange(stops) - margin
        lines.append(np.add.outer(starts[starts < length] if static(ceil_mode) else starts, gap * np.arange(taps)))
    return lines


@defines()
def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Any:
    x = array_of(input)
    places = _patches(x, _pooling_lines(x, kernel_size, stride, padding, dilation, ceil_mode))
    lowest = -np.inf if x.kind == "f" else np.iinfo(np.int64).min
    taps = _read(x, places, lowest)
    winners = (values_of(equal(taps, extreme_value(taps, (taps.ndim - 1,), np.maximum)) + isnan(taps)) != 0) & (
        places >= 0
    )
    first = np.take_along_axis(places, winners.argmax(-1)[..., None], -1)[..., 0]
    top, area = _read(x, first, lowest), prod(x.shape[-2:])
    return (top, Leaf(np.where(first < 0, area, first % area))) if static(return_indices) else top


@defines()
def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Array:
    x = array_of(input)
    lines = _pooling_lines(x, kernel_size, stride, padding, 1, ceil_mode)
    margins = _each(padding if static(count_include_pad) else 0)
    counts = [((line >= -m) & (line < n + m)).sum(1) for line, m, n in zip(lines, margins, x.shape[-2:])]
    return total(_read(x, _patches(x, lines), False), -1) / (static(divisor_override) or np.outer(*counts))


def _last_axes(normalized_shape: Any) -> tuple[int, ...]:
    return tuple(range(-np.size(static(normalized_shape)), 0))


@defines()
def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Array:
    """Arrays have no width here, so the default eps goes by the narrowest dtype of the job."""
    x = array_of(input)
    eps = min(active().eps, dtypes.eps(dtypes.SINGLE)) if eps is None else eps
    y = x / sqrt(mean(x * x, _last_axes(normalized_shape), keepdims=True) + eps)
    return y if weight is None else y * weight


@defines()
def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Array:
    x = array_of(input)
    y = rms_norm(x - mean(x, _last_axes(normalized_shape), keepdims=True), normalized_shape, weight, eps)
    return y if bias is None else y + bias


@defines()
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Array:
    q, k, v = map(array_of, (query, key, value))
    if static(enable_gqa):
        k, v = (rearranged(x, np.repeat, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ transposed(k)
    scores = scores / sqrt(max(1, q.shape[-1])) if scale is None else scores * scale
    allowed = array_of(np.tri(*scores.shape[-2:], dtype=bool) if static(is_causal) else True)
    if attn_mask is not None and (mask := array_of(attn_mask)).kind == "b":
        allowed = allowed * mask
    elif attn_mask is not None:
        allowed, scores = allowed * equal(equal(mask, -np.inf), 0), scores + mask
    sees = total(allowed, -1, True) > 0
    return where(sees, softmax(where(sees, where(allowed, scores, -np.inf), 0.0)), 0.0) @ v


@defines()
def topk(input: Any, k: Any, dim: Any = -1, largest: Any = True, sorted: Any = True) -> _TopK:
    whole = array_of(input)
    x, axis, sign = whole if whole.ndim else reshaped(whole, (1,)), static(dim), -1 if static(largest) else 1
    charge(SORTING_WORK * x.size)
    values = active().rounded(values_of(x).reshape(-1)).reshape(x.shape)
    missing = values != values  # NaN counts as the largest.
    order = np.argsort(sign * np.where(missing, 0, values), axis, kind="stable")
    order = np.take_along_axis(
        order, np.argsort(sign * np.take_along_axis(missing, order, axis), axis, kind="stable"), axis
    )
    order = order.take(range(static(k)), axis) if whole.ndim else order.reshape(())
    return _TopK(rearranged(x, np.take_along_axis, order, axis) if whole.ndim else whole, Leaf(order))
