"""The syntax tree. Runs of left-associative operators are flat, so only real nesting makes it deep."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from gradcli.errors import Span


class Number(NamedTuple):
    span: Span
    value: int | float | complex
    text: str


class String(NamedTuple):
    span: Span
    value: str


class Dots(NamedTuple):
    span: Span


class Name(NamedTuple):
    span: Span
    name: str
    builtin: bool = False  # It was written with a prefix such as `np.`, so nothing shadows it.


class Group(NamedTuple):
    """A tuple, or a list if written in square brackets."""

    span: Span
    items: tuple[Expression, ...]
    is_list: bool = False


class Unary(NamedTuple):
    span: Span
    operator: str
    operand: Expression


class Link(NamedTuple):
    """One step of a chain. Its span runs from the start of the chain."""

    span: Span
    operator: str
    operand: Expression


class Chain(NamedTuple):
    """`first op a op b ...`, grouped from the left; comparisons chain as in Python."""

    span: Span
    first: Expression
    links: tuple[Link, ...]


class Call(NamedTuple):
    span: Span
    function: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...]


class Attribute(NamedTuple):
    span: Span
    base: Expression
    name: str


class Subscript(NamedTuple):
    span: Span
    base: Expression
    key: Expression


class Slice(NamedTuple):
    span: Span
    start: Expression | None
    stop: Expression | None
    step: Expression | None


class Block(NamedTuple):
    """Statements in braces. Their names are local, and the last one gives the value."""

    span: Span
    statements: tuple[Assignment | Definition, ...]
    output: Expression


class Lambda(NamedTuple):
    span: Span
    parameters: tuple[str, ...]
    body: Expression


Expression: TypeAlias = (
    Number | String | Dots | Name | Group | Unary | Chain | Call | Attribute | Subscript | Slice | Block | Lambda
)


class Assignment(NamedTuple):
    target: Expression  # a name, or nested groups of names
    value: Expression


class Definition(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    body: Expression


class Program(NamedTuple):
    text: str
    statements: tuple[Assignment | Definition, ...]
    output: Expression


COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})


def children(node: Expression) -> tuple[Expression, ...]:
    """The sub-expressions, left to right."""
    match node:
        case Group():
            return node.items
        case Unary():
            return (node.operand,)
        case Chain():
            return (node.first, *(link.operand for link in node.links))
        case Call():
            return (node.function, *node.arguments, *(value for _, value in node.keywords))
        case Attribute():
            return (node.base,)
        case Subscript():
            return (node.base, node.key)
        case Slice():
            return tuple(part for part in (node.start, node.stop, node.step) if part is not None)
        case Block():
            return (*(statement[-1] for statement in node.statements), node.output)
        case Lambda():
            return (node.body,)
    return ()
