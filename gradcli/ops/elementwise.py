"""The record for elementwise operations, with NumPy's broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from gradcli.dtypes import BOOL, FLOAT, inexact_dtype, promote, python_dtype, real_dtype
from gradcli.errors import UsageError
from gradcli.graph.interpreter import raise_alarm
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type
from gradcli.ops.constants import scalar
from gradcli.ops.integers import watching_overflow
from gradcli.ops.shapes import align_batch, broadcast_shapes

Partial = Callable[..., Node | None]


class Elementwise(Primitive):
    """An operation on operands of one dtype, which broadcast.

    Each of `partials` takes (tangent, result, *operands, **params) and gives that operand's share of the result's
    tangent; None means that it has none.

    - `takes`: the dtype kinds accepted. Integers become floats for an operation that takes only floats.
    - `gives`: "same", "bool", or "real" (of a complex operand).
    - `expand(*operands, **params)` makes it a composite, in place of a kernel.
    - `precise`: the mpmath function's name, or a function of (mpmath context, *numbers, **params).
    - `hides`: operands whose overflow can vanish into a finite, wrong result.
    - `saturates`: an infinite operand gives the right limit, so an overflow before it does no harm.
    - `signals=False`: the kernel does not report overflow as NumPy's do, so its result is inspected.
    """

    elementwise = True

    def __init__(
        self,
        name: str,
        run: Kernel | None,
        *partials: Partial | None,
        takes: str = "fc",
        gives: str = "same",
        expand: Callable[..., Node] | None = None,
        precise: str | Callable[..., Any] | None = None,
        hides: tuple[int, ...] = (),
        saturates: bool = False,
        signals: bool = True,
    ) -> None:
        super().__init__(name)
        self.run, self.partials, self.takes, self.gives = run, partials, takes, gives
        self.expansion, self.composite, self.precise = expand, expand is not None, precise
        self.hides, self.saturates, self.signals = hides, saturates, signals

    def __call__(self, *operands: Any, **params: Any) -> Node:
        dtype = common_dtype(operands)
        if dtype.kind not in self.takes:
            dtype = self.accepted_dtype(dtype)
        return self.make(*[cast(operand, dtype) for operand in operands], **params)

    def accepted_dtype(self, dtype: np.dtype) -> np.dtype:
        if dtype.kind == "b" and "i" in self.takes:
            return np.dtype(np.int8)
        if dtype.kind in "biu" and "f" in self.takes:
            return inexact_dtype(dtype)
        raise UsageError(f"{self.name} is not defined for {dtype} values")

    def infer(self, *args: Node, **params: Any) -> Type:
        shape = args[0].shape if len(args) == 1 else broadcast_shapes(*[arg.shape for arg in args])
        dtype = args[-1].dtype
        return shape, dtype if self.gives == "same" else BOOL if self.gives == "bool" else real_dtype(dtype)

    def is_weak(self, node: Node) -> bool:
        return all(arg.weak or arg.dtype.kind == "b" for arg in node.args)

    def kernel(self, node: Node) -> Kernel:
        assert self.run is not None
        run = partial(self.run, **node.params) if node.params else self.run
        if node.dtype.kind in "iu":
            return watching_overflow(node, run)
        return run if self.signals else partial(_inspected, run, node.dtype)

    def expand(self, node: Node) -> Node:
        assert self.expansion is not None
        return self.expansion(*node.args, **node.params)

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        total = None
        for tangent, rule in zip(tangents, self.partials):
            share = tangent and rule and rule(tangent, node, *node.args, **node.params)
            if share:
                total = total + share if total else share
        return total

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(align_batch(arg, node.ndim) if flag else arg for arg, flag in zip(args, mapped))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return reduce(np.maximum, marks)


def _inspected(run: Kernel, dtype: np.dtype, *arrays: Any) -> Any:
    result = np.asarray(run(*arrays)).astype(dtype, copy=False)
    if not np.isfinite(result).all():
        raise_alarm()
    return result


class Cast(Elementwise):
    """A change of dtype. A `strong` cast also ends a scalar's weakness."""

    def infer(self, *args: Node, **params: Any) -> Type:
        return args[0].shape, params["dtype"]

    def is_weak(self, node: Node) -> bool:
        return node.args[0].weak and not node.params["strong"]

    def kernel(self, node: Node) -> Kernel:
        dtype = node.dtype
        if node.args[0].is_complex and dtype.kind not in "cb":
            return watching_overflow(node, lambda x: x.real.astype(dtype))
        return watching_overflow(node, lambda x: x.astype(dtype, copy=False))

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return cast(tangents[0], node.dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [cast(cotangent, node.args[0].dtype)]

    def liveness(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0]


CAST = Cast("cast", None)


def cast(x: Any, dtype: np.dtype) -> Node:
    """A node or a Python number in this dtype. From complex to real it keeps the real part."""
    if isinstance(x, Node):
        return x if x.dtype == dtype else CAST.make(x, dtype=dtype, strong=False)
    if dtype.kind in "iu" and isinstance(x, int) and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise UsageError(f"{x} does not fit in {dtype}", hint="convert the array first, with astype")
    if dtype.kind in "fc" and dtype.itemsize < 16 and dtype != FLOAT and _largest(dtype) < abs(x) < np.inf:
        return cast(scalar(x), dtype)  # as an operation, so that the overflow is reported
    return scalar(x, dtype)


def strong(x: Node, dtype: np.dtype | None = None) -> Node:
    """`x` in a dtype that counts in promotion, even if it is a scalar."""
    dtype = x.dtype if dtype is None else dtype
    return CAST.make(x, dtype=dtype, strong=True) if x.weak else cast(x, dtype)


@cache
def _largest(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max)


def common_dtype(operands: Sequence[Any]) -> np.dtype:
    """NumPy's promotion, in which weak nodes and Python numbers count only by kind."""
    first = operands[0]
    if type(first) is Node:
        dtype = first.dtype
        for operand in operands:
            if type(operand) is not Node or operand.dtype is not dtype:
                break
        else:
            return dtype
    return _promote(tuple((x.dtype, int(x.weak)) if isinstance(x, Node) else (python_dtype(x), 2) for x in operands))


@cache
def _promote(ranked: tuple[tuple[np.dtype, int], ...]) -> np.dtype:
    strongest = min((rank for dtype, rank in ranked if dtype.kind != "b"), default=0)
    weak = tuple(dtype for dtype, rank in ranked if rank > strongest)
    return promote(*[dtype for dtype, rank in ranked if rank <= strongest], weak=weak)


def promoted(*operands: Any) -> list[Node]:
    dtype = common_dtype(operands)
    return [cast(operand, dtype) for operand in operands]
