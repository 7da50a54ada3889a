"""What a user asked for, as one value. Each option is declared here, once: parsing, help and completion follow."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from gradcli import limits
from gradcli.commands.options import (
    Option,
    after_the_name,
    amount,
    byte_size,
    itself,
    named_axes,
    names,
    option,
    range_sides,
    separator,
    whole,
)
from gradcli.errors import UsageError, did_you_mean
from gradcli.files.formats import FORMAT_CHOICES
from gradcli.files.input_file import TableOptions
from gradcli.formula.notations import NOTATIONS, TEXT


def _dtypes() -> Collection[str]:
    from gradcli.dtypes import NAMES

    return NAMES


def _methods() -> Collection[str]:
    from gradcli.fitting.fit import METHODS

    return METHODS


class Request:
    """A command with its options. `vars(request)` holds what was given, and the class holds the defaults."""

    command: str = ""
    program: str = ""
    inputs: tuple[Any, ...] = ()  # words, or (name, Input) pairs
    stdin_taken: bool = False  # by the program, or by a batch's jobs
    batch_files: tuple[tuple[int, int, str], ...] = ()  # (device, inode, what it holds) for the files of its batch

    # Each field below is option(usage, the commands or groups that take it, its panel in help, its help, its reader).
    # fmt: off
    wrt: tuple[str, ...] | None = option("--wrt NAMES", "eval derivatives formula minimize", "Derivative",
        "The variables, in order. Default: every input.", names, repeats=True, default=None)
    order: int = option("--order K", "grad jacobian taylor formula", "Derivative",
        "Differentiate K times. Default: 1, or 6 for taylor.", whole(1, limits.ORDER), default=1)
    cotangent: tuple[str, ...] = option("--cotangent VALUE", "vjp formula", "Derivative",
        "Once for each output. Default: ones. For formula, the name of a new input.", repeats=True, values=itself)
    tangent: tuple[str, ...] = option("--tangent NAME=VALUE", "jvp hvp", "Derivative",
        "A variable's direction. Default: ones; zeros for the rest once one is given.",
        repeats=True, values=after_the_name)
    covariance: str | None = option("--covariance VALUE", "eval", "Derivative",
        "That of the --wrt variables, flattened and joined. It gives stderr_value.", values=itself)
    batched: bool = option("--batched", "jacobian hessian", "Derivative", "Axis 0 is a batch of independent rows.")
    index: str | None = option("--index KEY", "jacobian hessian", "Derivative", 'Compute only a part, such as "0,:".')
    diagonal: bool = option("--diagonal", "hessian", "Derivative", "Compute only the diagonal.")
    sparse: bool = option("--sparse", "grad jacobian hessian minimize", "Derivative", "Keep only the entries in use.")
    hessian: bool = option("--hessian", "formula", "Derivative", "The Hessian, not the gradient.")
    jacobian: bool = option("--jacobian", "formula", "Derivative", "The Jacobian, not the gradient.")

    method: str = option("--method NAME", "minimize", "Method",
        "lbfgs (default), newton, lsq (the output is residuals), sgd or adam.", choices=_methods, default="lbfgs")
    steps: int | None = option("--steps N", "minimize", "Method",
        "Steps to take (sgd, adam), or at most (the others).", whole(0, limits.LOOP_STEPS))
    lr: float | None = option("--lr RATE", "minimize", "Method", "The learning rate of sgd and adam.", amount)
    bounds: tuple[str, ...] = option("--bounds NAME=LOW:HIGH", "minimize", "Method",
        "Keep a variable in a range. A side may be empty, or an array.", repeats=True, values=range_sides)
    constraint: tuple[str, ...] = option("--constraint TEST", "minimize", "Method",
        'Keep this true, as in "sum(w) == 1"; also <= and >=.', repeats=True)
    errors: bool = option("--errors", "minimize", "Method",
        "Add standard errors and the covariance, of a negative log-likelihood or lsq.")
    absolute_sigma: bool = option("--absolute-sigma", "minimize", "Method",
        "Under lsq, the residuals are divided by their true errors.")

    file: str | None = option("--file -f FILE", "programs", "Inputs", "Read the program from a file.")
    dtype: str | None = option("--dtype TYPE", "programs", "Inputs",
        "Cast the inputs, such as to float32.", choices=_dtypes)
    seed: int = option("--seed N", "programs", "Inputs", "Seed rand, randn and example values.", whole(0), default=0)
    vmap: tuple[tuple[str, int], ...] = option("--vmap NAME=AXIS", "numeric", "Inputs",
        "Map the command over these axes.", named_axes, repeats=True)
    out_axis: int | None = option("--out-axis AXIS", "numeric", "Inputs",
        "Where results get the mapped axis.", whole(-limits.AXES))
    skip_rows: int = option("--skip-rows N", "programs", "Inputs", "Drop a table's first N lines.", whole(0), default=0)
    delimiter: str | None = option("--delimiter CHAR", "programs", "Inputs",
        "A table's column separator; also tab or space.", separator)
    decimal: str | None = option("--decimal CHAR", "programs", "Inputs",
        "A table's decimal mark.", choices=lambda: (".", ","))
    missing: str | None = option("--missing HOW", "programs", "Inputs",
        "For a table's empty or NA cells: drop their rows, or read them as nan.", choices=lambda: ("drop", "nan"))

    check: bool = option("--check", "programs", "Trust", "Check the results independently, at 50 digits.")
    expect: tuple[str, ...] = option("--expect NAME=VALUE", "computing", "Trust",
        "Compare a result with your own.", repeats=True, values=after_the_name)
    rtol: float | None = option("--rtol X", "computing", "Trust", "Relative tolerance of --expect.", amount)
    atol: float | None = option("--atol X", "computing", "Trust", "Absolute tolerance of --expect.", amount)
    precise: bool = option("--precise", "numeric", "Trust", "Use arbitrary precision, and take limits.")
    digits: int | None = option("--digits N", "numeric", "Trust", "Print N digits. Implies --precise.", whole(1))
    no_screen: bool = option("--no-screen", "numeric batch", "Trust", "Do not look for digits lost to rounding.")
    strict: bool = option("--strict", "programs", "Trust", "Exit with 3 on any warning.")

    only: tuple[str, ...] = option("--only NAMES", "programs", "Output",
        "Compute and keep only these results.", names, repeats=True)
    against: str | None = option("--against NAME", "computing", "Output",
        "Make this input the first result, and the horizontal axis of a picture.")
    log: str = option("--log AXES", "computing", "Output",
        "A picture's logarithmic axes: {choices}.", choices=lambda: ("x", "y", "xy"), default="")
    notation: str = option("--as FORM", "formula", "Output", "{choices}.", choices=lambda: NOTATIONS, default=TEXT.name)
    keep: tuple[str, ...] = option("--keep NAMES", "formula", "Output",
        "Leave these definitions as names.", names, repeats=True)
    name: str | None = option("--name NAME", "formula", "Output",
        "The function's name in C, Fortran, Julia or MATLAB. Default: derivatives.")
    output: str | None = option("--output -o FILE", "programs batch", "Output",
        "Write to a file, in its ending's format.")
    format: str | None = option("--format NAME", "programs", "Output", "{choices}.", choices=lambda: FORMAT_CHOICES)
    json: bool = option("--json", "all", "Output", "Short for --format json.")
    force: bool = option("--force", "programs batch", "Output", "Allow writing over an input or earlier results.")
    resume: bool = option("--resume", "batch", "Output", "Go on from where the -o file stops.")
    quiet: bool = option("--quiet -q", "all", "Output", "Show no notes or progress.")

    jobs: int | None = option("--jobs -j N", "batch", "Running", "Use N local processes.", whole(1, 1024))
    scheduler: str | None = option("--scheduler ADDRESS", "batch", "Running", "Use a Dask cluster.")
    timeout: float | None = option("--timeout SECONDS", "batch", "Running", "Fail a job that takes longer.", amount)
    backend: str = option("--backend NAME", "programs batch", "Running",
        "{choices}.", choices=lambda: ("auto", "numpy", "native", "cuda"), default="auto")
    mode: str = option("--mode NAME", "computing batch", "Running",
        "graph (default), or eager: unfused.", choices=lambda: ("graph", "eager"), default="graph")
    threads: int | None = option("--threads N", "computing batch", "Running",
        "Threads to use. Default: every core.", whole(1, 1024))
    max_memory: int | None = option("--max-memory SIZE", "programs batch", "Running",
        "Refuse work past this, such as 8G.", byte_size)
    # fmt: on

    def __init__(self, command: str, **fields: Any) -> None:
        if unknown := [name for name in fields if name not in Request.__annotations__]:
            raise TypeError(f"a request has no field {', '.join(sorted(unknown))}")
        vars(self).update(fields, command=command)

    def replace(self, **changes: Any) -> Request:
        return Request(**vars(self) | changes)

    def validated(self) -> Request:
        """This request, if its values are among their choices and agree with each other. It may import NumPy."""
        for name, value in vars(self).items():
            if name in OPTIONS and (choices := OPTIONS[name].choices) and value not in choices():
                message = f"{OPTIONS[name].flags[0]} takes one of {', '.join(choices())}, not {value!r}"
                raise UsageError(message, hint=did_you_mean(value, choices()))
        if self.json and self.format not in (None, "json"):
            raise UsageError(f"--json and --format {self.format} disagree")
        if self.command in OPTIONS["covariance"].takers and (self.wrt is None) != (self.covariance is None):
            raise UsageError("eval takes --wrt and --covariance only together", hint="for a derivative, use grad")
        if self.out_axis is not None and not self.vmap:
            raise UsageError("--out-axis needs --vmap")
        if (self.rtol is not None or self.atol is not None) and not self.expect:
            raise UsageError("--rtol and --atol apply to --expect, which was not given")
        for flag, named in (("--wrt", self.wrt or ()), ("--vmap", [name for name, _ in self.vmap])):
            if len(set(named)) < len(named):
                raise UsageError(f"{flag} names an input twice")
        return self

    @property
    def named_inputs(self) -> list[str]:
        """The inputs that options name, which are bound even if the program does not read them."""
        return [*(self.wrt or ()), *filter(None, [self.against])]

    @property
    def is_precise(self) -> bool:
        return self.precise or bool(self.digits)

    @property
    def table_options(self) -> TableOptions:
        return TableOptions(self.skip_rows, self.delimiter, self.decimal, self.missing)

    @property
    def option_values(self) -> list[str]:
        """The VALUEs that its options hold."""
        given = [(OPTIONS[name].values, value) for name, value in vars(self).items() if name in _WITH_VALUES]
        words = [(split, word) for split, value in given for word in (value if isinstance(value, tuple) else [value])]
        return [text.strip() for split, word in words if split and isinstance(word, str) for text in split(word)]


# The declarations move from the class to this table, and leave their defaults in their place.
OPTIONS = {name: field._replace(name=name) for name, field in vars(Request).items() if isinstance(field, Option)}
for _option in OPTIONS.values():
    setattr(Request, _option.name, _option.default)
_WITH_VALUES = {name for name, declared in OPTIONS.items() if declared.values}
BY_FLAG = {flag: declared for declared in OPTIONS.values() for flag in declared.flags}
