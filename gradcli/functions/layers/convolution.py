"""Linear layers: dense, and convolutional."""

from __future__ import annotations

from typing import Any

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_choice, as_int, widened
from gradcli.functions.layers.correlation import correlated
from gradcli.functions.layers.windows import Window, per_axis
from gradcli.functions.products import matmul
from gradcli.functions.registry import function
from gradcli.graph.node import Node
from gradcli.ops.elementwise import promoted
from gradcli.ops.shapes import broadcast, reshape, transpose


@function("layers", "linear(T, R, v)", "linear(x, y)")
@widened
def linear(input: Any, weight: Any, bias: Any = None) -> Node:
    """input @ weight.T + bias, for a weight of shape (outputs, inputs)."""
    x, w = as_array(input), as_array(weight)
    if w.ndim not in (1, 2) or x.shape[-1:] != w.shape[-1:]:
        hint = "the weight is (outputs, inputs), and the input (..., inputs)"
        raise UsageError(f"linear: a weight of shape {w.shape} does not fit an input of shape {x.shape}", hint=hint)
    y = matmul(x, transpose(w, range(w.ndim)[::-1]))
    if bias is None:
        return y
    broadcast(as_array(bias), y.shape)  # This refuses a bias that would enlarge the result.
    return y + as_array(bias)


def _margins(padding: Any, windows: list[Window]) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(margin, margin) for margin in per_axis(padding, len(windows), "padding", least=0)]
    if as_choice(padding, "padding", ("valid", "same")) == "valid":
        return [(0, 0)] * len(windows)
    if any(window.stride > 1 for window in windows):
        raise UsageError("padding='same' needs a stride of 1", hint="give the padding as numbers")
    return [((window.reach - 1) // 2, window.reach // 2) for window in windows]


def _convolved(
    axes: int, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Node:
    name, sizes = f"conv{axes}d", ("length", "height, width")[axes - 1]
    x, w = promoted(as_array(input), as_array(weight))
    groups = as_int(groups, "groups", least=1)
    is_shaped = x.ndim - axes in (1, 2) and w.ndim == axes + 2 and all(w.shape[2:])
    if not is_shaped or x.shape[-axes - 1] != groups * w.shape[1] or w.shape[0] % groups:
        raise UsageError(
            f"{name}: a weight of shape {w.shape} does not fit an input of shape {x.shape} with groups={groups}",
            hint=f"the input is ([batch,] channels, {sizes}), and the weight (outputs, channels/groups, {sizes})",
        )
    if x.is_bool:
        raise UsageError(f"{name} is not defined for bool values")
    windows = list(map(Window, w.shape[2:], per_axis(stride, axes, "stride"), per_axis(dilation, axes, "dilation")))
    windows = [window._replace(before=m[0], after=m[1]) for window, m in zip(windows, _margins(padding, windows))]
    if min(map(Window.stops, windows, x.shape[-axes:])) < 1:
        reach = tuple(window.reach for window in windows)
        raise UsageError(f"{name}: the kernel covers {reach}, which does not fit {x.shape[-axes:]} and its padding")
    # A signal is an image of width 1, and one without a batch is a batch of 1.
    batch, thin = x.shape[: -axes - 1], (1,) * (2 - axes)
    image = reshape(x, (*(batch or (1,)), groups, w.shape[1], *x.shape[-axes:], *thin))
    filters = reshape(w, (groups, w.shape[0] // groups, *w.shape[1:], *thin))
    response = correlated(image, filters, (*windows, *[Window(1, 1)] * len(thin)))
    y = reshape(response, (*batch, w.shape[0], *response.shape[3 : 3 + axes]))
    if bias is None:
        return y
    if (b := as_array(bias)).shape != w.shape[:1]:
        raise UsageError(f"{name}: the bias must have shape {w.shape[:1]}, one for each output channel, not {b.shape}")
    return y + reshape(b, (b.size, *(1,) * axes))


@function(
    "layers",
    "conv1d(R, T[..., :2], x[:2])",
    "conv1d(T, R[:, None], stride=2, padding=3, dilation=2, groups=3)",
    "conv1d(ravel(T)[None], ravel(T)[None, None, :18], padding='same')",
)
@widened
def conv1d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Node:
    """Cross-correlation of ([batch,] channels, length) with (outputs, channels/groups, taps). The padding is zeros: a
    number, 'valid' or 'same'."""
    return _convolved(1, input, weight, bias, stride, padding, dilation, groups)


@function(
    "layers",
    "conv2d(T, R.reshape(1, 2, 2, 3), padding='same')",
    "conv2d(T[None], T.reshape(4, 1, 3, 2), x, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)",
)
@widened
def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> Node:
    """As conv1d, on ([batch,] channels, height, width). The stride, padding and dilation may be pairs."""
    return _convolved(2, input, weight, bias, stride, padding, dilation, groups)
