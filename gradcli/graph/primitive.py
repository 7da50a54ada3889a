"""The record that defines an operation: its type, its kernel, its rules, and every other fact about it.

Passes ask the record, and never test an operation's name. A rule that is left out raises an error, or gives the
cautious answer. The tests compare each stated fact with what the kernel does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gradcli import limits
from gradcli.errors import UsageError
from gradcli.graph.node import PRIMITIVES, Node, Shape, serials, workspace

Kernel: TypeAlias = Callable[..., Any]
Type: TypeAlias = tuple[Shape, np.dtype]
Maybe: TypeAlias = Sequence[Node | None]
T = TypeVar("T")
MIXED = -1  # What `axis_after` gives when elements at different positions along the axis meet.


class Primitive:
    """An operation. Subclasses take their node's arguments and parameters in `infer`, and the node elsewhere."""

    elementwise = False
    moves_data = False  # Each result element is a copy of an argument's element, or a discarded zero.
    is_view = False  # The result shares its first argument's memory, so it costs nothing.
    repeats = False  # The result is its argument, repeated along some axes.
    composite = False  # It has rules of its own, but runs as `expand(node)`.
    has_kernel = False  # A composite whose `kernel(node, run_tasks)` the host runs, being quicker than the expansion.
    wraps = False  # An integer result can wrap around.
    rounds = True  # A float64 result may differ from the exact one. If not, the screen leaves it undisturbed.
    saturates = False  # An infinite operand gives the right limit, so an overflow before it does no harm.
    signals = True  # Its kernel reports overflow and underflow, as NumPy's do. If not, its result is inspected.
    screenable = True  # It can run on disturbed values, and in higher precision. If not, the screen goes around it.
    numpy_name: str | None = None  # This function of NumPy or SciPy computes it from the same arguments.
    closed_form: Any = None  # Formulas write this function of its arguments and parameters in its place.
    textbook_jvp: Any = None  # Formulas use this rule, where `jvp` goes a long way round to hold at zeros and ties.
    textbook_caveat: str | None = None  # This says where that rule fails.
    rules_if_linear: tuple[str, ...] = ("masked", "axis_after")  # A linear operation must state these.

    def __init__(self, name: str) -> None:
        self.name = name
        PRIMITIVES[name] = self
        if self.states("transpose") and not self.composite:
            for rule in self.rules_if_linear:
                if not self.states(rule):
                    raise TypeError(f"{name} is linear, so it must define `{rule}`")

    def states(self, rule: str) -> bool:
        return getattr(type(self), rule) is not getattr(Primitive, rule)

    def entry_in(self, table: Mapping[Any, T]) -> T | None:
        """Its entry in a table whose keys are primitives, or classes of them."""
        return next((table[key] for key in (self, *type(self).__mro__) if key in table), None)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def make(self, *args: Node, **params: Any) -> Node:
        """The interned node for these arguments, taken as they are."""
        space = workspace()
        key = (self, args, *params.items())
        node = space.table.get(key)
        if node is not None:
            return node
        if len(space.table) >= limits.GRAPH_NODES:
            raise space.refuse_size()
        node = Node()
        result = self.infer(*args, **params)
        if type(result) is list:
            node.shape, node.dtype, node.parts = (), np.dtype(object), tuple(result)
        else:
            (node.shape, node.dtype), node.parts = result, None
            if node.shape:
                limits.require_possible(node.shape)
        node.op, node.args, node.params = self, args, params
        node.weak = not node.shape and self.is_weak(node)
        node.span, node.derived, node.serial = space.span, space.derived, next(serials)
        space.table[key] = node
        return node

    def __call__(self, *args: Any, **params: Any) -> Node:
        return self.make(*args, **params)

    infer: Callable[..., Any]
    """Gives (shape, dtype), or a list of those for several results."""

    def is_weak(self, node: Node) -> bool:
        return False

    def kernel(self, node: Node) -> Kernel:
        """A function from the arguments' arrays to the result. It never writes to them."""
        raise NotImplementedError(self.name)

    def expand(self, node: Node) -> Node:
        """A composite's value from simpler operations. It is never differentiated."""
        raise NotImplementedError(self.name)

    def jvp(self, node: Node, tangents: Maybe) -> Any:
        """The result's tangent, built from operations that are linear in the tangents. None is zero."""
        raise UsageError(f"{self.name} has no derivative", node.span)

    def transpose(self, node: Node, cotangent: Any, linear: Sequence[bool]) -> Maybe:
        """For linear operations: the adjoint under Re<a, b>, for each argument flagged in `linear`."""
        raise NotImplementedError(self.name)

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        """The result with a new first axis, which the arguments flagged in `mapped` already have."""
        raise NotImplementedError(self.name)

    def masked(self, node: Node, masks: Maybe) -> tuple[Node, Node | None]:
        """The result with discarded elements kept at zero, and its own mask (see `derive.masks`)."""
        return node, None

    def axis_after(self, node: Node, place: int, axis: int) -> int:
        """The result's axis that this axis of the argument at `place` becomes, element for element, or MIXED."""
        return MIXED

    def cost(self, node: Node) -> int:
        """Its arithmetic beyond touching each element once, in elements that memory could deliver in that time."""
        return 0

    def is_stepwise(self, node: Node) -> bool:
        """Whether it is constant between jumps, as a comparison or a rounding is, and so passes no tangent on."""
        return not node.is_differentiable

    def accuracy(self, node: Node) -> float:
        """The relative error to expect in its results, if it is found by a method and not merely rounded."""
        return 0.0

    def absolute_tolerance(self, node: Node) -> float:
        """The size below which its method leaves a result no correct digit."""
        return 0.0

    def at_pole(self, arrays: Sequence[Any]) -> Any:
        """Where an infinite result is exact, and so no overflow."""
        return np.False_

    def influence(self, node: Node, marks: Sequence[np.ndarray], values: Sequence[Any]) -> Any:
        """For each result element, the largest mark on an argument element that it depends on (0 is no mark)."""
        return max(mark.max(initial=0) for mark in marks)


class Item(Primitive):
    """One result of a node that has several."""

    is_view = True
    rounds = False

    def make(self, *args: Node, **params: Any) -> Node:
        return args[0].args[params["index"]] if args[0].op is PACK else super().make(*args, **params)

    def infer(self, whole: Node, index: int) -> Type:
        assert whole.parts is not None
        return whole.parts[index]

    def kernel(self, node: Node) -> Kernel:
        index = node.params["index"]
        return lambda whole: whole[index]

    def jvp(self, node: Node, tangents: Any) -> Node | None:
        return tangents[0][node.params["index"]]

    def batch(self, node: Node, args: Sequence[Node], mapped: Sequence[bool], size: int) -> Node:
        return node.with_args(args)


class Pack(Primitive):
    """Stands in for a node with several results while a graph is rebuilt; its items dissolve it."""

    def infer(self, *args: Node) -> list[Type]:
        return [(arg.shape, arg.dtype) for arg in args]


class Leaf(Primitive):
    """A value from outside the graph, told from others by `name`."""

    def infer(self, name: Any, shape: Shape, dtype: np.dtype, weak: bool) -> Type:
        return shape, dtype

    def is_weak(self, node: Node) -> bool:
        return node.params["weak"]


ITEM = Item("item")
PACK = Pack("pack")
LEAF = Leaf("leaf")


def items(whole: Node, stop: int | None = None) -> list[Node]:
    """The results of a node that has several."""
    return [ITEM(whole, index=index) for index in islice(range(len(whole.parts or ())), stop)]


def total(terms: Iterable[Node | None]) -> Node | None:
    """The sum of tangents or cotangents, where None is zero."""
    given = list(filter(None, terms))
    return reduce(add, given) if given else None


def leaf(name: Any, shape: Shape, dtype: Any, weak: bool = False) -> Node:
    return LEAF(name=name, shape=tuple(shape), dtype=np.dtype(dtype), weak=weak)


def placeholder(shape: Shape, dtype: Any, weak: bool = False) -> Node:
    """A leaf unlike any other."""
    return leaf(("placeholder", next(serials)), shape, dtype, weak)
