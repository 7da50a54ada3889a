"""Every command and option, declared once: `words.py` parses by this table, and typer shows help from it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gradcli import limits
from gradcli.errors import UsageError, did_you_mean

COMMANDS = {
    "eval": "The program's value.",
    "grad": "Gradients of any order.",
    "vjp": "Vector-Jacobian product (reverse mode).",
    "jvp": "Jacobian-vector product (forward mode).",
    "hvp": "Hessian-vector product.",
    "jacobian": "The Jacobian matrix, or higher derivative tensors.",
    "hessian": "The Hessian matrix of a scalar.",
    "formula": "Derivatives as formulas: text, LaTeX or NumPy.",
    "minimize": "Fit variables by minimising the program.",
    "batch": "Run many jobs, one a line, giving JSON lines.",
    "functions": "The function reference.",
    "info": "Versions, back ends, cache and limits.",
}
DERIVATIVES = ("grad", "vjp", "jvp", "hvp", "jacobian", "hessian")
NUMERIC = ("eval", *DERIVATIVES)
COMPUTING = (*NUMERIC, "minimize")
PROGRAMS = (*COMPUTING, "formula")
MATRICES = ("jacobian", "hessian")
FORMATS = ("text", "json", "csv", "npy", "npz", "mtx", "plot")


class Choice(tuple[str, ...]):
    def __call__(self, text: str) -> str:
        if text not in self:
            raise UsageError(f"one of {', '.join(self)}", hint=did_you_mean(text, self))
        return text


def whole(least: int, most: int | None = None) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,30}", text) or int(text) < least:
            raise UsageError(f"a whole number, {least} or more")
        if most is not None and int(text) > most:
            raise UsageError(f"a number within the limit of {most:,}")
        return int(text)

    return read


def _amount(text: str) -> float:
    if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        raise UsageError("a number, 0 or more")
    return float(text)


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if not match or float(match[1]) == 0:
        raise UsageError("a size such as 512M or 8G")
    return max(1, int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")))


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text.lower(), text)
    if len(mark) != 1 or mark.isalnum() or mark in '"#.+-\r\n\0':
        raise UsageError("one character that is no part of a number, or tab or space")
    return mark


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise UsageError("names with commas between them")
    return names


def _axes(text: str) -> tuple[tuple[str, int], ...]:
    pairs = [re.fullmatch(r"([^=\s]+)\s*(?:=\s*(-?[0-9]{1,3}))?", part) for part in _names(text)]
    if not all(pairs):
        raise UsageError("NAME=AXIS pairs, such as x=0,y=1")
    return tuple((pair[1], int(pair[2] or 0)) for pair in pairs if pair)


class Option(NamedTuple):
    flags: str  # separated by spaces; the first names the request's field, unless `field` does
    metavar: str | None  # None for a switch
    read: Callable[[str], Any] | None
    commands: tuple[str, ...]
    panel: str
    help: str
    repeats: bool = False
    field: str = ""

    @property
    def name(self) -> str:
        return self.field or self.flags.split()[0][2:].replace("-", "_")


_RUNNING = (*COMPUTING, "batch")
# Spelled out, because this table is read before NumPy loads.
_WIDTHS = Choice(
    ("float16", "float32", "float64", "complex64", "complex128", "bool")
    + tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
)

# fmt: off
OPTIONS = (
    Option("--wrt", "NAMES", _names, (*DERIVATIVES, "formula", "minimize"), "Derivative",
           "The variables, in order. Default: every input.", repeats=True),
    Option("--order", "K", whole(1, limits.ORDER), ("grad", "jacobian", "formula"), "Derivative",
           "Differentiate K times."),
    Option("--cotangent", "VALUE", str, ("vjp",), "Derivative", "Once for each output. Default: ones.", repeats=True),
    Option("--tangent", "NAME=VALUE", str, ("jvp", "hvp"), "Derivative",
           "A variable's direction. Default: ones; zeros for the rest once one is given.", repeats=True),
    Option("--batched", None, None, MATRICES, "Derivative", "Axis 0 is a batch of independent rows."),
    Option("--index", "KEY", str, MATRICES, "Derivative", 'Compute only a part, such as "0,:".'),
    Option("--diagonal", None, None, ("hessian",), "Derivative", "Compute only the diagonal."),
    Option("--sparse", None, None, ("grad", *MATRICES, "minimize"), "Derivative", "Keep only the entries in use."),
    Option("--hessian", None, None, ("formula",), "Derivative", "The Hessian, not the gradient."),
    Option("--method", "NAME", Choice(("lbfgs", "lsq", "sgd", "adam")), ("minimize",), "Method",
           "lbfgs (default), lsq (the output is residuals), sgd or adam."),
    Option("--steps", "N", whole(0, limits.LOOP_STEPS), ("minimize",), "Method",
           "Steps to take (sgd, adam), or at most (lbfgs, lsq)."),
    Option("--lr", "RATE", _amount, ("minimize",), "Method", "The learning rate of sgd and adam."),
    Option("--file -f", "FILE", str, PROGRAMS, "Inputs", "Read the program from a file."),
    Option("--dtype", "TYPE", _WIDTHS, PROGRAMS, "Inputs", "Cast the inputs, such as to float32."),
    Option("--seed", "N", whole(0), PROGRAMS, "Inputs", "Seed rand, randn and example values."),
    Option("--vmap", "NAME=AXIS", _axes, NUMERIC, "Inputs", "Map the command over these axes.", repeats=True),
    Option("--out-axis", "AXIS", whole(-limits.AXES), NUMERIC, "Inputs", "Where results get the mapped axis."),
    Option("--skip-rows", "N", whole(0), PROGRAMS, "Inputs", "Drop a table's first N lines."),
    Option("--delimiter", "CHAR", _delimiter, PROGRAMS, "Inputs", "A table's column separator; also tab or space."),
    Option("--decimal", "CHAR", Choice((".", ",")), PROGRAMS, "Inputs", "A table's decimal mark."),
    Option("--check", None, None, PROGRAMS, "Trust", "Check the results independently, at 50 digits."),
    Option("--expect", "NAME=VALUE", str, COMPUTING, "Trust", "Compare a result with your own.", repeats=True),
    Option("--rtol", "X", _amount, COMPUTING, "Trust", "Relative tolerance of --expect."),
    Option("--atol", "X", _amount, COMPUTING, "Trust", "Absolute tolerance of --expect."),
    Option("--precise", None, None, NUMERIC, "Trust", "Use arbitrary precision, and take limits."),
    Option("--digits", "N", whole(1), NUMERIC, "Trust", "Print N digits. Implies --precise."),
    Option("--strict", None, None, PROGRAMS, "Trust", "Exit with 3 on any warning."),
    Option("--only", "NAMES", _names, PROGRAMS, "Output", "Compute and keep only these results.", repeats=True),
    Option("--as", "FORM", Choice(("text", "latex", "numpy")), ("formula",), "Output",
           "text (default), latex or numpy.", field="notation"),
    Option("--output -o", "FILE", str, (*PROGRAMS, "batch"), "Output", "Write to a file, in its ending's format."),
    Option("--format", "NAME", Choice(FORMATS), PROGRAMS, "Output", "text, json, csv, npy, npz, mtx or plot."),
    Option("--json", None, None, tuple(COMMANDS), "Output", "Short for --format json."),
    Option("--force", None, None, (*PROGRAMS, "batch"), "Output", "Allow writing over an input or earlier results."),
    Option("--resume", None, None, ("batch",), "Output", "Go on from where the -o file stops."),
    Option("--quiet -q", None, None, tuple(COMMANDS), "Output", "Show no notes or progress."),
    Option("--jobs -j", "N", whole(1, 1024), ("batch",), "Running", "Use N local processes."),
    Option("--scheduler", "ADDRESS", str, ("batch",), "Running", "Use a Dask cluster."),
    Option("--timeout", "SECONDS", _amount, ("batch",), "Running", "Fail a job that takes longer."),
    Option("--backend", "NAME", Choice(("auto", "numpy", "native", "cuda")), (*_RUNNING, "formula"), "Running",
           "auto (default), numpy, native or cuda."),
    Option("--mode", "NAME", Choice(("graph", "eager")), _RUNNING, "Running", "graph (default), or eager: unfused."),
    Option("--threads", "N", whole(1, 1024), _RUNNING, "Running", "Threads to use. Default: every core."),
    Option("--max-memory", "SIZE", _size, (*_RUNNING, "formula"), "Running", "Refuse work past this, such as 8G."),
)
# fmt: on
BY_FLAG = {flag: option for option in OPTIONS for flag in option.flags.split()}
