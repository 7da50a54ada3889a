"""Pooling over the last two axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gradcli.dtypes import INT
from gradcli.errors import UsageError
from gradcli.functions.arguments import as_array, as_flag, as_inexact, as_int, as_real, widened
from gradcli.functions.layers.windows import Window, per_axis, unfolded
from gradcli.functions.reduce import at_ties_of
from gradcli.functions.registry import function
from gradcli.graph.node import Node, Shape
from gradcli.ops.arithmetic import equal, isnan, keep, where
from gradcli.ops.constants import constant
from gradcli.ops.elementwise import cast
from gradcli.ops.reductions import MAX, MIN, SUM
from gradcli.ops.shapes import reshape

_TAPS = (0, 1)  # the axes of `unfolded` that run over one window


class _Pool:
    """The windows over an image, and where their taps fall."""

    def __init__(self, name: str, x: Node, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> None:
        if x.ndim not in (3, 4):
            raise UsageError(f"{name} takes ([batch,] channels, height, width), not an array of shape {x.shape}")
        taps = per_axis(size, 2, "kernel_size")
        strides = taps if stride is None or stride in ((), []) else per_axis(stride, 2, "stride")
        unpadded = map(Window, taps, strides, per_axis(dilation, 2, "dilation"))
        self.padding, self.x = per_axis(padding, 2, "padding", least=0), x
        self.windows: list[Window] = []
        self.places: list[np.ndarray] = []  # for each axis, (taps, stops) positions in the image, or beside it
        for window, margin, length in zip(unpadded, self.padding, x.shape[-2:]):
            if 2 * margin > window.taps:
                raise UsageError(f"{name}: the padding {margin} is more than half of the kernel's size {window.taps}")
            stops = window.stops(length + 2 * margin)
            if as_flag(ceil_mode, "ceil_mode"):  # A last window may overhang, if it starts before the padding does.
                stops = window.stops(length + 2 * margin + window.stride - 1)
                stops -= (stops - 1) * window.stride >= length + margin
            if stops < 1 or not length:
                raise UsageError(f"{name}: the kernel covers {window.reach}, which does not fit a side of {length}")
            last = (stops - 1) * window.stride + window.reach
            self.windows.append(window._replace(before=margin, after=max(0, last - margin - length)))
            starts = np.arange(stops) * window.stride - margin
            self.places.append(np.add.outer(np.arange(window.taps) * window.dilation, starts))

    def within(self, margins: Shape = (0, 0)) -> list[np.ndarray]:
        """For each axis, which taps fall on the image or these margins."""
        sides = zip(self.places, margins, self.x.shape[-2:])
        return [(places >= -margin) & (places < length + margin) for places, margin, length in sides]

    def aligned(self, tables: list[np.ndarray]) -> tuple[Node, Node]:
        """A table of (taps, stops) for each axis, shaped to broadcast against the unfolded image."""
        (down, across), ones = tables, (1,) * (self.x.ndim - 2)
        return (
            constant(down.reshape(len(down), 1, *ones, -1, 1)),
            constant(across.reshape(1, len(across), *ones, 1, -1)),
        )


@function("layers", "max_pool2d(T, 2)**2", "max_pool2d(T[None], (2, 3), 2, 1, ceil_mode=True)*a")
def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Any:
    """The largest element of each window; with return_indices, also its place in the flattened image. At a tie the
    first takes the whole derivative."""
    x = as_real(input, "max_pool2d")
    if x.is_bool:
        raise UsageError("max_pool2d is not defined for bool values")
    pool = _Pool("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    taps, (row, column) = unfolded(x, pool.windows), pool.aligned(pool.places)
    place, lowest = row * x.shape[-1] + column, -np.inf if x.is_inexact else int(np.iinfo(x.dtype).min)
    on_image = None
    if any(window.before or window.after for window in pool.windows):
        down, across = pool.aligned(pool.within())
        taps = where(on_image := down & across, taps, lowest)
    top = MAX(taps, axes=_TAPS)
    wins = equal(taps, top) | isnan(taps) if x.is_inexact else equal(taps, top)
    wins = wins & on_image if on_image else wins
    first = MIN(where(wins, place, x.shape[-2] * x.shape[-1]), axes=_TAPS)
    if x.is_inexact:
        value = SUM(keep(wins & equal(place, first), taps), axes=_TAPS)
        if not all(taps_on_image.any(0).all() for taps_on_image in pool.within()):  # A dilated window can miss it.
            value = where(top <= lowest, top, value)
        top = at_ties_of(value, top)
    return (top, cast(first, INT)) if as_flag(return_indices, "return_indices") else top


@function(
    "layers", "avg_pool2d(T, 2)**2", "avg_pool2d(T[None]**2, (2, 3), 2, 1, ceil_mode=True, count_include_pad=False)"
)
@widened
def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Node:
    """The mean of each window of ([batch,] channels, height, width). The stride defaults to the kernel's size."""
    x = as_inexact(as_array(input))
    pool = _Pool("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    total = SUM(unfolded(x, pool.windows), axes=_TAPS)
    if divisor_override is not None:
        if not (divisor := as_int(divisor_override, "divisor_override")):
            raise UsageError("divisor_override must not be 0")
        return total / divisor
    counted = pool.within(pool.padding if as_flag(count_include_pad, "count_include_pad") else (0, 0))
    down, across = (taps.sum(0) for taps in counted)
    if np.ptp(down) == np.ptp(across) == 0:
        return total / int(down[0] * across[0])
    return total / cast(reshape(constant(down), (len(down), 1)) * constant(across), x.dtype)
