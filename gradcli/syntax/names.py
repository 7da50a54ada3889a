"""What a program reads and differentiates by, and how large it expands, found without running it."""

from __future__ import annotations

from typing import NamedTuple

from gradcli.errors import Span
from gradcli.syntax import tree

DERIVATIVE_FORMS = frozenset({"grad", "vjp", "jvp", "jacobian", "hessian"})
_TAKE_A_FUNCTION = frozenset({"vmap", "scan", "iterate"})


class Names(NamedTuple):
    reads: dict[str, Span]  # names that the program uses as values and does not define, in order
    maybe_functions: set[str]  # those of them that are only handed on, and so may mean a built-in function
    variables: set[str]  # names that a derivative inside the program is taken with respect to
    expanded_size: int  # the number of expressions, once every call is written out


def names_of(program: tree.Program) -> Names:
    reads: dict[str, Span] = {}
    computed_with: set[str] = set()
    variables: set[str] = set()
    defined: dict[str, int] = {}  # Each name has the size of a call to it.

    def visit(root: tree.Expression, parameters: tuple[str, ...] = ()) -> int:
        size = 0
        pending = [(root, "handed on")]
        while pending:
            node, role = pending.pop()
            size += 1
            if isinstance(node, tree.Name):
                if node.builtin or node.name in parameters:
                    continue
                if node.name in defined:
                    size += defined[node.name]
                elif role != "called":
                    reads.setdefault(node.name, node.span)
                    if role == "value" or root is program.output is node:
                        computed_with.add(node.name)
                continue
            parts = tree.children(node)
            roles = ["value"] * len(parts)
            if isinstance(node, tree.Call) and isinstance(node.function, tree.Name):
                name = node.function.name
                if name in defined or name in parameters:
                    roles = ["handed on"] * len(parts)
                elif name in _TAKE_A_FUNCTION and node.arguments:
                    roles[1] = "called"
                elif name in DERIVATIVE_FORMS and (target := variable_argument(node)) is not None:
                    variables.update(bound_names(target))
                roles[0] = "called"
            pending += reversed(list(zip(parts, roles)))
        return size

    total = 0
    for statement in program.statements:
        if isinstance(statement, tree.Definition):
            defined[statement.name] = min(visit(statement.body, statement.parameters), 1 << 62)
        else:
            total += visit(statement.value)
            defined.update(dict.fromkeys(bound_names(statement.target), 0))
    total += visit(program.output)
    return Names(reads, set(reads) - computed_with, variables, total)


def variable_argument(call: tree.Call) -> tree.Expression | None:
    """The `x` of `grad(y, x)` and its kin."""
    return call.arguments[1] if len(call.arguments) > 1 else dict(call.keywords).get("x")


def bound_names(target: tree.Expression) -> list[str]:
    if isinstance(target, tree.Group):
        return [name for item in target.items for name in bound_names(item)]
    return [target.name] if isinstance(target, tree.Name) else []
