"""Tokens to a syntax tree, by precedence climbing. Precedence is Python's."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from gradcli import limits
from gradcli.errors import Span, UsageError
from gradcli.syntax import hints, tree
from gradcli.syntax.names import DERIVATIVE_FORMS
from gradcli.syntax.tokens import Token, tokenize
from gradcli.syntax.tree import Expression

_LEVELS = (tree.COMPARISONS, ("|",), ("&",), ("+", "-"), ("*", "×", "/", "//", "%", "@"))
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols}
_PREFIXES = ("np", "numpy", "scipy")
_SUBMODULES = ("linalg", "fft", "special", "random")


@lru_cache(maxsize=256)
def parse(text: str, is_builtin: Callable[[str], bool] = lambda name: False) -> tree.Program:
    """`is_builtin` tells the names of the library's functions, for hints."""
    with limits.room_to_nest():
        return _Parser(text, is_builtin).program()


class _Parser:
    def __init__(self, text: str, is_builtin: Callable[[str], bool]) -> None:
        self.is_builtin = is_builtin
        self.defined: dict[str, bool] = {}  # whether each name so far is a function
        self.text = text
        self.tokens = tokenize(text)
        self.position = 0
        self.token = self.tokens[0]
        self.depth = 0

    def advance(self) -> Token:
        token = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return token

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.advance()
        return True

    def expect(self, kind: str) -> Token:
        if self.token.kind != kind:
            raise self.unexpected("a name" if kind == "name" else f"'{kind}'")
        return self.advance()

    def peek(self, ahead: int) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def since(self, start: int) -> Span:
        return Span(self.text, start, self.tokens[self.position - 1].end)

    def unexpected(self, wanted: str) -> UsageError:
        token, before, after = self.token, self.tokens[: self.position], self.tokens[self.position :]
        span = Span(self.text, token.start, token.end)
        if token.text in hints.PYTHON_WORDS:
            return UsageError(f"'{token.text}' is not part of the language", span, hints.PYTHON_WORDS[token.text])
        if token.kind in ("name", "number", "(") and before and before[-1].kind in ("name", "number", ")", "]", "}"):
            hint = hints.for_missing_operator(before, after, lambda name: self.defined.get(name, self.is_builtin(name)))
            return UsageError("an operator is missing here", span, hint)
        found = "the end of the statement" if token.kind in ("end", "eof") else repr(token.text)
        return UsageError(f"expected {wanted}, found {found}", span, hints.for_misplaced(before, after))

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise UsageError(
                f"the program nests deeper than the limit of {limits.NESTING:,} levels",
                Span(self.text, self.token.start, self.token.end),
                "name the inner parts in statements of their own, or use iterate",
            )

    def program(self) -> tree.Program:
        return tree.Program(self.text, *self.statements("eof", "the program"))

    def statements(self, closer: str, what: str) -> tuple[tuple[tree.Assignment | tree.Definition, ...], Expression]:
        """The bindings up to the `closer` token, and the expression that gives their value."""
        statements: list[tree.Assignment | tree.Definition] = []
        output: Expression | None = None
        last: Expression | None = None
        while self.token.kind != closer:
            if self.accept("end"):
                continue
            if output is not None:
                hint = "name it, as in a = ...; to continue an expression on the next line, put it in brackets"
                raise UsageError("this value is never used: only the last statement is the output", output.span, hint)
            last = self.expressions()
            if self.accept("="):
                if self.token.kind == "end" and self.peek(1).kind == "{":  # The brace may start its own line.
                    self.advance()
                statements.append(self.binding(last, self.expressions()))
            else:
                output = last
            if self.token.kind not in ("end", closer):
                raise self.unexpected("an operator")
        if last is None:
            span = None if closer == "eof" else Span(self.text, self.token.start, self.token.end)
            raise UsageError(f"{what} is empty", span)
        if output is None and isinstance(statements[-1], tree.Definition):
            hint = f"end with a call, such as {last.span.text}"
            raise UsageError(f"{what} ends with a function definition, so it has no output", last.span, hint)
        return tuple(statements), last

    def binding(self, target: Expression, value: Expression) -> tree.Assignment | tree.Definition:
        if isinstance(target, tree.Call) and isinstance(target.function, tree.Name):
            names = tuple(item.name for item in target.arguments if isinstance(item, tree.Name))
            if target.keywords or len(set(names)) != len(target.arguments):
                raise UsageError("a function's parameters must be distinct, plain names", target.span)
            self.defined[target.function.name] = True
            return tree.Definition(target.function.name, names, value)
        pending = [target]
        while pending:
            part = pending.pop()
            if isinstance(part, tree.Group):
                pending += part.items
            elif not isinstance(part, tree.Name) or part.builtin:
                hint = "write x = x.at[i].set(v)" if isinstance(part, tree.Subscript) else "to compare, write =="
                raise UsageError("only names can be assigned to", part.span, hint)
            else:
                self.defined[part.name] = isinstance(value, tree.Lambda)
        return tree.Assignment(target, value)

    def expressions(self, in_subscript: bool = False) -> Expression:
        """One expression, or a tuple without brackets."""
        start = self.token.start
        items = [self.key() if in_subscript else self.binary(1)]
        if self.token.kind != ",":
            return items[0]
        while self.accept(",") and self.token.kind not in (")", "]", "}", "=", "end", "eof"):
            items.append(self.key() if in_subscript else self.binary(1))
        return tree.Group(self.since(start), tuple(items))

    def binary(self, lowest: int) -> Expression:
        start = self.token.start
        left = self.unary()
        while (level := _PRECEDENCE.get(self.token.kind, 0)) >= lowest:
            links = []
            while _PRECEDENCE.get(self.token.kind) == level:
                operator = self.advance().kind
                operand = self.binary(level + 1)
                links.append(tree.Link(self.since(start), operator, operand))
            left = tree.Chain(links[-1].span, left, tuple(links))
        return left

    def unary(self) -> Expression:
        start, depth = self.token.start, self.depth
        self.deeper()
        node: Expression
        if self.token.kind in ("-", "+", "~"):
            operator = self.advance().kind
            operand = self.unary()
            node = tree.Unary(self.since(start), operator, operand)
        else:
            node = self.postfix()
            if self.accept("**"):
                exponent = self.unary()
                node = tree.Chain(self.since(start), node, (tree.Link(self.since(start), "**", exponent),))
        self.depth = depth
        return node

    def postfix(self) -> Expression:
        start = self.token.start
        node = atom = self.atom()
        while self.token.kind in ("(", "[", "."):
            if node is not atom:
                self.deeper()
            if self.accept("."):
                name = self.expect("name").text
                node = tree.Attribute(self.since(start), node, name)
            elif self.accept("["):
                key = self.expressions(in_subscript=True)
                self.expect("]")
                node = tree.Subscript(self.since(start), node, key)
            elif isinstance(node, tree.Name | tree.Attribute | tree.Call | tree.Subscript | tree.Lambda | tree.Block):
                node = self.call(node, start)
            else:
                raise self.unexpected("an operator")
        return node

    def call(self, function: Expression, start: int) -> tree.Call:
        self.advance()
        arguments: list[Expression] = []
        keywords: dict[str, Expression] = {}
        while self.token.kind != ")":
            if self.token.kind == "name" and self.peek(1).kind == "=":
                word = self.advance()
                if word.text in keywords:
                    raise UsageError(f"the argument {word.text} is given twice", self.since(word.start))
                self.advance()
                keywords[word.text] = self.binary(1)
            else:
                arguments.append(self.binary(1))
                if keywords:
                    raise UsageError("an argument without a name follows a named one", arguments[-1].span)
            if not self.accept(","):
                break
        self.expect(")")
        if isinstance(function, tree.Attribute) and function.name in DERIVATIVE_FORMS:
            arguments.insert(0, function.base)  # y.grad(x) is grad(y, x), whose second argument is read as a name.
            function = tree.Name(function.span, function.name, builtin=True)
        return tree.Call(self.since(start), function, tuple(arguments), tuple(keywords.items()))

    def key(self) -> Expression:
        start = self.token.start
        parts = [None if self.token.kind == ":" else self.binary(1)]
        while len(parts) < 3 and self.accept(":"):
            parts.append(None if self.token.kind in (":", ",", "]") else self.binary(1))
        if len(parts) == 1 and parts[0] is not None:
            return parts[0]
        return tree.Slice(self.since(start), *[*parts, None][:3])

    def atom(self) -> Expression:
        token = self.token
        if self.accept("number"):
            text = token.text.replace("_", "").replace("−", "-")
            return tree.Number(self.since(token.start), _number(text), text)
        if token.text == "lambda" and self.peek(1).kind == "name" and self.peek(2).kind in (",", ":"):
            return self.function()
        if self.accept("{"):
            statements, output = self.statements("}", "the block")
            self.advance()
            return tree.Block(self.since(token.start), statements, output)
        if token.kind == "name" and token.text not in hints.PYTHON_WORDS:
            return self.name()
        if self.accept("string"):
            return tree.String(self.since(token.start), token.text[1:-1])
        if self.accept("..."):
            return tree.Dots(self.since(token.start))
        if self.accept("("):
            if self.accept(")"):
                return tree.Group(self.since(token.start), ())
            inner = self.expressions()
            self.expect(")")
            return inner
        if self.accept("["):
            items = []
            while self.token.kind != "]":
                items.append(self.binary(1))
                if not self.accept(","):
                    break
            self.expect("]")
            return tree.Group(self.since(token.start), tuple(items), is_list=True)
        raise self.unexpected("a value")

    def function(self) -> tree.Lambda:
        start = self.advance().start
        names = [self.advance().text]
        while self.accept(","):
            names.append(self.expect("name").text)
        if len(set(names)) != len(names):
            raise UsageError("a function's parameters must be distinct, plain names", self.since(start))
        self.expect(":")
        body = self.binary(1)
        return tree.Lambda(self.since(start), tuple(names), body)

    def name(self) -> tree.Name:
        first = last = self.advance()
        if first.text in _PREFIXES and self.accept("."):
            last = self.expect("name")
            if last.text in _SUBMODULES and self.accept("."):
                last = self.expect("name")
        return tree.Name(self.since(first.start), last.text, builtin=last is not first)


def _number(text: str) -> int | float | complex:
    if text[-1] in "jJ":
        return complex(text)
    return int(text) if text.isdigit() and len(text) < 300 else float(text)


def function_at(span: Span | None) -> str | None:
    """The name of the function or method that this stretch of a program calls, if it is a call."""
    try:
        call = span and parse(span.source[span.start : span.end]).output
    except UsageError:
        return None
    return getattr(call.function, "name", None) if isinstance(call, tree.Call) else None
