"""The check's own reading of a syntax tree. The engine has already accepted the program, so nothing is validated."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import sympy

from gradcli import dtypes
from gradcli.check import basics
from gradcli.check.basics import array_of, broadcast, charge, compare, equal, integers, plain_key, static, stepwise
from gradcli.check.evaluation import Unsupported, active
from gradcli.check.lazy import Array, Identity, Leaf, widest
from gradcli.check.library.control import leaves, tree_map
from gradcli.check.library.definitions import LIBRARY
from gradcli.check.library.shape import add_at, rows_of, set_at
from gradcli.check.matrix_steps import transposed
from gradcli.pasted.host import Host
from gradcli.pasted.reader import Module, Reader, is_torch_call
from gradcli.syntax import tree
from gradcli.syntax.names import names_of
from gradcli.syntax.text import code_of, moment_of

Scope = Mapping[str, Any]
Literal = Callable[[Any, Any], Array]  # It takes a float, and its exact value as text or from SymPy.

_CONSTANTS = {"inf": np.inf, "nan": np.nan, "newaxis": None, "None": None, "True": True, "False": False}
_IRRATIONALS = {"pi": sympy.pi, "π": sympy.pi, "e": sympy.E}
_STEP_WORK = 5
_KIND_NAMES = {"b": "bool", "i": "int64", "f": "float64", "c": "complex128"}


class _Kind(str):
    """An array's `.dtype`. The check follows only its kind, so this is the widest dtype of that kind."""


def _dtype_of(x: Any) -> _Kind:
    return _Kind(_KIND_NAMES[array_of(x).kind])


def _bitwise(combine: Callable[..., Any], *operands: Any) -> Array:
    kind = widest(*[x.kind for x in broadcast(*operands)])
    plain = bool if kind == "b" else np.int64
    return stepwise(lambda _, *values: combine(*[x.astype(plain) for x in values]), kind, *operands)


_ON_INTEGERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": basics.add,
    "-": basics.subtract,
    "*": basics.multiply,
    "×": basics.multiply,
    "/": basics.divide,
    "//": LIBRARY["floor_divide"],
    "%": LIBRARY["mod"],
    "**": LIBRARY["power"],
    "@": basics.matmul,
    "&": partial(_bitwise, operator.and_),
    "|": partial(_bitwise, operator.or_),
    "==": equal,
    "!=": lambda a, b: equal(equal(a, b), 0),
    **{symbol: partial(compare, test) for symbol, test in _TESTS.items()},
}
_PROPERTIES: dict[str, Callable[[Array], Any]] = {
    "T": LIBRARY["transpose"],
    "mT": transposed,
    "real": LIBRARY["real"],
    "imag": LIBRARY["imag"],
    "dtype": _dtype_of,
    "device": lambda x: "cpu",
    "at": lambda x: SimpleNamespace(updated=x),
    **{name: operator.attrgetter(name) for name in ("shape", "ndim", "size")},
}


def _as_number(x: Any, other: Any) -> Any:
    """Text is compared with the integer codes of a column of text, or else it is a date."""
    if not isinstance(x, str):
        return x
    moment = moment_of(x)
    return moment.days if moment and (isinstance(other, str) or array_of(other).kind != "i") else code_of(x)


def _binary(symbol: str, a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int and symbol in _ON_INTEGERS and (b or symbol in "+-*"):
        return _ON_INTEGERS[symbol](a, b)
    if isinstance(a, str) or isinstance(b, str):
        a, b = _as_number(a, b), _as_number(b, a)
    if isinstance(a, tuple) and symbol == "+":
        return a + b
    if symbol == "**" and type(a) is int and type(b) is int and 0 <= b < 64 and abs(a**b) < 1 << 63:
        return a**b
    return _BINARY[symbol](a, b)


def _attribute(base: Any, name: str, pasted: Reader, called: bool = False) -> Any:
    if isinstance(base, Module):
        return pasted.member(base, name)
    if isinstance(base, tuple | SimpleNamespace):
        return getattr(base, name)
    x = array_of(base)
    if name in _PROPERTIES and not called:
        return _PROPERTIES[name](x)
    function = LIBRARY.get({"flatten": "ravel", "copy": "array"}.get(name, name))
    if function and name in ("reshape", "transpose"):
        return pasted.method(
            x, name, lambda *parts, **keywords: function(x, *([parts] if len(parts) > 1 else parts), **keywords)
        )
    return pasted.method(x, name, partial(function, x) if function and name != "polygamma" else None)


def _subscript(base: Any, key: Any) -> Any:
    if isinstance(base, SimpleNamespace):
        x = base.updated
        return SimpleNamespace(set=lambda values: set_at(x, key, values), add=lambda values: add_at(x, key, values))
    if isinstance(base, tuple):
        return base[plain_key(key) if isinstance(key, slice) else int(integers(key))]
    return basics.index(base, key)


class Interpreter:
    """Runs a program once. `seed` is a number, or the generator from which rand and randn go on drawing.

    `stored` holds the names of the inputs' dtypes.
    """

    def __init__(self, program: tree.Program, literal: Literal, seed: Any, stored: Iterable[str] = ()) -> None:
        self.dtypes_met = set(stored)
        self.program, self.literal, self.seed = program, literal, deepcopy(seed)
        self.variables = names_of(program).variables
        self.budget = active().budget
        draws = {"rand": "random", "randn": "standard_normal"}
        self.functions = LIBRARY | {name: partial(self._draw, method) for name, method in draws.items()}
        self.functions["astype"] = lambda x, dtype: LIBRARY["astype"](x, self._met(dtype))
        host = Host(self.functions, array_of, static, _binary, basics.index, _dtype_of, self._precision)
        self.pasted = Reader(host, self._irrational)

    def _met(self, dtype: Any) -> Any:
        if type(dtype) is str and dtype in dtypes.NAMES:
            self.dtypes_met.add(dtype)
        return dtype

    def _precision(self, dtype: str) -> str:
        """An array's precision is known if the program has met only one."""
        if not isinstance(dtype, _Kind):
            return dtype
        met = {dtypes.real_dtype(each) for each in map(dtypes.named, self.dtypes_met) if dtypes.is_inexact(each)}
        if len(met) > 1:
            raise Unsupported("finfo of an array's dtype, among several precisions")
        return dtypes.name_of(met.pop()) if met else dtype

    def outputs(self, inputs: Scope) -> list[Array]:
        return list(map(array_of, leaves(self.run(inputs))))

    def run(self, inputs: Scope) -> Any:
        return self._block(self.program, {name: self._named(name, x) for name, x in inputs.items()})

    def _block(self, block: tree.Program | tree.Block, scope: dict[str, Any]) -> Any:
        for statement in block.statements:
            if isinstance(statement, tree.Definition):
                scope[statement.name] = partial(self._call_defined, statement, dict(scope))
            else:
                self._assign(statement.target, self._value(statement.value, scope), scope)
        return self._value(block.output, scope)

    def _draw(self, method: str, *sizes: Any) -> Array:
        shape = tuple(integers(sizes[0] if len(sizes) == 1 else sizes).reshape(-1).tolist())
        charge(int(np.prod(shape)))
        self.seed = np.random.default_rng(self.seed)
        return Leaf(getattr(self.seed, method)(shape))

    def _named(self, name: str, value: Any) -> Any:
        """Each binding of a name that is differentiated by is a variable of its own."""

        def variable(part: Any) -> Any:
            if callable(part) or isinstance(part, str):
                return part
            x = array_of(part)
            return Identity(x, kind="f" if x.kind == "i" else x.kind)

        return tree_map(variable, value) if name in self.variables else value

    def _assign(self, target: tree.Expression, value: Any, scope: dict[str, Any]) -> None:
        if isinstance(target, tree.Name):
            scope[target.name] = self._named(target.name, value)
        else:
            for part, item in zip(tree.children(target), rows_of(value)):
                self._assign(part, item, scope)

    def _call_defined(
        self, definition: tree.Definition | tree.Lambda, scope: Any, /, *args: Any, **keywords: Any
    ) -> Any:
        given = dict(zip(definition.parameters, args)) | keywords
        return self._value(definition.body, ChainMap({name: self._named(name, x) for name, x in given.items()}, scope))

    def _lookup(self, node: tree.Name, scope: Scope, called: bool = False) -> Any:
        name = node.name
        if name in scope and not node.builtin and (not called or callable(scope[name])):
            return scope[name]
        if name in self.functions:
            return self.functions[name]
        if pasted := self.pasted.name(name, called):
            return pasted
        if called:
            raise Unsupported(f"the function {name}")
        if name in _IRRATIONALS:
            return self._irrational(name)
        return _CONSTANTS.get(name, self._met(name))  # Any other name is a dtype's.

    def _irrational(self, name: str) -> Array:
        return self.literal(float(_IRRATIONALS[name]), _IRRATIONALS[name])

    def _callee(self, node: tree.Call, scope: Scope) -> Any:
        head = node.function
        if isinstance(head, tree.Attribute):
            return _attribute(self._value(head.base, scope), head.name, self.pasted, called=True)
        if not isinstance(head, tree.Name):
            return self._value(head, scope)
        function = self._lookup(head, scope, True)
        is_torch = is_torch_call(node) and function is self.functions.get(head.name)
        return self.pasted.torch_function(head.name) if is_torch else function

    def _value(self, node: Any, scope: Scope) -> Any:
        self.budget.spend(_STEP_WORK)
        match node:
            case tree.Name():
                return self._lookup(node, scope)
            case tree.Number():
                return node.value if isinstance(node.value, int) else self.literal(node.value, node.text)
            case tree.Chain():
                return self._chain(node, scope)
            case tree.Call():
                function = self._callee(node, scope)
                args = [self._value(argument, scope) for argument in node.arguments]
                return function(*args, **{name: self._value(argument, scope) for name, argument in node.keywords})
            case tree.Block():
                return self._block(node, dict(scope))
            case tree.Lambda():
                return partial(self._call_defined, node, dict(scope))
            case tree.String():
                return node.value
            case tree.Dots():
                return Ellipsis
            case tree.Slice():
                return slice(*[part and self._value(part, scope) for part in (node.start, node.stop, node.step)])
        parts = [self._value(part, scope) for part in tree.children(node)]
        match node:
            case tree.Group():
                return parts if node.is_list else tuple(parts)
            case tree.Attribute():
                return _attribute(parts[0], node.name, self.pasted)
            case tree.Unary(operator="-"):
                return -parts[0] if isinstance(parts[0], int) else -array_of(parts[0])
            case tree.Unary():
                return _bitwise(operator.invert, parts[0]) if node.operator == "~" else parts[0]
        return _subscript(*parts)

    def _chain(self, node: tree.Chain, scope: Scope) -> Any:
        left, tests = self._value(node.first, scope), []
        for link in node.links:
            right = self._value(link.operand, scope)
            left = _binary(link.operator, left, right)
            if link.operator in tree.COMPARISONS:
                tests.append(left)
                left = right
        return reduce(basics.multiply, tests) if tests else left
