"""Operations that rearrange elements: each is linear, and its own rule for tangents, masks and marks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from gradcli.errors import UsageError
from gradcli.graph.node import PRIMITIVES, Node, Shape
from gradcli.graph.primitive import MIXED, Kernel, Maybe, Primitive, Type
from gradcli.ops.constants import scalar, void


class Linear(Primitive):
    """Linear in its first argument; any others are indices."""

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return tangents[0] and node.with_args([tangents[0], *node.args[1:]])


class Move(Linear):
    moves_data = True
    rounds = False

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0] and node.with_args([full_mask(masks[0], node.args[0]), *node.args[1:]])

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return self.kernel(node)(marks[0])


class Reshape(Move):
    is_view = True

    def infer(self, x: Node, shape: Shape) -> Type:
        if prod(shape) != x.size:
            raise UsageError(f"cannot reshape {x.shape}, which has {x.size} elements, to {shape}")
        return shape, x.dtype

    def kernel(self, node: Node) -> Kernel:
        shape = node.shape
        return lambda x: x.reshape(shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [reshape(cotangent, node.args[0].shape)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return reshape(args[0], (size, *node.shape))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        same = (prod(node.args[0].shape[:axis]), node.args[0].shape[axis])
        return next((i for i, size in enumerate(node.shape) if (prod(node.shape[:i]), size) == same), MIXED)


class Transpose(Move):
    is_view = True

    def infer(self, x: Node, order: Shape) -> Type:
        return tuple(x.shape[axis] for axis in order), x.dtype

    def kernel(self, node: Node) -> Kernel:
        order = node.params["order"]
        return lambda x: x.transpose(order)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        order = node.params["order"]
        return [transpose(cotangent, [order.index(axis) for axis in range(len(order))])]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return transpose(args[0], (0, *(axis + 1 for axis in node.params["order"])))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return node.params["order"].index(axis)


class Broadcast(Move):
    is_view = repeats = True

    def infer(self, x: Node, shape: Shape) -> Type:
        if x.ndim > len(shape) or any(have not in (1, want) for have, want in zip(x.shape[::-1], shape[::-1])):
            raise UsageError(f"cannot broadcast shape {x.shape} to {shape}")
        return shape, x.dtype

    def kernel(self, node: Node) -> Kernel:
        shape = node.shape
        return lambda x: np.broadcast_to(x, shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [unbroadcast(cotangent, node.args[0].shape)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return broadcast(align_batch(args[0], node.ndim), (size, *node.shape))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return axis + node.ndim - node.args[0].ndim


def _slices(ranges: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0, 0) for r in ranges)


class Slice(Move):
    """The elements at one range of positions along each axis."""

    is_view = True

    def infer(self, x: Node, ranges: tuple[range, ...]) -> Type:
        return tuple(map(len, ranges)), x.dtype

    def kernel(self, node: Node) -> Kernel:
        key = _slices(node.params["ranges"])
        return lambda x: x[key]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [embed(cotangent, node.params["ranges"], node.args[0].shape)]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return sliced(args[0], (range(size), *node.params["ranges"]))

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        whole = node.params["ranges"][axis] == range(node.args[0].shape[axis]) == range(node.shape[axis])
        return axis if whole else MIXED


class Embed(Move):
    """The transpose of a slice: its argument at those positions, among void zeros."""

    def infer(self, x: Node, ranges: tuple[range, ...], shape: Shape) -> Type:
        return shape, x.dtype

    def kernel(self, node: Node) -> Kernel:
        key, shape = _slices(node.params["ranges"]), node.shape

        def run(x: np.ndarray) -> np.ndarray:
            result = np.zeros_like(x, shape=shape, order="C")
            result[key] = x
            return result

        return run

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [sliced(cotangent, node.params["ranges"])]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return embed(args[0], (range(size), *node.params["ranges"]), (size, *node.shape))

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, node.with_args([full_mask(masks[0], node.args[0])])

    axis_after: Any = Slice.axis_after


class Concatenate(Primitive):
    moves_data = True
    rounds = False

    def infer(self, *parts: Node, axis: int) -> Type:
        first = parts[0].shape
        for part in parts:
            if part.ndim != len(first) or any(a != b for i, (a, b) in enumerate(zip(part.shape, first)) if i != axis):
                raise UsageError(f"cannot join shapes {first} and {part.shape} along axis {axis}")
        return (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :]), parts[0].dtype

    def kernel(self, node: Node) -> Kernel:
        axis = node.params["axis"]
        return lambda *parts: np.concatenate(parts, axis)

    def jvp(self, node: Node, tangents: Maybe) -> Node:
        return node.with_args(tangent or voids_like(arg) for tangent, arg in zip(tangents, node.args))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        axis, start, pieces = node.params["axis"], 0, []
        for arg, wanted in zip(node.args, linear):
            pieces.append(slice_axis(cotangent, axis, start, start + arg.shape[axis]) if wanted else None)
            start += arg.shape[axis]
        return pieces

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return concatenate(all_batched(args, mapped, size), node.params["axis"] + 1)

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, node.with_args(map(full_mask, masks, node.args)) if any(masks) else None

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return self.kernel(node)(*marks)

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return MIXED if axis == node.params["axis"] else axis


RESHAPE, TRANSPOSE, BROADCAST = Reshape("reshape"), Transpose("transpose"), Broadcast("broadcast")
SLICE, EMBED, CONCATENATE = Slice("slice"), Embed("embed"), Concatenate("concatenate")


def reshape(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if x.op is RESHAPE and x.size == prod(shape) and x.args[0].shape:
        x = x.args[0]
    return x if x.shape == shape else RESHAPE(x, shape=shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if x.op is TRANSPOSE:
        x, order = x.args[0], [x.params["order"][axis] for axis in order]
    return x if list(order) == sorted(order) else TRANSPOSE(x, order=tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return transpose(x, order)


def broadcast(x: Node, shape: Sequence[int]) -> Node:
    return x if x.shape == tuple(shape) else BROADCAST(x, shape=tuple(shape))


def unbroadcast(x: Node, shape: Shape) -> Node:
    """Sum over the axes along which `shape` was broadcast."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, (have, want) in enumerate(zip(x.shape, padded)) if have != want)
    return reshape(PRIMITIVES["sum"](x, axes=axes), shape)


def sliced(x: Node, ranges: Sequence[range]) -> Node:
    ranges = tuple(ranges)
    return x if ranges == tuple(map(range, x.shape)) else SLICE(x, ranges=ranges)


def slice_axis(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """`x[start:stop:step]` along one axis."""
    ranges = list(map(range, x.shape))
    ranges[axis] = ranges[axis][start:stop:step]
    return sliced(x, ranges)


def embed(x: Node, ranges: Sequence[range], shape: Shape) -> Node:
    ranges = tuple(ranges)
    return x if ranges == tuple(map(range, shape)) else EMBED(x, ranges=ranges, shape=shape)


def embed_axis(x: Node, axis: int, positions: range, size: int) -> Node:
    """`x` at these positions along one axis of `size`, among void zeros."""
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return embed(x, [positions if place == axis else range(length) for place, length in enumerate(shape)], shape)


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    """Join arrays of one dtype."""
    return parts[0] if len(parts) == 1 else CONCATENATE(*parts, axis=axis % parts[0].ndim)


def flattened(x: Node, batched: bool = False) -> Node:
    """A vector; or with `batched`, a vector for each position along the first axis."""
    return reshape(x, (*x.shape[:batched], prod(x.shape[batched:])))


def joined(parts: Sequence[Node], batched: bool = False) -> Node:
    """Arrays of one dtype, flattened and put end to end."""
    return concatenate([flattened(x, batched) for x in parts], -1)


def split_into(vector: Node, shapes: Sequence[Shape]) -> list[Node]:
    """The inverse of `joined`."""
    edges = pairwise(accumulate(map(prod, shapes), initial=0))
    return [reshape(slice_axis(vector, 0, *ends), shape) for ends, shape in zip(edges, shapes)]


def filled(value: Any, shape: Sequence[int], dtype: np.dtype) -> Node:
    return broadcast(scalar(value, dtype, weak=False), shape)


def voids_like(x: Node) -> Node:
    return broadcast(void(x.dtype), x.shape)


def full_mask(mask: Node | None, x: Node) -> Node:
    """A mask of live elements, written out in the shape of `x`."""
    return broadcast(mask or scalar(True), x.shape)


def align_batch(x: Node, ndim: int) -> Node:
    """Pad a batched array's own axes to `ndim`, so that it broadcasts with its batch axis first."""
    return reshape(x, (x.shape[0], *(1,) * (ndim + 1 - x.ndim), *x.shape[1:]))


def all_batched(args: Sequence[Node], mapped: Sequence[bool], size: int) -> list[Node]:
    return [arg if flag else broadcast(arg, (size, *arg.shape)) for arg, flag in zip(args, mapped)]


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        ndim = max(len(shape), len(result))
        pairs = list(zip((1,) * (ndim - len(result)) + result, (1,) * (ndim - len(shape)) + shape))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise UsageError(f"shapes {result} and {shape} do not broadcast together")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result
