"""Nodes, and the workspace that interns them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gradcli import dtypes, limits
from gradcli.errors import ComputeError, Note, Span

if TYPE_CHECKING:
    from gradcli.graph.primitive import Primitive

Shape: TypeAlias = tuple[int, ...]
PRIMITIVES: dict[str, Primitive] = {}
serials = count()
_active: ContextVar[Workspace] = ContextVar("workspace")
workspace = _active.get


def _operator(name: str, reflected: bool = False) -> Callable[[Node, Any], Node]:
    if reflected:
        return lambda self, other: PRIMITIVES[name](other, self)
    return lambda self, other: PRIMITIVES[name](self, other)


class Node:
    """One array, as an operation on other nodes. Equal nodes are one object, so `==` is identity.

    A node with several results has their types in `parts`, and is read through `item` nodes.
    `weak` marks a scalar that, like Python's, does not widen an array.
    `serial` grows with creation, so sorting by it gives program order.
    """

    __slots__ = ("op", "args", "params", "shape", "dtype", "weak", "parts", "span", "derived", "serial")
    __array_ufunc__ = None

    op: Primitive
    args: tuple[Node, ...]
    params: dict[str, Any]
    shape: Shape
    dtype: np.dtype
    weak: bool
    parts: tuple[tuple[Shape, np.dtype], ...] | None
    span: Span | None
    derived: bool
    serial: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(prod(shape) * dtype.itemsize for shape, dtype in self.parts or [(self.shape, self.dtype)])

    @property
    def is_complex(self) -> bool:
        return dtypes.is_complex(self.dtype)

    @property
    def is_inexact(self) -> bool:
        return dtypes.is_inexact(self.dtype)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def is_integer(self) -> bool:
        return dtypes.is_integer(self.dtype)

    @property
    def is_bool(self) -> bool:
        return dtypes.is_bool(self.dtype)

    @property
    def is_differentiable(self) -> bool:
        """Whether it can have a tangent. A node with several results has one for each."""
        return self.parts is not None or dtypes.is_inexact(self.dtype)

    def with_args(self, args: Any) -> Node:
        """The same operation on other nodes."""
        args = tuple(args)
        return self if args == self.args else self.op.make(*args, **self.params)

    def __repr__(self) -> str:
        return f"<{self.op.name}#{self.serial} {self.dtype}{list(self.shape)}>"

    def __neg__(self) -> Node:
        return PRIMITIVES["neg"](self)

    def __invert__(self) -> Node:
        return PRIMITIVES["not"](self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")


class Workspace:
    """Owns the nodes of one program. Nodes can be made only inside `with workspace:`, which may be entered again."""

    def __init__(self, seed: Any = 0) -> None:
        self.table: dict[Any, Node] = {}
        self.span: Span | None = None  # given to new nodes, as is `derived`
        self.derived = False
        self.values: dict[Node, Any] = {}  # inputs' arrays, for shapes that depend on values
        self.labels: dict[Node, Any] = {}  # for the inputs that are columns of text
        self.guards: dict[Node, np.ndarray] = {}  # the graph holds only while these nodes have these values
        self.index_uses: list[Node] = []  # nodes that served as an index or a size
        self.open_bodies: list[Any] = []  # the loops and maps being traced
        self.notes: dict[Note, None] = {}  # what building the graph found surprising, in order and without repeats
        self.scope: dict[str, Any] = {}  # what each name of the program stood for at its end
        self.seed = seed  # a number or a generator, for `rand`
        self.has_drawn = self.has_noted = False
        self.branches: list[Span | None] = []  # where the program itself calls `where`
        self.work_reordered = 0  # what the matrices that were found by algebra would cost from basis vectors
        self._tokens: list[Token[Workspace]] = []

    def __enter__(self) -> Workspace:
        self._tokens.append(_active.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._tokens.pop())

    def random(self) -> np.random.Generator:
        self.seed, self.has_drawn = np.random.default_rng(self.seed), True
        return self.seed

    def note(self, code: str, message: str) -> None:
        """Make a note about the sub-expression that is being built."""
        self.notes[Note(code, message, self.span)] = None

    def refuse_size(self) -> ComputeError:
        return ComputeError(
            f"the program and its derivatives expand to more than the limit of {limits.GRAPH_NODES:,} operations",
            hint="lower --order, or write repetition with arrays, scan or iterate",
        )
