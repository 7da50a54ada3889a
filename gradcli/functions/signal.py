"""Functions of sampled signals: interpolation, convolution and the discrete Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gradcli.dtypes import INT, complex_dtype, real_dtype
from gradcli.errors import UsageError
from gradcli.functions.arguments import (
    as_array,
    as_axis,
    as_choice,
    as_inexact,
    as_int,
    as_operand,
    as_real,
    widened,
)
from gradcli.functions.registry import function
from gradcli.functions.transcendental import sqrt
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Maybe
from gradcli.ops.arithmetic import equal, minimum, nonzero_or_one, real, where
from gradcli.ops.constants import iota
from gradcli.ops.contraction import contract
from gradcli.ops.elementwise import cast, promoted
from gradcli.ops.indexing import GATHER, SCATTER, axis_positions
from gradcli.ops.markers import AT_KINK, kink, require
from gradcli.ops.reductions import ANY, AlongAxis, reduce_keeping
from gradcli.ops.shapes import Linear, broadcast, embed_axis, filled, full_mask, reshape, slice_axis

_SHORT_FILTER = 8  # up to here a convolution is a sum of shifted copies, which fuse into one loop
_BLOCK = 128


def _interval(x: Node, knots: Node) -> Node:
    """By bisection, the last interval between knots that starts at or before each x; else the first."""
    start, last = filled(0, x.shape, INT), knots.size - 2
    for bit in reversed(range(last.bit_length())):
        further = minimum(start + (1 << bit), last)
        start = where(GATHER(knots, further) <= x, further, start)
    return start


@function("reduce", "interp(x, cumsum(p) - 1.03, y)", "interp(3*R, cumsum(p) - 1.03, z, left=a, right=2)")
@widened
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    """Linear interpolation through the points (xp, fp). xp must not decrease."""
    x, knots = promoted(*[as_real(as_inexact(value), "the x of interp") for value in (x, xp)])
    heights = as_inexact(fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise UsageError(f"interp needs xp and fp as vectors of one length, not {knots.shape} and {heights.shape}")
    if knots.size == 1:
        knots, heights = broadcast(knots, (2,)), broadcast(heights, (2,))
    rising = slice_axis(knots, 0, None, -1) <= slice_axis(knots, 0, 1, None)
    knots = require(knots, rising, UsageError, "the xp of interp must not decrease", "order the points with argsort")
    start = _interval(x, knots)
    x0, x1, f0, f1 = (GATHER(values, place) for values in (knots, heights) for place in (start, start + 1))
    share = where(equal(x0, x1) & equal(x, x1), 1, (x - x0) / nonzero_or_one(x1 - x0))
    share = kink(share, equal(x, x0) | equal(x, x1), AT_KINK)
    inside = where(share < 1, f0, f1) + (share - cast(share >= 1, share.dtype)) * (f1 - f0)  # exact at the last knot
    below, above = (end if given is None else as_operand(given) for end, given in ((f0, left), (f1, right)))
    return where(x < x0, below, where(x > x1, above, inside))


def _convolved_in_blocks(signal: Node, taps: Node) -> Node:
    """Each block of the signal times the taps' Toeplitz matrix, and the overlapping results added up."""
    size = min(taps.size, _BLOCK)
    count, reach = -(-signal.size // size), size + taps.size - 1
    blocks = reshape(embed_axis(signal, 0, range(signal.size), count * size), (count, size))
    padded = embed_axis(taps, 0, range(size - 1, reach), reach + size - 1)
    toeplitz = GATHER(padded, iota(reach) + (size - 1) - reshape(iota(size), (size, 1)))
    places = reshape(iota(count) * size, (count, 1)) + iota(reach)
    return SCATTER(contract(blocks, toeplitz, "bi", "ij", "bj"), places, shape=(count * size + taps.size - 1,))


@function(
    "reduce", "convolve(x, v)", "convolve(v, ravel(R), 'same')", "convolve(ravel(T), ravel(A), mode='valid')"
)  # fmt: skip
@widened
def convolve(a: Any, v: Any, mode: Any = "full") -> Node:
    """The convolution of two vectors; mode is 'full', 'same' or 'valid'."""
    pair = promoted(as_array(a), as_array(v))
    if any(x.ndim > 1 or not x.size for x in pair):
        raise UsageError(f"convolve needs two vectors that are not empty, not {pair[0].shape} and {pair[1].shape}")
    taps, signal = sorted((reshape(x, (x.size,)) for x in pair), key=lambda x: x.size)
    m, n = taps.size, signal.size
    windows = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}
    start, length = windows[as_choice(mode, "mode", windows)]
    if m > _SHORT_FILTER:
        return slice_axis(_convolved_in_blocks(signal, taps), 0, start, start + length)
    padded = embed_axis(signal, 0, range(m - 1 - start, m - 1 - start + n), length + m - 1)
    shifted = (slice_axis(padded, 0, m - 1 - k, m - 1 - k + length) for k in range(m))
    return reduce(add, (slice_axis(taps, 0, k, k + 1) * copy for k, copy in enumerate(shifted)))


class Fourier(AlongAxis, Linear):
    """The unscaled transform of a complex array; with `inverse`, by exp(+2j*pi*j*k/n)."""

    def kernel(self, node: Node) -> Kernel:
        axis = node.params["axis"]
        if node.params["inverse"]:
            return lambda x: np.fft.ifft(x, axis=axis, norm="forward")
        return lambda x: np.fft.fft(x, axis=axis)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [self(cotangent, axis=node.params["axis"], inverse=not node.params["inverse"])]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        if not masks[0]:
            return node, None
        return node, reduce_keeping(ANY, full_mask(masks[0], node), (node.params["axis"],))


FFT = Fourier("fft")


def _resized(x: Node, axis: int, size: int) -> Node:
    x = slice_axis(x, axis, 0, size)
    return embed_axis(x, axis, range(x.shape[axis]), size)


def _transformed(a: Any, n: Any, axis: Any, norm: Any, inverse: bool) -> Node:
    x = as_inexact(a)
    axis = as_axis(axis, x.ndim)
    size = as_int(x.shape[axis] if n is None else n, "the number of points", least=1)
    y = FFT(cast(_resized(x, axis, size), complex_dtype(x.dtype)), axis=axis, inverse=inverse)
    scaling = as_choice(norm, "norm", (None, "backward", "ortho", "forward"))
    if scaling == "ortho":
        return y / sqrt(cast(size, real_dtype(y.dtype)))
    return y / size if (scaling == "forward") != inverse else y


@function("linear algebra", "fft(z*z)", "fft(T, n=5, axis=1, norm='ortho')")
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Node:
    """The discrete Fourier transform, of the array cut or padded to n points."""
    return _transformed(a, n, axis, norm, inverse=False)


@function("linear algebra", "ifft(z*z)", "ifft(R, 3, norm='forward')")
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Node:
    """The inverse of fft."""
    return _transformed(a, n, axis, norm, inverse=True)


@function("linear algebra", "rfft(x*x)", "rfft(T, axis=1, norm='forward')")
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Node:
    """The first n//2 + 1 terms of the fft of a real array."""
    y = _transformed(as_real(a, "rfft"), n, axis, norm, inverse=False)
    axis = as_axis(axis, y.ndim)
    return slice_axis(y, axis, 0, y.shape[axis] // 2 + 1)


@function("linear algebra", "irfft(z*z)", "irfft(z*R, n=5, axis=0, norm='ortho')")
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Node:
    """The inverse of rfft: n real points, by default 2*(m - 1) from m terms."""
    x = as_inexact(a)
    axis = as_axis(axis, x.ndim)
    size = as_int(2 * (x.shape[axis] - 1) if n is None else n, "the number of points", least=1)
    x = slice_axis(x, axis, 0, size // 2 + 1)
    frequency = axis_positions(x.shape, axis)
    # Each term stands for its conjugate too, except those that are their own.
    y = _transformed(where(equal(frequency, 0) | equal(2 * frequency, size), x, 2 * x), size, axis, norm, inverse=True)
    return real(y)
