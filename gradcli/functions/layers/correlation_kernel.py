"""The host's kernel for `correlation`: a matrix product for each block of windows.

The windows of a whole batch take many times its memory. A block's stay in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from gradcli.functions.layers.windows import Window
from gradcli.graph.node import Shape

RunTasks: TypeAlias = Callable[[Callable[[int], None], int], None]
IMAGE, WEIGHT, RESPONSE = ROLES = range(3)
_BLOCK_BYTES = 1 << 20
_FEWEST_COLUMNS = 256  # BLAS is slow on a narrower product.
_MOST_TASKS = 16


def in_turn(do: Callable[[int], None], count: int) -> None:
    for task in range(count):
        do(task)


class Blocks:
    """The shapes alone fix the blocks and the tasks, and so the order of every sum."""

    def __init__(
        self, shapes: Sequence[Shape], windows: Sequence[Window], makes: int, dtype: np.dtype, run_tasks: RunTasks
    ) -> None:
        self.shapes, self.windows, self.makes, self.dtype, self.run_tasks = shapes, windows, makes, dtype, run_tasks
        image, weight, (batch, self.groups, self.outputs, height, width) = shapes
        self.terms = prod(weight[2:])
        columns = max(_FEWEST_COLUMNS, _BLOCK_BYTES // max(1, self.groups * self.terms * dtype.itemsize))
        # A block is several whole images, or some rows of one.
        images, cuts = max(1, columns // (height * width)), -(-height * width // columns)
        self.batches = [slice(start, start + images) for start in range(0, batch, images)]
        self.bands = [slice(row, row - (-height // cuts)) for row in range(0, height, -(-height // cuts))]
        # Each task has its own images, and for the weight its own total, which must not outweigh those images.
        affordable = prod(image) // max(1, prod(weight)) if makes == WEIGHT else batch
        self.tasks = max(1, min(_MOST_TASKS, len(self.batches), affordable))

    def run(self, *given: Any) -> Any:
        if not all(map(prod, self.shapes)):
            return np.zeros(self.shapes[self.makes], self.dtype)
        arrays = [*given[: self.makes], np.empty(self.shapes[self.makes], self.dtype), *given[self.makes :]]
        image, weight, response = *arrays[:2], np.ascontiguousarray(arrays[2])
        if self.makes == WEIGHT:
            matrices = np.zeros((self.tasks, self.groups, self.outputs, self.terms), self.dtype)
        else:
            matrices = np.ascontiguousarray(weight).reshape(1, self.groups, self.outputs, self.terms)

        def do(task: int) -> None:
            for some in self.batches[task :: self.tasks]:
                self._images(image[some], matrices[task % len(matrices)], response[some].transpose(1, 2, 0, 3, 4))

        self.run_tasks(do, self.tasks)
        if self.makes == WEIGHT:
            weight[...] = matrices.sum(0).reshape(weight.shape)
        return arrays[self.makes]

    def _images(self, image: Any, matrix: Any, response: Any) -> None:
        """Some images, the weight as (g, o, terms), and the response as (g, o, n, stops down, stops across)."""
        inside, windows = self._padded(image.shape)
        if self.makes != IMAGE:
            inside[...] = image
        for band in self.bands:
            block, answers = windows[..., band, :], response[..., band, :]
            given = answers.reshape(self.groups, self.outputs, -1)  # For one image it is a view.
            if self.makes == RESPONSE:
                np.matmul(matrix, self._columns(block), out=given)
                if len(image) > 1:
                    answers[...] = given.reshape(answers.shape)
                continue
            if self.makes == WEIGHT:
                matrix += given @ self._columns(block).mT
                continue
            product = np.matmul if self.outputs > 1 else np.multiply  # BLAS takes no product of one term.
            shares = product(matrix.mT, given).reshape(block.shape)
            for i, j in np.ndindex(block.shape[2:4]):  # Windows overlap, but no two have one tap on the same element.
                block[:, :, i, j] += shares[:, :, i, j]
        if self.makes == IMAGE:
            image[...] = inside

    def _padded(self, shape: Shape) -> tuple[Any, Any]:
        """Two views of zeros: the place of images, and the windows as (g, c, taps, taps, n, stops, stops)."""
        (n, g, c, height, width), (down, across) = shape, self.windows
        sides = down.before + height + down.after, across.before + width + across.after
        padded = np.zeros((n, g, c, *sides), self.dtype)
        image, group, channel, row, column = padded.strides
        taps, stops = (row * down.dilation, column * across.dilation), (row * down.stride, column * across.stride)
        sizes = g, c, down.taps, across.taps, n, down.stops(height), across.stops(width)
        windows = np.ndarray(sizes, self.dtype, padded, 0, (group, channel, *taps, image, *stops))
        return padded[..., down.before : down.before + height, across.before : across.before + width], windows

    def _columns(self, block: Any) -> Any:
        """A copy of windows as (g, terms, stops)."""
        return np.ascontiguousarray(block).reshape(self.groups, self.terms, -1)
