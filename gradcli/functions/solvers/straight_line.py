"""A small body as straight-line Python on scalars.

An integrator calls a rate equation thousands of times, and a NumPy call on three numbers costs as much as thirty
operations on scalars. So the body is run once on arrays of `_Term`, which write down what is done to them. The source
holds only names that are made here. A float64 is read as Python's own float, whose arithmetic is twice as quick.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradcli.dtypes import FLOAT
from gradcli.graph.higher_order import Body
from gradcli.graph.interpreter import host_kernel
from gradcli.graph.node import Node
from gradcli.graph.primitive import LEAF
from gradcli.graph.walk import ordered
from gradcli.ops.arithmetic import where
from gradcli.ops.contraction import CONTRACT
from gradcli.ops.indexing import GATHER
from gradcli.ops.reductions import SUM

_ELEMENTS_FOR_A_CALL = 16  # Bodies whose arrays are larger than this, on average, are quicker as arrays.
_MOST_LINES = 5_000
_FORMS: dict[Any, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{0} / {1} if {1} else divide({0}, {1})",
    operator.neg: "-{}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    where.run: "{1} if {0} else {2}",
}


class _Unsuited(Exception):
    pass


class _Term:
    """A scalar, by its name in the source. One that is `fixed` is computed before the calls."""

    def __init__(self, source: _Source, name: str, fixed: bool) -> None:
        self.source, self.name, self.fixed = source, name, fixed

    def __add__(self, other: Any) -> _Term:
        return self.source.line("{} + {}", self, other) if isinstance(other, _Term) or other else self

    def __mul__(self, other: Any) -> _Term:
        return self.source.line("{} * {}", self, other)

    __radd__, __rmul__ = __add__, __mul__


class _Source:
    def __init__(self) -> None:
        self.globals: dict[str, Any] = {"divide": np.divide}
        self.lines: dict[str, _Term] = {}  # by the expression, so that none is computed twice

    def named(self, value: Any) -> _Term:
        self.globals[name := f"g{len(self.globals)}"] = value
        return _Term(self, name, True)

    def line(self, form: str, *operands: Any) -> _Term:
        terms = [x if isinstance(x, _Term) else self.named(x) for x in operands]
        text = form.format(*(term.name for term in terms))
        if len(self.lines) > _MOST_LINES:
            raise _Unsuited
        return self.lines.setdefault(text, _Term(self, f"v{len(self.lines)}", all(term.fixed for term in terms)))

    def elements(self, whole: _Term, node: Node) -> Any:
        if not (node.shape or whole.fixed):
            return np.array(whole, object)
        flat = self.line("{}" + ".ravel()" * (node.ndim != 1) + ".tolist()" * (node.dtype == FLOAT), whole)
        return np.array([self.line(f"{{}}[{at}]", flat) for at in range(node.size)], object).reshape(node.shape)

    def applied(self, node: Node, args: Sequence[Any]) -> Any:
        op = node.op
        if op.elementwise:
            form = _FORMS.get(getattr(op, "run", None)) if node.is_float or node.is_bool else None
            if not form:  # A kernel takes NumPy's scalars.
                operands = ", ".join(f"{self.named(arg.dtype.type).name}({{}})" for arg in node.args)
                form = f"{self.named(host_kernel(node)).name}({operands})"
            zero = node.args[-1].dtype.type(0)  # An embedding pads with Python's own 0.

            def one(*operands: Any) -> Any:
                operands = tuple(zero if type(x) is int else x for x in operands)
                return operands[0] + operands[1] if form == "{} + {}" and node.is_float else self.line(form, *operands)

            return np.frompyfunc(one, len(args), 1)(*args)
        if op is SUM and node.is_float:
            return np.add.reduce(args[0], node.params["axes"])
        if op is CONTRACT and node.is_float:
            left, right, out = node.params["labels"]
            return np.einsum(args[0], left, args[1], right, out)
        if op.moves_data and op is not GATHER:
            return host_kernel(node)(*args)
        raise _Unsuited


def straight_line(body: Body, fixed: int) -> Callable[..., Callable[..., Any]] | None:
    """`function(*constants)(*others)` gives the one output of a body, as a list. None if the body does not suit."""
    nodes = [node for node in ordered(body.outputs) if node.op is not LEAF]
    work = sum(max(x.size for x in (node, *node.args)) for node in nodes if not node.op.moves_data)
    if work > _ELEMENTS_FOR_A_CALL * len(nodes) or any(x.parts is not None or x.size > _MOST_LINES for x in nodes):
        return None
    source = _Source()
    wholes = {param: _Term(source, f"p{place}", place < fixed) for place, param in enumerate(body.params)}
    values: dict[Node, Any] = {}

    def value(node: Node) -> Any:
        if node not in values:
            values[node] = source.elements(wholes[node], node)
        return values[node]

    try:
        for node in nodes:
            if not node.args:
                wholes[node] = source.named(host_kernel(node)())
            elif node.op is GATHER and node.args[0] in wholes and node.args[0].ndim == 1:  # a table, as in interp
                look_up = np.frompyfunc(partial(source.line, "{}[{}]", wholes[node.args[0]]), 1, 1)
                values[node] = np.asarray(look_up(value(node.args[1])), object)
            else:
                values[node] = np.asarray(source.applied(node, list(map(value, node.args))), object)
        results = [x if isinstance(x, _Term) else source.named(x) for x in value(body.outputs[0]).flat]
    except _Unsuited:
        return None
    names = [term.name for term in list(wholes.values())[: len(body.params)]]
    lines = [f"def bind({', '.join(names[:fixed])}):"]
    lines += [f"    {term.name} = {text}" for text, term in source.lines.items() if term.fixed]
    lines += [f"    def run({', '.join(names[fixed:])}):"]
    lines += [f"        {term.name} = {text}" for text, term in source.lines.items() if not term.fixed]
    lines += [f"        return [{', '.join(term.name for term in results)}]", "    return run"]
    exec("\n".join(lines), source.globals)
    return source.globals["bind"]
