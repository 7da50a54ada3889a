"""PyTorch's functions that make or rearrange tensors, and the methods that have no function."""

from __future__ import annotations

from itertools import accumulate, pairwise
from math import prod
from typing import Any

from gradcli.errors import UsageError
from gradcli.pasted.host import Host, Table, Translation, unary
from gradcli.pasted.torch_math import TORCH, typed

METHODS = Table()

TORCH.same("detach=stop_gradient ravel t=transpose", unary)
TORCH["clone"] = METHODS["contiguous"] = METHODS["cpu"] = METHODS["cuda"] = lambda g, input: input
TORCH["numel"] = lambda g, input: g.operand(input).size
TORCH["reshape"] = lambda g, input, shape: g.reshape(input, shape)
TORCH["permute"] = lambda g, input, dims: g.transpose(input, dims)
TORCH["unsqueeze"] = lambda g, input, dim: g.expand_dims(input, g.whole(dim, "dim"))
TORCH["movedim"] = TORCH["moveaxis"] = lambda g, input, source, destination: g.moveaxis(input, source, destination)
TORCH["broadcast_to"] = lambda g, input, size: g.broadcast_to(input, size)
TORCH["flip"] = lambda g, input, dims: g.flip(input, dims)
TORCH["roll"] = lambda g, input, shifts, dims=None: g.roll(input, shifts, None if dims in ((), []) else dims)
TORCH["tile"] = lambda g, input, dims: g.tile(input, dims)
TORCH["repeat_interleave"] = lambda g, input, repeats, dim=None: g.repeat(input, repeats, dim)
TORCH["diagonal"] = lambda g, input, offset=0, dim1=0, dim2=1: g.diagonal(input, offset, dim1, dim2)
TORCH.same("tril triu diag", lambda name: lambda g, input, diagonal=0: g.functions[name](input, diagonal))
TORCH.same(
    "cat=concatenate concat concatenate stack",
    lambda name: lambda g, tensors, dim=0: g.functions[name](tensors, g.whole(dim, "dim")),
)
TORCH.same("hstack vstack column_stack", lambda name: lambda g, tensors: g.functions[name](tensors))
TORCH["take"] = lambda g, input, index: g.take(input, index)
TORCH["take_along_dim"] = lambda g, input, indices, dim: g.take_along_axis(input, indices, g.axis(input, dim))
TORCH["index_select"] = lambda g, input, dim, index: _scalar_stays(g, input, g.take(input, g.ravel(index), dim))
TORCH["masked_fill"] = lambda g, input, mask, value: g.where(mask, value, input)


def _scalar_stays(g: Host, x: Any, result: Any) -> Any:
    return result if g.operand(x).ndim else g.reshape(result, ())


@TORCH.enter
def transpose(g: Host, input: Any, dim0: Any, dim1: Any) -> Any:
    first, second = g.axis(input, dim0), g.axis(input, dim1)
    return input if first == second else g.swapaxes(input, first, second)


TORCH["swapaxes"] = TORCH["swapdims"] = transpose


@TORCH.enter
def squeeze(g: Host, input: Any, dim: Any = None) -> Any:
    """An axis that is longer than 1 stays."""
    x = g.operand(input)
    axes = range(x.ndim) if dim is None else [g.axis(x, each) for each in g.wholes(dim, "dim")]
    return g.reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


@TORCH.enter
def flatten(g: Host, input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    shape, start, stop = g.operand(input).shape, g.axis(input, start_dim), g.axis(input, end_dim) + 1
    if start >= stop:
        raise UsageError("start_dim must not come after end_dim")
    return g.reshape(input, (*shape[:start], prod(shape[start:stop]), *shape[stop:]))


@TORCH.enter
def unflatten(g: Host, input: Any, dim: Any, sizes: Any) -> Any:
    shape, axis = g.operand(input).shape, g.axis(input, dim)
    return g.reshape(input, (*shape[:axis], *g.wholes(sizes, "a size"), *shape[axis + 1 :]))


def _length(g: Host, x: Any, dim: Any) -> int:
    if not g.operand(x).ndim:
        raise UsageError("a scalar has no axis")
    return g.operand(x).shape[g.axis(x, dim)]


@TORCH.enter
def split(g: Host, tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> tuple[Any, ...]:
    """By the size of the pieces, where ours goes by their number."""
    length, front = _length(g, tensor, dim), (slice(None),) * g.axis(tensor, dim)
    sizes = g.wholes(split_size_or_sections, "a size")
    if not isinstance(g.known(split_size_or_sections), list | tuple) and sizes[0] > 0:
        sizes = tuple(min(sizes[0], length - start) for start in range(0, max(1, length), sizes[0]))
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise UsageError(f"pieces of the sizes {sizes} do not make up an axis of {length}")
    return tuple(g.index(tensor, (*front, slice(*ends))) for ends in pairwise(accumulate(sizes, initial=0)))


@TORCH.enter
def chunk(g: Host, input: Any, chunks: Any, dim: Any = 0) -> tuple[Any, ...]:
    if (count := g.whole(chunks, "chunks")) < 1:
        raise UsageError("chunks must be at least 1")
    return split(g, input, -(-_length(g, input, dim) // count) or [0] * count, dim)


@TORCH.enter
def unbind(g: Host, input: Any, dim: Any = 0) -> tuple[Any, ...]:
    return tuple(g.index(input, (*(slice(None),) * g.axis(input, dim), i)) for i in range(_length(g, input, dim)))


@TORCH.enter
def gather(g: Host, input: Any, dim: Any, index: Any) -> Any:
    """The index does not broadcast: along another axis it may be shorter, and then reads the start."""
    x, places, axis = g.operand(input), g.operand(index), g.axis(input, dim)
    if not x.ndim or x.ndim != places.ndim:
        raise UsageError(f"gather needs an index with as many axes as the input, not {places.shape} for {x.shape}")
    key = tuple(slice(None if other == axis else size) for other, size in enumerate(places.shape))
    return g.take_along_axis(g.index(x, key), places, axis)


def _made(g: Host, x: Any, dtype: Any) -> Any:
    """A new tensor. Floats are single precision unless a dtype is given."""
    return typed(g, x, dtype or {"float64": "float32", "complex128": "complex64"}.get(g.dtype(x)))


def _filled(name: str) -> Translation:
    return lambda g, *size, dtype=None, device=None: _made(g, g.functions[name](g.wholes(size, "a size")), dtype)


def _filled_like(name: str) -> Translation:
    return lambda g, input, *, dtype=None, device=None: g.functions[name](input, dtype)


def _counted(name: str) -> Translation:
    return lambda g, *numbers, dtype=None, device=None: _made(g, g.functions[name](*numbers), dtype)


TORCH.same("zeros ones", _filled)
TORCH.same("zeros_like ones_like", _filled_like)
TORCH.same("arange eye full", _counted)
TORCH["linspace"] = lambda g, start, end, steps, *, dtype=None, device=None: _made(
    g, g.linspace(start, end, steps), dtype
)


@TORCH.enter
def tensor(g: Host, data: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array keeps its dtype."""
    is_array = not isinstance(data, list | tuple) and g.operand(data).ndim
    return (typed if is_array else _made)(g, g.stop_gradient(g.operand(data)), dtype)


METHODS.same(
    "float=float32 double=float64 half=float16 bfloat16 long=int64 int=int32 bool",
    lambda dtype: lambda g, x: g.astype(x, dtype),
)
METHODS["view"] = METHODS["reshape"] = lambda g, x, *shape: g.reshape(x, g.wholes(shape, "a size"))
METHODS["view_as"] = METHODS["reshape_as"] = lambda g, x, other: g.reshape(x, g.operand(other).shape)
METHODS["permute"] = lambda g, x, *order, dims=None: g.transpose(x, g.wholes(order or dims, "dims"))
METHODS["flip"] = lambda g, x, *axes, dims=None: g.flip(x, g.wholes(axes or dims, "dims"))
METHODS["tile"] = lambda g, x, *counts, dims=None: g.tile(x, g.wholes(counts or dims, "dims"))
METHODS["expand_as"] = lambda g, x, other: g.broadcast_to(x, g.operand(other).shape)
METHODS["type_as"] = lambda g, x, other: g.astype(x, g.dtype(other))
METHODS["size"] = lambda g, x, dim=None: x.shape if dim is None else _length(g, x, dim)
METHODS["dim"] = lambda g, x: x.ndim
METHODS["where"] = lambda g, x, condition, other: g.where(condition, x, other)
METHODS["polygamma"] = lambda g, x, n: g.polygamma(n, x)


@METHODS.enter
def expand(g: Host, x: Any, *sizes: Any) -> Any:
    wanted = g.wholes(sizes, "a size")
    own = (-1,) * (len(wanted) - x.ndim) + x.shape
    return g.broadcast_to(x, [own[axis] if size == -1 else size for axis, size in enumerate(wanted)])


@METHODS.enter
def to(g: Host, x: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """The first argument may also be a device, which changes nothing, or a tensor whose dtype is meant."""
    if dtype is None or (isinstance(dtype, str) and dtype.startswith(("cpu", "cuda"))):
        return x
    return g.astype(x, dtype if isinstance(dtype, str) else g.dtype(dtype))
