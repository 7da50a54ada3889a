"""Each primitive on arrays of mpmath numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from math import prod
from typing import Any

import numpy as np
from mpmath import mp

from gradcli import limits
from gradcli.dtypes import is_inexact
from gradcli.errors import UsageError
from gradcli.functions.powers import POW
from gradcli.functions.ranking import ARGMAX, ARGMIN, ARGSORT
from gradcli.functions.registry import as_written
from gradcli.functions.running import CUMPROD, PROD
from gradcli.functions.transcendental import cos, sin, tan
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.interpreter import Plan, host_kernel
from gradcli.graph.node import Node, Shape
from gradcli.graph.primitive import ITEM, Kernel, Primitive
from gradcli.ops.arithmetic import add, div, mul, sub, where
from gradcli.ops.constants import CONSTANT, EPSILON, VOID
from gradcli.ops.contraction import CONTRACT, LIVE_CONTRACT, matmul_kernel
from gradcli.ops.elementwise import CAST, Elementwise
from gradcli.ops.indexing import POSITIONS, SCATTER
from gradcli.ops.markers import REQUIRE
from gradcli.ops.reductions import CUMSUM, MAX, MIN, SUM
from gradcli.precise.ieee import ARITHMETIC, Adder, each, extremum, is_too_wide, number, total_function
from gradcli.precise.linear_algebra import MATRIX_KERNELS
from gradcli.precise.work import TooMuchWork, work_of

# Their NumPy kernels only compare, add, multiply or move, which object arrays can do.
TAKE_OBJECTS = (ITEM, where, REQUIRE, ARGMAX, ARGMIN, ARGSORT)
# A result of these that is only rounding noise becomes 0, so that sin(pi) is 0, and abs of it is at its kink.
_PERIODIC = (sin, cos, tan)


def _stored(dtype: np.dtype) -> Any:
    return object if is_inexact(dtype) else dtype


def empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.empty(shape, _stored(dtype))


def as_array(x: Any) -> Any:
    return x if isinstance(x, np.ndarray | np.generic) else np.asarray(x, object)


def run_body(body: Plan, args: Sequence[Any]) -> list[Any]:
    """A step of a loop. Its scalars come out bare, since an array of objects would store an array as one element."""
    return [row[()] if row.dtype == object else row for row in map(as_array, body(list(map(as_array, args))))]


class Doubt(Enum):
    POWER, POLE, WIDTH = range(3)


class Kernels:
    """Binds nodes to kernels. With `decimals`, typed constants are read from their text.

    A convention gives 1**inf and 0**0 their values, and 1/0 its sign. Each `Doubt` that a run meets is added to `met`,
    and the one that is `strict` gives NaN. An argument too large to work on counts as infinite, or else as `ceiling`.
    """

    def __init__(self, decimals: bool) -> None:
        self.decimals, self.adder = decimals, Adder()
        self.met: set[Doubt] = set()
        self.strict: Doubt | None = None
        self.ceiling: Any = None
        self.work = 0  # done so far in loops of unknown length

    def plan(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Plan:
        return Plan(inputs, outputs, self.bind)

    def bind(self, node: Node) -> Kernel:
        if isinstance(node.op, HigherOrder):

            def step(body: Plan, work: int, args: Sequence[Any]) -> list[Any]:
                self.work += work
                if self.work > limits.PRECISE_OPERATIONS:
                    raise TooMuchWork(f"over {limits.PRECISE_OPERATIONS:,}")
                return run_body(body, args)

            is_open = node.op.trip_count(node) is None
            steps = [partial(step, self.plan(*body), is_open * work_of(body.outputs)) for body in node.op.bodies(node)]
            loop = node.op.interpret(node, steps, empty)
            return lambda *arrays: list(map(as_array, loop(*arrays)))
        run = self._kernel(node)
        if node.parts is not None:
            return run
        dtype = _stored(node.dtype)
        return lambda *arrays: np.asarray(run(*arrays), dtype)

    def _kernel(self, node: Node) -> Kernel:
        op = node.op
        if op.moves_data or op in TAKE_OBJECTS or not any(x.is_inexact for x in (node, *node.args)):
            return host_kernel(node)
        if op in RULES:
            return RULES[op](self, node)
        if op in MATRIX_KERNELS:
            return MATRIX_KERNELS[op](node)
        if op is div:
            return partial(each, partial(self._watched, ARITHMETIC[op]))
        if op in ARITHMETIC:
            return partial(each, ARITHMETIC[op])
        if not isinstance(op, Elementwise) or op.precise is None or op.run is None:
            raise UsageError(f"--precise does not support {as_written(node)}", node.span)
        function = getattr(mp, op.precise) if isinstance(op.precise, str) else partial(op.precise, mp, **node.params)
        unwatched = total_function(op, function, not node.is_complex, partial(op.run, **node.params))
        total = partial(self._watched, unwatched, op=op)
        if op is POW:
            return partial(each, partial(self._power, total))
        return partial(each, (lambda x: self.adder.unless_noise(total(x), x)) if op in _PERIODIC else total)

    def _doubted(self, doubt: Doubt, result: Any) -> Any:
        self.met.add(doubt)
        return mp.nan if doubt is self.strict else result

    def _watched(self, function: Callable[..., Any], *args: Any, op: Primitive | None = None) -> Any:
        result = function(*args)
        if (result and not mp.isinf(result)) or not all(map(mp.isfinite, args)):
            return result
        if op is None or not is_too_wide(op, args):
            return self._doubted(Doubt.POLE, result) if result else result
        self.met.add(Doubt.WIDTH)
        if self.ceiling is None:
            return result
        return function(*(mp.sign(x) * self.ceiling if abs(x) > self.ceiling else x for x in args))

    def _power(self, power: Callable[[Any, Any], Any], base: Any, exponent: Any) -> Any:
        is_indeterminate = (base == 1 and mp.isinf(exponent)) or (exponent == 0 and (base == 0 or mp.isinf(base)))
        return self._doubted(Doubt.POWER, power(base, exponent)) if is_indeterminate else power(base, exponent)

    def constant(self, node: Node) -> Kernel:
        literal = node.params["literal"]
        typed = literal.written or (None if node.shape else [literal.value])
        if typed is None:
            return lambda: each(number, literal.value)
        return lambda: np.array([number(value, self.decimals) for value in typed], object).reshape(node.shape)

    def cast(self, node: Node) -> Kernel:
        if node.is_inexact:
            return partial(each, number if node.is_complex else lambda x: mp.re(number(x)))
        return partial(each, bool) if node.is_bool else lambda x: each(mp.re, x).astype(float).astype(node.dtype)

    def scatter(self, node: Node) -> Kernel:
        def run(updates: Any, *indices: Any) -> Any:
            result = np.full(node.shape, mp.zero, object)
            np.add.at(result, tuple(index[None] for index in np.broadcast_arrays(*indices)), updates[None])
            return result

        return run

    def contract(self, node: Node) -> Kernel:
        product = matmul_kernel(node.args[0].shape, node.args[1].shape, node.params["labels"])

        def run(a: Any, b: Any, *live: Any) -> Any:
            if live:
                a, b = np.where(live[0], a, _DISCARDED), np.where(live[1], b, _DISCARDED)
            return each(lambda x: mp.zero if x is _DISCARDED else number(x), product(a, b))

        return run


def _reduction(node: Node, combine: Callable[[Any, Any], Any], start: Any) -> Kernel:
    axes, reduce = node.params["axes"], np.frompyfunc(combine, 2, 1).reduce
    count = prod(node.args[0].shape[axis] for axis in axes)
    return lambda x: reduce(np.moveaxis(x, axes, range(len(axes))).reshape(count, *node.shape), 0, initial=start)


class _Discarded:
    """A factor that removes its term from a sum of products."""

    def __mul__(self, other: Any) -> Any:
        return self

    def __add__(self, other: Any) -> Any:
        return other

    __rmul__, __radd__ = __mul__, __add__


_DISCARDED: Any = _Discarded()


RULES: dict[Primitive, Callable[[Kernels, Node], Kernel]] = {
    CONSTANT: Kernels.constant,
    VOID: lambda kernels, node: lambda: mp.zero,
    EPSILON: lambda kernels, node: lambda: +mp.eps,
    CAST: Kernels.cast,
    add: lambda kernels, node: partial(each, kernels.adder.add),
    sub: lambda kernels, node: partial(each, kernels.adder.sub),
    POSITIONS: lambda kernels, node: lambda index: host_kernel(node)(index.astype(float)),
    SUM: lambda kernels, node: _reduction(node, kernels.adder.add, mp.zero),
    PROD: lambda kernels, node: _reduction(node, ARITHMETIC[mul], mp.one),
    MAX: lambda kernels, node: _reduction(node, extremum(max), -mp.inf),
    MIN: lambda kernels, node: _reduction(node, extremum(min), mp.inf),
    CUMSUM: lambda kernels, node: partial(np.cumsum, axis=node.params["axis"]),
    CUMPROD: lambda kernels, node: partial(np.cumprod, axis=node.params["axis"]),
    SCATTER: Kernels.scatter,
    **dict.fromkeys((CONTRACT, LIVE_CONTRACT), Kernels.contract),
}
