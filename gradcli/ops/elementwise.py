"""The record for elementwise operations, with NumPy's broadcasting and type promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from gradcli.dtypes import (
    BOOL,
    FLOAT,
    finfo,
    inexact_dtype,
    is_bool,
    is_inexact,
    is_integer,
    kind,
    promote,
    python_dtype,
    real_dtype,
)
from gradcli.errors import UsageError
from gradcli.graph.interpreter import raise_alarm
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type
from gradcli.ops.constants import scalar
from gradcli.ops.integers import as_floats, watching_overflow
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
    - `poles(*arrays)`: where an infinite result is exact.
    - `run_complex`: the kernel for complex operands, where `run` loses their digits.
    - `closed_form(*operands, **params)`: what a formula writes for it, if the language has no such function.
    - `textbook`: the partials that formulas use, where its own go a long way round.
    - `wraps`, `rounds`, `saturates`, `signals`, `numpy_name`: see `Primitive`. NumPy's functions know their names.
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
        poles: Callable[..., Any] | None = None,
        wraps: bool = False,
        rounds: bool = True,
        numpy_name: str | None = None,
        run_complex: Kernel | None = None,
        closed_form: Callable[..., Node] | None = None,
        textbook: Sequence[Partial] = (),
    ) -> None:
        super().__init__(name)
        self.run, self.partials, self.takes, self.gives = run, partials, takes, gives
        self.expansion, self.composite, self.precise = expand, expand is not None, precise
        self.hides, self.saturates, self.signals = hides, saturates, signals
        own_name = getattr(run, "__name__", "")
        self.numpy_name = f"np.{own_name}" if run and vars(np).get(own_name) is run else numpy_name
        self.poles, self.wraps, self.rounds = poles, wraps, rounds
        self.run_complex, self.closed_form = run_complex, closed_form
        if textbook:
            self.textbook_jvp = partial(_summed_shares, textbook)

    def __call__(self, *operands: Any, **params: Any) -> Node:
        dtype = common_dtype(operands)
        if kind(dtype) not in self.takes:
            dtype = self.accepted_dtype(dtype)
        return self.make(*[cast(operand, dtype) for operand in operands], **params)

    def accepted_dtype(self, dtype: np.dtype) -> np.dtype:
        if is_bool(dtype) and "i" in self.takes:
            return np.dtype(np.int8)
        if not is_inexact(dtype) and "f" in self.takes:
            return inexact_dtype(dtype)
        raise UsageError(f"{self.name} is not defined for {dtype} values")

    def infer(self, *args: Node, **params: Any) -> Type:
        shape = args[0].shape if len(args) == 1 else broadcast_shapes(*[arg.shape for arg in args])
        dtype = args[-1].dtype
        return shape, dtype if self.gives == "same" else BOOL if self.gives == "bool" else real_dtype(dtype)

    def is_weak(self, node: Node) -> bool:
        return all(arg.weak or arg.is_bool for arg in node.args)

    def kernel(self, node: Node) -> Kernel:
        assert self.run is not None
        if self.run_complex and node.is_complex:
            return self.run_complex
        run = partial(self.run, **node.params) if node.params else self.run
        if node.is_integer:
            return watching_overflow(node, run)
        return run if self.signals else partial(_inspected, run, node.dtype)

    def expand(self, node: Node) -> Node:
        assert self.expansion is not None
        return self.expansion(*node.args, **node.params)

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return _summed_shares(self.partials, node, tangents)

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(align_batch(arg, node.ndim) if flag else arg for arg, flag in zip(args, mapped))

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        return reduce(np.maximum, marks)

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        return axis + node.ndim - node.args[place].ndim

    def is_stepwise(self, node: Node) -> bool:
        return not node.is_differentiable or (bool(self.partials) and not any(self.partials))

    def at_pole(self, arrays: Sequence[Any]) -> Any:
        return self.poles(*arrays) if self.poles else np.False_


def _summed_shares(partials: Sequence[Partial | None], node: Node, tangents: Maybe) -> Node | None:
    total = None
    for tangent, rule in zip(tangents, partials):
        share = tangent and rule and rule(tangent, node, *node.args, **node.params)
        if share:
            total = total + share if total else share
    return total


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
        if node.args[0].is_complex and not (node.is_complex or node.is_bool):
            return watching_overflow(node, lambda x: x.real.astype(dtype), as_floats)
        return watching_overflow(node, lambda x: x.astype(dtype, copy=False), as_floats)

    def jvp(self, node: Node, tangents: Maybe) -> Node | None:
        return cast(tangents[0], node.dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Maybe:
        return [cast(cotangent, node.args[0].dtype)]

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return node, masks[0]


CAST = Cast("cast", None, wraps=True, rounds=False)


def cast(x: Any, dtype: np.dtype) -> Node:
    """A node or a Python number in this dtype. From complex to real it keeps the real part."""
    if isinstance(x, Node):
        return x if x.dtype == dtype else CAST.make(x, dtype=dtype, strong=False)
    if is_integer(dtype) and isinstance(x, int) and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise UsageError(f"{x} does not fit in {dtype}", hint="convert the array first, with astype")
    if is_inexact(dtype) and dtype.itemsize < 16 and dtype != FLOAT and _largest(dtype) < abs(x) < np.inf:
        return cast(scalar(x), dtype)  # as an operation, so that the overflow is reported
    return scalar(x, dtype)


def strong(x: Node, dtype: np.dtype | None = None) -> Node:
    """`x` in a dtype that counts in promotion, even if it is a scalar."""
    dtype = x.dtype if dtype is None else dtype
    return CAST.make(x, dtype=dtype, strong=True) if x.weak else cast(x, dtype)


@cache
def _largest(dtype: np.dtype) -> float:
    return float(finfo(dtype).max)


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
    strongest = min((rank for dtype, rank in ranked if not is_bool(dtype)), default=0)
    weak = tuple(dtype for dtype, rank in ranked if rank > strongest)
    return promote(*[dtype for dtype, rank in ranked if rank <= strongest], weak=weak)


def promoted(*operands: Any) -> list[Node]:
    dtype = common_dtype(operands)
    return [cast(operand, dtype) for operand in operands]
