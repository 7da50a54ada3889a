"""The primitive under conv1d and conv2d.

Three arrays take part, and the primitive makes any one of them from the other two, so it is its own transpose:

    image     (n, g, c, height, width)            n: the batch        g: the groups
    weight    (g, o, c, taps down, taps across)   c: a group's input channels
    response  (n, g, o, stops down, stops across) o: a group's output channels

The response is the sum over c and the taps of the weight times the image's window. There is no padding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gradcli.derive.reverse import transpose_linear
from gradcli.functions.layers.windows import Window, unfolded
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type, placeholder
from gradcli.ops.arithmetic import conj
from gradcli.ops.contraction import PRODUCTS_PER_ELEMENT, Contract, contract
from gradcli.ops.shapes import move_axis, reshape

IMAGE, WEIGHT, RESPONSE = ROLES = range(3)
_LABELS = ("ngchw", "gocij", "ngoyx")
_UNFOLDED = "ijngcyx"
_BLOCK_BYTES = 1 << 20  # The windows are written out this much at a time, so that they stay in the cache.
_FEWEST_COLUMNS = 256  # BLAS is slow on a narrower product.
_MOST_TASKS = 16


def _given(makes: int) -> list[int]:
    return [role for role in ROLES if role != makes]


def _shapes(node: Node) -> list[Shape]:
    shapes = [arg.shape for arg in node.args]
    shapes.insert(node.params["makes"], node.shape)
    return shapes


def _in_turn(do: Callable[[int], None], count: int) -> None:
    for task in range(count):
        do(task)


class Correlation(Primitive):
    """`makes` is the role of the result, and the arguments have the other two roles, in order."""

    composite = has_kernel = True
    jvp = Contract.jvp

    def infer(self, a: Node, b: Node, makes: int, shape: Shape, windows: tuple[Window, ...]) -> Type:
        return shape, a.dtype

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        place, roles = linear.index(True), _given(node.params["makes"])
        known = {node.params["makes"]: cotangent, roles[1 - place]: conj(node.args[1 - place])}
        params = {**node.params, "makes": roles[place], "shape": node.args[place].shape}
        share = self(*[known[role] for role in sorted(known)], **params)
        return [share if flag else None for flag in linear]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        """The cases join the one axis that just the mapped arrays share."""
        makes = node.params["makes"]
        sharing = {makes, *(role for role, flag in zip(_given(makes), mapped) if flag)}
        label = next(label for label in "ngco" if sharing == {role for role in ROLES if label in _LABELS[role]})

        def longer(shape: Shape, axis: int) -> Shape:
            return (*shape[:axis], size * shape[axis], *shape[axis + 1 :])

        def joined(x: Node, role: int) -> Node:
            axis = _LABELS[role].index(label)
            return reshape(move_axis(x, 0, axis), longer(x.shape[1:], axis))

        axis = _LABELS[makes].index(label)
        operands = [joined(x, role) if role in sharing else x for x, role in zip(args, _given(makes))]
        result = self(*operands, **{**node.params, "shape": longer(node.shape, axis)})
        return move_axis(reshape(result, (*node.shape[:axis], size, *node.shape[axis:])), axis, 0)

    def cost(self, node: Node) -> int:
        _, weight, response = _shapes(node)
        return prod(response) * prod(weight[2:]) // PRODUCTS_PER_ELEMENT

    def expand(self, node: Node) -> Node:
        (a, b), makes, windows = node.args, node.params["makes"], node.params["windows"]
        if makes != IMAGE:
            return contract(unfolded(a, windows), b, _UNFOLDED, _LABELS[_given(makes)[1]], _LABELS[makes])
        image, spread = placeholder(node.shape, node.dtype), contract(a, b, *_LABELS[1:], _UNFOLDED)
        (folded,) = transpose_linear([unfolded(image, windows)], [image], [spread])
        assert folded is not None
        return folded

    def kernel(self, node: Node, run_tasks: Callable[[Callable[[int], None], int], None] = _in_turn) -> Kernel:
        """A matrix product for each block of windows. The shapes alone fix the tasks, and so the order of every sum."""
        makes, (down, across) = node.params["makes"], node.params["windows"]
        image_shape, weight_shape, (batch, groups, outputs, height, width) = _shapes(node)
        terms = prod(weight_shape[2:])
        columns = max(_FEWEST_COLUMNS, _BLOCK_BYTES // max(1, groups * terms * node.dtype.itemsize))
        images, rows = max(1, columns // (height * width)), -(-height // -(-height * width // columns))
        # Each task has its own images, and for the weight its own total, which must not outweigh those images.
        starts = range(0, batch, images)
        affordable = prod(image_shape) // max(1, node.size) if makes == WEIGHT else batch
        tasks = max(1, min(_MOST_TASKS, len(starts), affordable))

        def run(*given: Any) -> Any:
            result = np.zeros((tasks, *node.shape) if makes == WEIGHT else node.shape, node.dtype)
            if not all(array.size for array in (result, *given)):
                return np.zeros(node.shape, node.dtype)
            arrays = [*given[:makes], result, *given[makes:]]
            image, weight, response = arrays
            n, g, c, h, w = image.strides
            strides = g, c, h * down.dilation, w * across.dilation, n, h * down.stride, w * across.stride
            windows = as_strided(image, (groups, *weight_shape[2:], batch, height, width), strides)
            response = response.transpose(1, 2, 0, 3, 4)
            matrix = np.ascontiguousarray(weight).reshape(-1, groups, outputs, terms)

            def do(task: int) -> None:
                for start in starts[task::tasks]:
                    for row in range(0, height, rows):
                        block = ..., slice(start, start + images), slice(row, row + rows), slice(None)
                        _BLOCKS[makes](windows[block], matrix[task if makes == WEIGHT else 0], response[block])

            run_tasks(do, tasks)
            return result.sum(0) if makes == WEIGHT else result

        return run


def _columns(block: Any, groups_and_rows: Shape) -> Any:
    return np.ascontiguousarray(block).reshape(*groups_and_rows, -1)


def _add_to_image(windows: Any, matrix: Any, response: Any) -> None:
    shares = (matrix.mT @ _columns(response, matrix.shape[:2])).reshape(windows.shape)
    for i, j in np.ndindex(windows.shape[2:4]):  # Windows overlap, but no two have the same tap on one element.
        windows[:, :, i, j] += shares[:, :, i, j]


def _add_to_weight(windows: Any, matrix: Any, response: Any) -> None:
    matrix += _columns(response, matrix.shape[:2]) @ _columns(windows, matrix.shape[::2]).mT


def _write_response(windows: Any, matrix: Any, response: Any) -> None:
    response[...] = (matrix @ _columns(windows, matrix.shape[::2])).reshape(response.shape)


_BLOCKS = (_add_to_image, _add_to_weight, _write_response)
CORRELATION = Correlation("correlation")


def correlated(image: Node, weight: Node, windows: tuple[Window, ...]) -> Node:
    """The response."""
    shape = (*image.shape[:2], weight.shape[1], *map(Window.stops, windows, image.shape[3:]))
    node = CORRELATION(image, weight, makes=RESPONSE, shape=shape, windows=windows)
    return node if node.is_inexact else CORRELATION.expand(node)  # The expansion reports integers that wrap around.
