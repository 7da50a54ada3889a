"""A command's words to a request. Far lighter than typer, which start-up and batch jobs cannot afford."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gradcli import limits
from gradcli.commands.options import BY_FLAG, COMMANDS, PROGRAMS, Option
from gradcli.commands.request import Request
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.locations import STANDARD_STREAM, Location, ending_of

_NOTATION_OF_ENDING = {".tex": "latex", ".py": "numpy"}
_LONG_OPTION = re.compile(r"--[A-Za-z][\w-]+(=|$)")


def require_command(word: str) -> str:
    if word not in COMMANDS:
        hint = did_you_mean(word, COMMANDS) or f"the command comes first: one of {', '.join(COMMANDS)}"
        raise UsageError(f"there is no command {word!r}", hint=hint)
    return word


def parse_words(words: Sequence[str], stdin_taken: bool = False) -> Request:
    command = require_command(words[0] if words else "")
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
    if command in PROGRAMS:
        if "file" in fields:
            location = Location(fields["file"])
            if stdin_taken and location.is_standard_input:
                raise UsageError("standard input is already in use, so the program cannot come from it")
            fields.update(program=_read_program(location), stdin_taken=stdin_taken or location.is_standard_input)
        elif positional:
            fields["program"] = positional.pop(0)
        else:
            raise UsageError(f"{command} needs a program", hint=f'try: gradcli {command} "x*sin(x)" x=2')
    if command == "formula" and (notation := _NOTATION_OF_ENDING.get(ending_of(fields.get("output", "")))):
        fields.setdefault("notation", notation)
    request = Request(command, inputs=tuple(positional), **fields)
    _require_consistent(request)
    return request


def _option_for(command: str, flag: str) -> Option:
    option = BY_FLAG.get(flag)
    if option is None:
        own = [name for name, known in BY_FLAG.items() if command in known.commands]
        raise UsageError(f"there is no option {flag}", hint=did_you_mean(flag, own) or f"see gradcli {command} --help")
    if command not in option.commands:
        raise UsageError(f"{command} does not take {flag}", hint=f"it belongs to {', '.join(option.commands)}")
    return option


def _read_option(command: str, word: str, remaining: Iterator[str], fields: dict[str, Any]) -> None:
    flag, joined, attached = word.partition("=")
    option = _option_for(command, flag)
    if option.read is None:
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


def _require_consistent(request: Request) -> None:
    if request.json and request.format not in (None, "json"):
        raise UsageError(f"--json and --format {request.format} disagree")
    if request.out_axis is not None and not request.vmap:
        raise UsageError("--out-axis needs --vmap")
    if (request.rtol is not None or request.atol is not None) and not request.expect:
        raise UsageError("--rtol and --atol apply to --expect, which was not given")
    for flag, names in (("--wrt", request.wrt or ()), ("--vmap", [name for name, _ in request.vmap])):
        if len(set(names)) < len(names):
            raise UsageError(f"{flag} names an input twice")
