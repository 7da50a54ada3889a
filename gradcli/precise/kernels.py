"""Each primitive on arrays of mpmath numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from mpmath import mp

from gradcli.dtypes import is_inexact
from gradcli.errors import UsageError
from gradcli.graph.higher_order import HigherOrder
from gradcli.graph.interpreter import Plan, host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import Kernel
from gradcli.ops.arithmetic import add, sub
from gradcli.ops.contraction import matmul_kernel
from gradcli.ops.elementwise import Elementwise
from gradcli.precise.ieee import ARITHMETIC, Adder, each, extremum, number, total_function
from gradcli.precise.linear_algebra import MATRIX_KERNELS

# Their NumPy kernels only compare, add, multiply or move, which object arrays can do.
TAKE_OBJECTS = frozenset({"item", "where", "require", "argmax", "argmin", "argsort"})
# A result of these that is only rounding noise becomes 0, so that sin(pi) is 0, and abs of it is at its kink.
_PERIODIC = frozenset({"sin", "cos", "tan"})


def _stored(dtype: np.dtype) -> Any:
    return object if is_inexact(dtype) else dtype


class Kernels:
    """Binds nodes to kernels. With `decimals`, typed constants are read from their text."""

    def __init__(self, decimals: bool) -> None:
        self.decimals = decimals
        self.adder = Adder()

    def plan(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Plan:
        return Plan(inputs, outputs, self._bind)

    def _bind(self, node: Node) -> Kernel:
        if isinstance(node.op, HigherOrder):

            def step(body: Plan, args: Sequence[Any]) -> list[Any]:
                return [row[()] if row.dtype == object and not row.ndim else row for row in body(_as_arrays(args))]

            steps = [partial(step, self.plan(*body)) for body in node.op.bodies(node)]
            loop = node.op.interpret(node, steps, lambda shape, dtype: np.empty(shape, _stored(dtype)))
            return lambda *arrays: _as_arrays(loop(*arrays))
        run = self._kernel(node)
        if node.parts is not None:
            return run
        dtype = _stored(node.dtype)
        return lambda *arrays: np.asarray(run(*arrays), dtype)

    def _kernel(self, node: Node) -> Kernel:
        name = node.op.name
        if node.op.moves_data or name in TAKE_OBJECTS or not any(x.is_inexact for x in (node, *node.args)):
            return host_kernel(node)
        if name in RULES:
            return RULES[name](self, node)
        if name in MATRIX_KERNELS:
            return MATRIX_KERNELS[name](node)
        if isinstance(node.op, Elementwise):
            return partial(each, self._scalar_function(node, node.op))
        raise UsageError(f"--precise does not support {name}", node.span)

    def _scalar_function(self, node: Node, op: Elementwise) -> Callable[..., Any]:
        if op in (add, sub):
            return self.adder.add if op is add else self.adder.sub
        if op.name in ARITHMETIC:
            return ARITHMETIC[op.name]
        if op.precise is None or op.run is None:
            raise UsageError(f"--precise does not support {op.name}", node.span)
        function = getattr(mp, op.precise) if isinstance(op.precise, str) else partial(op.precise, mp, **node.params)
        total = total_function(op.name, function, not node.is_complex, partial(op.run, **node.params))
        return (lambda x: self.adder.unless_noise(total(x), x)) if op.name in _PERIODIC else total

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


def _as_arrays(values: Sequence[Any]) -> list[Any]:
    return [x if isinstance(x, np.ndarray | np.generic) else np.asarray(x, object) for x in values]


# By the primitive's name, which spares importing every family of functions. A primitive with no rule is refused.
RULES: dict[str, Callable[[Kernels, Node], Kernel]] = {
    "constant": Kernels.constant,
    "void": lambda kernels, node: lambda: mp.zero,
    "epsilon": lambda kernels, node: lambda: +mp.eps,
    "cast": Kernels.cast,
    "positions": lambda kernels, node: lambda index: host_kernel(node)(index.astype(float)),
    "sum": lambda kernels, node: _reduction(node, kernels.adder.add, mp.zero),
    "prod": lambda kernels, node: _reduction(node, ARITHMETIC["mul"], mp.one),
    "max": lambda kernels, node: _reduction(node, extremum(max), -mp.inf),
    "min": lambda kernels, node: _reduction(node, extremum(min), mp.inf),
    "cumsum": lambda kernels, node: partial(np.cumsum, axis=node.params["axis"]),
    "cumprod": lambda kernels, node: partial(np.cumprod, axis=node.params["axis"]),
    "scatter": Kernels.scatter,
    **dict.fromkeys(("contract", "live_contract"), Kernels.contract),
}
