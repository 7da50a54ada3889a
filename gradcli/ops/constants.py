"""Operations without arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradcli.dtypes import INT, finfo, is_float, python_dtype, real_dtype
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel, Maybe, Primitive, Type


class Exact(float):
    """A float that remembers what it rounds: a decimal, "pi" or "e". Arbitrary precision reads the text."""

    text: str

    def __new__(cls, value: float, text: str) -> Exact:
        number = super().__new__(cls, value)
        number.text = text
        return number

    def __neg__(self) -> Exact:
        return Exact(-float(self), self.text[1:] if self.text[0] == "-" else "-" + self.text)


PI, E = Exact(math.pi, "pi"), Exact(math.e, "e")


def is_as_typed(value: Any) -> bool:
    """Whether a float that came out whole or a half may stand for its text, which a very long decimal's may not."""
    if not isinstance(value, Exact) or len(value.text) <= 15:
        return True
    from decimal import Decimal

    return Decimal(value.text) == Decimal(value)


def _spellings(written: list[Any] | None) -> tuple[str | None, ...]:
    return tuple(getattr(number, "text", None) for number in written or ())


class Literal:
    """A constant's value, hashable: by spelling for a number, by identity for an array.

    `written` holds an array's elements as they were typed, if they were.
    """

    __slots__ = ("value", "written", "key")

    def __init__(self, value: Any, written: list[Any] | None = None) -> None:
        self.value, self.written = value, written
        if isinstance(value, np.ndarray):
            small = value.size <= 64
            self.key: Any = (value.shape, value.dtype, value.tobytes(), _spellings(written)) if small else id(value)
        else:
            self.key = value.text if isinstance(value, Exact) else repr(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.key == other.key


class Constant(Primitive):
    def infer(self, literal: Literal, dtype: np.dtype, weak: bool) -> Type:
        return getattr(literal.value, "shape", ()), dtype

    def is_weak(self, node: Node) -> bool:
        return node.params["weak"]

    def kernel(self, node: Node) -> Kernel:
        value = np.asarray(node.params["literal"].value, node.dtype)[()]
        return lambda: value


class Void(Primitive):
    """The zero that stands for something discarded. Unlike 0, it stays zero when multiplied by NaN or infinity."""

    def infer(self, dtype: np.dtype) -> Type:
        return (), dtype

    def is_weak(self, node: Node) -> bool:
        return True

    def kernel(self, node: Node) -> Kernel:
        zero = node.dtype.type(0)
        return lambda: zero

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        return scalar(0, node.dtype), scalar(False)


class Iota(Primitive):
    """0, 1, ... size - 1."""

    def infer(self, size: int) -> Type:
        return (size,), INT

    def kernel(self, node: Node) -> Kernel:
        return lambda: np.arange(node.size, dtype=INT)


class Epsilon(Primitive):
    """The spacing of floats at 1. An operation, so that tolerances shrink under arbitrary precision."""

    def infer(self, dtype: np.dtype) -> Type:
        return (), dtype

    def is_weak(self, node: Node) -> bool:
        return True

    def kernel(self, node: Node) -> Kernel:
        spacing = finfo(node.dtype).eps
        return lambda: spacing


CONSTANT, VOID, IOTA, EPSILON = Constant("constant"), Void("void"), Iota("iota"), Epsilon("epsilon")


def scalar(value: Any, dtype: np.dtype | None = None, weak: bool = True) -> Node:
    """A Python number as a node."""
    dtype = python_dtype(value) if dtype is None else dtype
    if is_float(dtype) and isinstance(value, int) and abs(value) < 1 << 53:
        value = float(value)
    return CONSTANT(literal=Literal(value), dtype=dtype, weak=weak)


def constant(array: Any, written: list[Any] | None = None) -> Node:
    """An array as a node."""
    array = np.asarray(array)
    if array.ndim == 0:
        return scalar(array.item(), array.dtype, weak=False)
    return CONSTANT(literal=Literal(array, written), dtype=array.dtype, weak=False)


def void(dtype: np.dtype) -> Node:
    return VOID(dtype=dtype)


def epsilon(dtype: np.dtype) -> Node:
    return EPSILON(dtype=real_dtype(dtype))


def iota(size: int) -> Node:
    return IOTA(size=size)


def uniform_value(node: Node) -> Any:
    """The Python number that fills this node, or None."""
    if node.op.repeats:
        node = node.args[0]
    if node.op is CONSTANT and not node.shape:
        return node.params["literal"].value
    return 0 if node.op is VOID else None
