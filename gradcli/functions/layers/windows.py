"""The windows that convolution and pooling slide over the last axes of an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gradcli.errors import UsageError
from gradcli.functions.arguments import as_ints
from gradcli.graph.node import Node, Shape
from gradcli.ops.constants import iota
from gradcli.ops.indexing import GATHER
from gradcli.ops.shapes import concatenate, embed_axis, move_axis, reshape, slice_axis

_MOST_SLICES = 16  # A longer window is gathered, so that the graph stays small.


class Window(NamedTuple):
    """How a window moves along one axis."""

    taps: int
    stride: int
    dilation: int = 1
    before: int = 0  # The axis has this many zeros before it,
    after: int = 0  # and this many after.

    @property
    def reach(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def stops(self, length: int) -> int:
        """In how many places it fits."""
        return (self.before + length + self.after - self.reach) // self.stride + 1


def per_axis(value: Any, count: int, what: str, least: int = 1) -> Shape:
    """An argument that is one number, or one for each axis."""
    numbers = as_ints(value, what, least)
    if len(numbers) not in (1, count):
        raise UsageError(f"{what} must be one number{f' or {count}' * (count > 1)}, not {len(numbers)} numbers")
    return numbers * (count // len(numbers))


def unfolded(x: Node, windows: Sequence[Window]) -> Node:
    """Every window, as (..., height, width) -> (taps down, taps across, ..., stops down, stops across)."""
    for from_end, window in enumerate(reversed(windows), 1):
        axis = x.ndim - from_end
        stops, end = window.stops(x.shape[axis]), window.before + x.shape[axis]
        x = embed_axis(x, axis, range(window.before, end), end + window.after)
        if window.taps > _MOST_SLICES:
            places = reshape(iota(window.taps) * window.dilation, (window.taps, 1)) + iota(stops) * window.stride
            x = move_axis(GATHER(move_axis(x, axis, 0), places), 1, axis + 1)
        else:
            starts, extent = range(0, window.reach, window.dilation), (stops - 1) * window.stride + 1
            taps = [slice_axis(x, axis, start, start + extent, window.stride) for start in starts]
            x = concatenate([reshape(tap, (1, *tap.shape)) for tap in taps], 0)
    return x
