"""The notations that formulas are written in. The command line reads this table, so printers are imported on use."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple


class Notation(NamedTuple):
    name: str  # as --as takes it
    endings: tuple[str, ...]  # of the output files that ask for it
    printer: Callable[[], ModuleType]
    is_code: bool = False  # Code for another language always holds the program's value beside its derivatives.


def _text() -> ModuleType:
    from gradcli.formula import text

    return text


def _latex() -> ModuleType:
    from gradcli.formula import latex

    return latex


def _numpy() -> ModuleType:
    from gradcli.formula import python

    return python


TEXT = Notation("text", (".grad",), _text)  # The default, and the only one that gradcli reads back as a program.
NOTATIONS = {
    notation.name: notation
    for notation in (
        TEXT,
        Notation("latex", (".tex",), _latex),
        Notation("numpy", (".py",), _numpy, is_code=True),
    )
}
NOTATION_OF_ENDING = {ending: notation for notation in NOTATIONS.values() for ending in notation.endings}
