"""Writing an outcome where, and in the format that, its request asks."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import cast

from gradcli.commands.inputs import BINDING
from gradcli.commands.request import Request
from gradcli.errors import UsageError
from gradcli.files.destination import Sink, is_stream, opened, require_writable
from gradcli.files.naming import STANDARD_STREAM, ending_of, locate
from gradcli.files.text_output import Array, fit_in_columns, write_csv, write_text
from gradcli.results import Digits, Outcome, is_derivative

_FORMAT_OF_ENDING = {f".{name}": name for name in ("json", "csv", "tsv", "npy", "npz", "mtx", "png", "svg")}
_PLAIN_ENDINGS = (".txt", ".dat", "")  # text, unless --format says otherwise
_FORMULA_ENDINGS = (".tex", ".py", ".grad")
_VARIETY_OF = {"tsv": "csv", "png": "plot", "svg": "plot"}
_PICTURE_LIBRARIES = {"plot": "plotext", "png": "matplotlib", "svg": "matplotlib"}
_STDIN = "/dev/stdin"


def output_path(request: Request) -> str | None:
    """None for standard output."""
    return None if request.output in (None, STANDARD_STREAM) else os.path.expanduser(str(request.output))


def output_format(request: Request) -> str:
    """One of --format's names, or tsv, png or svg."""
    asked = "json" if request.json else request.format
    path = output_path(request) or ""
    ending = ending_of(path)
    if implied := _FORMAT_OF_ENDING.get(ending):
        if asked not in (None, implied, _VARIETY_OF.get(implied)):
            flag = "--json" if request.json else f"--format {asked}"
            raise UsageError(f"{flag} disagrees with the ending of {path}", hint=f"drop {flag}, or rename the file")
        return implied
    plain = _PLAIN_ENDINGS + _FORMULA_ENDINGS * (request.command == "formula")
    if not asked and ending not in plain and not is_stream(path):
        known = " ".join([*_FORMAT_OF_ENDING, *plain]).replace("  ", " ").strip()
        raise UsageError(f"the ending of {path} names no format", hint=f"use one of {known}, or add --format")
    return asked or "text"


def require_deliverable(request: Request) -> None:
    """Refuse what can be refused before anything is computed."""
    if (path := output_path(request)) is not None:
        require_writable(path)
        if not request.force and os.path.isfile(path):
            for source in _files_read(request):
                if os.path.exists(source) and os.path.samefile(source, path):
                    raise UsageError(f"-o {path} would write over an input", hint="add --force if you mean it")
    form = output_format(request)
    if request.command == "formula" and form not in ("text", "json"):
        raise UsageError(f"formulas are text, which {form} cannot hold", hint="write text or JSON")
    if form in ("npy", "mtx") and len(set(request.only or ())) > 1:
        named = ", ".join(request.only or ())
        raise UsageError(f"{form} holds one array, and --only names {named}", hint="name one, or write a .npz file")
    if form in _PICTURE_LIBRARIES:
        import_module("gradcli.files.pictures").require_library(_PICTURE_LIBRARIES[form])
    if path is None and form in ("npy", "npz") and sys.stdout is not None and sys.stdout.isatty():
        raise UsageError(f"{form} is binary, and standard output is a terminal", hint=f"add -o FILE.{form}")


def reads_standard_input(request: Request) -> bool:
    return _STDIN in _files_read(request)


def _files_read(request: Request) -> Iterator[str]:
    if request.file:
        yield _STDIN if request.file == STANDARD_STREAM else request.file
    for word in (*request.inputs, *request.cotangent, *request.tangent, *request.expect):
        if isinstance(word, str):
            binding = BINDING.fullmatch(word)
            if location := locate(binding[2].strip() if binding else word):
                yield _STDIN if location.is_standard_input else location.path


def deliver(outcome: Outcome, request: Request) -> None:
    """Write to the -o file or standard output, in the form meant for programs. May add to the outcome's notes."""
    form = output_format(request)
    with opened(output_path(request)) as sink:
        if form == "json":
            from gradcli.files.json_output import to_json

            sink.write(to_json(outcome) + "\n")
        elif request.command == "formula":
            sink.write(outcome.document.removesuffix("\n") + "\n")
        elif form in _PICTURE_LIBRARIES:
            from gradcli.files.pictures import write_picture

            write_picture(sink, outcome, form)
        else:
            _write_arrays(sink, outcome, form)


def _write_arrays(sink: Sink, outcome: Outcome, form: str) -> None:
    results = cast("Mapping[str, Array]", outcome.results)
    if form == "text":
        write_text(sink, results, outcome.formulas)
    elif form in ("csv", "tsv"):
        if not fit_in_columns(results):
            name = _sole_array(outcome, f"{form} holds scalars, vectors of one length, or one array")
            results = {name: results[name]}
        write_csv(sink, results, "," if form == "csv" else "\t")
    else:
        from gradcli.files.matrix_output import write_mtx, write_npy, write_npz

        if form == "npz":
            write_npz(sink, results)
        else:
            name = _sole_array(outcome, f"{form} holds one array")
            (write_npy if form == "npy" else write_mtx)(sink, name, results[name])
        if form != "mtx" and any(isinstance(result, Digits) for result in results.values()):
            outcome.notes.append(f"{form} holds rounded numbers; text, CSV and JSON keep all of --digits")


def _sole_array(outcome: Outcome, rule: str) -> str:
    """The only derivative (for minimize, the only variable), else the only result."""
    names = list(outcome.results)
    if outcome.command == "minimize":
        foremost = [name for name in names if name in outcome.wrt]
    else:
        foremost = [name for name in names if is_derivative(name)]
    for candidates in (foremost, [name for name in names if not name.startswith("input_")], names):
        if len(candidates) == 1:
            return candidates[0]
    hint = f"choose, as with --only {(foremost or names)[-1]}, or write a .npz or .json file"
    raise UsageError(f"{rule}, and the results are {', '.join(names)}", hint=hint)
