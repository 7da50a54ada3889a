"""The scalar language in which a fused kernel is described.

A kernel is one nest of `loops` loops; loop k counts from 0 to `sizes[k]`, and none is empty. It reads and writes
buffers, all C-contiguous and addressed in elements: first those it reads, then those it writes. `Code` holds no extent,
so it can key a cache; whatever depends on a shape is in `sizes`, which a launch passes at run time.

`values` are in dependency order, and `args` are positions in that list. A dtype is one of `CODES`, such as f8.

| op | args | attr | meaning |
| --- | --- | --- | --- |
| const | | its `repr` | a number; `number(value)` gives it |
| size | | n | `sizes[n]` |
| loop | | k | the counter of loop k |
| index | offset, a, p, b, q... | | offset + a*p + b*q + ..., where offset, p, q... are `const` or `size` |
| clamp | i, n | | i, moved into 0 <= i < n |
| inside | i, n | | whether 0 <= i < n |
| position | i, n | negative | as `clamp`, after adding n to i < 0 if `negative`; reports BAD_INDEX if that moves it |
| load | address | buffer | an element. Every address is valid, so nothing needs a guard |
| reduce | x | how | x combined over all of the loops from `rows` on; `how` is a key of `identity` |
| running | x | how | the sum ("add") or product ("mul") of x so far along the last loop, taken in order |
| running | a, x | "linear" | a times its own last value, plus x. It starts at the first x |
| cast | x | | to this dtype, as NumPy does; one to an integer that cannot hold x reports BAD_INDEX |
| where | condition, a, b | | |
| any other | operands | | the elementwise primitive of that name: one of BASIC, or another that the back end accepts |

The iterations of the first `rows` loops are independent. Within one, a `reduce` is a pass over the other loops, whose
result later passes may use, as in a softmax; `placement` says what goes where. In most kernels `rows` equals `loops`.
One with a `running` value has one loop more. Only a back end that accepts such nodes is given any.

A `Store` happens once for each iteration of the first `depth` loops, where `depth` is `rows` or `loops`. A plain one
assigns, and the plain stores of a buffer cover it exactly once. One with `how` combines its value into a buffer that
the launch has filled with `identity(how, dtype)`: these are long sums, column sums and scatters.

Every `position` must be evaluated, even one that nothing uses.

Reports (see `backends.interface`): a kernel gives the bits that IEEE's floating-point flags would give for the same
operations, and NONFINITE_RESULT if a `checked` store writes a NaN or an infinity. A kernel computes only elements that
the graph has, so a back end may watch every operation. Do not contract a*b + c: a value may be computed in two
kernels, and then compared with itself.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import numpy as np

BAD_INDEX = 8  # When a kernel reports this bit, the runner runs the graph on the host, which raises any error.

# The dtypes that kernels know. An operation on any other is left to its NumPy kernel.
CODES = {np.dtype(code): code for code in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()}  # noqa: SIM905

# Every back end has these: ARITHMETIC on floats, and WRAPPING on i8 too, where wrapping around counts as an overflow.
# `maximum` and `minimum` pass NaN on.
WRAPPING = frozenset(["add", "sub", "mul"])
ARITHMETIC = frozenset(["add", "sub", "mul", "div", "neg", "abs", "sign", "isnan", "isinf"])
BASIC = ARITHMETIC | {"less", "less_equal", "equal", "maximum", "minimum", "and", "or", "not"}


class Value(NamedTuple):
    op: str
    dtype: str
    args: tuple[int, ...] = ()
    attr: Any = None


class Store(NamedTuple):
    buffer: int
    address: int  # a position in `values`, as is `value`
    value: int
    depth: int
    how: str | None = None
    over: tuple[int, ...] = ()  # with `how`: iterations meet at one address only if they differ in just these loops
    checked: bool = False
    scattered: bool = False  # its address depends on data


class Code(NamedTuple):
    loops: int
    rows: int
    buffers: tuple[str, ...]  # dtypes
    values: tuple[Value, ...]
    stores: tuple[Store, ...]

    def places(self, *ops: str) -> list[int]:
        """The positions of the values with one of these operations."""
        return [place for place, value in enumerate(self.values) if value.op in ops]

    def needed(self, roots: Iterable[int], known: Container[int] = (), loaded: Container[int] = ()) -> set[int]:
        """`roots` and what they are computed from, less the `known` values. The `loaded` ones need no operands."""
        found, pending = set[int](), list(roots)
        while pending:
            place = pending.pop()
            if place not in found and place not in known:
                found.add(place)
                pending += () if place in loaded else self.values[place].args
        return found


class Kernel(NamedTuple):
    code: Code
    sizes: tuple[int, ...]

    @property
    def extents(self) -> tuple[int, ...]:
        return self.sizes[: self.code.loops]


def number(value: Value) -> Any:
    """The Python number of a `const`."""
    return {"f": float, "c": complex}.get(value.dtype[0], int)(value.attr)


def identity(how: str, dtype: str) -> Any:
    """Where combining starts. `how` names the binary operation; all but `and` and `or` are on floats."""
    start = {"add": 0, "maximum": -np.inf, "minimum": np.inf, "or": 0, "and": 1}[how]
    return float(start) if dtype[0] == "f" else start


def placement(code: Code) -> tuple[list[int], list[int]]:
    """For each value: how many loops must be open to compute it, and how many passes must be over."""
    depths: list[int] = []
    passes: list[int] = []
    for value in code.values:
        depth = max([depths[arg] for arg in value.args], default=0)
        depth = {"reduce": code.rows, "running": code.loops}.get(value.op, depth)
        depths.append(value.attr + 1 if value.op == "loop" else depth)
        passes.append(max([passes[arg] for arg in value.args], default=0) + (value.op == "reduce"))
    return depths, passes
