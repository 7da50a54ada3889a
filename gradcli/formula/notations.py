"""The notations that formulas are written in. The command line reads this table, so printers are imported on use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gradcli.codegen.languages.printer import Printer as Language
    from gradcli.formula.printers.text import Printer


class Notation(NamedTuple):
    name: str  # as --as takes it
    endings: tuple[str, ...]  # of the output files that ask for it
    printer: Callable[[], type[Printer]] | None = None  # It writes formulas, which hold for all sizes.
    language: Callable[[], type[Language]] | None = None  # Or it writes the engine's graph, for the sizes given.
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


def _torch() -> type[Printer]:
    from gradcli.formula.printers import torch_module

    return torch_module.TorchPrinter


def _c() -> type[Language]:
    from gradcli.codegen.languages import c

    return c.C


def _fortran() -> type[Language]:
    from gradcli.codegen.languages import fortran

    return fortran.Fortran


def _julia() -> type[Language]:
    from gradcli.codegen.languages import julia

    return julia.Julia


def _matlab() -> type[Language]:
    from gradcli.codegen.languages import matlab

    return matlab.Matlab


TEXT = Notation("text", (".grad",), _text)  # The default, and the only one that gradcli reads back as a program.
NOTATIONS = {
    notation.name: notation
    for notation in (
        TEXT,
        Notation("latex", (".tex",), _latex),
        Notation("numpy", (".py",), _numpy, is_code=True),
        Notation("torch", (), _torch, is_code=True),
        Notation("c", (".c",), language=_c, is_code=True),
        Notation("fortran", (".f90",), language=_fortran, is_code=True),
        Notation("julia", (".jl",), language=_julia, is_code=True),
        Notation("matlab", (".m",), language=_matlab, is_code=True),
    )
}
NOTATION_OF_ENDING = {ending: notation for notation in NOTATIONS.values() for ending in notation.endings}
