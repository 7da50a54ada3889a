"""The notations that formulas are written in. The command line reads this table, so printers are imported on use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gradcli.formula.printers.text import Printer


class Notation(NamedTuple):
    name: str  # as --as takes it
    endings: tuple[str, ...]  # of the output files that ask for it
    printer: Callable[[], type[Printer]]
    is_code: bool = False  # Code for another language always holds the program's value beside its derivatives.


def _text() -> type[Printer]:
    from gradcli.formula.printers import text

    return text.Printer


def _latex() -> type[Printer]:
    from gradcli.formula.printers import latex

    return latex.LatexPrinter


def _numpy() -> type[Printer]:
    from gradcli.formula.printers import numpy_module

    return numpy_module.NumpyPrinter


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
