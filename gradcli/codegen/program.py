"""A program of scalars, loops and stores, and the builder that simplifies it as it grows.

A scalar is a `Value` or, if it is known already, a Python number. Its kind is "f" for a double, "b" for a boolean, or
"i" for an integer. Integers serve only to address arrays: a program's own whole numbers may be doubles.

Equal values are one object, and each is placed in the outermost block that has its operands. No operation can trap, so
it is safe to compute one early, or in a branch that is not taken.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gradcli.graph.node import PRIMITIVES, Shape

Scalar: TypeAlias = Any
Index: TypeAlias = tuple[Scalar, ...]

# Any other operation is the elementwise primitive of its name.
_OWN: dict[str, Any] = {"quotient": np.floor_divide, "fmod": np.fmod, "to_float": float, "to_int": int}
_ON_INTEGERS = ("add", "sub", "mul", "neg", "quotient", "less", "less_equal", "equal")
_LOGIC = ("and", "or", "not")
_GIVES_BOOLEAN = ("less", "less_equal", "equal", "isnan", *_LOGIC)
_COMMUTATIVE = ("add", "mul", "and", "or")


class Block:
    def __init__(self, program: Program, depth: int) -> None:
        self.program, self.depth = program, depth
        self.statements: list[Value | Store | Nested] = []
        self.values: dict[Any, Value] = {}


class Storage:
    """An argument, a table of constants, or what the function keeps: a scratch array, or a variable of one scalar."""

    def __init__(
        self,
        role: Literal["input", "result", "table", "scratch", "variable"],
        shape: Shape,
        block: Block,
        kind: str = "f",
        contents: Any = None,  # An argument has its name here, and a table its numbers.
    ) -> None:
        self.role, self.shape, self.block, self.kind, self.contents = role, shape, block, kind, contents


def _operator(op: str, reflected: bool = False) -> Any:
    return lambda self, *other: self.block.program.apply(op, *((*other, self) if reflected else (self, *other)))


class Value:
    """An operation on scalars. A "load" has a `storage`, and its operands are the index. A "counter" has none."""

    __slots__ = ("op", "kind", "args", "block", "storage")

    def __init__(self, op: str, kind: str, args: Index, block: Block, storage: Storage | None = None) -> None:
        self.op, self.kind, self.args, self.block, self.storage = op, kind, args, block, storage
        block.program.count += 1
        if block.program.count > block.program.most_values:
            raise TooLong

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the program runs")


class Store(NamedTuple):
    storage: Storage
    args: Index  # the index, and then the value


class Nested(NamedTuple):
    """A block that runs for each `counter` in range(*args), or while the variable `storage` holds true.

    With neither, it runs once if the one of `args` holds.
    """

    block: Block
    args: Index = ()
    counter: Value | None = None
    storage: Storage | None = None


class TooLong(Exception):
    """The program has grown past its `most_values`."""


def is_known(x: Scalar) -> bool:
    return not isinstance(x, Value)


def kind_of(x: Scalar) -> str:
    if isinstance(x, Value):
        return x.kind
    return "b" if isinstance(x, bool) else "i" if isinstance(x, int) and abs(x) < 1 << 31 else "f"


def flattened(index: Index, shape: Shape) -> Scalar:
    """The row-major position of an element."""
    position: Scalar = 0
    for place, size in zip(index, shape):
        position = position * size + place
    return position


def _key(args: Index) -> Index:
    return tuple(repr(x) if is_known(x) else x for x in args)


def _is(x: Scalar, op: str) -> bool:
    return isinstance(x, Value) and x.op == op


class Program:
    """`block` is the one that is being written. With `row_major`, arguments are addressed by one flat position."""

    def __init__(self, row_major: bool, most_values: int) -> None:
        self.row_major, self.most_values, self.count = row_major, most_values, 0
        self.body = self.block = Block(self, 0)
        self.failed: Storage | None = None  # It becomes true where the numeric commands would stop with an error.

    def convert(self, x: Scalar, kind: str) -> Scalar:
        own = kind_of(x)
        if is_known(x):
            return {"b": bool, "i": int, "f": float}[kind](x)
        if own == kind:
            return x
        if kind == "b":
            return self.apply("not", self.apply("equal", x, 0))
        if own == "b":
            return self.where(x, self.convert(1, kind), self.convert(0, kind))
        if x.op == "to_float":
            return x.args[0]
        return self._value("to_float" if kind == "f" else "to_int", kind, (x,))

    def apply(self, op: str, *args: Scalar) -> Scalar:
        is_integral = op in _ON_INTEGERS and all(kind_of(x) == "i" for x in args)
        kind = "b" if op in _LOGIC else "i" if is_integral else "f"
        args = tuple(self.convert(x, kind) for x in args)
        if all(map(is_known, args)):
            with np.errstate(all="ignore"):
                return np.asarray((_OWN.get(op) or vars(PRIMITIVES[op])["run"])(*map(np.asarray, args))).item()
        if op in _COMMUTATIVE and is_known(args[op == "mul"]):  # A number goes first in a product, and otherwise last.
            args = args[::-1]
        if (simpler := self._simplified(op, *args)) is not None:
            return simpler
        return self._value(op, "b" if op in _GIVES_BOOLEAN else kind, args)

    def _simplified(self, op: str, a: Scalar, b: Scalar = None) -> Scalar | None:
        """Known zeros and ones fold away, and signs move outward, where they meet a sum. No digit changes."""
        if op in ("neg", "not") and _is(a, op):
            return a.args[0]
        if op in ("and", "or") and (is_known(b) or a is b):
            return a if a is b or b == (op == "and") else b
        if op in ("less", "less_equal", "equal") and a is b and a.kind == "i":
            return op != "less"
        if op in ("add", "sub"):
            if b == 0 or a == 0:
                return a if b == 0 else -b
            if _is(b, "neg") or (is_known(b) and b < 0):
                return a - -b if op == "add" else a + -b
            if op == "add" and _is(a, "neg"):
                return b - -a
        if op in ("mul", "div", "quotient"):
            if a == 0 or b == 1:
                return a
            if op == "mul" and a == 1:
                return b
            if _is(a, "neg") or (is_known(a) and a < 0):
                return -self.apply(op, -a, b)
            if _is(b, "neg"):
                return -self.apply(op, a, -b)
        return None

    def where(self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
        condition, kind = self.convert(condition, "b"), kind_of(a) if kind_of(a) == kind_of(b) else "f"
        if is_known(condition):
            return a if condition else b
        if _is(condition, "not"):
            return self.where(condition.args[0], b, a)
        a, b = self._in_branch(a, condition, 1), self._in_branch(b, condition, 2)
        a, b = self.convert(a, kind), self.convert(b, kind)
        if a is b or a == b:
            return a
        if kind == "b":
            return (condition & a) | (self.apply("not", condition) & b)
        return self._value("where", kind, (condition, a, b))

    def _in_branch(self, x: Scalar, condition: Value, branch: int) -> Scalar:
        """A scalar, where the condition is known to choose this branch of a "where"."""
        if _is(x, "where") and x.args[0] is condition:
            return x.args[branch]
        if _is(x, "mul") or _is(x, "div"):  # A rule's factor is often a choice between 1 and 0.
            is_choice = [_is(y, "where") and y.args[0] is condition and is_known(y.args[branch]) for y in x.args]
            return self.apply(x.op, *[y.args[branch] if flag else y for y, flag in zip(x.args, is_choice)])
        return x

    def _value(self, op: str, kind: str, args: Index, storage: Storage | None = None, since: Any = None) -> Value:
        blocks = [x.block for x in args if isinstance(x, Value)]
        block = max([*blocks, since[0] if since else self.body], key=lambda block: block.depth)
        key = (op, storage, since, frozenset(_key(args)) if op in _COMMUTATIVE else _key(args))
        if key not in block.values:
            block.values[key] = Value(op, kind, args, block, storage)
            block.statements.append(block.values[key])
        return block.values[key]

    def now(self) -> tuple[Block, int]:
        """This point in the program, for `load`."""
        return self.block, len(self.block.statements)

    def _address(self, storage: Storage, index: Index) -> Index:
        index = tuple(self.convert(place, "i") for place in index)
        is_flat = self.row_major or storage.role in ("table", "scratch")
        return (flattened(index, storage.shape),) if is_flat and storage.role != "variable" else index

    def load(self, storage: Storage, index: Index = (), since: tuple[Block, int] | None = None) -> Scalar:
        """An element as it is now. Loads of storage that has not changed `since` some point are shared."""
        index = self._address(storage, index)
        if storage.role == "table" and is_known(index[0]):
            return storage.contents[index[0]]
        return self._value("load", storage.kind, index, storage, since or self.now())

    def store(self, storage: Storage, index: Index, x: Scalar, block: Block | None = None) -> None:
        args = (*self._address(storage, index), self.convert(x, storage.kind))
        (block or self.block).statements.append(Store(storage, args))

    def variable(self, first: Scalar, kind: str = "f") -> Storage:
        self.store(storage := Storage("variable", (), self.block, kind), (), first)
        return storage

    def scratch(self, shape: Shape) -> Storage:
        return Storage("scratch", shape, self.block)

    def fail_if(self, condition: Scalar) -> None:
        if condition is False:
            return
        if self.failed is None:
            self.failed = Storage("variable", (), self.body, "b")
            self.store(self.failed, (), False, self.body)
        self.store(self.failed, (), self.load(self.failed) | condition)

    @contextmanager
    def nested(self, *args: Scalar, going: Storage | None = None) -> Iterator[Scalar]:
        """Write a `Nested` block. This gives its counter."""
        outer = self.block
        self.block = inner = Block(self, outer.depth + 1)
        counter = Value("counter", "i", (), inner) if len(args) == 2 else None
        yield counter
        self.block = outer
        outer.statements.append(Nested(inner, args, counter, going))

    def span(self, start: Scalar, stop: Scalar, unrolled: bool = False) -> Iterator[Scalar]:
        """The counters of a loop. Unless it is `unrolled`, that is one value, and the caller writes the loop's body."""
        if is_known(start) and is_known(stop) and (unrolled or stop - start <= 1):
            yield from range(start, stop)
        else:
            with self.nested(start, stop) as counter:
                yield counter

    def each(self, shape: Sequence[int], unrolled: bool = False) -> Iterator[Index]:
        """`span`, for the indices of an array."""
        if unrolled or not shape or 0 in shape:
            yield from product(*map(range, shape))
        else:
            for first in self.span(0, shape[0]):
                for rest in self.each(shape[1:]):
                    yield first, *rest
