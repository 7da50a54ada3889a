"""The shadow of a graph: the program as written, in float64, with a mark wherever rounding can enter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.backends.interface import Settings
from gradcli.derive.kinks import has_kinks, strip_markers
from gradcli.derive.masks import masked
from gradcli.graph.higher_order import HigherOrder, bodies_of, everything_under
from gradcli.graph.interpreter import peak_bytes
from gradcli.graph.node import PRIMITIVES, Node
from gradcli.graph.primitive import LEAF, Kernel, Primitive, Type
from gradcli.graph.walk import dependents, keeping_origin, ordered
from gradcli.graph.widening import in_double
from gradcli.ops.arithmetic import Additive
from gradcli.ops.constants import uniform_value
from gradcli.ops.contraction import Contract
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import POSITIONS
from gradcli.ops.markers import REQUIRE
from gradcli.ops.shapes import Linear
from gradcli.screen.seconds import FLOAT64, seconds
from gradcli.simplify.rewriter import expand_composites

_LARGEST_COUNT = 1 << 24
_SECONDS_TO_COMPILE, _SECONDS_FOR_A_NODE = 0.25, 1e-4  # A long graph of small arrays is run sooner than it is compiled.
_BYTES_AT_MOST = 32  # for an element and its disturbed copy


class Rounded(Primitive):
    """Passes its argument on. An arithmetic with noise disturbs it there, in a pattern that depends on `key`.

    It marks the result of an operation, or else the operand of one that rounds inside (see `_mixed_operands`).
    """

    is_view = True

    def infer(self, x: Node, key: int, is_result: bool) -> Type:
        return x.shape, x.dtype

    def kernel(self, node: Node) -> Kernel:
        return lambda x: x


ROUNDED = Rounded("rounded")


class Shadow:
    """`outputs` are functions of `inputs`, with no markers or composites. Use it inside one workspace.

    `precisions` holds the narrowest dtype in which each output was rounded, by whose digits it is judged.
    With `careful`, discarded elements must be kept from making NaN (see `derive.masks`).
    `settings` name the back end that ran the job, which runs the shadow too where that would be slow on NumPy.
    `solved` holds further inputs, which stand for the results of solvers, each with its relative error.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Mapping[str, Node],
        careful: bool,
        settings: Settings,
        solved: Mapping[Node, float],
    ) -> None:
        self.careful, self.settings, self.has_kinks = careful, settings, has_kinks(list(outputs.values()))
        self.saturates = _may_saturate(list(outputs.values()))
        inputs, self.has_solvers = [*inputs, *solved], bool(solved)
        self.input_errors = [max(dtypes.eps(x.dtype), solved.get(x, 0)) if x.is_inexact else 0 for x in inputs]
        nodes = [*inputs, *outputs.values()]
        self.is_widened = any(dtypes.accumulator(node.dtype) != node.dtype for node in everything_under(nodes))
        self.precisions = {name: _precision(y) if self.is_widened else dtypes.FLOAT for name, y in outputs.items()}
        nodes = in_double(nodes) if self.is_widened else nodes
        self.inputs = nodes[: len(inputs)]
        self.outputs = dict(zip(outputs, plain(nodes[len(inputs) :])))
        self.seconds = seconds(list(self.outputs.values()), FLOAT64)
        self.tinies = [float(dtypes.finfo(y.dtype).tiny) for y in outputs.values()]

    def widened(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if not self.is_widened:
            return arrays
        with np.errstate(invalid="ignore"):  # Uninitialised memory may hold signalling NaNs.
            return [x.astype(dtypes.accumulator(x.dtype), copy=False) for x in arrays]

    def is_compiled(self, marked: Sequence[Node]) -> bool:
        """Whether these nodes are better run on the job's back end."""
        if self.settings.backend == "numpy":
            return False
        to_compile = max(_SECONDS_TO_COMPILE, _SECONDS_FOR_A_NODE * len(ordered(marked)))
        return seconds(marked, FLOAT64) > to_compile or self.bytes_to_run(marked) > limits.memory_budget()

    def bytes_to_run(self, marked: Sequence[Node]) -> int:
        """On NumPy, where a disturbed copy and its pattern stand beside the largest array."""
        given = sum(x.nbytes for x in self.inputs)
        if given + (every_array := int(self.seconds / FLOAT64.element) * _BYTES_AT_MOST) < limits.memory_budget() // 4:
            return given + every_array
        nodes = [node for node in ordered(marked) if node.args]
        largest = max((node.nbytes for node in nodes if node.op is ROUNDED), default=0)
        return given + peak_bytes(nodes, marked) + 2 * largest

    def marked(self, outputs: Sequence[Node]) -> list[Node]:
        """These nodes, ready to run. They can no longer be differentiated."""
        outputs = masked(outputs)[0] if self.careful else outputs
        if any(map(bodies_of, ordered(outputs))):
            from gradcli.control.scan_pruning import prune_loops

            outputs = prune_loops(outputs)
        return _marked(outputs, count())


def plain(outputs: Sequence[Node]) -> list[Node]:
    return strip_markers(expand_composites(outputs))[0]


def _precision(output: Node) -> np.dtype:
    def rounds(node: Node) -> bool:
        return node.args[0].is_inexact and not dtypes.holds(node.dtype, node.args[0].dtype) or node.op.rounds

    rounded = {node.dtype for node in everything_under([output]) if node.args and node.is_inexact and rounds(node)}
    return dtypes.real_dtype(max([output.dtype, *rounded], key=dtypes.eps))


def _may_saturate(outputs: Sequence[Node]) -> bool:
    """Whether a function that levels off, as `tanh` does, reads what may be all error: a sum of rounded terms."""
    rounded: set[Node] = set()
    cancelled: set[Node] = set()
    for node in everything_under(outputs):
        if node.op.saturates and not cancelled.isdisjoint(node.args):
            return True
        adds = node.op.rounds and isinstance(node.op, Additive | Linear | Contract)
        if not cancelled.isdisjoint(node.args) or (adds and not rounded.isdisjoint(node.args)):
            cancelled.add(node)
        if node.args and (node.op.rounds or not rounded.isdisjoint(node.args)):
            rounded.add(node)
    return False


def _mixed_operands(node: Node) -> Sequence[int]:
    """An operation that combines many elements, as a sum or a solve does, errs as if its operands were disturbed."""
    if isinstance(node.op, Contract):  # One factor of each term is enough.
        return [int(node.args[1].size < node.args[0].size)]
    return () if node.op.elementwise else range(len(node.args))


def _is_count(node: Node, counts: set[Node]) -> bool:
    """Whether it holds whole numbers that were only moved and added since they were integers, and so are exact."""
    if node.op is CAST:
        return not node.args[0].is_inexact or node.args[0] in counts
    if not node.args:
        value = uniform_value(node)
        return isinstance(value, int | float) and abs(value) < _LARGEST_COUNT and value % 1 == 0
    adds = not node.op.rounds or isinstance(node.op, Additive | Linear) and node.op.wraps
    return adds and all(arg in counts or not arg.is_differentiable for arg in node.args)


def _marked(outputs: Sequence[Node], keys: Iterator[int]) -> list[Node]:
    new: dict[Node, Node] = {}
    counts: set[Node] = set()
    nodes = ordered(outputs)
    from_floats = dependents(nodes, [x for x in nodes if x.parts or (x.op is LEAF and x.is_inexact)])

    def operand(x: Node, of: Node) -> Node:
        """A factorisation may have a choice to make, which must show even where its matrix is exact."""
        is_marked = x.op is ROUNDED and of.parts is None
        return ROUNDED(x, key=next(keys), is_result=False) if x.is_inexact and not is_marked else x

    with keeping_origin() as space:
        for node in nodes:
            space.span, space.derived = node.span, node.derived
            args = [new[arg] for arg in node.args]
            if node.is_inexact and _is_count(node, counts):
                counts.add(node)
                new[node] = node.with_args(args)
            elif isinstance(node.op, HigherOrder):
                new[node] = node.op.map_bodies(node.with_args(args), lambda body: _marked(body, keys))
            elif node.op is CAST and node.is_integer and node not in from_floats:  # It works out a position.
                new[node] = node
            elif node.op is REQUIRE:  # The job itself has passed it, and noise must not fail it.
                new[node] = args[0]
            elif node.op is POSITIONS and args[0].is_float:
                new[node] = node.with_args([PRIMITIVES["rint"].make(args[0])])
            elif args and node.is_differentiable and node.op.rounds:
                for place in _mixed_operands(node):
                    args[place] = operand(args[place], node)
                copy = node.with_args(args)
                new[node] = copy if node.parts else ROUNDED(copy, key=next(keys), is_result=True)
            else:
                new[node] = node.with_args(args)
    return [new[output] for output in outputs]
