"""Writing an outcome where, and in the format that, its request asks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from gradcli.commands.catalog import COMMANDS
from gradcli.commands.inputs import files_alone, value_texts
from gradcli.commands.request import Request
from gradcli.errors import UsageError
from gradcli.files.destination import is_stream, opened, require_writable
from gradcli.files.formats import FORMAT_OF_ENDING, FORMATS, JSON, TEXT, Format
from gradcli.files.locations import STANDARD_STREAM, ending_of, locate
from gradcli.formula.notations import NOTATION_OF_ENDING
from gradcli.results import Outcome

_STDIN = "/dev/stdin"


def output_path(request: Request) -> str | None:
    """None for standard output."""
    return None if request.output in (None, STANDARD_STREAM) else os.path.expanduser(str(request.output))


def output_format(request: Request) -> Format:
    asked = JSON.name if request.json else request.format
    path = output_path(request) or ""
    ending = ending_of(path)
    if implied := FORMAT_OF_ENDING.get(ending):
        if asked not in (None, implied.name, implied.variety_of):
            flag = "--json" if request.json else f"--format {asked}"
            raise UsageError(f"{flag} disagrees with the ending of {path}", hint=f"drop {flag}, or rename the file")
        return implied
    plain = [*TEXT.endings, *(NOTATION_OF_ENDING if COMMANDS[request.command].writes_formulas else ())]
    if not asked and ending and ending not in plain and not is_stream(path):
        known = " ".join([*FORMAT_OF_ENDING, *plain])
        raise UsageError(f"the ending of {path} names no format", hint=f"use one of {known}, or add --format")
    return FORMATS[asked] if asked else TEXT


def require_deliverable(request: Request) -> None:
    """Refuse what can be refused before anything is computed."""
    if (path := output_path(request)) is not None:
        require_writable(path)
        if request.batch_files and os.path.exists(path):
            status = os.stat(path)
            for held in (what for *file, what in request.batch_files if file == [status.st_dev, status.st_ino]):
                raise UsageError(f"-o {path} would write over the batch's own {held}")
        if not request.force and os.path.isfile(path):
            for source in files_read(request):
                if os.path.exists(source) and os.path.samefile(source, path):
                    raise UsageError(f"-o {path} would write over an input", hint="add --force if you mean it")
    form = output_format(request)
    if COMMANDS[request.command].writes_formulas and not form.holds_formulas:
        raise UsageError(f"formulas are text, which {form.name} cannot hold", hint="write text or JSON")
    if form.holds_one_array and len(set(request.only)) > 1:
        message = f"{form.name} holds one array, and --only names {', '.join(request.only)}"
        raise UsageError(message, hint="name one, or write a .npz file")
    if request.log and not form.picture_library:
        raise UsageError("--log applies to a picture", hint="add --format plot, or -o FILE.png")
    form.require_library()
    if path is None and form.is_binary and sys.stdout is not None and sys.stdout.isatty():
        raise UsageError(
            f"{form.name} is binary, and standard output is a terminal", hint=f"add -o FILE{form.endings[0]}"
        )


def reads_standard_input(request: Request) -> bool:
    return _STDIN in files_read(request)


def files_read(request: Request) -> Iterator[str]:
    if request.file:
        yield _STDIN if request.file == STANDARD_STREAM else request.file
    for location in (*files_alone(request), *filter(None, map(locate, value_texts(request)))):
        yield _STDIN if location.is_standard_input else location.path


def deliver(outcome: Outcome, request: Request) -> None:
    """Write to the -o file or standard output, in the form meant for programs. May add to the outcome's notes."""
    write = output_format(request).write
    assert write is not None
    with opened(output_path(request)) as sink:
        write(sink, outcome)
