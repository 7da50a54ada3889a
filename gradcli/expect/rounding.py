"""A result in float64, and how far the roundings of a sound kernel move it: Monte Carlo arithmetic.

Each run disturbs every value that such a kernel would round, by about twice what rounding does. The disturbance is a
hash of the value. So, as in real rounding, equal values stay equal: ties hold, and their errors add up in a sum.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, log2, sqrt
from typing import Any

import numpy as np

from gradcli import dtypes, limits
from gradcli.backends.choice import runner_for
from gradcli.backends.interface import Settings
from gradcli.derive.kinks import strip_markers
from gradcli.derive.masks import masked
from gradcli.errors import Error
from gradcli.expect.textbook import in_textbook_form
from gradcli.graph.higher_order import HigherOrder, everything_under
from gradcli.graph.interpreter import Plan
from gradcli.graph.node import Node, workspace
from gradcli.graph.primitive import ITEM, LEAF, Kernel, items, placeholder
from gradcli.graph.walk import ordered
from gradcli.graph.widening import in_double
from gradcli.ops.constants import EPSILON
from gradcli.ops.elementwise import CAST
from gradcli.ops.indexing import SCATTER
from gradcli.ops.markers import REQUIRE
from gradcli.ops.reductions import SUM
from gradcli.simplify.cost import work
from gradcli.simplify.rewriter import expand_composites

_MANTISSA = 52
_LIBRARY_ULPS = 4  # Outside half precision, a function of a maths library may be off by about this many.
_GROWTH = 0.6  # A sum of n terms, taken one by one, is off by about this times sqrt(n) ulps.
_MOST_ROWS = 1024  # No sound kernel adds up more terms than this in half precision.
_SHORT = 2  # An operand of a sum is disturbed even if it is exact, unless it has no more bits than this.
_MOST_STEPS = 20_000  # A loop that takes more operations runs on a back end, and is disturbed only at its ends.
_CALL = 3_000  # Disturbing an array costs as much as this many more elements.
_CHUNK = 1 << 15


def _widened(array: Any) -> Any:
    return array.astype(dtypes.accumulator(array.dtype), copy=False)


def _bits(dtype: np.dtype) -> int:
    return int(dtypes.finfo(dtype).nmant)


def _disturbed(x: Any, multiplier: int, size: float, exact_bits: int) -> Any:
    """`x`, moved by up to `size` times its power of two. A number of only `exact_bits` stays, as do 0 and infinity."""
    x = np.array(x, order="C")
    numbers = x.reshape(-1).view(np.int64)
    shift = 63 - _MANTISSA - ceil(log2(min(size, 0.25)))
    for start in range(0, len(numbers), _CHUNK):
        part = numbers[start : start + _CHUNK]
        noise = (part * multiplier) >> shift
        noise *= (part & ((1 << _MANTISSA - exact_bits) - 1)) != 0
        part += noise
    return x[()]


class Rounding:
    """The runs of one output's graph, for a kernel that works in `dtype`. Make it inside the graph's workspace.

    `values` are the outputs of the forward pass.
    """

    def __init__(self, inputs: Mapping[Node, Any], output: Node, dtype: np.dtype, values: Sequence[Node]) -> None:
        self.space, self.dtype = workspace(), dtype
        self.inputs, self.arrays = list(inputs), list(inputs.values())
        self.output, *self.values = strip_markers([output, *values])[0]
        self.fine = dtypes.at_least_single(dtype)  # Even a kernel in half precision adds up in this one.
        self.careful = False
        self.random, self.multiplier = np.random.default_rng(0), 0
        self._data: set[Node] = set()
        self._plans: dict[tuple[bool, bool], Plan] = {}

    @property
    def cost(self) -> int:
        """That of one run, in elements touched."""
        nodes = ordered([self.output])
        loops = [node for node in nodes if isinstance(node.op, HigherOrder) and self._enters(node.op, node)]
        return work(nodes) + _CALL * (len(nodes) + sum(map(_steps, loops)))

    def reference(self, arrays: Sequence[Any] | None = None) -> np.ndarray:
        """The output with no rounding but float64's, at the job's inputs or at others."""
        result = self._run(self._plan(False), self.arrays if arrays is None else arrays)
        if not self.careful and not np.isfinite(result).all():
            self.careful = True  # A discarded element may have made the NaN.
            return self.reference(arrays)
        return result

    def draw(self) -> np.ndarray | None:
        """The output with one more pattern of roundings. None if they broke the program, as by moving an index."""
        self.multiplier = int(self.random.integers(-(1 << 61), 1 << 61)) * 4 + 2  # Being even, it drops the sign.
        try:
            arrays = [self._rounded(node, _widened(array)) for node, array in zip(self.inputs, self.arrays)]
            return self._run(self._plan(True), arrays)
        except (Error, ValueError, IndexError):
            return None

    def _run(self, plan: Plan, arrays: Sequence[Any]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(plan([_widened(array) for array in arrays])[0])

    def _plan(self, noisy: bool) -> Plan:
        if (noisy, self.careful) not in self._plans:
            with self.space:
                output = self.output
                if noisy and self.dtype != dtypes.FLOAT:
                    output = in_textbook_form(output, self.values, self.dtype)
                outputs = expand_composites([output])
                outputs = strip_markers(masked(outputs)[0] if self.careful else outputs)[0]
                self._find_data(outputs)
                late = _sums_spread_again(outputs) if noisy else set()
                plan = Plan(
                    self.inputs, outputs, lambda x: _lagging(self._bind(x, True)) if x in late else self._bind(x, noisy)
                )
            limits.require_memory(plan.peak_bytes * 8 // self.dtype.itemsize, "the reference of --expect")
            self._plans[noisy, self.careful] = plan
        return self._plans[noisy, self.careful]

    def _find_data(self, outputs: Sequence[Node]) -> None:
        """A kernel holds only its data in half precision. Counts, positions and tables of constants are not data."""
        pairs = zip(self.inputs, self.arrays)
        counts = {node for node, x in pairs if node.is_float and node.dtype != self.dtype and dtypes.is_whole(x)}
        for node in everything_under(outputs):
            from_data = node not in counts if node.op is LEAF else not self._data.isdisjoint(node.args)
            if from_data and node.is_differentiable:
                self._data.add(node)

    def _enters(self, op: HigherOrder, node: Node) -> bool:
        return op.screenable and op.trip_count(node) is not None and _steps(node) <= _MOST_STEPS

    def _bind(self, node: Node, noisy: bool) -> Kernel:
        op = node.op
        if op is ITEM or op is EPSILON:  # A threshold that depends on the dtype keeps its value.
            run = op.kernel(node)
            return run if op is ITEM else lambda: _widened(run())
        if op is REQUIRE:
            return lambda x, holds: x
        if isinstance(op, HigherOrder) and noisy and self._enters(op, node):
            bodies = [Plan(*body, lambda inner: self._bind(inner, noisy)) for body in op.bodies(node)]
            return op.interpret(node, bodies, lambda shape, dtype: np.empty(shape, dtypes.accumulator(dtype)))
        run = _in_float64(node)
        if not noisy or not node.is_differentiable:
            return run
        if node.args and op.rounds and not op.elementwise:
            return self._mixing(node, run)
        narrows = op is CAST and node.args[0].is_inexact and not dtypes.holds(node.dtype, node.args[0].dtype)
        return (lambda *arrays: self._rounded(node, run(*arrays))) if op.rounds or narrows or not node.args else run

    def _mixing(self, node: Node, run: Kernel) -> Kernel:
        """An operation on many elements rounds its terms too, and its error grows with their number."""
        terms = max(max(arg.size // max(node.size, 1), *arg.shape, 1) for arg in node.args)
        if isinstance(node.op, HigherOrder):
            terms = node.op.expected_trips(node)
        least = _GROWTH * sqrt(terms) * dtypes.eps(self.fine)
        if node.derived and (
            node.op is SCATTER or (node.op is SUM and node.args[0].ndim - 1 not in node.params["axes"])
        ):
            # A parameter's gradient is often added up row by row in its own dtype, as by PyTorch's layer norm.
            rows = min(max(arg.size for arg in node.args) / max(node.size, 1), _MOST_ROWS)
            least = max(least, _GROWTH / 2 * sqrt(rows) * dtypes.eps(self.dtype))

        def mix(*arrays: Any) -> Any:
            result = run(*[self._rounded(arg, array, least, is_term=True) for arg, array in zip(node.args, arrays)])
            if node.parts is None:
                return self._rounded(node, result, least)
            return [self._rounded(part, array, least) for part, array in zip(parts, result)]

        parts = items(node)
        self._data.update(parts if node in self._data else ())
        return mix

    def _rounded(self, node: Node, x: Any, least: float = 0, is_term: bool = False) -> Any:
        if not node.is_inexact:
            return x
        own, is_data = dtypes.real_dtype(node.dtype), node in self._data
        dtype = dtypes.least_precise(own, self.dtype if is_data else self.fine)
        size = max(least, dtypes.eps(dtype) * (1 if dtypes.is_half(dtype) else _LIBRARY_ULPS))
        # Outside half precision there are digits to spare, so that only short numbers are taken for exact.
        exact = _bits(dtype) // (1 if dtypes.is_half(dtype) else 2) if is_data else min(_bits(own), _MANTISSA // 2)
        if node.op is LEAF and dtypes.is_half(dtype) and not is_term:
            return x
        x = _disturbed(x, self.multiplier, size, _SHORT if is_term and is_data else exact)
        return x if own == dtypes.FLOAT or node.is_complex else _underflowed(x, own, self.multiplier)


def _sums_spread_again(outputs: Sequence[Node]) -> set[Node]:
    """The sums in a backward pass that flow into larger arrays, as a norm's projection and a softmax's row sum do."""
    nodes, largest = ordered(outputs), dict[Node, int]()
    for node in reversed(nodes):
        for arg in node.args:
            largest[arg] = max(largest.get(arg, 0), largest.get(node, 0), node.size)
    return {node for node in nodes if node.op is SUM and node.derived and largest.get(node, 0) > node.size}


def _lagging(run: Kernel) -> Kernel:
    """A kernel that gives its value of the run before, whose roundings were others.

    In our backward pass, such a sum has the very errors of the terms from which it is then subtracted, so they cancel.
    A kernel finds it another way, as flash attention does from the output, or leaves out what is 0 before rounding.
    """
    values: list[Any] = []

    def lagging(*arrays: Any) -> Any:
        values[:] = *values[-1:], run(*arrays)
        return values[0]

    return lagging


def _underflowed(x: Any, dtype: np.dtype, multiplier: int) -> Any:
    """Below the smallest normal number, a dtype's numbers are evenly spaced."""
    tiny, spacing = float(dtypes.finfo(dtype).tiny), float(dtypes.finfo(dtype).smallest_subnormal)
    small = abs(x) < tiny
    dither = multiplier / (1 << 64)  # It lies between -1/2 and 1/2.
    return np.where(small, np.rint(x / spacing + dither) * spacing, x)[()] if small.any() else x


def _steps(node: Node) -> int:
    """How many operations a node runs."""
    if not isinstance(node.op, HigherOrder):
        return 1
    inner = [inner for body in node.op.bodies(node) for inner in ordered(body.outputs)]
    return node.op.expected_trips(node) * sum(map(_steps, inner))


def _in_float64(node: Node) -> Kernel:
    """The kernel of the same operation on float64 operands."""
    stand_ins = [placeholder(arg.shape, arg.dtype, arg.weak) for arg in node.args]
    *operands, twin = in_double([*stand_ins, node.with_args(stand_ins)])
    if not isinstance(twin.op, HigherOrder):
        return twin.op.kernel(twin)
    runner = runner_for(operands, items(twin), Settings(repeats=8))
    return lambda *arrays: [np.array(result) for result in runner(arrays)[0]]
