"""A command line's words to a request. Typer could do this, but start-up and batch jobs cannot afford its time."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gradcli import limits
from gradcli.commands.catalog import COMMANDS, Command, command_named
from gradcli.commands.options import Option
from gradcli.commands.request import BY_FLAG, Request
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.locations import STANDARD_STREAM, Location, ending_of
from gradcli.formula.notations import NOTATION_OF_ENDING

_LONG_OPTION = re.compile(r"--[A-Za-z][\w-]+(=|$)")


def parse_words(words: Sequence[str], stdin_taken: bool = False) -> Request:
    return unvalidated_request(words, stdin_taken).validated()


def unvalidated_request(words: Sequence[str], stdin_taken: bool = False) -> Request:
    """This much needs no NumPy, so --threads can still take effect after it."""
    command = command_named(words[0] if words else "")
    if "\0" in "".join(words):  # a shell cannot pass one, but a batch job can
        raise UsageError("an argument holds a NUL character")
    fields: dict[str, Any] = {"stdin_taken": stdin_taken}
    positional: list[str] = []
    remaining = iter(words[1:])
    for word in remaining:
        if word == "--":
            positional += remaining
        elif word in BY_FLAG or _LONG_OPTION.match(word):  # anything else, such as -cos(x), is a program or an input
            _read_option(command, word, remaining, fields)
        else:
            positional.append(word)
    if command.job:
        if "file" in fields:
            location = Location(fields["file"])
            if stdin_taken and location.is_standard_input:
                raise UsageError("standard input is already in use, so the program cannot come from it")
            fields.update(program=_read_program(location), stdin_taken=stdin_taken or location.is_standard_input)
        elif positional:
            fields["program"] = positional.pop(0)
        else:
            raise UsageError(f"{command.name} needs a program", hint=f'try: gradcli {command.name} "x*sin(x)" x=2')
    if command.writes_formulas and (notation := NOTATION_OF_ENDING.get(ending_of(fields.get("output", "")))):
        fields.setdefault("notation", notation.name)
    return Request(command.name, inputs=tuple(positional), **fields)


def _option_for(command: Command, flag: str) -> Option:
    option = BY_FLAG.get(flag)
    if option is None:
        own = [name for name, known in BY_FLAG.items() if command.takes(known)]
        raise UsageError(
            f"there is no option {flag}", hint=did_you_mean(flag, own) or f"see gradcli {command.name} --help"
        )
    if not command.takes(option):
        takers = ", ".join(name for name, other in COMMANDS.items() if other.takes(option))
        raise UsageError(f"{command.name} does not take {flag}", hint=f"it belongs to {takers}")
    return option


def _read_option(command: Command, word: str, remaining: Iterator[str], fields: dict[str, Any]) -> None:
    flag, joined, attached = word.partition("=")
    option = _option_for(command, flag)
    if not option.metavar:
        if joined:
            raise UsageError(f"{flag} takes no value")
        fields[option.name] = True
        return
    text = attached if joined else next(remaining, None)
    if text is None or (not joined and text.startswith("--") and text in BY_FLAG):
        raise UsageError(f"{flag} needs a value: {flag} {option.metavar}")
    try:
        value = option.read(text)
    except UsageError as error:
        raise UsageError(f"{flag} takes {error.message}, not {text!r}", hint=error.hint) from None
    if option.repeats:
        value = fields.get(option.name, ()) + (value if isinstance(value, tuple) else (value,))
    fields[option.name] = value


def _read_program(location: Location) -> str:
    piped = location.path == STANDARD_STREAM
    try:
        with open(0 if piped else os.path.expanduser(location.path), encoding="utf-8-sig", closefd=not piped) as file:
            text = file.read(limits.PROGRAM_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise UsageError(f"{location.label} is not UTF-8 text", hint="save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {location.label}: {error.strerror}") from None
    if len(text) > limits.PROGRAM_CHARACTERS:
        raise UsageError(
            f"{location.label} is past the limit of {limits.PROGRAM_CHARACTERS:,} characters for a program"
        )
    return text
