"""What the front end knows about the terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from gradcli.files.destination import opened

if TYPE_CHECKING:
    from rich.console import Console


def is_terminal(stream: IO[Any] | None) -> bool:
    return stream is not None and stream.isatty()


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def console_for(stream: IO[str]) -> Console:
    """A console that reads no markup in what it prints, and sends no escape codes to a pipe or under NO_COLOR."""
    from rich.console import Console

    on_terminal = is_terminal(stream)
    return Console(
        file=stream,
        force_terminal=on_terminal,
        color_system="auto" if on_terminal and wants_colour() else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


@contextmanager
def laid_out() -> Iterator[Console]:
    """A console whose text goes to standard output at the end, failing as any other output does."""
    with opened(None) as sink:
        console = console_for(sys.stdout)
        with console.capture() as captured:
            yield console
        sink.write("\n".join(line.rstrip() for line in captured.get().rstrip().splitlines()) + "\n")


def harmless(text: str) -> str:
    """Text with its control characters, but for line breaks, spelled out."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
