"""Errors and warnings, each able to point at program text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

EXCERPT_WIDTH = 72
INTERRUPTED = 130  # the exit status after Ctrl-C, as a shell gives it


class Span(NamedTuple):
    """A stretch of program text."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        """The stretch itself, on one line and shortened."""
        text = " ".join(self.source[self.start : self.end].split())
        return text if len(text) <= 60 else f"{text[:40]} ... {text[-15:]}"

    def excerpt(self) -> tuple[str, str]:
        """The line that holds the stretch, and carets to put under it."""
        first = self.source.rfind("\n", 0, self.start) + 1
        line = self.source[first:].partition("\n")[0].rstrip("\r")
        line = "".join(char if char.isprintable() else " " for char in line)
        column = self.start - first
        prefix = f"line {self.source.count(chr(10), 0, first) + 1}: " if "\n" in self.source.strip() else ""
        room = EXCERPT_WIDTH - len(prefix)
        if len(line) > room and column > room // 2:
            cut = column - room // 3
            line, column = "..." + line[cut:], column - cut + 3
        if len(line) > room:
            line = line[: room - 3] + "..."
        width = max(1, min(self.end - self.start, len(line) - column))
        return prefix + line, " " * (len(prefix) + column) + "^" * width


def describe(message: str, span: Span | None, hint: str | None) -> str:
    """A message in plain text, with its excerpt and hint."""
    lines = [message]
    if span is not None:
        lines += ["  " + line for line in span.excerpt()]
    if hint:
        lines.append(f"hint: {hint}")
    return "\n".join(lines)


class Error(Exception):
    """The base of every error that gradcli raises."""

    status = 2
    results: Any = None  # `gradcli.run` puts here what the command gave before it failed.

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        return describe(self.message, self.span, self.hint)


class UsageError(Error, ValueError):
    """A wrong call, program or input."""


class ComputeError(Error, RuntimeError):
    """A well-formed job that could not be computed."""

    status = 1


class CheckError(Error, AssertionError):
    """A result failed `check`, `expect` or `strict` in `gradcli.run`. The message is the diagnosis."""

    status = 3


class Code(StrEnum):
    """The kind of a warning. Users' scripts read these strings."""

    KINK = "kink"
    DEGENERATE = "degenerate"
    NONFINITE = "nonfinite"
    OVERFLOW = "overflow"
    INACCURATE = "inaccurate"
    NONLINEAR = "nonlinear"
    SHADOWED = "shadowed"
    BROADCAST = "broadcast"
    DETACHED = "detached"
    UNCONVERGED = "unconverged"


class Cause(NamedTuple):
    """Where the trouble began, and where it went."""

    dtype: np.dtype  # This is the dtype of the value in which it began.
    reached: tuple[str, ...]  # These results are affected.


class Notice(NamedTuple):
    """A warning about a result. The message and the hint are for people: code reads `code` and `cause`."""

    code: Code
    message: str
    span: Span | None = None
    hint: str | None = None
    cause: Cause | None = None


class Note(NamedTuple):
    """Something that is right, but may surprise. Unlike a warning, it never fails --strict."""

    code: str  # Users' scripts read it, in `_meta.notes`.
    message: str
    span: Span | None = None


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A spelling hint, if a known word is close."""
    from difflib import get_close_matches

    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"did you mean {by_lower_case[close[0]]}?" if close else None


def in_words(items: Sequence[str], conjunction: str = "and") -> str:
    """A list as in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
