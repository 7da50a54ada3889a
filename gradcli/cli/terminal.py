"""What the front end knows about the terminal."""

from __future__ import annotations

import os
import sys
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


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


def show(*parts: RenderableType) -> None:
    """Lay these out for standard output."""
    from gradcli.files.destination import opened

    console = console_for(sys.stdout)
    with opened(None) as sink:
        with console.capture() as captured:
            for part in parts:
                console.print(part)
        sink.write("\n".join(line.rstrip() for line in captured.get().rstrip().splitlines()) + "\n")


def harmless(text: str) -> str:
    """Text with its control characters, but for line breaks, spelled out."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
