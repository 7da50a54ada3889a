"""What the writer of a line that does not parse probably meant. Where that is not clear, there is no hint."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Iterable, Sequence

from gradcli.syntax.tokens import Token

PYTHON_WORDS = {
    "and": "write (a) & (b)",
    "or": "write (a) | (b)",
    "not": "write ~(a)",
    "if": "write where(condition, a, b)",
    "else": "write where(condition, a, b)",
    "for": "use vmap, scan or iterate",
    "while": "use while_loop(cond, body, init)",
    "def": "define a function as f(a) = expression, or as f(a) = { statements }",
    "return": "the last statement is the output",
    "import": "every function is already there, by its bare name",
}
_ALSO_VARIABLES = ("beta", "gamma", "zeta")  # These functions' names are as common for numbers.
_LONGEST_FUNCTION = 10
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_AFTER_AN_ARGUMENT = ("+", "-", ",", "end", "eof", *_CLOSERS)  # Before any other, as in `sin x/2`, its end is unclear.


def _kinds(tokens: Sequence[Token]) -> list[str]:
    return [token.kind for token in tokens]


def _open_bracket(before: Sequence[Token]) -> str | None:
    """The innermost bracket that these tokens leave open."""
    brackets: list[str] = []
    for kind in _kinds(before):
        if kind in _OPENERS:
            brackets.append(kind)
        elif kind in _CLOSERS:
            brackets.pop()
    return brackets[-1] if brackets else None


def _argument(after: Sequence[Token]) -> str:
    """The argument that these tokens start with, if it is one name or number."""
    if _kinds(after[:3]) in (["(", "name", ")"], ["(", "number", ")"]):
        return after[1].text
    return after[0].text if after[0].kind != "(" and after[1].kind in _AFTER_AN_ARGUMENT else "..."


def _base_before(tokens: Sequence[Token]) -> str:
    """The `e^` or `e^-` that these tokens end with, if any."""
    last = tokens[-3:] if _kinds(tokens[-1:]) == ["-"] else tokens[-2:]
    return "".join(token.text for token in last) if _kinds(last[:2]) in (["name", "**"], ["number", "**"]) else ""


def for_joined_names(words: Iterable[str], values: Collection[str], functions: Container[str]) -> str | None:
    """For the first unknown word that is names with nothing between them, as in `xy` and `sinx`."""
    one = re.compile("|".join(map(re.escape, sorted({*values, "pi"}, key=len, reverse=True))))
    for word in (word for word in words if word not in values):
        for start in range(min(len(word), _LONGEST_FUNCTION)):
            head, factors = word[:start], one.findall(word, start)
            if "".join(factors) == word[start:] and (head in functions if head else len(factors) > 1):
                return f"for {word}, write " + (f"{head}({'*'.join(factors)})" if head else "*".join(factors))
    return None


def for_missing_operator(before: Sequence[Token], after: Sequence[Token], is_function: Callable[[str], bool]) -> str:
    """For two values in a row, as in `2 x`, `sin x` and `sin^2(x)`."""
    last, argument = before[-1], _argument(after)
    if _kinds(before[-4:]) == ["name", "**", "-", "number"] and last.text == "1" and is_function(f := before[-4].text):
        inverse = f"for the inverse function, write arc{f}({argument}); " if is_function(f"arc{f}") else ""
        return f"{inverse}for the reciprocal, write 1/{f}({argument})"
    left = "(...)" if last.kind in _CLOSERS else last.text
    right = "(...)" if after[0].kind == "(" else after[0].text + "(...)" * (after[1].kind == "(")
    if after[0].kind == "name" and is_function(right) and after[1].kind in ("name", "number"):
        right += f"({_argument(after[1:])})"
    base = _base_before(before[:-1]) if last.kind not in _CLOSERS else ""
    product = f"for a product, write {base}{left}*{right}"
    if base and last.kind == "number" and after[0].kind == "name" and last.end == after[0].start:
        product += f", or {base.rstrip('-')}({'-' * base.endswith('-')}{left}*{right})"
    is_power = _kinds(before[-3:-1]) == ["name", "**"] and last.kind not in _CLOSERS
    head = before[-3] if is_power and is_function(before[-3].text) else last
    if head.kind == "name" and is_function(head.text):
        call = f"write {head.text}({argument})" + (before[-2].text + last.text if head is not last else "")
        return f"{product}; for the function, {call}" if head.text in _ALSO_VARIABLES else call
    if _open_bracket(before) == "[":
        return f"separate items with commas; {product}"
    return "write a number without spaces, and a product with *" if last.kind == after[0].kind == "number" else product


def for_misplaced(before: Sequence[Token], after: Sequence[Token]) -> str | None:
    """For any other token that cannot come next."""
    kind, previous = after[0].kind, before[-1].kind if before else "end"
    if kind == previous and kind in ("|", "&") and _kinds(after[1:2]) != ["|"]:
        return f"write (a) {kind} (b)"
    if kind == "|" and _kinds(after[:2]) == ["|", "|"]:
        return f"for a norm, write norm({after[2].text if _kinds(after[2:4]) == ['name', '|'] else '...'})"
    if kind == "|" and "|" in _kinds(after[1:]):
        return f"write abs({after[1].text if _kinds(after[1:3]) == ['name', '|'] else '...'})"
    if previous == "|" and _kinds(before[-3:-1]) == ["|", "name"] and kind in ("end", "eof", *_CLOSERS):
        return f"for an absolute value, write abs({before[-2].text})"
    if kind == ":" and "lambda" in [token.text for token in before[-8:]]:
        return "write lambda a, b: expression, with one parameter or more"
    if kind == ";":
        return "write a matrix as [[1, 2], [3, 4]]" if _open_bracket(before) == "[" else "statements go in { }"
    return "to compare, write ==" if kind == "=" else None
