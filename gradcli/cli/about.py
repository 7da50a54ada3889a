"""`gradcli functions` and `gradcli info`."""

from __future__ import annotations

import json
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gradcli import limits
from gradcli.cli.terminal import laid_out
from gradcli.commands.request import Request
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.destination import opened
from gradcli.functions.reference import families
from gradcli.functions.registry import FUNCTIONS, Function
from gradcli.version import VERSION

_PACKAGES = ("numpy", "scipy", "sympy", "mpmath", "llvmlite", "typer", "rich", "plotext", "matplotlib", "distributed")
_NAME = "bold cyan"


def _write_json(document: Mapping[str, Any]) -> None:
    with opened(None) as sink:
        sink.write(json.dumps(document) + "\n")


def _show(*parts: RenderableType) -> None:
    with laid_out() as console:
        console.print(Group(*parts))


def _labelled(rows: Mapping[str, str], style: str) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style=style, no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in rows.items():
        table.add_row(label, text)
    return table


def _chosen(names: Sequence[str]) -> Iterator[Function]:
    by_family = families()
    for name in names or by_family:
        bare = name.removeprefix("np.").removeprefix("linalg.")
        if name in by_family:
            yield from by_family[name]
        elif bare in FUNCTIONS:
            yield FUNCTIONS[bare]
        else:
            hint = did_you_mean(bare, [*FUNCTIONS, *by_family]) or "`gradcli functions` lists them all"
            raise UsageError(f"there is no function {name!r}", hint=hint)


def _entry(function: Function) -> Iterator[RenderableType]:
    yield Text.assemble((function.name, _NAME), function.signature[len(function.name) :], f"  [{function.family}]")
    details = {"also": ", ".join(function.aliases), "examples": "\n".join(function.examples[:4])}
    yield Padding(Text(function.summary), (0, 0, 0, 2), expand=False)
    yield Padding(
        _labelled({label: text for label, text in details.items() if text}, "dim"), (0, 0, 1, 2), expand=False
    )


def show_functions(request: Request) -> None:
    functions = list(dict.fromkeys(_chosen(request.inputs)))
    if request.json:
        fields = ("signature", "family", "summary", "aliases", "examples")
        _write_json({function.name: {field: getattr(function, field) for field in fields} for function in functions})
    elif request.inputs:
        _show(*(part for function in functions for part in _entry(function)))
    else:
        rows = {
            family: " ".join(name for function in members for name in (function.name, *function.aliases))
            for family, members in families().items()
        }
        _show(_labelled(rows, _NAME), Text("\n`gradcli functions NAME` describes a function or a family.", "dim"))


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _in_words(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_in_words(name, item)}" for name, item in value.items() if item is not None)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return limits.format_bytes(value) if key.endswith("bytes") else f"{value:,}"
    return "not installed" if value is None else str(value)


def show_info(request: Request) -> None:
    from gradcli.backends.availability import describe

    if request.inputs:
        raise UsageError(f"info takes no arguments, not {request.inputs[0]!r}")
    versions = {"gradcli": VERSION, "python": f"{platform.python_version()} ({sys.platform}, {platform.machine()})"}
    sections = {
        "versions": versions | {package: _installed(package) for package in _PACKAGES},
        **describe(),
        "limits": limits.stated(),
    }
    if request.json:
        _write_json(sections)
        return
    parts: list[RenderableType] = []
    for title, section in sections.items():
        rows = section if isinstance(section, Mapping) else {title: section}
        table = _labelled(
            {
                key.removesuffix("_bytes").replace("bytes", "size").replace("_", " "): _in_words(key, value)
                for key, value in rows.items()
            },
            "cyan",
        )
        parts += [Text(title.capitalize(), "bold"), Padding(table, (0, 0, 1, 2), expand=False)]
    _show(*parts)
