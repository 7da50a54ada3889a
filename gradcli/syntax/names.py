"""What a program reads and differentiates by, and how large it expands, found without running it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import NamedTuple

from gradcli.errors import Span
from gradcli.syntax import tree

DERIVATIVE_FORMS = frozenset({"grad", "vjp", "jvp", "jacobian", "hessian", "laplacian", "divergence"})
# The leading parameters of these built-in functions are functions.
_FUNCTION_PARAMETERS = {
    **dict.fromkeys(("vmap", "scan", "iterate", "root", "odeint", "quad"), ("f",)),
    "while_loop": ("cond", "body"),
}


class Names(NamedTuple):
    reads: dict[str, Span]  # names that the program uses as values and does not define, in order
    maybe_functions: set[str]  # those of them that are only handed on, and so may mean a built-in function
    variables: set[str]  # names that a derivative inside the program is taken with respect to
    expanded_size: int  # the number of expressions, once every call is written out
    mentions: list[tree.Name]  # every use of one of `reads`


class _Place:
    """Where a value can be handed on to: a name, a parameter, or a function's result."""

    def __init__(self) -> None:
        self.sources: list[_Place] = []  # what is handed to it
        self.size = 0  # the expressions that a call of it expands to
        self.signature: tuple[dict[str, _Place], _Place] | None = None  # a defined function's parameters and result


class _Reader:
    """Reads each expression with the place that its value goes to."""

    def __init__(self) -> None:
        self.reads: dict[str, Span] = {}
        self.mentions: list[tree.Name] = []
        self.free: dict[str, _Place] = {}
        self.variables: set[str] = set()
        # What goes to `called` is a function, and what goes to `computed` an array. What goes to `unknown` is either.
        self.called, self.computed, self.unknown = _Place(), _Place(), _Place()
        self.exits: list[_Place] = []  # What goes to `unknown` may come out at these.

    def block(self, block: tree.Program | tree.Block, outer: MutableMapping[str, _Place], result: _Place) -> int:
        scope, size = ChainMap({}, outer), 0
        for statement in block.statements:
            place = _Place()
            if isinstance(statement, tree.Definition):
                place.signature = {name: _Place() for name in statement.parameters}, _Place()
                place.size = min(self.function(statement.body, *place.signature, scope), 1 << 62)
                scope[statement.name] = place
            else:
                size += self.expression(statement.value, scope, place)
                scope.update(dict.fromkeys(bound_names(statement.target), place))
        return size + self.expression(block.output, scope, result)

    def function(
        self, body: tree.Expression, parameters: dict[str, _Place], result: _Place, scope: MutableMapping[str, _Place]
    ) -> int:
        return self.expression(body, ChainMap(parameters, scope), result)

    def expression(self, root: tree.Expression, scope: MutableMapping[str, _Place], result: _Place) -> int:
        size = 0
        pending = [(root, result)]
        while pending:
            node, place = pending.pop()
            size += 1
            if isinstance(node, tree.Name):
                size += self.name(node, scope, place)
            elif isinstance(node, tree.Block):
                size += self.block(node, scope, place)
            elif isinstance(node, tree.Lambda):
                parameters = {name: _Place() for name in node.parameters}
                self.exits += parameters.values()
                size += self.function(node.body, parameters, self.unknown, scope)
            elif isinstance(node, tree.Call):
                pending += reversed(list(zip(tree.children(node), self.call(node, scope, place))))
            else:
                pending += [(part, self.computed) for part in reversed(tree.children(node))]
        return size

    def name(self, node: tree.Name, scope: MutableMapping[str, _Place], place: _Place) -> int:
        if node.builtin:
            return 0
        if (bound := scope.get(node.name)) is not None:
            place.sources.append(bound)
            if bound.signature and place is not self.called:  # Whoever gets the function may call its result.
                self.unknown.sources.append(bound.signature[1])
                self.exits += bound.signature[0].values()
            return bound.size
        if place is not self.called:
            self.reads.setdefault(node.name, node.span)
            self.mentions.append(node)
            place.sources.append(self.free.setdefault(node.name, _Place()))
        return 0

    def call(self, node: tree.Call, scope: MutableMapping[str, _Place], place: _Place) -> list[_Place]:
        """The places of a call's function and arguments."""
        head, keywords = node.function, [name for name, _ in node.keywords]

        def places(parameters: dict[str, _Place], others: _Place) -> Sequence[_Place]:
            leading = [*parameters.values(), *[others] * len(node.arguments)][: len(node.arguments)]
            return leading + [parameters.get(name, others) for name in keywords]

        if not isinstance(head, tree.Name):
            return [self.called, *places({}, self.computed if isinstance(head, tree.Attribute) else self.unknown)]
        bound = None if head.builtin else scope.get(head.name)
        self.exits += [place] if bound and not bound.signature else []
        if bound and bound.signature:
            place.sources.append(bound.signature[1])
            return [self.called, *places(bound.signature[0], self.unknown)]
        # A value that is named like a built-in function does not hide it from a call.
        if head.name in DERIVATIVE_FORMS and (target := variable_argument(node)) is not None:
            self.variables.update(bound_names(target))
        functions = dict.fromkeys(_FUNCTION_PARAMETERS.get(head.name, ()), self.called)
        return [self.called, *(places({}, self.unknown) if bound else places(functions, self.computed))]

    def maybe_functions(self) -> set[str]:
        functions = _upstream(self.called) | {self.called}
        if functions.intersection(self.exits) or self.free.keys() & _FUNCTION_PARAMETERS:
            functions |= _upstream(self.unknown)
        arrays = (_upstream(self.computed, self.unknown) - functions).union(self.computed.sources)
        return {name for name, place in self.free.items() if place not in arrays}


def _upstream(*places: _Place) -> set[_Place]:
    """The places from which a value can reach these."""
    reached, pending = set[_Place](), list(places)
    while pending:
        fresh = set(pending.pop().sources) - reached
        reached |= fresh
        pending += fresh
    return reached


def names_of(program: tree.Program) -> Names:
    reader = _Reader()
    size = reader.block(program, {}, reader.computed)
    return Names(reader.reads, reader.maybe_functions(), reader.variables, size, reader.mentions)


def variable_argument(call: tree.Call) -> tree.Expression | None:
    """The `x` of `grad(y, x)` and its kin."""
    return call.arguments[1] if len(call.arguments) > 1 else dict(call.keywords).get("x")


def bound_names(target: tree.Expression) -> list[str]:
    if isinstance(target, tree.Group):
        return [name for item in target.items for name in bound_names(item)]
    return [target.name] if isinstance(target, tree.Name) else []
