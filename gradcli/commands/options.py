"""What an option is, and the readers of options' values. The options themselves are the fields in `request.py`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from gradcli.errors import UsageError
from gradcli.files.formats import INPUT_ENDINGS


class Option(NamedTuple):
    flags: list[str]
    metavar: str  # empty for a switch
    takers: list[str]  # commands, or groups of them (see `catalog.py`)
    panel: str  # where help lists it
    help: str  # In it, "{choices}" stands for a list of the choices.
    read: Callable[[str], Any] = str  # It raises a UsageError that says what it takes.
    choices: Callable[[], Collection[str]] | None = None  # Calling it may import NumPy.
    repeats: bool = False  # Its values are gathered in a tuple.
    default: Any = None
    values: Callable[[str], list[str]] | None = None  # It gives the VALUEs in a word. They may read inputs and files.
    name: str = ""  # of its field in a request


def option(usage: str, takers: str, panel: str, help: str, read: Callable[[str], Any] = str, **more: Any) -> Any:
    """Declare a field of `Request`. `usage` is its flags and then, unless it is a switch, a name for its value."""
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = "".join(usage.split()[len(flags) :])
    more.setdefault("default", False if not metavar else () if more.get("repeats") else None)
    return Option(flags, metavar, takers.split(), panel, help, read, **more)


def whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,30}", text) or int(text) < least:
            raise UsageError(f"a whole number, {least} or more")
        if most is not None and int(text) > most:
            raise UsageError(f"a number within the limit of {most:,}")
        return int(text)

    return read


def amount(text: str) -> float:
    if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        raise UsageError("a number, 0 or more")
    return float(text)


def byte_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if not match or float(match[1]) == 0:
        raise UsageError("a size such as 512M or 8G")
    return max(1, int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")))


def separator(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text.lower(), text)
    if len(mark) != 1 or mark.isalnum() or mark in '"#.+-\r\n\0':
        raise UsageError("one character that is no part of a number, or tab or space")
    return mark


def names(text: str) -> tuple[str, ...]:
    parts = tuple(name.strip() for name in text.split(","))
    if not all(parts):
        raise UsageError("names with commas between them")
    return parts


def named_axes(text: str) -> tuple[tuple[str, int], ...]:
    pairs = [re.fullmatch(r"([^=\s]+)\s*(?:=\s*(-?[0-9]{1,3}))?", part) for part in names(text)]
    if not all(pairs):
        raise UsageError("NAME=AXIS pairs, such as x=0,y=1")
    return tuple((pair[1], int(pair[2] or 0)) for pair in pairs if pair)


def itself(word: str) -> list[str]:
    return [word]


def after_the_name(word: str) -> list[str]:
    """The VALUE of NAME=VALUE."""
    return [word.partition("=")[2]]


def range_sides(word: str) -> list[str]:
    """Those of NAME=LOW:HIGH. A colon in brackets is a slice's, and one after a file's name picks its column."""
    parts, depth = [""], 0
    for char in word.partition("=")[2]:
        depth += (char in "([{") - (char in ")]}")
        if char == ":" and not depth:
            parts.append("")
        else:
            parts[-1] += char
    for place in range(2):
        if len(parts) > max(2, place + 1) and parts[place].lower().endswith(INPUT_ENDINGS):
            parts[place : place + 2] = [":".join(parts[place : place + 2])]
    return [part.strip() for part in parts]
