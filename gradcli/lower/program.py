"""Running a program's statements on nodes, in the active workspace."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping
from functools import lru_cache, partial, reduce
from operator import and_
from typing import Any

import numpy as np

from gradcli import limits
from gradcli.dtypes import FLOAT
from gradcli.errors import ComputeError, Error, Span, UsageError, did_you_mean
from gradcli.functions.arguments import DTYPE_NAMES, as_array, as_int, describe_value, leaves_of, map_tree
from gradcli.functions.indexing import index, slice_range
from gradcli.functions.registry import FUNCTIONS, Function
from gradcli.graph.node import Node, workspace
from gradcli.lower import operators
from gradcli.lower.attributes import HOST, At, Update, attribute
from gradcli.lower.text_columns import TextColumn, as_bound
from gradcli.ops.constants import PI, E, Exact
from gradcli.ops.elementwise import cast
from gradcli.ops.markers import variable
from gradcli.pasted.reader import Reader, is_torch_call, only_prefixes
from gradcli.syntax import tree
from gradcli.syntax.hints import for_joined_names
from gradcli.syntax.names import DERIVATIVE_FORMS, Names, bound_names, names_of, variable_argument
from gradcli.syntax.parser import parse

Scope = Mapping[str, Any]
CONSTANTS: dict[str, Any] = {
    **{"pi": PI, "π": PI, "e": E, "inf": np.inf, "nan": np.nan},
    **{"newaxis": None, "None": None, "True": True, "False": False},
    **{name: name for name in DTYPE_NAMES},
}


class Source:
    """A parsed program, and what it asks of its inputs."""

    def __init__(self, program: str | tree.Program) -> None:
        self.tree = parse(program, FUNCTIONS.__contains__) if isinstance(program, str) else program
        with limits.room_to_nest():
            self.names: Names = names_of(self.tree)
        if self.names.expanded_size > limits.EXPRESSIONS:
            raise _too_large()
        prefixes = only_prefixes(self.tree, self.names.mentions, FUNCTIONS)
        # Inputs may shadow built-in names, so these are the reads that only an input can satisfy.
        self.required = [
            name
            for name in self.names.reads
            if name not in CONSTANTS
            and name not in prefixes
            and not (name in self.names.maybe_functions and name in FUNCTIONS)
        ]

    def require_inputs(self, given: Mapping[str, Any]) -> None:
        missing = [name for name in self.required if name not in given]
        if missing:
            name = missing[0]
            hint = did_you_mean(name, [*given, "pi"]) or f"give it as {name}=VALUE or {name}.npy"
            if name in FUNCTIONS:
                hint += f", or call the function: {name}(x)"
            elif joined := for_joined_names([name], [*given], FUNCTIONS):
                hint = f"{joined}; or give it as {name}=VALUE"
            raise UsageError(f"no value was given for {', '.join(missing[:8])}", self.names.reads[name], hint)

    def require_used(self, given: Collection[str], also: Collection[str] = (), others: Collection[str] = ()) -> None:
        """Refuse an input that the program does not read, unless it is `also` wanted. `others` are given too."""
        for name in given:
            if name not in self.names.reads and name not in also:
                known = ", ".join([*dict.fromkeys([*self.required, *also])][:20]) or "no input"
                joined = for_joined_names(
                    [word for word in self.required if name in word], [*given, *others], FUNCTIONS
                )
                hint = joined or did_you_mean(name, [*self.names.reads, *also]) or f"it reads {known}"
                raise UsageError(f"the program does not use the input {name}", hint=hint)

    def lower(self, inputs: Mapping[str, Node]) -> list[Node]:
        """The program's outputs."""
        return self.lower_tree(inputs)[1]

    def lower_tree(self, inputs: Mapping[str, Node]) -> tuple[Any, list[Node]]:
        """The program's value, tuples and all, and its outputs."""
        self.require_inputs(inputs)
        with limits.room_to_nest():
            return _Lowering(self.names.variables).run(self.tree, inputs)


source_of = lru_cache(maxsize=256)(Source)


def _too_large() -> ComputeError:
    return ComputeError(
        f"the program's calls expand past the limit of {limits.EXPRESSIONS:,} expressions",
        hint="write repetition with iterate or scan, which are not unrolled",
    )


class Closure:
    """A function that the program defines. It keeps the values that its names have where it is defined."""

    def __init__(self, lowering: _Lowering, definition: tree.Definition, scope: Scope) -> None:
        self.lowering, self.definition = lowering, definition
        self.scope = {name: scope[name] for name in _mentioned(definition.body) if name in scope}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        name, parameters, body = self.definition
        given = dict(zip(parameters, args)) | keywords
        if len(args) + len(keywords) != len(parameters) or given.keys() != set(parameters):
            raise UsageError(
                f"{name}({', '.join(parameters)}) was called with {len(args) + len(keywords)} arguments"
                + (f", named {', '.join(keywords)}" if keywords else "")
            )
        local = {parameter: self.lowering.named(parameter, value) for parameter, value in given.items()}
        space = workspace()
        call = space.span
        result = self.lowering.value(body, self.scope | local)
        space.span = call
        return result


class _Lowering:
    def __init__(self, variables: set[str]) -> None:
        self.variables = variables
        self.space = workspace()
        self.depth = self.steps = 0
        self.pasted = Reader(HOST, CONSTANTS.__getitem__, lambda: self.space.span)
        self.counts: dict[int, tuple[Any, int]] = {}  # the tuples and lists so far, by identity, and what each holds

    def run(self, program: tree.Program, inputs: Mapping[str, Node]) -> tuple[Any, list[Node]]:
        self.space.scope = {name: self.named(name, as_bound(name, node)) for name, node in inputs.items()}
        result = self.block(program, self.space.scope)
        try:
            outputs = [as_array(part) for part in leaves_of(result)]
        except Error as error:
            error.span = program.output.span
            raise
        if not outputs:
            raise UsageError("the program has no output", program.output.span)
        self.space.span = program.output.span
        self.space.notes.update(dict.fromkeys(self.pasted.notes()))
        return result, outputs

    def block(self, block: tree.Program | tree.Block, scope: MutableMapping[str, Any]) -> Any:
        for statement in block.statements:
            if isinstance(statement, tree.Definition):
                scope[statement.name] = Closure(self, statement, scope)
            else:
                self.assign(statement.target, self.value(statement.value, scope), scope)
        return self.value(block.output, scope)

    def bounded(self, value: Any) -> Any:
        """A value, unless it is a tuple or a list that holds too much. Each line of a program can double that."""
        if isinstance(value, tuple | list):
            count = sum(self.counts[id(item)][1] if id(item) in self.counts else _count(item) for item in value) or 1
            self.counts[id(value)] = value, count
            if isinstance(value, tuple) and count > limits.RESULTS and _count(value, tuple) > limits.RESULTS:
                message = f"a tuple would hold more than the limit of {limits.RESULTS:,} results"
                raise ComputeError(message, hint="put them in one array, with stack or concatenate")
            if count > limits.EXPRESSIONS:
                raise _too_large()
        return value

    def named(self, name: str, value: Any) -> Any:
        """A value as it is bound to a name. If the program differentiates by that name, it becomes a variable."""

        def fresh(part: Any) -> Any:
            if callable(part) or part is None or isinstance(part, str):
                return part
            x = as_array(part)
            return variable(cast(x, FLOAT) if x.is_integer else x)

        return map_tree(fresh, value) if name in self.variables else value

    def assign(self, target: tree.Expression, value: Any, scope: MutableMapping[str, Any]) -> None:
        if isinstance(target, tree.Name):
            scope[target.name] = self.named(target.name, value)
            return
        parts = tree.children(target)
        if isinstance(value, Node) and value.shape[:1] == (len(parts),):
            value = [index(value, row) for row in range(len(parts))]
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            raise UsageError(f"cannot unpack {describe_value(value)} into {len(parts)} names", target.span)
        for part, item in zip(parts, value):
            self.assign(part, item, scope)

    def value(self, node: tree.Expression, scope: Scope) -> Any:
        self.depth += 1
        self.steps += 1
        if self.steps > limits.EXPRESSIONS:
            raise _too_large()
        if self.depth > 2 * limits.NESTING:
            raise UsageError(f"calls nest deeper than the limit of {limits.NESTING:,} levels", node.span)
        try:
            return self.compute(node, scope)
        except Error as error:
            error.span = error.span or self.space.span
            raise
        finally:
            self.depth -= 1

    def compute(self, node: tree.Expression, scope: Scope) -> Any:
        match node:
            case tree.Name():
                return self.lookup(node, scope)
            case tree.Number():
                return Exact(node.value, node.text) if isinstance(node.value, float) else node.value
            case tree.Chain():
                return self.bounded(self.chain(node, scope))
            case tree.Call():
                return self.call(node, scope)
            case tree.Block():
                return self.block(node, ChainMap({}, scope))  # type: ignore[arg-type]
            case tree.Lambda():
                return Closure(self, tree.Definition("lambda", node.parameters, node.body), scope)
            case tree.String():
                return node.value
            case tree.Dots():
                return Ellipsis
            case tree.Slice():
                return slice(*[part and self.value(part, scope) for part in (node.start, node.stop, node.step)])
        parts = [self.value(part, scope) for part in tree.children(node)]
        self.space.span = node.span
        match node:
            case tree.Group():
                return self.bounded(parts if node.is_list else tuple(parts))
            case tree.Unary():
                return operators.unary(node.operator, parts[0])
            case tree.Attribute():
                return attribute(parts[0], node.name, self.pasted)
        return _subscript(*parts)

    def lookup(self, node: tree.Name, scope: Scope, called: bool = False) -> Any:
        name = node.name
        # An input or column named like a function does not hide it from a call.
        if name in scope and not node.builtin and not (called and not callable(scope[name]) and name in FUNCTIONS):
            return scope[name]
        if not node.builtin and (pasted := self.pasted.name(name, called)):
            return pasted
        if name in CONSTANTS:
            return CONSTANTS[name]
        if name in FUNCTIONS:
            return FUNCTIONS[name]
        hint = did_you_mean(name, [*FUNCTIONS, *scope])
        fallback = "a function sees only the names defined before it; `gradcli functions` lists the built-in ones"
        raise UsageError(f"unknown {'function' if called else 'name'} {name}", node.span, hint or fallback)

    def chain(self, node: tree.Chain, scope: Scope) -> Any:
        left = self.value(node.first, scope)
        tests = []
        for link in node.links:
            right = self.value(link.operand, scope)
            self.space.span = link.span
            left = operators.binary(link.operator, left, right)
            if link.operator in tree.COMPARISONS:
                tests.append(left)
                left = right
        return reduce(and_, tests) if tests else left

    def callee(self, node: tree.Call, scope: Scope) -> Any:
        head = node.function
        if isinstance(head, tree.Attribute):
            base = self.value(head.base, scope)
            self.space.span = head.span
            return attribute(base, head.name, self.pasted, called=True)
        if not isinstance(head, tree.Name):
            return self.value(head, scope)
        function = self.lookup(head, scope, called=True)
        if is_torch_call(node) and function is FUNCTIONS.get(head.name):
            self.space.span = node.span
            return self.pasted.torch_function(head.name)
        return function

    def call(self, node: tree.Call, scope: Scope) -> Any:
        head, function = node.function, self.callee(node, scope)
        if not callable(function):
            raise UsageError(
                f"{head.span.text} is not a function", head.span, f"for a product, write {head.span.text}*(...)"
            )
        if isinstance(function, Function) and function.name in DERIVATIVE_FORMS:
            self.require_variable(variable_argument(node), scope, node.span)
        args = [self.value(argument, scope) for argument in node.arguments]
        keywords = {name: self.value(argument, scope) for name, argument in node.keywords}
        self.space.span = node.span
        if keywords and not isinstance(function, Function | Closure | partial):
            raise UsageError("a mapped function takes its arguments by position, not by name")
        return function(*args, **keywords)

    def require_variable(self, target: tree.Expression | None, scope: Scope, call: Span) -> None:
        if isinstance(target, tree.Group) and not target.is_list:
            for item in target.items:
                self.require_variable(item, scope, call)
        elif target is None or not all(x in self.variables and x in scope for x in bound_names(target) or [""]):
            hint = "name it first, and compute from the name: u = x[0]; grad(u**2, u)"
            message = "a derivative is taken with respect to the name of an input, a definition or a parameter"
            raise UsageError(message, target.span if target else call, hint)
        elif isinstance(target, tree.Group):
            raise UsageError("several variables go in a tuple, not a list", target.span, "write grad(y, (a, b))")


def _count(value: Any, containers: Any = tuple | list) -> int:
    return (sum(_count(item, containers) for item in value) or 1) if isinstance(value, containers) else 1


def _mentioned(root: tree.Expression) -> set[str]:
    names, pending = set(), [root]
    while pending:
        node = pending.pop()
        if isinstance(node, tree.Name):
            names.add(node.name)
        pending += tree.children(node)
    return names


def _subscript(base: Any, key: Any) -> Any:
    if isinstance(base, TextColumn):
        return TextColumn(base.name, index(base.codes, key), base.labels)
    if isinstance(base, At):
        return Update(base.array, key)
    if not isinstance(base, tuple):
        return index(base, key)
    if isinstance(key, slice):
        return tuple(base[position] for position in slice_range(key, len(base)))
    position = as_int(key, "a tuple's index")
    if not -len(base) <= position < len(base):
        raise UsageError(f"index {position} is out of range for {describe_value(base)}")
    return base[position]
