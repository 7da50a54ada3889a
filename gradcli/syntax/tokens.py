"""Program text to tokens."""

from __future__ import annotations

import re
from typing import NamedTuple

from gradcli import limits
from gradcli.errors import Span, UsageError

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_TOKEN = re.compile(
    rf"""(?P<skip>[^\S\n]+|\#[^\n]*|\\\r?\n|[\ufeff\u200b])
    |(?P<newline>\n)
    |(?P<number>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+−]?[0-9]+)?(?:[jJ](?!\w))?)
    |(?P<name>[^\W\d{_SUPERSCRIPTS}][^\W{_SUPERSCRIPTS}]*)
    |(?P<string>'[^'\n]*'|"[^"\n]*")
    |(?P<symbol>\*\*|//|\.\.\.|[<>=!]=|[-+*/%@^&|~<>=()\[\]{{}},:;.−–×·⋅÷≤≥≠])""",
    re.VERBOSE,
)
# Both pasted products become "×", which lowering refuses between two arrays.
_SPELLINGS = {"^": "**", "−": "-", "–": "-", "·": "×", "⋅": "×", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!="}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HINTS = {
    **dict.fromkeys(_SUPERSCRIPTS, "write a power as x**2 or x^2"),
    **dict.fromkeys("'\"", "this string is never closed"),
    "!": "the factorial of x is gamma(x + 1); 'not' is ~",
    "√": "write sqrt(x)",
}


class Token(NamedTuple):
    kind: str  # "number", "name", "string", "end" (of a statement), "eof", or the symbol itself
    text: str
    start: int
    end: int


def tokenize(text: str) -> list[Token]:
    if len(text) > limits.PROGRAM_CHARACTERS:
        raise UsageError(f"the program has {len(text):,} characters; the limit is {limits.PROGRAM_CHARACTERS:,}")
    tokens: list[Token] = []
    brackets: list[Token] = []
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            char = text[position]
            raise UsageError(f"unexpected character {char!r}", Span(text, position, position + 1), _HINTS.get(char))
        kind, word, start, position = str(match.lastgroup), match.group(), position, match.end()
        among_statements = not brackets or brackets[-1].kind == "{"
        if kind == "skip" or (kind == "newline" and not among_statements):
            continue
        if kind == "newline" or (word == ";" and among_statements):
            kind = "end"
        elif kind == "symbol":
            kind = _SPELLINGS.get(word, word)
        token = Token(kind, word, start, position)
        tokens.append(token)
        if kind in _CLOSERS:
            brackets.append(token)
        elif kind in _CLOSERS.values() and (not brackets or _CLOSERS[brackets.pop().kind] != kind):
            raise UsageError(f"this '{kind}' has no matching opening bracket", Span(text, start, position))
    if brackets:
        last = brackets[-1]
        raise UsageError(f"this '{last.kind}' is never closed", Span(text, last.start, last.end))
    tokens.append(Token("eof", "", len(text.rstrip()), len(text.rstrip()) + 1))
    return tokens
