"""Notes, warnings and errors, on standard error."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from gradcli.cli.terminal import console_for, harmless, is_terminal
from gradcli.errors import Span, describe

if TYPE_CHECKING:
    from gradcli.results import Outcome

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}


def say(label: str, message: str, span: Span | None = None, hint: str | None = None) -> None:
    """`label` starts with error, warning or note."""
    with suppress(OSError):  # with standard error gone, the exit status is all that is left
        if is_terminal(sys.stderr):
            _say_in_colour(label, harmless(message), span, hint and harmless(hint))
        elif sys.stderr is not None:
            print(harmless(describe(f"{label}: {message}", span, hint)), file=sys.stderr, flush=True)


def _say_in_colour(label: str, message: str, span: Span | None, hint: str | None) -> None:
    from rich.text import Text

    console = console_for(sys.stderr)
    style = f"bold {_COLOURS[label.split()[0]]}"
    console.print(Text.assemble((f"{label}: ", style), message))
    if span is not None:
        line, carets = span.excerpt()
        excerpt = Text("  " + line)
        excerpt.stylize(style, 2 + carets.index("^"), 2 + len(carets))
        console.print(excerpt, Text("  " + carets, style), sep="\n", no_wrap=True)
    if hint:
        console.print(Text.assemble(("hint: ", "bold cyan"), hint))


def report(outcome: Outcome, quiet: bool) -> None:
    if not quiet:
        for remark in outcome.remarks:
            say("note", remark)
        for note in outcome.notes:
            say("note", note.message, note.span)
    for warning in outcome.warnings:
        say(f"warning ({warning.code})", warning.message, warning.span, warning.hint)
    for failure in outcome.failures:
        say("error", failure)
